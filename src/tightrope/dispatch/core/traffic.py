"""How many jobs are still to come before an allowance that was granted whole runs out of time.

For a calendar period, that is the usual traffic in the rest of the period, scaled by how busy this
period has been so far.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.ledger.accounts import Ledger, Rule
from tightrope.persistence.parts import stored

_BINS = 48
_MEMORY = 0.75
"""The weight that the usual traffic keeps when another period closes."""
_CUSHION = 0.02
"""The share of a period's jobs by which the forecast errs on the safe side."""
_TRUST = 0.1
"""The share of a usual period's jobs after which its own traffic counts as much as the usual."""


class Outlook:
    """One constraint's open period."""

    start: float
    end: float
    watched_from: float
    """The share of the period that had passed when the first job ever came; 0 in later periods."""
    jobs: float
    remaining: float
    """The jobs to plan for, this one included."""
    whole: float
    """The jobs expected in the whole period."""


@stored("traffic")
class Traffic(NamedTuple):
    outlooks: Annotated[Records[Outlook], Kept("constraint")]
    current: Annotated[Floats, Kept("constraint")]
    """Jobs in each bin of the open period."""
    past_jobs: Annotated[Floats, Kept("constraint")]
    past_watched: Annotated[Floats, Kept("constraint")]
    """How many times each bin was watched, discounted as `past_jobs` is."""
    usual: Annotated[Floats, Kept("constraint")]
    """The jobs expected before each bin, and lastly in the whole period."""


def new_traffic(constraints: int) -> Traffic:
    return Traffic(
        outlooks=records(Outlook, constraints),
        current=np.zeros((constraints, _BINS)),
        past_jobs=np.zeros((constraints, _BINS)),
        past_watched=np.zeros((constraints, _BINS)),
        usual=np.zeros((constraints, _BINS + 1)),
    )


@kernel
def _close_period(traffic: Traffic, c: int) -> None:
    jobs, watched = traffic.past_jobs[c], traffic.past_watched[c]
    all_jobs = all_watched = 0.0
    for b in range(_BINS):
        jobs[b] = _MEMORY * jobs[b] + traffic.current[c, b]
        watched[b] = _MEMORY * watched[b] + min(
            max(b + 1 - traffic.outlooks[c].watched_from * _BINS, 0.0), 1.0
        )
        traffic.current[c, b] = 0.0
        all_jobs, all_watched = all_jobs + jobs[b], all_watched + watched[b]
    # A bin that was hardly watched is taken to be an average one.
    average = all_jobs / max(all_watched, 0.1)
    for b in range(_BINS):
        traffic.usual[c, b + 1] = traffic.usual[c, b] + (jobs[b] + 0.05 * average) / (watched[b] + 0.05)


@kernel
def _count_job(traffic: Traffic, c: int, start: float, end: float, time: float) -> float:
    """Count a job at `time`, and return how many more to expect in its period."""
    outlook, usual = traffic.outlooks[c], traffic.usual[c]
    passed = (time - start) / (end - start)
    if outlook.end != end or outlook.jobs == 0.0:
        if outlook.jobs > 0.0:
            _close_period(traffic, c)
        outlook.watched_from = 0.0 if outlook.jobs > 0.0 else passed
        outlook.start, outlook.end, outlook.jobs = start, end, 0.0
    b = min(int(passed * _BINS), _BINS - 1)
    traffic.current[c, b] += 1.0
    outlook.jobs += 1.0
    if usual[_BINS] == 0.0:
        return outlook.jobs * (1.0 - passed) / (passed - outlook.watched_from + 0.1 / _BINS)
    usual_so_far = usual[b] + (usual[b + 1] - usual[b]) * (passed * _BINS - b)
    prior = _TRUST * usual[_BINS] + 3.0
    to_come: float = (usual[_BINS] - usual_so_far) * (outlook.jobs + prior) / (usual_so_far + prior)
    return to_come


@inlined
def _safe_side(rule: Rule, to_come: float, whole: float) -> float:
    """A budget must outlast a busy end of period, and a floor be met before a quiet one."""
    margin = 0.0 if rule.exact else rule.sign * (_CUSHION * whole + 2.0 * math.sqrt(max(to_come, 0.0)))
    return 1.0 + max(to_come + margin, 0.0)


@inlined
def count_job(traffic: Traffic, ledger: Ledger, account_of: Ints) -> None:
    """Bring every constraint's outlook up to the job that is being decided."""
    rounds_left = ledger.horizon - ledger.clock[0].rounds
    for c in range(len(account_of)):
        rule, account, outlook = (
            ledger.rules[account_of[c, 0]],
            ledger.accounts[account_of[c, 0]],
            traffic.outlooks[c],
        )
        if rule.on_calendar:
            to_come = _count_job(traffic, c, account.period_start, account.period_end, ledger.clock[0].time)
            outlook.whole = outlook.jobs + to_come
            outlook.remaining = _safe_side(rule, to_come, outlook.whole)
            if rounds_left > 0:
                outlook.remaining = min(outlook.remaining, rounds_left)
        elif not rule.per_round:
            outlook.whole, outlook.remaining = ledger.horizon, max(rounds_left, 1)


@kernel
def period_shares(traffic: Traffic, ledger: Ledger, c: int, k: int) -> tuple[float, float]:
    """The shares of an open period's traffic that have been watched, and that are to come. Nothing changes."""
    account, outlook, usual, clock = (
        ledger.accounts[k],
        traffic.outlooks[c],
        traffic.usual[c],
        ledger.clock[0],
    )
    if not ledger.rules[k].on_calendar or account.period_end == -math.inf:
        passed = min(clock.rounds / ledger.horizon, 1.0) if ledger.horizon else 0.0
        return passed, 1.0 - passed
    passed = min((clock.time - account.period_start) / (account.period_end - account.period_start), 1.0)
    if usual[_BINS] > 0.0:
        b = min(int(passed * _BINS), _BINS - 1)
        share = (usual[b] + (usual[b + 1] - usual[b]) * (passed * _BINS - b)) / usual[_BINS]
        # The clock tempers a profile that one quiet period may have bent.
        passed = 0.9 * share + 0.1 * passed
    missed = (
        passed if outlook.jobs == 0.0 else outlook.watched_from if outlook.end == account.period_end else 0.0
    )
    return max(passed - missed, 0.0), 1.0 - passed


def resume_at(traffic: Traffic, ledger: Ledger, account_of: Ints) -> None:
    """After a rewind, take each reopened period to have had its usual traffic so far."""
    for c, outlook in enumerate(traffic.outlooks):
        account = ledger.accounts[account_of[c, 0]]
        if ledger.rules[account_of[c, 0]].on_calendar and outlook.start > account.period_start:
            outlook.start, outlook.end = account.period_start, account.period_end
            bins = int(_BINS * (ledger.clock[0].time - outlook.start) / (outlook.end - outlook.start))
            traffic.current[c] = np.diff(traffic.usual[c]) * (np.arange(_BINS) < bins)
            outlook.jobs, outlook.watched_from = traffic.current[c].sum(), 0.0
