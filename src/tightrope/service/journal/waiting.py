"""Settled decisions wait for their rewards in the store, so that memory does not grow with them."""

import math
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from tightrope.dispatch.control import Awaited, round_of
from tightrope.errors import NotPendingError
from tightrope.rows.arguments import parse_id
from tightrope.service.stores.decisions import Awaiting
from tightrope.service.stores.store import Store

_MOST_LAPSING = 1000
"""In one transaction, beyond as many as it has added."""
_SECONDS_BETWEEN_LOOKS = 1.0
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Awaited).decode


def _read(row: Awaiting) -> Awaited:
    return _decode(row.record)._replace(time=row.time)


class WaitingRoom:
    """One policy's table, with the changes of the open transaction, which `write` makes in one go."""

    def __init__(self, policy: str, store: Store) -> None:
        self._policy, self._store = policy, store
        self._changed: dict[int, Awaited | None] = {}
        """By round; None for one that has left."""
        self._rewound_to, self._looked = math.inf, -math.inf

    def add(self, decisions: Iterable[Awaited]) -> None:
        for each in decisions:
            self._changed[round_of(each.id)] = each

    def remove(self, decisions: Iterable[Awaited]) -> None:
        for each in decisions:
            self._changed[round_of(each.id)] = None

    def find(self, ids: Iterable[str], since: float) -> list[Awaited]:
        """Those of the decisions that wait, and were made no earlier than `since`."""
        wanted = {}
        for id in ids:
            with suppress(NotPendingError):  # The policy says what is wrong with it.
                wanted[parse_id(id)] = round_of(id)
        rounds = set(wanted.values())
        stored = self._store.awaiting(self._policy, sorted(rounds - self._changed.keys()))
        found = [*map(_read, stored), *map(self._changed.get, sorted(rounds))]
        return [each for each in found if each and each.time >= since and parse_id(each.id) in wanted]

    def overdue(self, since: float) -> list[Awaited]:
        """The oldest of those made before `since`. Rounds are in the order of time."""
        if abs(since - self._looked) < _SECONDS_BETWEEN_LOOKS:
            return []
        oldest = self._store.longest_awaiting(self._policy, 1)
        if not oldest or oldest[0].time >= since:
            self._looked = since
            return []
        rows = self._store.longest_awaiting(self._policy, _MOST_LAPSING + len(self._changed))
        late = [_read(row) for row in rows if row.time < since and row.round not in self._changed]
        if len(late) < _MOST_LAPSING:
            self._looked = since
        return late

    def rewind(self, time: float) -> None:
        self._rewound_to = min(self._rewound_to, time)
        self.add([each._replace(time=time) for each in self._changed.values() if each and each.time > time])

    def write(self) -> None:
        if self._rewound_to < math.inf:
            self._store.rewind_awaiting(self._policy, self._rewound_to)
        if changed := self._changed.items():
            self._store.drop_awaiting(self._policy, [round for round, each in changed if each is None])
            self._store.keep_awaiting(
                [Awaiting(self._policy, round, each.time, _encode(each)) for round, each in changed if each]
            )
        self._changed, self._rewound_to = {}, math.inf
