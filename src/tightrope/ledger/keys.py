"""Accounts per key. They live in a compact store beside the ledger, so that idle ones cost no time.

A constraint with `by` has one account in the ledger, its *seat*. A job's key is loaded into the seat, brought up to
date, booked by the ordinary rules, and stored again. An empty seat holds only the constraint's open period.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from tightrope.jit.kernels import inlined, kernel, unit
from tightrope.jit.state import Floats, Ints, Kept, Length, Records, column, records
from tightrope.ledger import periods, windows
from tightrope.ledger.accounts import BUCKETS, CLOSINGS_KEPT, Ledger
from tightrope.persistence.parts import require, stored
from tightrope.problem.constraints import AccountTerms

NO_KEY = -1
KEY_CLOSINGS = 2
"""A key remembers its last period with activity, and the idle stretch after it."""

_ShortSum: TypeAlias = Annotated[Floats, Length(4)]


class KeyAccount:
    """The fields of `Account` that are a key's own, and then what only a key has."""

    balance_sum: _ShortSum
    used_sum: _ShortSum
    held_sum: _ShortSum
    allowed_sum: _ShortSum
    holds: int
    turnover: float
    unit: float
    backlog: float
    peak_backlog: float
    worst_shortfall: float
    granted: float
    period_start: float
    period_end: float
    closings: int
    forgotten: int
    breaches: int
    overruns: int
    unreported: int
    refund: float
    refund_kept: float
    bucket: int
    jobs: float
    earlier_jobs: float
    job_size: float
    planned_usage: float
    chosen_usage: float

    refused: int
    """Its jobs for which no action fitted."""
    override: float
    has_override: bool
    opened: bool


class KeyClosing:
    start: float
    end: float
    idle: bool
    granted: float
    balance_sum: Annotated[Floats, Length(3)]


def _check(store: "KeyStore") -> None:
    for name in ("holds", "closings", "forgotten", "breaches", "overruns", "unreported", "bucket", "refused"):
        counts = column(store.accounts, name)
        require(((counts >= 0) & (counts < 2**62)).all(), f"keys' {name}")
    remembered = column(store.accounts, "closings") - column(store.accounts, "forgotten")
    require(((remembered >= 0) & (remembered <= store.closings.shape[1])).all(), "keys' closings")
    for name in ("unit", "period_start", "period_end"):
        require(not np.isnan(column(store.accounts, name)).any(), f"keys' {name}")


@stored("keys", check=_check, not_finite=("accounts.unit", "accounts.period_start", "accounts.period_end"))
class KeyStore(NamedTuple):
    """A line for each account."""

    accounts: Annotated[Records[KeyAccount], Kept("key")]
    closings: Annotated[Records[KeyClosing], Kept("key")]
    """The latest first."""
    windows: Annotated[Floats, Kept("key")]


class Seat:
    account: int
    constraint: int
    first: int
    capacity: int
    """Its keys have this many lines of the store, from `first`, in the order of their numbers."""
    allowance: float
    """NaN if it is a column."""
    line: int
    """Of the key that is seated, or NO_KEY."""


class Words(NamedTuple):
    """Two tables of records, seen as words, and the pairs of words that hold the same field."""

    seats: Ints
    stored: Ints
    pairs: Ints


class Keys(NamedTuple):
    store: KeyStore
    seats: Records[Seat]
    seat_of: Ints
    """By constraint: its place in `seats`, or NO_KEY."""
    account_words: Words
    closing_words: Words


def new_store(lines: int, ledger: Ledger) -> KeyStore:
    keyed = column(ledger.rules, "keyed")
    closings = KEY_CLOSINGS * bool((keyed & column(ledger.rules, "on_calendar")).any())
    buckets = BUCKETS * bool((keyed & column(ledger.rules, "rolling")).any())
    return sized_store(lines, closings, buckets)


def sized_store(lines: int, closings: int, buckets: int) -> KeyStore:
    return KeyStore(
        records(KeyAccount, lines), records(KeyClosing, (lines, closings)), np.zeros((lines, buckets))
    )


