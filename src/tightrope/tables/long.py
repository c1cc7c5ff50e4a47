"""A Parquet file that is too long to hold, and so is read in batches each time that it is played."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from tightrope.errors import InputError
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Problem
from tightrope.rows.fields import RowFormat
from tightrope.tables import reader
from tightrope.tables.cells import read_cells, written_numbers
from tightrope.tables.frames import chosen_columns
from tightrope.tables.reader import Batch, Played, Table
from tightrope.tables.reordering import reordered
from tightrope.tables.sheet import Sheet, Wanted, require_room_for
from tightrope.tables.sources import is_parquet, reading, with_cells_in_bounds
from tightrope.tables.vectors import fit_vectors

MOST_HELD = 2**24
"""Rows x numbers in a row."""
BATCH = 2**22
MOST_SAMPLED = 250_000
_ROWS_PROBED = 2048
_COPIES_OF_TIMES = 5


@dataclass(frozen=True)
class _File:
    name: str
    wanted: Wanted
    height: int
    stamp: tuple[int, int]

    def sheet(self, start: int, count: int, columns: Sequence[str] | None = None) -> Sheet:
        with reading(self.name), Path(self.name).open("rb") as file:
            if _stamp(file.fileno()) != self.stamp:
                raise InputError(f"{self.name} changed while it was being replayed")
            frame = chosen_columns(self.name, pl.scan_parquet(file), self.wanted)[0]
            count = min(count, self.height - start)
            rows = (frame if columns is None else frame.select(map(pl.selectors.by_name, columns))).slice(
                start, count
            )
            return with_cells_in_bounds(Sheet(self.name, rows.collect().to_dict(), count, first_row=start))


def _stamp(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class LongTable:
    """Like a `Table`, without its `cells`."""

    file: _File
    row: RowFormat
    problem: Problem
    times: Floats | None
    lengths: dict[str, int]
    notes: list[str]

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def height(self) -> int:
        return self.file.height

    @property
    def width(self) -> int:
        return self.row.width

    @property
    def batch_rows(self) -> int:
        return max(1, BATCH // self.width)

    @property
    def most_sampled(self) -> int:
        return min(MOST_SAMPLED, max(1, MOST_HELD // self.width))

    def cells_from(self, start: int, rows: Ints | None = None) -> Floats:
        """One batch, or only some of its rows."""
        sheet = self.file.sheet(start, self.batch_rows)
        if rows is not None:
            sheet = Sheet(sheet.name, pl.DataFrame(dict(sheet.columns))[rows].to_dict(), len(rows))
        return read_cells(fit_vectors(sheet, self.row)[0], self.row, self.problem.data)

    def batches(self, order: Ints) -> Iterator[Batch]:
        if (order[1:] >= order[:-1]).all():
            return self._rising(order)
        return reordered(order, self._rising, self.batch_rows, self.width)

    def _rising(self, rows: Ints) -> Iterator[Batch]:
        done = 0
        while done < len(rows):
            start = int(rows[done])
            until = int(np.searchsorted(rows, start + self.batch_rows))
            wanted = rows[done:until] - start
            if 2 * len(wanted) < self.batch_rows:
                yield Batch(self.cells_from(start, wanted), np.arange(len(wanted)))
            else:
                yield Batch(self.cells_from(start), wanted)
            done = until

    def gather(self, rows: Ints) -> Floats:
        rising, cells, done = np.argsort(rows), np.empty((len(rows), self.width)), 0
        for batch in self._rising(rows[rising]):
            cells[rising[done : done + len(batch.rows)]] = batch.cells[batch.rows]
            done += len(batch.rows)
        return cells

    def played(self, order: Ints) -> Played:
        # One round from each equal stretch, so that every part of a sorted table has its share.
        size = min(len(order), self.most_sampled)
        edges = np.arange(size + 1) * len(order) // size
        rows = order[np.random.default_rng(0).integers(edges[:-1], edges[1:])]
        note = f"Hindsight and the yardsticks are estimates from a sample of {size:,} of the {len(order):,} rounds."
        held = self.held(rows)
        return Played(held.cells, np.diff(edges).astype(float), held.times, [note] * (size < len(order)))

    def held(self, rows: Ints) -> Table:
        """Some of the rows, in memory."""
        times, sheet = None if self.times is None else self.times[rows], Sheet(self.file.name, {}, len(rows))
        return Table(self.file.name, self.gather(rows), times, self.lengths, sheet, self.notes)

    def values_of(self, column: str, rows: pl.Series) -> pl.Series:
        return self.file.sheet(0, self.height, [column]).columns[column].gather(rows)

    def with_source_rows(self, decisions: pl.DataFrame) -> pl.DataFrame:
        return decisions


def read_in_batches(source: object, row: RowFormat, problem: Problem) -> LongTable | None:
    """Check every cell of a long Parquet file. None for any other table, which is held whole."""
    file = _parquet_file(source, reader.wanted_columns(row, problem), problem)
    # One decimal mark must serve the whole table, so numbers that are written as text are read at once.
    if file is None or written_numbers(file.sheet(0, 1), row):
        return None
    for start in range(0, file.height, _ROWS_PROBED):
        unsized = [column for column, length in reader.vector_lengths(row).items() if not length]
        if not unsized:
            break
        row = fit_vectors(file.sheet(start, _ROWS_PROBED), row)[1]
    if file.height * row.width <= MOST_HELD:
        return None
    if problem.data.time is not None:
        require_room_for(file.name, file.height, _COPIES_OF_TIMES * 8, "with their times")
    timed = file.sheet(0, file.height, [] if problem.data.time is None else [problem.data.time])
    timeline = reader.times_of(timed, problem)
    if timeline is not None and timeline.moved is not None:
        return None  # Batches are read from the top down.
    times, notes = (None, []) if timeline is None else (timeline.times, list(timeline.sheet.notes))
    table = LongTable(file, row, problem, times, reader.vector_lengths(row), notes)
    above = replace(table, file=replace(file, height=file.height - 1))
    sums = [np.nansum(above.cells_from(start), axis=0) for start in range(0, above.height, above.batch_rows)]
    reader.check_for_totals(timed, np.vstack([*sums, table.cells_from(above.height)]), row, problem)
    return table


def _parquet_file(source: object, wanted: Wanted, problem: Problem) -> _File | None:
    # A pipe can be read only once.
    if not wanted or not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113
        return None
    name = str(Path(source))
    with reading(name), Path(source).open("rb") as file:
        if not is_parquet(file):
            return None
        height = pl.scan_parquet(file).select(pl.len()).collect().item() - bool(problem.data.totals)
        return _File(name, wanted, height, _stamp(file.fileno())) if height > 0 else None
