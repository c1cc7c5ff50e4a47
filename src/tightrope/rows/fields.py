"""The columns that a row must have, and how a row becomes the flat array of numbers that kernels read."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightrope.errors import InputError, column_hint, hint, shown
from tightrope.problem.checks import LARGEST_NUMBER, finite
from tightrope.rows.categories import category_code, code_among, code_as_spelled
from tightrope.rows.empty import is_empty
from tightrope.rows.keys import Directory
from tightrope.rows.text import hash_text

FieldKind = Literal["number", "flag", "category", "array", "text", "vector", "key"]
LONGEST_VECTOR = 4096
NEGATIVE_LIMIT = "is negative, which a key's hard allowance cannot be; for no limit, give a large number"
TRUTH_WORDS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
_MOST_KNOWN, _LONGEST_KNOWN = 4096, 200
_PLAIN_TYPES = (str, int, float, bool, type(None), np.str_, np.int64, np.int32, np.float64, np.bool_)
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

    def __init__(self, old_codes: Mapping[str, set[float]] | None = None) -> None:
        self.old_codes = dict(old_codes or {})
        """By category column, the levels that the policy has from release 1. See `code_among`."""
        self.known_codes: dict[str, dict[type, dict[Any, float]]] = {}
        """By category column, class and value: the codes of recent values, which compiled code looks up."""
        self._fields: dict[tuple[str, FieldKind, bool], Field] = {}
        self.directories: dict[str, Directory] = {}
        """By key column. A key's cell is its number there."""
        self.choices: dict[str, dict[float, str]] = {}
        """By category column that is limited to some names: each of them, by its code."""
        self.not_negative: set[str] = set()
        """Columns of numbers that must be 0 or more."""
        self.columns: set[str] = set()
        self.width = 0
        self._only_numbers: tuple[str, ...] | None = ()
        """The columns, if all are numbers: then a sound row is read in one go."""

    @property
    def fields(self) -> list[Field]:
        return list(self._fields.values())

    def is_crowded(self) -> bool:
        """Is it time to drop the keys that are idle?"""
        return any(directory.is_crowded for directory in self.directories.values())

    def add(self, column: str, kind: FieldKind, key: str, *, optional: bool = False, width: int = 1) -> int:
        """Ask for a column, and get the position of its first cell."""
        identity = (column, kind, optional)
        if identity not in self._fields:
            self._fields[identity] = Field(column, kind, key, optional, self.width, width)
            self.columns.add(column)
            if kind == "key":
                self.directories.setdefault(column, Directory(column))
            if kind == "category":
                self.known_codes.setdefault(column, {})
            self.width += width
            if self._only_numbers is not None:
                self._only_numbers = (
                    (*self._only_numbers, column) if kind == "number" and self.width <= 1000 else None
                )
        return self._fields[identity].start

    def add_choice(self, column: str, names: Sequence[str], key: str) -> int:
        """A category whose cells must be among `names`, or empty."""
        self.choices[column] = {category_code(name): name for name in names}
        if len(self.choices[column]) < len(names):
            raise InputError(
                f"{key} cannot name a column while two actions differ only in letter case or spelling"
            )
        return self.add(column, "category", key, optional=True)

    def with_lengths(self, lengths: Mapping[str, int]) -> "RowFormat":
        """The same fields, with these lengths for the vectors that are named."""
        row = RowFormat(self.old_codes)
        row.directories, row.not_negative, row.choices = (
            dict(self.directories),
            self.not_negative,
            self.choices,
        )
        for column, kind, key, optional, _, width in self.fields:
            length = lengths.get(column, width) if kind == "vector" else width
            row.add(column, kind, key, optional=optional, width=length)
        return row

    def keep_spellings(self, row: Mapping[str, Any]) -> None:
        """From now on, read the categories of a row that release 1 recorded as it did."""
        for field in self._fields.values():
            if field.kind == "category" and not math.isnan(code := code_as_spelled(row.get(field.column))):
                self.old_codes.setdefault(field.column, set()).add(code)
                self.known_codes[field.column].clear()

    def read(
        self,
        row: Mapping[str, Any],
        cells: NDArray[np.float64],
        fields: Iterable[Field] | None = None,
        hash_text: Callable[[str, NDArray[np.float64]], None] = hash_text,
    ) -> None:
        """Fill `cells` from a mapping by column name, for all fields or some. Other columns are ignored."""
        if self._only_numbers and type(row) is dict:
            try:
                numbers = [row[column] for column in self._only_numbers]
                if math.hypot(*numbers) <= LARGEST_NUMBER:
                    struct.pack_into(f"{len(numbers)}d", cells.data, 0, *numbers)
                    return
            except (KeyError, TypeError, ValueError, OverflowError):
                pass  # Read column by column, which says what is wrong.
        for column, kind, key, optional, start, width in self._fields.values() if fields is None else fields:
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
                if column in self.not_negative and cells[start] < 0:
                    raise InputError(f"column {column!r} {NEGATIVE_LIMIT}")
            elif kind == "category":
                cells[start] = self._category(value, column)
            elif kind == "key":
                cells[start] = self.directories[column].number_of(value)
            elif kind == "array":
                cells[start : start + width] = read_array(value, column, width, optional)
            elif kind == "vector":
                read_vector(value, column, cells[start : start + width])
            elif kind == "text":
                hash_text(_text(value, column), cells[start : start + width])
            else:
                cells[start] = _flag(value, column)

    def _category(self, value: Any, column: str) -> float:
        old = self.old_codes.get(column)
        code = code_among(old, value, column) if old else category_code(value, column)
        if (names := self.choices.get(column)) and not (code in names or math.isnan(code)):
            raise InputError(f"column {column!r} {not_an_action(value, names)}")
        if type(value) in _PLAIN_TYPES and not (isinstance(value, str) and len(value) > _LONGEST_KNOWN):
            known = self.known_codes[column].setdefault(type(value), {})
            if len(known) >= _MOST_KNOWN:
                known.clear()
            known[value] = code
        return code


def not_an_action(value: object, names: Mapping[float, str]) -> str:
    return f"must name an action, not {shown(value)}; {hint(value, names.values())}"


def too_large(numbers: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which of many numbers `read_number` refuses, even where a cell may be empty."""
    return np.abs(numbers) > LARGEST_NUMBER


def _flag(value: object, column: str) -> float:
    if isinstance(value, str):
        word = value.strip().lower()
        if (digit := TRUTH_WORDS.get(word, word)) in ("0", "1", "0.0", "1.0"):
            return float(digit)
    elif isinstance(value, _NUMBER_TYPES):
        return finite(f"column {column!r}", value)
    raise InputError(f"column {column!r} must be true or false, yes or no, or 1 or 0, not {shown(value)}")


def _text(value: object, column: str) -> str:
    if isinstance(value, str):
        return value
    if is_empty(value):
        return ""
    raise InputError(f"column {column!r} must be text, not {shown(value)}")


def vector_length(value: Any, column: str) -> int:
    """0 for an empty cell."""
    if is_empty(value):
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
    if optional and type(value) is not int and is_empty(value):
        return math.nan
    if not isinstance(value, _NUMBER_TYPES):
        raise InputError(f"{what} must be a number, not {shown(value)}")
    return finite(what, value)


def read_array(value: object, column: str, width: int, optional: bool) -> NDArray[Any]:
    if optional and is_empty(value):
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
