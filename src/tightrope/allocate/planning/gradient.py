"""`auto`'s rule for functions that have no numbers to forecast, such as Python callables.

Prices follow `queues`. When the row comes after the decision, the allocation takes
VQB's proximal step on cost plus priced usage, with a step that grows while successive moves agree. When
the row comes before, the allocation minimises that sum outright (drift-plus-penalty).
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_curvature, cost_gradient, minimise, step
from tightrope.allocate.planning.queues import Pricing, new_pricing, reprice, unit
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.jit.kernels import vectorised
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.numerics.symmetric import copy
from tightrope.persistence.parts import stored

_FIRST_STRIDE = 0.1
_SHORTEST_STRIDE = 0.01
_STRIDE_GROWTH = 0.1


class Stride:
    length: float
    last_move: float


@stored("policy")
class AutoAfter(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    pricing: Pricing
    planned: Annotated[Floats, Kept("variable")]
    move: Annotated[Floats, Kept("variable")]
    """The last move, in widths."""
    stride: Annotated[Records[Stride], Kept()]
    slope: Floats
    steps: Floats


@stored("policy")
class AutoBefore(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    pricing: Pricing
    slope: Floats


def new_gradient_rule(model: Model, start: Floats) -> AutoAfter | AutoBefore:
    after, count = model.problem.known == "after", model.variable_count
    prices, pricing = np.zeros(model.account_count), new_pricing(model, after)
    if after:
        stride = records(Stride, length=_FIRST_STRIDE)
        return AutoAfter(prices, pricing, start, np.zeros(count), stride, np.zeros(count), np.zeros(count))
    return AutoBefore(prices, pricing, np.zeros(count))


@vectorised
def _cost_reach(functions: Any, point: Floats, widths: Floats, slope: Floats) -> float:
    """The length of the cost's gradient in widths. The gradient is left in `slope`."""
    cost_gradient(functions, point, slope)
    total = 0.0
    for i in range(len(slope)):
        total += (slope[i] * widths[i]) ** 2
    return math.sqrt(total)


@vectorised
def _note_move(move: Floats, origin: Floats, target: Floats, widths: Floats) -> tuple[float, float]:
    """Replace the last move. Returns the new one's length, and its product with the last."""
    square = agreement = 0.0
    for i in range(len(move)):
        share = (target[i] - origin[i]) / (widths[i] if widths[i] > 0.0 else 1.0)
        square += share * share
        agreement += share * move[i]
        move[i] = share
    return math.sqrt(square), agreement


@choose.register(AutoAfter)
def _choose_after(policy: AutoAfter, current: Round) -> None:
    copy(current.allocation, policy.planned)


@update.register(AutoAfter)
def _update_after(policy: AutoAfter, current: Round) -> None:
    played, widths, stride = current.allocation, current.domain.widths, policy.stride[0]
    cost_reach = _cost_reach(current.functions, played, widths, policy.slope)
    rate = reprice(policy.pricing, current, cost_reach, policy.prices)
    cost_curvature(current.functions, played, policy.steps)
    length = stride.length / unit(policy.pricing.cost_scale[0].average)
    bend = current.functions.bends[-1]
    for k in range(len(policy.prices)):
        bend += policy.prices[k] * current.functions.bends[k]
    for i in range(len(widths)):
        # While moves agree the stride keeps growing, and a step past the bottom of a quadratic cost
        # would throw a settled allocation about in bursts.
        free = length * widths[i] * widths[i]
        policy.steps[i] = free / max(1.0, (policy.steps[i] + bend) * free)
    step(current.functions, current.domain, played, policy.slope, policy.prices, policy.steps, policy.planned)

    moved, agreement = _note_move(policy.move, played, policy.planned, widths)
    if moved * stride.last_move > 1e-24:
        stride.length *= math.exp(_STRIDE_GROWTH * agreement / (moved * stride.last_move))
    shortest = _SHORTEST_STRIDE / math.sqrt(current.ledger.clock[0].rounds)
    stride.length = min(max(stride.length, shortest), 0.5 / rate)
    stride.last_move = moved


@choose.register(AutoBefore)
def _choose_before(policy: AutoBefore, current: Round) -> None:
    minimise(current.functions, current.domain, 1.0, policy.prices, current.allocation)


@update.register(AutoBefore)
def _update_before(policy: AutoBefore, current: Round) -> None:
    functions, domain = current.functions, current.domain
    # At an unconstrained minimum the gradient is 0, and says nothing of the cost's scale.
    cost_reach = max(
        _cost_reach(functions, current.allocation, domain.widths, policy.slope),
        _cost_reach(functions, domain.centre, domain.widths, policy.slope),
    )
    reprice(policy.pricing, current, cost_reach, policy.prices)
