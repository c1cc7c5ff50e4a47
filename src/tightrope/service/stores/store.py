"""The SQL that both databases share. docs/deploy/operating.md describes the tables."""

import math
import os
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from tightrope.errors import InputError
from tightrope.service.stores.decisions import DecisionTables
from tightrope.service.stores.migrations import MIGRATIONS

VERSION = len(MIGRATIONS)
CHUNK_BYTES = 16 * 2**20
"""Neither database takes a value of more than 1 GB."""
_PAGE = 500
_PROBE_BYTES = 2**16
_LONGEST_SILENCE = 2.0
"""Seconds of work in a transaction, after which the database is told that this process is alive."""


class UnavailableError(Exception):
    """The store failed. What the transaction wrote is either all there or all gone."""


class Line(Struct, gc=False):
    """A row of the journal."""

    policy: str
    position: int
    time: float
    entry: bytes
    key: str | None = None
    request: bytes | None = None
    """With a key: a hash of the request, and the answer that it got."""
    answer: bytes | None = None


class Stored(NamedTuple):
    position: int
    """The snapshot has everything up to here."""
    declared: bytes
    """The keys of the problem file, as it was when it was last applied."""
    snapshot: bytes
    tallies: bytes = b""
    """What the dashboard knows beyond the policy, as of the same position."""


class Reading(NamedTuple):
    """The store's clock."""

    time: float
    jump: float
    """What the replicas are holding back of it."""
    acceptances: int
    """How often an operator has said that it is right."""
    monotonic: float
    """This process's monotonic clock, at the same moment."""


