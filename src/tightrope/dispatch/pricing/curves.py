"""Prices for accounts that have too little history to learn their own: each key's, and a rolling limit's.

Every job, whoever sent it, shows what it would use at any price. The mean of that over all jobs is the
constraint's *spend curve*. An account's price is the least at which the curve, times the jobs that the account
still expects, fits what it has left. So a small budget lasts its period on cheaper actions.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job, expected_usage, usage_size
from tightrope.dispatch.core.options import ALLOWED, NOT_OFFERED, Options
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.ledger.accounts import Account, Ledger
from tightrope.ledger.sizes import OUTSIZED
from tightrope.persistence.parts import stored

_BINS, _BINS_PER_OCTAVE = 128, 4.0
_MEMORY = 1000.0
"""Jobs."""
_PRIOR_JOBS = 10.0
"""An account's jobs are taken to be of the common size until it has had about this many."""
_LAST_PERIOD = 0.2
"""The last period's traffic counts as much as this share of the open one."""
_APPETITE_PRIOR = 50.0
"""What one job uses varies far more than its size does, so it takes this many to tell an account's appetite."""
_DEVIATIONS, _SPARE_JOBS = 2.0, 2.0
"""The reserve covers this many deviations of the jobs to come, and so many more: at the end, few are not normal."""
_ROUNDS_AHEAD = 10.0
_STRAYS_TOLERATED = 50.0


class Curve:
    jobs: float
    least: float
    """The mean usage at the highest price."""
    least_hold: float
    """The mean by which that action's hold exceeds its usage."""
    job_size: float
    lowest_octave: float
    has_range: bool
    strays: float
    """How many more of the latest switches fell outside the range of prices than within it."""


@stored("spend_curves")
class Curves(NamedTuple):
    curves: Annotated[Records[Curve], Kept("curve")]
    savings: Annotated[Floats, Kept("curve")]
    """(curve, bin): the mean usage that jobs give up as the price rises through the bin."""
    constraints: Ints
    values: Floats
    """Each option's score for the job last read, at all the prices; minus infinity if it is not offered."""


def new_curves(constraints: Ints, actions: int) -> Curves:
    count = len(constraints)
    return Curves(records(Curve, count), np.zeros((count, _BINS)), constraints, np.zeros(actions + 1))


@inlined
def _usage(job: Job, ledger: Ledger, c: int, option: int) -> float:
    if option == job.account_of.shape[1]:
        return 0.0
    return ledger.rules[job.account_of[c, 0]].sign * expected_usage(job, c, option)


@kernel
def _outlook(job: Job, ledger: Ledger, c: int) -> tuple[float, float, float]:
    """The account's jobs to come after this one, their deviation, and what they and this one may use."""
    k = job.account_of[c, 0]
    rule, account = ledger.rules[k], ledger.accounts[k]
    if rule.per_round:
        # With no end to plan for, a balance is evened out over the next few jobs, around a small reserve.
        allowance, jobs = (
            rule.sign * job.allowance.values[0, k],
            2.0 * math.sqrt(account.jobs) + _ROUNDS_AHEAD,
        )
        reserve = min(jobs * min(account.job_size, abs(allowance)), rule.carry) / 2.0
        return jobs, 0.0, account.balance - reserve + (jobs + 1.0) * allowance
    if rule.rolling:
        # Plan for half a window, in which about half of what is in it leaves.
        return account.jobs / 2.0, math.sqrt(account.jobs / 2.0), (account.balance + account.granted) / 2.0
    # The rate of jobs has a gamma posterior, so the count to come is negative binomial.
    prior = _LAST_PERIOD if account.earlier_jobs > 0.0 else 0.0
    seen = account.jobs + 0.5 + prior * account.earlier_jobs
    jobs = seen * job.period_left[c] / (job.period_seen[c] + prior + 0.001)
    return jobs, math.sqrt(jobs + jobs * jobs / min(seen, account.jobs + _PRIOR_JOBS)), account.balance


@inlined
def _relative_size(curve: Curve, jobs: float, job_size: float) -> float:
    if curve.job_size <= 0.0:
        return 1.0
    return (jobs * job_size / curve.job_size + _PRIOR_JOBS) / (jobs + _PRIOR_JOBS)


@inlined
def _appetite(account: Account) -> float:
    """What the account's jobs use at a price, relative to the curve: they may gain more from dear actions."""
    jobs = min(account.jobs + account.earlier_jobs, _MEMORY)
    if account.planned_usage <= 0.0:
        return 1.0
    return (jobs * min(account.chosen_usage / account.planned_usage, 10.0) + _APPETITE_PRIOR) / (
        jobs + _APPETITE_PRIOR
    )


@kernel
def price(curves: Curves, i: int, job: Job, ledger: Ledger) -> float:
    """Of curve `i`'s account, as the ledger now has it."""
    c, curve, savings = curves.constraints[i], curves.curves[i], curves.savings[i]
    rule, account = ledger.rules[job.account_of[c, 0]], ledger.accounts[job.account_of[c, 0]]
    jobs, deviation, budget = _outlook(job, ledger, c)
    size = _relative_size(curve, account.jobs + account.earlier_jobs, account.job_size)
    if rule.sign > 0.0 and not rule.per_round:
        budget -= size * ((_DEVIATIONS * deviation + _SPARE_JOBS) * max(curve.least, 0.0) + curve.least_hold)
    else:
        jobs = max(jobs - deviation, 0.0)  # A floor must be met even if traffic is light.
    allowed, planned, price = budget / (size * _appetite(account) * (jobs + 1.0)), curve.least, 0.0
    for at in range(_BINS - 1, -1, -1):
        if savings[at] > max(allowed - planned, 0.0):
            within = 1.0 - (allowed - planned) / savings[at] if allowed > planned else _BINS_PER_OCTAVE
            price = 2.0 ** (curve.lowest_octave + (at + within) / _BINS_PER_OCTAVE)
            planned = max(planned, allowed)
            break
        planned += savings[at]
    job.planned[c] = size * planned
    # Jobs that are twice as large switch actions at half the price.
    return price / size


