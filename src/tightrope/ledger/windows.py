"""Rolling limits, which hold in every window of their length.

Usage is kept in a ring of time buckets, and counts until its whole bucket has left the window. So the limit is
never passed, and usage is forgiven at most one bucket late. A rolling account has no debt beyond its window.
"""

import math

from tightrope.jit.kernels import inlined, kernel
from tightrope.ledger.accounts import BUCKETS, Ledger, Rule
from tightrope.ledger.sizes import WILD
from tightrope.ledger.sums import reset

_ROUNDINGS = 2.0**12
"""A bucket is a plain sum, so its balance tolerates this many roundings of the allowance."""


@inlined
def bucket_at(rule: Rule, time: float) -> int:
    """Counted from long before any time that is accepted, so that 0 can mean "none yet"."""
    return int(math.floor((max(time, -3e9) + 4e9) * (BUCKETS - 1) / rule.length))  # noqa: RUF046 (for Numba)


@kernel
def recount(ledger: Ledger, k: int) -> None:
    account, within = ledger.accounts[k], 0.0
    for bucket in range(BUCKETS):
        within += max(ledger.windows[k, bucket], 0.0)
    account.balance = reset(account.balance_sum, account.granted - within)
    account.turnover = _ROUNDINGS * abs(account.granted)


@kernel
def slide(ledger: Ledger, k: int) -> None:
    """Forgive what has left the window by the ledger's time."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    now = bucket_at(rule, ledger.clock[0].time)
    if now > account.bucket:
        for bucket in range(max(account.bucket, now - BUCKETS), now):
            ledger.windows[k, (bucket + 1) % BUCKETS] = 0.0
        account.jobs *= math.exp((account.bucket - now) / (BUCKETS - 1))
        account.bucket = now
        recount(ledger, k)


@inlined
def book(ledger: Ledger, k: int, amount: float, time: float) -> None:
    """Count usage at its decision's time, if that is still in the window. The caller moves the balance."""
    account = ledger.accounts[k]
    bucket = min(bucket_at(ledger.rules[k], time), account.bucket)
    if bucket > account.bucket - BUCKETS:
        # So that a slip and its correction leave the ordinary amounts in the bucket.
        most = WILD * account.unit
        ledger.windows[k, bucket % BUCKETS] += min(max(amount, -most), most)


def oldest_time(rule: Rule, now: float) -> float:
    """Usage from this time on still counts at `now`."""
    return float((bucket_at(rule, now) - BUCKETS + 1) * rule.length / (BUCKETS - 1) - 4e9)


def time_holding(ledger: Ledger, k: int, amount: float) -> float:
    """A time in the oldest bucket that has this much usage; minus infinity, before the window, if none has."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    least = min(amount, WILD * account.unit) * (1.0 - 1e-9)
    for age in range(BUCKETS - 1, -1, -1):
        if ledger.windows[k, (account.bucket - age) % BUCKETS] >= least:
            return float((account.bucket - age + 0.5) * rule.length / (BUCKETS - 1) - 4e9)
    return -math.inf


def rewind(ledger: Ledger, k: int) -> None:
    """After the clock has gone back, all that is in the window counts as just used."""
    account, now = ledger.accounts[k], bucket_at(ledger.rules[k], ledger.clock[0].time)
    if account.bucket > now:
        within = ledger.windows[k].clip(0.0).sum()
        ledger.windows[k] = 0.0
        ledger.windows[k, now % BUCKETS], account.bucket = within, now
