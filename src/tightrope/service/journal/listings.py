"""Reading a policy's keys, at a cost that leaves the writer free however many they are."""

from bisect import bisect_right
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tightrope.dispatch.control import DispatchControl
from tightrope.dispatch.key_accounts import KeyAccounts
from tightrope.errors import InputError, hint, shown
from tightrope.rows.keys import Directory
from tightrope.service import messages
from tightrope.types import AccountStatement, KeySummary

KEYS_READ_A_SECOND = 20_000
"""With more keys than this, an overview is reused, for a second for each so many."""


def is_still_good(keys: int, age: float) -> bool:
    """May a reading of so many keys be used again?"""
    return keys > KEYS_READ_A_SECOND and 0.0 <= age < keys / KEYS_READ_A_SECOND


class Overview(NamedTuple):
    time: float
    listed: dict[str, AccountStatement]
    summaries: dict[str, KeySummary]


class Listings:
    def __init__(self, control: DispatchControl) -> None:
        self._control = control
        self._overview: Overview | None = None
        self._in_order = WeakKeyDictionary[Directory, list[str]]()

    def refresh(self) -> None:
        """What an operator has changed must show at once."""
        self._overview = None

    def overview(self, now: float) -> Overview:
        last = self._overview
        if last and is_still_good(sum(each.keys for each in last.summaries.values()), now - last.time):
            return last
        self._overview = Overview(now, *self._control.read_keys(KeyAccounts.overview, now))
        return self._overview

    def account(self, name: str, now: float) -> AccountStatement:
        def look(keys: KeyAccounts) -> dict[str, AccountStatement] | None:
            if (found := keys.parse(name)) is None:
                return None
            number = keys.number_of(*found)
            return {} if number is None else keys.statements(found[0], [number])

        if (accounts := self._control.read_keys(look, now)) is None:
            accounts = self._control.unkeyed_status_at(now)[1]
        return messages.account_among(accounts, name)

    def page(self, query: messages.KeysQuery, now: float) -> messages.KeysPage:
        """In the order of the keys' text, which is the same on every replica, and after any sweep."""

        def look(keys: KeyAccounts) -> messages.KeysPage:
            if (name := query.constraint) not in keys.constraints:
                raise InputError(f"{shown(name)} is not a constraint with by; {hint(name, keys.constraints)}")
            seat = keys.constraints.index(name)
            names = self._sorted(directory := keys.directory(seat))
            later = (
                keys.number_of(seat, names[i]) for i in range(bisect_right(names, query.after), len(names))
            )
            numbers = list(islice((each for each in later if each is not None), query.limit + 1))
            last = directory.names[numbers[query.limit - 1]] if len(numbers) > query.limit else None
            return messages.KeysPage(keys.statements(seat, numbers[: query.limit]), last)

        return self._control.read_keys(look, now)

    def _sorted(self, directory: Directory) -> list[str]:
        names = self._in_order.setdefault(directory, [])
        if len(names) < len(directory.names):
            names += directory.names[len(names) :]
            names.sort()
        return names
