"""UCB-B2 (Cayci, Eryilmaz and Srikant, AISTATS 2020): one budget, and as many rounds as it lasts.

After trying each action once, it takes the largest rate + 1.4 (e_reward + rate e_usage) / usage, where rate
is mean reward over mean usage. After n observations with variance V and bound M, in round t,
e = sqrt(2 V alpha ln(t) / n) + 3 M alpha ln(t) / n. An action whose usage is still too uncertain goes first.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import ALLOWED, Options
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder, TableStats
from tightrope.dispatch.theory import needs, units
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem, checks
from tightrope.problem.settings import Checks
from tightrope.research.dispatch.parts import arms, knapsacks
from tightrope.research.dispatch.parts.arms import Arms, Tally
from tightrope.research.dispatch.parts.knapsacks import Knapsacks

_SETTINGS: Checks = units.SETTINGS | {"least_usage": checks.positive, "alpha": units.not_negative}

_STABLE_SHARE = 0.28 / 1.28
"""The largest error of a mean usage, as a share of it, at which the bonus holds."""


class BudgetUcb(NamedTuple):
    arms: Arms
    knapsacks: Knapsacks
    prices: Floats
    reward_bound: float
    usage_bound: float
    least_usage: float
    alpha: float


arms.learns(BudgetUcb)


def _check_fit(problem: Problem) -> None:
    needs.fixed_ceilings(problem)
    needs.one_account(problem)
    needs.limits_per(problem, "run")
    if not problem.may_decline:
        needs.refuse(problem, "plays until the budget is gone and then stops, so it needs may_decline = true")


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    def least_usage(stats: TableStats, _: object) -> float:
        least = float(stats.mean_usage().min())
        return (
            least if least > 0 else needs.refuse(problem, "ranks by reward per usage, but an action is free")
        )

    return units.FINDERS | {"least_usage": least_usage}


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> BudgetUcb:
    usage_bound = float(units.usage_bounds(problem, settings)[0])
    return BudgetUcb(
        arms=arms.new_arms(job),
        knapsacks=knapsacks.new_knapsacks(problem, settings),
        prices=np.zeros(1),
        reward_bound=units.reward_scale(settings).spread,
        usage_bound=usage_bound,
        least_usage=settings.get("least_usage", usage_bound / 100),
        alpha=settings.get("alpha", 2.1),
    )


@inlined
def _error(tally: Tally, bound: float, confidence: float) -> float:
    if tally.lessons == 0.0:
        return math.inf
    return (math.sqrt(2.0 * max(tally.squares, 0.0) * confidence) + 3.0 * bound * confidence) / tally.lessons


@policy.score.register(BudgetUcb)
def _score(state: BudgetUcb, job: Job, ledger: Ledger, options: Options) -> float:
    actions, confidence = len(options.score) - 1, state.alpha * math.log(ledger.clock[0].rounds + 1)
    arms.expect_averages(state.arms, job)
    options.estimate[actions], options.score[actions] = job.decline_reward, -math.inf
    if knapsacks.is_over(state.knapsacks, ledger):
        return knapsacks.stop(state.knapsacks, job, ledger, options)
    untried = False
    for action in range(actions):
        reward, usage = state.arms.rewards[action], state.arms.usage[0, action]
        mean_usage = max(usage.average, state.least_usage)
        rate = max(reward.average - job.decline_reward, 0.0) / mean_usage
        usage_error, bonus = _error(usage, state.usage_bound, confidence), math.inf
        if usage_error < _STABLE_SHARE * mean_usage:
            bonus = 1.4 * (_error(reward, state.reward_bound, confidence) + rate * usage_error)
        options.estimate[action], options.bonus[action] = reward.average, bonus
        options.score[action] = rate + bonus / mean_usage
        untried = untried or (state.arms.taken[action] == 0.0 and options.barred[action] == ALLOWED)
    for action in range(actions if untried else 0):
        options.score[action] = math.inf if state.arms.taken[action] == 0.0 else 0.0
    return 1e-13 * state.reward_bound / state.usage_bound


POLICY = DispatchSpec(build, settings=_SETTINGS, check_fit=_check_fit, calibrate=_calibrate)
