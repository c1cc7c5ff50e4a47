"""The part of `auto` that looks ahead, for problems with stocks, deadlines, periods or start-up costs.

The planner calls these operations at fixed points of its round. For any other problem they do nothing.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_curvature, cost_gradient
from tightrope.allocate.core.quadratic import clamp
from tightrope.allocate.forecasting import outlook
from tightrope.allocate.forecasting.outlook import Outlook
from tightrope.allocate.planning import levels, stocks, supply, window
from tightrope.allocate.planning.levels import Levels, Stack
from tightrope.allocate.planning.roles import Roles
from tightrope.allocate.planning.stocks import Plans
from tightrope.allocate.planning.supply import NODES, Supply
from tightrope.allocate.planning.window import Window, entries_of, gain_at
from tightrope.allocate.step.ahead import most_leads
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.allocate.step.reserves import work_out
from tightrope.jit.binding import unload
from tightrope.jit.kernels import inlined, kernel, operation
from tightrope.jit.state import Floats, Ints, Kept
from tightrope.ledger.stocks import rounds_after
from tightrope.numerics.symmetric import copy
from tightrope.persistence.parts import stored

_FEWEST_LEADS, _TWO_CYCLES_UP_TO = 48, 96
_ERROR_MEMORY, _SUPPLY_MEMORY = 200, 336
_MARGIN = 2.5
"""In mean errors of the demand: how far from its ends a stock is kept when the row comes after."""


class NoLookAhead(NamedTuple):
    unused: int = 0


@stored("look_ahead")
class LookAhead(NamedTuple):
    errors: Annotated[Floats, Kept("account")]
    """The mean size of the error in each allowance's forecast; 0 if the row is known before."""
    usual: Annotated[Floats, Kept("variable")]
    """The mean allocation of late."""
    outlook: Outlook
    supply: Supply
    levels: Levels
    window: Window
    plans: Plans
    allowance_cells: Ints
    counts: Ints
    """The leads in the window, and how many of them have a value from the user."""
    cells: Floats
    bounds: Floats
    gradient: Floats
    curvature: Floats
    known_before: bool


def new_look_ahead(model: Model, roles: Roles, longest_season: int) -> LookAhead:
    leads, accounts, variables = most_leads(model), model.account_count, model.variable_count
    _, positions, cells = model.functions.bound.sources.T
    cell_at = np.full(model.functions.bound.values.size, -1)
    cell_at[positions] = cells
    view = window.new_window(model, leads, roles.is_priced | roles.follows, roles.tight, roles.owners)
    return LookAhead(
        errors=np.zeros(accounts),
        usual=np.zeros(variables),
        outlook=outlook.new_outlook(model.row.width, longest_season),
        supply=supply.new_supply(accounts),
        levels=levels.new_levels(roles.stacks, variables, leads),
        window=view,
        plans=stocks.new_plans(model, view, roles.stocks),
        allowance_cells=cell_at[model.places.allowances : model.places.usage].copy(),
        counts=np.zeros(2, np.int64),
        cells=np.zeros(model.row.width),
        bounds=np.zeros((2, variables)),
        gradient=np.zeros(variables),
        curvature=np.zeros(variables),
        known_before=model.problem.known == "before",
    )


@operation
def look(ahead: Any, current: Round, prices: Floats) -> None:
    """Lay out the window from the open round's row. In `prices`, replace those that are this round's own."""


@operation
def plan_stocks(ahead: Any, current: Round, prices: Floats) -> None:
    """Replace the planned stocks' variables in the allocation, and their `prices`, given the others."""


@operation
def pin_levels(ahead: Any, current: Round, prices: Floats) -> bool:
    """Choose the stacked variables, and close their bounds on that until `unpin_levels`. Returns whether any are."""
    return False


@operation
def unpin_levels(ahead: Any, current: Round) -> None:
    """Give them their own bounds again."""


@operation
def learn_round(ahead: Any, current: Round, forecast: Floats, prices: Floats) -> None:
    """From the true row, which is loaded, `auto`'s own forecast of it, and the prices that it was planned at."""


@operation
def keep_prices(ahead: Any, planned: Floats, prices: Floats) -> None:
    """The prices that the window sets are those of its latest plan."""


@operation
def restart(ahead: Any) -> None:
    """Forget the rows so far, of which the first has turned out to be wild."""


@operation
def learn_row(ahead: Any, current: Round, tamed: Floats, is_wild: bool, season: int) -> None:
    """The forecasts learn from the row that is loaded, spikes and all; or, if that is wild, from it `tamed`."""


