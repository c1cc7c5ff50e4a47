"""Finished cells on disk, each named after all that its numbers depend on."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import msgspec

from tightrope.errors import InputError
from tightrope.persistence.files import written_whole
from tightrope.problem.custom import PolicyFile
from tightrope.sweeps.summaries import RunSummary

_PACKAGE = Path(__file__).parents[1]
_NUMERICAL_LIBRARIES = ("numpy", "numba", "highspy")


@cache
def code_digest() -> str:
    """tightrope's source, and the versions of what computes for it."""
    versions = [*map(version, _NUMERICAL_LIBRARIES), *sys.version_info[:2]]
    return _digest(_PACKAGE.rglob("*.py"), str(versions))


def digest_beside(file: PolicyFile) -> str:
    """A policy's file, the Python files beside it, and the user's modules that are loaded from below it."""
    folder = file.path.resolve().parent
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    below = [
        path
        for path in map(Path, filter(None, loaded))
        if path.is_relative_to(folder) and not path.is_relative_to(sys.prefix)
    ]
    return _digest({*folder.glob("*.py"), *below}, file.path.name)


def _digest(paths: Iterable[Path], start: str) -> str:
    digest = sha256(start.encode())
    for path in sorted(filter(Path.is_file, paths), key=Path.as_posix):
        digest.update(sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest())
    return digest.hexdigest()


class RunCache:
    """Without a folder, or for a cell without an identity, nothing is kept."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._cells = None if folder is None else Path(folder) / "cells"
        try:
            if self._cells is not None:
                self._cells.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep runs in {folder}: {error.strerror}") from None

    def get(self, identity: str | None) -> RunSummary | None:
        if (path := self._path(identity)) is None:
            return None
        try:
            return msgspec.json.decode(path.read_bytes(), type=RunSummary)
        except (OSError, ValueError):
            return None

    def put(self, identity: str | None, summary: RunSummary) -> None:
        """A failure may have been the machine's, so it is left to be tried again."""
        if (path := self._path(identity)) is not None and summary.status != "failed":
            with written_whole(path) as file:
                file.write(msgspec.json.encode(summary))

    def _path(self, identity: str | None) -> Path | None:
        if self._cells is None or identity is None:
            return None
        return self._cells / f"{sha256(ascii((code_digest(), identity)).encode()).hexdigest()[:32]}.json"
