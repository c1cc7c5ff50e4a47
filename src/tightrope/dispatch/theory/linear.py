"""Ridge regressions of the reward and of each late usage, for the policies that read context."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job, focus
from tightrope.dispatch.core.options import Options
from tightrope.dispatch.core.table_stats import Finder
from tightrope.dispatch.features.levels import needs_levels
from tightrope.dispatch.learners import hybrid_ridge
from tightrope.dispatch.learners.hybrid_ridge import HybridRidge
from tightrope.dispatch.theory import units
from tightrope.dispatch.theory.units import Rewards
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, reset_along
from tightrope.ledger.accounts import Ledger
from tightrope.problem import checks
from tightrope.problem.settings import Checks

REWARD = 0
SETTINGS: Checks = {"feature_bound": checks.positive, "intercept": checks.flag}
FINDERS: dict[str, Finder] = {
    "feature_bound": lambda stats, settings: stats.feature_bound(settings.get("intercept", False))
}


class Linear(NamedTuple):
    ridge: HybridRidge
    rewards: Rewards
    usage_units: Floats
    """By constraint: what its usage is divided by."""
    outcome_of: Ints
    """By constraint: the regression that predicts its usage, or 0 if none does."""


def new_linear(
    job: Job, level_room: int, settings: Mapping[str, Any], account_units: Floats | None = None
) -> Linear:
    """Late usage is learned only with `account_units`, which are the same within a constraint."""
    learned = job.late & (account_units is not None)
    return Linear(
        ridge=hybrid_ridge.new_hybrid_ridge(
            job,
            level_room,
            outcomes=1 + int(learned.sum()),
            intercept=settings.get("intercept", len(job.context) == 0),
            ridge=settings.get("ridge", 1.0),
            feature_bound=settings.get("feature_bound", 1.0),
        ),
        rewards=units.reward_scale(settings),
        usage_units=np.ones(len(learned)) if account_units is None else account_units[job.account_of[:, 0]],
        outcome_of=np.cumsum(learned, dtype=np.int64) * learned,
    )


@inlined
def read(model: Linear, job: Job) -> None:
    """Take in the job's context, whose new categories add to the model's size."""
    hybrid_ridge.read_context(model.ridge, job, job.context, True)


@inlined
def size_of(model: Linear) -> int:
    return max(hybrid_ridge.parameters(model.ridge), 1)


@inlined
def confidence_radius(model: Linear, t: int, noise: float, theta_bound: float, failure_rate: float) -> float:
    """Of Abbasi-Yadkori, Pal and Szepesvari, for features of length at most 1 and a ridge of 1."""
    return noise * math.sqrt(size_of(model) * math.log(t / failure_rate)) + theta_bound


@kernel
def estimate_rewards(model: Linear, job: Job, options: Options, radius: float, cap: float) -> None:
    """Fill each action's estimate and bonus for the job last read. Rescaled, their sum is at most `cap`."""
    for action in range(len(options.score) - 1):
        focus(job, action)
        mean, width = hybrid_ridge.predict(model.ridge, job, job.context, REWARD, action)
        options.estimate[action] = units.unscaled(model.rewards, mean)
        options.bonus[action] = model.rewards.spread * (min(cap, mean + radius * width) - mean)


@kernel
def estimate_usage(model: Linear, job: Job, ledger: Ledger, radius: float) -> None:
    """Expect each late usage `radius` widths on the side that breaks its limit."""
    for c in range(len(job.late)):
        outcome, rule = model.outcome_of[c], ledger.rules[job.account_of[c, 0]]
        for action in range(job.account_of.shape[1] if outcome != REWARD else 0):
            focus(job, action)
            mean, width = hybrid_ridge.predict(model.ridge, job, job.context, outcome, action)
            lean = 0.0 if rule.exact else rule.sign * radius
            job.expected[c, action] = model.usage_units[c] * (mean + lean * width)


@inlined
def learn_reward(model: Linear, job: Job, context: Floats, action: int, reward: float, weight: float) -> None:
    if not math.isnan(reward):
        hybrid_ridge.update(
            model.ridge, job, context, REWARD, action, units.scaled(model.rewards, reward), weight
        )


@inlined
def learn_usage(
    model: Linear, job: Job, context: Floats, c: int, action: int, usage: float, weight: float
) -> None:
    if model.outcome_of[c] != REWARD and not math.isnan(usage):
        share = usage / model.usage_units[c]
        hybrid_ridge.update(model.ridge, job, context, model.outcome_of[c], action, share, weight)


def learns(state_class: type) -> None:
    """Give a policy whose state has `model: Linear` the operations by which it learns."""
    policy.needs_room.register(state_class)(_needs_room)
    policy.learn_reward.register(state_class)(_learn_reward)
    policy.learn_usage.register(state_class)(_learn_usage)
    policy.learn_offline.register(state_class)(_learn_offline)
    policy.forget_usage.register(state_class)(_forget_usage)


def _needs_room(state: Any, job: Job) -> bool:
    return needs_levels(state.model.ridge.levels, job.categories)


def _learn_reward(state: Any, job: Job, context: Floats, action: int, reward: float) -> None:
    learn_reward(state.model, job, context, action, reward, 1.0)


def _learn_usage(
    state: Any, job: Job, ledger: Ledger, context: Floats, action: int, outcome: policy.Settlement
) -> None:
    if outcome.reported and action >= 0:
        learn_usage(state.model, job, context, outcome.constraint, action, outcome.usage, 1.0)


def _learn_offline(state: Any, job: Job, action: int, outcomes: Floats, weight: float) -> None:
    read(state.model, job)
    focus(job, action)
    learn_reward(state.model, job, job.context, action, outcomes[0], weight)
    for c in range(len(job.late)):
        learn_usage(state.model, job, job.context, c, action, outcomes[1 + c], weight)


def _forget_usage(state: Any, fresh: Any, constraint: int, ordinary_size: float) -> None:
    if (outcome := state.model.outcome_of[constraint]) != REWARD:
        reset_along(state.model, fresh.model, "outcome", outcome)
