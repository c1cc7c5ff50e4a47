"""Columns that fill a run of cells: text, and vectors."""

from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from tightrope.errors import InputError, shown
from tightrope.jit.state import Flags, Floats
from tightrope.reading.words import hash_text
from tightrope.rows.empty import PRINTED_NAN
from tightrope.rows.fields import Field, RowFormat, read_vector, too_large, vector_length
from tightrope.rows.text import MOST_CHARACTERS
from tightrope.tables.sheet import TEXT_TYPES, Sheet, first

MOST_CELLS = 500_000_000
_ROWS_AT_ONCE = 2048
_decode_list = msgspec.json.Decoder(list[float] | None).decode


def fit_vectors(sheet: Sheet, row: RowFormat) -> tuple[Sheet, RowFormat]:
    """The sheet with its vectors as lists, and the row with the length of each that had none."""
    lengths = {}
    for field in (field for field in row.fields if field.kind == "vector"):
        lists = _as_lists(sheet, field.column)
        sheet = replace(sheet, columns={**sheet.columns, field.column: lists})
        if not field.width and (at := first(lists.list.len() > 0)) is not None:
            try:
                lengths[field.column] = vector_length(lists[at].to_list(), field.column)
            except InputError as error:
                raise InputError(f"{sheet.name}, {sheet.place(at)}: {error}") from None
    row = row.with_lengths(lengths)
    if (
        sheet.height * sum(field.width for field in row.fields if field.kind in ("text", "vector"))
        > MOST_CELLS
    ):
        raise InputError(
            f"{sheet.name}: the text and vectors of {sheet.height:,} rows need more than the "
            f"{MOST_CELLS:,} numbers supported; use fewer rows"
        )
    return sheet, row


def _as_lists(sheet: Sheet, column: str) -> pl.Series:
    values = sheet.columns[column]
    if values.dtype in TEXT_TYPES:
        lists = []
        for at, written in enumerate(values.cast(pl.String).str.strip_chars()):
            try:
                numbers = _decode_list(written if written and written not in PRINTED_NAN else "null")
            except msgspec.DecodeError:
                complaint = f"a vector is written as a JSON list, like [0.1, -0.2], not {shown(written)}"
                raise sheet.error(at, column, complaint) from None
            lists.append(pl.Series(numbers or [], dtype=pl.Float64))
        return pl.Series(lists, dtype=pl.List(pl.Float64))
    if values.dtype == pl.Array:
        values = values.arr.to_list()
    if isinstance(values.dtype, pl.List):
        inner = values.dtype.inner
        if inner.is_numeric() or inner in (pl.Boolean, pl.Null):
            return values if inner.is_float() else values.cast(pl.List(pl.Float64))
    _require_empty(sheet, column, values, "a list of numbers")
    return pl.Series(dtype=pl.List(pl.Float64)).extend_constant(None, sheet.height)


def _require_empty(sheet: Sheet, column: str, values: pl.Series, needed: str) -> None:
    if (at := first(values.is_not_nan() if values.dtype.is_float() else values.is_not_null())) is not None:
        raise sheet.error(
            at, column, f"context needs {needed}, not {shown(values[at : at + 1].to_list()[0])}"
        )


def read_vectors(sheet: Sheet, field: Field, cells: Floats) -> None:
    lists = sheet.columns[field.column]
    lengths = lists.list.len().fill_null(0).to_numpy()
    cells[:] = np.nan
    for start in range(0, sheet.height, _ROWS_AT_ONCE):
        sizes = lengths[start : start + _ROWS_AT_ONCE]
        doubtful, rows = sizes > 0, np.flatnonzero((sizes == field.width) & (sizes > 0))
        if len(rows):
            block = lists.gather(start + rows).explode().cast(pl.Float64).to_numpy().reshape(len(rows), -1)
            cells[start + rows] = block
            doubtful[rows] = _has_faults(block)
        for at in (start + np.flatnonzero(doubtful)).tolist():
            try:
                read_vector(lists[at].to_list(), field.column, cells[at])
            except InputError as error:
                raise InputError(f"{sheet.name}, {sheet.place(at)}: {error}") from None


def _has_faults(vectors: Floats) -> Flags:
    """Which to hand to `read_vector`, which says what is wrong."""
    largest = np.abs(vectors).max(axis=1)
    faulty: Flags = too_large(largest) | np.isnan(largest)
    return faulty


def read_texts(sheet: Sheet, field: Field, cells: Floats) -> None:
    values = sheet.columns[field.column]
    if values.dtype not in TEXT_TYPES:
        _require_empty(sheet, field.column, values, "text")
        cells[:] = np.nan
        return
    for start in range(0, sheet.height, _ROWS_AT_ONCE):
        texts = values.slice(start, _ROWS_AT_ONCE).cast(pl.String).str.slice(0, MOST_CHARACTERS)
        for text, line in zip(texts.fill_null("").to_list(), cells[start:], strict=False):
            hash_text(text, line)
