"""Fill the cells of every row at once, as `RowFormat.read` fills those of one."""

import numpy as np
import polars as pl

from tightrope.errors import InputError, shown
from tightrope.jit.state import Floats
from tightrope.problem.checks import LARGEST_NUMBER
from tightrope.problem.data import Data
from tightrope.rows.categories import category_code, code_among, is_printed_number
from tightrope.rows.fields import NEGATIVE_LIMIT, Field, RowFormat, not_an_action, too_large
from tightrope.tables.numbers import has_decimal_commas, parse_numbers
from tightrope.tables.sheet import TEXT_TYPES, Sheet, first, require_room_for
from tightrope.tables.vectors import read_texts, read_vectors

_ROWS_IN_CACHE = 2048
_WITH_DECIMAL_COMMA = r"(?i)^-?[0-9]+,[0-9]+(e[+-]?[0-9]+)?$"


def written_numbers(sheet: Sheet, row: RowFormat) -> list[str]:
    """The columns that hold their numbers as text."""
    numeric = dict.fromkeys(field.column for field in row.fields if field.kind in ("number", "flag"))
    return [column for column in numeric if sheet.columns[column].dtype in TEXT_TYPES]


def read_cells(sheet: Sheet, row: RowFormat, data: Data) -> Floats:
    # Any column but one of floats is converted whole before it goes into the cells.
    converted = sum(
        field.width == 1 and sheet.columns[field.column].dtype != pl.Float64 for field in row.fields
    )
    require_room_for(sheet.name, sheet.height, 8 * (row.width + converted), f"of {row.width:,} numbers each")
    parsed = parse_numbers(sheet, written_numbers(sheet, row), data)
    cells, single = np.empty((sheet.height, row.width)), {}
    for field in row.fields:
        values = sheet.columns[field.column]
        if field.kind == "category":
            single[field.start] = codes = _categories(sheet, field, row, data)
            names = row.choices.get(field.column)
            if names and (unknown := ~np.isin(codes, list(names)) & ~np.isnan(codes)).any():
                value = values[at := int(unknown.argmax())]
                raise sheet.error(at, field.column, f"it {not_an_action(value, names)}")
        elif field.kind == "key":
            single[field.start] = _keys(sheet, field, row)
        elif field.kind in ("text", "vector"):
            read = read_texts if field.kind == "text" else read_vectors
            read(sheet, field, cells[:, field.start : field.start + field.width])
        elif field.kind == "array":
            cells[:, field.start : field.start + field.width] = _arrays(sheet, field, values)
        else:
            single[field.start] = _numbers(sheet, field, parsed.get(field.column, values))
            if field.column in row.not_negative and (below := single[field.start] < 0).any():
                raise sheet.error(int(below.argmax()), field.column, f"it {NEGATIVE_LIMIT}")
    # Writing down whole columns would fetch every row from memory once for each of them.
    for start in range(0, sheet.height, _ROWS_IN_CACHE):
        block = slice(start, start + _ROWS_IN_CACHE)
        for place, numbers in single.items():
            cells[block, place] = numbers[block]
    return cells


