"""Bounds that are read from each row."""

from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.domain import Domain
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Flags, Floats, Ints


class MovingBounds(NamedTuple):
    """An entry for each variable that has a column for a bound. The numbers are views that loading a row sets."""

    variables: Ints
    lower: Floats
    upper: Floats
    whole: Flags


@inlined
def narrowed(lower: float, upper: float, whole: bool) -> tuple[float, float]:
    """To the whole numbers between them, if `whole`. Forecast bounds can cross; then they meet."""
    if whole:
        lower, upper = np.ceil(lower), np.floor(upper)
    return min(lower, upper), upper


@inlined
def follow_bounds(bounds: MovingBounds, domain: Domain) -> None:
    """Give the domain the bounds of the row that is loaded."""
    for at in range(len(bounds.variables)):
        i = bounds.variables[at]
        lower, upper = narrowed(bounds.lower[at], bounds.upper[at], bounds.whole[at])
        domain.lower[i], domain.upper[i] = lower + 0.0, upper + 0.0
        domain.widths[i], domain.centre[i] = upper - lower, (lower + upper) / 2.0
