"""Keeps compiled code on disk, one file for each kernel. No fault of the cache ever comes out of a fetch."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path
from typing import IO, TypeVar

from tightrope.jit import notices
from tightrope.jit.numba_internals import intermediate, machine_code
from tightrope.jit.numba_internals.compiler import OptimisedEntry
from tightrope.jit.numba_internals.intermediate import IntermediateCode
from tightrope.jit.numba_internals.machine_code import MachineCode
from tightrope.jit.numba_internals.processors import own_level

# How long to wait for a process that is compiling the same entry. It may have been suspended.
PATIENCE_SECONDS = 60.0

_CHECKSUM_BYTES = sha256().digest_size
_kernels: dict[str, IntermediateCode] = {}
_units: dict[str, bytes] = {}
_Code = TypeVar("_Code")


class _MissingKernelError(Exception):
    pass


def fetch(name: str, compile_anew: Callable[[], OptimisedEntry]) -> MachineCode:
    """The code for this processor that is stored under `name`, or else new code, which is stored if it can be."""
    try:
        path = entry_path(name, own_level())
    except RuntimeError as no_home:
        notices.cannot_write(no_home)
        return compile_anew().machine_code(own_level(), fetch_unit)
    if code := load_entry(path):
        return code
    with ExitStack() as files:
        # The lock only saves work, so go on without it if need be.
        with suppress(OSError, ImportError):
            path.parent.mkdir(parents=True, exist_ok=True)
            _wait_for_turn(files.enter_context(path.with_suffix(".lock").open("a+b", buffering=0)))
        if code := load_entry(path):
            return code
        entry = compile_anew()
        code = entry.machine_code(own_level(), fetch_unit)
        try:
            if entry.can_be_stored:
                store_entry(path, code)
        except OSError as error:
            notices.cannot_write(error)
        return code


def entry_path(name: str, level: str) -> Path:
    return folder() / f"{name}-{level}.nbc"


def load_entry(path: Path) -> MachineCode | None:
    return _load(path, machine_code.from_bytes)


def store_entry(path: Path, code: MachineCode) -> None:
    """Raises OSError."""
    _store(path, machine_code.to_bytes(code))


def fetch_kernel(name: str, compile_anew: Callable[[], IntermediateCode]) -> IntermediateCode:
    """As `fetch`, for an inner kernel. Each is too quick to compile to be worth waiting for."""
    with suppress(_MissingKernelError):
        return _find_kernel(name)
    _kernels[name] = code = compile_anew()
    if code.is_stored:
        _store_inner(f"{name}.bc", intermediate.to_bytes(code))
    return code


def fetch_unit(name: str, compile_anew: Callable[[], bytes]) -> bytes:
    """As `fetch_kernel`, for the object file of a unit."""
    if name not in _units:
        _units[name] = _load_inner(f"{name}.o", bytes) or _store_inner(f"{name}.o", compile_anew())
    return _units[name]


def _find_kernel(name: str) -> IntermediateCode:
    if name not in _kernels:
        if not (
            code := _load_inner(f"{name}.bc", lambda stored: intermediate.from_bytes(stored, _find_kernel))
        ):
            raise _MissingKernelError(name)
        _kernels[name] = code
    return _kernels[name]


def _load_inner(name: str, from_bytes: Callable[[bytes], _Code]) -> _Code | None:
    with suppress(RuntimeError):
        return _load(folder() / "inner" / name, from_bytes)
    return None


def _store_inner(name: str, stored: bytes) -> bytes:
    with suppress(RuntimeError, OSError):  # Storing the entry meets the same fault, and reports it.
        path = folder() / "inner" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        _store(path, stored)
    return stored


def _wait_for_turn(lock_file: IO[bytes]) -> None:
    """A POSIX record lock ends with its process, and a forked child does not inherit it."""
    import fcntl  # Windows has none.

    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            notices.waiting()
            time.sleep(0.05)
        else:
            return


def folder() -> Path:
    """Raises RuntimeError if none is named and the user has no home."""
    if chosen := os.environ.get("TIGHTROPE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tightrope"


def _checksum(path: Path, stored: bytes) -> bytes:
    """It covers the name too, since whole code for another entry would crash as surely as damaged code."""
    return sha256(path.name.encode() + stored).digest()


def _load(path: Path, from_bytes: Callable[[bytes], _Code]) -> _Code | None:
    if not os.path.lexists(path):
        return None
    try:
        content = path.read_bytes() if path.is_file() else b""
        checksum, stored = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, stored):
            raise ValueError("it does not match its checksum")
        return from_bytes(stored)
    except _MissingKernelError:  # A callee's file has been deleted.
        return None
    except Exception as error:
        notices.damaged(path, error)
        return None


def _store(path: Path, stored: bytes) -> None:
    draft = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        # No fsync: the checksum catches what a power cut leaves.
        draft.write_bytes(_checksum(path, stored) + stored)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
