"""Other ids for settled decisions. They live in the store alone: the journal has only decisions' own ids."""

import math
from collections.abc import Iterable
from hashlib import blake2b

from tightrope.service.stores.decisions import Alias
from tightrope.service.stores.store import Store

_SECONDS_BETWEEN_SWEEPS = 1.0
_MOST_SWEPT = 10_000


def _digest(alias: str) -> bytes:
    """A provider's id may be long, or hold a user's name."""
    return blake2b(alias.encode(errors="surrogatepass"), digest_size=16).digest()


class Aliases:
    """One policy's, with those of the open transaction. An alias that is given again moves to the later decision."""

    def __init__(self, policy: str, store: Store) -> None:
        self._policy, self._store, self._swept = policy, store, -math.inf
        self._added: dict[bytes, Alias] = {}

    def add(self, aliases: Iterable[str], id: str, now: float) -> None:
        for digest in map(_digest, aliases):
            self._added[digest] = Alias(self._policy, digest, id, now)

    def find(self, alias: str) -> str | None:
        digest = _digest(alias)
        return self._added[digest].id if digest in self._added else self._store.aliased(self._policy, digest)

    def write(self, keep_seconds: float) -> None:
        if not self._added:
            return
        added, self._added = list(self._added.values()), {}
        self._store.keep_aliases(added)
        if abs((now := added[-1].time) - self._swept) >= _SECONDS_BETWEEN_SWEEPS:
            self._store.drop_aliases(self._policy, now - keep_seconds, _MOST_SWEPT)
            self._swept = now
