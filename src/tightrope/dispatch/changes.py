"""Moving a live engine to a changed problem, with all that it has spent and learned."""

from collections.abc import Mapping, Sequence

import numpy as np

from tightrope.dispatch.core.pending import RETIRED
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError
from tightrope.jit.state import column
from tightrope.ledger.changes import check_accounts_still_fit, refuse_change
from tightrope.problem import AtMost, Problem, values
from tightrope.problem.derived import accounts_of


def changed(engine: Engine, problem: Problem) -> Engine:
    """A new engine for `problem` that goes on from `engine`, which is left as it was."""
    old = engine.problem
    problem = _in_the_order_of(old, problem)
    _check_history_still_fits(old, problem)
    _check_new_actions_are_priced(old, problem)
    new = Engine(problem, engine.capacity)
    axes = _axes(problem)
    new.go_on_from(engine, {axis: (names, axes[axis]) for axis, names in _axes(old).items()})
    position = {action: index for index, action in enumerate(problem.actions)}
    # RETIRED is -1, so the last entry keeps it what it is.
    moved = np.array([*(position.get(action, RETIRED) for action in old.actions), RETIRED])
    actions = column(new.state.pending.slots, "action")
    actions[:] = moved[actions]
    new.take_over(engine)
    return new


def _in_the_order_of(old: Problem, new: Problem) -> Problem:
    """Features keep their positions, however a table of them is reordered."""
    for key in ("context", "action_context"):
        was, now = getattr(old, key), getattr(new, key)
        if isinstance(was, Mapping) and isinstance(now, Mapping) and was.keys() == now.keys() and was:
            new = new.replace(**{key: {name: now[name] for name in was}})
    return new


def _axes(problem: Problem) -> dict[str, Sequence[str]]:
    return {
        "action": problem.actions,
        "account": [account.name for account in accounts_of(problem)],
        "constraint": list(problem.constraints),
        "outcome": ["", *(name for name, constraint in problem.constraints.items() if constraint.late)],
    }


def _check_new_actions_are_priced(old: Problem, new: Problem) -> None:
    """A table that names every action but the new one has more likely been forgotten than means 0."""
    known = set(old.actions)
    stayed, added = known.intersection(new.actions), [name for name in new.actions if name not in known]
    for name, constraint in new.constraints.items():
        if isinstance(constraint, AtMost) and not constraint.late and isinstance(constraint.usage, Mapping):
            left_out = [action for action in added if action not in constraint.usage]
            if left_out and stayed <= constraint.usage.keys():
                raise InputError(
                    f"constraints.{name}.usage names every action but the new {left_out[0]!r}, which would be "
                    "free; give its usage, even if that is 0"
                )


def _check_history_still_fits(old: Problem, new: Problem) -> None:
    learned_under = {
        "kind": lambda problem: problem.kind,
        "context": lambda problem: repr(values.plain(problem.context)),
        "the names in action_context": lambda problem: list(problem.action_context),
        "the choice of reward or cost": lambda problem: problem.cost is None,
        "policy.name": lambda problem: problem.policy.name,
        "with a policy of your own, its settings, the actions or the accounts": lambda problem: (
            problem.policy.own and (problem.policy, _axes(problem))
        ),
    }
    for what, read in learned_under.items():
        if read(old) != read(new):  # type: ignore[no-untyped-call]
            refuse_change(what)
    check_accounts_still_fit(old, new)
