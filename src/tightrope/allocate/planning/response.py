"""How the mean allocation responds to prices, and the prices at which it would meet a wanted excess.

The run so far is summed up as one round: its mean allocation, prices and excess, and how far each variable
moves per unit of slope. Solving that round's dual is a Newton step on the whole history. It needs no
units, does not mind a loose box, and settles as a mean does, so that it does not chase a cycle.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.core.functions import unsigned_usage_at
from tightrope.allocate.core.operations import (
    add_prices,
    cost_curvature,
    cost_gradient,
    excess_at,
    overlaps,
    reach,
    step,
    tangents_at,
)
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.numerics.random import scramble
from tightrope.persistence.parts import require, stored

_PULL = 0.03
"""A flat cost is bent towards the mean allocation by this share of its slope, so that it can settle."""
_PROBE, _EARLY_PROBE = 0.2, 2.0
"""The share of its slope by which a variable is pushed, to see how far it moves."""
_LEAST_RESPONSE = 0.02
_DRIFT = 0.02
_DAMPING = 0.02
_PRICE_GROWTH = 0.1
_OUTLIER, _DOUBTFUL_ROUNDS = 10.0, 8
_ITERATIONS, _EARLY_ITERATIONS = 1, 1200


class Sensitivity:
    """What one account's price does."""

    response: float
    """The excess that a unit of price takes away."""
    step: float
    usual_price: float
    """The price at which its usage weighs as much as the variables' slopes."""
    mean_excess: float
    expected_excess: float


_STORED_NAMES = {f"sensitivities.{field}": f"levers.{field}" for field in Sensitivity.__annotations__}


def _check(response: "Response") -> None:
    require(0 <= response.age[0] < 2**62, "response")


@stored("response", check=_check, names=_STORED_NAMES)
class Response(NamedTuple):
    age: Annotated[Ints, Kept()]
    """One number: the rounds absorbed. They are fewer than the ledger's if a slip has been taken back."""
    sensitivities: Annotated[Records[Sensitivity], Kept("account")]
    base_prices: Annotated[Floats, Kept("account")]
    mean_prices: Annotated[Floats, Kept("account")]
    mean_allocation: Annotated[Floats, Kept("variable")]
    slope_sizes: Annotated[Floats, Kept("variable")]
    measured: Annotated[Floats, Kept("variable")]
    moves: Annotated[Floats, Kept("variable")]
    """How far a unit of slope moves each variable."""
    pull: Annotated[Floats, Kept("variable")]
    by_variable: Floats
    by_account: Floats


def new_response(variables: int, accounts: int) -> Response:
    base_prices, mean_prices = np.zeros((2, accounts))
    mean_allocation, slope_sizes, measured, moves, pull = np.zeros((5, variables))
    return Response(
        np.zeros(1, np.int64),
        records(Sensitivity, accounts),
        base_prices,
        mean_prices,
        mean_allocation,
        slope_sizes,
        measured,
        moves,
        pull,
        np.zeros((5, variables)),
        np.zeros((3, accounts)),
    )


@kernel
def restart(response: Response) -> None:
    """The next round replaces every mean, since it has all the weight."""
    response.age[0] = 0
    for k in range(len(response.sensitivities)):
        response.base_prices[k] = response.mean_prices[k] = response.sensitivities[k].mean_excess = 0.0
    for i in range(len(response.pull)):
        response.slope_sizes[i] = response.measured[i] = response.pull[i] = 0.0


@inlined
def _weight(rounds: int) -> float:
    """Of the latest round in a mean. Later rounds count for more, and some drift is always followed."""
    return max(2.0 / (rounds + 1.0), _DRIFT / math.sqrt(rounds))


@kernel
def _measure_slopes(response: Response, current: Round, prices: Floats, rounds: int, weight: float) -> None:
    """Leaves the cost's gradient and curvature, and the slope sizes with a floor, in `by_variable`."""
    gradient, curvature, sizes = response.by_variable[0], response.by_variable[1], response.by_variable[2]
    played, widths, stake = current.allocation, current.domain.widths, 0.0
    for i in range(len(played)):
        sizes[i] = 0.0
    add_prices(tangents_at(current.functions, played), prices, sizes)
    cost_gradient(current.functions, played, gradient)
    cost_curvature(current.functions, played, curvature)
    for i in range(len(played)):
        size, mean = (abs(gradient[i]) + abs(sizes[i])) / 2.0, response.slope_sizes[i]
        # A price that is still climbing counts in full, but not one wild cost, even if it came first.
        if mean > 1e-6 * curvature[i] * widths[i]:
            size = min(size, _OUTLIER * max(mean, abs(sizes[i])))
        if rounds <= _DOUBTFUL_ROUNDS and mean > _OUTLIER**3 * size > 0.0:
            mean = size
        response.slope_sizes[i] = mean + weight * (size - mean)
        stake += (response.slope_sizes[i] + 1e-9 * curvature[i] * widths[i]) * widths[i] / len(played)
    for i in range(len(played)):
        least = 1e-3 * (stake if stake > 1e-150 else 1.0) / widths[i] if widths[i] > 0.0 else 1.0
        # Only a variable with no slope of its own borrows one, or a single dear one would set every scale.
        sizes[i] = response.slope_sizes[i] if response.slope_sizes[i] > 1e-6 * least else least


