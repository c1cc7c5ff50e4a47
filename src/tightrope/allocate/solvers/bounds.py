"""The constants that theorems assume to be known, measured over the rows of a table."""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.functions import Functions, account_of_entries
from tightrope.allocate.core.operations import cost_curvature, cost_gradient, tangents_at
from tightrope.allocate.step.model import Model
from tightrope.jit.binding import load, load_all
from tightrope.jit.kernels import Entry
from tightrope.jit.state import Floats, Ints

_LARGEST_DENSE = 2**22
_CORNER_BITS = 5


def largest_singular_value(model: Model, table: Floats) -> float | None:
    """The Lipschitz constant of the excess over these rows; None for a matrix too large, or curved limits."""
    limits, shape = model.functions.limits, (model.account_count, model.variable_count)
    if model.functions.curved_limits or not 0 < math.prod(shape) <= _LARGEST_DENSE:
        return None
    accounts, largest = account_of_entries(limits), 0.0
    chunk = _LARGEST_DENSE // math.prod(shape)
    for start in range(0, len(table), chunk):
        usage = model.split(load_all(model.functions.bound, table[start : start + chunk])[:, 0])[3]
        matrices = np.zeros((len(usage), *shape))
        matrices[:, accounts, limits.variables] = usage * np.sqrt(1.0 + model.exact[accounts])
        largest = max(largest, float(np.linalg.norm(matrices, 2, axis=(1, 2)).max()))
    return largest


class GradientBounds(NamedTuple):
    cost_gradient: float
    """The longest gradient of a cost."""
    limit_gradients: Floats
    """The longest gradient of each account's excess."""
    smoothness: float
    """The largest curvature of a cost."""
    variation: float
    """The sum over rounds of the largest squared change in the cost's gradient, which starts from 0."""


class _Corners(NamedTuple):
    functions: Functions
    points: Floats
    gradients: Floats
    """The last round's, at each point."""
    by_variable: Floats
    by_entry: Floats


@Entry
def _bound_gradients(corners: _Corners, table: Floats, order: Ints, cost: Floats, limits: Floats) -> None:
    """Each part of a gradient counts at the corner where it is largest."""
    functions, usage, starts = corners.functions, corners.by_entry, corners.functions.limits.starts
    found, sizes, changes = corners.by_variable[0], corners.by_variable[1], corners.by_variable[2]
    for row in order:
        load(functions.bound, table[row])
        for corner in range(len(corners.points)):
            point, before = corners.points[corner], corners.gradients[corner]
            cost_gradient(functions, point, found)
            for i in range(len(point)):
                sizes[i], changes[i] = (
                    max(sizes[i], abs(found[i])),
                    max(changes[i], abs(found[i] - before[i])),
                )
                before[i] = found[i]
            cost_curvature(functions, point, found)
            for curvature in found:
                cost[1] = max(cost[1], curvature)
            tangents = tangents_at(functions, point)
            for entry in range(len(usage)):
                usage[entry] = max(usage[entry], abs(tangents.usage[entry]))
        square = 0.0
        for i in range(len(sizes)):
            square, cost[2] = square + sizes[i] ** 2, cost[2] + changes[i] ** 2
            sizes[i] = changes[i] = 0.0
        cost[0] = max(cost[0], math.sqrt(square))
        for k in range(len(limits)):
            square = 0.0
            for entry in range(starts[k], starts[k + 1]):
                square, usage[entry] = square + usage[entry] ** 2, 0.0
            limits[k] = max(limits[k], math.sqrt(square))


def gradient_bounds(model: Model, table: Floats, order: Ints) -> GradientBounds:
    """Bounds over the box around the domain.

    A separable function is steepest at the lowest or the highest corner. Other terms are tried at 32 corners,
    which are all of them for up to five variables.
    """
    count, patterns = model.variable_count, np.arange(2**_CORNER_BITS)[:, None]
    if model.curve_kinds.isdisjoint({"norm", "squares"}):
        patterns = patterns[[0, -1]]
    points = np.where(
        (patterns >> np.arange(count) % _CORNER_BITS) & 1, model.domain.upper, model.domain.lower
    )
    entries = np.zeros(len(model.functions.limits.usage))
    corners = _Corners(model.functions, points, np.zeros(points.shape), np.zeros((3, count)), entries)
    cost, limits = np.zeros(3), np.zeros(model.account_count)
    arguments = np.ascontiguousarray(table, float), np.ascontiguousarray(order, np.int64), cost, limits
    _bound_gradients.bind(corners, *arguments)(*arguments)
    return GradientBounds(float(cost[0]), limits, float(cost[1]), float(cost[2]))


def fixed_limit_gradients(model: Model) -> Floats:
    """The longest gradient of each inequality, where the limits read no column. An exact target has two."""
    lengths = gradient_bounds(model, np.zeros((1, model.row.width)), np.zeros(1, np.int64)).limit_gradients
    return np.repeat(lengths, 1 + model.exact)
