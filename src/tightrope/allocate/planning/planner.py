"""`auto`'s usual rule: minimise cost plus priced usage, on the row if it is known, or else on a forecast."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import excess_at, minimise_near
from tightrope.allocate.forecasting import forecast, season
from tightrope.allocate.forecasting.forecast import Forecast
from tightrope.allocate.forecasting.season import Season
from tightrope.allocate.planning import response, targets
from tightrope.allocate.planning.response import Response
from tightrope.allocate.planning.targets import Targets
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.jit.binding import load
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept
from tightrope.numerics.symmetric import copy
from tightrope.persistence.parts import stored
from tightrope.problem.derived import accounts_of

_MOST_ACCOUNTS_TRIMMED = 8
"""Trimming searches each account's price in turn. With more accounts, prices and the hard guard do without it."""
_DEAREST, _DEAREST_IF_HARD = 20.0, 1e5
"""How many times its usual size a price may be trimmed to. A hard limit outbids the others."""
_BISECTIONS = 60


@stored("policy")
class Planner(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    planned_prices: Annotated[Floats, Kept("account")]
    """The prices after trimming, at which the open round was planned."""
    response: Response
    targets: Targets
    season: Season
    forecast: Forecast
    start: Floats
    trimming_order: Ints
    cells: Floats
    expected_row: Floats
    mean_row: Floats
    """Empty if usage is the same in every row."""
    by_account: Floats
    known_before: bool


def new_planner(model: Model, start: Floats, stated_season: int | None) -> Planner:
    accounts, cells, before = model.account_count, model.row.width, model.problem.known == "before"
    cycle = season.new_season(stated_season, cells, accounts)
    constraints = [account.constraint for account in accounts_of(model.problem)]
    # Hard limits come last, so that they have the last word.
    order = sorted(
        (k for k in range(accounts) if constraints[k].per == "round"), key=lambda k: constraints[k].hard
    )
    planner = Planner(
        prices=np.zeros(accounts),
        planned_prices=np.zeros(accounts),
        response=response.new_response(model.variable_count, accounts),
        targets=targets.new_targets(accounts, cycle.longest),
        season=cycle,
        forecast=forecast.new_forecast(cells, cycle.longest),
        start=start,
        trimming_order=np.array(order if accounts <= _MOST_ACCOUNTS_TRIMMED else [], np.int64),
        cells=np.zeros(cells),
        expected_row=np.zeros(cells),
        mean_row=np.zeros(cells if model.usage_varies or model.functions.curved_limits else 0),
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
    return _debt_with(current, k) if k >= 0 else 0.0


@inlined
def _debt_with(current: Round, k: int) -> float:
    return excess_at(current.functions, k, current.allocation) - current.ledger.accounts[k].balance


@kernel
def _trim(policy: Planner, current: Round, k: int) -> None:
    """Move one price just far enough that the balance stays in range, and nothing is done for nothing."""
    rule, prices, debt = current.ledger.rules[k], policy.planned_prices, _debt_with(current, k)
    most = targets.most_debt(policy.targets, current, k)
    least, size = (
        -most if rule.exact else -rule.carry,
        abs(prices[k]) + policy.response.sensitivities[k].usual_price,
    )
    dearest = (_DEAREST_IF_HARD if rule.hard else _DEAREST) * size
    if debt > most:
        goal, low, high = most, prices[k], dearest
    elif debt < least and (rule.exact or prices[k] > 0.0):
        goal, low, high = least, -dearest if rule.exact else 0.0, prices[k]
    else:
        return
    for _ in range(_BISECTIONS):
        prices[k] = (low + high) / 2.0
        if _debt_after(policy, current, k) > goal:
            low = prices[k]
        else:
            high = prices[k]
    prices[k] = high
    _debt_after(policy, current, -1)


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
    _debt_after(policy, current, -1)
    for k in policy.trimming_order:
        _trim(policy, current, k)


@kernel
def _read_row(current: Round, cells: Floats) -> None:
    bound = current.functions.bound
    for i in range(len(bound.sources)):
        cells[bound.sources[i, 2]] = bound.values[bound.sources[i, 0], bound.sources[i, 1]]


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
    if policy.forecast.age[0] > 0:
        _expect_row(policy, current)
    measured = response.absorb(policy.response, current, policy.planned_prices, excess, age)
    # A price's effect goes with the square of the usage, so one odd row must not stand for the run.
    if len(policy.mean_row):
        forecast.mean_with(policy.forecast, policy.cells, policy.mean_row)
        load(current.functions.bound, policy.mean_row)
    if measured:
        response.measure_sensitivities(policy.response, current)


@inlined
def _set_prices(policy: Planner, current: Round) -> None:
    ledger, wanted = current.ledger, policy.by_account
    waiting, any_hard = targets.work_waiting(current)
    for k in range(len(wanted)):
        if ledger.rules[k].per_round:
            wanted[k] = targets.wanted_excess(policy.targets, policy.season, current, k)
        elif current.rounds_left[k] > 1.0:
            spare = targets.spare_rounds(current, k, waiting, any_hard)
            wanted[k] = ledger.accounts[k].balance / (current.rounds_left[k] - 1.0 + spare)
        else:
            wanted[k] = policy.response.sensitivities[k].mean_excess
    response.solve(policy.response, current, wanted, policy.response.age[0])
    for k in range(len(wanted)):
        price, sensitivity = policy.response.base_prices[k], policy.response.sensitivities[k]
        if ledger.rules[k].per_round and sensitivity.response > 0.0:
            price += (
                targets.backlog_push(current, k, policy.targets.magnitudes[k].excess) / sensitivity.response
            )
        policy.prices[k] = max(price, -math.inf if ledger.rules[k].exact else 0.0)


@update.register(Planner)
def _update(policy: Planner, current: Round) -> None:
    rounds = current.ledger.clock[0].rounds
    _read_row(current, policy.cells)
    # A wild cost or coefficient has no entry by which it could be taken back. Any debt counts next round.
    if not forecast.is_wild(policy.forecast, policy.cells):
        _absorb(policy, current)
        _set_prices(policy, current)
    load(current.functions.bound, policy.cells)
    if forecast.learn(policy.forecast, policy.season, policy.cells, rounds):
        response.restart(policy.response)
        for k in range(len(policy.prices)):
            policy.prices[k] = 0.0
    if season.watch(policy.season, policy.cells, rounds):
        forecast.forget_season(policy.forecast)
    forecast.predict(policy.forecast, policy.season, rounds)
