"""The cost of many rows at once, each at a point of its own, for a linear programme that stands in for curves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tightrope.allocate.core.curve import add_gradient, add_values
from tightrope.allocate.step.model import Model
from tightrope.jit.binding import load
from tightrope.jit.kernels import Entry
from tightrope.jit.state import Floats


class _Curves(NamedTuple):
    functions: Any


@Entry
def _evaluate(state: _Curves, table: Floats, points: Floats, values: Floats, gradients: Floats) -> None:
    functions = state.functions
    cost, owner = functions.cost, len(functions.limits.signs)
    for row in range(len(table)):
        load(functions.bound, table[row])
        for i in range(points.shape[1]):
            values[row, i] = cost.quadratic[i] * points[row, i] ** 2
            gradients[row, i] = 2.0 * cost.quadratic[i] * points[row, i]
        add_values(functions.curves, owner, points[row], values[row])
        add_gradient(functions.curves, owner, points[row], gradients[row])


def curved_cost(model: Model) -> Callable[[Floats, Floats], tuple[Floats, Floats]]:
    """A function from rows and points to the values and gradients, by variable, of all but the linear cost.

    The values mean something only as sums over `Model.blocks`. The loaded row is left as it was.
    """
    evaluate, loaded = (
        _evaluate.bind(_Curves(model.functions), *np.zeros((4, 2, 2))),
        model.functions.bound.values,
    )

    def at(table: Floats, points: Floats) -> tuple[Floats, Floats]:
        before, (values, gradients) = loaded.copy(), np.zeros((2, *points.shape))
        evaluate(np.ascontiguousarray(table, float), np.ascontiguousarray(points, float), values, gradients)
        loaded[:] = before
        return values, gradients

    return at
