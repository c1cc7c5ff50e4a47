"""A log's actions and probabilities, and whether they overlap enough to judge another policy."""

import math
from typing import NamedTuple

import numpy as np

from tightrope.errors import InputError
from tightrope.jit.state import Flags, Floats, Ints
from tightrope.problem import Problem
from tightrope.problem.dispatch import per_action
from tightrope.problem.values import Term
from tightrope.rows.fields import RowFormat
from tightrope.tables.actions import NO_ACTION, read_actions
from tightrope.tables.reader import Table

FEWEST_ROUNDS = 100
_MOST_ROWS_DROPPED = 0.05
_KEY = "data.logged.probability"
_ROUNDING = 0.02
"""Probabilities are often logged to two places."""
_STILL_USEFUL = "It can still teach a live policy: see tightrope.warm_start."


class Log(NamedTuple):
    actions: Ints
    """Per row; NO_ACTION where the logger declined."""
    chances: Floats
    """Per row, the probability of the logged action."""
    usable: Ints
    """The rows in which every action on offer had a chance."""
    least_chance: float
    notes: list[str]


def ask_for_columns(problem: Problem, row: RowFormat) -> None:
    logged = problem.data.logged or {}
    if "probability" not in logged:
        raise InputError(
            "data.logged.probability is missing. Without the chance that each logged action had, a backtest "
            f"is not unbiased: it would credit the policy with the logger's own choices. If the split was "
            f"random and is known, state it, as in probability = 0.5. {_STILL_USEFUL}"
        )
    row.add(logged["action"], "category", "data.logged.action", optional=True)
    for term in _probabilities(problem):
        if isinstance(term, str):
            row.add(term, "number", _KEY, optional=True)
        elif not 0 < term <= 1:
            raise InputError(f"{_KEY} must be above 0 and at most 1, not {term:g}")


def _probabilities(problem: Problem) -> tuple[Term, ...]:
    terms = per_action(problem, _KEY, (problem.data.logged or {})["probability"])
    if len({isinstance(term, str) for term in terms}) > 1:
        raise InputError(f"{_KEY} must give all the actions columns, or all of them numbers")
    return terms


def read_log(problem: Problem, table: Table, row: RowFormat, offered: Flags) -> Log:
    cell = {(field.column, field.kind): field.start for field in row.fields if field.optional}
    action_column, terms = (problem.data.logged or {})["action"], _probabilities(problem)
    columns = list(map(str, terms))
    actions = read_actions(
        table, action_column, table.cells[:, cell[action_column, "category"]], problem.actions
    )
    stated = np.empty((table.height, len(terms)))
    for action, term in enumerate(terms):
        stated[:, action] = table.cells[:, cell[term, "number"]] if isinstance(term, str) else term
    taken, rows = actions != NO_ACTION, np.arange(len(actions))
    chances = np.where(taken, stated[rows, actions], 1.0)
    for at in np.flatnonzero(~((chances > 0) & (chances <= 1)))[:1].tolist():
        found = "empty" if math.isnan(chances[at]) else f"{chances[at]:g}"
        raise table.sheet.error(
            at,
            columns[actions[at]],
            f"the logged action's probability must be above 0 and at most 1, not {found}",
        )
    notes: list[str] = []
    if not isinstance(terms[0], str):
        total = (stated * offered).sum(axis=1).max()
        if total > 1 + _ROUNDING * len(terms) / 2:
            raise InputError(
                f"{_KEY} adds up to {total:g} over the actions, past 1. For an uneven split, give each "
                "action's share, as in { old = 0.9, new = 0.1 }"
            )
        usable, least = rows, float(stated[offered].min(initial=1.0))
    elif len(set(columns)) > 1:
        usable = _overlapping_rows(problem, table, columns, np.nan_to_num(stated), offered, notes)
        least = float(stated[usable][offered[usable]].min(initial=1.0))
    else:
        usable, least = rows, float(chances.min())
    for action, name in enumerate(problem.actions):
        _check_coverage(table, name, ((actions == action) / chances)[usable][offered[usable, action]])
    if least * len(usable) < FEWEST_ROUNDS:
        raise InputError(
            f"{table.name} cannot support a backtest: its {len(usable):,} rows, with probabilities down to "
            f"{least:.3g}, stand for about {least * len(usable):.0f} rounds, and {FEWEST_ROUNDS} are needed. "
            f"Log more rows, or with more exploration (policy.explore). {_STILL_USEFUL}"
        )
    return Log(actions, chances, usable, least, notes)


def _overlapping_rows(
    problem: Problem, table: Table, columns: list[str], chances: Floats, offered: Flags, notes: list[str]
) -> Ints:
    for at, action in np.argwhere((chances < 0) | (chances > 1))[:1].tolist():
        raise table.sheet.error(
            at, columns[action], f"a probability must be from 0 to 1, not {chances[at, action]:g}"
        )
    for at in np.flatnonzero(chances.sum(axis=1) > 1 + _ROUNDING * len(columns) / 2)[:1].tolist():
        raise table.sheet.error(
            at, columns[0], f"the actions' probabilities add up to {chances[at].sum():g}, past 1"
        )
    missed = offered & (chances == 0)
    lacking = missed.any(axis=1)
    worst = problem.actions[int(missed.sum(axis=0).argmax())]
    if lacking.mean() > _MOST_ROWS_DROPPED:
        raise InputError(
            f"{table.name} cannot support a backtest: in {lacking.mean():.0%} of its rows an action had no chance "
            f"(most often {worst!r}), so nothing shows what it would have brought there. Remove that action, say "
            f"with `available` when it was not on offer, or log with policy.explore. {_STILL_USEFUL}"
        )
    if lacking.any():
        notes.append(
            f"{lacking.sum():,} rows are left out because an action (most often {worst}) had no chance there."
        )
    return np.flatnonzero(~lacking)


def average_one(weights: Floats) -> bool:
    """An action's inverse probabilities average 1 only if they are right, and it had a chance in every row."""
    if not weights.any():
        return False
    # The error is the one that correct probabilities of this size would have.
    error = math.sqrt(max((weights @ weights) / weights.sum() - 1.0, 0.0) / len(weights))
    return bool(abs(weights.mean() - 1.0) <= 0.05 + 4.5 * error)


def _check_coverage(table: Table, name: str, weights: Floats) -> None:
    if len(weights) == 0:
        return
    if not weights.any():
        raise InputError(
            f"{table.name} cannot support a backtest: it never took the action {name!r}. {_STILL_USEFUL}"
        )
    if not average_one(weights):
        cause = (
            "had no chance in some rows, or its probabilities are too high"
            if weights.mean() < 1
            else "has probabilities that are too low"
        )
        raise InputError(
            f"{table.name} cannot support a backtest: the action {name!r} {cause} (weighted by them, its rows "
            f"stand for {weights.mean():.0%} of the log, not all of it). {_STILL_USEFUL}"
        )
