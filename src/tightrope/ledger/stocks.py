"""The ledger's rules for stocks: decay, deadlines, and a shortfall that is lost at a penalty.

A round of such an account is `open_round`, `pay`, `end_round` and `close_round`.
"""

from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Account, Ledger, Rule, shortfall, tolerance
from tightrope.ledger.entries import move
from tightrope.ledger.sums import reset

_ROUNDING = 2.0**-52


@inlined
def decayed(rule: Rule, balance: float) -> float:
    """What a round loses of the balance that it begins with."""
    return rule.decay * max(balance, 0.0)


@inlined
def rounds_after(ledger: Ledger) -> int:
    """How many rounds follow the open one before the horizon; negative without a horizon, or past it."""
    return ledger.horizon - ledger.clock[0].rounds - 1


@kernel
def schedule(ledger: Ledger, k: int, allowance: float, due: float, out: Floats) -> int:
    """Write what falls due at the end of the open round, of the next, and so on. Returns the last lead.

    Work is done oldest first, so a deadline also holds for all that came before. So does the horizon.
    """
    waiting, left = ledger.accounts[k].deadlines, rounds_after(ledger)
    last = int(min(max(due, 0.0), len(out) - 1.0)) if allowance > 0.0 else max(waiting - 1, 0)
    last = min(last, left) if left >= 0 else last
    for lead in range(last + 1):
        out[lead] = ledger.falling_due[k, lead] if lead < waiting else 0.0
    for lead in range(last + 1, waiting):
        out[last] += ledger.falling_due[k, lead]
    out[last] += allowance
    return last


@inlined
def not_due_after(falling_due: Floats, last: int) -> float:
    """At the end of the open round, given its `schedule`. It is rounded up, so that no rounding is overdue."""
    total = 0.0
    for lead in range(1, last + 1):
        total += falling_due[lead]
    return total * (1.0 + _ROUNDING * (last // 4))


@inlined
def _forgive(rule: Rule, account: Account) -> float:
    lost = shortfall(rule, account) if account.balance < 0.0 else 0.0
    if lost > 0.0:
        account.worst_shortfall = max(account.worst_shortfall, lost)
        account.lost += lost
        account.backlog -= lost
        account.balance = reset(account.balance_sum, 0.0 - (rule.overdraft + account.not_due))
    return lost


@kernel
def end_round(ledger: Ledger, k: int, allowance: float, due: float) -> float:
    """Apply an account's decay, deadlines and penalty. Returns what the penalty adds to the cost."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    if rule.decay > 0.0:
        move(account, -decayed(rule, ledger.before_round[k]))
    if rule.has_deadlines:
        falling_due, was = ledger.falling_due[k], account.not_due
        account.deadlines = schedule(ledger, k, allowance, due, falling_due)
        account.not_due = not_due_after(falling_due, account.deadlines)
        for lead in range(account.deadlines):
            falling_due[lead] = falling_due[lead + 1]
        if account.balance < 0.0:
            # A deadline that passes takes a balance short without moving it.
            ledger.before_round[k] += was - account.not_due - tolerance(account)
    return rule.penalty * _forgive(rule, account) if rule.penalty > 0.0 else 0.0


def keep_deadlines(ledger: Ledger, k: int, due: int | str | None, owed: Floats | None) -> None:
    """After a change of problem: what was `owed` keeps its deadlines, unless the new `due` is sooner."""
    account, line = ledger.accounts[k], ledger.falling_due[k]
    kept = min(account.deadlines, len(line) - 1 if isinstance(due, str) else due or 0)
    if owed is None or not kept:
        account.deadlines, account.not_due = 0, 0.0
    else:
        line[kept - 1], account.deadlines = owed[kept - 1 : account.deadlines].sum(), kept