class Store(DecisionTables):
    """One connection, for one thread at a time. It is opened again after a failure."""

    name: str
    """What to call it in a message; never with a password."""
    failures: tuple[type[Exception], ...]
    is_embedded = False
    """Does it run in this process?"""
    monotonic = staticmethod(time.monotonic)

    def __init__(self, read_only: bool) -> None:
        self._read_only = read_only
        self._connection: Any = None
        self.connection_number = 0
        self.waiting_since: float | None = None
        """When the open transaction last showed progress, by `time.monotonic`."""
        self._next_sound: dict[str, tuple[int, float]] = {}
        try:
            with self.transaction():
                if self._version() == 0:
                    if read_only:
                        raise InputError("no service has written to it")
                    self.migrate()
        except (UnavailableError, InputError) as error:
            self.close()
            raise InputError(f"cannot open the store {self.name}: {error}") from None

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _has_tables(self) -> bool:
        """No other process may make or migrate them until the transaction ends."""

    @abstractmethod
    def lock(self, policy: str) -> tuple[int | None, Reading]:
        """Become the policy's only writer until the transaction ends.

        Returns the position of its snapshot, None if it is new; and the clock.
        """

    @abstractmethod
    def has_other_replicas(self) -> bool: ...

    @abstractmethod
    def give_back_room(self) -> None:
        """Shrink the store, if much of it is unused. Call it outside a transaction."""

    @abstractmethod
    def _allow_long_work(self) -> None:
        """Until the transaction ends."""

    @abstractmethod
    def answers(self, policy: str, keys: Sequence[str]) -> dict[str, tuple[bytes, bytes]]:
        """The request's hash and its answer, for each of the idempotency keys that has been used."""

    def append(self, lines: Sequence[Line]) -> None:
        kinds = ("text", "int8", "float8", "bytea", "text", "bytea", "bytea")
        self._insert("tightrope_journal", kinds, list(map(astuple, lines)))

    def _described(self, error: Exception) -> str:
        return " ".join(str(error).split())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Durable once the block has ended without an error."""
        try:
            self.waiting_since = time.monotonic()
            self._begin()
            yield
            self._run("COMMIT")
        except BaseException as error:
            self._disconnect()  # That rolls back, however broken the connection is.
            if isinstance(error, self.failures):
                raise UnavailableError(self._described(error)) from None
            raise
        finally:
            self.waiting_since = None

    def _begin(self) -> None:
        if self._connection is not None:
            # The server, or a proxy, may have closed it while it was idle. Nothing has been sent yet.
            with suppress(*self.failures):
                self._run("BEGIN")
                return
            self._disconnect()
        self._connection = self._connect()
        self.connection_number += 1
        self._run("BEGIN")

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(*self.failures):
                connection.close()

    def close(self) -> None:
        self._disconnect()

    def _version(self) -> int:
        if not self._has_tables():
            return 0
        version: int = self._run("SELECT version FROM tightrope_format").fetchone()[0]
        if version > VERSION:
            raise InputError(
                f"it has format {version}, and this release reads up to {VERSION}; upgrade tightrope"
            )
        return version

    def migrate(self) -> int:
        """Bring the tables to the present format, as part of the transaction. Returns the one they had."""
        if (found := self._version()) < VERSION:
            self._allow_long_work()
            for statements in MIGRATIONS[found:]:
                for statement in statements:
                    self._run(statement)
            self._run(f"UPDATE tightrope_format SET version = {VERSION}")
        return found

    def _reading(self, now: float, jump: float, acceptances: int, version: int) -> Reading:
        if version != VERSION:
            raise UnavailableError(f"another release has changed it to format {version}; upgrade tightrope")
        return Reading(now, jump, acceptances, self.monotonic())

    def share_jump(self, jump: float, acceptances: int) -> None:
        self._run("UPDATE tightrope_clock SET jump = ? WHERE acceptances = ?", jump, acceptances)

    def accept_clock(self) -> None:
        self._run("UPDATE tightrope_clock SET jump = 0, acceptances = acceptances + 1")

    def probe(self) -> None:
        """A write that means nothing. A full disk can still be read, so only a write shows that it is well."""
        self._run("DELETE FROM tightrope_probe")
        self._run("INSERT INTO tightrope_probe VALUES (?)", os.urandom(_PROBE_BYTES))

    def policies(self) -> list[str]:
        return [name for (name,) in self._run("SELECT name FROM tightrope_policies ORDER BY name").fetchall()]

    def stored(self, policy: str) -> Stored:
        """Only an export meets format 1, since it must not migrate."""
        is_first_format = self._read_only and self._version() == 1
        column = "position" if is_first_format else "snapshot_position"
        sql = f"SELECT {column}, declared, snapshot FROM tightrope_policies WHERE name = ?"
        position, declared, *chunks = self._run(sql, policy).fetchone()
        sql = "SELECT content FROM tightrope_chunks WHERE policy = ? AND number = ?"
        while not is_first_format and (found := self._run(sql, policy, len(chunks)).fetchone()):
            chunks.append(found[0])
        if sum(map(len, chunks)) > CHUNK_BYTES:
            self._allow_long_work()
        sql = "SELECT content FROM tightrope_tallies WHERE policy = ?"
        tallies = None if is_first_format else self._run(sql, policy).fetchone()
        return Stored(position, declared, b"".join(chunks), tallies[0] if tallies else b"")

    def keep(self, policy: str, stored: Stored) -> None:
        position, declared, content, tallies = stored
        self._run("DELETE FROM tightrope_tallies WHERE policy = ?", policy)
        self._run("INSERT INTO tightrope_tallies VALUES (?, ?)", policy, tallies)
        self._run("DELETE FROM tightrope_chunks WHERE policy = ?", policy)
        self._run(
            "INSERT INTO tightrope_policies VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET "
            "snapshot_position = excluded.snapshot_position, declared = excluded.declared, "
            "snapshot = excluded.snapshot",
            policy,
            position,
            declared,
            content[:CHUNK_BYTES],
        )
        for number, start in enumerate(range(CHUNK_BYTES, len(content), CHUNK_BYTES), 1):
            self.waiting_since = time.monotonic()
            chunk = content[start : start + CHUNK_BYTES]
            self._run("INSERT INTO tightrope_chunks VALUES (?, ?, ?)", policy, number, chunk)

    def line(self, policy: str, position: int) -> tuple[float, bytes] | None:
        """Its time and entry."""
        sql = "SELECT time, entry FROM tightrope_journal WHERE policy = ? AND position = ?"
        found: tuple[float, bytes] | None = self._run(sql, policy, position).fetchone()
        return found

    def last_time(self, policy: str) -> float:
        sql = "SELECT time FROM tightrope_journal WHERE policy = ? ORDER BY position DESC LIMIT 1"
        return float((self._run(sql, policy).fetchone() or [-math.inf])[0])

    def entries_after(self, policy: str, position: int) -> Iterator[tuple[int, float, bytes]]:
        """Position, time and entry, in order."""
        while True:
            page = self._run(
                "SELECT position, time, entry FROM tightrope_journal WHERE policy = ? AND position > ? "
                f"ORDER BY position LIMIT {_PAGE}",
                policy,
                position,
            ).fetchall()
            heard = time.monotonic()
            for line in page:
                yield line
                if time.monotonic() - heard > _LONGEST_SILENCE:
                    self._run("SELECT 1")
                    heard = time.monotonic()
            if len(page) < _PAGE:
                return
            position = page[-1][0]

    def lines_with(self, policy: str, texts: Sequence[bytes]) -> Iterator[tuple[int, bytes, bytes | None]]:
        """Position, entry and answer of the lines whose entry has any of the texts. It reads the whole journal."""
        self._allow_long_work()
        sql = (
            "SELECT position, entry, answer FROM tightrope_journal WHERE policy = ? AND position > ? "
            f"AND ({' OR '.join([self._entry_has] * len(texts))}) ORDER BY position LIMIT {_PAGE}"
        )
        position = 0
        while page := self._run(sql, policy, position, *texts).fetchall():
            yield from page
            position = page[-1][0]

    def rewrite(self, policy: str, position: int, entry: bytes, answer: bytes | None) -> None:
        sql = "UPDATE tightrope_journal SET entry = ?, answer = ? WHERE policy = ? AND position = ?"
        self._run(sql, entry, answer, policy, position)

    def prune(self, policy: str, before: float, future: float, most: int) -> None:
        """Drop up to `most` of the oldest entries, if the snapshot has them and they are older than `before`.

        Entries after the time `future` come from a wrong clock. They count as old as the next sound one.
        """
        first = "SELECT position, time FROM tightrope_journal WHERE policy = ? {} ORDER BY position LIMIT 1"
        if (oldest := self._run(first.format(""), policy).fetchone()) is None:
            return
        (position,) = self._run(
            "SELECT snapshot_position FROM tightrope_policies WHERE name = ?", policy
        ).fetchone()
        end = min(position + 1, oldest[0] + most)
        young = self._run(first.format("AND position < ? AND time >= ?"), policy, end, before).fetchone()
        if young is not None and young[1] > future:
            # The search may be long, so its result is kept.
            if (sound := self._next_sound.get(policy)) is None or sound[0] < young[0]:
                sql = first.format("AND position > ? AND time <= ?")
                sound = self._next_sound[policy] = self._run(sql, policy, young[0], future).fetchone()
            if sound is not None and sound[1] < before:
                young = sound
        sql = "DELETE FROM tightrope_journal WHERE policy = ? AND position < ?"
        if (first_kept := end if young is None else min(end, young[0])) > oldest[0]:
            self._run(sql, policy, first_kept)
            self._prune_mentions(policy, first_kept)
