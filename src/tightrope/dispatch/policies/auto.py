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
from tightrope.dispatch.learners import learner
from tightrope.dispatch.learners.learner import REWARD, Learner, Predictions, spread
from tightrope.dispatch.learners.ridge import new_ridge
from tightrope.dispatch.pricing import curves, exploration, queues
from tightrope.dispatch.pricing.curves import Curves
from tightrope.dispatch.pricing.exploration import Exploration
from tightrope.dispatch.pricing.queues import Queue
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats, Kept, Records, column, records, reset_along
from tightrope.ledger.accounts import Ledger
from tightrope.ledger.sizes import OUTSIZED
from tightrope.persistence.parts import stored
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of

SETTINGS: dict[str, Callable[[str, Any], Any]] = {"memory": partial(checks.number, least=20)}


@stored("policy")
class Auto(NamedTuple):
    learner: Learner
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
    return Auto(
        learner=new_ridge(job, is_floor, level_room, memory),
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
        options.explaining[0] = True  # A curve looks past the winner, so every bonus must be exact.
    tie = score_at_prices(state, job, ledger, options)
    if by_curve:
        options.explaining[0] = explaining
        curves.keep_reserves(state.curves, job, ledger, options)
    return tie


@inlined
def score_at_prices(state: Auto, job: Job, ledger: Ledger, options: Options) -> float:
    tie, rounds = 1e-10 * reward_spread(state), learner.rounds_remembered(state.learner)
    learner.predict(state.learner, job, state.predictions)
    exploration.bound_bonuses(
        state.exploration, state.predictions, job, ledger, state.prices, options, rounds
    )
    score_against_prices(options, job, ledger, state.prices)
    exploration.narrow_bonuses(state.exploration, state.learner, state.predictions, job, options, rounds, tie)
    if len(job.by_curve):
        curves.note_scores(state.curves, options)
    exploration.force_trials(state.exploration, job, ledger, options, rounds)
    return tie


@policy.record.register(Auto)
def _record(state: Auto, job: Job, ledger: Ledger, traffic: Traffic, action: int) -> None:
    note_choice(state, job, ledger, action)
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
    if action < len(state.exploration.trials):
        state.exploration.trials[action].chosen += 1.0
        state.exploration.trials[action].waiting += 1.0


@policy.learn_reward.register(Auto)
def _learn_reward(state: Auto, job: Job, context: Floats, action: int, reward: float) -> None:
    state.exploration.trials[action].waiting -= 1.0
    if not math.isnan(reward):
        learner.learn(state.learner, job, context, REWARD, action, reward, 1.0)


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
    if outcome.reported and action >= 0:
        learner.learn(state.learner, job, context, target, action, usage, 1.0)


@policy.learn_offline.register(Auto)
def _learn_offline(state: Auto, job: Job, action: int, outcomes: Floats, weight: float) -> None:
    learner.observe_past(state.learner, job)
    focus(job, action)
    for i in range(len(outcomes)):
        if not math.isnan(outcomes[i]):
            outcome = state.predictions.outcome_of[i - 1] if i > 0 else REWARD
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


POLICY = DispatchSpec(build, settings=SETTINGS, takes_keys=True)
