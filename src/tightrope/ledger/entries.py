"""The ledger's rules: every change to a balance goes through one of these kernels, and every breach is counted here.

A round is `open_round`, then `pay` or `hold`, then `close_round`. `fits` is the hard guard.
"""

import math

from tightrope.jit.kernels import inlined, kernel, unit
from tightrope.jit.state import Floats
from tightrope.ledger import windows
from tightrope.ledger.accounts import (
    CLOSINGS_KEPT,
    ROUNDING,
    Account,
    Ledger,
    Rule,
    shortfall,
    tolerance,
    tolerance_beside,
)
from tightrope.ledger.sizes import OUTSIZED, WILD, note_size
from tightrope.ledger.sums import add, add_sum, reset


@inlined
def move(account: Account, change: float) -> None:
    account.balance = add(account.balance_sum, change)
    account.turnover += abs(change)
    account.backlog -= change


@inlined
def credit(rule: Rule, account: Account, allowance: float) -> None:
    account.allowed = add(account.allowed_sum, allowance)
    move(account, rule.sign * allowance)


@inlined
def earn(rule: Rule, account: Account, allowance: float) -> None:
    """Credit the allowance of one round or period."""
    credit(rule, account, allowance)
    if allowance != 0.0:
        account.unit = abs(allowance)


@inlined
def room(rule: Rule, account: Account, allowance: float) -> float:
    """The largest `sign * usage` that a round with this allowance may have under a hard limit."""
    earned = rule.sign * allowance if rule.per_round else 0.0
    tolerated = tolerance_beside(account, abs(earned) if earned != 0.0 else account.unit)
    return account.balance + earned + rule.overdraft + (tolerated + ROUNDING * (abs(earned) + rule.overdraft))


@inlined
def fits(usage: float, room_left: float) -> bool:
    """The hard promise. Using nothing always fits, even while a breach is being repaid."""
    return usage <= room_left or usage <= 0.0


@inlined
def open_round(ledger: Ledger, allowances: Floats) -> None:
    for k in range(len(ledger.accounts)):
        rule, account = ledger.rules[k], ledger.accounts[k]
        ledger.before_round[k] = account.balance
        if rule.per_round:
            earn(rule, account, allowances[k])
            note_size(account, allowances[k])
            # A wild allowance may be taken back as usage, which no sum would show.
            account.unit = min(account.unit, OUTSIZED * account.scale if account.scale else math.inf)


@inlined
def pay(rule: Rule, account: Account, usage: float) -> None:
    account.used = add(account.used_sum, usage)
    move(account, -rule.sign * usage)
    note_size(account, usage)


@inlined
def note_gross(account: Account, usage: float, gross: float) -> None:
    """A usage that is the net of larger amounts has their rounding. If that is all it is, it sets no scale."""
    account.turnover += gross - abs(usage)
    if abs(usage) * WILD < gross:
        account.scale, account.sized = max(account.scale, gross), max(account.sized, 2)


@inlined
def hold(rule: Rule, account: Account, amount: float) -> None:
    account.held = add(account.held_sum, amount)
    account.holds += 1
    move(account, -rule.sign * amount)
    note_size(account, amount)


@inlined
def clip(rule: Rule, account: Account) -> None:
    if account.balance > rule.carry:
        if account.balance - rule.carry > WILD * account.scale:
            account.turnover = rule.carry  # The rounding so far goes with the balance that is lost.
        account.balance = reset(account.balance_sum, rule.carry)


@inlined
def measure(rule: Rule, account: Account, due: bool) -> None:
    """Note the shortfall and backlog. A total that must be reached is not behind until it is `due`."""
    if rule.per_round:
        account.backlog = max(account.backlog, 0.0)
    elif due or (rule.sign > 0 and not rule.exact):
        account.backlog = max(-account.balance, 0.0)
    else:
        account.backlog = 0.0
        return
    if account.backlog > 2.0 * tolerance(account):
        account.peak_backlog = max(account.peak_backlog, account.backlog)
    account.worst_shortfall = max(account.worst_shortfall, shortfall(rule, account))


@inlined
def run_is_over(ledger: Ledger, rule: Rule) -> bool:
    return not rule.on_calendar and 0 < ledger.horizon <= ledger.clock[0].rounds