@inlined
def _count_leads(ahead: LookAhead, current: Round) -> None:
    """Two cycles, or one long one; and at least as far as is known, or as any deadline."""
    length, given, left = ahead.outlook.fit[0].length, 0, rounds_after(current.ledger)
    for count in current.ahead.counts:
        given = max(given, count - (0 if ahead.known_before else 1))
    leads = max(_FEWEST_LEADS, min(2 * length, max(length, _TWO_CYCLES_UP_TO)), given)
    for k in current.reserves.accounts:
        leads = max(leads, current.reserves.spans[k].last_lead)
    leads = min(leads, ahead.window.rows.shape[1], left if left >= 0 else leads)
    needed = given
    for stock in ahead.plans.stocks:
        stock.leads = leads
        if not current.ledger.rules[stock.account].per_round:
            rest = int(current.rounds_left[stock.account]) - 1
            # Far from a period's end, the supply curve says as much as a forecast would.
            stock.leads = min(leads, rest, leads if rest <= leads or stock.is_linear else given)
        needed = max(needed, stock.leads)
    for stack in ahead.levels.stacks:
        needed = leads if stack.account < 0 else needed
    ahead.counts[0], ahead.counts[1] = min(needed, leads), min(given, leads)


@look.register(LookAhead)
def _look(ahead: LookAhead, current: Round, prices: Floats) -> None:
    unload(current.functions.bound, ahead.cells)
    if not ahead.known_before:
        limits, ledger = current.functions.limits, current.ledger
        work_out(current.reserves, ledger, limits, current.domain, current.dues, current.rounds_left)
    _count_leads(ahead, current)
    view, plans, leads = ahead.window, ahead.plans, ahead.counts[0]
    window.take_open_round(view, current)
    if leads:
        window.expect(view, ahead.outlook, current, ahead.cells, leads, 0 if ahead.known_before else 1)
    for k in view.tight:
        prices[k] = 0.0
    window.set_prices(view, current, prices, 0, leads)
    window.clear_tight_accounts(view, current, leads)
    for k in view.tight:
        prices[k] = view.prices[0, k]
    for s in range(len(plans.stocks)):
        stock = plans.stocks[s]
        for h in range(1, 1 + (stock.leads if stock.is_linear else 0)):
            stocks.set_offers(plans, view, current, s, h, ahead.usual)
        stocks.set_range(plans, view, ahead.supply, current, s, _MARGIN * ahead.errors[stock.account])


@kernel
def _take_open_round(ahead: LookAhead, current: Round, prices: Floats) -> None:
    window.take_open_round(ahead.window, current)
    window.set_prices(ahead.window, current, prices, 0, 0)


@plan_stocks.register(LookAhead)
def _plan_stocks(ahead: LookAhead, current: Round, prices: Floats) -> None:
    _take_open_round(ahead, current, prices)
    for s in range(len(ahead.plans.stocks)):
        k, mirror = ahead.plans.stocks[s].account, ahead.plans.stocks[s].mirror
        stocks.set_offers(ahead.plans, ahead.window, current, s, 0, current.allocation)
        last = _price_of(ahead, s, prices)
        prices[k] = price = stocks.plan(ahead.plans, ahead.window, ahead.supply, current, s, last)
        if mirror >= 0:
            prices[k], prices[mirror] = max(price, 0.0), max(-price, 0.0)


@inlined
def _price_of(ahead: LookAhead, s: int, prices: Floats) -> float:
    stock = ahead.plans.stocks[s]
    return float(prices[stock.account] - (prices[stock.mirror] if stock.mirror >= 0 else 0.0))


@kernel
def _charge_stock(ahead: LookAhead, current: Round, i: int, prices: Floats, leads: int) -> float:
    """Add to a variable's slopes the price of the stock that owns it. Returns what a unit adds to that stock now."""
    view, limits, s = ahead.window, current.functions.limits, ahead.window.owners[i]
    if s >= 0:
        k = ahead.plans.stocks[s].account
        first, last = entries_of(limits, k)
        for entry in range(first, last):
            if limits.variables[entry] == i:
                for h in range(leads + 1):
                    view.slopes[h, i] -= (_price_of(ahead, s, prices) - view.prices[h, k]) * gain_at(
                        view, limits, h, k, entry
                    )
                return gain_at(view, limits, 0, k, entry)
    return 0.0


@inlined
def _within_stock(ahead: LookAhead, current: Round, i: int, gain: float, amount: float) -> float:
    """The nearest amount that takes its stock no further out of range than the plan does."""
    s, limits = ahead.window.owners[i], current.functions.limits
    k, planned = ahead.plans.stocks[s].account, current.allocation[i]
    first, last = entries_of(limits, k)
    level = current.reserves.spans[k].idle
    for entry in range(first, last):
        level += gain_at(ahead.window, limits, 0, k, entry) * current.allocation[limits.variables[entry]]
    lowest, highest = min(ahead.plans.floors[s, 0] - level, 0.0), max(ahead.plans.tops[s, 0] - level, 0.0)
    highest = highest if ahead.plans.stocks[s].least_price < 0.0 else math.inf
    return float(planned + clamp(gain * (amount - planned), lowest, highest) / gain)


@inlined
def _error_of(ahead: LookAhead, stack: Stack) -> float:
    return float(ahead.errors[stack.account]) if stack.account >= 0 else 0.0


