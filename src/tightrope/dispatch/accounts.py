"""A dispatcher's accounts, when it has too many keys to list them on each reading."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError
from tightrope.types import AccountStatement


class LiveAccounts(Mapping[str, AccountStatement]):
    """Each account is read when it is asked for."""

    def __init__(self, read: Callable[[Callable[[Engine], Any]], Any]) -> None:
        self._read = read

    def __getitem__(self, name: str) -> AccountStatement:
        def look(engine: Engine) -> AccountStatement:
            keys = engine.key_accounts()
            try:
                found = keys.parse(name)
            except InputError:
                raise KeyError(name) from None
            if found is None:
                return engine.unkeyed_statements()[name]
            if (number := keys.number_of(*found)) is None:
                raise KeyError(name)
            return keys.statements(found[0], [number])[name]

        statement: AccountStatement = self._read(look)
        return statement

    def __iter__(self) -> Iterator[str]:
        def look(engine: Engine) -> list[str]:
            keys = engine.key_accounts()
            seats = range(len(keys.constraints))
            keyed = (keys.name_of(seat, number) for seat in seats for number in keys.opened(seat).tolist())
            return [*engine.unkeyed_statements(), *keyed]

        return iter(list(self._read(look)))

    def __len__(self) -> int:
        return int(
            self._read(lambda engine: len(engine.unkeyed_statements()) + engine.key_accounts().count())
        )

    def __repr__(self) -> str:
        return f"<{len(self):,} accounts>"
