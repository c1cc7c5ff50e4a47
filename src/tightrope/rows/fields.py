"""The columns that a row must have, and how a row becomes the flat array of numbers that kernels read."""

import math
import struct
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from numbers import Real
from typing import Any, Literal, NamedTuple
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from tightrope.errors import InputError, column_hint, shown
from tightrope.problem.checks import LARGEST_NUMBER, finite
from tightrope.rows.text import hash_text

FieldKind = Literal["number", "flag", "category", "array", "text", "vector"]
LONGEST_VECTOR = 4096
TRUTH_WORDS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
_NUMBER_TYPES = (float, int, Real, Decimal, np.bool_)


class Field(NamedTuple):
    """One column, and the cells `start` to `start + width` that it fills. An empty cell becomes NaN."""

    column: str
    kind: FieldKind
    key: str
    """The key of the problem that asked for the column."""
    optional: bool
    """May its cells be empty?"""
    start: int
    width: int
    """0 for a vector whose length is not known yet."""


class RowFormat:
    """The fields of a row, in the order in which they were asked for."""

    def __init__(self) -> None:
        self._fields: dict[tuple[str, FieldKind, bool], Field] = {}
        self.columns: set[str] = set()
        self.width = 0
        self._only_numbers: tuple[str, ...] | None = ()
        """The columns, if all are numbers: then a sound row is read in one go."""

    @property
    def fields(self) -> list[Field]:
        return list(self._fields.values())

    def add(self, column: str, kind: FieldKind, key: str, *, optional: bool = False, width: int = 1) -> int:
        """Ask for a column, and get the position of its first cell."""
        identity = (column, kind, optional)
        if identity not in self._fields:
            self._fields[identity] = Field(column, kind, key, optional, self.width, width)
            self.columns.add(column)
            self.width += width
            if self._only_numbers is not None:
                self._only_numbers = (
                    (*self._only_numbers, column) if kind == "number" and self.width <= 1000 else None
                )
        return self._fields[identity].start

    def with_lengths(self, lengths: Mapping[str, int]) -> "RowFormat":
        """The same fields, with these lengths for the vectors that are named."""
        row = RowFormat()
        for column, kind, key, optional, _, width in self.fields:
            length = lengths.get(column, width) if kind == "vector" else width
            row.add(column, kind, key, optional=optional, width=length)
        return row

    def read(self, row: Mapping[str, Any], cells: NDArray[np.float64]) -> None:
        """Fill `cells` from a mapping by column name. Other columns of the row are ignored."""
        if self._only_numbers and type(row) is dict:
            try:
                numbers = [row[column] for column in self._only_numbers]
                if math.hypot(*numbers) <= LARGEST_NUMBER:
                    struct.pack_into(f"{len(numbers)}d", cells.data, 0, *numbers)
                    return
            except (KeyError, TypeError, ValueError, OverflowError):
                pass  # Read column by column, which says what is wrong.
        for column, kind, key, optional, start, width in self._fields.values():
            try:
                value = row[column]
            except KeyError:
                nearest = column_hint(column, map(str, row.keys()))
                raise InputError(f"the row has no column {column!r}, which {key} needs; {nearest}") from None
            except (TypeError, IndexError, ValueError):
                raise InputError(f"a row must map column names to values, not be {shown(row)}") from None
            if kind == "number":
                if type(value) is float and -LARGEST_NUMBER <= value <= LARGEST_NUMBER:
                    cells[start] = value
                else:
                    cells[start] = read_number(value, f"column {column!r}", optional)
            elif kind == "category":
                cells[start] = category_code(value, column)
            elif kind == "array":
                cells[start : start + width] = read_array(value, column, width, optional)
            elif kind == "vector":
                read_vector(value, column, cells[start : start + width])
            elif kind == "text":
                hash_text(_text(value, column), cells[start : start + width])
            else:
                cells[start] = _flag(value, column)


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, float | np.floating) and value != value)


