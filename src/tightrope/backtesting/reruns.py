"""The same table played again: with other seeds, and with each limit that binds made smaller and larger."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tightrope.backtesting.prepared import Progress, Replay, unwatched
from tightrope.backtesting.result import Result, condensed, trace_of, unkeyed
from tightrope.errors import InputError
from tightrope.problem import AtMost, Problem
from tightrope.problem.derived import accounts_of, items_of
from tightrope.tables.reader import Table

SEEDS, MOST_FRONTIERS = 10, 3
_CEILING_FACTORS = (0.5, 0.75, 0.9, 1.1, 1.25, 1.5, 2.0)
_FLOOR_FACTORS = (0.8, 0.9, 0.95, 0.98, 1.02, 1.05, 1.1)
"""A floor is often a rate near the most that can be had, so it moves in smaller steps."""
_MOST_ROWS, _FEWEST_ROWS, _MOST_NUMBERS = 100_000, 500, 5_000_000
_MOST_SEEDS_A_POINT, _ROWS_A_POINT = 5, 60_000


@dataclass(frozen=True)
class Reruns:
    seeds: list[Result]
    """The problem as stated, then with other seeds if they make any difference."""
    frontiers: dict[str, dict[float, list[Result]]]
    """By constraint, then by the factor on its allowance, in rising order: a run for each of the first seeds."""
    rows: int | None
    """Every run stopped after this many rows; None if they played them all."""
    notes: list[str]


def worth(result: Result) -> dict[str, float]:
    """Each account's allowance at its mean price in the second half of the run: 0 if it does not bind."""
    history = trace_of(result).prices
    prices = abs(history[len(history) // 2 :]).mean(axis=0).tolist()
    accounts = unkeyed(result).items()
    return {
        name: price * abs(account.allowance) for (name, account), price in zip(accounts, prices, strict=True)
    }


def rerun(replay: Replay, result: Result, progress: Progress = unwatched) -> Reruns:
    """`result` is the run of `replay.problem`. `progress` counts runs."""
    problem, notes = replay.problem, list[str]()
    width = replay.table.width + len(items_of(problem)) + len(accounts_of(problem))
    most = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_NUMBERS // width))
    length = result.rounds if result.log is None else result.log.rows
    rows = most if most < length else None
    replay = replay.in_memory(most)
    repeats = min(_MOST_SEEDS_A_POINT, max(1, min(most, _ROWS_A_POINT) // length))
    names = _limits_to_vary(replay, result, notes)
    done, total = 0, SEEDS + len(names) * len(_CEILING_FACTORS) * repeats

    def play(variant: Problem) -> Result:
        nonlocal done
        progress(done := done + 1, total)
        run = replay.play(variant, yardsticks=False, most_rows=rows)
        return replace(condensed(run), decisions=run.decisions.clear())

    seeds = [condensed(result) if rows is None else play(problem)]
    for other in range(1, SEEDS):
        # A short log may match no choice of some run, and a tight limit may leave a theorem no margin.
        with suppress(InputError):
            seeds.append(play(problem.replace(seed=problem.seed ^ other)))
        if len(seeds) == 3 and all(_went_alike(run, seeds[0]) for run in seeds):
            del seeds[1:]
            break
    frontiers = {}
    for name in names:
        runs = {1.0: seeds[:repeats]}
        for factor in _CEILING_FACTORS if isinstance(problem.constraints[name], AtMost) else _FLOOR_FACTORS:
            with suppress(InputError), scaled_limit(replay, name, factor) as variant:
                runs[factor] = [play(variant.replace(seed=run.seed)) for run in runs[1.0]]
        frontiers[name] = dict(sorted(runs.items()))
    progress(total, total)
    return Reruns(seeds, frontiers, rows, notes)


def _went_alike(run: Result, other: Result) -> bool:
    return run.constraints == other.constraints and np.array_equal(
        trace_of(run).objective, trace_of(other).objective
    )


def _limits_to_vary(replay: Replay, result: Result, notes: list[str]) -> list[str]:
    """Those that bind most; or, if none does, the first."""
    totals, by_account = dict[str, float](), worth(result)
    for terms in accounts_of(replay.problem):
        if terms.name in result.keys:
            # A key's price is not traced, and by the end of its period it says little. So keys are taken to bind.
            totals[terms.name] = math.inf
        elif result.constraints[terms.name].allowance:
            totals[terms.constraint_name] = totals.get(terms.constraint_name, 0.0) + by_account[terms.name]
    ranked = sorted(totals, key=lambda name: -totals[name])
    binding = [name for name in ranked if totals[name]] or ranked[:1]
    if len(binding) > MOST_FRONTIERS:
        notes.append(
            f"Of the {len(binding):,} limits that bind, those worth most at their prices were varied."
        )
    names = []
    for name in binding[:MOST_FRONTIERS]:
        if _allowance_cells(replay, name) is None:
            notes.append(f"{name} was not varied, because the column of its allowance has another use too.")
        else:
            names.append(name)
    return names


@contextmanager
def scaled_limit(replay: Replay, name: str, factor: float) -> Iterator[Problem]:
    """The problem with one allowance multiplied. Where that is a column, the table changes for the while."""
    places = _allowance_cells(replay, name)
    assert places is not None
    assert isinstance(replay.table, Table)
    cells = replay.table.cells
    stated = cells[:, places]
    try:
        cells[:, places] *= factor
        yield with_scaled_allowance(replay.problem, name, factor)
    finally:
        cells[:, places] = stated


def _allowance_cells(replay: Replay, name: str) -> list[int] | None:
    """Where a row has the constraint's allowance; None if something else reads those cells."""
    problem = replay.problem
    columns = {terms.allowance for terms in accounts_of(problem) if terms.constraint_name == name}
    if not any(isinstance(column, str) for column in columns):
        return []
    if not columns.isdisjoint(problem.forecast):
        return None
    unlisted = problem.replace(ahead=None) if problem.ahead else problem
    own, others = (
        [field for field in replay.row_of(stated).fields if field.column in columns and not field.optional]
        for stated in (problem, _with_allowance(unlisted, name, 0.0))
    )
    return None if others else [field.start + at for field in own for at in range(field.width)]


def with_scaled_allowance(problem: Problem, name: str, factor: float) -> Problem:
    """Its numbers are multiplied. A column stays as it is."""
    return _with_allowance(problem, name, _times(problem.constraints[name].allowance, factor))


def _with_allowance(problem: Problem, name: str, allowance: Any) -> Problem:
    changed = replace(problem.constraints[name], allowance=allowance)
    return problem.replace(constraints={**problem.constraints, name: changed})


def _times(allowance: Any, factor: float) -> Any:
    if isinstance(allowance, Mapping):
        return {item: _times(term, factor) for item, term in allowance.items()}
    if isinstance(allowance, tuple):
        return [_times(term, factor) for term in allowance]
    return allowance if isinstance(allowance, str) else allowance * factor
