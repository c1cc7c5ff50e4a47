"""Full quadratics, as sums of squares |A x - b|^2.

They have no closed step, so a step iterates: accelerated proximal gradient, with a diagonal bound on the
curvature and restarts (O'Donoghue and Candes). In a small box, Newton steps on the variables that are off
their bounds come first, and usually leave the iteration nothing to do.
"""

import math
from typing import Any, NamedTuple

from tightrope.allocate.core.curve import add_curvature, add_gradient, add_values, argmin, value_of
from tightrope.allocate.core.domain import Domain
from tightrope.allocate.core.functions import AffineLimits, usage_at
from tightrope.allocate.core.quadratic import DiagonalQuadratic, clamp
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints

MOST_FOR_NEWTON = 64
_NEWTON_STEPS = 8
_MOST_ITERATIONS = 50_000


class Squares(NamedTuple):
    spans: Ints
    """For each owner, its first line and the one after its last."""
    lines: AffineLimits
    """A as the usage, and b as the allowances."""
    multipliers: Floats
    previous: Floats
    hessian: Floats
    """Empty where Newton steps do not apply."""
    quadratic: DiagonalQuadratic
    inner: Any


@inlined
def _residual(squares: Squares, line: int, point: Floats) -> float:
    return float(usage_at(squares.lines, line, point) - squares.lines.allowances[line])


@kernel
def _add_slopes(squares: Squares, owner: int, scale: float, point: Floats, out: Floats) -> None:
    lines = squares.lines
    for line in range(squares.spans[owner, 0], squares.spans[owner, 1] if scale != 0.0 else 0):
        pull = 2.0 * scale * _residual(squares, line, point)
        for entry in range(lines.starts[line], lines.starts[line + 1]):
            out[lines.variables[entry]] += pull * lines.usage[entry]


@kernel
def _add_bound(squares: Squares, owner: int, scale: float, out: Floats) -> None:
    """Add Gershgorin's diagonal bound on A'A."""
    lines = squares.lines
    for line in range(squares.spans[owner, 0], squares.spans[owner, 1]):
        size = 0.0
        for entry in range(lines.starts[line], lines.starts[line + 1]):
            size += abs(lines.usage[entry])
        for entry in range(lines.starts[line], lines.starts[line + 1]):
            out[lines.variables[entry]] += scale * size * abs(lines.usage[entry])


@value_of.register(Squares)
def _value_of(curves: Squares, owner: int, point: Floats) -> float:
    total = value_of(curves.inner, owner, point)
    for line in range(curves.spans[owner, 0], curves.spans[owner, 1]):
        total += _residual(curves, line, point) ** 2
    return total


@add_values.register(Squares)
def _add_values(curves: Squares, owner: int, point: Floats, out: Floats) -> None:
    lines = curves.lines
    for line in range(curves.spans[owner, 0], curves.spans[owner, 1]):
        out[lines.variables[lines.starts[line]]] += _residual(curves, line, point) ** 2
    add_values(curves.inner, owner, point, out)


@add_gradient.register(Squares)
def _add_gradient(curves: Squares, owner: int, point: Floats, out: Floats) -> None:
    _add_slopes(curves, owner, 1.0, point, out)
    add_gradient(curves.inner, owner, point, out)


@add_curvature.register(Squares)
def _add_curvature(curves: Squares, owner: int, point: Floats, out: Floats) -> None:
    _add_bound(curves, owner, 2.0, out)
    add_curvature(curves.inner, owner, point, out)


@kernel
def _take_slopes(squares: Squares, quadratic: DiagonalQuadratic) -> None:
    """Give the family's own quadratic the slope of the whole at its origin."""
    own = squares.quadratic
    for i in range(len(own.slope)):
        own.slope[i] = quadratic.slope[i] + 2.0 * quadratic.curvature[i] * (
            own.origin[i] - quadratic.origin[i]
        )
    for owner in range(len(squares.spans)):
        _add_slopes(squares, owner, squares.multipliers[owner], own.origin, own.slope)


@kernel
def _newton(squares: Squares, domain: Domain, quadratic: DiagonalQuadratic) -> None:
    """Move the own quadratic's origin to the lowest point with the same variables at their bounds."""
    lines, hessian, point, moves = (
        squares.lines,
        squares.hessian,
        squares.quadratic.origin,
        squares.quadratic.slope,
    )
    count = len(point)
    _take_slopes(squares, quadratic)
    for i in range(count):
        for j in range(count):
            hessian[i, j] = 2.0 * quadratic.curvature[i] if i == j else 0.0
    for owner in range(len(squares.spans)):
        for line in range(squares.spans[owner, 0], squares.spans[owner, 1]):
            for entry in range(lines.starts[line], lines.starts[line + 1]):
                scale = 2.0 * squares.multipliers[owner] * lines.usage[entry]
                for other in range(lines.starts[line], lines.starts[line + 1]):
                    hessian[lines.variables[entry], lines.variables[other]] += scale * lines.usage[other]
    for i in range(count):
        # An infinite pivot holds a variable still.
        if not (
            domain.lower[i] < point[i] < domain.upper[i]
            and hessian[i, i] > 1e-14 * squares.quadratic.curvature[i]
        ):
            hessian[i, i] = math.inf
        for j in range(i + 1, count):
            share = hessian[j, i] / hessian[i, i]
            moves[j] -= share * moves[i]
            for other in range(i + 1, count):
                hessian[j, other] -= share * hessian[i, other]
    for i in range(count - 1, -1, -1):
        for j in range(i + 1, count):
            moves[i] -= hessian[i, j] * moves[j]
        moves[i] /= hessian[i, i]
        point[i] = clamp(point[i] - moves[i], domain.lower[i], domain.upper[i])


@argmin.register(Squares)
def _argmin(curves: Squares, domain: Domain, quadratic: DiagonalQuadratic, out: Floats) -> None:
    own, previous, coupled = curves.quadratic, curves.previous, False
    for i in range(len(out)):
        own.origin[i], own.curvature[i], previous[i] = (
            quadratic.origin[i],
            quadratic.curvature[i],
            quadratic.origin[i],
        )
    for owner in range(len(curves.spans)):
        if curves.multipliers[owner] > 0.0 and curves.spans[owner, 0] < curves.spans[owner, 1]:
            _add_bound(curves, owner, curves.multipliers[owner], own.curvature)
            coupled = True
    run = 0
    for iteration in range(_MOST_ITERATIONS if coupled else 1):
        _take_slopes(curves, quadratic)
        argmin(curves.inner, domain, own, out)
        # Moves are weighed by the variables' ranges, and rounding in the largest limits all the others.
        # Slopes are taken from the quadratic's origin, so its rounding counts too, even where the answer is near 0.
        move = size = turning = 0.0
        for i in range(len(out)):
            if domain.widths[i] > 0.0:
                move = max(move, abs(out[i] - own.origin[i]) / domain.widths[i])
                size = max(size, max(abs(out[i]), abs(quadratic.origin[i])) / domain.widths[i])
                turning += own.curvature[i] * (own.origin[i] - out[i]) * (out[i] - previous[i])
        if move <= 1e-14 * size or not coupled:
            break
        direct = iteration < _NEWTON_STEPS and len(curves.hessian) > 0
        run = 0 if turning > 0.0 or direct else run + 1
        for i in range(len(out)):
            own.origin[i], previous[i] = out[i] + run / (run + 3.0) * (out[i] - previous[i]), out[i]
        if direct:
            _newton(curves, domain, quadratic)
