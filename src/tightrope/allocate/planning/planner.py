"""`auto`'s usual rule: minimise cost plus priced usage, on the row if it is known, or else on a forecast.

Where a problem has stocks or start-up costs, `look_ahead` then decides their variables, given the other prices.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.bounds import follow_bounds
from tightrope.allocate.core.functions import gross_usage_at
from tightrope.allocate.core.operations import excess_at, minimise_near
from tightrope.allocate.core.quadratic import clamp
from tightrope.allocate.forecasting import forecast, season
from tightrope.allocate.forecasting.forecast import Forecast
from tightrope.allocate.forecasting.season import Season
from tightrope.allocate.planning import look_ahead, response, targets
from tightrope.allocate.planning.ceilings import Ceilings, highest_price, measure_ceilings, new_ceilings
from tightrope.allocate.planning.look_ahead import NoLookAhead, new_look_ahead
from tightrope.allocate.planning.response import Response
from tightrope.allocate.planning.roles import roles_of
from tightrope.allocate.planning.targets import Targets
from tightrope.allocate.step.kinds import ties_rounds
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.jit.binding import load, unload
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Flags, Floats, Ints, Kept
from tightrope.ledger.stocks import decayed
from tightrope.numerics.symmetric import copy
from tightrope.persistence.parts import stored
from tightrope.problem.derived import accounts_of

_MOST_ACCOUNTS_TRIMMED = 8
"""Trimming searches each account's price in turn. With more accounts, prices and the hard guard do without it."""
_DEAREST, _DEAREST_IF_HARD = 20.0, 1e5
"""How many times its usual size a price may be trimmed to. A hard limit outbids the others."""
_BISECTIONS, _NOISE = 60, 1e-14


