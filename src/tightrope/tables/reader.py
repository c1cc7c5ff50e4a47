"""Tables as users have them, turned into the flat rows of numbers that kernels read.

A source (`delimited`, `workbooks`, `json_lines`, `frames`) finds the wanted columns and yields a `Sheet`;
`cells`, `numbers` and `times` then read its columns, whatever they came from.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import polars as pl

from tightrope.errors import InputError
from tightrope.jit.state import Floats, Ints
from tightrope.ledger.periods import local_zone
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.rows.fields import RowFormat
from tightrope.tables.cells import read_cells, written_numbers
from tightrope.tables.chronology import (
    Timeline,
    check_order,
    oldest_first,
    without_skipped_hours,
    zone_of_table,
)
from tightrope.tables.numbers import dash_notes
from tightrope.tables.sheet import Sheet, require_room_for
from tightrope.tables.sources import open_sheet
from tightrope.tables.vectors import fit_vectors

_FEWEST_SUMMED = 20
"""In a shorter frame, a last row that is the sum of the rest is more likely to be chance."""


class Batch(NamedTuple):
    """The next rounds of a run: each plays `cells[rows[i]]`."""

    cells: Floats
    rows: Ints


class Played(NamedTuple):
    """The rows that stand for a run, and how many of its rounds each stands for."""

    cells: Floats
    plays: Floats
    times: Floats | None
    notes: list[str]


@dataclass(frozen=True)
class Table:
    name: str
    """What to call the table in a message."""
    cells: Floats
    """(rows, row.width), C-contiguous; NaN is an empty cell."""
    times: Floats | None
    """(rows,) seconds since 1970, if the problem has `data.time`."""
    lengths: dict[str, int]
    """The length of each vector. `cells` follows `row.with_lengths(lengths)`."""
    sheet: Sheet
    notes: list[str]

    @property
    def height(self) -> int:
        return len(self.cells)

    @property
    def width(self) -> int:
        return int(self.cells.shape[1])

    def batches(self, order: Ints) -> Iterator[Batch]:
        yield Batch(self.cells, order)

    def gather(self, rows: Ints) -> Floats:
        return self.cells[rows]

    def played(self, order: Ints) -> Played:
        plays = np.bincount(order, minlength=self.height).astype(float)
        if plays.all():
            return Played(self.cells, plays, self.times, [])
        rows = np.flatnonzero(plays)
        return Played(self.cells[rows], plays[rows], None if self.times is None else self.times[rows], [])

    def values_of(self, column: str, rows: pl.Series) -> pl.Series:
        """A column of the problem, as the table spells it."""
        return self.sheet.columns[column].gather(rows)

    def with_source_rows(self, decisions: pl.DataFrame) -> pl.DataFrame:
        """With `row` as the user counts it, who knows nothing of rows that were moved or left out."""
        if self.sheet.rows is None:
            return decisions
        return decisions.with_columns(row=self.sheet.rows[decisions["row"].to_numpy()])


def read_table(source: object, row: RowFormat, problem: Problem) -> Table:
    """Read a path, a Polars, pandas or Arrow frame, or a dict of columns."""
    sheet = open_sheet(source, wanted_columns(row, problem), problem.data, row.directories)
    if problem.data.time is not None:
        numeric = [field.column for field in row.fields if field.kind == "number"]
        sheet = without_skipped_hours(sheet, problem.data.time, numeric, problem.data, _zone(problem))
    sheet, row = fit_vectors(sheet, row)
    cells = read_cells(sheet, row, problem.data)
    check_for_totals(sheet, cells, row, problem)
    sheet, times = sheet.noting(*dash_notes(sheet, written_numbers(sheet, row))), None
    if (timeline := times_of(sheet, problem)) is not None:
        sheet, times, moved = timeline
        if moved is not None:
            require_room_for(sheet.name, sheet.height, cells[0].nbytes, "put in order of time")
            cells = cells[moved]
    return Table(sheet.name, cells, times, vector_lengths(row), sheet, list(sheet.notes))


def wanted_columns(row: RowFormat, problem: Problem) -> dict[str, str]:
    wanted: dict[str, str] = {}
    for field in row.fields:
        wanted.setdefault(field.column, field.key)
    if problem.data.time is not None:
        wanted.setdefault(problem.data.time, "data.time")
    return wanted


def vector_lengths(row: RowFormat) -> dict[str, int]:
    return {field.column: field.width for field in row.fields if field.kind == "vector"}


def times_of(sheet: Sheet, problem: Problem) -> Timeline | None:
    if problem.data.time is None:
        return None
    sheet, times, moved = oldest_first(sheet, problem.data.time, problem.data, _zone(problem))
    return Timeline(sheet.noting(*check_order(sheet, times, problem)), times, moved)


def _zone(problem: Problem) -> tzinfo | None:
    return zone_of_table(problem.data, local_zone(accounts_of(problem)))


def check_for_totals(sheet: Sheet, cells: Floats, row: RowFormat, problem: Problem) -> None:
    numbers = [cells[:, field.start] for field in row.fields if field.kind == "number"]
    if problem.data.totals is None and ends_in_sums(sheet, numbers):
        raise InputError(
            f"{sheet.name}, {sheet.place(sheet.height - 1)}: this row is the sum of those above it; "
            "set data.totals to true to leave it out, or to false to replay it"
        )
    if problem.data.totals is None and (at := _labelled_sum(sheet, numbers)) is not None:
        raise InputError(
            f"{sheet.name}, {sheet.place(at)}: this row is the sum of others; "
            "remove such rows, or set data.totals to false to replay them"
        )


def _labelled_sum(sheet: Sheet, columns: list[Floats]) -> int | None:
    """A subtotal, a total with a footnote below it, or one at the top."""
    if sheet.lines is None or not sheet.labelled_sums:
        return None
    start = 0
    for at in sheet.lines.is_in(sheet.labelled_sums).arg_true():
        if ends_in_sums(sheet, (values[start : at + 1] if at else values[::-1] for values in columns)):
            return int(at)
        start = at + 1
    return None


def ends_in_sums(sheet: Sheet, columns: Iterable[Floats]) -> bool:
    """Does the last row look like totals that have no label?"""
    if not sheet.laid_out and sheet.height < _FEWEST_SUMMED:
        return False
    for values in columns:
        above, last = np.nan_to_num(values[:-1]), values[-1]
        stands_out = np.count_nonzero(above) >= 3 and abs(last) > np.abs(above).max()
        if stands_out and np.isclose(above.sum(), last, rtol=1e-3, atol=0):
            return True
    return False
