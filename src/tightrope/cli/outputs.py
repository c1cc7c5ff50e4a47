"""Checks on where output will go, made before a long run rather than after it."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from tightrope.errors import InputError


def check_output(option: str, path: Path, suffixes: Sequence[str], inputs: Iterable[Path | None]) -> None:
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{option} {path}: the name must end in {' or '.join(suffixes)}")
    try:
        if path.exists() and any(source and source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{option} {path} would overwrite an input; choose another name")
        if path.is_dir():
            raise InputError(f"{option} {path} is a folder")
        if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise InputError(f"{option} {path}: {path.parent} is not a folder that can be written to")
    except OSError as error:
        raise InputError(f"{option} {path}: {error.strerror}") from None


def check_new(option: str, path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{option} {path} already exists; choose another name, or delete it")


def write_draft(output: Path, draft: str, command: str) -> None:
    """Its doubts are repeated on the terminal, since a file can be run unread."""
    from tightrope.persistence.files import written_whole
    from tightrope.report.wording import printable

    check_new("--output", output)
    with written_whole(output) as file:
        file.write(draft.encode())
    doubts = [line for line in draft.split("\n") if "# CHECK: " in line]
    for line in (f"Wrote {output}. Read it, then give it to: tightrope {command}", *doubts):
        print(printable(line), file=sys.stderr)
