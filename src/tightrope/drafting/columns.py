"""What each column of a table holds, by the rules with which a backtest will read it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from tightrope.drafting import words
from tightrope.drafting.hints import Hints
from tightrope.errors import InputError, hint, shown
from tightrope.jit.state import Floats
from tightrope.problem.data import Data
from tightrope.rows.fields import FieldKind, RowFormat
from tightrope.tables.cells import read_cells
from tightrope.tables.chronology import oldest_first, without_skipped_hours, zone_of_table
from tightrope.tables.intervals import interval_starts
from tightrope.tables.numbers import decimal_mark, parse_numbers
from tightrope.tables.reader import ends_in_sums
from tightrope.tables.sheet import Sheet, header_key
from tightrope.tables.sources import open_sheet
from tightrope.tables.vectors import fit_vectors

MOST_SURVEYED = 5_000
_SAMPLE = 200
_NUMERIC = r"(?i)^[^\p{L}\d]*(\d[\d\s.,'\x{2019}]*(e[+-]?\d+)?[^\p{L}\d]*|true|false|yes|no|y|n)$"
_DATED = r"^(\w+,? )?(\d{1,4}[./ -](\d\d?|\p{L}{3,9})[./ -]\d{2,4}|\p{L}{3,9} \d\d?\w{0,2},? \d{4})([T, ].{0,22})?$"
_DAYS_TO_1970 = 25_569
"""As spreadsheets number their days."""
_DATE_AS_DIGITS = 19_000_000
"""20240131 is above this, as are seconds since 1970."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    """A type of context; or "time", "id" or "other"."""
    values: pl.Series
    numbers: Floats | None = None
    """NaN is an empty cell."""
    fault: str = ""
    """Why it cannot be read as its kind."""
    times: Floats | None = None

    def required(self) -> Floats:
        if self.numbers is None:
            raise InputError(self.fault or f"column {self.name!r} must hold numbers")
        return self.numbers

    @property
    def is_full(self) -> bool:
        return self.numbers is not None and not np.isnan(self.numbers).any()

    @property
    def is_binary(self) -> bool:
        present = np.empty(0) if self.numbers is None else self.numbers[~np.isnan(self.numbers)]
        return len(present) > 0 and bool(np.isin(present, (0, 1)).all())


@dataclass(frozen=True)
class Survey:
    sheet: Sheet
    columns: list[Column]
    settings: dict[str, tuple[Any, str]]
    """The `[data]` keys that settle how the file is written, each with its comment."""
    hints: Hints

    def column(self, name: str, flag: str) -> Column:
        found = [column for column in self.columns if header_key(column.name) == header_key(name)]
        if not found:
            raise InputError(
                f"{self.sheet.name} has no column {shown(name)}, which {flag} names; {hint(name, self.sheet.columns)}"
            )
        return found[0]

    @property
    def time(self) -> Column | None:
        if self.hints.read.time is not None:
            return self.column(self.hints.read.time, "--read time")
        times = [column for column in self.columns if column.kind == "time"]
        return min(times, key=lambda column: bool(column.fault), default=None)


_Named = TypeVar("_Named")


def best_named(
    candidates: Iterable[_Named], name: Callable[[_Named], str], vocabulary: Sequence[str]
) -> _Named | None:
    """The candidate with the strongest word of the vocabulary, and then the shortest name."""
    ranked = [
        ((place, len(name(candidate))), candidate)
        for candidate in candidates
        if (place := words.rank(name(candidate), vocabulary)) is not None
    ]
    return min(ranked, key=lambda entry: entry[0])[1] if ranked else None


def survey_table(path: Path, hints: Hints) -> Survey:
    sheet = open_sheet(path, None, hints.read)
    if len(sheet.columns) > MOST_SURVEYED:
        raise InputError(f"{sheet.name} has more than the {MOST_SURVEYED:,} columns that a draft can cover")
    settings: dict[str, tuple[Any, str]] = {}
    if sheet.tab is not None:
        settings["sheet"] = sheet.tab, "the workbook has other sheets too"
    data = replace(hints.read, decimal=hints.read.decimal or _settle_decimal(sheet, settings))
    settings |= {key: (value, "") for key, value in hints.read.to_keys().items() if key != "time"}
    survey = Survey(sheet, [_typed(sheet, name, data) for name in sheet.columns], settings, hints)
    numeric = {column.name: column.numbers for column in survey.columns if column.numbers is not None}
    if data.totals:
        settings["totals"] = True, "the last row is the sum of the others, so it is left out"
    elif data.totals is None and ends_in_sums(sheet, numeric.values()):
        return survey_table(path, replace(hints, read=replace(hints.read, totals=True)))
    if data.timezone and survey.time:
        kept = without_skipped_hours(sheet, survey.time.name, list(numeric), data, zone_of_table(data, UTC))
        if kept is not sheet:
            return Survey(kept, [_typed(kept, name, data) for name in kept.columns], settings, hints)
    return survey


def _mostly(values: pl.Series, pattern: str) -> bool:
    sample = values.cast(pl.String).str.strip_chars().replace("", None).drop_nulls().head(_SAMPLE)
    return sample.str.contains(pattern).sum() > 0.7 * len(sample)


def _is_written(values: pl.Series) -> bool:
    return values.dtype in (pl.String, pl.Categorical, pl.Enum)


def _settle_decimal(sheet: Sheet, settings: dict[str, tuple[Any, str]]) -> str:
    """Stated whenever it matters, since a backtest reads fewer columns and may find no sign of it in them."""
    readings: dict[str, list[pl.Series]] = {}
    for name, values in sheet.columns.items():
        if _is_written(values) and _mostly(values, "[.,]|^[^a-zA-Z]*$") and not _mostly(values, r"\p{L}{4}"):
            for mark in ".,":
                with suppress(InputError):
                    parsed = parse_numbers(sheet, [name], Data(decimal=mark))[name]
                    readings.setdefault(name, []).append(parsed)
    try:
        mark, reason = decimal_mark(sheet, list(readings)), "the decimal mark"
    except InputError:
        mark = "," if sheet.separator == ";" else "."
        reason = "CHECK: a guess. The table does not show whether 1,234 or 1.234 is over a thousand"
    if mark == "," or any(not both[0].equals(both[-1]) for both in readings.values()):
        settings["decimal"] = mark, reason
    return mark


def _read(sheet: Sheet, name: str, kind: FieldKind, data: Data) -> Floats:
    row = RowFormat()
    row.add(name, kind, "context", optional=True, width=int(kind != "vector"))
    return read_cells(*fit_vectors(sheet, row), data)


def _typed(sheet: Sheet, name: str, data: Data) -> Column:
    values = sheet.columns[name]
    written = _is_written(values)
    stated = header_key(name) == header_key(data.time or "")
    if stated or values.dtype in (pl.Date, pl.Datetime) or (written and _is_dated(values)):
        return _as_time(sheet, name, data)
    if values.dtype in (pl.List, pl.Array) or (written and _mostly(values, r"^\[[\s\d.,eE+-]*\]$")):
        try:
            return Column(name, "vector" if _read(sheet, name, "vector", data).size else "other", values)
        except InputError as error:
            return Column(name, "vector", values, fault=str(error))
    if not (written or values.dtype.is_numeric() or values.dtype == pl.Boolean):
        return Column(name, "other", values)
    try:
        numbers = _read(sheet, name, "number", data)[:, 0]
    except InputError as error:
        if not written or (_mostly(values, _NUMERIC) and values.n_unique() > 20):
            return Column(name, "number", values, fault=str(error))
        fault = str(error) if _mostly(values, _NUMERIC) else ""
        return Column(name, _kind_of_text(name, values.cast(pl.String)), values, fault=fault)
    counts_up = numbers[0] > _DAYS_TO_1970 and (np.diff(numbers) >= 0).all()
    if words.suggests(name, words.TIME) and (counts_up or (numbers > _DATE_AS_DIGITS).all()):
        return _as_time(sheet, name, data)
    if values.dtype == pl.Boolean or (written and _mostly(values, r"^\p{L}+$")):
        # Yes and no. As a category, they can be given to a live policy as they are written.
        return Column(name, "category", values, numbers)
    return Column(name, _kind_of_numbers(name, numbers), values, numbers)


def _is_dated(values: pl.Series) -> bool:
    sample = values.cast(pl.String).head(_SAMPLE).str.strip_chars()
    starts = interval_starts(sample)
    return _mostly(sample if starts is None else starts, _DATED)


def _as_time(sheet: Sheet, name: str, data: Data) -> Column:
    values = sheet.columns[name]
    try:
        alone = replace(sheet, columns={name: values}, numbers={})
        times = oldest_first(alone, name, data, zone_of_table(data, UTC)).times
    except InputError as error:
        return Column(name, "time", values, fault=str(error).removeprefix(f"{sheet.name}, "))
    fault = "sort the rows by it first" if (np.diff(times) < 0).sum() > 0.1 * (len(times) - 1) else ""
    return Column(name, "time", values, fault=fault, times=times)


def _named_as_id(name: str) -> bool:
    found = words.words_of(name)
    return not found or found[-1] in words.IDENTIFIER or found[0] in ("id", "unnamed")


def _kind_of_numbers(name: str, numbers: Floats) -> str:
    present = numbers[~np.isnan(numbers)]
    if (present != present.round()).any():
        return "number"
    counts_rows = len(present) >= 20 and (
        (np.diff(present) > 0).all() or (np.diff(np.sort(present)) == 1).all()
    )
    if counts_rows or _named_as_id(name):
        return "id"
    return "category" if words.suggests(name, words.CODE) else "number"


def _kind_of_text(name: str, values: pl.Series) -> str:
    present = values.str.strip_chars().replace("", None).drop_nulls()
    if _named_as_id(name):
        return "id"
    distinct = present.n_unique()
    # In scripts without spaces, each character counts as a word.
    length = (
        present.head(10_000)
        .str.count_matches(r"\s+|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
        .to_numpy()
        .mean()
        + 1
    )
    if distinct > max(10, len(present) / 2):
        return "text" if length > 2.5 else "id"
    return "text" if distinct > 200 and length > 4 else "category"
