"""A served policy's accounts, when it has too many keys for one answer."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any

from tightrope.client import calls
from tightrope.errors import InputError
from tightrope.service.messages import KeysPage, Status
from tightrope.types import AccountStatement


def is_whole(status: Status) -> bool:
    return len(status.constraints) == status.count_accounts()


class Listing:
    """Gathers all of a status's `accounts`: give `add` the answer to each `next_call`, until there is none."""

    def __init__(self, status: Status) -> None:
        self._constraints, self._after = [] if is_whole(status) else list(status.keys), ""
        self.accounts = status.unkeyed() if self._constraints else status.constraints

    def next_call(self) -> calls.Call[KeysPage] | None:
        return calls.keys(self._constraints[0], self._after) if self._constraints else None

    def add(self, page: KeysPage) -> None:
        self.accounts |= page.accounts
        self._after = page.next or ""
        if page.next is None:
            del self._constraints[0]


class RemoteAccounts(Mapping[str, AccountStatement]):
    """One account is read when it is asked for; all of them, page by page."""

    def __init__(self, status: Status, make: Callable[[calls.Call[Any]], Any]) -> None:
        self._status, self._make = status, make

    def __getitem__(self, name: str) -> AccountStatement:
        try:
            statement: AccountStatement = self._make(calls.account(name))
        except InputError:
            raise KeyError(name) from None
        return statement

    def _all(self) -> dict[str, AccountStatement]:
        listing = Listing(self._status)
        while call := listing.next_call():
            listing.add(self._make(call))
        return listing.accounts

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def items(self) -> ItemsView[str, AccountStatement]:
        return self._all().items()

    def values(self) -> ValuesView[AccountStatement]:
        return self._all().values()

    def __len__(self) -> int:
        return self._status.count_accounts()

    def __repr__(self) -> str:
        return f"<{len(self):,} accounts>"
