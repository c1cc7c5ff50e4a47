"""The pacing rules of practice, on the estimates and bonuses of `auto`, so that only the pacing differs.

With z an account's excess usage over its root mean square, and T the horizon (or the round, without one):

    integral = max(0, integral + z / sqrt(T))       change = (z - error) / smoothing       error += change
    price = max(0, integral + proportional error + derivative change) * reward spread / root mean square
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job, expected_usage
from tightrope.dispatch.core.options import ALLOWED, NOT_OFFERED, Options
from tightrope.dispatch.core.traffic import Traffic
from tightrope.dispatch.policies import auto
from tightrope.dispatch.policies.auto import Auto
from tightrope.dispatch.theory import units
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem
from tightrope.problem.settings import Checks

SETTINGS: Checks = auto.SETTINGS | {"horizon": units.at_least_one, "step": units.not_negative}


class Gains(NamedTuple):
    integral: float = 0.0
    proportional: float = 0.0
    derivative: float = 0.0
    smoothing: float = 1.0


class Controller:
    rounds: float
    mean_square: float
    integral: float
    error: float
    change: float


class Paced(NamedTuple):
    auto: Auto
    """Of its queues, only the revisions are used."""
    controllers: Annotated[Records[Controller], Kept("account")]
    prices: Floats
    gains: Gains
    horizon: int
    greedy: bool
    """Take only the options that leave the accounts least behind an even pace."""
    overruled: Ints
    """One number: the best action of the last job if a hard limit barred it, or else -1."""
    lags: Floats


def new_paced(
    problem: Problem,
    settings: Mapping[str, Any],
    job: Job,
    level_room: int,
    gains: Gains,
    greedy: bool = False,
) -> Paced:
    learner = auto.build(problem, dict(settings), job, level_room)
    return Paced(
        auto=learner,
        controllers=records(Controller, len(learner.prices)),
        prices=learner.prices,
        gains=gains,
        horizon=settings.get("horizon", problem.horizon or 0),
        greedy=greedy,
        overruled=np.full(1, -1, np.int64),
        lags=np.zeros(len(problem.actions) + 1),
    )


@policy.reprice.register(Paced)
def _reprice(state: Paced, ledger: Ledger) -> None:
    reward_spread, gains = auto.reward_spread(state.auto), state.gains
    for k in range(len(state.prices)):
        seen = state.controllers[k]
        control = seen.integral + gains.proportional * seen.error + gains.derivative * seen.change
        control = control if ledger.rules[k].exact else max(control, 0.0)
        state.prices[k] = (
            control * reward_spread / math.sqrt(seen.mean_square) if seen.mean_square > 0.0 else 0.0
        )


@policy.score.register(Paced)
def _score(state: Paced, job: Job, ledger: Ledger, options: Options) -> float:
    policy.reprice(state, ledger)
    # These rules look past the winner, so every bonus must be exact.
    explaining, options.explaining[0] = options.explaining[0], True
    tie = auto.score_at_prices(state.auto, job, ledger, options)
    options.explaining[0] = explaining
    best = -1
    for option in range(len(options.score)):
        if options.barred[option] != NOT_OFFERED and (
            best < 0 or options.score[option] > options.score[best]
        ):
            best = option
    state.overruled[0] = best if best >= 0 and options.barred[best] != ALLOWED else -1
    if state.greedy:
        _keep_pace(state, job, ledger, options)
    return tie


@inlined
def _lead(job: Job, ledger: Ledger, k: int) -> tuple[float, float]:
    """How far an account would be ahead of an even pace if this round used nothing, and the unit of its lag."""
    rule, account, clock = ledger.rules[k], ledger.accounts[k], ledger.clock[0]
    lead = account.balance + rule.overdraft
    if rule.per_round:
        allowance = job.allowance.values[0, k]
        return lead + rule.sign * allowance, abs(account.allowed + allowance)
    if rule.on_calendar:
        passed = (clock.time - account.period_start) / (account.period_end - account.period_start)
    else:
        passed = min((clock.rounds + 1) / ledger.horizon, 1.0)
    return lead - rule.sign * account.granted * (1.0 - passed), abs(account.granted) * passed


@kernel
def _keep_pace(state: Paced, job: Job, ledger: Ledger, options: Options) -> None:
    """An option's lag is what it adds to the accounts' shortfalls, each as a share of its allowance so far."""
    least = math.inf
    for option in range(len(options.score)):
        state.lags[option] = 0.0
        for c in range(len(job.late) if option < len(options.score) - 1 else 0):
            k = job.account_of[c, option]
            lead, unit = _lead(job, ledger, k)
            usage = ledger.rules[k].sign * expected_usage(job, c, option)
            state.lags[option] += (max(usage - lead, 0.0) - max(-lead, 0.0)) / (unit if unit > 0.0 else 1.0)
        if options.barred[option] == ALLOWED:
            least = min(least, state.lags[option])
    for option in range(len(options.score)):
        # Forced trials stand, or an action that is thought dear would never be found to be otherwise.
        if state.lags[option] > least + 1e-12 and options.score[option] < math.inf:
            options.score[option] = -math.inf


@policy.record.register(Paced)
def _record(state: Paced, job: Job, ledger: Ledger, traffic: Traffic, action: int) -> None:
    auto.note_choice(state.auto, job, ledger, action)
    # As in dual mirror descent, prices answer to the action that was wanted, even if it did not fit.
    wanted = action if state.overruled[0] < 0 else state.overruled[0]
    step = state.gains.integral / math.sqrt(max(state.horizon, ledger.clock[0].rounds))
    for c in range(len(job.late)):
        charged = job.account_of[c, wanted] if wanted < job.account_of.shape[1] else -1
        for k in range(job.account_of[c, 0], job.account_of[c, -1] + 1):
            rule, account, queue = ledger.rules[k], ledger.accounts[k], state.auto.queues[k]
            usage = rule.sign * expected_usage(job, c, wanted) if k == charged else 0.0
            allowance = rule.sign * job.allowance.values[0, k]
            if rule.on_calendar:
                allowance = (account.balance + (usage if wanted == action else 0.0)) / traffic.outlooks[
                    c
                ].remaining
            elif not rule.per_round:
                allowance = rule.sign * account.granted / ledger.horizon
            _steer(
                state.controllers[k],
                usage + queue.revision - allowance,
                step,
                state.gains.smoothing,
                rule.exact,
            )
            queue.revision = 0.0


@inlined
def _steer(seen: Controller, excess: float, step: float, smoothing: float, signed: bool) -> None:
    seen.rounds += 1.0
    seen.mean_square += (excess * excess - seen.mean_square) / seen.rounds
    z = excess / math.sqrt(seen.mean_square) if seen.mean_square > 0.0 else 0.0
    seen.integral = seen.integral + step * z if signed else max(seen.integral + step * z, 0.0)
    seen.change = (z - seen.error) / smoothing
    seen.error += seen.change


@policy.needs_room.register(Paced)
def _needs_room(state: Paced, job: Job) -> bool:
    return policy.needs_room(state.auto, job)


@policy.forest_room.register(Paced)
def _forest_room(state: Paced) -> Any:
    return policy.forest_room(state.auto)


@policy.move_actions.register(Paced)
def _move_actions(state: Paced, moved: Ints) -> None:
    policy.move_actions(state.auto, moved)


@policy.learn_reward.register(Paced)
def _learn_reward(state: Paced, job: Job, context: Floats, action: int, reward: float) -> None:
    policy.learn_reward(state.auto, job, context, action, reward)


@policy.learn_usage.register(Paced)
def _learn_usage(
    state: Paced, job: Job, ledger: Ledger, context: Floats, action: int, outcome: policy.Settlement
) -> None:
    policy.learn_usage(state.auto, job, ledger, context, action, outcome)


@policy.learn_offline.register(Paced)
def _learn_offline(state: Paced, job: Job, action: int, outcomes: Floats, weight: float) -> None:
    policy.learn_offline(state.auto, job, action, outcomes, weight)


@policy.refund.register(Paced)
def _refund(state: Paced, ledger: Ledger, account: int, net_usage: float) -> None:
    policy.refund(state.auto, ledger, account, net_usage)


@policy.count_waiting.register(Paced)
def _count_waiting(state: Paced, action: int, change: float) -> None:
    policy.count_waiting(state.auto, action, change)
