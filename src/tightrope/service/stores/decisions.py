"""The tables that find a decision: where the journal mentions it, what awaits a reward, and its aliases."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

_ROUNDS_PER_STATEMENT = 500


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

    def lines_about(self, policy: str, round: int) -> list[tuple[float, bytes]]:
        """The time and entry of each line that mentions the round, in order."""
        column = "(SELECT {} FROM tightrope_journal j WHERE j.policy = m.policy AND j.position = m.position)"
        sql = (
            f"SELECT {column.format('time')}, {column.format('entry')} FROM tightrope_mentions m "
            "WHERE policy = ? AND round = ? ORDER BY position"
        )
        return [line for line in self._run(sql, policy, round).fetchall() if line[1] is not None]

    def _prune_mentions(self, policy: str, first_position: int) -> None:
        """Of the decisions that the journal no longer has."""
        sql = "SELECT round FROM tightrope_mentions WHERE policy = ? AND is_decision AND position >= ?"
        kept = self._run(f"{sql} ORDER BY round LIMIT 1", policy, first_position).fetchone()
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