def _numbers(sheet: Sheet, field: Field, values: pl.Series) -> Floats:
    """`values` has `field.width` entries for each row."""
    if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        if (at := first(values.is_not_null())) is not None:
            raise sheet.error(at // field.width, field.column, f"{shown(values[at])} is not a number")
        values = pl.Series(dtype=pl.Float64).extend_constant(None, len(values))
    values = values.cast(pl.Float64)
    if not field.optional and (at := first(values.is_null())) is not None:
        written = sheet.columns[field.column][at] if field.kind != "array" else None
        found = f"{shown(written)} stands for an empty cell" if written else "the cell is empty"
        raise sheet.error(at // field.width, field.column, f"{found}, but {field.key} needs a number")
    numbers = values.to_numpy()
    unusable = too_large(numbers)
    # A NaN in the context is an empty cell, as it is live. As an outcome it is a fault, as it is in `learn`.
    if not (field.optional and field.key.partition(".")[0] in ("context", "action_context")):
        unusable |= values.is_nan().fill_null(False).to_numpy()
    if unusable.any():
        at = int(unusable.argmax())
        complaint = f"{field.key} needs a finite number, at most {LARGEST_NUMBER:g} in size, not {values[at]}"
        raise sheet.error(at // field.width, field.column, complaint)
    return numbers


def _arrays(sheet: Sheet, field: Field, values: pl.Series) -> Floats:
    if values.dtype == pl.Array:
        values = values.arr.to_list()
    listed = values.dtype == pl.List
    wrong = values.list.len() != field.width if listed else values.is_not_null()
    if (at := first(wrong if field.optional else wrong | values.is_null())) is not None:
        found = shown(values[at : at + 1].to_list()[0])
        raise sheet.error(at, field.column, f"{field.key} needs a list of {field.width} numbers, not {found}")
    if not listed:
        return np.full((sheet.height, field.width), np.nan)
    starts = np.flatnonzero(values.is_not_null().to_numpy()) * field.width
    entries = values.drop_nulls().explode()
    if values.has_nulls():
        places = (starts[:, None] + np.arange(field.width)).ravel()
        entries = entries.clear(sheet.height * field.width).scatter(places, entries[: len(places)])
    return _numbers(sheet, field, entries).reshape(sheet.height, field.width)


def _keys(sheet: Sheet, field: Field, row: RowFormat) -> Floats:
    values, numbers = sheet.verbatim.get(field.column, sheet.columns[field.column]), []
    firsts = values.arg_unique().sort()
    for at, key in zip(firsts.to_list(), values.gather(firsts).to_list(), strict=True):
        try:
            numbers.append(row.directories[field.column].number_of(key))
        except InputError as error:
            raise sheet.error(
                at, field.column, str(error).removeprefix(f"column {field.column!r} ")
            ) from None
    if values.dtype in TEXT_TYPES:
        values = values.cast(pl.String)
    return values.replace_strict(values.gather(firsts), pl.Series(numbers, dtype=pl.Float64)).to_numpy()


def _categories(sheet: Sheet, field: Field, row: RowFormat, data: Data) -> Floats:
    values = sheet.columns[field.column]
    if values.dtype.is_nested() or values.dtype == pl.Object:
        raise sheet.error(0, field.column, f"a category needs one plain value in a cell, not {values.dtype}")
    if values.dtype in TEXT_TYPES or values.dtype == pl.Null:
        values = values.cast(pl.String)
    distinct = values.drop_nulls().unique()
    if distinct.is_empty():
        codes = np.full(len(values), np.nan)
    else:
        written, old = distinct.to_list(), row.old_codes.get(field.column)
        meant = _with_decimal_points(sheet, distinct, row, data) or written
        found = [
            code_among(old, value, field.column, spelling) if old else category_code(value)
            for value, spelling in zip(meant, written, strict=True)
        ]
        known = pl.Series(found, dtype=pl.Float64)
        codes = values.replace_strict(distinct, known, default=None, return_dtype=pl.Float64).to_numpy()
    if not field.optional and np.isnan(codes).any():
        raise sheet.error(
            int(np.isnan(codes).argmax()), field.column, f"the cell is empty, but {field.key} needs it"
        )
    return codes


def _with_decimal_points(sheet: Sheet, cells: pl.Series, row: RowFormat, data: Data) -> list[str] | None:
    """The cells with 7,5 as 7.5; or None if their commas are not decimal marks, as beside the list 1,2,3."""
    if not sheet.separator:
        return None
    marked = cells.filter(cells.str.contains(",", literal=True))
    if marked.is_empty() or not marked.str.contains(_WITH_DECIMAL_COMMA).all():
        return None
    if not has_decimal_commas(sheet, written_numbers(sheet, row), data):
        return None
    return [point if is_printed_number(point := cell.replace(",", ".")) else cell for cell in cells]
