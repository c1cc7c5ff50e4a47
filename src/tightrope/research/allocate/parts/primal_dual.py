"""What a first-order policy keeps: its next allocation, and a queue for each inequality g <= 0."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.functions import usage_at
from tightrope.allocate.core.operations import add_prices, cost_gradient, excess_at, step, tangents_at
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, start_point
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept
from tightrope.numerics.symmetric import copy


class Core(NamedTuple):
    """Account k has the inequalities 2k and 2k + 1. The second is the other side of an exact target."""

    planned: Annotated[Floats, Kept("variable")]
    queues_by_account: Annotated[Floats, Kept("account")]
    queues: Floats
    """A flat view of `queues_by_account`."""
    sides: Floats
    """1, then -1 for an exact target and otherwise 0."""
    excess: Floats
    pressures: Floats
    slope: Floats
    steps: Floats
    no_prices: Floats


def new_core(model: Model, settings: dict[str, Any]) -> Core:
    accounts = model.account_count
    queues, (excess, pressures) = np.zeros((accounts, 2)), np.zeros((2, 2 * accounts))
    sides = np.column_stack([np.ones(accounts), np.where(model.exact, -1.0, 0.0)]).ravel()
    slope, steps = np.zeros((2, model.variable_count))
    start = start_point(model, settings.get("start"))
    return Core(start, queues, queues.ravel(), sides, excess, pressures, slope, steps, np.zeros(accounts))


def play_planned(policy: Any, current: Round) -> None:
    """`choose`, for a policy whose `update` leaves the next allocation in its core."""
    copy(current.allocation, policy.core.planned)


@inlined
def rounds_played(current: Round) -> int:
    return current.ledger.clock[0].rounds


@kernel
def measure(core: Core, functions: Any, point: Floats) -> None:
    """Set `excess` to g(point)."""
    for k in range(len(core.no_prices)):
        core.excess[2 * k] = excess_at(functions, k, point)
        core.excess[2 * k + 1] = core.sides[2 * k + 1] * core.excess[2 * k]


@kernel
def measure_ahead(core: Core, functions: Any, point: Floats, target: Floats) -> None:
    """Set `excess` to g(point) + J (target - point)."""
    tangents = tangents_at(functions, point)
    for k in range(len(core.no_prices)):
        change = tangents.signs[k] * (usage_at(tangents, k, target) - usage_at(tangents, k, point))
        core.excess[2 * k] = excess_at(functions, k, point) + change
        core.excess[2 * k + 1] = core.sides[2 * k + 1] * core.excess[2 * k]


@kernel
def ascend(core: Core, rate: float, leak: float) -> None:
    """queue <- [queue + rate (excess - leak queue)]+"""
    for j in range(len(core.queues)):
        core.queues[j] = max(core.queues[j] + rate * (core.excess[j] - leak * core.queues[j]), 0.0)


@kernel
def enqueue(core: Core, gamma: float, prices: Floats) -> None:
    """Yu and Neely's queue: with e = gamma excess, Q <- max(Q + e, -e). The prices are gamma (Q + e)."""
    for j in range(len(core.queues)):
        arrival = gamma * core.excess[j]
        core.queues[j] = max(core.queues[j] + arrival, -arrival)
        core.pressures[j] = core.queues[j] + arrival
    set_prices(core, gamma, core.pressures, prices)


@kernel
def set_prices(core: Core, scale: float, multipliers: Floats, prices: Floats) -> None:
    """A price per account, from a multiplier per inequality."""
    for k in range(len(prices)):
        prices[k] = scale * (multipliers[2 * k] + core.sides[2 * k + 1] * multipliers[2 * k + 1])


@kernel
def take_slope(core: Core, functions: Any, point: Floats, prices: Floats) -> None:
    """Set `slope` to the gradient of the cost plus the priced excess."""
    cost_gradient(functions, point, core.slope)
    add_prices(tangents_at(functions, point), prices, core.slope)


@inlined
def squared_length(vector: Floats) -> float:
    total = 0.0
    for value in vector:
        total += value * value
    return total


@kernel
def move(
    core: Core, functions: Any, domain: Any, origin: Floats, length: float, prices: Floats, out: Floats
) -> None:
    """Minimise slope . y + prices . g(y) + |y - origin|^2 / (2 length).

    With `no_prices` that is Proj(origin - length slope).
    """
    for i in range(len(core.steps)):
        core.steps[i] = length
    step(functions, domain, origin, core.slope, prices, core.steps, out)


@kernel
def descend(core: Core, current: Round, length: float, prices: Floats) -> None:
    """Plan the `move` from the allocation that was played."""
    move(core, current.functions, current.domain, current.allocation, length, prices, core.planned)


@kernel
def adaptive_length(core: Core, current: Round, squares: Floats) -> float:
    """AdaGrad's R / sqrt(2 S), once `slope` has been added to the sum of squares S. Any will do while S is 0."""
    squares[0] += squared_length(core.slope)
    length = current.domain.diameter / math.sqrt(2.0 * squares[0]) if squares[0] > 0.0 else 0.0
    return length if length > 0.0 else 1.0
