"""The shared store: any number of replicas, which take turns by locking a policy's row."""

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tightrope.errors import InputError
from tightrope.service.stores.store import Reading, Store

_CONNECTION = {
    "connect_timeout": 3,
    # The user timeout covers only what has been sent. Keepalives notice a host that vanishes while it is awaited.
    "tcp_user_timeout": 10_000,
    "keepalives": 1,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "application_name": "tightrope",
}
_WRITING = {"target_session_attrs": "read-write"}
_SETTINGS = (
    # Each statement must see what was committed while the lock was awaited.
    "SET default_transaction_isolation = 'read committed'",
    "SET statement_timeout = '60s'",
    # A replica that freezes gives up its lock.
    "SET idle_in_transaction_session_timeout = '20s'",
    "SET tcp_user_timeout = '20s'",
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
)
_NOW = "date_part('epoch', clock_timestamp())"
"""The database's clock, so that replicas need not agree on the time."""
_CREATING = 0x7469676874
"""The advisory lock of whoever makes the tables or adds a policy, where there is no row to lock yet."""
_SERVING = 0x74696768
"""The advisory lock that every replica shares for as long as it is connected."""


class PostgresStore(Store):
    _entry_has = "position(? IN entry) > 0"
    failures = (psycopg.Error,)

    def __init__(self, url: str, read_only: bool = False) -> None:
        try:
            parts = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            parts = {}
        # With a bare @ or / in the password, the rest of it is read as the host or the database.
        if not parts or any("@" in str(parts.get(part, "")) for part in ("host", "port", "dbname")):
            raise InputError(
                "--store is not a valid PostgreSQL URL; percent-encode the password, or put it in PGPASSWORD"
            )
        self._parts: dict[str, Any] = _CONNECTION | ({} if read_only else _WRITING) | parts
        self.name = f"postgresql://{parts.get('host', '')}/{parts.get('dbname', '')}"
        super().__init__(read_only)

    def _described(self, error: Exception) -> str:
        password, text = self._parts.get("password"), super()._described(error)
        return text.replace(password, "***") if password else text

    def _connect(self) -> Any:
        connection = psycopg.connect(autocommit=True, **self._parts)
        try:
            connection.execute("; ".join(_SETTINGS))
            if self._read_only:
                connection.execute("SET default_transaction_isolation = 'repeatable read'")
            else:
                connection.execute(f"SELECT pg_advisory_lock_shared({_SERVING})")
        except psycopg.Error:
            connection.close()
            raise
        return connection

    def _run(self, sql: str, *values: object) -> Any:
        return self._connection.execute(sql.replace("?", "%b"), values or None, binary=True)

    def _has_tables(self) -> bool:
        if not self._read_only:
            self._run(f"SELECT pg_advisory_xact_lock({_CREATING})")
        sql = "SELECT 1 FROM pg_class WHERE relname = 'tightrope_format' AND pg_table_is_visible(oid)"
        return bool(self._run(sql).fetchall())

    def lock(self, policy: str) -> tuple[int | None, Reading]:
        # The clock is read outside the subquery, so after the wait for the lock.
        row = "SELECT snapshot_position FROM tightrope_policies WHERE name = ? FOR UPDATE"
        clock = f"{_NOW}, jump, acceptances, version FROM tightrope_clock, tightrope_format"
        sql = f"SELECT snapshot_position, {clock}, ({row}) AS locked"
        if (found := self._run(sql, policy).fetchone()) is None:
            self._run(f"SELECT pg_advisory_xact_lock({_CREATING})")
            found = self._run(sql, policy).fetchone() or self._run(f"SELECT NULL, {clock}").fetchone()
        return found[0], self._reading(*found[1:])

    def has_other_replicas(self) -> bool:
        sql = (
            "SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid "
            f"WHERE datname = current_database() AND locktype = 'advisory' AND classid = 0 AND objid = {_SERVING} "
            "AND pid <> pg_backend_pid()"
        )
        return bool(self._run(sql).fetchall())

    def _allow_long_work(self) -> None:
        for timeout in ("statement_timeout", "idle_in_transaction_session_timeout"):
            self._run(f"SET LOCAL {timeout} = '10min'")

    def give_back_room(self) -> None:
        """Autovacuum does it."""

    def answers(self, policy: str, keys: Sequence[str]) -> dict[str, tuple[bytes, bytes]]:
        # One probe of the index for each key, whatever the planner believes of a table that grows so fast.
        sql = (
            "SELECT wanted, request, answer FROM unnest(?::text[]) AS wanted, LATERAL "
            "(SELECT request, answer FROM tightrope_journal WHERE policy = ? AND key = wanted LIMIT 1) AS found"
        )
        return {
            key: (request, answer) for key, request, answer in self._run(sql, list(keys), policy).fetchall()
        }

    def _insert(
        self, table: str, kinds: Sequence[str], rows: Sequence[Sequence[object]], on_conflict: str = ""
    ) -> None:
        # Not COPY: no timeout can end one whose sender has frozen, so the lock would be held for good.
        if rows:
            arrays = ", ".join(f"?::{kind}[]" for kind in kinds)
            columns = map(list, zip(*rows, strict=True))
            self._run(f"INSERT INTO {table} SELECT * FROM unnest({arrays}) {on_conflict}", *columns)