@pin_levels.register(LookAhead)
def _pin_levels(ahead: LookAhead, current: Round, prices: Floats) -> bool:
    domain, stacks = current.domain, ahead.levels.stacks
    copy(ahead.bounds[0], domain.lower)
    copy(ahead.bounds[1], domain.upper)
    for stack in stacks:
        if ahead.window.owners[stack.variable] < 0:
            current.allocation[stack.variable] = current.previous[stack.variable]
    for stack in stacks:
        # A forecast of a demand was found to add nothing to the evidence. One of prices does.
        i, leads = stack.variable, ahead.counts[0 if stack.account < 0 else 1]
        gain = _charge_stock(ahead, current, i, prices, leads)
        amount = levels.choose_level(
            ahead.levels, ahead.window, current, stack, leads, _error_of(ahead, stack)
        )
        if gain != 0.0:
            amount = clamp(_within_stock(ahead, current, i, gain, amount), domain.lower[i], domain.upper[i])
        current.allocation[i] = domain.lower[i] = domain.upper[i] = amount
    return len(stacks) > 0


@unpin_levels.register(LookAhead)
def _unpin_levels(ahead: LookAhead, current: Round) -> None:
    copy(current.domain.lower, ahead.bounds[0])
    copy(current.domain.upper, ahead.bounds[1])


@kernel
def _learn_supply(ahead: LookAhead, current: Round, s: int, price: float) -> None:
    view, plans, limits = ahead.window, ahead.plans, current.functions.limits
    k, cost, gained = plans.stocks[s].account, 0.0, 0.0
    stocks.set_offers(plans, view, current, s, 0, current.allocation)
    first, last = entries_of(limits, k)
    for entry in range(first, last):
        i = limits.variables[entry]
        gain, width = gain_at(view, limits, 0, k, entry), current.domain.widths[i] * (view.owners[i] == s)
        priced_usage = view.slopes[0, i] - view.values[0, i] + view.prices[0, k] * gain
        cost += max(abs(ahead.gradient[i] + priced_usage), ahead.curvature[i] * width / 8.0) * width
        gained += abs(gain) * width
    supply.follow_price(ahead.supply, k, price, cost / gained)
    prices, flows = ahead.supply.prices[k], ahead.supply.flows[k]
    weight = 1.0 / min(ahead.supply.markets[k].age, max(_SUPPLY_MEMORY, 2 * ahead.outlook.fit[0].length))
    for node in range(NODES):
        flows[node] += weight * (stocks.flow(plans, view, current, s, 0, prices[node]) - flows[node])


@learn_round.register(LookAhead)
def _learn_round(ahead: LookAhead, current: Round, forecast: Floats, prices: Floats) -> None:
    age = ahead.outlook.fit[0].age
    for k in range(0 if ahead.known_before or age == 0 else len(ahead.errors)):
        cell = ahead.allowance_cells[k]
        if cell >= 0 and current.ledger.rules[k].per_round:
            expected = forecast[cell] if math.isnan(current.foreseen[cell]) else current.foreseen[cell]
            error = abs(current.functions.limits.allowances[k] - expected)
            ahead.errors[k] += (error - ahead.errors[k]) / min(age, _ERROR_MEMORY)
    _take_open_round(ahead, current, prices)
    for i in range(len(ahead.usual)):
        ahead.usual[i] += (current.allocation[i] - ahead.usual[i]) / min(age + 1, _SUPPLY_MEMORY)
    cost_gradient(current.functions, current.domain.centre, ahead.gradient)
    cost_curvature(current.functions, current.domain.centre, ahead.curvature)
    for s in range(len(ahead.plans.stocks)):
        _learn_supply(ahead, current, s, _price_of(ahead, s, prices))
    for stack in ahead.levels.stacks:
        _charge_stock(ahead, current, stack.variable, prices, 0)
        levels.learn_levels(ahead.levels, ahead.window, current, stack)


@learn_row.register(LookAhead)
def _learn_row(ahead: LookAhead, current: Round, tamed: Floats, is_wild: bool, season: int) -> None:
    unload(current.functions.bound, ahead.cells)
    outlook.learn(ahead.outlook, tamed if is_wild else ahead.cells, season, current.ledger.clock[0].rounds)


@keep_prices.register(LookAhead)
def _keep_prices(ahead: LookAhead, planned: Floats, prices: Floats) -> None:
    for k in ahead.window.tight:
        prices[k] = planned[k]
    for stock in ahead.plans.stocks:
        prices[stock.account] = planned[stock.account]
        if stock.mirror >= 0:
            prices[stock.mirror] = planned[stock.mirror]


@restart.register(LookAhead)
def _restart(ahead: LookAhead) -> None:
    ahead.outlook.fit[0].age = ahead.outlook.fit[0].learned = 0
    for k in range(len(ahead.errors)):
        market = ahead.supply.markets[k]
        market.age, market.price, market.log_size, market.spread, ahead.errors[k] = 0, 0.0, 0.0, 0.0, 0.0
