"""Teach a live dispatcher from a table of past decisions."""

import logging
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch import feedback
from tightrope.dispatch.control import DispatchControl
from tightrope.dispatch.core import policy, step
from tightrope.dispatch.core.job import focus, read_job, reward_sign
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError, shown
from tightrope.jit.kernels import Entry
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Problem, checks
from tightrope.problem.dispatch import per_action
from tightrope.rows.fields import Field, FieldKind, RowFormat
from tightrope.tables.actions import NO_ACTION, read_actions
from tightrope.tables.reader import Table, read_table
from tightrope.tables.sheet import require_room_for

_log = logging.getLogger("tightrope")
_ROWS_PER_CALL = 16_384
"""Between calls Python hears Ctrl-C."""


class Observations(NamedTuple):
    cells: Floats
    places: Ints
    """Where each of a row's first cells goes in the row of a live job."""
    order: Ints
    """The rows that teach something."""
    actions: Ints
    outcomes: Floats
    weights: Floats


def warm_start(
    dispatcher: Dispatcher,
    data: Any,
    *,
    action: str = "action",
    reward: str | None = None,
    cost: str | None = None,
    usage: Mapping[str, str] | None = None,
    probability: str | None = None,
) -> int:
    """Learn from past decisions, all or none, and return how many taught something.

    Accounts, rounds and pending decisions stay as they are.

    Parameters
    ----------
    dispatcher
        The policy to teach.
    data
        A table, as `backtest` takes it, with the columns of `context` and `action_context`.
    action
        The column with the action that was taken. A row where it is empty is skipped.
    reward, cost
        The column with that action's outcome; by default "reward", or "cost" if that is minimised.
    usage
        The column with that action's usage, by late constraint.
    probability
        The column with the chance that the action had of being taken, if that was recorded.

    The last three may be a pattern with `{action}`, where each action has a column of its own.

    Examples
    --------
    >>> import tightrope as tr
    >>> router = tr.Dispatcher(["small", "large"])
    >>> tr.warm_start(router, {"action": ["small", "large", None], "reward": [0, 1, None]})
    2
    """
    if not isinstance(dispatcher, Dispatcher):
        raise InputError(f"dispatcher must be a Dispatcher, not {shown(dispatcher)}")
    taught = 0

    def teach_a_copy(live: Engine) -> Engine:
        nonlocal taught
        problem, row = live.problem, RowFormat(live.row.old_codes)
        for field in _features(live):
            row.add(field.column, field.kind, field.key, optional=True, width=field.width)
        outcome_columns = _outcome_columns(problem, reward, cost, {} if usage is None else usage)
        row.add(checks.name("action", action), "category", "action", optional=True)
        columns = {
            key: [str(term) for term in per_action(problem, key, checks.name(key, stated))]
            for key, stated in {**outcome_columns, "probability": probability}.items()
            if stated is not None
        }
        for key, names in columns.items():
            for column in names:
                row.add(column, "number", key, optional=True)
        table = read_table(data, row, problem.replace(data=_how_to_read(problem, data)))
        for note in table.notes:
            _log.warning("%s", note)
        # Each row gets its action, weight and place in the order, and two copies of its outcomes.
        require_room_for(table.name, table.height, 8 * (3 + 2 * len(outcome_columns)), "as a warm start")
        cells = {
            (field.column, field.kind): table.cells[:, field.start]
            for field in row.with_lengths(table.lengths).fields
            if field.width
        }
        # A copy learns, so that an interruption leaves the dispatcher as it was.
        engine = live.with_lengths(table.lengths)
        actions = read_actions(table, action, cells[action, "category"], problem.actions)
        taken = {key: _of_action_taken(cells, names, actions) for key, names in columns.items()}
        unknown = np.full(len(actions), math.nan)
        outcomes = np.column_stack([taken.get(key, unknown) for key in outcome_columns])
        outcomes[:, 0] *= reward_sign(problem)
        outcomes[np.isnan(outcomes[:, 0]), 0] = engine.state.default_reward
        order = np.flatnonzero((actions != NO_ACTION) & ~np.isnan(outcomes).all(axis=1))
        weights = np.ones(len(actions))
        if probability is not None:
            weights[order] = _weights(table, columns["probability"], taken["probability"], actions, order)
        places = [field.start + cell for field in _features(engine) for cell in range(field.width)]
        _teach(
            engine, Observations(table.cells, np.array(places, np.int64), order, actions, outcomes, weights)
        )
        taught = len(order)
        return engine

    DispatchControl(dispatcher).replace_engine(teach_a_copy)
    return taught


