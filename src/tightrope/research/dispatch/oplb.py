"""OPLB and, without context, OPB (Pacchiano, Ghavamzadeh, Bartlett and Jiang, AISTATS 2021).

Each round's mix must keep its expected usage under the allowance; what is unused is never saved. One option is
known to be safe. It draws from the mix with the largest reward + optimism * bonus among those whose
usage + bonus fits. Unless it is given, optimism = 1 + 2 / (allowance - the safe option's usage). With A actions,
n observations, and d parameters:

    OPB: bonus = sqrt(2 ln(4 A T / failure_rate) / n)
    OPLB: bonus = (noise sqrt(d ln(t / failure_rate)) + theta_bound) |f|
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job, focus
from tightrope.dispatch.core.options import Options
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder, TableStats, horizon_finder
from tightrope.dispatch.theory import linear, needs, units
from tightrope.dispatch.theory.linear import Linear
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks
from tightrope.research.dispatch.parts import arms, mixing
from tightrope.research.dispatch.parts.arms import Arms
from tightrope.research.dispatch.parts.mixing import Mixer

_SETTINGS: Checks = (
    units.SETTINGS
    | linear.SETTINGS
    | {
        "safe_action": checks.name,
        "safe_usage": lambda key, stated: units.per_constraint(key, stated, units.not_negative),
        "optimism": units.not_negative,
        "theta_bound": units.not_negative,
        "noise": units.not_negative,
        "failure_rate": units.chance,
        "horizon": units.at_least_one,
    }
)
_CERTAIN = 1e12
"""The weight of an observation that is known to be exact."""


class Setup(NamedTuple):
    mixer: Mixer
    safe_option: int
    safe_usage: Floats
    """By account."""
    optimism: float


class Opb(NamedTuple):
    arms: Arms
    setup: Setup
    prices: Floats
    rewards: units.Rewards
    confidence: float


class Oplb(NamedTuple):
    model: Linear
    setup: Setup
    prices: Floats
    noise: float
    theta_bound: float
    failure_rate: float


arms.learns(Opb)
linear.learns(Oplb)


def _check_fit(problem: Problem) -> None:
    needs.fixed_ceilings(problem)
    needs.limits_per(problem, "round")
    needs.plain_context(problem)
    mixing.check_size(problem)


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    def safest(stats: TableStats, _: object) -> str:
        return problem.actions[int((stats.mean_usage() / _allowances(problem)).max(axis=0).argmin())]

    def its_usage(stats: TableStats, found: Mapping[str, Any]) -> dict[str, float]:
        usage = stats.mean_usage()[:, _safe_option(problem, found)]
        return dict(zip(problem.constraints, usage.tolist(), strict=True))

    declines = problem.may_decline and "safe_action" not in settings
    safe: dict[str, Finder] = {} if declines else {"safe_action": safest, "safe_usage": its_usage}
    reads_context = problem.context or problem.action_context
    return units.FINDERS | safe | (linear.FINDERS if reads_context else horizon_finder(problem))


def _allowances(problem: Problem) -> Floats:
    """(constraint, action)"""
    allowances, names = np.zeros((len(problem.constraints), len(problem.actions))), list(problem.constraints)
    for account in accounts_of(problem):
        actions = slice(None) if account.item is None else account.item
        allowances[names.index(account.constraint_name), actions] = account.allowance
    return allowances


def _safe_option(problem: Problem, settings: Mapping[str, Any]) -> int:
    if problem.may_decline and "safe_action" not in settings:
        return len(problem.actions)
    stated = needs.setting(problem, settings, "safe_action")
    return problem.actions.index(checks.choice("policy.safe_action", stated, problem.actions))


def _setup(problem: Problem, settings: Mapping[str, Any]) -> Setup:
    safe, bounds = _safe_option(problem, settings), units.usage_bounds(problem, settings)
    limits = np.array([account.allowance for account in accounts_of(problem)], float)
    charged = [
        safe < len(problem.actions) and account.item in (None, safe) for account in accounts_of(problem)
    ]
    if any(charged):
        needs.setting(problem, settings, "safe_usage")
    usage = units.per_account(problem, settings, "safe_usage", 0.0) * charged
    gaps = (limits - usage) / bounds
    if gaps[k := int(gaps.argmin())] <= 0:
        needs.refuse(
            problem,
            f"needs an option that is under every limit by itself, but {problem.actions[safe]!r} uses "
            f"{usage[k]:g} of the {limits[k]:g} that {accounts_of(problem)[k].name} allows",
        )
    mixer = mixing.new_mixer(len(problem.actions), limits, 1.0 / bounds)
    return Setup(mixer, safe, usage, settings.get("optimism", 1.0 + 2.0 / float(gaps[k])))


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> Opb | Oplb:
    setup, prices = _setup(problem, settings), np.zeros(len(accounts_of(problem)))
    failure_rate = settings.get("failure_rate", units.FAILURE_RATE)
    if not (problem.context or problem.action_context):
        confidence = 2.0 * math.log(
            4 * len(problem.actions) * needs.horizon(problem, settings) / failure_rate
        )
        return Opb(arms.new_arms(job), setup, prices, units.reward_scale(settings), confidence)
    model = linear.new_linear(job, level_room, settings, units.usage_bounds(problem, settings))
    if not (problem.context or len(job.action_context.sources)) and setup.safe_option < len(problem.actions):
        # The safe action's features are fixed, so usage is learned only at right angles to them.
        focus(job, setup.safe_option)
        for c, k in enumerate(job.account_of[:, setup.safe_option]):
            linear.learn_usage(model, job, job.context, c, setup.safe_option, setup.safe_usage[k], _CERTAIN)
    return Oplb(
        model, setup, prices, settings.get("noise", 0.5), settings.get("theta_bound", 1.0), failure_rate
    )


@inlined
def _mix(setup: Setup, job: Job, options: Options, reward_spread: float, prices: Floats) -> float:
    """`job.expected` has the upper bound on each late usage."""
    actions = len(options.score) - 1
    options.estimate[actions] = job.decline_reward
    for c in range(len(job.late)):
        for action in range(actions):
            k = job.account_of[c, action]
            if not job.late[c]:
                job.expected[c, action] = job.charge.values[c, action]
            elif action == setup.safe_option:
                job.expected[c, action] = setup.safe_usage[k]
            else:
                job.expected[c, action] = min(job.expected[c, action], 1.0 / setup.mixer.scales[k])
    return mixing.mix(setup.mixer, job, options, reward_spread, prices)


@policy.score.register(Opb)
def _score_arms(state: Opb, job: Job, ledger: Ledger, options: Options) -> float:
    for action in range(len(options.score) - 1):
        reward = state.arms.rewards[action]
        bonus = state.setup.optimism * math.sqrt(state.confidence / max(reward.lessons, 1.0))
        options.estimate[action] = (
            reward.average if reward.lessons > 0.0 else units.unscaled(state.rewards, 1.0)
        )
        options.bonus[action] = state.rewards.spread * bonus
        for c in range(len(job.late)):
            usage, scale = state.arms.usage[c, action], state.setup.mixer.scales[job.account_of[c, action]]
            job.expected[c, action] = (
                usage.average + math.sqrt(state.confidence / max(usage.lessons, 1e-9)) / scale
            )
    return _mix(state.setup, job, options, state.rewards.spread, state.prices)


@policy.score.register(Oplb)
def _score_linear(state: Oplb, job: Job, ledger: Ledger, options: Options) -> float:
    linear.read(state.model, job)
    t = ledger.clock[0].rounds + 1
    radius = linear.confidence_radius(state.model, t, state.noise, state.theta_bound, state.failure_rate)
    linear.estimate_rewards(state.model, job, options, state.setup.optimism * radius, math.inf)
    linear.estimate_usage(state.model, job, ledger, radius)
    return _mix(state.setup, job, options, state.model.rewards.spread, state.prices)


POLICY = DispatchSpec(build, settings=_SETTINGS, check_fit=_check_fit, calibrate=_calibrate)
