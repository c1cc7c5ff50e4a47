"""The options of one round: which the ledger allows, how the policy scores them, and the draw."""

import math
from typing import NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job, expected_usage
from tightrope.jit.kernels import inlined, kernel, unit
from tightrope.jit.state import Flags, Floats, Ints
from tightrope.ledger.accounts import Ledger
from tightrope.ledger.entries import fits, room

ALLOWED = -1
NOT_OFFERED = -2
MIX = -1.0
"""What a policy returns for `tie` if its scores are the weights of a mix to draw from."""


class Options(NamedTuple):
    """One entry per action, and a last one for declining."""

    barred: Ints
    """ALLOWED, NOT_OFFERED, or the account whose hard limit bars the action."""
    estimate: Floats
    bonus: Floats
    priced_usage: Floats
    score: Floats
    probability: Floats
    merits: Floats
    """By action: what ranks it as a fall-back; NaN if it does not fit, or was taken."""
    suggested: Ints
    """One number: the option that the policy chose, whichever was booked."""
    explaining: Flags
    """One flag. Unless it is set, a policy may overstate the bonus of an action that loses anyway."""
    may_decline: bool
    explore: float


def new_options(actions: int, may_decline: bool, explore: float) -> Options:
    estimate, bonus, priced_usage, score, probability = np.zeros((5, actions + 1))
    barred = np.zeros(actions + 1, np.int64)
    return Options(
        barred,
        estimate,
        bonus,
        priced_usage,
        score,
        probability,
        np.zeros(actions),
        np.zeros(1, np.int64),
        np.zeros(1, np.bool_),
        may_decline,
        explore,
    )


@inlined
def guard(options: Options, job: Job, ledger: Ledger) -> None:
    """Bar what is not offered, and what a hard limit cannot afford."""
    barred = options.barred
    actions = len(barred) - 1
    for action in range(actions):
        barred[action] = ALLOWED if job.available.values[0, action] != 0.0 else NOT_OFFERED
    barred[actions] = ALLOWED if options.may_decline else NOT_OFFERED
    for c in range(len(job.late)):
        if not ledger.rules[job.account_of[c, 0]].hard:
            continue
        k, room_left = -1, 0.0
        for action in range(actions):
            if job.account_of[c, action] != k:
                k = job.account_of[c, action]
                room_left = room(ledger.rules[k], ledger.accounts[k], job.allowance.values[0, k])
            if barred[action] == ALLOWED and not fits(job.charge.values[c, action], room_left):
                barred[action] = k


@kernel
def first_unaffordable(job: Job, ledger: Ledger, action: int) -> int:
    """The account whose hard limit an action would break, offered or not; or ALLOWED."""
    for c in range(len(job.late)):
        k = job.account_of[c, action]
        left = room(ledger.rules[k], ledger.accounts[k], job.allowance.values[0, k])
        if ledger.rules[k].hard and not fits(job.charge.values[c, action], left):
            return int(k)
    return ALLOWED


@kernel
def barring_account(options: Options) -> int:
    """If no action fitted, the account that barred the best of them; else ALLOWED."""
    account, best = ALLOWED, -math.inf
    for action in range(len(options.merits)):
        merit, barred = options.estimate[action] - options.priced_usage[action], int(options.barred[action])
        if barred == ALLOWED:
            return ALLOWED
        if barred != NOT_OFFERED and (account == ALLOWED or merit > best):
            account, best = barred, merit
    return account


@inlined
def note_merits(options: Options, taken: int) -> None:
    """A fall-back is no time to explore, so the bonus is left out."""
    for action in range(len(options.merits)):
        fits_too = options.barred[action] == ALLOWED and action != taken
        options.merits[action] = (
            options.estimate[action] - options.priced_usage[action] if fits_too else math.nan
        )


@inlined
def insist(options: Options, action: int) -> int:
    for option in range(len(options.probability)):
        options.probability[option] = option == action
    return action


@inlined
def score_against_prices(options: Options, job: Job, ledger: Ledger, prices: Floats) -> None:
    """Score each option as its estimate, plus its bonus, less its usage at these prices."""
    actions = len(options.score) - 1
    for action in range(actions):
        options.priced_usage[action] = 0.0
    for c in range(len(job.late)):
        sign = ledger.rules[job.account_of[c, 0]].sign
        for action in range(actions):
            options.priced_usage[action] += (
                sign * prices[job.account_of[c, action]] * expected_usage(job, c, action)
            )
    options.estimate[actions] = job.decline_reward
    for option in range(actions + 1):
        options.score[option] = (
            options.estimate[option] + options.bonus[option] - options.priced_usage[option]
        )


@inlined
def _weight(score: float, best: float, tie: float) -> float:
    if tie == MIX:
        return score if best > 0.0 else 1.0
    return 0.0 if score < best - tie else 1.0


@unit
def draw(options: Options, tie: float, chance: float) -> int:
    """Set each option's probability, and pick one with `chance` in [0, 1). Scores within `tie` are equal."""
    barred, score, probability = options.barred, options.score, options.probability
    best, allowed = -math.inf, 0
    for option in range(len(score)):
        probability[option] = 0.0
        if barred[option] == ALLOWED:
            allowed += 1
            best = max(best, score[option])
    chosen = len(score) - 1
    if allowed == 0:
        probability[chosen] = 1.0
        return chosen
    total = 0.0
    for option in range(len(score)):
        if barred[option] == ALLOWED:
            total += _weight(score[option], best, tie)
    share = (1.0 - allowed * options.explore) / total
    for option in range(len(score)):
        if barred[option] == ALLOWED:
            probability[option] = options.explore + share * _weight(score[option], best, tie)
            if probability[option] > 0.0 and chance >= 0.0:
                chosen = option
                chance -= probability[option]
    return chosen
