"""A gateway's spend log, as one frame of requests, oldest first."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tightrope.errors import InputError, shown
from tightrope.problem.data import Data
from tightrope.rows.categories import category_code
from tightrope.rows.fields import RowFormat
from tightrope.tables.cells import read_cells, written_numbers
from tightrope.tables.chronology import oldest_first, zone_of_table
from tightrope.tables.numbers import dash_notes
from tightrope.tables.reader import ends_in_sums
from tightrope.tables.sheet import IF_PRESENT, Sheet, first
from tightrope.tables.sources import open_sheet

ROLES = {
    "time": ("startTime", "start_time", "timestamp", "time", "created_at", "date"),
    "model": ("model", "model_name"),
    "spend": ("spend", "cost", "response_cost", "cost_usd", "total_cost"),
    "team": ("team_id", "team", "team_alias"),
    "tokens_in": ("prompt_tokens", "input_tokens", "tokens_in"),
    "tokens_out": ("completion_tokens", "output_tokens", "tokens_out"),
    "rating": ("rating", "reward"),
    "budget": ("team_budget", "max_budget"),
    "group": ("model_group",),
    "status": ("status",),
    "cached": ("cache_hit",),
    "id": ("request_id",),
}
"""The names by which each column is known, LiteLLM's first."""
NO_TEAM, NO_MODEL = "default", "(none)"
MOST_MODELS = 1_000
_NEEDED = ("time", "model", "spend")
_NUMBERS = ("spend", "tokens_in", "tokens_out", "rating", "budget")


class SpendLog(NamedTuple):
    requests: pl.DataFrame
    """A column for each role but the last three, null where unknown; and `served`: did a model answer it?"""
    columns: dict[str, str]
    """By role, the column that was read."""
    notes: list[str]


def read_spend_log(path: Path, stated: Mapping[str, str], data: Data) -> SpendLog:
    """`stated` names columns by role. Times without an offset are in UTC, as LiteLLM stores them."""
    stated = stated if data.time is None else {"time": data.time, **stated}
    sheet, columns = _open(path, stated, data)
    row = RowFormat()
    places = {
        role: row.add(columns[role], "number", f"the {role}", optional=True)
        for role in _NUMBERS
        if role in columns
    }
    cells = read_cells(sheet, row, data)
    if data.totals is None and ends_in_sums(sheet, [cells[:, places["spend"]]]):
        raise sheet.error(
            sheet.height - 1,
            columns["spend"],
            "it is the sum of those above; set data.totals to true or false",
        )
    sheet = sheet.noting(*dash_notes(sheet, written_numbers(sheet, row)))
    sheet, times, moved = oldest_first(sheet, columns["time"], data, zone_of_table(data, UTC))
    cells, unknown = cells if moved is None else cells[moved], np.full(sheet.height, np.nan)
    numbers = {role: cells[:, places[role]] if role in places else unknown for role in _NUMBERS}
    for role in ("tokens_in", "tokens_out", "budget"):
        if (at := first(pl.Series(numbers[role] < 0))) is not None:
            raise sheet.error(at, columns[role], "it cannot be negative")
    if np.isnan(numbers["spend"]).all():
        raise InputError(f"{sheet.name}: column {columns['spend']!r} is empty, so there is no spend to audit")
    words = {role: _words(sheet, columns.get(role)) for role in ROLES if role not in (*_NUMBERS, "time")}
    requests = pl.DataFrame({"time": times, **numbers, **words}, nan_to_null=True)
    requests, notes = _tidied(requests, sheet.name)
    return SpendLog(requests.sort("time", maintain_order=True), columns, [*sheet.notes, *notes])


def _open(path: Path, stated: Mapping[str, str], data: Data) -> tuple[Sheet, dict[str, str]]:
    """Only columns with a role are read: a log may also hold whole prompts."""
    names = ROLES | {role: (column,) for role, column in stated.items()}
    wanted = {name: IF_PRESENT for spellings in names.values() for name in spellings}
    wanted |= {column: f"--column {role}" for role, column in stated.items()}
    sheet = open_sheet(path, wanted, data)
    columns = {}
    for role, spellings in names.items():
        if found := [name for name in spellings if name in sheet.columns]:
            columns[role] = found[0]
        elif role in _NEEDED:
            raise InputError(
                f"{sheet.name} has no column for each request's {role} (such as {' or '.join(spellings[:2])}); "
                f"name it with --column {role}=NAME"
            )
    return replace(sheet, columns={name: sheet.columns[name] for name in columns.values()}), columns


def _words(sheet: Sheet, column: str | None) -> pl.Series:
    if column is None:
        return pl.Series(dtype=pl.String).extend_constant(None, sheet.height)
    values = sheet.columns[column]
    if values.dtype.is_nested():
        raise sheet.error(0, column, f"it needs one plain value in a cell, not {values.dtype}")
    if values.dtype.is_float():  # As pandas holds whole numbers that have gaps.
        values = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return values.cast(pl.String).str.strip_chars().replace(["", "NULL", "null", "\\N"], None)


def _tidied(requests: pl.DataFrame, name: str) -> tuple[pl.DataFrame, list[str]]:
    notes = []
    again = pl.col("id").is_not_null() & ~pl.struct("id", "time", "model", "spend").is_first_distinct()
    if repeats := requests.select(again.sum()).item():
        requests = requests.filter(~again)
        notes.append(
            f"{repeats:,} rows repeat an earlier one's id, time, model and spend, and were left out."
        )
    if unbilled := requests["spend"].null_count():
        notes.append(f"{unbilled:,} requests have no spend, so the totals may be too low.")
    models = requests["model"].drop_nulls().unique(maintain_order=True)
    if not 0 < len(models) <= MOST_MODELS:
        raise InputError(f"{name} must name from 1 to {MOST_MODELS:,} models, not {len(models):,}")
    spelling = {category_code(model): model for model in reversed(models.to_list())}
    teams = requests["team"].drop_nulls().unique().sort()
    letters = teams.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\W_]", "")
    if len(alike := teams.filter(letters.is_duplicated())):
        notes.append(
            f"{shown(alike[0])} is spelled almost as another team is. Each spelling is a team of its own."
        )
    failed = pl.col("status").str.contains(r"(?i)^(fail|error|[45][0-9][0-9]$)")
    cached = pl.col("cached").str.contains("(?i)^(true|t|yes|1)$")
    requests = requests.with_columns(
        pl.col("team").fill_null(NO_TEAM),
        pl.col("model")
        .replace({model: spelling.get(category_code(model), model) for model in models})
        .fill_null(NO_MODEL),
        served=pl.col("model").is_not_null() & ~(failed | cached).fill_null(False),
    )
    if unserved := (~requests["served"]).sum():
        notes.append(
            f"{unserved:,} requests failed, came from a cache or name no model. They count in the spend, "
            "but not in prices or ratings."
        )
    return requests.drop("status", "cached", "id"), notes
