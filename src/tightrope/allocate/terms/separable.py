"""Terms of one variable each: quadratic, exponential, logarithmic and absolute."""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.curve import add_curvature, add_gradient, add_values, slope_along, value_of
from tightrope.allocate.core.quadratic import argmin_1d, argmin_along, clamp, is_flat
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints

KINDS = ("quadratic", "exponential", "logarithmic", "absolute")
_QUADRATIC, _EXPONENTIAL, _LOGARITHMIC, _ABSOLUTE = range(4)
_MOST_ITERATIONS = 400


class Separable(NamedTuple):
    owners: Ints
    variables: Ints
    kinds: Ints
    weights: Floats
    shapes: Floats
    """A term's rate, or an absolute term's centre."""
    by_owner: Ints
    owner_starts: Ints
    by_variable: Ints
    variable_starts: Ints
    multipliers: Floats


def new_separable(
    owners: Ints,
    variables: Ints,
    kinds: Ints,
    weights: Floats,
    shapes: Floats,
    multipliers: Floats,
    count: int,
) -> Separable:
    by_owner, by_variable = _grouped(owners, len(multipliers)), _grouped(variables, count)
    return Separable(owners, variables, kinds, weights, shapes, *by_owner, *by_variable, multipliers)


def _grouped(groups: Ints, count: int) -> tuple[Ints, Ints]:
    order = np.argsort(groups, kind="stable")
    return order, np.searchsorted(groups[order], np.arange(count + 1))


@inlined
def _value(curves: Separable, term: int, x: float) -> float:
    kind, weight, shape = curves.kinds[term], float(curves.weights[term]), float(curves.shapes[term])
    if kind == _QUADRATIC:
        return weight * x * x
    if kind == _EXPONENTIAL:
        return weight * math.exp(shape * x)
    if kind == _LOGARITHMIC:
        return weight * math.log1p(shape * x)
    return weight * abs(x - shape)


@inlined
def _derivatives(curves: Separable, term: int, x: float, side: float) -> tuple[float, float]:
    """The first and second. At a kink, `side` picks the left one (-1), the right one (1) or 0."""
    kind, weight, shape = curves.kinds[term], curves.weights[term], curves.shapes[term]
    if kind == _QUADRATIC:
        return 2.0 * weight * x, 2.0 * weight
    if kind == _EXPONENTIAL:
        first = weight * shape * math.exp(shape * x)
        return first, first * shape
    if kind == _LOGARITHMIC:
        share = shape / (1.0 + shape * x)
        return weight * share, -weight * share * share
    return weight * (side if x == shape else math.copysign(1.0, x - shape)), 0.0


@value_of.register(Separable)
def _value_of(curves: Separable, owner: int, point: Floats) -> float:
    total = 0.0
    for place in range(curves.owner_starts[owner], curves.owner_starts[owner + 1]):
        term = curves.by_owner[place]
        total += _value(curves, term, point[curves.variables[term]])
    return total


@add_values.register(Separable)
def _add_values(curves: Separable, owner: int, point: Floats, out: Floats) -> None:
    for place in range(curves.owner_starts[owner], curves.owner_starts[owner + 1]):
        term = curves.by_owner[place]
        out[curves.variables[term]] += _value(curves, term, point[curves.variables[term]])


@is_flat.register(Separable)
def _is_flat(curves: Separable) -> bool:
    return False


@add_gradient.register(Separable)
def _add_gradient(curves: Separable, owner: int, point: Floats, out: Floats) -> None:
    for place in range(curves.owner_starts[owner], curves.owner_starts[owner + 1]):
        term = curves.by_owner[place]
        out[curves.variables[term]] += _derivatives(curves, term, point[curves.variables[term]], 0.0)[0]


@add_curvature.register(Separable)
def _add_curvature(curves: Separable, owner: int, point: Floats, out: Floats) -> None:
    for place in range(curves.owner_starts[owner], curves.owner_starts[owner + 1]):
        term = curves.by_owner[place]
        out[curves.variables[term]] += _derivatives(curves, term, point[curves.variables[term]], 0.0)[1]


@kernel
def _pull(
    curves: Separable, i: int, origin: float, slope: float, curvature: float, x: float, side: float
) -> tuple[float, float]:
    """The derivatives of all that one variable minimises."""
    first, second = slope + 2.0 * curvature * (x - origin), 2.0 * curvature
    for place in range(curves.variable_starts[i], curves.variable_starts[i + 1]):
        term = curves.by_variable[place]
        multiplier = curves.multipliers[curves.owners[term]]
        if multiplier != 0.0:
            term_first, term_second = _derivatives(curves, term, x, side)
            first += multiplier * term_first
            second += multiplier * term_second
    return first, second


@slope_along.register(Separable)
def _slope_along(curves: Separable, i: int, x: float) -> float:
    return _pull(curves, i, 0.0, 0.0, 0.0, x, 0.0)[0]


@argmin_along.register(Separable)
def _argmin_along(
    curves: Separable, i: int, origin: float, slope: float, curvature: float, lower: float, upper: float
) -> float:
    if curves.variable_starts[i] == curves.variable_starts[i + 1]:
        return argmin_1d(origin, slope, curvature, lower, upper)
    # Narrow the bounds to a smooth stretch, and then take Newton steps that bisection keeps inside it.
    for place in range(curves.variable_starts[i], curves.variable_starts[i + 1]):
        term = curves.by_variable[place]
        kink = curves.shapes[term]
        if curves.kinds[term] == _ABSOLUTE and lower < kink < upper:
            if _pull(curves, i, origin, slope, curvature, kink, 1.0)[0] >= 0.0:
                upper = kink
            else:
                lower = kink
    if not _pull(curves, i, origin, slope, curvature, lower, 1.0)[0] < 0.0:
        return lower
    if _pull(curves, i, origin, slope, curvature, upper, -1.0)[0] <= 0.0:
        return upper
    x, last_move = origin if lower < origin < upper else 0.5 * (lower + upper), upper - lower
    for _ in range(_MOST_ITERATIONS):
        first, second = _pull(curves, i, origin, slope, curvature, x, 0.0)
        if first > 0.0:
            upper = x
        else:
            lower = x
        move = -first / second
        if first == 0.0 or abs(move) <= 1e-13 * abs(x) or upper - lower <= 1e-15 * abs(x):
            return x if first == 0.0 else clamp(x + move, lower, upper)
        if not (lower < x + move < upper and abs(move) < 0.7 * last_move):
            move = 0.5 * (lower + upper) - x
        x, last_move = x + move, abs(move)
    return x
