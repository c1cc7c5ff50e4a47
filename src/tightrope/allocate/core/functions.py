"""One round's cost and constraints, and the kernels for their affine part. Policies use `operations`.

An account's *excess* is `sign * (usage - allowance)`: the papers' g(x), which is above 0 when the round
leaves the account further behind.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightrope.allocate.core.quadratic import DiagonalQuadratic
from tightrope.jit.binding import Bound
from tightrope.jit.kernels import inlined, kernel, vectorised
from tightrope.jit.state import Floats


class SeparableCost(NamedTuple):
    linear: Floats
    quadratic: Floats


class AffineLimits(NamedTuple):
    """A sparse matrix with a line per account, whose entries are at `starts[k]` up to `starts[k + 1]`.

    Positions are unsigned, which spares compiled code its test for a negative index.
    """

    starts: NDArray[np.uint64]
    variables: NDArray[np.uint64]
    usage: Floats
    allowances: Floats
    signs: Floats


class Functions(NamedTuple):
    """The numbers in `cost`, `limits` and `curves` are views of `bound.values`, which loading a row sets."""

    bound: Bound
    cost: SeparableCost
    limits: AffineLimits
    """The affine part. It has an entry, perhaps of 0, wherever an account has a curved term."""
    curves: Any
    curved_limits: bool
    tangents: AffineLimits
    multipliers: Floats
    quadratic: DiagonalQuadratic
    offsets: Floats
    """A constant in each account's usage, and lastly in the cost. It makes a tangent exact at its point."""
    bends: Floats
    """In the same order: the curvature that a tangent leaves out, along one direction."""


def account_of_entries(limits: AffineLimits) -> NDArray[np.int64]:
    starts = limits.starts.astype(np.int64)
    return np.repeat(np.arange(len(limits.signs)), starts[1:] - starts[:-1])


@inlined
def _line(limits: AffineLimits, k: int) -> tuple[Floats, NDArray[np.uint64]]:
    first, last = limits.starts[k], limits.starts[k + 1]
    return limits.usage[first:last], limits.variables[first:last]


@inlined
def _variable(variables: NDArray[np.uint64], position: int, full: bool) -> np.uint64:
    """A full line needs no look-up. The compiler makes that case its own loop, on the vector units."""
    return np.uint64(position) if full else variables[position]


@vectorised
def usage_at(limits: AffineLimits, k: int, point: Floats) -> float:
    usage, variables = _line(limits, k)
    total, full = 0.0, len(usage) == len(point)
    for i in range(len(usage)):
        total += usage[i] * point[_variable(variables, i, full)]
    return total


@kernel
def add_prices(limits: AffineLimits, prices: Floats, slope: Floats) -> None:
    """Add the gradient of `prices . excess` to `slope`."""
    for k in range(len(prices)):
        usage, variables = _line(limits, k)
        price, full = limits.signs[k] * prices[k], len(usage) == len(slope)
        if price != 0.0:
            for i in range(len(usage)):
                slope[_variable(variables, i, full)] += price * usage[i]


@kernel
def overlaps(limits: AffineLimits, weights: Floats, widths: Floats, sums: Floats, out: Floats) -> None:
    """The line sums of C C', where C is `abs(usage)` with lines times `weights` and columns times `widths`.

    They say how strongly accounts pull on the same variables. `sums` is scratch space, one per variable.
    """
    for i in range(len(sums)):
        sums[i] = 0.0
    for k in range(len(out)):
        usage, variables = _line(limits, k)
        weight, full = weights[k], len(usage) == len(sums)
        for i in range(len(usage)):
            sums[_variable(variables, i, full)] += weight * abs(usage[i])
    for i in range(len(sums)):
        sums[i] *= widths[i] * widths[i]
    for k in range(len(out)):
        out[k] = weights[k] * unsigned_usage_at(limits, k, sums)


@vectorised
def unsigned_usage_at(limits: AffineLimits, k: int, point: Floats) -> float:
    usage, variables = _line(limits, k)
    total, full = 0.0, len(usage) == len(point)
    for i in range(len(usage)):
        total += abs(usage[i]) * point[_variable(variables, i, full)]
    return total


@vectorised
def gross_usage_at(limits: AffineLimits, k: int, point: Floats) -> float:
    """The sum of the sizes of an account's terms, which sets how its usage is rounded."""
    usage, variables = _line(limits, k)
    total, full = 0.0, len(usage) == len(point)
    for i in range(len(usage)):
        total += abs(usage[i] * point[_variable(variables, i, full)])
    return total


@vectorised
def reach(limits: AffineLimits, k: int, widths: Floats) -> float:
    """The length of an account's gradient, with each variable measured in its own width."""
    usage, variables = _line(limits, k)
    total, full = 0.0, len(usage) == len(widths)
    for i in range(len(usage)):
        total += (usage[i] * widths[_variable(variables, i, full)]) ** 2
    return float(np.sqrt(total))
