"""Runs of variables that are never negative and add up to a total.

Adding one shift to every slope of a run moves its sum down, so each step looks for the shift that fits.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tightrope.allocate.core.domain import Domain, confine
from tightrope.allocate.core.quadratic import DiagonalQuadratic, argmin_along, is_flat
from tightrope.jit.kernels import kernel
from tightrope.jit.state import Floats, Ints
from tightrope.numerics.roots import MOST_TRIALS, is_closed, narrowed, trial
from tightrope.problem import Simplex


class Simplices(NamedTuple):
    spans: Ints
    totals: Floats
    ends: Floats
    """The latest points whose sums were too large and too small."""
    rest: Any


def link(parts: Sequence[Simplex], spans: Ints, rest: Any) -> Simplices:
    return Simplices(spans, np.array([part.total for part in parts]), np.zeros((2, spans.max())), rest)


def centre(part: Simplex) -> Floats:
    return np.full(len(part.upper), part.total / len(part.upper))


def diameter(part: Simplex) -> float:
    return math.sqrt(2.0) * (part.total - part.lower[0])


@confine.register(Simplices)
def _confine(sets: Simplices, domain: Domain, curves: Any, quadratic: DiagonalQuadratic, out: Floats) -> None:
    for run in range(len(sets.totals)):
        first, last, total = sets.spans[run, 0], sets.spans[run, 1], sets.totals[run]
        cheapest, curved = first, 0
        for i in range(first, last):
            cheapest = i if quadratic.slope[i] < quadratic.slope[cheapest] else cheapest
            curved += quadratic.curvature[i] > 0.0
        if is_flat(curves) and curved == 0:
            for i in range(first, last):
                out[i] = total if i == cheapest else 0.0
            continue
        if is_flat(curves) and curved == last - first:
            _drop_negatives(quadratic, first, last, total, quadratic.slope[cheapest], out)
        else:
            _search(sets, run, curves, quadratic, out)
        found = 0.0
        for i in range(first, last):
            found += out[i]
        for i in range(first, last):
            # Rounding, or a price that overflowed, must not take the point out of the domain.
            out[i] = total * (out[i] / found if 0.0 < found < np.inf else 1.0 * (i == cheapest))
    confine(sets.rest, domain, curves, quadratic, out)


@kernel
def _drop_negatives(
    quadratic: DiagonalQuadratic, first: int, last: int, total: float, least_slope: float, out: Floats
) -> None:
    """Michelot's method: fit the shift to the variables that are still above 0, until none drops out."""
    for i in range(first, last):
        out[i] = 1.0
    dropped = True
    while dropped:
        surplus, give, dropped = -total, 0.0, False
        for i in range(first, last):
            if out[i] > 0.0:
                step = 0.5 / quadratic.curvature[i]
                surplus += quadratic.origin[i] - step * (quadratic.slope[i] - least_slope)
                give += step
        shift = surplus / give
        for i in range(first, last):
            if out[i] > 0.0:
                out[i] = (
                    quadratic.origin[i]
                    - 0.5 * (quadratic.slope[i] - least_slope + shift) / quadratic.curvature[i]
                )
                if not out[i] > 0.0:
                    out[i], dropped = 0.0, True


@kernel
def _surplus(
    sets: Simplices, run: int, curves: Any, quadratic: DiagonalQuadratic, shift: float, out: Floats
) -> float:
    first, last, total = sets.spans[run, 0], sets.spans[run, 1], float(sets.totals[run])
    surplus = -total
    for i in range(first, last):
        out[i] = argmin_along(
            curves, i, quadratic.origin[i], quadratic.slope[i] + shift, quadratic.curvature[i], 0.0, total
        )
        surplus += out[i]
    for i in range(first, last):
        sets.ends[0 if surplus > 0.0 else 1, i] = out[i]
    return surplus


@kernel
def _search(sets: Simplices, run: int, curves: Any, quadratic: DiagonalQuadratic, out: Floats) -> None:
    first, last, total = sets.spans[run, 0], sets.spans[run, 1], sets.totals[run]
    if last - first == 1:
        out[first] = total
        return
    size = 0.0
    for i in range(first, last):
        size = max(size, abs(quadratic.slope[i]) + quadratic.curvature[i] * total)
    left, right = -(size if size > 0.0 else 1.0), size if size > 0.0 else 1.0
    above = _surplus(sets, run, curves, quadratic, left, out)
    while not above > 0.0 and left > -1e300:
        left *= 8.0
        above = _surplus(sets, run, curves, quadratic, left, out)
    below = _surplus(sets, run, curves, quadratic, right, out)
    while below > 0.0 and right < 1e300:
        left, above, right = right, below, 8.0 * right
        below = _surplus(sets, run, curves, quadratic, right, out)
    bracket = (left, above, right, below, 0.0)
    for count in range(MOST_TRIALS):
        shift = trial(bracket, count)
        surplus = _surplus(sets, run, curves, quadratic, shift, out)
        above, below = (surplus, below) if surplus > 0.0 else (above, surplus)
        bracket = narrowed(bracket, shift, surplus)
        if abs(surplus) <= 1e-14 * total or is_closed(bracket):
            break
    # Where the sum jumps, every mix of the two ends is as good, and one has the right sum.
    share = below / (below - above)
    for i in range(first, last):
        out[i] = share * sets.ends[0, i] + (1.0 - share) * sets.ends[1, i]
