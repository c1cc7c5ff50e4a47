"""The embedded store: one file, and one process that writes to it."""

import sqlite3
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from tightrope.errors import InputError
from tightrope.service.stores.store import Reading, Store

_SETTINGS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",
    "cache_size = -8000",
    "wal_autocheckpoint = 4000",
    f"journal_size_limit = {32 * 2**20}",
)
_LINES_PER_INSERT = 128
"""Older SQLite takes at most 999 values in a statement."""
_STATEMENTS_KEPT = 512
"""Each size of batch has statements of its own."""
SPARE_BYTES = 32 * 2**20
"""Unused room that is kept, since the journal will soon want it again."""
_MOST_BYTES_MOVED = 256 * 2**20
"""In one go at giving room back, for which requests wait."""


class SqliteStore(Store):
    _entry_has = "instr(entry, ?) > 0"
    failures = (sqlite3.Error, OSError)
    is_embedded = True
    clock = staticmethod(time.time)

    def __init__(self, path: str, read_only: bool = False) -> None:
        self.name, self._path = path, Path(path).resolve()
        self._claim: sqlite3.Connection | None = None
        super().__init__(read_only)

    def _connect(self) -> sqlite3.Connection:
        if self._read_only:
            return sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True, isolation_level=None)
        if self._claim is None:
            self._claim = self._claimed()
            # Journals hold users' rows. SQLite gives its other files the mode of this one.
            if not self._path.exists():
                self._path.touch(0o600)
        connection = sqlite3.connect(
            self._path, isolation_level=None, check_same_thread=False, cached_statements=_STATEMENTS_KEPT
        )
        try:
            if not self._path.stat().st_size:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            for setting in _SETTINGS:
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _claimed(self) -> sqlite3.Connection:
        """A lock that ends with the process. It has a file of its own, so that backups can still read."""
        claim = sqlite3.connect(
            f"{self._path}-lock", timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            claim.execute("PRAGMA journal_mode = OFF")
            claim.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            claim.close()
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
            raise InputError(
                "another tightrope process is serving it; stop that one, or use PostgreSQL for replicas"
            ) from None
        return claim

    def close(self) -> None:
        super().close()
        if self._claim is not None:
            self._claim.close()

    def _run(self, sql: str, *values: object) -> Any:
        return self._connection.execute(sql, values)

    def _has_tables(self) -> bool:
        return bool(self._run("SELECT 1 FROM sqlite_master WHERE name = 'tightrope_format'").fetchall())

    def lock(self, policy: str) -> tuple[int | None, Reading]:
        position, *shared = self._run(
            "SELECT (SELECT snapshot_position FROM tightrope_policies WHERE name = ?), jump, acceptances, version "
            "FROM tightrope_clock, tightrope_format",
            policy,
        ).fetchall()[0]
        return position, self._reading(self.clock(), *shared)

    def has_other_replicas(self) -> bool:
        return False

    def _allow_long_work(self) -> None:
        """SQLite has no timeouts."""

    def give_back_room(self) -> None:
        if self._connection is None:
            return
        free, pages, page_size, can_shrink = (
            self._run(f"PRAGMA {name}").fetchall()[0][0]
            for name in ("freelist_count", "page_count", "page_size", "auto_vacuum")
        )
        if free * page_size <= SPARE_BYTES:
            return
        if can_shrink:
            script = f"PRAGMA incremental_vacuum({_MOST_BYTES_MOVED // page_size})"
        elif free > pages / 2 and (pages - free) * page_size <= _MOST_BYTES_MOVED:
            script = "PRAGMA auto_vacuum = INCREMENTAL; VACUUM"  # A file made in format 1 is rebuilt, once.
        else:
            return
        # As a script, since `execute` would free only the first page.
        self._connection.executescript(f"{script}; PRAGMA wal_checkpoint(PASSIVE)")

    def answers(self, policy: str, keys: Sequence[str]) -> dict[str, tuple[bytes, bytes]]:
        marks = ",".join("?" * len(keys))
        sql = f"SELECT key, request, answer FROM tightrope_journal WHERE policy = ? AND key IN ({marks})"
        return {key: (request, answer) for key, request, answer in self._run(sql, policy, *keys)}

    def _insert(
        self, table: str, kinds: Sequence[str], rows: Sequence[Sequence[object]], on_conflict: str = ""
    ) -> None:
        # executemany would give up the interpreter lock for each line, and wait to get it back.
        # OR ROLLBACK spares SQLite a copy of each page, with which to undo the one statement.
        for start in range(0, len(rows), _LINES_PER_INSERT):
            part = rows[start : start + _LINES_PER_INSERT]
            marks = ",".join([f"({','.join('?' * len(kinds))})"] * len(part))
            # The driver looks for an adapter for each `bytes`, which costs more than this copy.
            values = [bytearray(each) if type(each) is bytes else each for each in chain.from_iterable(part)]
            self._run(f"INSERT OR ROLLBACK INTO {table} VALUES {marks} {on_conflict}", *values)