@kernel
def set_prices(curves: Curves, job: Job, ledger: Ledger, prices: Floats) -> None:
    for i in range(len(curves.constraints)):
        prices[job.account_of[curves.constraints[i], 0]] = price(curves, i, job, ledger)


@inlined
def note_scores(curves: Curves, options: Options) -> None:
    for option in range(len(curves.values)):
        curves.values[option] = -math.inf if options.barred[option] == NOT_OFFERED else options.score[option]


@kernel
def keep_reserves(curves: Curves, job: Job, ledger: Ledger, options: Options) -> None:
    """Pass over an action that would leave too little to serve the jobs to come on the cheapest.

    A refused job costs far more than a cheaper answer.
    """
    for i in range(len(curves.constraints)):
        c, curve = curves.constraints[i], curves.curves[i]
        rule, account = ledger.rules[job.account_of[c, 0]], ledger.accounts[job.account_of[c, 0]]
        if rule.sign < 0.0 or rule.per_round:
            continue
        cheapest = math.inf
        for option in range(len(options.score)):
            if options.barred[option] == ALLOWED and options.score[option] > -math.inf:
                cheapest = min(cheapest, _usage(job, ledger, c, option))
        jobs, deviation, budget = _outlook(job, ledger, c)
        size = _relative_size(curve, account.jobs + account.earlier_jobs, account.job_size)
        each = size * curve.least if curve.jobs > 0.0 else cheapest
        spare = (
            budget
            + rule.overdraft
            - max(each, 0.0) * (jobs + _DEVIATIONS * deviation + _SPARE_JOBS)
            - size * curve.least_hold
        )
        for option in range(len(options.score)):
            if _usage(job, ledger, c, option) > max(spare, cheapest):
                options.score[option] = -math.inf


@inlined
def _add_switch(curves: Curves, i: int, at_price: float, saving: float) -> None:
    curve, octave = curves.curves[i], math.log2(max(at_price, 1e-300))
    if not curve.has_range or curve.strays > _STRAYS_TOLERATED:
        # The first prices rest on a guess at the rewards' scale, so the range may have to move.
        curve.lowest_octave, curve.strays = octave - _BINS / _BINS_PER_OCTAVE / 2.0, 0.0
        curve.has_range = at_price > 0.0
        for at in range(_BINS):
            curves.savings[i, at] = 0.0
    place = (octave - curve.lowest_octave) * _BINS_PER_OCTAVE
    curve.strays = max(curve.strays + (-1.0 if 0.0 <= place < _BINS else 1.0), 0.0)
    curves.savings[i, int(min(max(place, 0.0), _BINS - 1.0))] += saving


@kernel
def add_job(curves: Curves, job: Job, ledger: Ledger, prices: Floats) -> None:
    """Follow the best option of the job last scored as each account's price rises from 0."""
    values = curves.values
    for i in range(len(curves.constraints)):
        c, curve = curves.constraints[i], curves.curves[i]
        k = job.account_of[c, 0]
        best, value = -1, -math.inf
        for option in range(len(values)):
            if values[option] + prices[k] * _usage(job, ledger, c, option) > value:
                best, value = option, values[option] + prices[k] * _usage(job, ledger, c, option)
        size = usage_size(job, c)
        # One slip must not bend the curve of every key.
        if best < 0 or (curve.jobs > _PRIOR_JOBS and size > OUTSIZED**2 * curve.job_size > 0.0):
            curve.job_size *= 2.0 if best >= 0 else 1.0
            continue
        if curve.job_size > OUTSIZED**2 * size > 0.0 and curve.jobs <= _PRIOR_JOBS + 1.0:
            curve.jobs = curve.least = curve.least_hold = curve.job_size = 0.0  # It came first.
        curve.jobs = min(curve.jobs + 1.0, _MEMORY)
        weight = 1.0 / curve.jobs
        for at in range(_BINS):
            curves.savings[i, at] *= 1.0 - weight
        while True:
            usage, following, switch = _usage(job, ledger, c, best), -1, math.inf
            for option in range(len(values)):
                other = _usage(job, ledger, c, option)
                if other < usage and values[option] > -math.inf:
                    at_price = (value - values[option] - prices[k] * other) / (usage - other)
                    if at_price < switch:
                        following, switch = option, at_price
            if following < 0:
                break
            other = _usage(job, ledger, c, following)
            _add_switch(curves, i, switch, weight * (usage - other))
            best, value = following, values[following] + prices[k] * other
        is_held = job.late[c] and best < job.account_of.shape[1]
        curve.least += weight * (usage - curve.least)
        curve.least_hold += weight * (
            (max(job.charge.values[c, best] - usage, 0.0) if is_held else 0.0) - curve.least_hold
        )
        curve.job_size += weight * (size - curve.job_size)
