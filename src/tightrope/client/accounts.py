"""A served policy's accounts, when it has too many keys for one answer."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any

from tightrope.client import calls
from tightrope.errors import InputError
from tightrope.service.messages import Status
from tightrope.types import AccountStatement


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
        accounts = self._status.unkeyed()
        for constraint in self._status.keys:
            after = ""
            while after is not None:
                page = self._make(calls.keys(constraint, after))
                accounts |= page.accounts
                after = page.next
        return accounts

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
