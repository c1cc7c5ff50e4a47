"""The baseline's side of the policy contract: optimistic ridge estimates against the queues' prices."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from benchmarks.dispatch_family.baseline import queues, ridge
from benchmarks.dispatch_family.baseline.queues import Queue
from benchmarks.dispatch_family.baseline.ridge import StandardRidge, spread
from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import ALLOWED, Options, score_against_prices
from tightrope.dispatch.core.traffic import Traffic
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.ledger.accounts import Ledger
from tightrope.numerics.symmetric import dot, form_weights, quadratic_form
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of

_REWARD = 0
_DECIDED = 1
"""An outcome that is seen at once, so that its widths count the decisions that still wait for a reward."""


class FixedRidge(NamedTuple):
    model: StandardRidge
    queues: Annotated[Records[Queue], Kept("account")]
    trials: Annotated[Floats, Kept("action")]
    next_rebuild: Annotated[Ints, Kept()]
    outcome_of: Ints
    """For each late constraint, the model's outcome that predicts its usage."""
    prices: Floats


def build(problem: Problem, job: Job, levels: int) -> FixedRidge:
    return FixedRidge(
        model=ridge.new_standard_ridge(job, 2 + int(job.late.sum()), levels),
        queues=records(Queue, len(accounts_of(problem))),
        trials=np.zeros(len(problem.actions)),
        next_rebuild=np.zeros(1, np.int64),
        outcome_of=_DECIDED + np.cumsum(job.late, dtype=np.int64),
        prices=np.zeros(len(accounts_of(problem))),
    )


@policy.reprice.register(FixedRidge)
def _reprice(state: FixedRidge, ledger: Ledger) -> None:
    reward_spread = spread(state.model.targets[_REWARD])
    queues.set_prices(state.queues, ledger.clock[0].rounds, reward_spread, state.prices)


@policy.score.register(FixedRidge)
def _score(state: FixedRidge, job: Job, ledger: Ledger, options: Options) -> float:
    model, past = state.model, ledger.clock[0].rounds
    if past >= state.next_rebuild[0]:
        ridge.rebuild(model, job)
        state.next_rebuild[0] = past + max(1, min(past // 8, 1000))
    size = ridge.read_context(model, job, job.context, True)
    rewards = model.targets[_REWARD]
    noise = (rewards.errors + 5.0 * spread(rewards) ** 2) / (rewards.count + 5.0)
    optimism = 0.5 * math.log(past + 2.0) * noise
    form_weights(model.standard, model.form, size)
    for action in range(len(state.trials)):
        variance = max(quadratic_form(model.inverse[_DECIDED, action], model.form, size), 0.0)
        options.estimate[action] = dot(model.standard, model.weights[_REWARD, action], size)
        options.bonus[action] = math.sqrt(optimism * variance)
    _expect_usage(state, job, model.standard, size)
    policy.reprice(state, ledger)
    score_against_prices(options, job, ledger, state.prices)
    _force_trials(state.trials, options, 0.5 * math.log(past + 1.0))
    return 1e-10 * spread(rewards)


@inlined
def _expect_usage(state: FixedRidge, job: Job, features: Floats, size: int) -> None:
    for c in range(len(job.late)):
        if job.late[c]:
            outcome = state.outcome_of[c]
            for action in range(len(state.trials)):
                predicted = max(dot(features, state.model.weights[outcome, action], size), 0.0)
                unseen = job.has_hold[c] and state.model.gram[outcome, action, 0] == 0.0
                job.expected[c, action] = job.charge.values[c, action] if unseen else predicted


@inlined
def _force_trials(trials: Floats, options: Options, enough: float) -> None:
    """Put the least-tried actions first if they are short of trials, so that bad luck cannot lock one out."""
    fewest = math.inf
    for action in range(len(trials)):
        if options.barred[action] == ALLOWED:
            fewest = min(fewest, trials[action])
    if fewest < enough:
        for action in range(len(trials)):
            if trials[action] == fewest:
                options.score[action] = math.inf


@policy.record.register(FixedRidge)
def _record(state: FixedRidge, job: Job, ledger: Ledger, traffic: Traffic, action: int) -> None:
    ridge.count_context(state.model, job, ledger.clock[0].rounds)
    queues.advance(state.queues, job, ledger, action)
    if action < len(state.trials):
        state.trials[action] += 1.0
        ridge.update(state.model, job, job.context, _DECIDED, action, 0.0)


@inlined
def _update(state: FixedRidge, job: Job, context: Floats, outcome: int, action: int, value: float) -> None:
    ridge.update(state.model, job, context, outcome, action, value)
    if state.model.targets[outcome].count <= 8.0:
        state.next_rebuild[0] = 0


@policy.learn_reward.register(FixedRidge)
def _learn_reward(state: FixedRidge, job: Job, context: Floats, action: int, reward: float) -> None:
    if not math.isnan(reward):
        _update(state, job, context, _REWARD, action, reward)


@policy.learn_usage.register(FixedRidge)
def _learn_usage(
    state: FixedRidge, job: Job, ledger: Ledger, context: Floats, action: int, outcome: policy.Settlement
) -> None:
    sign = ledger.rules[outcome.account].sign
    state.queues[outcome.account].revision += sign * (outcome.usage - outcome.expected)
    if outcome.reported:
        _update(state, job, context, state.outcome_of[outcome.constraint], action, outcome.usage)
