"""What every step comes down to: the lowest point of a bowl plus curved terms, within a domain."""

from typing import Any, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined, operation
from tightrope.jit.state import Floats


class Bowl(NamedTuple):
    """The sum of `slope * (y - origin) + curvature * (y - origin)**2`. Ties go towards `origin`."""

    origin: Floats
    slope: Floats
    curvature: Floats


def new_bowl(count: int) -> Bowl:
    return Bowl(*np.zeros((3, count)))


@inlined
def clamp(value: float, lower: float, upper: float) -> float:
    """Written so that even a NaN, from a price that overflowed, lands inside the bounds."""
    value = value if value > lower else lower
    return value if value < upper else upper


@inlined
def bottom(origin: float, slope: float, curvature: float, lower: float, upper: float) -> float:
    move = 0.0 if slope == 0.0 else -0.5 * slope / abs(curvature)
    return clamp(origin + move + 0.0, lower, upper)  # Adding 0 turns -0 into 0.


@operation
def lowest_along(
    curves: Any, i: int, origin: float, slope: float, curvature: float, lower: float, upper: float
) -> float:
    """Minimise one variable's bowl plus its separable curves, between two bounds."""
    return bottom(origin, slope, curvature, lower, upper)


@operation
def is_flat(curves: Any) -> bool:
    """Is `lowest_along` only the bottom of the bowl?"""
    return True
