"""Taking the ledger back from a wrong time: the one exception to time that never runs backwards."""

import math
from collections.abc import Sequence

import numpy as np

from tightrope.errors import InputError
from tightrope.jit.state import column
from tightrope.ledger import entries, periods, sums, windows
from tightrope.ledger.accounts import CLOSINGS_KEPT, Ledger
from tightrope.ledger.sums import Sum
from tightrope.problem.constraints import AccountTerms


def rewind(ledger: Ledger, terms: Sequence[AccountTerms], time: float) -> None:
    """Reopen the period that has `time`. Later grants are withdrawn, and later spending moves into it."""
    ahead = [k for k, account in enumerate(ledger.accounts) if account.period_start > time]
    moved = {k: drop_later_periods(ledger, k, terms[k].name, time) for k in ahead}
    ledger.clock[0].time, ledger.clock[0].next_boundary = min(time, ledger.clock[0].time), -math.inf
    for k in ahead:
        stated = terms[k].allowance
        allowance = float(ledger.accounts[k].granted) if isinstance(stated, str) else stated
        periods.open_period(ledger, k, terms[k], time, allowance)
        if not ledger.rules[k].keyed:
            resume(ledger, k, allowance, moved[k])
    for k in np.flatnonzero(column(ledger.rules, "rolling")).tolist():
        windows.rewind(ledger, k)
    periods.open_periods(ledger, terms, ledger.clock[0].time)


def resume(ledger: Ledger, k: int, allowance: float, moved: Sum) -> None:
    """Give the period that has been reopened its allowance, and what was spent in the later ones."""
    periods.grant(ledger, k, allowance)
    account = ledger.accounts[k]
    before = account.balance
    account.balance = sums.add_sum(account.balance_sum, moved, 1.0)
    account.turnover += abs(moved[0])
    entries.close_entry(ledger, k, before)


def drop_later_periods(ledger: Ledger, k: int, name: str, time: float) -> Sum:
    """Go back to the last period with activity that began by `time`. Returns what later ones did to the balance."""
    rule, account, moved = ledger.rules[k], ledger.accounts[k], np.zeros(sums.LENGTH)
    is_idle = False
    while account.period_start > time or is_idle:
        sums.add_sum(moved, account.balance_sum, 1.0)
        sums.add(moved, -rule.sign * account.granted)
        if account.closings == account.forgotten:
            if account.forgotten:
                raise InputError(
                    f"time is too early: {name} can reopen only its last {CLOSINGS_KEPT} periods. "
                    "Rewind to a later time, and mend the rest with correct()"
                )
            # Even its first period was wrong.
            sums.reset(account.balance_sum, rule.sign * account.granted)
            account.period_start = account.period_end = -math.inf
            break
        account.allowed = sums.add(account.allowed_sum, -account.granted)
        account.closings -= 1
        closing = ledger.closings[k, account.closings % CLOSINGS_KEPT]
        if closing.balance_sum[0] > rule.carry:
            sums.add(moved, -rule.carry)
        else:
            sums.add_sum(moved, closing.balance_sum, -1.0)
        account.balance_sum[:], account.granted, is_idle = closing.balance_sum, closing.granted, closing.idle
        account.period_start, account.period_end = closing.start, closing.end
        if rule.sign < 0 or rule.exact:  # They were missed in periods that have not happened.
            account.worst_shortfall, account.peak_backlog = closing.worst_shortfall, closing.peak_backlog
    account.balance = account.balance_sum[0]
    account.turnover = 2.0 * abs(account.granted) + abs(account.balance)
    return moved