@kernel
def _measure_moves(response: Response, current: Round, prices: Floats, rounds: int, weight: float) -> None:
    """Push each variable's slope both ways. The signs vary, since a simplex ignores an even push."""
    gradient, steps, sizes = response.by_variable[0], response.by_variable[1], response.by_variable[2]
    lower, higher = response.by_variable[3], response.by_variable[4]
    played, widths, probe = current.allocation, current.domain.widths, _PROBE + _EARLY_PROBE / rounds
    for i in range(len(played)):
        gradient[i] += response.pull[i] * (played[i] - response.mean_allocation[i])
        response.pull[i] = _PULL * sizes[i] / widths[i] if widths[i] > 0.0 else 1.0
        steps[i] = 1.0 / (steps[i] + response.pull[i])
        response.moves[i] = (_LEAST_RESPONSE + 1.0 / rounds) * min(steps[i], widths[i] / sizes[i])
        sizes[i] *= probe if scramble(rounds, i) & 1 else -probe
        gradient[i] += sizes[i]
    step(current.functions, current.domain, played, gradient, prices, steps, lower)
    for i in range(len(played)):
        gradient[i] -= 2.0 * sizes[i]
    step(current.functions, current.domain, played, gradient, prices, steps, higher)
    for i in range(len(played)):
        response.measured[i] += weight * ((higher[i] - lower[i]) / (2.0 * sizes[i]) - response.measured[i])
        response.moves[i] = max(response.moves[i], response.measured[i])
        lower[i], higher[i] = math.sqrt(response.moves[i]), response.moves[i] * abs(sizes[i]) / probe


@kernel
def measure_sensitivities(response: Response, current: Round) -> None:
    """Straight after an `absorb` that has measured the moves, with the mean row loaded."""
    root_moves, pushes = response.by_variable[3], response.by_variable[4]
    tangents = tangents_at(current.functions, current.allocation)
    weights, overlap = response.by_account[0], response.by_account[1]
    for k in range(len(weights)):
        sensitivity, length = response.sensitivities[k], reach(tangents, k, root_moves)
        # An account that nothing uses in this round keeps the sensitivity that it had.
        weights[k] = 1.0 / length if length > 1e-150 else 0.0
        if length > 1e-150:
            sensitivity.response = length * length
            sensitivity.usual_price = unsigned_usage_at(tangents, k, pushes) / sensitivity.response
    overlaps(tangents, weights, root_moves, response.by_variable[0], overlap)
    for k in range(len(weights)):
        if weights[k] > 0.0:
            response.sensitivities[k].step = 1.0 / (response.sensitivities[k].response * max(overlap[k], 1.0))


@kernel
def absorb(response: Response, current: Round, prices: Floats, excess: Floats, rounds: int) -> bool:
    """Add a round that was planned at `prices` on the functions as they stand, and had `excess`.

    Returns whether it measured the moves.
    """
    weight = _weight(rounds)
    # Responses change slowly, so later on one round in eight is enough, drawn so as not to follow a cycle.
    measures = rounds <= 128 or scramble(0, rounds) & 7 == 0
    if measures:
        share = weight if rounds <= 128 else 8.0 * weight
        _measure_slopes(response, current, prices, rounds, share)
        _measure_moves(response, current, prices, rounds, share)
    for i in range(len(current.allocation)):
        response.mean_allocation[i] += weight * (current.allocation[i] - response.mean_allocation[i])
    for k in range(len(prices)):
        response.mean_prices[k] += weight * (prices[k] - response.mean_prices[k])
        response.sensitivities[k].mean_excess += weight * (excess[k] - response.sensitivities[k].mean_excess)
    return measures


@kernel
def solve(response: Response, current: Round, wanted: Floats, rounds: int) -> None:
    """Move `base_prices` towards those at which the mean round's excess is `wanted`, by accelerated ascent.

    The mean row must be loaded.
    """
    functions, mean, prices = current.functions, response.mean_allocation, response.base_prices
    slope, point = response.by_variable[0], response.by_variable[1]
    ahead, unexplained, limit = response.by_account[0], response.by_account[1], response.by_account[2]
    for k in range(len(prices)):
        sensitivity = response.sensitivities[k]
        ahead[k] = -response.mean_prices[k]
        unexplained[k] = sensitivity.mean_excess - excess_at(functions, k, mean)
        # Where the mean round cannot meet its limits, a price would otherwise run away.
        newton_step = (
            abs(sensitivity.mean_excess - wanted[k]) / sensitivity.response
            if sensitivity.response > 0.0
            else 0.0
        )
        limit[k] = (
            (1.0 + _PRICE_GROWTH) * abs(prices[k]) + _PRICE_GROWTH * sensitivity.usual_price + newton_step
        )
    for i in range(len(slope)):
        slope[i] = 0.0
    add_prices(tangents_at(functions, mean), ahead, slope)
    for k in range(len(prices)):
        ahead[k] = prices[k]
    for iteration in range(_ITERATIONS + _EARLY_ITERATIONS // rounds):
        step(functions, current.domain, mean, slope, ahead, response.moves, point)
        for k in range(len(prices)):
            sensitivity = response.sensitivities[k]
            sensitivity.expected_excess = unexplained[k] + excess_at(functions, k, point)
            damping = _DAMPING * sensitivity.response
            push = sensitivity.expected_excess - wanted[k] + damping * response.mean_prices[k]
            price = (ahead[k] + sensitivity.step * push) / (1.0 + sensitivity.step * damping)
            price = min(max(price, -limit[k] if current.ledger.rules[k].exact else 0.0), limit[k], 1e100)
            ahead[k] = price + iteration / (iteration + 3.0) * (price - prices[k])
            prices[k] = price
