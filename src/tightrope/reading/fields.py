"""A row's plain values, read in compiled code: numbers, texts, arrays, and categories and keys that were seen before.

Any other value is only marked as unread. `RowFormat` then reads it, and says what is wrong with it.
"""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, get_args

import numpy as np

from tightrope.errors import InputError
from tightrope.jit.kernels import Entry, inlined, is_compiled, kernel
from tightrope.jit.numba_internals.objects import (
    ANY,
    Objects,
    class_of,
    converted,
    copy_array,
    copy_narrow_array,
    element,
    is_dict,
    is_list,
    is_missing,
    is_none,
    is_text,
    item,
    length,
    number,
    objects,
)
from tightrope.jit.state import Flags, Floats, Ints, Records, records
from tightrope.problem.checks import LARGEST_NUMBER
from tightrope.reading import words
from tightrope.reading.words import Words
from tightrope.rows.arguments import CONTEXT_ARRAY, Columns
from tightrope.rows.fields import FieldKind, RowFormat

_KINDS = get_args(FieldKind)
_NUMBER, _FLAG, _CATEGORY, _ARRAY, _TEXT, _KEY = map(
    _KINDS.index, ("number", "flag", "category", "array", "text", "key")
)


FLOATS, _NARROW_FLOATS, _NUMBER_CLASSES, _DICT_CLASSES = range(4)
_CONSTANTS = (
    np.zeros(1),
    np.zeros(1, np.float32),
    dict.fromkeys(np.dtype(code).type for code in f"?ef{np.typecodes['AllInteger']}"),
    dict.fromkeys([OrderedDict, defaultdict]),
)


class Place:
    kind: int
    start: int
    stop: int
    optional: bool
    least: float


class Fields(NamedTuple):
    places: Records[Place]
    columns: Objects
    known: Objects
    """By field and by the class of a value: a key column's numbers, or a category's codes."""
    unread: Flags
    """By field, in the row last read."""
    takes_arrays: bool
    """May a row be just the numbers of its one field?"""
    constants: Objects
    words: Words
    turn: Ints
    """Counts the calls. Looking in a dict may run a key's own `__eq__`, and with it another thread. A call that has
    been overtaken in that way must write nothing more."""


@inlined
def take_turn(fields: Fields) -> int:
    fields.turn[0] += 1
    return int(fields.turn[0])


@inlined
def plain_number(fields: Fields, value: Any) -> float:
    """Infinity, unless it is a number of Python's or of NumPy's."""
    amount = number(value)
    if amount == math.inf and not is_missing(item(fields.constants[_NUMBER_CLASSES], class_of(value))):
        return converted(value)
    return amount


@inlined
def _are_in_range(cells: Floats, may_be_empty: bool) -> bool:
    wild = empty = 0
    for i in range(len(cells)):
        wild += abs(cells[i]) > LARGEST_NUMBER
        empty += math.isnan(cells[i])
    return wild == 0 and (may_be_empty or empty == 0)


@kernel
def _read_numbers(fields: Fields, place: Place, value: Any, cells: Floats) -> bool:
    if is_list(value) and length(value) == len(cells):
        for i in range(len(cells)):
            cells[i] = number(element(value, i))
    elif not (
        copy_array(value, fields.constants[FLOATS], cells)
        or copy_narrow_array(value, fields.constants[_NARROW_FLOATS], cells)
    ):
        return False
    return _are_in_range(cells, place.kind == _ARRAY and place.optional)


@kernel
def _read_value(fields: Fields, f: int, value: Any, cells: Floats) -> bool:
    place = fields.places[f]
    if is_missing(value):
        return False
    if place.kind in (_CATEGORY, _KEY):
        known = item(fields.known[f], class_of(value))
        code = known if is_missing(known) else item(known, value)
        if not is_missing(code):
            cells[place.start] = number(code)
        return not is_missing(code)
    if is_none(value):
        for i in range(place.start, place.stop):
            cells[i] = math.nan
        return place.optional and place.kind != _FLAG
    if place.kind in (_NUMBER, _FLAG):
        cells[place.start] = amount = plain_number(fields, value)
        is_empty = math.isnan(amount) and place.optional and place.kind == _NUMBER
        return is_empty or place.least <= amount <= LARGEST_NUMBER
    if place.kind == _TEXT:
        return is_text(value) and words.hash_known(fields.words, value, cells[place.start : place.stop])
    return _read_numbers(fields, place, value, cells[place.start : place.stop])


