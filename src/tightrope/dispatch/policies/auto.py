"""The default policy: optimistic estimates from a learned prior, against prices that scale themselves.

It keeps the pessimistic-optimistic algorithm's form, but takes every scale from the data, so it needs
no horizon, margin, bounds or units. The theorem does not cover it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job, focus
from tightrope.dispatch.core.options import Options, score_against_prices
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.traffic import Traffic
from tightrope.dispatch.learners import ensemble, forest, learner
from tightrope.dispatch.learners.ensemble import Ensemble
from tightrope.dispatch.learners.learner import REWARD, Predictions, spread
from tightrope.dispatch.learners.ridge import new_ridge
from tightrope.dispatch.monitoring import drift, monitor
from tightrope.dispatch.monitoring.monitor import Monitor
from tightrope.dispatch.pricing import baseline, curves, exploration, queues
from tightrope.dispatch.pricing.baseline import Baseline
from tightrope.dispatch.pricing.curves import Curves
from tightrope.dispatch.pricing.exploration import Exploration
from tightrope.dispatch.pricing.queues import Queue
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats, Ints, Kept, Records, column, records, reset_along
from tightrope.ledger.accounts import Ledger
from tightrope.ledger.sizes import OUTSIZED
from tightrope.persistence.parts import stored
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of

_BILLS_REMEMBERED = 1000.0
SETTINGS: dict[str, Callable[[str, Any], Any]] = {
    "memory": partial(checks.number, least=20),
    "learner": partial(checks.choice, choices=("forest", "linear")),
}


@stored("policy")
class Auto(NamedTuple):
    learner: Ensemble
    monitor: Monitor
    baseline: Baseline
    predictions: Predictions
    exploration: Exploration
    queues: Annotated[Records[Queue], Kept("account")]
    curves: Curves
    prices: Floats
    memory: float


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> Auto:
    is_floor = np.array([constraint.sign < 0 for constraint in problem.constraints.values()], np.bool_)
    memory, accounts = settings.get("memory", math.inf), len(accounts_of(problem))
    predictions = learner.new_predictions(job)
    room = None if settings.get("learner") == "linear" else settings.get("forest_room", forest.Room())
    return Auto(
        learner=ensemble.new_ensemble(new_ridge(job, is_floor, level_room, memory), job, room, problem.seed),
        monitor=monitor.new_monitor(job),
        baseline=baseline.new_baseline(len(problem.actions)),
        predictions=predictions,
        exploration=exploration.new_exploration(predictions, len(problem.actions)),
        queues=records(Queue, accounts),
        curves=curves.new_curves(job.by_curve, len(problem.actions)),
        prices=np.zeros(accounts),
        memory=memory,
    )


@inlined
def reward_spread(state: Auto) -> float:
    return spread(learner.summary(state.learner, REWARD))


@policy.needs_room.register(Auto)
def _needs_room(state: Auto, job: Job) -> bool:
    return learner.needs_room(state.learner, job)


@policy.reprice.register(Auto)
def _reprice(state: Auto, ledger: Ledger) -> None:
    queues.set_prices(state.queues, reward_spread(state), state.prices)


@policy.score.register(Auto)
def _score(state: Auto, job: Job, ledger: Ledger, options: Options) -> float:
    policy.reprice(state, ledger)
    explaining, by_curve = options.explaining[0], len(job.by_curve) > 0
    if by_curve:
        curves.set_prices(state.curves, job, ledger, state.prices)
    # A curve and a baseline look past the winner, so every bonus must be exact.
    options.explaining[0] = explaining or by_curve or job.has_baseline
    tie = score_at_prices(state, job, ledger, options)
    options.explaining[0] = explaining
    if by_curve:
        curves.keep_reserves(state.curves, job, ledger, options)
    if job.has_baseline:
        baseline.restrain(state.baseline, job, state.predictions, options, reward_spread(state))
    return tie


@inlined
def score_at_prices(state: Auto, job: Job, ledger: Ledger, options: Options) -> float:
    tie, rounds = 1e-10 * reward_spread(state), learner.rounds_remembered(state.learner)
    learner.predict(state.learner, job, state.predictions)
    monitor.adjust(state.monitor, state.predictions)
    rewarded = exploration.pace(state.exploration, job, learner.summary(state.learner, REWARD).weight, rounds)
    exploration.bound_bonuses(
        state.exploration, state.predictions, job, ledger, state.prices, options, rewarded
    )
    score_against_prices(options, job, ledger, state.prices)
    exploration.narrow_bonuses(
        state.exploration, state.learner, state.predictions, job, options, rewarded, tie
    )
    if len(job.by_curve):
        curves.note_scores(state.curves, options)
    if job.rated.values[0, 0]:
        exploration.force_trials(state.exploration, job, ledger, options, rounds)
    return tie


@policy.record.register(Auto)
def _record(state: Auto, job: Job, ledger: Ledger, traffic: Traffic, action: int) -> None:
    note_choice(state, job, ledger, action)
    if job.has_baseline:
        baseline.note_choice(state.baseline, action)
    queues.advance(state.queues, job, ledger, traffic, action, state.memory)
    if len(job.by_curve):
        curves.add_job(state.curves, job, ledger, state.prices)


@policy.price_by_curve.register(Auto)
def _price_by_curve(state: Auto, job: Job, ledger: Ledger, position: int) -> float:
    return curves.price(state.curves, position, job, ledger)


@policy.count_waiting.register(Auto)
def _count_waiting(state: Auto, action: int, change: float) -> None:
    state.exploration.trials[action].waiting += change


@policy.complete_context.register(Auto)
def _complete_context(state: Auto, job: Job, context: Floats) -> None:
    learner.complete_context(state.learner, job, context)


@inlined
def note_choice(state: Auto, job: Job, ledger: Ledger, action: int) -> None:
    learner.observe(state.learner, job, ledger)
    if job.rated.values[0, 0]:
        monitor.note_choice(state.monitor, action)
    exploration.note_choice(state.exploration, job, action)


@policy.learn_reward.register(Auto)
def _learn_reward(state: Auto, job: Job, context: Floats, action: int, reward: float) -> None:
    state.exploration.trials[action].waiting -= 1.0
    if not math.isnan(reward):
        monitor.learn(state.monitor, state.learner, job, context, action, reward, 1.0)


@policy.learn_usage.register(Auto)
def _learn_usage(
    state: Auto, job: Job, ledger: Ledger, context: Floats, action: int, outcome: policy.Settlement
) -> None:
    target = state.predictions.outcome_of[outcome.constraint]
    seen = learner.summary(state.learner, target)
    # A bill far above its hold, or above a hundred earlier ones, is likely a slip.
    # The ledger has charged it in full.
    usage = outcome.usage
    if outcome.held > 0.0:
        usage = min(max(usage, -2.0 * outcome.held), 2.0 * outcome.held)
    elif seen.weight >= 100.0 and seen.highest > 0.0:
        usage = min(max(usage, -100.0 * max(seen.highest, -seen.lowest)), 100.0 * seen.highest)
    if ledger.rules[outcome.account].keyed or ledger.rules[outcome.account].rolling:
        # These have no restore points, by which a slip could be unlearned.
        most = OUTSIZED * ledger.accounts[outcome.account].scale
        usage = min(max(usage, -most), most)
    state.queues[outcome.account].revision += ledger.rules[outcome.account].sign * (usage - outcome.expected)
    if outcome.reported and outcome.held > 0.0:
        use = state.predictions.hold_use[target]
        use.bills = min(use.bills + 1.0, _BILLS_REMEMBERED)
        use.unused += (1.0 - min(max(usage / outcome.held, 0.0), 1.0) - use.unused) / use.bills
    if outcome.reported and action >= 0:
        learner.learn(state.learner, job, context, target, action, usage, 1.0)


@policy.learn_offline.register(Auto)
def _learn_offline(state: Auto, job: Job, action: int, outcomes: Floats, weight: float) -> None:
    learner.observe_past(state.learner, job)
    focus(job, action)
    if not math.isnan(outcomes[0]):
        monitor.learn(state.monitor, state.learner, job, job.context, action, outcomes[0], weight)
    for i in range(1, len(outcomes)):
        if not math.isnan(outcomes[i]):
            outcome = state.predictions.outcome_of[i - 1]
            learner.learn(state.learner, job, job.context, outcome, action, outcomes[i], weight)
    state.exploration.trials[action].chosen += 0.0 if math.isnan(outcomes[0]) else weight


@policy.refund.register(Auto)
def _refund(state: Auto, ledger: Ledger, account: int, net_usage: float) -> None:
    state.queues[account].revision -= ledger.rules[account].sign * net_usage


@policy.forget_usage.register(Auto)
def _forget_usage(state: Auto, fresh: Auto, constraint: int, ordinary_size: float) -> None:
    outcome = state.predictions.outcome_of[constraint]
    seen = learner.summary(state.learner, outcome)
    # A hold has usually kept the slip out of the model.
    if max(seen.highest, -seen.lowest) > 8.0 * ordinary_size:
        reset_along(state.learner, fresh.learner, "outcome", outcome)
        column(state.exploration.trials, "chosen")[:] = 0.0  # Forced trials bring each action's bill again.


@policy.has_news.register(Auto)
def _has_news(state: Auto) -> bool:
    return bool(state.monitor.has_news[0])


@policy.take_news.register(Auto)
def _take_news(state: Auto) -> list[tuple[int, int, float]]:
    table = state.monitor.news
    news = [
        (kind, action, float(table[kind, action])) for kind, action in np.argwhere(~np.isnan(table)).tolist()
    ]
    table[:], state.monitor.has_news[0] = math.nan, False
    return news


@policy.alarms.register(Auto)
def _alarms(state: Auto) -> dict[int, float]:
    levels = state.monitor.levels
    return {
        action: float(drift.shortfall(levels[action]))
        for action in np.flatnonzero(column(levels, "drop")).tolist()
    }


@policy.forest_room.register(Auto)
def _forest_room(state: Auto) -> forest.Room | None:
    return ensemble.room_wanted(state.learner)


@policy.move_actions.register(Auto)
def _move_actions(state: Auto, moved: Ints) -> None:
    forest.move_actions(state.learner.forest, moved)
    monitor.move_actions(state.monitor, moved)


POLICY = DispatchSpec(build, settings=SETTINGS, takes_keys=True)
