"""A policy's journal as a table that a backtest can read."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from tightrope.errors import InputError, hint
from tightrope.loading import restored_engine
from tightrope.persistence.format import decode
from tightrope.problem import Problem
from tightrope.problem.derived import items_of
from tightrope.problem.dispatch import per_action, usage_terms
from tightrope.rows.arguments import id_prefix, parse_id
from tightrope.rows.categories import as_spelled
from tightrope.rows.fields import RowFormat
from tightrope.rows.keys import key_text
from tightrope.service.journal import entries
from tightrope.service.stores.store import Store, UnavailableError

_ACTION, _PROBABILITY, _TIME, _ID = "logged_action", "logged_probability_{action}", "logged_time", "logged_id"
_SUGGESTED = "logged_suggested"
_LINES_AT_ONCE = 20_000

_Line = dict[str, Any]
_Entries = Iterable[tuple[float, entries.Entry]]


def journal_table(store: Store, name: str) -> tuple[pl.DataFrame, Problem]:
    """One line for each decision that was carried out, oldest first; and the problem as it stands."""
    try:
        with store.transaction():
            if name not in (names := store.policies()):
                raise InputError(f"{store.name} has no policy {name!r}; {hint(name, names)}")
            engine = restored_engine(decode(store.stored(name).snapshot))
            recorded = ((time, entries.decode(entry)) for _, time, entry in store.entries_after(name, 0))
            if engine.problem.kind == "allocate":
                return _frame(_rounds(engine.problem, engine.row, recorded)), engine.problem
            return _dispatch_table(engine.problem, engine.row, recorded), engine.problem
    except UnavailableError as error:
        raise InputError(f"cannot read the store {store.name}: {error}") from None


def with_lists_as_text(table: pl.DataFrame) -> pl.DataFrame:
    """For CSV, where a backtest reads a vector as a JSON list."""
    numbers = pl.element().cast(pl.String).fill_null("null")
    return table.with_columns(
        ("[" + column.list.eval(numbers).list.join(",") + "]").alias(column.name)
        for column in table
        if column.dtype == pl.List
    )


def _frame(lines: Iterator[_Line]) -> pl.DataFrame:
    parts = iter(lambda: list(islice(lines, _LINES_AT_ONCE)), [])
    frames = [pl.from_dicts(part, infer_schema_length=None) for part in parts]
    if not frames:
        raise InputError("the journal has no decisions yet")
    table = pl.concat(frames, how="diagonal_relaxed")
    return table.with_columns((pl.col(_TIME) * 1e6).cast(pl.Datetime("us", "UTC")))


def _cells(row: entries.Row | None, layout: RowFormat) -> _Line:
    """Each column in one type, however callers spelled its cells."""
    cells = dict(row or {})
    for field in layout.fields:
        if (cell := cells.get(field.column)) is None:
            continue
        if isinstance(cell, list):
            cells[field.column] = [None if number is None else float(number) for number in cell] or None
        elif field.column in layout.directories:
            cells[field.column] = as_spelled(cell)
            with suppress(InputError):  # The row may be from before the column was a key.
                cells[field.column] = key_text(cell, field.column)
        elif field.kind == "number":
            cells[field.column] = float(cell)
        else:
            cells[field.column] = as_spelled(cell)
    return cells


def _rounds(problem: Problem, layout: RowFormat, recorded: _Entries) -> Iterator[_Line]:
    opened: _Line = {}
    for time, entry in recorded:
        if isinstance(entry, entries.Allocated) and opened.get(_ID) != entry.id:
            played = {
                f"logged_{name}": size
                for name, size in zip(items_of(problem), entry.allocation, strict=False)
            }
            opened = {**played, _ID: entry.id, _TIME: time, **_cells(entry.row, layout)}
            if problem.known == "before":
                yield opened
        elif isinstance(entry, entries.Observed) and opened.get(_ID) == entry.id:
            yield opened | _cells(entry.row, layout)


def backtest_keys(problem: Problem, path: Path) -> dict[str, str]:
    """What a problem file needs in order to read the table."""
    keys = {}
    if problem.kind == "dispatch":
        keys = {
            key: names[0]
            for key, names in _outcome_columns(problem).items()
            if names[0].startswith("logged_")
        }
        keys |= {"data.logged.action": _ACTION, "data.logged.probability": _PROBABILITY}
    if any(constraint.on_calendar for constraint in problem.constraints.values()):
        keys["data.time"] = _TIME
    return keys | {"data.path": path.as_posix()}


def _outcome_columns(problem: Problem) -> dict[str, list[str]]:
    """By key, each action's column: the problem's own, or one that is shared where it names none."""
    goal = "reward" if problem.cost is None else "cost"
    stated: Any = getattr(problem, goal)
    terms = {goal: () if stated is None else per_action(problem, goal, stated, 0.0)}
    for name, constraint in problem.constraints.items():
        if constraint.late:
            terms[f"constraints.{name}.usage"] = (
                () if constraint.usage is None else usage_terms(problem, name)
            )
    return {
        key: [str(term) for term in found]
        if found and all(isinstance(term, str) for term in found)
        else [f"logged_{key.removeprefix('constraints.').replace('.', '_')}"] * len(problem.actions)
        for key, found in terms.items()
    }


def _chance_of(action: str) -> str:
    return _PROBABILITY.replace("{action}", action)


def _as_issued(id: str) -> str:
    """Feedback may spell an id in another way, such as in capitals."""
    ticket, issuer = parse_id(id)
    return f"{id_prefix(issuer)}{ticket}"


def _dispatch_table(problem: Problem, layout: RowFormat, recorded: _Entries) -> pl.DataFrame:
    outcomes, cancelled = _outcome_columns(problem), list[str]()
    actions = dict.fromkeys(problem.actions)  # And then any that have since been removed.
    taught: dict[str, tuple[list[str], list[float]]] = {key: ([], []) for key in outcomes}

    def decisions() -> Iterator[_Line]:
        for time, entry in recorded:
            if isinstance(entry, entries.Cancelled):
                cancelled.append(_as_issued(entry.id))
            for choice in entry.choices if isinstance(entry, entries.Dispatched) else ():
                if choice.is_erased or (choice.record and choice.action is None):
                    continue
                chances = choice.probabilities or ({} if choice.action is None else {choice.action: 1.0})
                line = {_ID: choice.id, _TIME: time, _ACTION: choice.action, **_cells(choice.row, layout)}
                if choice.record:
                    line[_SUGGESTED] = choice.record.suggested
                    # Only the taken action's chance can be known. NaN marks the rest, which are left empty.
                    others = 0.0 if choice.record.probability == 1.0 else math.nan
                    taken = {str(choice.action): choice.record.probability or math.nan}
                    chances = dict.fromkeys(problem.actions, others) | taken
                yield line | {_chance_of(action): chance for action, chance in chances.items()}
                actions.update(dict.fromkeys(chances))
            for lesson in entry.lessons if isinstance(entry, entries.Learned | entries.Settled) else ():
                usage = {f"constraints.{name}.usage": amount for name, amount in (lesson.usage or {}).items()}
                for key, amount in {"reward": lesson.reward, "cost": lesson.cost, **usage}.items():
                    if amount is not None and key in taught:
                        taught[key][0].append(_as_issued(lesson.id))
                        taught[key][1].append(amount)

    table = _frame(decisions()).with_columns(pl.col(_ACTION).cast(pl.String))
    table = table.with_columns(
        table.get_column(name, default=pl.repeat(0.0, table.height, eager=True))
        .fill_null(0.0)
        .fill_nan(None)
        .alias(name)
        for name in map(_chance_of, actions)
    )
    table = table.filter(~table[_ID].is_in(pl.Series(cancelled, dtype=pl.String).implode()))
    for key, columns in outcomes.items():
        parts = pl.DataFrame(taught[key], {_ID: pl.String, "total": pl.Float64}, orient="col")
        totals = table[[_ID]].join(parts.group_by(_ID).sum(), _ID, "left", maintain_order="left")["total"]
        for column in dict.fromkeys(name for name in columns if name not in table.columns):
            own = [action for action, name in zip(problem.actions, columns, strict=True) if name == column]
            table = table.with_columns(pl.when(table[_ACTION].is_in(own)).then(totals).alias(column))
    return table