def _how_to_read(problem: Problem, data: Any) -> dict[str, Any]:
    """The problem's `[data]` keys, unless they describe another file."""
    own = problem.data.path
    if own is not None and not (
        isinstance(data, str | os.PathLike) and Path(data).resolve() == Path(own).resolve()
    ):
        return {}
    return {key: value for key, value in problem.data.to_keys().items() if not key.startswith("time")}


def _of_action_taken(
    cells: Mapping[tuple[str, FieldKind], Floats], columns: list[str], actions: Ints
) -> Floats:
    if len(set(columns)) == 1:
        return cells[columns[0], "number"]
    return np.column_stack([cells[column, "number"] for column in columns])[np.arange(len(actions)), actions]


def _features(engine: Engine) -> list[Field]:
    return [
        field for field in engine.row.fields if field.key.partition(".")[0] in ("context", "action_context")
    ]


def _outcome_columns(
    problem: Problem, reward: str | None, cost: str | None, usage: Mapping[str, str]
) -> dict[str, str | None]:
    """By argument: the objective's column, then each constraint's."""
    goal, given, other = ("reward", reward, cost) if problem.cost is None else ("cost", cost, reward)
    if other is not None:
        raise InputError(f"this problem learns a {goal}, so name its column with {goal}=")
    usage = checks.table("usage", usage)
    feedback.reported_usage(problem, dict.fromkeys(usage))
    late = {f"usage.{name}": usage.get(name) for name in problem.constraints}
    return {goal: goal if given is None else given, **late}


def _weights(table: Table, columns: list[str], probabilities: Floats, actions: Ints, order: Ints) -> Floats:
    """Inverse probabilities, scaled so that each action's add up to its effective sample size."""
    chances, taken = probabilities[order], actions[order]
    for at in order[~((chances > 0) & (chances <= 1))][:1].tolist():
        found = "empty" if math.isnan(probabilities[at]) else f"{probabilities[at]:g}"
        raise table.sheet.error(
            at, columns[actions[at]], f"a probability must be above 0 and at most 1, not {found}"
        )
    smallest = np.ones(actions.max() + 1)
    np.minimum.at(smallest, taken, chances)
    # Relative to the largest, so that their squares stay finite.
    inverse = smallest[taken] / chances
    weights: Floats = inverse * np.bincount(taken, inverse)[taken] / np.bincount(taken, inverse**2)[taken]
    return weights


@Entry
def _learn_offline(state: step.State, past: Observations, start: int, stop: int) -> int:
    """Returns the position reached, which is short of `stop` if the policy needs room."""
    for position in range(start, stop):
        if step.model_needs_room(state):
            return position
        row = past.order[position]
        for i in range(len(past.places)):
            state.cells[past.places[i]] = past.cells[row, i]
        read_job(state.job, state.cells)
        focus(state.job, past.actions[row])
        policy.learn_offline(
            state.policy, state.job, past.actions[row], past.outcomes[row], past.weights[row]
        )
    return stop


def bind_ahead(engine: Engine) -> None:
    table, no_rows = np.zeros((0, 0)), np.zeros(0, np.int64)
    _learn_offline.bind(
        engine.state, Observations(table, no_rows, no_rows, no_rows, table, np.zeros(0)), 0, 0
    )


def _teach(engine: Engine, past: Observations) -> None:
    done = 0
    while done < len(past.order):
        stop = min(done + _ROWS_PER_CALL, len(past.order))
        done = _learn_offline.bind(engine.state, past, 0, 0)(done, stop)
        if done < stop:
            engine.resize()
