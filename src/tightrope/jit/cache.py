"""Keeps machine code on disk, one file for each entry. No fault of the cache ever reaches the caller."""

import logging
import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path
from typing import IO

from tightrope.jit.numba_internals.compiler import MachineCode, from_bytes, to_bytes

# How long to wait for a process that is compiling the same entry. It may have been suspended.
PATIENCE_SECONDS = 60.0

_CHECKSUM_BYTES = sha256().digest_size
_NOT_WRITABLE = "The kernel cache cannot be written, so each start compiles again (set TIGHTROPE_CACHE): %s"
_log = logging.getLogger("tightrope.compile")
_already_said: set[str] = set()


def fetch(name: str, compile_anew: Callable[[], MachineCode]) -> MachineCode:
    """The code that is stored under `name`, or else new code, which is then stored if it can be."""
    try:
        path = _folder() / f"{name}.nbc"
    except RuntimeError as no_home:
        _say_once(logging.WARNING, _NOT_WRITABLE, no_home)
        return compile_anew()
    if code := _load(path):
        return code
    with ExitStack() as files:
        # The lock only saves work, so go on without it if need be.
        with suppress(OSError, ImportError):
            path.parent.mkdir(parents=True, exist_ok=True)
            _wait_for_turn(files.enter_context(path.with_suffix(".lock").open("a+b", buffering=0)))
        if code := _load(path):
            return code
        code = compile_anew()
        _store(path, code)
        return code


def announce_compiling() -> None:
    _say_once(logging.INFO, "Compiling for this machine. Later runs reuse the result.")


def _wait_for_turn(lock_file: IO[bytes]) -> None:
    """A POSIX record lock ends with its process, and a forked child does not inherit it."""
    import fcntl  # Windows has none.

    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            time.sleep(0.05)
        else:
            return


def _folder() -> Path:
    if chosen := os.environ.get("TIGHTROPE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tightrope"


def _checksum(path: Path, stored: bytes) -> bytes:
    """It covers the name too, since whole code for another entry would crash as surely as damaged code."""
    return sha256(path.name.encode() + stored).digest()


def _load(path: Path) -> MachineCode | None:
    if not os.path.lexists(path):
        return None
    try:
        content = path.read_bytes() if path.is_file() else b""
        checksum, stored = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, stored):
            raise ValueError("it does not match its checksum")
        return from_bytes(stored)
    except Exception as error:
        _say_once(logging.WARNING, "The kernel cache is damaged, and is being rebuilt: %s: %s", path, error)
        return None


def _store(path: Path, code: MachineCode) -> None:
    if (stored := to_bytes(code)) is None:
        return
    draft = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        # No fsync: the checksum catches what a power cut leaves.
        draft.write_bytes(_checksum(path, stored) + stored)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        draft.replace(path)
    except OSError as error:
        _say_once(logging.WARNING, _NOT_WRITABLE, error)
        with suppress(OSError):
            draft.unlink()


def _say_once(level: int, message: str, *details: object) -> None:
    if message not in _already_said:
        _already_said.add(message)
        _log.log(level, message, *details)
