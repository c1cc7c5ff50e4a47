"""Euclidean norms of `weight * (x - centre)`, at most one for each owner.

Since |z| is the least of |z|^2 / (2 s) + s / 2 over s > 0, a norm whose length s is known is only more
curvature for the quadratic. So a step looks for the s that equals the length it leads to, one norm at a time.
"""

import math
from typing import Any, NamedTuple

from tightrope.allocate.core.curve import add_curvature, add_gradient, add_values, argmin, value_of
from tightrope.allocate.core.domain import Domain
from tightrope.allocate.core.quadratic import DiagonalQuadratic
from tightrope.jit.kernels import kernel
from tightrope.jit.state import Floats, Ints
from tightrope.numerics.roots import MOST_TRIALS, is_closed, narrowed, trial

_SHORTEST = 1e-13
_MOST_SWEEPS = 2_000


class Norms(NamedTuple):
    spans: Ints
    """For each owner, its first entry and the one after its last."""
    variables: Ints
    weights: Floats
    centres: Floats
    multipliers: Floats
    lengths: Floats
    quadratic: DiagonalQuadratic
    inner: Any


@kernel
def _length(norms: Norms, owner: int, point: Floats) -> float:
    square = 0.0
    for entry in range(norms.spans[owner, 0], norms.spans[owner, 1]):
        square += (norms.weights[entry] * (point[norms.variables[entry]] - norms.centres[entry])) ** 2
    return math.sqrt(square)


@value_of.register(Norms)
def _value_of(curves: Norms, owner: int, point: Floats) -> float:
    return _length(curves, owner, point) + value_of(curves.inner, owner, point)


@add_values.register(Norms)
def _add_values(curves: Norms, owner: int, point: Floats, out: Floats) -> None:
    if curves.spans[owner, 0] < curves.spans[owner, 1]:
        out[curves.variables[curves.spans[owner, 0]]] += _length(curves, owner, point)
    add_values(curves.inner, owner, point, out)


@add_gradient.register(Norms)
def _add_gradient(curves: Norms, owner: int, point: Floats, out: Floats) -> None:
    length = _length(curves, owner, point)
    for entry in range(curves.spans[owner, 0], curves.spans[owner, 1] if length > 0.0 else 0):
        i = curves.variables[entry]
        out[i] += curves.weights[entry] ** 2 * (point[i] - curves.centres[entry]) / length
    add_gradient(curves.inner, owner, point, out)


@add_curvature.register(Norms)
def _add_curvature(curves: Norms, owner: int, point: Floats, out: Floats) -> None:
    # The norm counts as a kink: its curvature has no bound near the centre, and would stop all movement.
    add_curvature(curves.inner, owner, point, out)


@kernel
def _longest(norms: Norms, owner: int, domain: Domain) -> float:
    """A bound on the norm within the domain; 0 if the norm does not count in this step."""
    square = 0.0
    for entry in range(norms.spans[owner, 0], norms.spans[owner, 1] if norms.multipliers[owner] > 0.0 else 0):
        i, centre = norms.variables[entry], norms.centres[entry]
        square += (norms.weights[entry] * (abs(centre) + max(-domain.lower[i], domain.upper[i]))) ** 2
    return math.sqrt(square)


@kernel
def _argmin_at_lengths(norms: Norms, domain: Domain, quadratic: DiagonalQuadratic, out: Floats) -> None:
    own = norms.quadratic
    for i in range(len(out)):
        own.origin[i], own.slope[i], own.curvature[i] = (
            quadratic.origin[i],
            quadratic.slope[i],
            quadratic.curvature[i],
        )
    for owner in range(len(norms.lengths)):
        for entry in range(norms.spans[owner, 0], norms.spans[owner, 1] if norms.lengths[owner] > 0.0 else 0):
            i, pull = norms.variables[entry], norms.multipliers[owner] / norms.lengths[owner]
            own.slope[i] += pull * norms.weights[entry] ** 2 * (quadratic.origin[i] - norms.centres[entry])
            own.curvature[i] += 0.5 * pull * norms.weights[entry] ** 2
    argmin(norms.inner, domain, own, out)


@kernel
def _miss(
    norms: Norms, owner: int, length: float, domain: Domain, quadratic: DiagonalQuadratic, out: Floats
) -> float:
    """Above 0 if the norm turns out longer than `length`; nearly linear in `length`."""
    norms.lengths[owner] = length
    _argmin_at_lengths(norms, domain, quadratic, out)
    found = _length(norms, owner, out)
    return 1.0 - length / found if found != 0.0 else -math.inf


@kernel
def _fit_length(norms: Norms, owner: int, domain: Domain, quadratic: DiagonalQuadratic, out: Floats) -> None:
    longest = _longest(norms, owner, domain)
    below = _miss(norms, owner, longest, domain, quadratic, out)
    above = _miss(norms, owner, _SHORTEST * longest, domain, quadratic, out)
    bracket = (_SHORTEST * longest, above, longest, below, 0.0)
    for count in range(MOST_TRIALS if above > 0.0 else 0):
        length = trial(bracket, count)
        miss = _miss(norms, owner, length, domain, quadratic, out)
        bracket = narrowed(bracket, length, miss)
        if abs(miss) <= 1e-12 or is_closed(bracket):
            break


@argmin.register(Norms)
def _argmin(curves: Norms, domain: Domain, quadratic: DiagonalQuadratic, out: Floats) -> None:
    counted = 0
    for owner in range(len(curves.lengths)):
        curves.lengths[owner] = _longest(curves, owner, domain)
        counted += curves.lengths[owner] > 0.0
    if counted == 0:
        _argmin_at_lengths(curves, domain, quadratic, out)
    for _ in range(_MOST_SWEEPS if counted > 1 else counted):
        settled = True
        for owner in range(len(curves.lengths)):
            before = curves.lengths[owner]
            if before > 0.0:
                _fit_length(curves, owner, domain, quadratic, out)
                change = abs(curves.lengths[owner] - before)
                settled &= change <= 1e-10 * before + _SHORTEST * _longest(curves, owner, domain)
        if settled:
            break
