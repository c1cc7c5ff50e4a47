"""What the ledger stores.

Allowances and usage keep the signs that users gave them. A balance is `sign * (allowance - usage)`,
with sign -1 for a floor, so that a negative balance always means "behind".
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined
from tightrope.jit.state import Flags, Floats, Kept, Records, column, records
from tightrope.ledger import sums
from tightrope.ledger.calendar import EARLIEST, LATEST
from tightrope.ledger.sums import Sum
from tightrope.persistence.parts import added, require, stored
from tightrope.problem.checks import at_most_so_many
from tightrope.problem.constraints import LONGEST_DUE, AccountTerms, Constraint, Exactly
from tightrope.problem.periods import length_of

CLOSINGS_KEPT = 64
"""How many closed periods can still be reopened by late feedback, a correction or a rewind."""

# Each amount is within a few roundings of the decimal that was meant, so a balance is within this
# share of all the money that has moved.
ROUNDING = 2.0**-51
_MOST_TOLERATED = 2.0**-20
"""Of one allowance, however much has moved."""
_MOST_DEADLINES = 20_000_000
BUCKETS = 40
"""Of a rolling window, which is one bucket shorter."""


class Rule:
    """The terms of one account."""

    sign: float
    exact: bool
    hard: bool
    overdraft: float
    carry: float
    per_round: bool
    on_calendar: bool
    """Not a rolling limit, which is kept as one endless period."""
    rolling: bool
    length: float
    """The mean seconds in a period or window."""
    keyed: bool
    """Is it the seat of a constraint with `by`?"""
    capacity: float
    decay: float
    has_deadlines: bool
    penalty: float
    """0 if a shortfall is owed."""


class Account:
    """The history of one account. The first four are the rounded values of the exact sums."""

    balance: float
    used: float
    held: float
    allowed: float
    holds: int
    turnover: float
    unit: float
    """The size of the latest allowance other than 0; infinite until there has been one."""
    scale: float
    """The size of the largest ordinary amount of late."""
    sized: int
    """How many amounts `scale` has seen."""
    backlog: float
    peak_backlog: float
    worst_shortfall: float
    granted: float
    period_start: float
    period_end: float
    closings: int
    forgotten: int
    """How many of the closings have been overwritten in the ring."""
    breaches: int
    overruns: int
    unreported: int
    refund: float
    refund_kept: float
    """The latest wild refund that `carry` cut short, and how much of it reached the balance."""
    bucket: int
    """The latest of a rolling window."""
    jobs: float
    """Only for a key or a rolling limit: its jobs in the open period, or lately."""
    earlier_jobs: float
    """In the period before."""
    job_size: float
    """Their mean usage, over all actions."""
    planned_usage: float
    chosen_usage: float
    """The means of what its price was set for a job to use, and of what the chosen action did use."""
    not_due: float
    """The allowance whose deadline is still to come. The balance may be behind by that much more."""
    deadlines: int
    """How many rounds ahead the last of those deadlines is."""
    lost: float
    """The shortfall that a penalty has paid for."""
    balance_sum: Sum
    used_sum: Sum
    held_sum: Sum
    allowed_sum: Sum


class Closing:
    """A period that has ended, or a stretch of them in which nothing happened."""

    start: float
    end: float
    idle: bool
    granted: float
    balance_sum: Sum
    """Before `carry`."""
    worst_shortfall: float
    peak_backlog: float
    """Both as they were before it closed."""


class Clock:
    rounds: int
    time: float
    next_boundary: float
    """When the first of the open calendar periods ends."""


def _check(ledger: "Ledger") -> None:
    """The time must lie in each open period, or else the next decision must open one."""
    clock = ledger.clock[0]
    require(0 <= clock.rounds < 2**38, "rounds")
    require(clock.time == -math.inf or EARLIEST <= clock.time < LATEST, "time")
    for name in ("holds", "sized", "closings", "forgotten", "bucket", "breaches", "overruns", "unreported"):
        counts = column(ledger.accounts, name)
        require(((counts >= 0) & (counts < 2**62)).all(), name)
    leads = column(ledger.accounts, "deadlines")
    require(((leads >= 0) & (leads < max(ledger.falling_due.shape[1], 1))).all(), "deadlines")
    for rule, account in zip(ledger.rules, ledger.accounts, strict=True):
        start, end = account.period_start, account.period_end
        require(account.unit > 0 and 0 <= account.closings - account.forgotten <= CLOSINGS_KEPT, "accounts")
        if rule.on_calendar and end > -math.inf:
            require(
                start <= clock.time and start < end and end - start <= 1.1 * rule.length + 2 * 86_400,
                "periods",
            )
        else:
            require(start == -math.inf and math.isinf(end) and account.closings == 0, "periods")
        require(rule.per_round or clock.next_boundary <= end, "periods")
    require(not math.isnan(clock.next_boundary), "periods")


@stored(
    "ledger",
    migrations=[
        added(
            "windows",
            *(
                f"accounts.{name}"
                for name in ("bucket", "jobs", "earlier_jobs", "job_size", "planned_usage", "chosen_usage")
            ),
        ),
        added("falling_due", "accounts.not_due", "accounts.deadlines", "accounts.lost"),
    ],
    required=True,
    check=_check,
    not_finite=(
        *("accounts.period_start", "accounts.period_end", "accounts.unit"),
        *("clock.time", "clock.next_boundary"),
    ),
)
class Ledger(NamedTuple):
    rules: Records[Rule]
    accounts: Annotated[Records[Account], Kept("account")]
    closings: Annotated[Records[Closing], Kept("account")]
    """A ring for each account."""
    windows: Annotated[Floats, Kept("account")]
    """For each rolling account, a ring of buckets."""
    falling_due: Annotated[Floats, Kept("account")]
    """For each account with deadlines, what is due by the end of the next round, of the one after, and so on."""
    clock: Annotated[Records[Clock], Kept()]
    horizon: int
    """0 if it is not known."""
    before_round: Floats
    """Each balance, when the latest round began."""
    outsized: Flags
    """The accounts for which a call has just met an outsized amount."""
    change: Sum


def carry_of(constraint: Constraint) -> float:
    if constraint.carry is not None:
        return constraint.carry
    return (
        0.0
        if constraint.on_calendar and not constraint.rolling and not isinstance(constraint, Exactly)
        else math.inf
    )


def new_ledger(terms: Sequence[AccountTerms], horizon: int | None) -> Ledger:
    """A ledger with every balance at its opening, and no time seen."""
    return ledger_for([account.constraint for account in terms], horizon)


def _longest_due(constraints: Sequence[Constraint]) -> int:
    """-1 if there are no deadlines."""
    dues = (constraint.due for constraint in constraints if constraint.due is not None)
    return max((LONGEST_DUE if isinstance(due, str) else due for due in dues), default=-1)


def ledger_for(constraints: Sequence[Constraint], horizon: int | None) -> Ledger:
    """`constraints` has each account's."""
    count = len(constraints)
    rules = records(
        Rule,
        count,
        sign=[constraint.sign for constraint in constraints],
        exact=[isinstance(constraint, Exactly) for constraint in constraints],
        hard=[constraint.hard for constraint in constraints],
        overdraft=[constraint.overdraft for constraint in constraints],
        carry=[carry_of(constraint) for constraint in constraints],
        per_round=[constraint.per == "round" for constraint in constraints],
        on_calendar=[constraint.on_calendar and not constraint.rolling for constraint in constraints],
        rolling=[constraint.rolling for constraint in constraints],
        length=[length_of(each.per).mean_seconds if each.on_calendar else math.inf for each in constraints],
        keyed=[constraint.by is not None for constraint in constraints],
        capacity=[math.inf if each.capacity is None else each.capacity for each in constraints],
        decay=[constraint.decay or 0.0 for constraint in constraints],
        has_deadlines=[constraint.due is not None for constraint in constraints],
        penalty=[constraint.penalty or 0.0 for constraint in constraints],
    )
    accounts = records(Account, count, period_start=-math.inf, period_end=-math.inf, unit=math.inf)
    openings = np.array([constraint.opening or 0.0 for constraint in constraints])
    column(accounts, "balance")[:] = column(accounts, "balance_sum")[:, 0] = openings
    column(accounts, "turnover")[:] = abs(openings)
    leads = _longest_due(constraints) + 1
    at_most_so_many("the table of accounts by the rounds of the longest due", count * leads, _MOST_DEADLINES)
    any_calendar = any(constraint.on_calendar for constraint in constraints)
    return Ledger(
        rules=rules,
        accounts=accounts,
        closings=records(Closing, (count, CLOSINGS_KEPT if any_calendar else 0)),
        windows=np.zeros((count, BUCKETS * any(constraint.rolling for constraint in constraints))),
        falling_due=np.zeros((count, leads)),
        clock=records(Clock, time=-math.inf, next_boundary=-math.inf if any_calendar else math.inf),
        horizon=horizon or 0,
        before_round=np.zeros(count),
        outsized=np.zeros(count, np.bool_),
        change=np.zeros(sums.LENGTH),
    )


@inlined
def tolerance(account: Account) -> float:
    """The size below which a balance cannot be told from 0, because 0.1 + 0.2 is not 0.3 in floats."""
    return tolerance_beside(account, account.unit)


@inlined
def tolerance_beside(account: Account, allowance: float) -> float:
    return min(ROUNDING * account.turnover, _MOST_TOLERATED * allowance)


def tolerances(accounts: Records[Any]) -> Floats:
    """`tolerance`, for a whole table."""
    sizes: Floats = np.minimum(
        ROUNDING * column(accounts, "turnover"), _MOST_TOLERATED * column(accounts, "unit")
    )
    return sizes


@inlined
def shortfall(rule: Rule, account: Account) -> float:
    """How far the balance is now beyond the overdraft and what is not due yet, or above the capacity."""
    dip = (abs(account.balance) if rule.exact else -account.balance) - rule.overdraft - account.not_due
    dip = max(dip, account.balance - rule.capacity)
    return dip if dip > 2.0 * tolerance(account) else 0.0
