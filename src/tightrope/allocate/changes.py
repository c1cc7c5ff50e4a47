"""Moving a live engine to a changed problem, with all that it has spent and learned."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tightrope.allocate.building import new_policy
from tightrope.allocate.planning.look_ahead import LookAhead
from tightrope.allocate.planning.planner import Planner
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.errors import InputError
from tightrope.jit.state import carry_over, history
from tightrope.ledger.changes import check_accounts_still_fit, refuse_change
from tightrope.problem import Problem, values
from tightrope.problem.allocate import in_arrays, per_variable
from tightrope.problem.derived import accounts_of, items_of
from tightrope.problem.matrices import Matrix


def changed(engine: Engine, problem: Problem) -> Engine:
    """A new engine for `problem` that goes on from `engine`, which is left as it was."""
    old = engine.model.problem
    _check_history_still_fits(old, problem)
    model = Model(problem)
    new, axes = Engine(model, new_policy(model)), _axes(model)
    if type(engine.state.policy) is not type(new.state.policy):
        refuse_change("whether the cost and usage are Python functions")
    if old.policy.settings.get("season") != problem.policy.settings.get("season"):
        refuse_change("policy.season")
    redrawn = old.variables != problem.variables or tuple(items_of(old)) != tuple(items_of(problem))
    if engine.open_decision is not None and (redrawn or new.on_calendar > engine.on_calendar):
        raise InputError("learn from the open decision before changing variables or adding a calendar limit")
    _carry_over(engine, new, {axis: (names, axes[axis]) for axis, names in _axes(engine.model).items()})
    new.state.redrawn[0] |= redrawn
    if redrawn or _reach(old) != _reach(problem):
        for _, seen, _ in history(new.state.current.reserves):
            seen[:] = 0
    if (
        isinstance(planner := new.state.policy, Planner)
        and planner.season.cycle[0].length > planner.season.longest
    ):
        planner.season.cycle[0].length = 0  # With other columns, only shorter cycles are looked for.
    if engine.open_decision is not None:
        new.open(engine.open_decision)

    row, cells = np.zeros(model.row.width), engine.latest_row()
    starts = {(field.column, field.width): field.start for field in engine.model.row.fields}
    for field in model.row.fields:
        if (start := starts.get((field.column, field.width))) is not None:
            row[field.start : field.start + field.width] = cells[start : start + field.width]
    new.recall_row(row)
    new.take_over(engine)
    if redrawn or _axes(engine.model) != axes:
        new.restore_points = ()
    return new


def _carry_over(old: Engine, new: Engine, names: Mapping[str, tuple[Sequence[str], Sequence[str]]]) -> None:
    """A change may give `auto` something to look ahead for, or take that away."""
    was, now = old.state, new.state
    if isinstance(was.policy, Planner) and isinstance(now.policy, Planner):
        before, after = was.policy.ahead, now.policy.ahead
        if isinstance(before, LookAhead) and isinstance(after, LookAhead):
            carry_over(before._replace(outlook=None), after._replace(outlook=None), names)  # type: ignore[arg-type]
            # Its rings keep their meaning only at the same length; and a new column has no past.
            if before.outlook.usual.shape[1] == after.outlook.usual.shape[1] and {*names["cell"][1]} <= {
                *names["cell"][0]
            }:
                carry_over(before.outlook, after.outlook, names)
        was, now = (each._replace(policy=each.policy._replace(ahead=None)) for each in (was, now))  # type: ignore[attr-defined]
    carry_over(was, now, names)


def _axes(model: Model) -> dict[str, Sequence[str]]:
    return {
        "variable": items_of(model.problem),
        "account": [account.name for account in accounts_of(model.problem)],
        "cell": [f"{field.column} {cell}" for field in model.row.fields for cell in range(field.width)],
    }


def _check_history_still_fits(old: Problem, new: Problem) -> None:
    for key in ("kind", "known"):
        if getattr(old, key) != getattr(new, key):
            refuse_change(key)
    if old.policy.name != new.policy.name:
        refuse_change("policy.name")
    if old.policy.name != "auto":
        # A published algorithm fixes its steps at the start, from these.
        for key in ("policy", "horizon", "variables"):
            if getattr(old, key) != getattr(new, key):
                refuse_change(f"with {old.policy.name}, {key}")
        if _usage(old) != _usage(new):
            refuse_change(f"with {old.policy.name}, the constraints' usage")
    check_accounts_still_fit(old, new)


def _reach(problem: Problem) -> dict[str, object]:
    """What the worst rows seen were measured under."""
    return {name: (values.plain(each.usage), each.due) for name, each in problem.constraints.items()}


def _usage(problem: Problem) -> dict[str, object]:
    """By variable, however it is spelled."""

    def by_variable(usage: Any) -> object:
        if usage is None or isinstance(usage, Matrix) or in_arrays(problem):
            return values.plain(usage)
        return dict(zip(items_of(problem), per_variable(problem, "usage", usage), strict=True))

    return {name: by_variable(constraint.usage) for name, constraint in problem.constraints.items()}
