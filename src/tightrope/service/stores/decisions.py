"""The tables that find a decision: where the journal mentions it, what awaits a reward, and its aliases."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

_ROUNDS_PER_STATEMENT = 500
LINES_PER_MENTION = 32
"""A decision is in one of so many lines, from the last mention of a decision that is not later than it."""


class Mention(NamedTuple):
    policy: str
    round: int
    position: int
    """Of a line of the journal."""
    is_decision: bool
    """Otherwise the line is feedback."""


class Awaiting(NamedTuple):
    policy: str
    round: int
    time: float
    record: bytes


class Alias(NamedTuple):
    policy: str
    digest: bytes
    id: str
    time: float


class DecisionTables(ABC):
    _entry_has: str
    """The condition that a line's entry has the bytes ?."""

    @abstractmethod
    def _run(self, sql: str, *values: object) -> Any:
        """A cursor. `sql` has ? for each value."""

    @abstractmethod
    def _insert(
        self, table: str, kinds: Sequence[str], rows: Sequence[Sequence[object]], on_conflict: str = ""
    ) -> None:
        """`kinds` are the columns' types, as PostgreSQL names them."""

    def _run_for_rounds(self, sql: str, policy: str, rounds: Sequence[int]) -> list[Any]:
        found: list[Any] = []
        for start in range(0, len(rounds), _ROUNDS_PER_STATEMENT):
            part = rounds[start : start + _ROUNDS_PER_STATEMENT]
            marks = ",".join("?" * len(part))
            cursor = self._run(f"{sql} WHERE policy = ? AND round IN ({marks})", policy, *part)
            found += cursor.fetchall() if cursor.description else []
        return found

    def add_mentions(self, mentions: Sequence[Mention]) -> None:
        # A journal that was cut back uses its positions again, and must not be stopped by its old index.
        replacing = "ON CONFLICT (policy, round, position) DO UPDATE SET is_decision = excluded.is_decision"
        self._insert("tightrope_mentions", ("text", "int8", "int8", "bool"), mentions, replacing)

    def lines_near_decision(self, policy: str, round: int, text: bytes) -> list[tuple[float, bytes]]:
        """The time and entry of the lines that could have the round's decision, and do have the text."""
        sql = "SELECT position FROM tightrope_mentions WHERE policy = ? AND round <= ? AND is_decision"
        nearest = self._run(f"{sql} ORDER BY round DESC, position DESC LIMIT 1", policy, round).fetchall()
        if not nearest:
            return []
        sql = (
            "SELECT time, entry FROM tightrope_journal WHERE policy = ? AND position >= ? AND position < ? "
            f"AND {self._entry_has}"
        )
        [(first,)] = nearest
        return list(self._run(sql, policy, first, first + LINES_PER_MENTION, text).fetchall())

    def feedback_about(self, policy: str, round: int) -> list[bytes]:
        """The entries, in order."""
        sql = (
            "SELECT (SELECT entry FROM tightrope_journal j WHERE j.policy = m.policy AND j.position = m.position) "
            "FROM tightrope_mentions m WHERE policy = ? AND round = ? AND NOT is_decision ORDER BY position"
        )
        return [entry for (entry,) in self._run(sql, policy, round).fetchall() if entry is not None]

    def _prune_mentions(self, policy: str, first_position: int) -> None:
        """Those that lead only to decisions which the journal no longer has."""
        first_needed = first_position - LINES_PER_MENTION + 1
        sql = "SELECT round FROM tightrope_mentions WHERE policy = ? AND is_decision AND position >= ?"
        kept = self._run(f"{sql} ORDER BY round LIMIT 1", policy, first_needed).fetchone()
        column, bound = ("position", first_position) if kept is None else ("round", kept[0])
        self._run(f"DELETE FROM tightrope_mentions WHERE policy = ? AND {column} < ?", policy, bound)

    def awaiting(self, policy: str, rounds: Sequence[int]) -> list[Awaiting]:
        rows = self._run_for_rounds("SELECT * FROM tightrope_awaiting", policy, rounds)
        return list(map(Awaiting._make, rows))

    def longest_awaiting(self, policy: str, most: int) -> list[Awaiting]:
        sql = f"SELECT * FROM tightrope_awaiting WHERE policy = ? ORDER BY round LIMIT {most:d}"
        return list(map(Awaiting._make, self._run(sql, policy).fetchall()))

    def keep_awaiting(self, rows: Sequence[Awaiting]) -> None:
        replacing = "ON CONFLICT (policy, round) DO UPDATE SET record = excluded.record"
        self._insert("tightrope_awaiting", ("text", "int8", "float8", "bytea"), rows, replacing)

    def drop_awaiting(self, policy: str, rounds: Sequence[int]) -> None:
        self._run_for_rounds("DELETE FROM tightrope_awaiting", policy, rounds)

    def rewind_awaiting(self, policy: str, time: float) -> None:
        self._run("UPDATE tightrope_awaiting SET time = ? WHERE policy = ? AND time > ?", time, policy, time)

    def aliased(self, policy: str, digest: bytes) -> str | None:
        sql = "SELECT id FROM tightrope_aliases WHERE policy = ? AND digest = ?"
        return next((id for (id,) in self._run(sql, policy, digest).fetchall()), None)

    def keep_aliases(self, rows: Sequence[Alias]) -> None:
        replacing = "ON CONFLICT (policy, digest) DO UPDATE SET id = excluded.id, time = excluded.time"
        self._insert("tightrope_aliases", ("text", "bytea", "text", "float8"), rows, replacing)

    def drop_aliases(self, policy: str, before: float, most: int) -> None:
        old = f"SELECT digest FROM tightrope_aliases WHERE policy = ? AND time < ? LIMIT {most:d}"
        self._run(
            f"DELETE FROM tightrope_aliases WHERE policy = ? AND digest IN ({old})", policy, policy, before
        )
