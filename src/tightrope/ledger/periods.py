"""Allowances that are granted whole: for a calendar period, or for the run.

Finding a period is Python, because it needs the time zone database. Moving an account into it is a kernel, because
each key is moved only when it is next touched.
"""

import math
from collections.abc import Sequence
from datetime import tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from tightrope.jit.kernels import kernel
from tightrope.jit.state import Floats, column
from tightrope.ledger import entries, windows
from tightrope.ledger.accounts import CLOSINGS_KEPT, Ledger, shortfall
from tightrope.ledger.calendar import period_of
from tightrope.numerics.symmetric import copy
from tightrope.problem.constraints import AccountTerms, zone_of


def local_zone(terms: Sequence[AccountTerms]) -> tzinfo | None:
    """The zone in which a time without an offset is read; None if the constraints disagree on it."""
    # A rolling window has no calendar, so it has a say only if it names a zone.
    limits = (account.constraint for account in terms if account.constraint.on_calendar)
    zones = {zone_of(limit) for limit in limits if not limit.rolling or limit.timezone}
    return None if len(zones) > 1 else zones.pop() if zones else ZoneInfo("UTC")


@kernel
def grant(ledger: Ledger, k: int, allowance: float) -> None:
    """Make `allowance` the grant of the open period, in place of whatever it was."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    if allowance != account.granted:
        # A grant that is withdrawn cancels exactly, so even a huge one leaves no rounding to tolerate.
        before, turnover = account.balance, max(account.turnover - abs(account.granted), 0.0)
        entries.credit(rule, account, -account.granted)
        entries.earn(rule, account, allowance)
        account.granted, account.turnover = allowance, turnover + abs(allowance)
        if rule.rolling:
            windows.recount(ledger, k)
        entries.close_entry(ledger, k, before)


def grant_stated(ledger: Ledger, terms: Sequence[AccountTerms]) -> None:
    """Grant the allowances that are numbers. Those in a column wait for the period's first row."""
    for k, account in enumerate(terms):
        if not (ledger.rules[k].per_round or ledger.rules[k].keyed or isinstance(account.allowance, str)):
            grant(ledger, k, account.allowance)
    if any(not rule.per_round for rule in ledger.rules):
        ledger.clock[0].next_boundary = -math.inf


def is_due(ledger: Ledger, time: float) -> bool:
    return bool(time >= ledger.clock[0].next_boundary)


def _rolling(ledger: Ledger) -> list[int]:
    """The accounts that are not keys."""
    return (
        np.flatnonzero(column(ledger.rules, "rolling") & ~column(ledger.rules, "keyed")).tolist()
        if ledger.windows.size
        else []
    )


def window_has_moved(ledger: Ledger, time: float) -> bool:
    """Has any rolling window, of a key or not, left a bucket behind since the ledger's time?"""
    rules = (rule for rule in ledger.rules if rule.rolling) if ledger.windows.size else ()
    return any(
        windows.bucket_at(rule, time) > windows.bucket_at(rule, ledger.clock[0].time) for rule in rules
    )


def open_periods(
    ledger: Ledger, terms: Sequence[AccountTerms], time: float, allowances: Floats | None = None
) -> None:
    """Move the clock to `time`, close every period that has ended, and open the ones that follow.

    Without a row's `allowances`, an account whose allowance is a column waits for one.
    """
    ledger.clock[0].time = time = max(time, ledger.clock[0].time)
    for k in _rolling(ledger):
        windows.slide(ledger, k)
    if not is_due(ledger, time):
        return
    next_boundary = math.inf
    for k, stated in enumerate(terms):
        if not ledger.rules[k].per_round:
            allowance = stated.allowance if allowances is None else float(allowances[k])
            allowance = 0.0 if ledger.rules[k].keyed else allowance
            if not isinstance(allowance, str):
                open_period(ledger, k, stated, time, allowance)
            next_boundary = min(next_boundary, ledger.accounts[k].period_end)
    ledger.clock[0].next_boundary = next_boundary


def open_period(ledger: Ledger, k: int, stated: AccountTerms, time: float, allowance: float) -> None:
    """If one account's period has ended by `time`, close it, and open the one that has `time`."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    if time < account.period_end:
        return
    start, end = period_of(time, stated.constraint) if rule.on_calendar else (-math.inf, math.inf)
    if rule.keyed:
        account.period_start, account.period_end = max(start, account.period_end), end
    else:
        roll(ledger, k, start, end, allowance)


@kernel
def roll(ledger: Ledger, k: int, start: float, end: float, allowance: float) -> None:
    """Close an account's period, and any idle ones after it, and open this one."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    if account.period_end > -math.inf:
        start = max(start, account.period_end)
        # Rounding absorbs uneven months and clock changes.
        idle = math.floor((start - account.period_end) / rule.length + 0.5)
        _close(ledger, k, account.period_start, account.period_end, account.granted, False)
        account.jobs, account.earlier_jobs = 0.0, 0.0 if idle else account.jobs
        if idle:
            entries.credit(rule, account, idle * account.granted)
            _close(ledger, k, account.period_end, start, idle * account.granted, True)
        entries.earn(rule, account, allowance)
        account.granted = allowance
    grant(ledger, k, allowance)
    account.period_start, account.period_end = start, end


@kernel
def _close(ledger: Ledger, k: int, start: float, end: float, granted: float, idle: bool) -> None:
    rule, account = ledger.rules[k], ledger.accounts[k]
    closing = ledger.closings[k, account.closings % CLOSINGS_KEPT]
    closing.start, closing.end, closing.granted, closing.idle = start, end, granted, idle
    closing.worst_shortfall, closing.peak_backlog = account.worst_shortfall, account.peak_backlog
    copy(closing.balance_sum, account.balance_sum)
    account.closings += 1
    account.forgotten = max(account.forgotten, account.closings - CLOSINGS_KEPT)
    entries.measure(rule, account, True)
    if rule.hard and entries.is_total_to_reach(rule) and shortfall(rule, account) > 0.0:
        account.breaches += 1
    if account.balance > rule.carry:
        account.turnover = rule.carry  # The rounding so far goes with the balance that is lost.
    entries.clip(rule, account)
