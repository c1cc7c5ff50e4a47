"""Plans a stock over the window, with no solver.

At a price L for a unit of the stock, each round would add a known amount to it. So the balance that is worth
holding after lead h - 1 follows from that after lead h, as a running sum that is clipped to the stock's range:

    S[h - 1](L) = clip(S[h](L) - flow[h](L), floor[h - 1], top[h - 1])

The open round is played at the L at which it ends on S[0](L). That solves the convex programme over the window
exactly. With linear costs, only the open round's break-even prices need be tried.
"""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.functions import AffineLimits, usage_at
from tightrope.allocate.core.operations import minimise
from tightrope.allocate.core.quadratic import clamp
from tightrope.allocate.planning.offers import Offers, lay_out, new_offers
from tightrope.allocate.planning.supply import NODES, Supply, flow_at, node_below
from tightrope.allocate.planning.window import Window, demand_at, entries_of, gain_at
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Records, column
from tightrope.ledger.stocks import rounds_after
from tightrope.numerics.roots import narrowed, trial
from tightrope.numerics.symmetric import copy
from tightrope.problem.constraints import LONGEST_DUE

_TIE = 1e-9
"""Break-even prices within this share of each other are the same."""
_ACCURACY, _MOST_TRIALS, _MOST_WIDENINGS = 1e-4, 40, 30
_FURTHEST = 1e6
"""In usual prices: where the search ends if the range is out of reach."""
_ALL_DECAYED = 1e-6


class Stock:
    account: int
    mirror: int
    """The account that states its top, or -1."""
    is_linear: bool
    first_offer: int
    last_offer: int
    least_price: float
    most_price: float
    kept: float
    """The share that does not decay in a round."""
    leads: int
    beyond: float
    """So many rounds after the window, it should stand at `rest`."""
    rest: float
    is_final: bool
    """Does the run, or the stock's period, end in the window?"""


class Plans(NamedTuple):
    stocks: Records[Stock]
    floors: Floats
    tops: Floats
    least_flows: Floats
    """By stock and lead. The flow is the least while the price is below every break-even."""
    offers: Offers
    order: Ints
    taken: Floats
    """By offer: the open round's, by rising break-even; and the share of each that is taken."""
    falling_due: Floats
    prices: Floats
    points: Floats


def new_plans(model: Model, window: Window, stocks: Records[Stock]) -> Plans:
    leads, accounts = len(window.values), column(stocks, "account")
    floors, tops, least_flows = np.zeros((3, len(stocks), leads))
    offers, entries = new_offers(model, window, accounts), model.functions.limits.starts
    column(stocks, "first_offer")[:] = offers.starts[entries[accounts]]
    column(stocks, "last_offer")[:] = offers.starts[entries[accounts + 1]]
    order, taken = np.arange(offers.starts[-1]), np.zeros(offers.starts[-1])
    scratch = np.zeros(leads), np.zeros(model.account_count), np.zeros((3, model.variable_count))
    return Plans(stocks, floors, tops, least_flows, offers, order, taken, *scratch)


@inlined
def set_offers(plans: Plans, window: Window, current: Round, s: int, h: int, given: Floats) -> None:
    k, limits = plans.stocks[s].account, current.functions.limits
    plans.least_flows[s, h] = lay_out(plans.offers, window, current.ledger, limits, s, k, h, given)


@kernel
def _lower_by_deadlines(plans: Plans, window: Window, current: Round, s: int) -> None:
    stock, falling_due, left = plans.stocks[s], plans.falling_due, rounds_after(current.ledger)
    k = stock.account
    span = current.reserves.spans[k]
    floor = span.floor
    for h in range(1, stock.leads + 1):
        falling_due[h] = current.reserves.falling_due[k, h] if h <= span.last_lead else 0.0
    for h in range(1, stock.leads + 1):
        demand = demand_at(window, current.ledger, h, k)
        deadline = h + int(clamp(window.values[h, window.places.dues + k] + 0.5, 0.0, LONGEST_DUE))
        deadline = min(deadline, left) if left >= 0 else deadline
        if deadline <= stock.leads:
            falling_due[deadline] += demand
        floor += falling_due[h] - demand
        plans.floors[s, h] = max(floor, span.standing_floor)


