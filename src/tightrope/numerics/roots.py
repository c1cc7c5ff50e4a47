"""Closes in on the point where a falling function crosses 0, even if it jumps there.

A kernel cannot take a function as an argument, so the caller keeps the loop: evaluate at `trial`, and hand
the result to `narrowed`. The trials are secant steps (the Illinois method), and every fourth bisects.
"""

from typing import TypeAlias

from tightrope.jit.kernels import inlined

MOST_TRIALS = 300

Bracket: TypeAlias = tuple[float, float, float, float, float]
"""The left end and its value, above 0; the right end and its value; and the sign of the last value."""


@inlined
def trial(bracket: Bracket, count: int) -> float:
    left, above, right, below, _ = bracket
    x = left + (right - left) * (above / (above - below))
    return x if count % 4 != 3 and left < x < right else 0.5 * (left + right)


@inlined
def narrowed(bracket: Bracket, x: float, value: float) -> Bracket:
    left, above, right, below, last = bracket
    if value > 0.0:
        return x, value, right, 0.5 * below if last > 0.0 else below, 1.0
    return left, 0.5 * above if last < 0.0 else above, x, value, -1.0


@inlined
def is_closed(bracket: Bracket) -> bool:
    return not bracket[2] - bracket[0] > 1e-15 * (abs(bracket[0]) + abs(bracket[2]))
