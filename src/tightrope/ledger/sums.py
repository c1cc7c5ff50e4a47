"""Sums that lose nothing to rounding, so that a huge amount that is taken back leaves the small ones intact.

A sum is a floating-point expansion (Priest; Shewchuk): a few floats of falling size whose exact total is its
value. The first is that value, rounded. Amounts of like size only ever need the first two.
"""

from typing import Annotated, TypeAlias

from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Length

LENGTH = 8
"""Enough for every bit from the largest number that is accepted, 1e100, down to 1e-27."""
Sum: TypeAlias = Annotated[Floats, Length(LENGTH)]


@inlined
def _two_sum(left: float, right: float) -> tuple[float, float]:
    """The rounded sum, and what the rounding lost (Knuth)."""
    total = left + right
    absorbed = total - left
    return total, (left - (total - absorbed)) + (right - absorbed)


@inlined
def add(total: Sum, amount: float) -> float:
    """Returns the new value, rounded."""
    high, error = _two_sum(total[0], amount)
    low, lost = _two_sum(total[1], error)
    total[0], total[1] = _two_sum(high, low)
    if lost != 0.0 or total[2] != 0.0:
        _renormalise(total, lost)
    value: float = total[0]
    return value


@kernel
def _renormalise(total: Sum, amount: float) -> None:
    last = 2
    while last < LENGTH - 1 and total[last] != 0.0:
        last += 1
    total[last] += amount
    for _ in range(4 * LENGTH):
        settled = True
        for i in range(last, 0, -1):
            high, total[i] = _two_sum(total[i - 1], total[i])
            settled, total[i - 1] = settled and high == total[i - 1], high
        if settled:
            return


@kernel
def add_sum(total: Sum, other: Sum, sign: float) -> float:
    for i in range(LENGTH):
        if other[i] != 0.0:
            add(total, sign * other[i])
    value: float = total[0]
    return value


@inlined
def reset(total: Sum, value: float) -> float:
    for i in range(1, LENGTH):
        total[i] = 0.0
    total[0] = value
    return value
