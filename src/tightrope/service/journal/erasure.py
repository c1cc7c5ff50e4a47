"""Taking a deleted key out of the journal. Only lines that a snapshot covers may change: none is replayed."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tightrope.errors import InputError
from tightrope.rows.keys import key_text
from tightrope.service.journal import entries
from tightrope.service.stores.store import Store


class Erasure(NamedTuple):
    column: str
    key: str
    other_constraints: frozenset[str]
    """Those that are not on the column, where the same text names something else."""

    def lines(self, store: Store, policy: str) -> Iterator[tuple[int, bytes, bytes | None]]:
        """Every line that has the key, and perhaps others."""
        cell, text = entries.encode(self.column) + b":", entries.encode(self.key)
        return store.lines_with(policy, [cell + text, cell + text[1:-1], self._in_a_name()])

    def carry_out(self, store: Store, policy: str, before: int) -> None:
        """In the lines before that position. In later ones the key has come again."""
        for position, content, answer in self.lines(store, policy):
            entry = entries.decode(content)
            if position < before and (erased := self._erased(entry)) != entry:
                answer = answer and answer.replace(self._in_a_name(), b'[]"')
                store.rewrite(policy, position, entries.encode(erased), answer)

    def _in_a_name(self) -> bytes:
        return entries.encode(f"[{self.key}]")[1:]

    def _erased(self, entry: entries.Entry) -> entries.Entry:
        match entry:
            case entries.Dispatched():
                choices = [
                    replace(each, row={}, is_erased=True) if self._is_in(each.row) else each
                    for each in entry.choices
                ]
                return replace(entry, choices=choices)
            case entries.Corrected(account=name) | entries.Limited(name=name):
                constraint, _, rest = name.partition("[")
                if rest == f"{self.key}]" and constraint not in self.other_constraints:
                    return entries.Erased()
        return entry

    def _is_in(self, row: entries.Row) -> bool:
        try:
            return key_text(row.get(self.column), self.column) == self.key
        except InputError:  # The row is from before the column was a key.
            return False
