"""A stock's supply curve: what a round has lately added to its balance, on average, at each price.

It stands for the rounds beyond the window. Its prices lie close together around the stock's own, and ever
further apart away from it, so that a spike is covered too.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.core.quadratic import clamp
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.numerics.symmetric import copy
from tightrope.persistence.parts import require, stored

NODES = 65
_STEP, _SPREAD = 0.3, 0.05
"""The n-th price from the middle is sinh(n * step) spreads from it. A spread is this share of a usual price."""
_PRICE_MEMORY = 100


class Market:
    age: int
    price: float
    """The stock's mean price of late."""
    log_size: float
    """The mean logarithm of the size of its variables' break-even prices."""
    spread: float


def _check(supply: "Supply") -> None:
    require(all(0 <= market.age < 2**62 for market in supply.markets), "supply curves")


@stored("supply", check=_check)
class Supply(NamedTuple):
    markets: Annotated[Records[Market], Kept("account")]
    prices: Annotated[Floats, Kept("account")]
    flows: Annotated[Floats, Kept("account")]
    scratch: Floats


def new_supply(accounts: int) -> Supply:
    prices, flows = np.zeros((2, accounts, NODES))
    return Supply(records(Market, accounts), prices, flows, np.zeros((2, NODES)))


@inlined
def node_below(prices: Floats, price: float) -> int:
    """The last node under `price`, but never the last of all."""
    low, high = 0, NODES - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if prices[middle] < price else (low, middle)
    return low


@kernel
def flow_at(prices: Floats, flows: Floats, price: float, side: float) -> float:
    """Interpolated; or with a `side` of -1 or 1, at the nearest node below or above."""
    node = node_below(prices, price)
    if side > 0.0:
        return float(flows[min(node + (2 if prices[node + 1] <= price else 1), NODES - 1)])
    share = (
        clamp((price - prices[node]) / (prices[node + 1] - prices[node]), 0.0, 1.0) if side == 0.0 else 0.0
    )
    return float(flows[node] + share * (flows[node + 1] - flows[node]))


@kernel
def follow_price(supply: Supply, k: int, price: float, size: float) -> None:
    """Count a round at `price`, whose variables broke even at about `size`. Move the nodes if they lag."""
    market, prices, flows = supply.markets[k], supply.prices[k], supply.flows[k]
    market.age += 1
    weight = 1.0 / min(market.age, _PRICE_MEMORY)
    if 0.0 < size < math.inf:
        market.log_size += (weight if market.log_size != 0.0 else 1.0) * (math.log(size) - market.log_size)
    usual = math.exp(market.log_size)
    reach = 2.0 * (usual + abs(market.price))
    market.price += weight * clamp(price - market.price, -reach, reach)
    spread = _SPREAD * max(usual, 0.5 * abs(market.price))
    if 0.5 * spread < market.spread < 2.0 * spread and abs(market.price - prices[NODES // 2]) < 2.0 * spread:
        return
    old_prices, old_flows, market.spread = supply.scratch[0], supply.scratch[1], spread
    copy(old_prices, prices)
    copy(old_flows, flows)
    for node in range(NODES):
        prices[node] = market.price + spread * math.sinh(_STEP * (node - NODES // 2))
        flows[node] = flow_at(old_prices, old_flows, prices[node], 0.0)
