"""What the dispatch scenarios share: jobs from a finite pool of kinds, for which the best policy is exact."""

from collections.abc import Sequence

import highspy
import numpy as np

from tightrope.errors import InputError
from tightrope.highs import silent_solver
from tightrope.jit.state import Floats
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of


def nature_of(world: int) -> np.random.Generator:
    """Draws what stays the same from seed to seed."""
    return np.random.default_rng([checks.whole("world", world), 1])


def coins(random: np.random.Generator, chances: Floats) -> Floats:
    return (random.random(chances.shape) < chances).astype(float)


def fluid_value(
    problem: Problem, rewards: Floats, usage: Sequence[Floats], allowances: Floats | None = None
) -> float:
    """The most expected reward per round of a policy that meets the limits in expectation.

    `rewards`, and each constraint's `usage`, are means by (kind, action); kinds are equally likely.
    `allowances` are the accounts' means per round, if the problem does not state them as numbers.
    """
    kinds, actions = rewards.shape
    cells = np.arange(rewards.size, dtype=np.int32).reshape(kinds, actions)
    solver = silent_solver()
    solver.addVars(cells.size, np.zeros(cells.size), np.ones(cells.size))
    solver.changeColsCost(cells.size, cells.ravel(), -rewards.ravel())
    for kind in cells:
        solver.addRow(0.0 if problem.may_decline else 1.0, 1.0, actions, kind, np.ones(actions))
    used = dict(zip(problem.constraints, usage, strict=True))
    for k, account in enumerate(accounts_of(problem)):
        constraint = account.constraint
        allowance = float(account.allowance if allowances is None else allowances[k])
        allowance /= (problem.horizon or 1) if constraint.per == "run" else 1
        charged = slice(None) if account.item is None else account.item
        weights = (
            constraint.sign * np.broadcast_to(used[account.constraint_name], cells.shape)[:, charged].ravel()
        )
        limit = constraint.sign * allowance * kinds
        solver.addRow(-np.inf, limit, len(weights), cells[:, charged].ravel(), weights)
    solver.run()
    if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise InputError("no policy can meet this scenario's limits; choose other sizes")
    return -float(solver.getObjectiveValue() / kinds)
