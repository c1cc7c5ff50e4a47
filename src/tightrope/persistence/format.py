"""The saved form of a policy: a line of text, a checksum, a JSON header and raw arrays.

docs/contributing/stored-state.md describes it. Loading runs nothing from the file.
"""

import math
import os
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from tightrope.errors import InputError
from tightrope.persistence import format_1
from tightrope.persistence.parts import Arrays, Saved, type_name

VERSION = 2
_MAGIC = b"tightrope state "
_ELEMENT_TYPES = {"float64": np.dtype("<f8"), "int64": np.dtype("<i8"), "bool": np.dtype("?")}

_Details = TypeVar("_Details")


class _ArrayEntry(msgspec.Struct):
    name: str
    type: str
    shape: list[int]


class _Header(msgspec.Struct):
    problem: dict[str, Any]
    details: dict[str, Any]
    arrays: list[_ArrayEntry]
    parts: dict[str, int] = {}


class Snapshot(NamedTuple):
    """A state's parts have plain names. Those of a section, such as the closed accounts, are `section:part`."""

    problem: dict[str, Any]
    """The keys of the problem."""
    details: dict[str, Any]
    """Plain data that the engine keeps beside its arrays."""
    arrays: Arrays
    parts: dict[str, int]
    """Each part's version."""

    def details_as(self, form: type[_Details]) -> _Details:
        try:
            return msgspec.convert(self.details, form)
        except msgspec.ValidationError as error:
            raise InputError(f"its details are not valid: {error}") from None

    def add(self, saved: Saved, section: str = "") -> None:
        prefix = section and f"{section}:"
        self.parts.update({prefix + name: version for name, version in saved.versions.items()})
        self.arrays.update({prefix + name: array for name, array in saved.arrays.items()})

    def section(self, section: str = "") -> Saved:
        def within(named: dict[str, Any]) -> dict[str, Any]:
            split = ((name.rpartition(":"), value) for name, value in named.items())
            return {name: value for (prefix, _, name), value in split if prefix == section}

        return Saved(within(self.parts), within(self.arrays))


def encode(snapshot: Snapshot) -> bytes:
    entries = [
        _ArrayEntry(name, type_name(array.dtype), list(array.shape))
        for name, array in snapshot.arrays.items()
    ]
    header = msgspec.json.encode(_Header(snapshot.problem, snapshot.details, entries, snapshot.parts))
    # Views where that is possible, so that a large state is copied only once.
    arrays = (
        np.ascontiguousarray(each, _ELEMENT_TYPES[type_name(each.dtype)]) for each in snapshot.arrays.values()
    )
    pieces, checksum = [memoryview(header + b"\n"), *(array.reshape(-1).data for array in arrays)], sha256()
    for piece in pieces:
        checksum.update(piece)
    return b"".join([b"%s%d\n%s\n" % (_MAGIC, VERSION, checksum.hexdigest().encode()), *pieces])


def decode(content: bytes) -> Snapshot:
    """In the present format, whichever it was saved in. The arrays are views of `content`."""
    first_line, checksum, *_ = *content[:100].split(b"\n"), b""
    version = first_line.removeprefix(_MAGIC)
    if version == first_line or not version.isdigit() or len(version) > 9 or int(version) == 0:
        raise InputError("it is not a saved tightrope policy, or its first line is damaged")
    if int(version) > VERSION:
        raise InputError(
            f"it has format {int(version)}, and this release reads up to {VERSION}; upgrade tightrope"
        )
    start = len(first_line) + len(checksum) + 2
    if sha256(memoryview(content)[start:]).hexdigest().encode() != checksum:
        raise InputError("it is truncated or damaged: its checksum does not match")
    try:
        offset = content.index(b"\n", start) + 1
        header, arrays = msgspec.json.decode(content[start:offset], type=_Header), {}
        for entry in header.arrays:
            array = np.frombuffer(content, _ELEMENT_TYPES[entry.type], math.prod(entry.shape), offset)
            arrays[entry.name], offset = array.reshape(entry.shape), offset + array.nbytes
        if int(version) == 1:
            header.parts, arrays = format_1.in_parts(header.problem, arrays)
    except (msgspec.DecodeError, LookupError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"its header is not valid: {error}") from None
    return Snapshot(header.problem, header.details, arrays, header.parts)


def read(path: str | os.PathLike[str]) -> Snapshot:
    try:
        with Path(path).open("rb") as file:
            return decode(file.read() if file.peek().startswith(_MAGIC) else b"")
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None
