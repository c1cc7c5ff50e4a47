"""The best plan of a programme, or proof that it has none. No answer rests on trust in the solver."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tightrope.backtesting.yardsticks.interior import Slacks, approach
from tightrope.backtesting.yardsticks.programme import Programme
from tightrope.jit.state import Floats, Ints

PRECISION = 1e-9
NEGLIGIBLE = 1e-7
"""An overrun below this share of an account's unit is rounding."""

# Limits may be overrun at a penalty, so that there is always a plan to improve on. A low penalty is kinder
# to the arithmetic; it is raised until overrunning no longer pays.
_PENALTIES = (1e2, 1e4, 1e6, 1e8, 1e10)
_LARGEST_CONFLICT_PRUNED = 12


class Solution(NamedTuple):
    plan: Floats
    """The best plan; if none meets the limits, one that overruns them least."""
    prices: Floats
    """Their `Programme.bound` is the plan's reward or, if infeasible, their `least_excess` is above 0."""
    feasible: bool


def solve(programme: Programme, precision: float = PRECISION) -> Solution:
    reduced_costs = (programme.best(programme.rewards) - programme.rewards) * programme.offered
    greedy = programme.offered & (reduced_costs == 0)
    plan = greedy / greedy.sum(axis=0)
    units = programme.units()
    if (programme.overrun(plan) <= 1e-12 * units).all():
        return Solution(plan, np.zeros(len(units)), True)

    stake = float(reduced_costs.max(axis=0) @ programme.weights) or 1.0
    scaled = replace(programme.in_units(units), rewards=-reduced_costs / stake)
    for penalty in _PENALTIES:
        plan, prices = _penalised(scaled, penalty, precision)
        if scaled.overrun(plan).max() <= max(NEGLIGIBLE, precision):
            break
        if penalty == _PENALTIES[0] and not (nearest := _least_overrun(scaled)).feasible:
            return nearest._replace(prices=nearest.prices / units)
    return Solution(plan, prices * stake / units, True)


def _penalised(programme: Programme, penalty: float, precision: float) -> tuple[Floats, Floats]:
    """The plan and the prices whose rewards, from below and from above, come closest together."""
    identity = np.eye(len(programme.limits))
    slacks = Slacks(
        np.hstack([identity, -identity]), -penalty * np.r_[programme.exact, np.ones(len(identity))]
    )
    lower, upper = -np.inf, np.inf
    for plan, prices in approach(programme, slacks):
        if (reward := programme.reward(plan) - penalty * programme.overrun(plan).sum()) > lower:
            lower, best_plan = reward, plan
        prices = np.clip(prices, -penalty * programme.exact, penalty)
        if (bound := programme.bound(prices)) < upper:
            upper, best_prices = bound, prices
        if upper - lower <= precision * max(abs(upper), 1e-2):
            break
    return best_plan, best_prices


def _least_overrun(scaled: Programme) -> Solution:
    plan, prices = _penalised(replace(scaled, rewards=np.zeros_like(scaled.rewards)), 1.0, 1e-7)
    return Solution(plan, prices, scaled.least_excess(prices) <= NEGLIGIBLE / 10)


def conflict(programme: Programme, proof: Floats) -> Ints:
    """A small set of accounts that no plan meets together, given prices which prove that of them all."""
    units = programme.units()
    scaled = programme.in_units(units)

    def impossible(accounts: Ints) -> bool:
        return len(accounts) > 0 and not _least_overrun(scaled.limited_by(accounts)).feasible

    suspects = np.argsort(-np.abs(proof * units), kind="stable")
    too_few, enough = 0, len(suspects)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if impossible(suspects[:middle]) else (middle, enough)
    accounts = suspects[:enough]
    if enough <= _LARGEST_CONFLICT_PRUNED:
        for account in accounts[-2::-1]:
            if impossible(others := accounts[accounts != account]):
                accounts = others
    return np.sort(accounts)


def widest_margin(programme: Programme, scales: Floats) -> float:
    """The largest s such that some plan stays `s * scales` below every limit."""
    relative = programme.in_units(scales)
    even = programme.offered / programme.offered.sum(axis=0)
    lower = float((relative.limits - relative.used(even)).min())
    units = relative.units()
    unit = max(units.min(), abs(lower))
    # The margin, counted from a value that is surely too low, is one more slack, and the only one rewarded.
    start = lower - unit
    limits = relative.limits - start
    units = np.maximum(units, unit)
    scaled = replace(relative, rewards=np.zeros_like(even), limits=limits).in_units(units)
    slacks = Slacks(np.column_stack([np.eye(len(units)), unit / units]), np.r_[np.zeros(len(units)), 1.0])
    upper = np.inf
    for plan, prices in approach(scaled, slacks):
        lower = max(lower, float((relative.limits - relative.used(plan)).min()))
        if (prices := np.maximum(prices, 0.0) / units).any():
            upper = min(upper, -relative.least_excess(prices / prices.sum()))
        if upper - lower <= PRECISION * unit:
            break
    return lower
