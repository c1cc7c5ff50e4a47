"""Linear contextual bandits with knapsacks (Agrawal and Devanur, NeurIPS 2016), for a given Z.

It takes the largest UCB(reward) - Z sum_k w_k LCB(usage_k), and stops when a budget is gone. The weights follow
exponentiated gradient: w_k = e_k / (1 + sum of e), with e_k = exp(step (usage so far - t B / T)). Unless they
are given, with d parameters and K accounts:

    radius = sqrt(d ln((K + t d K) / failure_rate)) + sqrt(d)      step = sqrt(ln(K + 1) / T)      Z = T / B + 1
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import Options, score_against_prices
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder, TableStats
from tightrope.dispatch.theory import linear, needs, units
from tightrope.dispatch.theory.linear import Linear
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger
from tightrope.numerics.schedules import packed_schedule, scheduled
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks, schedule
from tightrope.research.dispatch.parts import knapsacks
from tightrope.research.dispatch.parts.knapsacks import Knapsacks

_SETTINGS: Checks = (
    knapsacks.SETTINGS
    | linear.SETTINGS
    | {
        "Z": units.not_negative,
        "radius": partial(schedule, check=units.not_negative),
        "failure_rate": units.chance,
        "step": units.not_negative,
    }
)


class LinCbwk(NamedTuple):
    model: Linear
    knapsacks: Knapsacks
    prices: Floats
    radius: Floats
    worth: float
    """Z"""
    step: float
    failure_rate: float


linear.learns(LinCbwk)


def _check_fit(problem: Problem) -> None:
    needs.fixed_ceilings(problem)
    needs.plain_context(problem)


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    def worth(stats: TableStats, found: Mapping[str, Any]) -> float:
        """The theorem asks for Z between OPT / B and a multiple of OPT / B + 1."""
        if (best := stats.best_total()) is None:
            needs.refuse(problem, "needs a plan that meets every limit, and this table has none")
        rewards = units.reward_scale(found)
        optimum = (best - stats.rounds * rewards.lowest) / rewards.spread
        return max(optimum, 0.0) / knapsacks.new_knapsacks(problem, found).budget + 1.0

    return knapsacks.finders(problem) | linear.FINDERS | ({} if problem.data.logged else {"Z": worth})


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> LinCbwk:
    sacks, accounts = knapsacks.new_knapsacks(problem, settings), len(accounts_of(problem))
    return LinCbwk(
        model=linear.new_linear(job, level_room, settings, units.usage_bounds(problem, settings)),
        knapsacks=sacks,
        prices=np.zeros(accounts),
        radius=packed_schedule(settings.get("radius")),
        worth=settings.get("Z", sacks.horizon / sacks.budget + 1.0),
        step=settings.get("step", math.sqrt(math.log(accounts + 1) / sacks.horizon)),
        failure_rate=settings.get("failure_rate", units.FAILURE_RATE),
    )


@policy.reprice.register(LinCbwk)
def _reprice(state: LinCbwk, ledger: Ledger) -> None:
    sacks, prices, largest = state.knapsacks, state.prices, 0.0
    planned = ledger.clock[0].rounds * sacks.budget / sacks.horizon
    for k in range(len(prices)):
        prices[k] = state.step * (sacks.scales[k] * knapsacks.spent(ledger, k) - planned)
        largest = max(largest, prices[k])
    total = math.exp(-largest)
    for k in range(len(prices)):
        prices[k] = math.exp(prices[k] - largest)
        total += prices[k]
    for k in range(len(prices)):
        prices[k] *= state.worth * sacks.scales[k] * state.model.rewards.spread / total


@inlined
def _radius(state: LinCbwk, t: int) -> float:
    if len(state.radius):
        return scheduled(state.radius, t)
    size = linear.size_of(state.model)
    return math.sqrt(size * math.log(len(state.prices) * (1.0 + t * size) / state.failure_rate)) + math.sqrt(
        size
    )


@policy.score.register(LinCbwk)
def _score(state: LinCbwk, job: Job, ledger: Ledger, options: Options) -> float:
    linear.read(state.model, job)
    radius, over = _radius(state, ledger.clock[0].rounds + 1), knapsacks.is_over(state.knapsacks, ledger)
    linear.estimate_rewards(state.model, job, options, radius, math.inf)
    linear.estimate_usage(state.model, job, ledger, 0.0 if over else -radius)
    policy.reprice(state, ledger)
    score_against_prices(options, job, ledger, state.prices)
    return (
        knapsacks.stop(state.knapsacks, job, ledger, options) if over else 1e-13 * state.model.rewards.spread
    )


POLICY = DispatchSpec(build, settings=_SETTINGS, check_fit=_check_fit, calibrate=_calibrate)