@kernel
def set_range(plans: Plans, window: Window, supply: Supply, current: Round, s: int, margin: float) -> None:
    """Set the floors and tops, and what lies beyond the window. `margin` is kept from each end, for errors."""
    stock, ledger, floors, tops = plans.stocks[s], current.ledger, plans.floors[s], plans.tops[s]
    k, leads = stock.account, stock.leads
    rule, span, left = ledger.rules[k], current.reserves.spans[k], rounds_after(ledger)
    top = rule.carry if rule.per_round else math.inf
    if stock.mirror >= 0:
        top = ledger.accounts[k].balance + ledger.accounts[stock.mirror].balance
        top += ledger.rules[stock.mirror].overdraft
    for h in range(1, leads + 1):
        floors[h], tops[h] = span.standing_floor, min(span.standing_top, top)
    floors[0], tops[0] = max(span.safe_floor, span.settling_floor), min(span.safe_top, top)
    if rule.has_deadlines:
        _lower_by_deadlines(plans, window, current, s)
    stock.rest, stock.beyond = 0.0, current.rounds_left[k] - 1.0 - leads
    stock.is_final = leads == left if rule.per_round else stock.beyond <= 0.0
    if stock.is_final:
        floors[leads], stock.beyond = max(floors[leads], 0.0), 0.0
        tops[leads] -= ledger.rules[stock.mirror].overdraft if stock.mirror >= 0 else 0.0
    elif rule.per_round:
        flows, after = supply.flows[k], float(left - leads if left >= 0 else ledger.clock[0].rounds + leads)
        pace = max(min(flows[NODES - 1], -flows[0]), 0.1 * (flows[NODES - 1] - flows[0]))
        furthest = 2.0 * leads * pace
        middle = (floors[leads] + min(tops[leads], floors[leads] + 2.0 * furthest)) / 2.0
        middle = (floors[leads] + tops[leads]) / 2.0 if tops[leads] < math.inf else middle
        crossing = (tops[leads] - floors[leads]) / pace if pace > 0.0 else 0.0
        stock.beyond = min(crossing, after)
        if stock.beyond > 0.0:
            share = min((after - stock.beyond) / stock.beyond, 1.0) if left >= 0 else 1.0
            stock.rest = share * clamp(middle, -furthest, furthest)
        else:
            stock.rest = middle
    for h in range(leads + 1):
        kept = min(margin, max(tops[h] - floors[h], 0.0) / 2.0)
        floors[h] += kept
        tops[h] = max(tops[h] - (kept if rule.capacity < math.inf else 0.0), floors[h])


@kernel
def _curved_flow(plans: Plans, window: Window, current: Round, s: int, h: int, price: float) -> float:
    """The round's best allocation at this price is left in the first of `points`."""
    k, functions, domain = plans.stocks[s].account, current.functions, current.domain
    copy(functions.bound.values[0], window.values[h])
    for i in current.bounds.variables:
        domain.lower[i], domain.upper[i] = window.lower[h, i], window.upper[h, i]
    copy(plans.prices, window.prices[h])
    plans.prices[k] = price
    minimise(functions, domain, 1.0, plans.prices, plans.points[0])
    usage = usage_at(functions.limits, k, plans.points[0])
    return float(-functions.limits.signs[k] * usage - demand_at(window, current.ledger, h, k))


@inlined
def flow(plans: Plans, window: Window, current: Round, s: int, h: int, price: float) -> float:
    """What lead h would add to the stock at a price. With curved costs, it leaves that lead's numbers loaded."""
    stock = plans.stocks[s]
    if not stock.is_linear:
        return _curved_flow(plans, window, current, s, h, price)
    total = float(plans.least_flows[s, h])
    offers = plans.offers
    for offer in range(stock.first_offer, stock.last_offer):
        total += offers.sizes[h, offer] if offers.break_evens[h, offer] <= price else 0.0
    return total


