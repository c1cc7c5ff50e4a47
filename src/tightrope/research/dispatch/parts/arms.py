"""Each action's average reward and usage, for the policies that read no context."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import Options
from tightrope.dispatch.core.traffic import Traffic
from tightrope.dispatch.theory import units
from tightrope.dispatch.theory.units import Rewards
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.ledger.accounts import Ledger


class Tally:
    """Of observations in the problem's own units."""

    lessons: float
    average: float
    squares: float
    """Of the deviations from the average."""


class Arms(NamedTuple):
    rewards: Annotated[Records[Tally], Kept("action")]
    usage: Annotated[Records[Tally], Kept("constraint", "action")]
    taken: Annotated[Floats, Kept("action")]


def new_arms(job: Job) -> Arms:
    constraints, actions = job.account_of.shape
    return Arms(records(Tally, actions), records(Tally, (constraints, actions)), np.zeros(actions))


@inlined
def _add(tally: Tally, value: float, weight: float) -> None:
    if not math.isnan(value):
        tally.lessons += weight
        deviation = value - tally.average
        tally.average += weight * deviation / tally.lessons
        tally.squares += weight * deviation * (value - tally.average)


@inlined
def _radius(mean: float, lessons: float, confidence: float) -> float:
    """Of Kleinberg, Slivkins and Upfal, for values in [0, 1]: it is narrow around a small mean."""
    if lessons == 0.0:
        return math.inf
    return math.sqrt(confidence * max(mean, 0.0) / lessons) + confidence / lessons


@kernel
def estimate_optimistically(
    arms: Arms, rewards: Rewards, scales: Floats, confidence: float, radii: float, job: Job, options: Options
) -> None:
    """Put each reward so many radii above its mean and each usage below, within [0, 1] after rescaling.

    `scales` multiplies each account's usage. `job.expected` gets every usage, late or not.
    """
    for action in range(len(arms.taken)):
        tally = arms.rewards[action]
        mean = units.scaled(rewards, tally.average)
        upper = min(mean + radii * _radius(mean, tally.lessons, confidence), 1.0)
        options.estimate[action], options.bonus[action] = tally.average, rewards.spread * (upper - mean)
        for c in range(len(job.late)):
            tally, scale = arms.usage[c, action], scales[job.account_of[c, action]]
            mean = scale * tally.average
            job.expected[c, action] = (
                max(mean - radii * _radius(mean, tally.lessons, confidence), 0.0) / scale
            )
    options.estimate[len(arms.taken)] = job.decline_reward


@kernel
def expect_averages(arms: Arms, job: Job) -> None:
    for c in range(len(job.late)):
        for action in range(len(arms.taken)):
            job.expected[c, action] = arms.usage[c, action].average


@inlined
def try_each_once(arms: Arms, options: Options) -> None:
    for action in range(len(arms.taken)):
        if arms.taken[action] == 0.0:
            options.score[action] = math.inf


@inlined
def note_choice(arms: Arms, job: Job, action: int) -> None:
    """Count the action, and learn the usage that is not late."""
    if action < len(arms.taken):
        arms.taken[action] += 1.0
        for c in range(len(job.late)):
            if not job.late[c]:
                _add(arms.usage[c, action], job.charge.values[c, action], 1.0)


def learns(state_class: type) -> None:
    """Give a policy whose state has `arms: Arms` the operations by which it learns."""
    policy.record.register(state_class)(_record)
    policy.learn_reward.register(state_class)(_learn_reward)
    policy.learn_usage.register(state_class)(_learn_usage)
    policy.learn_offline.register(state_class)(_learn_offline)


def _record(state: Any, job: Job, ledger: Ledger, traffic: Traffic, action: int) -> None:
    note_choice(state.arms, job, action)


def _learn_reward(state: Any, job: Job, context: Floats, action: int, reward: float) -> None:
    _add(state.arms.rewards[action], reward, 1.0)


def _learn_usage(
    state: Any, job: Job, ledger: Ledger, context: Floats, action: int, outcome: policy.Settlement
) -> None:
    if outcome.reported and action >= 0:
        _add(state.arms.usage[outcome.constraint, action], outcome.usage, 1.0)


def _learn_offline(state: Any, job: Job, action: int, outcomes: Floats, weight: float) -> None:
    state.arms.taken[action] += weight
    _add(state.arms.rewards[action], outcomes[0], weight)
    for c in range(len(job.late)):
        _add(state.arms.usage[c, action], outcomes[1 + c], weight)
