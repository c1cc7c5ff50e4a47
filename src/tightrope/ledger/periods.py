"""Allowances that are granted whole: for a calendar period, or for the run.

This is Python because it needs the time zone database, and runs once a period, not once a round.
"""

import math
from collections.abc import Sequence
from datetime import tzinfo
from zoneinfo import ZoneInfo

from tightrope.jit.state import Floats
from tightrope.ledger import entries
from tightrope.ledger.accounts import CLOSINGS_KEPT, Ledger
from tightrope.ledger.calendar import Period, period_at, periods_between
from tightrope.problem.constraints import AccountTerms, zone_of


def local_zone(terms: Sequence[AccountTerms]) -> tzinfo | None:
    """The zone in which a time without an offset is read; None if the constraints disagree on it."""
    zones = {zone_of(account.constraint) for account in terms if account.constraint.on_calendar}
    return None if len(zones) > 1 else zones.pop() if zones else ZoneInfo("UTC")


def grant(ledger: Ledger, k: int, allowance: float) -> None:
    """Make `allowance` the grant of the open period, in place of whatever it was."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    if allowance != account.granted:
        # A grant that is withdrawn cancels exactly, so even a huge one leaves no rounding to tolerate.
        before, turnover = account.balance, max(account.turnover - abs(account.granted), 0.0)
        entries.credit(rule, account, -account.granted)
        entries.earn(rule, account, allowance)
        account.granted, account.turnover = allowance, turnover + abs(allowance)
        entries.close_entry(ledger, k, before)


def grant_stated(ledger: Ledger, terms: Sequence[AccountTerms]) -> None:
    """Grant the allowances that are numbers. Those in a column wait for the period's first row."""
    for k, account in enumerate(terms):
        if not ledger.rules[k].per_round and not isinstance(account.allowance, str):
            grant(ledger, k, account.allowance)
    if any(not rule.per_round for rule in ledger.rules):
        ledger.clock[0].next_boundary = -math.inf


def is_due(ledger: Ledger, time: float) -> bool:
    return bool(time >= ledger.clock[0].next_boundary)


def open_periods(
    ledger: Ledger, terms: Sequence[AccountTerms], time: float, allowances: Floats | None = None
) -> None:
    """Move the clock to `time`, close every period that has ended, and open the ones that follow.

    Without a row's `allowances`, an account whose allowance is a column waits for one.
    """
    ledger.clock[0].time = time = max(time, ledger.clock[0].time)
    if not is_due(ledger, time):
        return
    next_boundary = math.inf
    for k, stated in enumerate(terms):
        if not ledger.rules[k].per_round:
            allowance = stated.allowance if allowances is None else float(allowances[k])
            if not isinstance(allowance, str):
                open_period(ledger, k, stated, time, allowance)
            next_boundary = min(next_boundary, ledger.accounts[k].period_end)
    ledger.clock[0].next_boundary = next_boundary


def open_period(ledger: Ledger, k: int, stated: AccountTerms, time: float, allowance: float) -> None:
    """If one account's period has ended by `time`, close it, and open the one that has `time`."""
    rule, account, constraint = ledger.rules[k], ledger.accounts[k], stated.constraint
    if time < account.period_end:
        return
    start, end = -math.inf, math.inf
    if rule.on_calendar:
        start, end = period_at(time, constraint.per, zone_of(constraint))
    if account.period_end > -math.inf:
        start = max(start, account.period_end)
        idle = periods_between(account.period_end, start, constraint.per)
        _close(ledger, k, Period(account.period_start, account.period_end), account.granted, False)
        if idle:
            entries.credit(rule, account, idle * account.granted)
            _close(ledger, k, Period(account.period_end, start), idle * account.granted, True)
        entries.earn(rule, account, allowance)
        account.granted = allowance
    grant(ledger, k, allowance)
    account.period_start, account.period_end = start, end


def _close(ledger: Ledger, k: int, period: Period, granted: float, idle: bool) -> None:
    rule, account = ledger.rules[k], ledger.accounts[k]
    closing = ledger.closings[k, account.closings % CLOSINGS_KEPT]
    closing.start, closing.end, closing.granted, closing.idle = *period, granted, idle
    closing.worst_shortfall, closing.peak_backlog = account.worst_shortfall, account.peak_backlog
    closing.balance_sum[:] = account.balance_sum
    account.closings += 1
    account.forgotten = max(account.forgotten, account.closings - CLOSINGS_KEPT)
    entries.measure(rule, account, True)
    if account.balance > rule.carry:
        account.turnover = rule.carry  # The rounding so far goes with the balance that is lost.
    entries.clip(rule, account)