@kernel
def _worth_holding(
    plans: Plans, window: Window, supply: Supply, current: Round, s: int, price: float, side: float
) -> float:
    """S[0], a hair to one `side` of the price. The clips are taken forwards, and stop once they leave one value."""
    stock, floors, tops = plans.stocks[s], plans.floors[s], plans.tops[s]
    if price < stock.least_price:
        return math.inf
    if price > stock.most_price:
        return -math.inf
    k, low, high, gained, growth = stock.account, floors[0], tops[0], 0.0, 1.0
    nudged = price + side * _TIE * abs(price) + side * 1e-300
    for h in range(1, stock.leads + 1):
        if low >= high or stock.kept < _ALL_DECAYED * growth:
            return float(high if price < 0.0 and low < high else low)
        growth /= stock.kept
        gained += flow(plans, window, current, s, h, nudged * growth) * growth
        low, high = clamp(floors[h] * growth - gained, low, high), clamp(tops[h] * growth - gained, low, high)
    if stock.is_final:
        return float(high if price < 0.0 else low)
    if supply.markets[k].age:
        later = flow_at(supply.prices[k], supply.flows[k], price * growth, side)
    else:
        later = flow(plans, window, current, s, 0, nudged * growth)
    return clamp((stock.rest - stock.beyond * later) * growth - gained, low, high)


@inlined
def _sort(order: Ints, first: int, last: int, keys: Floats) -> None:
    """By insertion, since the last round's order is nearly right."""
    for at in range(first + 1, last):
        offer, place = order[at], at
        while place > first and (keys[order[place - 1]], order[place - 1]) > (keys[offer], offer):
            order[place] = order[place - 1]
            place -= 1
        order[place] = offer


@kernel
def _plan_linear(plans: Plans, window: Window, supply: Supply, current: Round, s: int) -> float:
    stock, limits, order = plans.stocks[s], current.functions.limits, plans.order
    k, sizes, break_evens = stock.account, plans.offers.sizes[0], plans.offers.break_evens[0]
    first, last = stock.first_offer, stock.last_offer
    _sort(order, first, last, break_evens)
    start = current.reserves.spans[k].idle + demand_at(window, current.ledger, 0, k)
    least = start + plans.least_flows[s, 0]
    # Find the first offer that is not taken in full.
    marginal, above, level, wanted = first, last, least, 0.0
    while marginal < above:
        middle, reached = (marginal + above) // 2, level
        for at in range(marginal, middle + 1):
            reached += sizes[order[at]]
        worth = _worth_holding(plans, window, supply, current, s, break_evens[order[middle]], 1.0)
        if reached <= worth:
            marginal, level = middle + 1, reached
        else:
            above, wanted = middle, worth
    cheaper = break_evens[order[marginal - 1]] if marginal > first else -math.inf
    dearer, share = break_evens[order[marginal]] if marginal < last else math.inf, 0.0
    if marginal < last:
        # Rounds that tie with this one all do the same share, so that a flat price gets an even pace.
        most, size = _worth_holding(plans, window, supply, current, s, dearer, -1.0), sizes[order[marginal]]
        share = clamp((most - level) / (size + most - wanted), 0.0, 1.0) if wanted > -math.inf else 0.0
    for at in range(first, last):
        plans.taken[order[at]] = share if at == marginal else 1.0 * (at < marginal)
    _set_variables(plans, window, limits, k, current.allocation)
    if share > 0.0:
        return float(dearer)
    return _price_between(plans, window, supply, current, s, level, cheaper, dearer)


@kernel
def _set_variables(plans: Plans, window: Window, limits: AffineLimits, k: int, allocation: Floats) -> None:
    first, last = entries_of(limits, k)
    for entry in range(first, last):
        i, gain, taken, offered = limits.variables[entry], gain_at(window, limits, 0, k, entry), 0.0, 0.0
        for offer in range(plans.offers.starts[entry], plans.offers.starts[entry + 1]):
            taken += plans.taken[offer] * plans.offers.sizes[0, offer]
            offered += plans.offers.sizes[0, offer]
        if offered > 0.0:
            lower, upper = window.lower[0, i], window.upper[0, i]
            share = taken / offered if gain > 0.0 else 1.0 - taken / offered
            allocation[i] = upper if share == 1.0 else min(lower + share * (upper - lower), upper)


