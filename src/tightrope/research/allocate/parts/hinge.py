"""The step that charges for excess and pays nothing for slack.

It minimises slope . y + sum(weight [g(y)]+) + |y - x_t|^2 / (2 length). That is the priced step at those
prices, between 0 and the weights, which maximise the dual. The dual's gradient is the step's excess, so it is
climbed by conjugate gradients from the last round's prices.
"""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.operations import excess_at, reach, tangents_at
from tightrope.allocate.core.quadratic import clamp
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import kernel
from tightrope.jit.state import Floats, Records, records
from tightrope.numerics.roots import is_closed, narrowed, trial
from tightrope.research.allocate.parts.primal_dual import Core, descend

_ACCURACY = 1e-11
_MOST_STEPS, _STEPS_PER_ACCOUNT = 200, 10
_MOST_TRIALS = 60


class Dual:
    """One account's price, as the search moves it."""

    least: float
    most: float
    reach: float
    accuracy: float
    excess: float
    origin: float
    ascent: float
    direction: float


class Hinge(NamedTuple):
    duals: Records[Dual]
    ones: Floats


def new_hinge(model: Model) -> Hinge:
    return Hinge(records(Dual, model.account_count), np.ones(model.variable_count))


@kernel
def scale_limits(hinge: Hinge, current: Round) -> None:
    """Measure each account's gradient. `hinged_descent` needs it."""
    tangents = tangents_at(current.functions, current.allocation)
    for k in range(len(hinge.duals)):
        dual, length = hinge.duals[k], reach(tangents, k, hinge.ones)
        dual.reach = length if length > 1e-100 else 1.0
        dual.accuracy = _ACCURACY * (reach(tangents, k, current.domain.widths) + abs(tangents.allowances[k]))


@kernel
def hinged_descent(
    hinge: Hinge, core: Core, current: Round, length: float, scale: float, weights: Floats, prices: Floats
) -> None:
    """Plan the step whose weights are `scale * weights`, one per inequality, and leave its `prices`."""
    for k in range(len(prices)):
        dual = hinge.duals[k]
        dual.least, dual.most = scale * core.sides[2 * k + 1] * weights[2 * k + 1], scale * weights[2 * k]
        dual.origin, dual.ascent, dual.direction = prices[k], 0.0, 0.0
    _probe(hinge, core, current, length, 0.0, prices)
    last_square = 0.0
    for _ in range(_MOST_STEPS + _STEPS_PER_ACCOUNT * len(prices)):
        square, turn, arrived = 0.0, 0.0, True
        for k in range(len(prices)):
            dual = hinge.duals[k]
            free = prices[k] < dual.most if dual.excess > 0.0 else prices[k] > dual.least
            ascent = dual.excess / dual.reach if free else 0.0
            arrived &= not (free and abs(dual.excess) > dual.accuracy)
            square, turn = square + ascent * ascent, turn + ascent * (ascent - dual.ascent)
            dual.ascent, dual.origin = ascent, prices[k]
        if arrived:
            break
        momentum = max(turn, 0.0) / last_square if last_square > 0.0 else 0.0
        last_square = square if _line_search(hinge, core, current, length, momentum, prices) else 0.0


@kernel
def _probe(hinge: Hinge, core: Core, current: Round, length: float, distance: float, prices: Floats) -> float:
    """Plan at the prices that lie `distance` along the direction. Returns the dual's slope there."""
    for k in range(len(prices)):
        dual = hinge.duals[k]
        prices[k] = clamp(dual.origin + distance * dual.direction, dual.least, dual.most) + 0.0
    descend(core, current, length, prices)
    rise = 0.0
    for k in range(len(prices)):
        dual = hinge.duals[k]
        dual.excess = excess_at(current.functions, k, core.planned)
        rise += dual.direction * dual.excess
    return rise


@kernel
def _line_search(
    hinge: Hinge, core: Core, current: Round, length: float, momentum: float, prices: Floats
) -> bool:
    """Go along the next direction while the dual rises. Returns whether it peaked before any price's bound."""
    room, rise, bend = math.inf, 0.0, 0.0
    for dual in hinge.duals:
        direction = dual.ascent / dual.reach + momentum * dual.direction
        left = (dual.most if direction > 0.0 else dual.least) - dual.origin
        dual.direction = direction if left != 0.0 else 0.0
        if dual.direction != 0.0:
            room = min(room, (1.0 + 1e-12) * left / direction)  # Rounding must not stop short of the bound.
            rise, bend = rise + direction * dual.excess, bend + length * (direction * dual.reach) ** 2
    if not rise > 0.0:
        return False
    enough, bracket = 1e-6 * rise, (0.0, rise, math.inf, 0.0, 0.0)
    distance = min(rise / bend, room)
    for count in range(_MOST_TRIALS):
        rise = _probe(hinge, core, current, length, distance, prices)
        if rise >= 0.0 and distance >= room:
            return False
        bracket = narrowed(bracket, distance, rise)
        bounded = bracket[2] < math.inf
        if abs(rise) <= enough or (bounded and is_closed(bracket)):
            break
        distance = trial(bracket, count) if bounded else min(4.0 * distance, room)
    return True
