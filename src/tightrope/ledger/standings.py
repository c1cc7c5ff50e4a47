"""Where accounts stand in their present period, read as whole columns so that many keys take little time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from tightrope.jit.state import Flags, Floats, Ints, column
from tightrope.ledger import windows
from tightrope.ledger.accounts import BUCKETS, CLOSINGS_KEPT, Ledger, tolerances
from tightrope.ledger.calendar import period_of
from tightrope.ledger.entries import run_is_over
from tightrope.ledger.keys import Keys
from tightrope.problem.constraints import AccountTerms


class Standings(NamedTuple):
    """An entry for each account. A limit per round or per run has one endless period."""

    rules: Any
    """The records of `Rule`; for keys, just the one that they share."""
    is_open: Flags
    """A key may have a number and no account."""
    limit: Floats
    """NaN while it waits for a column."""
    start: Floats
    end: Floats
    """Of the period. A rolling window has no end."""
    spent: Floats
    held: Floats
    left: Floats
    shortfall: Floats
    used: Floats
    """In all periods."""
    breaches: Ints


HeldBefore = Callable[[Floats], Floats]
"""Given the start of each account's period, what it still holds for jobs from before that."""


class _Lines(NamedTuple):
    accounts: Any
    last_closing: Floats
    """The balance at which the period before the account's own closed, if it had one."""
    windows: Floats


def of_accounts(
    ledger: Ledger, terms: Sequence[AccountTerms], now: float, held_before: HeldBefore | None
) -> Standings:
    """Every account of the ledger. The seat of a constraint with `by` is not open."""
    every, closings = np.arange(len(terms)), column(ledger.closings, "balance_sum")
    latest = (column(ledger.accounts, "closings") - 1) % CLOSINGS_KEPT
    lines = _Lines(
        ledger.accounts, closings[every, latest, 0] if closings.size else np.zeros(len(terms)), ledger.windows
    )
    stated = np.array([math.nan if isinstance(each.allowance, str) else each.allowance for each in terms])
    has_period = column(ledger.accounts, "period_end") > -math.inf
    limit = np.where(has_period, column(ledger.accounts, "granted"), stated)
    is_open = ~column(ledger.rules, "keyed")
    return _standings(ledger, terms, every, lines, is_open, limit, now, held_before)


def of_keys(
    ledger: Ledger,
    terms: Sequence[AccountTerms],
    keys: Keys,
    s: int,
    numbers: Ints | slice,
    now: float,
    held_before: HeldBefore,
) -> Standings:
    """As `seat_key` would find them."""
    seat = keys.seats[s]
    own = slice(seat.first, seat.first + seat.capacity)
    tables: Sequence[Any] = keys.store
    accounts, closings, buckets = (table[own][numbers] for table in tables)
    last_closing = closings["balance_sum"][:, 0, 0] if closings.size else np.zeros(len(accounts))
    stated = seat.allowance
    if math.isnan(stated) and not ledger.rules[seat.account].per_round:
        stated = accounts["granted"]
    limit = np.where(accounts["has_override"], accounts["override"], stated)
    lines, is_open = _Lines(accounts, last_closing, buckets), accounts["opened"].copy()
    return _standings(ledger, terms, np.array([seat.account]), lines, is_open, limit, now, held_before)


def _period(ledger: Ledger, stated: AccountTerms, k: int, now: float) -> tuple[float, float]:
    rule, account = ledger.rules[k], ledger.accounts[k]
    if rule.rolling:
        return windows.oldest_time(rule, now), math.inf
    if now < account.period_end:
        return account.period_start, account.period_end
    return period_of(now, stated.constraint)  # The ledger waits for a row, or for an open decision.


def _within_window(rules: Any, lines: _Lines, now: float) -> Floats:
    present = np.array([windows.bucket_at(rule, now) if rule.rolling else 0 for rule in rules], np.int64)
    latest = column(lines.accounts, "bucket")
    live = np.flatnonzero(column(rules, "rolling") & (present - latest < BUCKETS))
    ages = (present - latest)[live, None] + (latest[live, None] - np.arange(BUCKETS)) % BUCKETS
    within = np.zeros(len(latest))
    within[live] = (lines.windows[live].clip(0.0) * (ages < BUCKETS)).sum(axis=1)
    return within


def _standings(
    ledger: Ledger,
    terms: Sequence[AccountTerms],
    positions: Ints,
    lines: _Lines,
    is_open: Flags,
    limit: Floats,
    now: float,
    held_before: HeldBefore | None,
) -> Standings:
    """`positions` has each line's place in the ledger, or the one seat that they share."""
    rules = np.take(cast("Any", ledger.rules), positions)
    accounts, now = lines.accounts, max(now, ledger.clock[0].time)
    sign, carry, on_calendar, rolling = (rules[name] for name in ("sign", "carry", "on_calendar", "rolling"))
    start, end = np.full(len(positions), -math.inf), np.full(len(positions), math.inf)
    for i in np.flatnonzero(on_calendar | rolling).tolist():
        start[i], end[i] = _period(ledger, terms[positions[i]], positions[i], now)

    balance, rest = accounts["balance_sum"][:, :2].T.copy()
    granted, used = accounts["granted"].copy(), accounts["used_sum"][:, 0].copy()
    all_held, closings = accounts["held_sum"][:, 0].copy(), accounts["closings"].copy()
    held = all_held - held_before(start) if held_before else all_held
    # What a period has taken is what it has lost of its grant and of the balance that it began with.
    opening = np.where(closings > accounts["forgotten"], np.minimum(lines.last_closing, carry), 0.0)
    spent = np.where(closings > 0, granted - sign * (balance - opening) - sign * rest - held, used)
    allowance = np.where(np.isnan(limit), granted, limit)
    left = np.where(rules["per_round"], balance, balance + sign * (allowance - granted))

    ended = accounts["period_end"].copy()
    if (is_over := on_calendar & (ended > -math.inf) & (ended <= start)).any():
        with np.errstate(invalid="ignore"):  # In the lines that have no period.
            idle = np.floor((start - ended) / rules["length"] + 0.5)
            carried = np.minimum(np.minimum(balance, carry) + sign * idle * granted, carry)
        left, spent = np.where(is_over, carried + sign * allowance, left), np.where(is_over, 0.0, spent)
    if rolling.any():
        within = _within_window(rules, lines, now)
        left, spent = np.where(rolling, allowance - within, left), np.where(rolling, within - held, spent)

    rounding = 2.0 * tolerances(accounts)
    dip = np.where(rules["exact"], abs(left), -left) - rules["overdraft"]
    if ledger.falling_due.size:
        dip -= accounts["not_due"]
    dip = np.maximum(dip, left - rules["capacity"])
    is_due = rules["per_round"] | ((sign > 0) & ~rules["exact"])
    if ledger.horizon and len(rules):
        is_due |= np.array([run_is_over(ledger, ledger.rules[k]) for k in positions.tolist()])
    spent, held, left = (np.where(abs(each) > rounding, each, 0.0) for each in (spent, held, left))
    return Standings(
        rules,
        is_open,
        limit,
        np.broadcast_to(start, left.shape),
        np.broadcast_to(end, left.shape),
        spent,
        held,
        left,
        np.where(is_due & (dip > rounding), dip, 0.0),
        used,
        accounts["breaches"].copy(),
    )