@kernel
def _price_between(
    plans: Plans,
    window: Window,
    supply: Supply,
    current: Round,
    s: int,
    level: float,
    low: float,
    high: float,
) -> float:
    """To the nearest node, the price at which `level` is worth holding. No choice in this round depends on it."""
    stock = plans.stocks[s]
    cheapest = dearest = 0.0
    for h in range(stock.leads + 1):
        for offer in range(stock.first_offer, stock.last_offer):
            price = plans.offers.break_evens[h, offer] if plans.offers.sizes[h, offer] > 0.0 else 0.0
            cheapest, dearest = min(cheapest, price), max(dearest, price)
    low, high = max(low, cheapest, stock.least_price), min(high, dearest, stock.most_price)
    prices = supply.prices[stock.account]
    below, above = node_below(prices, low), node_below(prices, high) + 1
    while above - below > 1:
        middle = (below + above) // 2
        if _worth_holding(plans, window, supply, current, s, prices[middle], 0.0) > level:
            below = middle
        else:
            above = middle
    price = low if prices[below] <= low else (prices[below] + prices[above]) / 2.0
    return clamp(clamp(price, low, high), stock.least_price, stock.most_price)


@kernel
def _lack(plans: Plans, window: Window, supply: Supply, current: Round, s: int, price: float) -> float:
    """How far below S[0] the open round would end at a price. It falls as the price rises."""
    k = plans.stocks[s].account
    worth = _worth_holding(plans, window, supply, current, s, price, 0.0)
    start = current.reserves.spans[k].idle + demand_at(window, current.ledger, 0, k)
    lack = worth - start - _curved_flow(plans, window, current, s, 0, price)
    copy(plans.points[1 if lack > 0.0 else 2], plans.points[0])
    return float(lack)


@kernel
def _plan_curved(plans: Plans, window: Window, supply: Supply, current: Round, s: int, price: float) -> float:
    """Search from the last price. Where the flow jumps, mix the allocations on the two sides."""
    stock = plans.stocks[s]
    span, spread = current.reserves.spans[stock.account], supply.markets[stock.account].spread
    enough, step = _ACCURACY * (span.rise - span.fall), 0.25 * spread
    if spread == 0.0:
        step = 1e-6
    furthest = _FURTHEST * math.exp(supply.markets[stock.account].log_size) if spread > 0.0 else math.inf
    least, most = max(stock.least_price, -furthest), min(stock.most_price, furthest)
    price = clamp(price, least, most)
    low, high, above, below = -math.inf, math.inf, 0.0, 0.0
    for _ in range(_MOST_WIDENINGS if spread == 0.0 else _MOST_WIDENINGS // 3):
        lack = _lack(plans, window, supply, current, s, price)
        low, above, high, below = (price, lack, high, below) if lack > 0.0 else (low, above, price, lack)
        further = clamp(price + (step if lack > 0.0 else -step), least, most)
        if high - low < math.inf or further == price or lack == 0.0:
            break
        price, step = further, 4.0 * step
    bracket = (low, above, high, below, 0.0)
    for count in range(_MOST_TRIALS if high - low < math.inf else 0):
        if min(above, -below) <= enough or bracket[2] - bracket[0] <= 1e-6 * (spread + abs(price)):
            break
        price = trial(bracket, count)
        lack = _lack(plans, window, supply, current, s, price)
        above, below = (lack, below) if lack > 0.0 else (above, lack)
        bracket = narrowed(bracket, price, lack)
    for i in range(len(window.owners)):
        if window.owners[i] == s:
            amount = plans.points[0, i]
            if high - low < math.inf:
                amount = plans.points[2, i] + below / (below - above) * (
                    plans.points[1, i] - plans.points[2, i]
                )
            current.allocation[i] = clamp(amount, current.domain.lower[i], current.domain.upper[i])
    return price


@inlined
def plan(plans: Plans, window: Window, supply: Supply, current: Round, s: int, price: float) -> float:
    """Set the stock's variables in the allocation, and return its price. `price` is the last round's."""
    if plans.stocks[s].is_linear:
        return _plan_linear(plans, window, supply, current, s)
    return _plan_curved(plans, window, supply, current, s, price)
