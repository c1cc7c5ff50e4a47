"""What every step comes down to: the minimum of a diagonal quadratic plus curved terms, within a domain."""

from typing import Any, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined, operation
from tightrope.jit.state import Floats


class DiagonalQuadratic(NamedTuple):
    """The sum of `slope * (y - origin) + curvature * (y - origin)**2`. Ties go towards `origin`."""

    origin: Floats
    slope: Floats
    curvature: Floats


def new_quadratic(count: int) -> DiagonalQuadratic:
    return DiagonalQuadratic(*np.zeros((3, count)))


@inlined
def clamp(value: float, lower: float, upper: float) -> float:
    """Written so that even a NaN, from a price that overflowed, lands inside the bounds."""
    value = value if value > lower else lower
    return value if value < upper else upper


@inlined
def argmin_1d(origin: float, slope: float, curvature: float, lower: float, upper: float) -> float:
    move = 0.0 if slope == 0.0 else -0.5 * slope / abs(curvature)
    return clamp(origin + move + 0.0, lower, upper)  # Adding 0 turns -0 into 0.


@operation
def argmin_along(
    curves: Any, i: int, origin: float, slope: float, curvature: float, lower: float, upper: float
) -> float:
    """Minimise one variable's quadratic plus its separable curves, between two bounds."""
    return argmin_1d(origin, slope, curvature, lower, upper)


@operation
def is_flat(curves: Any) -> bool:
    """Is `argmin_along` only `argmin_1d`, with no curves to add?"""
    return True