@inlined
def close_entry(ledger: Ledger, k: int, balance_before: float) -> None:
    """End a round, or an entry made between rounds. It is a breach if it took a hard balance (further) short."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    if rule.per_round:
        clip(rule, account)
    measure(rule, account, run_is_over(ledger, rule))
    if rule.hard and shortfall(rule, account) > 0.0 and _went_short(ledger, rule, account, balance_before):
        account.breaches += 1


@kernel
def _went_short(ledger: Ledger, rule: Rule, account: Account, balance_before: float) -> bool:
    if is_total_to_reach(rule):
        return not rule.on_calendar and ledger.horizon == ledger.clock[0].rounds
    if account.balance > rule.capacity:
        return account.balance > balance_before
    return account.balance < balance_before


@inlined
def is_total_to_reach(rule: Rule) -> bool:
    """A floor for a period or the run. It can be breached only as that ends."""
    return rule.sign < 0.0 and not rule.per_round


@kernel
def close_round(ledger: Ledger) -> None:
    ledger.clock[0].rounds += 1
    for k in range(len(ledger.accounts)):
        close_entry(ledger, k, ledger.before_round[k])


@kernel
def _through_closings(ledger: Ledger, k: int, time: float) -> float:
    """Apply `ledger.change` to the closed period that had `time`, and leave in it what reaches the open one.

    Returns the lowest balance to which a closed period fell.
    """
    account, carry, change = ledger.accounts[k], ledger.rules[k].carry, ledger.change
    oldest = ledger.closings[k, account.forgotten % CLOSINGS_KEPT]
    # An outsized debt that is still in the oldest period kept has been carried through all before it.
    is_slip = change[0] > OUTSIZED * abs(account.granted) and oldest.balance_sum[0] < -change[0] / 2.0
    if account.forgotten > 0 and time < oldest.start and not is_slip:
        # The period is older than any that is kept: drop a refund, but never a charge.
        if change[0] > 0.0 and carry < math.inf:
            reset(change, 0.0)
        return 0.0
    lowest = 0.0
    for position in range(account.forgotten, account.closings):
        closing = ledger.closings[k, position % CLOSINGS_KEPT]
        if time < closing.end:
            balance, is_charge = closing.balance_sum, change[0] < 0.0
            was_clipped = balance[0] > carry
            add_sum(balance, change, 1.0)
            lowest = min(lowest, balance[0]) if is_charge else lowest
            if was_clipped:
                reset(change, 0.0)
                if balance[0] < carry:
                    add_sum(change, balance, 1.0)
                    add(change, -carry)
            elif balance[0] > carry:
                add_sum(change, balance, -1.0)
                add(change, carry)
    return lowest


@inlined
def _net_of_lost_refund(rule: Rule, account: Account, change: float) -> float:
    """`carry` cuts a wild refund short at once. So taking it back takes only what it had added."""
    if change < 0.0 and abs(change + account.refund) < 2.0**-10 * account.refund:
        change, account.refund = (change + account.refund) - account.refund_kept, 0.0
    elif change > WILD * account.scale > 0.0 and account.balance + change / 2.0 > rule.carry:
        account.refund, account.refund_kept = change, rule.carry - account.balance
    return change


@kernel
def _revise(ledger: Ledger, k: int, released: float, usage: float, time: float) -> None:
    """Give back `released` and charge `usage`, in the period of a decision made at `time`."""
    rule, account, change = ledger.rules[k], ledger.accounts[k], ledger.change
    account.used = add(account.used_sum, usage)
    if rule.rolling:
        windows.book(ledger, k, usage - released, time)
        windows.recount(ledger, k)
        return
    if time < account.period_start:
        reset(change, rule.sign * released)
        add(change, -rule.sign * usage)
        lowest = _through_closings(ledger, k, time)
        account.balance = add_sum(account.balance_sum, change, 1.0)
        account.turnover += abs(change[0])
        if -lowest - rule.overdraft > 2.0 * tolerance(account):
            account.worst_shortfall = max(account.worst_shortfall, -lowest - rule.overdraft)
            # `close_entry` counts the breach if it reaches the open period.
            if rule.hard and (shortfall(rule, account) == 0.0 or is_total_to_reach(rule)):
                account.breaches += 1
    else:
        move(account, rule.sign * released)
        charge = -rule.sign * usage
        move(account, _net_of_lost_refund(rule, account, charge) if rule.per_round else charge)
    _forget_if_taken_back(account, max(abs(released), abs(usage)))


@inlined
def _net_flow(account: Account) -> float:
    return abs(account.allowed) + abs(account.used) + account.held


@inlined
def _forget_if_taken_back(account: Account, size: float) -> None:
    """An entry that dwarfs all that remains has cancelled a slip, and must leave no tolerance or backlog."""
    if size > 16.0 * _net_flow(account):
        account.turnover = min(account.turnover, 2.0 * _net_flow(account))
        account.backlog = min(account.backlog, _net_flow(account))


@inlined
def _release(account: Account, amount: float) -> None:
    account.holds -= 1
    account.held = add(account.held_sum, -amount) if account.holds else reset(account.held_sum, 0.0)


@unit
def settle(ledger: Ledger, k: int, held: float, usage: float, time: float) -> None:
    """End a hold by charging the usage in full, whatever was held."""
    account = ledger.accounts[k]
    before = account.balance
    _release(account, held)
    _revise(ledger, k, held, usage, time)
    note_size(account, usage)
    close_entry(ledger, k, before)


@kernel
def correct(ledger: Ledger, k: int, usage: float, time: float) -> None:
    """Add to the usage (or, if negative, take from it) in the period that had `time`."""
    account = ledger.accounts[k]
    before = account.balance
    _revise(ledger, k, 0.0, usage, time)
    if not ledger.rules[k].rolling:
        account.turnover = min(account.turnover, 2.0 * _net_flow(account))
    if ledger.rules[k].per_round and account.sized <= 2 and abs(usage) > WILD * abs(account.balance):
        account.turnover = abs(
            account.balance
        )  # Its very first allowance was wild, before there was a scale.
    close_entry(ledger, k, before)


@kernel
def undo(ledger: Ledger, k: int, held: float, paid: float, allowance: float, time: float) -> float:
    """Cancel one round of an account; `held` is NaN without an open hold. Returns the allowance taken back."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    before = account.balance
    if math.isnan(held):
        _revise(ledger, k, 0.0, -paid, time)
    else:
        _release(account, held)
        _revise(ledger, k, held, 0.0, time)
    taken = 0.0
    if rule.per_round:
        taken = allowance
        if not rule.exact:
            taken = rule.sign * min(rule.sign * allowance, max(account.balance + rule.overdraft, 0.0))
        credit(rule, account, -taken)
        _forget_if_taken_back(account, abs(taken))
    close_entry(ledger, k, before)
    return taken
