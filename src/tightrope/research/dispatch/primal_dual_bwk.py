"""PrimalDualBwK (Badanidiyuru, Kleinberg and Slivkins, JACM 2018).

Time is one more resource, of which every option uses B / T. After trying each action once, it takes the
largest UCB(reward) / sum_k w_k LCB(usage_k), and multiplies each w_k by (1 + step)^LCB(usage_k). It stops
when a budget is gone. Unless they are given, with A actions and d resources:

    confidence = ln(d T A)        step = sqrt(ln(d) / B)
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import ALLOWED, Options
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder
from tightrope.dispatch.core.traffic import Traffic
from tightrope.dispatch.theory import needs, units
from tightrope.dispatch.theory.units import Rewards
from tightrope.jit.state import Floats, Kept
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks
from tightrope.research.dispatch.parts import arms, knapsacks
from tightrope.research.dispatch.parts.arms import Arms
from tightrope.research.dispatch.parts.knapsacks import Knapsacks

_SETTINGS: Checks = knapsacks.SETTINGS | {"confidence": units.not_negative, "step": units.not_negative}

_LARGEST_LOG = 300.0


class PrimalDualBwk(NamedTuple):
    arms: Arms
    knapsacks: Knapsacks
    log_weights: Annotated[Floats, Kept("account")]
    """Of each account's weight over that of time."""
    prices: Floats
    rewards: Rewards
    confidence: float
    log_factor: float


arms.learns(PrimalDualBwk)


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    return knapsacks.finders(problem)


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> PrimalDualBwk:
    sacks, accounts = knapsacks.new_knapsacks(problem, settings), len(accounts_of(problem))
    return PrimalDualBwk(
        arms=arms.new_arms(job),
        knapsacks=sacks,
        log_weights=np.zeros(accounts),
        prices=np.zeros(accounts),
        rewards=units.reward_scale(settings),
        confidence=settings.get(
            "confidence", math.log((accounts + 1) * sacks.horizon * len(problem.actions))
        ),
        log_factor=math.log1p(settings.get("step", math.sqrt(math.log(accounts + 1) / sacks.budget))),
    )


@policy.score.register(PrimalDualBwk)
def _score(state: PrimalDualBwk, job: Job, ledger: Ledger, options: Options) -> float:
    sacks, actions, best = state.knapsacks, len(options.score) - 1, 0.0
    arms.estimate_optimistically(state.arms, state.rewards, sacks.scales, state.confidence, 1.0, job, options)
    if knapsacks.is_over(sacks, ledger):
        arms.expect_averages(state.arms, job)
        return knapsacks.stop(sacks, job, ledger, options)
    for k in range(len(state.prices)):
        state.prices[k] = math.exp(min(state.log_weights[k], _LARGEST_LOG)) * sacks.scales[k]
    for option in range(actions + 1):
        options.priced_usage[option] = 0.0
        for c in range(len(job.late) if option < actions else 0):
            options.priced_usage[option] += state.prices[job.account_of[c, option]] * job.expected[c, option]
        upper = units.scaled(state.rewards, options.estimate[option] + options.bonus[option])
        options.score[option] = upper / (sacks.budget / sacks.horizon + options.priced_usage[option])
        best = max(best, options.score[option]) if options.barred[option] == ALLOWED else best
    # At these prices, the best ratio is also the best reward less priced usage.
    for k in range(len(state.prices)):
        state.prices[k] *= best * state.rewards.spread
    for action in range(actions):
        options.priced_usage[action] *= best * state.rewards.spread
    arms.try_each_once(state.arms, options)
    return 1e-13 * best


@policy.record.register(PrimalDualBwk)
def _record(state: PrimalDualBwk, job: Job, ledger: Ledger, traffic: Traffic, action: int) -> None:
    sacks, declined = state.knapsacks, action == len(state.arms.taken)
    if declined or state.arms.taken[action] > 0.0:
        for k in range(len(state.log_weights)):
            state.log_weights[k] -= state.log_factor * sacks.budget / sacks.horizon
        for c in range(0 if declined else len(job.late)):
            k = job.account_of[c, action]
            state.log_weights[k] += state.log_factor * sacks.scales[k] * job.expected[c, action]
    arms.note_choice(state.arms, job, action)


POLICY = DispatchSpec(build, settings=_SETTINGS, check_fit=needs.fixed_ceilings, calibrate=_calibrate)
