"""Every reward goes through here to the learner. It also says which actions deserve another chance."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.policy import BELIEVED, HELD_BACK, RECOVERED, WORSE
from tightrope.dispatch.learners import learner
from tightrope.dispatch.learners.learner import REWARD, Learner, Predictions
from tightrope.dispatch.monitoring import drift, outliers
from tightrope.dispatch.monitoring.drift import Level
from tightrope.dispatch.monitoring.outliers import Outliers
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Flags, Floats, Ints, Kept, Records, records
from tightrope.numerics.symmetric import copy
from tightrope.persistence.parts import require, stored

_EVIDENCE_KEPT = 4.0
"""After an alarm, in resolutions for each feature: the fall may differ from one kind of job to another."""
_RETRIALS, _RETRIAL_SHARE = 16.0, 0.05
"""After a gain is held back, its action gets so many times the tries that it took, from this share of the jobs."""


class Probes:
    credit: float
    """With 1, the action's next job is scored as if its hope were true."""
    retrials: float
    windfall: float
    """What the gain that was held back would add to its mean."""


class Clock:
    rewards: float
    is_watchful: bool
    """Has there been an alarm or a wild reward? Until then, a decision has nothing to do here."""
    first_action: int
    lone_action: int
    """Those of the first reward, and of the first that differed from it."""
    first_reward: float


def _check(monitor: "Monitor") -> None:
    clock, known = monitor.clock[0], range(outliers.RETIRED, len(monitor.levels))
    require(clock.first_action in known and clock.lone_action in known, "first rewards")
    require(all(level.resolution > 0.0 for level in monitor.levels if level.evidence or level.drop), "alarms")


@stored("monitor", check=_check)
class Monitor(NamedTuple):
    clock: Annotated[Records[Clock], Kept()]
    levels: Annotated[Records[Level], Kept("action")]
    probes: Annotated[Records[Probes], Kept("action")]
    outliers: Outliers
    news: Floats
    """(kind, action): what has not been logged yet, or NaN."""
    has_news: Flags


def new_monitor(job: Job) -> Monitor:
    actions = job.account_of.shape[1]
    news, has_news = np.full((BELIEVED + 1, actions), math.nan), np.zeros(1, np.bool_)
    tables = records(Clock), records(Level, actions), records(Probes, actions)
    return Monitor(*tables, outliers.new_outliers(job), news, has_news)


@inlined
def _announce(monitor: Monitor, kind: int, action: int, amount: float) -> None:
    monitor.news[kind, action], monitor.has_news[0], monitor.clock[0].is_watchful = amount, True, True


@kernel
def learn(
    monitor: Monitor, model: Learner, job: Job, context: Floats, action: int, reward: float, weight: float
) -> None:
    seen, clock, level = learner.summary(model, REWARD), monitor.clock[0], monitor.levels[action]
    value = reward - level.offset
    if seen.lowest == seen.highest:
        if seen.weight == 0.0:
            clock.first_action, clock.first_reward = action, value
        clock.lone_action = action
    usual = outliers.usual_beside_a_wild_one(seen, value)
    if not math.isnan(usual):
        _take_back(monitor, model, usual)
    if outliers.is_wild(seen, value):
        if not outliers.has_company(monitor.outliers, seen, value):
            copy(monitor.outliers.contexts[_hold(monitor, model, action, value, weight)], context)
            return
        _announce(monitor, BELIEVED, action, reward)
    surprise = learner.learn(model, job, context, REWARD, action, value, weight)
    clock.rewards += 1.0
    was_worse = level.drop > 0.0
    if drift.learn(level, reward, surprise, seen, clock.rewards):
        learner.discount(model, action, _EVIDENCE_KEPT * level.resolution)
        _announce(monitor, WORSE, action, -level.offset)
    elif was_worse and not level.drop:
        _announce(monitor, RECOVERED, action, 0.0)
    while clock.is_watchful:
        place = outliers.release(monitor.outliers, seen)
        if place < 0:
            break
        held = monitor.outliers.held[place]
        if held.action != outliers.RETIRED:
            learner.learn(
                model, job, monitor.outliers.contexts[place], REWARD, held.action, held.reward, held.weight
            )
            monitor.probes[held.action].retrials = 0.0
        outliers.free(monitor.outliers, place)


@kernel
def _hold(monitor: Monitor, model: Learner, action: int, value: float, weight: float) -> int:
    if action != outliers.RETIRED:
        _announce(monitor, HELD_BACK, action, value + monitor.levels[action].offset)
        gain, tries = value - learner.summary(model, REWARD).average, monitor.levels[action].rewards + 1.0
        if gain > 0.0:
            monitor.probes[action].retrials, monitor.probes[action].windfall = _RETRIALS * tries, gain / tries
    return outliers.hold(monitor.outliers, action, value, weight)


@kernel
def _take_back(monitor: Monitor, model: Learner, usual: float) -> None:
    """The wild reward came before there was a range to judge it by, and has been learned."""
    seen, clock = learner.summary(model, REWARD), monitor.clock[0]
    wild = seen.lowest if usual == seen.highest else seen.highest
    learner.forget_departure(model, usual)
    for action in range(len(monitor.levels)):
        level = monitor.levels[action]
        level.noise = level.offset = level.evidence = level.drop = 0.0
        level.usual = usual
        for i in range(len(level.means)):
            level.means[i] = 0.0
    _hold(monitor, model, clock.first_action if wild == clock.first_reward else clock.lone_action, wild, 1.0)


@inlined
def adjust(monitor: Monitor, predictions: Predictions) -> None:
    for action in range(len(monitor.levels) if monitor.clock[0].is_watchful else 0):
        level, probes = monitor.levels[action], monitor.probes[action]
        predictions.reward[action] += level.offset
        if probes.credit >= 1.0:
            predictions.hope[action] = max(level.drop, probes.windfall if probes.retrials > 0.0 else 0.0)
        else:
            predictions.hope[action] = 0.0


@inlined
def note_choice(monitor: Monitor, chosen: int) -> None:
    clock = monitor.clock[0]
    for action in range(len(monitor.levels) if clock.is_watchful else 0):
        probes = monitor.probes[action]
        share = (
            _RETRIAL_SHARE
            if probes.retrials > 0.0
            else drift.probe_share(monitor.levels[action], clock.rewards)
        )
        probes.credit = min(probes.credit + share, 2.0)
        if action == chosen:
            probes.credit, probes.retrials = max(probes.credit - 1.0, 0.0), max(probes.retrials - 1.0, 0.0)


def move_actions(monitor: Monitor, moved: Ints) -> None:
    clock = monitor.clock[0]
    clock.first_action, clock.lone_action = moved[clock.first_action], moved[clock.lone_action]
    for held in monitor.outliers.held:
        held.action = moved[held.action]
