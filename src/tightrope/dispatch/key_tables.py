"""Moving keys between stores: to grow, to drop idle ones, and to follow a changed problem."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core.step import State
from tightrope.errors import InputError
from tightrope.jit.state import Flags, Ints, column
from tightrope.ledger import keys, periods, rewinding, sums, windows
from tightrope.ledger.accounts import BUCKETS
from tightrope.ledger.keys import KeyStore
from tightrope.problem.constraints import AccountTerms


class KeyTable(NamedTuple):
    """One constraint's keys, apart from any state."""

    names: list[str]
    store: KeyStore


def _selected(store: Any, lines: Any) -> KeyStore:
    return KeyStore(*(array[lines] for array in store))


def lines_of(state: State, seat: int) -> KeyStore:
    """A view of one constraint's part of the store."""
    first, capacity = state.keys.seats[seat].first, state.keys.seats[seat].capacity
    return _selected(state.keys.store, slice(first, first + capacity))


def copy_lines(source: KeyStore, target: KeyStore, taken: Ints | slice, placed: Ints | slice) -> None:
    for old, new in zip(source, target, strict=True):
        if old.shape[1:] == new.shape[1:]:  # type: ignore[attr-defined]
            new[placed] = old[taken]  # type: ignore[index]


def worth_keeping(state: State, seat: int) -> Flags:
    """By number: would opening the key again give another account, or another price?"""
    k = state.keys.seats[seat].account
    rule, ledger, accounts = state.ledger.rules[k], state.ledger, lines_of(state, seat).accounts
    balance, granted = column(accounts, "balance_sum")[:, 0], column(accounts, "granted")
    if rule.rolling:
        # Its rate of jobs has faded to nothing, too.
        idle = column(accounts, "bucket") < windows.bucket_at(rule, ledger.clock[0].time) - 16 * BUCKETS
    elif rule.on_calendar and rule.sign > 0.0 and rule.carry == 0.0:
        # A whole period with no job has wiped out its traffic, and repaid any debt up to one allowance.
        idle = (column(accounts, "period_end") < ledger.accounts[k].period_start) & (balance + granted >= 0.0)
    else:
        idle = np.zeros(len(balance), bool)
    keep: Flags = column(accounts, "opened") & (~idle | column(accounts, "has_override"))
    waiting = state.pending.keys[column(state.pending.slots, "ticket") > 0, seat]
    keep[waiting[waiting > 0] - 1] = True
    return keep


def renumbered(numbers_plus_1: Ints, kept: Ints, count: int) -> Ints:
    """Pending decisions' keys, after all but the `kept` of `count` keys have gone. 0 stands for none."""
    moves = np.zeros(count + 1, np.int64)
    moves[kept + 1] = np.arange(1, len(kept) + 1)
    return moves[np.where(numbers_plus_1 <= count, numbers_plus_1, 0)]


def put_away(state: State, seat: int, names: list[str]) -> KeyTable:
    """The keys of a constraint that is removed. Their bills can no longer be given, so holds count in full."""
    lines = lines_of(state, seat)
    opened = np.flatnonzero(column(lines.accounts, "opened"))
    store = _selected(lines, opened)
    for line in np.flatnonzero(column(store.accounts, "holds")).tolist():
        account, used = store.accounts[line], np.zeros(sums.LENGTH)
        for amount in (*account.used_sum, *account.held_sum):
            sums.add(used, amount)
        account.used_sum[:], account.held_sum[:] = used[: len(account.used_sum)], 0.0
        account.unreported, account.holds = account.unreported + account.holds, 0
    return KeyTable([names[number] for number in opened.tolist()], store)


def outlasts_its_period(table: KeyTable) -> bool:
    """Has any key an allowance of its own, or a debt?"""
    accounts = table.store.accounts
    return bool(column(accounts, "has_override").any() or (column(accounts, "balance_sum")[:, 0] < 0.0).any())


def without(table: KeyTable, key: str) -> KeyTable:
    kept = [line for line, name in enumerate(table.names) if name != key]
    return KeyTable([table.names[line] for line in kept], _selected(table.store, kept))


def rewind_keys(state: State, terms: Sequence[AccountTerms]) -> None:
    """Bring back the keys that were touched after the time to which the ledger has been rewound."""
    ledger = state.ledger
    for seat, (k, time) in enumerate((int(each.account), ledger.clock[0].time) for each in state.keys.seats):
        accounts, rule, account = lines_of(state, seat).accounts, ledger.rules[k], ledger.accounts[k]
        start, end = account.period_start, account.period_end
        ahead = column(accounts, "period_start") > time
        if rule.rolling:
            ahead = column(accounts, "bucket") > windows.bucket_at(rule, time)
        for number in np.flatnonzero(ahead & column(accounts, "opened")).tolist():
            keys.load(state.keys, ledger, seat, number)
            if rule.rolling:
                windows.rewind(ledger, k)
            else:
                _rewind_key(state, seat, number, terms[k], start, end)
            account.period_start, account.period_end = start, end
            keys.unseat_key(state.keys, ledger, seat)


def _rewind_key(state: State, seat: int, number: int, terms: AccountTerms, start: float, end: float) -> None:
    ledger, k = state.ledger, int(state.keys.seats[seat].account)
    allowance = float(ledger.accounts[k].granted)
    try:
        moved = rewinding.drop_later_periods(ledger, k, terms.name, ledger.clock[0].time)
    except InputError:
        # It no longer remembers that period. Its latest spending counts in it, and one key must not stop the rest.
        keys.load(state.keys, ledger, seat, number)
        ledger.accounts[k].forgotten = ledger.accounts[k].closings
        return
    if ledger.accounts[k].period_end < end:
        periods.roll(ledger, k, start, end, allowance)
    rewinding.resume(ledger, k, allowance, moved)