@kernel
def read_row(fields: Fields, row: Any, cells: Floats) -> bool:
    """Returns whether all of it was read."""
    turn = take_turn(fields)
    if fields.takes_arrays and not is_dict(row) and _read_numbers(fields, fields.places[0], row, cells):
        return True
    has_names = is_dict(row) or not is_missing(item(fields.constants[_DICT_CLASSES], class_of(row)))
    is_whole = has_names or is_none(row)
    for f in range(len(fields.places)):
        value = item(row, fields.columns[f]) if has_names else row
        if fields.turn[0] != turn:
            return False
        is_read = has_names and _read_value(fields, f, value, cells)
        fields.unread[f], is_whole = not is_read, is_whole and is_read
    return is_whole


@Entry
def _read_rows(fields: Fields, rows: Any, by_field: bool, table: Floats, start: int) -> int:
    """`rows` is a list of rows, or of each field's values. Returns the first row that was not read whole."""
    take_turn(fields)
    for i in range(start, len(table)):
        is_whole = by_field or read_row(fields, element(rows, i), table[i])
        for f in range(len(fields.places) if by_field else 0):
            fields.unread[f] = not _read_value(fields, f, element(element(rows, f), i), table[i])
            is_whole = is_whole and not fields.unread[f]
        if not is_whole:
            return i
    return len(table)


class Reader:
    """Reads rows of one format, with the keys that it has now. One thread may use it at a time."""

    def __init__(self, row: RowFormat) -> None:
        self.row, self._fields, self._directories = row, row.fields, row.directories
        self._has_array = any(each[:2] == (CONTEXT_ARRAY, "array") for each in self._fields)
        places = records(
            Place,
            len(self._fields),
            kind=[_KINDS.index(each.kind) for each in self._fields],
            start=[each.start for each in self._fields],
            stop=[each.start + each.width for each in self._fields],
            optional=[each.optional for each in self._fields],
            least=[0.0 if each.column in row.not_negative else -LARGEST_NUMBER for each in self._fields],
        )
        self.state = Fields(
            places,
            objects(each.column for each in self._fields),
            objects(
                row.directories[each.column].by_class
                if each.kind == "key"
                else row.known_codes.get(each.column)
                for each in self._fields
            ),
            np.ones(len(self._fields), np.bool_),
            self._has_array and len(self._fields) == 1,
            objects(_CONSTANTS),
            words.shared_words(),
            np.zeros(1, np.int64),
        )

    def is_for(self, row: RowFormat) -> bool:
        return row is self.row and row.directories is self._directories

    @cached_property
    def _read_rows(self) -> Callable[[Any, bool, Floats, int], int]:
        if not is_compiled(self.state):
            return self._read_nothing
        return _read_rows.bind(self.state, ANY, False, np.zeros((1, 1)), 0)

    def _read_nothing(self, rows: Any, by_field: bool, table: Floats, start: int) -> int:
        self.state.unread[:] = True
        return start

    def compile_all(self) -> None:
        _ = self._read_rows, words.bind_entries()

    def _finish(self, row: Any, cells: Floats) -> None:
        if self._has_array and row is not None and not isinstance(row, Mapping):
            row = {CONTEXT_ARRAY: row}
        unread = compress(self._fields, self.state.unread.tobytes())
        self.row.read({} if row is None else row, cells, unread, words.hash_text)

    def read_one(self, row: Any) -> Floats:
        cells = np.zeros(self.row.width)
        if not self._read_rows([row], False, cells[None], 0):
            self._finish(row, cells)
        return cells

    def read(self, batch: Sequence[Any], label: str = "") -> Floats:
        """A bad row's error begins with `label`, which is given its position."""
        table, by_field = np.zeros((len(batch), self.row.width)), isinstance(batch, Columns)
        rows = (
            [batch.values[each.column] for each in self._fields]
            if isinstance(batch, Columns)
            else list(batch)
        )
        position = self._read_rows(rows, by_field, table, 0)
        while position < len(table):
            try:
                self._finish(batch[position], table[position])
            except InputError as error:
                raise InputError(f"{label.format(position)}{error}") from None
            position = self._read_rows(rows, by_field, table, position + 1)
        return table