@stored("policy")
class Planner(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    planned_prices: Annotated[Floats, Kept("account")]
    """The prices after trimming, at which the open round was planned."""
    response: Response
    ceilings: Ceilings
    targets: Targets
    season: Season
    forecast: Forecast
    ahead: Any
    is_priced: Flags
    """By account. The others are stocks, whose prices come from their plans."""
    needs_prices: bool
    repay_share: float
    """The share of the time left over which a debt is repaid."""
    start: Floats
    trimming_order: Ints
    cells: Floats
    expected_row: Floats
    mean_row: Floats
    """Empty if usage and bounds are the same in every row."""
    other_plan: Floats
    """Empty without `ahead`."""
    by_account: Floats
    known_before: bool


def _mean_row_matters(model: Model) -> bool:
    return model.usage_varies or model.functions.curved_limits or len(model.bounds.variables) > 0


def new_planner(model: Model, start: Floats, stated_season: int | None) -> Planner:
    accounts, cells, before = model.account_count, model.row.width, model.problem.known == "before"
    cycle = season.new_season(stated_season, cells, accounts)
    constraints = [account.constraint for account in accounts_of(model.problem)]
    is_trimmed = accounts <= _MOST_ACCOUNTS_TRIMMED
    roles = roles_of(model, is_trimmed) if ties_rounds(model.problem) else None
    is_priced = np.ones(accounts, bool) if roles is None else roles.is_priced
    needs_prices = roles is None or roles.needs_prices
    trimmed = np.flatnonzero(is_priced & needs_prices & (is_priced.sum() <= _MOST_ACCOUNTS_TRIMMED))
    # Hard limits come last, so that they have the last word.
    order = sorted((k for k in trimmed if constraints[k].per == "round"), key=lambda k: constraints[k].hard)
    planner = Planner(
        prices=np.zeros(accounts),
        planned_prices=np.zeros(accounts),
        response=response.new_response(model.variable_count, accounts),
        ceilings=new_ceilings(model),
        targets=targets.new_targets(accounts, cycle.longest),
        season=cycle,
        forecast=forecast.new_forecast(cells, cycle.longest),
        ahead=NoLookAhead() if roles is None else new_look_ahead(model, roles, cycle.longest),
        is_priced=is_priced,
        needs_prices=needs_prices,
        repay_share=targets.REPAY_BESIDE_STOCKS if roles is not None and len(roles.stocks) else targets.REPAY,
        start=start,
        trimming_order=np.array(order, np.int64),
        cells=np.zeros(cells),
        expected_row=np.zeros(cells),
        mean_row=np.zeros(cells if _mean_row_matters(model) else 0),
        other_plan=np.zeros(0 if roles is None else model.variable_count),
        by_account=np.zeros(accounts),
        known_before=before,
    )
    planner.response.mean_allocation[:] = start
    return planner


@kernel
def _debt_after(policy: Planner, current: Round, k: int) -> float:
    """Plan at `planned_prices`, and return where that leaves account k, if k is not negative."""
    mean, pull = policy.response.mean_allocation, policy.response.pull
    minimise_near(current.functions, current.domain, mean, pull, policy.planned_prices, current.allocation)
    look_ahead.plan_stocks(policy.ahead, current, policy.planned_prices)
    return _debt_with(current, k) if k >= 0 else 0.0


@inlined
def _debt_with(current: Round, k: int) -> float:
    balance = current.ledger.accounts[k].balance
    kept = balance - decayed(current.ledger.rules[k], balance)
    return excess_at(current.functions, k, current.allocation) - kept


@kernel
def _trim(policy: Planner, current: Round, k: int) -> None:
    """Move one price just far enough that the balance stays in range, and nothing is done for nothing."""
    rule, prices, debt = current.ledger.rules[k], policy.planned_prices, _debt_with(current, k)
    most, price = targets.most_debt(policy.targets, current, k), prices[k]
    least = -most if rule.exact else -min(rule.carry, rule.capacity)
    size = abs(price) + policy.response.sensitivities[k].usual_price
    dearest = min((_DEAREST_IF_HARD if rule.hard else _DEAREST) * size, highest_price(policy.ceilings, k))
    is_two_sided = rule.exact or rule.capacity < math.inf
    if debt > most:
        goal, furthest, way = most, rule.penalty if rule.penalty > 0.0 else dearest, 1.0
    elif debt < least and (is_two_sided or price > 0.0):
        goal, furthest, way = least, -dearest if is_two_sided else 0.0, -1.0
    else:
        return
    # A limit that is out of reach, or at its very edge, must not be taken for a huge price.
    if (rule.hard or len(policy.other_plan) > 0) and furthest != 0.0 and rule.penalty == 0.0:
        prices[k] = furthest
        best = _debt_after(policy, current, k)
        best += way * _NOISE * gross_usage_at(current.functions.limits, k, current.allocation)
        goal = best if way * best > way * goal else goal
        furthest = price if way * debt <= way * goal else furthest
    low, high = (price, furthest) if way > 0.0 else (furthest, price)
    for _ in range(_BISECTIONS if low != high else 0):
        prices[k] = (low + high) / 2.0
        if _debt_after(policy, current, k) > goal:
            low = prices[k]
        else:
            high = prices[k]
    prices[k] = low
    deeper = _debt_after(policy, current, k) if len(policy.other_plan) else 0.0
    copy(policy.other_plan, current.allocation[: len(policy.other_plan)])
    prices[k] = high
    debt = _debt_after(policy, current, k)
    # A stock's plan jumps with the price. A mix of the two sides then meets the goal.
    for i in range(len(policy.other_plan) if debt < goal < deeper else 0):
        mixed = current.allocation[i] + (goal - debt) / (deeper - debt) * (
            policy.other_plan[i] - current.allocation[i]
        )
        current.allocation[i] = clamp(mixed, current.domain.lower[i], current.domain.upper[i])


@inlined
def _expect_row(policy: Planner, current: Round) -> None:
    if not policy.known_before:
        for cell in range(len(policy.expected_row)):
            foreseen = current.foreseen[cell]
            policy.expected_row[cell] = policy.forecast.next_row[cell] if math.isnan(foreseen) else foreseen
        load(current.functions.bound, policy.expected_row)


@choose.register(Planner)
def _choose(policy: Planner, current: Round) -> None:
    copy(policy.planned_prices, policy.prices)
    if policy.forecast.age[0] == 0 and not policy.known_before:
        copy(current.allocation, policy.start)
        return
    _expect_row(policy, current)
    look_ahead.look(policy.ahead, current, policy.planned_prices)
    _plan(policy, current)
    if look_ahead.pin_levels(policy.ahead, current, policy.planned_prices):
        _plan(policy, current)
        look_ahead.unpin_levels(policy.ahead, current)


@kernel
def _plan(policy: Planner, current: Round) -> None:
    _debt_after(policy, current, -1)
    for k in policy.trimming_order:
        _trim(policy, current, k)


@kernel
def _load_mean_bounds(policy: Planner, current: Round) -> None:
    """A round in which a variable has no room says nothing of how far it moves in the others."""
    load(current.functions.bound, policy.mean_row)
    follow_bounds(current.bounds, current.domain)
    load(current.functions.bound, policy.cells)


@inlined
def _absorb(policy: Planner, current: Round) -> None:
    """An allowance granted whole has a share that keeps changing, so its account learns its bare usage."""
    policy.response.age[0] += 1
    limits, excess, age = current.functions.limits, policy.by_account, policy.response.age[0]
    for k in range(len(excess)):
        share = 0.0 if current.ledger.rules[k].per_round else limits.signs[k] * limits.allowances[k]
        excess[k] = current.excess[k] + share
        surprise = excess[k] - policy.response.sensitivities[k].expected_excess
        targets.note(policy.targets, policy.season, current, k, surprise, age)
    if len(policy.mean_row):
        forecast.mean_with(policy.forecast, policy.cells, policy.mean_row)
    if len(current.bounds.variables):
        _load_mean_bounds(policy, current)
    if policy.forecast.age[0] > 0:
        _expect_row(policy, current)
    measured = response.absorb(policy.response, current, policy.planned_prices, excess, age)
    # A price's effect goes with the square of the usage, so one odd row must not stand for the run.
    if len(policy.mean_row):
        load(current.functions.bound, policy.mean_row)
    if measured:
        response.measure_sensitivities(policy.response, current)
        measure_ceilings(policy.ceilings, current)


@inlined
def _set_prices(policy: Planner, current: Round) -> None:
    ledger, wanted = current.ledger, policy.by_account
    waiting, any_hard = targets.work_waiting(current)
    for k in range(len(wanted)):
        if ledger.rules[k].per_round:
            wanted[k] = targets.wanted_excess(policy.targets, policy.season, current, k, policy.repay_share)
            wanted[k] = wanted[k] if policy.is_priced[k] else 0.0
        elif current.rounds_left[k] > 1.0:
            spare = targets.spare_rounds(current, k, waiting, any_hard)
            wanted[k] = ledger.accounts[k].balance / (current.rounds_left[k] - 1.0 + spare)
        else:
            wanted[k] = policy.response.sensitivities[k].mean_excess
    response.solve(policy.response, current, wanted, policy.response.age[0])
    for k in range(len(wanted)):
        highest = highest_price(policy.ceilings, k)
        price, sensitivity = (
            clamp(policy.response.base_prices[k], -highest, highest),
            policy.response.sensitivities[k],
        )
        policy.response.base_prices[k] = price
        if ledger.rules[k].per_round and sensitivity.response > 0.0:
            price += (
                targets.backlog_push(current, k, policy.targets.magnitudes[k].excess) / sensitivity.response
            )
        most = ledger.rules[k].penalty if ledger.rules[k].penalty > 0.0 else highest
        policy.prices[k] = clamp(price, -highest if ledger.rules[k].exact else 0.0, most)


@update.register(Planner)
def _update(policy: Planner, current: Round) -> None:
    rounds = current.ledger.clock[0].rounds
    unload(current.functions.bound, policy.cells)
    # A wild cost or coefficient has no entry by which it could be taken back. Any debt counts next round.
    is_wild = forecast.is_wild(policy.forecast, policy.cells)
    if not is_wild:
        look_ahead.learn_round(policy.ahead, current, policy.forecast.next_row, policy.planned_prices)
        if policy.needs_prices:
            _absorb(policy, current)
            _set_prices(policy, current)
        look_ahead.keep_prices(policy.ahead, policy.planned_prices, policy.prices)
    load(current.functions.bound, policy.cells)
    if forecast.learn(policy.forecast, policy.season, policy.cells, rounds):
        response.restart(policy.response)
        look_ahead.restart(policy.ahead)
        for k in range(len(policy.prices)):
            policy.prices[k] = 0.0
    if season.watch(policy.season, policy.cells, rounds):
        forecast.forget_season(policy.forecast)
    look_ahead.learn_row(policy.ahead, current, policy.cells, is_wild, policy.season.cycle[0].length)
    forecast.predict(policy.forecast, policy.season, rounds)
