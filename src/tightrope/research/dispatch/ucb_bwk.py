"""UCB for bandits with knapsacks (Agrawal and Devanur, EC 2014).

Each round it draws from the mix p with the largest p.UCB(reward) among those with
p.LCB(usage_k) <= (1 - shrink) B / T, and it stops when a budget is gone. Bounds lie two radii from the mean.
Unless they are given, with A actions and K accounts:

    confidence = ln(A T K / failure_rate)       shrink = sqrt(confidence A / B) + ln(T) confidence A / B
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import Options
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder
from tightrope.dispatch.theory import needs, units
from tightrope.dispatch.theory.units import Rewards
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks
from tightrope.research.dispatch.parts import arms, knapsacks, mixing
from tightrope.research.dispatch.parts.arms import Arms
from tightrope.research.dispatch.parts.knapsacks import Knapsacks
from tightrope.research.dispatch.parts.mixing import Mixer

_SETTINGS: Checks = knapsacks.SETTINGS | {
    "confidence": units.not_negative,
    "failure_rate": units.chance,
    "shrink": partial(checks.number, least=0, most=1),
}


class UcbBwk(NamedTuple):
    arms: Arms
    knapsacks: Knapsacks
    mixer: Mixer
    prices: Floats
    rewards: Rewards
    confidence: float


arms.learns(UcbBwk)


def _check_fit(problem: Problem) -> None:
    needs.fixed_ceilings(problem)
    mixing.check_size(problem)


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    return knapsacks.finders(problem)


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> UcbBwk:
    sacks, actions, accounts = (
        knapsacks.new_knapsacks(problem, settings),
        len(problem.actions),
        len(accounts_of(problem)),
    )
    failure_rate = settings.get("failure_rate", units.FAILURE_RATE)
    confidence = settings.get("confidence", math.log(actions * sacks.horizon * accounts / failure_rate))
    scarcity = confidence * actions / sacks.budget
    shrink = settings.get("shrink", min(math.sqrt(scarcity) + math.log(sacks.horizon) * scarcity, 1.0))
    mixer = mixing.new_mixer(actions, (1.0 - shrink) * sacks.totals / sacks.horizon, sacks.scales)
    return UcbBwk(
        arms.new_arms(job), sacks, mixer, np.zeros(accounts), units.reward_scale(settings), confidence
    )


@policy.score.register(UcbBwk)
def _score(state: UcbBwk, job: Job, ledger: Ledger, options: Options) -> float:
    arms.estimate_optimistically(
        state.arms, state.rewards, state.knapsacks.scales, state.confidence, 2.0, job, options
    )
    if knapsacks.is_over(state.knapsacks, ledger):
        arms.expect_averages(state.arms, job)
        return knapsacks.stop(state.knapsacks, job, ledger, options)
    return mixing.mix(state.mixer, job, options, state.rewards.spread, state.prices)


POLICY = DispatchSpec(build, settings=_SETTINGS, check_fit=_check_fit, calibrate=_calibrate)
