"""A round with a smooth separable cost: solve its quadratic model, move, and repeat."""

from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.functions import SeparableCost
from tightrope.allocate.core.operations import cost_at, cost_curvature, cost_gradient
from tightrope.allocate.solvers import interior
from tightrope.allocate.solvers.base import solve_round
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.jit.state import Floats
from tightrope.numerics.symmetric import copy

_MOST_ITERATIONS = 400
_MOST_HALVINGS = 40


class Newton(NamedTuple):
    solver: interior.Solver
    cost: SeparableCost
    target: Floats


def new_solver(model: Model) -> Newton:
    linear, quadratic, target = np.zeros((3, model.variable_count))
    return Newton(interior.new_solver(model), SeparableCost(linear, quadratic), target)


def work_per_solve(model: Model) -> float:
    return 8 * interior.work_per_solve(model)


@solve_round.register(Newton)
def _solve_round(solver: Newton, current: Round, out: Floats) -> bool:
    functions, cost, target = current.functions, solver.cost, solver.target
    copy(out, current.domain.centre)
    met, best = False, np.inf  # The first target is always taken: it is the first point within the limits.
    for _ in range(_MOST_ITERATIONS):
        cost_gradient(functions, out, cost.linear)
        cost_curvature(functions, out, cost.quadratic)
        for i in range(len(out)):
            cost.linear[i] -= cost.quadratic[i] * out[i]
            cost.quadratic[i] *= 0.5
        met = interior.solve_quadratic(solver.solver, current, cost, target)
        for _halving in range(_MOST_HALVINGS):
            if cost_at(functions, target) < best:
                break
            for i in range(len(out)):
                target[i] = 0.5 * (target[i] + out[i])
        gain = best - cost_at(functions, target)
        if gain > 0.0:
            copy(out, target)
            best = cost_at(functions, out)
        if not gain > 1e-13 * abs(best):
            break
    return met
