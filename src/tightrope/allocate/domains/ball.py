"""Runs of variables that stay within a radius of their centre.

A pull towards the centre is added to the quadratic, and each step looks for the weakest pull that is enough.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tightrope.allocate.core.domain import Domain, confine
from tightrope.allocate.core.quadratic import DiagonalQuadratic, argmin_along
from tightrope.jit.kernels import kernel
from tightrope.jit.state import Floats, Ints
from tightrope.numerics.roots import MOST_TRIALS, is_closed, narrowed, trial
from tightrope.problem import Ball


class Balls(NamedTuple):
    spans: Ints
    radii: Floats
    rest: Any


def link(parts: Sequence[Ball], spans: Ints, rest: Any) -> Balls:
    return Balls(spans, np.array([part.radius for part in parts]), rest)


def centre(part: Ball) -> Floats:
    return np.array(part.centre)


def diameter(part: Ball) -> float:
    return 2.0 * part.radius


@kernel
def _outside(sets: Balls, run: int, domain: Domain, point: Floats) -> float:
    """The share of the distance from the centre that lies outside: nearly linear in the pull."""
    square = 0.0
    for i in range(sets.spans[run, 0], sets.spans[run, 1]):
        square += (point[i] - domain.centre[i]) ** 2
    return float(1.0 - sets.radii[run] / math.sqrt(square)) if square > 0.0 else -math.inf


@kernel
def _pulled(
    sets: Balls, run: int, domain: Domain, curves: Any, quadratic: DiagonalQuadratic, pull: float, out: Floats
) -> float:
    for i in range(sets.spans[run, 0], sets.spans[run, 1]):
        origin = quadratic.origin[i]
        slope, curvature = (
            quadratic.slope[i] + 2.0 * pull * (origin - domain.centre[i]),
            quadratic.curvature[i] + pull,
        )
        out[i] = argmin_along(curves, i, origin, slope, curvature, domain.lower[i], domain.upper[i])
    return _outside(sets, run, domain, out)


@confine.register(Balls)
def _confine(sets: Balls, domain: Domain, curves: Any, quadratic: DiagonalQuadratic, out: Floats) -> None:
    for run in range(len(sets.radii)):
        first, last = sets.spans[run, 0], sets.spans[run, 1]
        above = _outside(sets, run, domain, out)
        if above <= 0.0:
            continue
        square = 0.0
        for i in range(first, last):
            square += (
                quadratic.slope[i] + 2.0 * quadratic.curvature[i] * (domain.centre[i] - quadratic.origin[i])
            ) ** 2
        left, right = 0.0, math.sqrt(square) / sets.radii[run] if square > 0.0 else 1.0
        outside = _pulled(sets, run, domain, curves, quadratic, right, out)
        while outside > 0.0 and right < 1e280:
            left, above, right = right, outside, 8.0 * right
            outside = _pulled(sets, run, domain, curves, quadratic, right, out)
        bracket = (left, above, right, outside, 0.0)
        for count in range(MOST_TRIALS):
            if abs(outside) <= 1e-14 or is_closed(bracket):
                break
            pull = trial(bracket, count)
            outside = _pulled(sets, run, domain, curves, quadratic, pull, out)
            bracket = narrowed(bracket, pull, outside)
        if outside > 1e-14:
            outside = _pulled(sets, run, domain, curves, quadratic, bracket[2], out)
        for i in range(first, last):
            out[i] -= max(outside, 0.0) * (out[i] - domain.centre[i])
    confine(sets.rest, domain, curves, quadratic, out)