def _words(seats: Any, lines: Any) -> Words:
    pairs = [
        (seats.dtype.fields[name][1] // 8 + word, offset // 8 + word)
        for name, (kind, offset) in lines.dtype.fields.items()
        if name in seats.dtype.fields
        for word in range(max(kind.itemsize // 8, 1))
    ]
    views = (
        table.reshape(-1).view(np.int64).reshape(-1, table.dtype.itemsize // 8) for table in (seats, lines)
    )
    return Words(*views, np.array(pairs, np.int64))  # type: ignore[call-arg]


def new_keys(ledger: Ledger, terms: Sequence[AccountTerms], capacities: Mapping[str, int]) -> Keys:
    """`capacities` is the room for keys, by column."""
    constraints = list(dict.fromkeys(account.constraint_name for account in terms))
    keyed = [(k, account) for k, account in enumerate(terms) if account.constraint.by is not None]
    sizes = [capacities.get(str(account.constraint.by), 0) for _, account in keyed]
    seats = records(
        Seat,
        len(keyed),
        account=[k for k, _ in keyed],
        constraint=[constraints.index(account.constraint_name) for _, account in keyed],
        first=np.cumsum([0, *sizes])[:-1],
        capacity=sizes,
        allowance=[
            math.nan if isinstance(account.allowance, str) else account.allowance for _, account in keyed
        ],
        line=NO_KEY,
    )
    store, seat_of = new_store(sum(sizes), ledger), np.full(len(constraints), NO_KEY, np.int64)
    seat_of[column(seats, "constraint")] = range(len(keyed))
    return Keys(
        store,
        seats,
        seat_of,
        _words(ledger.accounts, store.accounts),
        _words(ledger.closings, store.closings),
    )


@inlined
def _load(words: Words, seat: int, line: int) -> None:
    for i in range(len(words.pairs)):
        words.seats[seat, words.pairs[i, 0]] = words.stored[line, words.pairs[i, 1]]


@inlined
def _store(words: Words, seat: int, line: int) -> None:
    for i in range(len(words.pairs)):
        words.stored[line, words.pairs[i, 1]] = words.seats[seat, words.pairs[i, 0]]


@inlined
def _blank(words: Words, seat: int) -> None:
    for word in range(words.seats.shape[1]):
        words.seats[seat, word] = 0


@kernel
def vacate(keys: Keys, ledger: Ledger, s: int) -> None:
    """Empty a seat, without storing its key."""
    seat = keys.seats[s]
    k, account = seat.account, ledger.accounts[seat.account]
    for position in range(account.forgotten, account.closings):
        _blank(keys.closing_words, k * CLOSINGS_KEPT + position % CLOSINGS_KEPT)
    shared = account.period_start, account.period_end, account.scale, account.sized
    _blank(keys.account_words, k)
    account.period_start, account.period_end, account.scale, account.sized = shared
    account.unit, seat.line = math.inf, NO_KEY
    for bucket in range(BUCKETS if ledger.rules[k].rolling else 0):
        ledger.windows[k, bucket] = 0.0


@kernel
def load(keys: Keys, ledger: Ledger, s: int, number: int) -> None:
    """Seat a key as it was stored, in its own period."""
    seat = keys.seats[s]
    if seat.line != NO_KEY:
        vacate(keys, ledger, s)
    k, account, line = seat.account, ledger.accounts[seat.account], seat.first + number
    seat.line = line
    if not keys.store.accounts[line].opened:
        account.period_start = account.period_end = -math.inf
        return
    _load(keys.account_words, k, line)
    account.balance, account.used = account.balance_sum[0], account.used_sum[0]
    account.held, account.allowed = account.held_sum[0], account.allowed_sum[0]
    for age in range(account.closings - account.forgotten):
        position = k * CLOSINGS_KEPT + (account.closings - 1 - age) % CLOSINGS_KEPT
        _load(keys.closing_words, position, line * KEY_CLOSINGS + age)
    for bucket in range(BUCKETS if ledger.rules[k].rolling else 0):
        ledger.windows[k, bucket] = keys.store.windows[line, bucket]


@kernel
def seat_key(keys: Keys, ledger: Ledger, s: int, number: int, stated: float) -> float:
    """Seat a key, up to date, and return its allowance. `stated` is the row's, or NaN without a row."""
    seat = keys.seats[s]
    k, account, rule = seat.account, ledger.accounts[seat.account], ledger.rules[seat.account]
    start, end = account.period_start, account.period_end
    load(keys, ledger, s, number)
    key = keys.store.accounts[seat.line]
    allowance = stated if math.isnan(seat.allowance) else seat.allowance
    allowance = key.override if key.has_override else account.granted if math.isnan(allowance) else allowance
    if not rule.per_round:
        if account.period_end < end:
            periods.roll(ledger, k, start, end, allowance)
        if rule.rolling:
            windows.slide(ledger, k)
        periods.grant(ledger, k, allowance)
    account.period_start, account.period_end = start, end
    return allowance


@unit
def unseat_key(keys: Keys, ledger: Ledger, s: int) -> None:
    """Store the key that is seated, and empty the seat."""
    seat = keys.seats[s]
    k, account, line = seat.account, ledger.accounts[seat.account], seat.line
    _store(keys.account_words, k, line)
    key = keys.store.accounts[line]
    key.opened, key.forgotten = True, max(account.forgotten, account.closings - KEY_CLOSINGS)
    for age in range(key.closings - key.forgotten):
        position = k * CLOSINGS_KEPT + (account.closings - 1 - age) % CLOSINGS_KEPT
        _store(keys.closing_words, position, line * KEY_CLOSINGS + age)
    for bucket in range(BUCKETS if ledger.rules[k].rolling else 0):
        keys.store.windows[line, bucket] = ledger.windows[k, bucket]
    vacate(keys, ledger, s)
