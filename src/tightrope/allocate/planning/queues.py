"""The prices of the gradient rule: a virtual queue that measures its own units, and repays the true debt.

After round t, with g the excess, F the mean length of the cost's gradient, G that of an account's (both
with variables measured in their widths), D the debt, c the overlap between accounts and r a rate:

    e = r F / (G^2 c) * (g + D / rounds left)

Prices are kept in the user's units, because the scales move.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import overlaps, reach, tangents_at
from tightrope.allocate.planning.targets import backlog_push, rounds_to_settle
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.persistence.parts import stored

FASTEST_RATE = 0.5
_CRUISING_RATE = 0.3
_HURRIED_ROUNDS = 5.0
_OUTLIER = 10.0
_NO_SCALE = 1e-120


class CostScale:
    average: float


class AccountScale:
    reach: float
    excess: float
    """The mean size of a round's excess."""
    drift: float
    """The mean excess, with each round weighted by its number."""


@stored("gradient_prices")
class Pricing(NamedTuple):
    queues: Annotated[Floats, Kept("account")]
    cost_scale: Annotated[Records[CostScale], Kept()]
    scales: Annotated[Records[AccountScale], Kept("account")]
    weights: Floats
    overlap: Floats
    sums: Floats
    anticipates: bool
    """Count the latest change twice in the price, which damps a policy that moves by small steps."""


def new_pricing(model: Model, anticipates: bool) -> Pricing:
    count = model.account_count
    return Pricing(
        queues=np.zeros(count),
        cost_scale=records(CostScale),
        scales=records(AccountScale, count),
        weights=np.zeros(count),
        overlap=np.zeros(count),
        sums=np.zeros(model.variable_count),
        anticipates=anticipates,
    )


@inlined
def unit(scale: float) -> float:
    """A scale to divide by: 1 until anything has been measured."""
    return scale if scale > _NO_SCALE else 1.0


@inlined
def _clipped_mean(mean: float, sample: float, rounds: int) -> float:
    if mean > 0.0:
        sample = min(sample, _OUTLIER * mean)
    return mean + (sample - mean) / rounds


@kernel
def reprice(pricing: Pricing, current: Round, cost_reach: float, prices: Floats) -> float:
    """Move the prices after a round whose cost's gradient had length `cost_reach`. Returns the rate."""
    ledger, widths = current.ledger, current.domain.widths
    limits = tangents_at(current.functions, current.allocation)
    rounds, cost_scale = ledger.clock[0].rounds, pricing.cost_scale[0]

    unmeasured = cost_scale.average == 0.0
    cost_scale.average = _clipped_mean(cost_scale.average, cost_reach, rounds)
    cost_unit = unit(cost_scale.average)
    for k in range(len(prices)):
        if unmeasured:
            pricing.queues[k] *= cost_unit
        scale, size = pricing.scales[k], abs(current.excess[k])
        scale.reach = _clipped_mean(scale.reach, max(reach(limits, k, widths), size), rounds)
        scale.excess += (size - scale.excess) / rounds
        scale.drift += (current.excess[k] - scale.drift) * 2.0 / (rounds + 1)
        pricing.weights[k] = 1.0 / unit(scale.reach)
    overlaps(limits, pricing.weights, widths, pricing.sums, pricing.overlap)

    left = rounds_to_settle(current)
    cruising = _CRUISING_RATE / math.sqrt(rounds)
    rate = min(FASTEST_RATE, max(cruising, _HURRIED_ROUNDS / min(rounds, left)))
    for k in range(len(prices)):
        scale, weight, exact = pricing.scales[k], pricing.weights[k], ledger.rules[k].exact
        debt = current.debt[k]
        typical = scale.excess if scale.excess > _NO_SCALE else unit(scale.reach)
        # An excess that keeps one sign means that the price is stuck far from where it should be.
        unstuck = cruising / (weight * typical)
        unsticking = unstuck * (debt / (rounds * typical)) ** 2
        # Limits that pull against each other miss by little in a round, but go on missing.
        miss = (scale.drift + debt / left) / typical
        urgent = min(FASTEST_RATE, unstuck * (2.0 * miss) ** 2) if miss > 0.0 or exact else 0.0
        gain = max(rate, unsticking, urgent) * cost_unit * weight / max(1.0, pricing.overlap[k])
        repayment = debt / left + (backlog_push(current, k, typical) if ledger.rules[k].per_round else 0.0)
        change = gain * (weight * (current.excess[k] + repayment))
        lead = change if pricing.anticipates else 0.0
        queue = pricing.queues[k] + change
        pricing.queues[k] = queue if exact else max(queue, -lead)
        prices[k] = pricing.queues[k] + lead
    return rate