def _flag(value: object, column: str) -> float:
    if isinstance(value, str):
        word = value.strip().lower()
        if (digit := TRUTH_WORDS.get(word, word)) in ("0", "1"):
            return float(digit)
    elif isinstance(value, _NUMBER_TYPES):
        return finite(f"column {column!r}", value)
    raise InputError(f"column {column!r} must be true or false, yes or no, or 1 or 0, not {shown(value)}")


def _text(value: object, column: str) -> str:
    if isinstance(value, str):
        return value
    if _is_empty(value):
        return ""
    raise InputError(f"column {column!r} must be text, not {shown(value)}")


def vector_length(value: Any, column: str) -> int:
    """0 for an empty cell."""
    if _is_empty(value):
        return 0
    if not (isinstance(value, list | tuple) or np.ndim(value) == 1):
        found = f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else shown(value)
        raise InputError(f"column {column!r} must be a flat list or array of numbers, not {found}")
    if len(value) > LONGEST_VECTOR:
        raise InputError(
            f"column {column!r} has {len(value):,} numbers; the most supported is {LONGEST_VECTOR:,}"
        )
    return len(value)


def read_vector(value: Any, column: str, cells: NDArray[np.float64]) -> None:
    if type(value) is np.ndarray and value.shape == cells.shape and value.dtype.kind == "f" and len(cells):
        cells[:] = value
        # Either search stops at a NaN. Together they cost less than one call of `max`.
        if cells[cells.argmax()] <= LARGEST_NUMBER and cells[cells.argmin()] >= -LARGEST_NUMBER:
            return
    length = vector_length(value, column)
    if not length:
        cells[:] = math.nan
        return
    if length != len(cells):
        raise InputError(f"column {column!r} has {length:,} numbers, but its first vector had {len(cells):,}")
    cells[:] = read_array(value, column, length, optional=True)
    empty = np.isnan(cells)
    if empty.any() and not empty.all():
        raise InputError(f"{column}[{empty.argmax()}] is empty or NaN; a vector is given whole or not at all")


def read_number(value: object, what: str, optional: bool = False) -> float:
    if optional and value is None:
        return math.nan
    if not isinstance(value, _NUMBER_TYPES):
        raise InputError(f"{what} must be a number, not {shown(value)}")
    if optional and value != value:
        return math.nan
    return finite(what, value)


def read_array(value: object, column: str, width: int, optional: bool) -> NDArray[Any]:
    if optional and value is None:
        return np.full(width, np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.empty((0, 0))
    if array.shape != (width,):
        raise InputError(f"{column!r} must be a list of {width} numbers, not {shown(value)}")
    if array.dtype.kind not in "fiub" or not np.abs(array, dtype=float).max() <= LARGEST_NUMBER:
        entries = enumerate(value if isinstance(value, list | tuple) else array.tolist())
        return np.array(
            [read_number(entry, f"{column}[{position}]", optional) for position, entry in entries]
        )
    return array


def category_code(value: object, column: str = "") -> float:
    """A number that stands for a category in every process, or NaN for an empty cell.

    Letter case and outer spaces do not matter, and 7, 7.0 and "7" are one category, so that a live
    row means what it meant in a table.
    """
    if not isinstance(value, str):
        if value is None or (isinstance(value, _NUMBER_TYPES) and value != value):
            return math.nan
        if isinstance(value, Mapping | list | tuple | set | np.ndarray):
            raise InputError(f"column {column!r} is a category, so it needs one value, not {shown(value)}")
        value = str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
    return _hashed(value) if len(value) <= 200 else _hashed.__wrapped__(value)


@lru_cache(maxsize=4096)
def _hashed(text: str) -> float:
    name = normalize("NFC", text.strip().casefold())
    if not name:
        return math.nan
    # 48 bits fit a float exactly; adding 1 leaves 0 free to mean "no category".
    return float(int.from_bytes(blake2b(name.encode(errors="surrogatepass"), digest_size=6).digest()) + 1)
