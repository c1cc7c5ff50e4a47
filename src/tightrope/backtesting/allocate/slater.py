"""The Slater margin of a table: the most room that one fixed allocation leaves on every limit in every round.

VQB's third schedule is proved to keep its violation bounded only if that is above the largest change of a limit
from one round to the next. The margin is found by cutting planes, of which each is the worst round of one account.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import excess_at, tangents_at
from tightrope.allocate.domains.building import sets_of
from tightrope.allocate.step.model import Model
from tightrope.backtesting.allocate.measures import changes_of_limits
from tightrope.highs import add_columns, add_rows, silent_solver
from tightrope.jit.binding import load
from tightrope.jit.kernels import Entry
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Ball, Simplex

_MOST_CUTS, _MOST_WORK, _TOLERANCE = 200, 2e7, 1e-6


class Slater(NamedTuple):
    margin: float
    largest_change: float


class _Limits(NamedTuple):
    functions: Any


@Entry
def _cut(state: _Limits, table: Floats, order: Ints, point: Floats, worst: Floats, gradients: Floats) -> None:
    """Each account's largest excess at `point`, and by entry its gradient in that round."""
    functions = state.functions
    for row in order:
        load(functions.bound, table[row])
        for k in range(len(worst)):
            excess = excess_at(functions, k, point)
            if excess > worst[k]:
                worst[k], tangents = excess, tangents_at(functions, point)
                for entry in range(tangents.starts[k], tangents.starts[k + 1]):
                    gradients[entry] = tangents.signs[k] * tangents.usage[entry]


def bound_cut(model: Model) -> Callable[[Floats, Ints, Floats, Floats, Floats], None]:
    return _cut.bind(_Limits(model.functions), np.zeros((2, 2)), np.zeros(1, np.int64), *np.zeros((3, 1)))


def slater(model: Model, table: Floats, order: Ints, units: Floats) -> Slater | None:
    """With each account in its `units`. None if the problem has no margin by its form, or it cannot be worked out."""
    limits, domain, sets = model.functions.limits, model.domain, sets_of(model.problem)
    is_per_round = all(rule.per == "round" for rule in model.problem.constraints.values())
    is_small = len(order) * model.functions.bound.values.size <= _MOST_WORK
    if not (model.account_count and is_per_round and is_small) or model.exact.any() or Ball in sets:
        return None
    if (changes := changes_of_limits(model, table, order)) is None:
        return None
    largest = max((float((sizes / units).max()) for sizes, _ in changes), default=0.0)
    highs, point, best = silent_solver(), domain.centre.copy(), -np.inf
    plan = add_columns(highs, np.zeros(len(point)), domain.lower, domain.upper)
    room = add_columns(highs, -np.ones(1), -np.inf, np.inf)
    for first, last in sets.get(Simplex, ([], np.zeros((0, 2), np.int64)))[1]:
        add_rows(highs, domain.upper[[first]], domain.upper[[first]], (0, plan[first:last], 1.0))
    every, gradients = np.arange(model.account_count), np.zeros(len(limits.usage))
    accounts, variables = np.repeat(every, np.diff(limits.starts.astype(int))), limits.variables.astype(int)
    cut = bound_cut(model)
    for _ in range(_MOST_CUTS):
        cut(table, order, point, worst := np.full(len(every), -np.inf), gradients)
        best, slopes = max(best, float(-(worst / units).max())), gradients / units[accounts]
        most = np.bincount(accounts, slopes * point[variables], len(every)) - worst / units
        add_rows(highs, -np.inf, most, (accounts, plan[variables], slopes), (every, room, 1.0))
        highs.run()
        *amounts, bound = highs.getSolution().col_value
        if bound - best <= _TOLERANCE * (abs(best) + largest):
            break
        point = np.array(amounts)
    return Slater(best + 0.0, largest)
