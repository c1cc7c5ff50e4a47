"""The tables, as the steps that make them. A new store takes every step. Never edit one that was released."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE tightrope_format (version INTEGER NOT NULL)",
        "INSERT INTO tightrope_format VALUES (1)",
        """CREATE TABLE tightrope_policies (
        name TEXT PRIMARY KEY, position BIGINT NOT NULL, declared BYTEA NOT NULL, snapshot BYTEA NOT NULL)""",
        """CREATE TABLE tightrope_journal (
        policy TEXT NOT NULL, position BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL, entry BYTEA NOT NULL,
        key TEXT, request BYTEA, answer BYTEA, PRIMARY KEY (policy, position))""",
        "CREATE UNIQUE INDEX tightrope_keys ON tightrope_journal (policy, key) WHERE key IS NOT NULL",
    ),
    (
        # A replica of format 1 checks the version only when it starts, but each of its transactions begins
        # by reading this column. Without it, one that is still running answers 503 and writes nothing.
        "ALTER TABLE tightrope_policies RENAME COLUMN position TO snapshot_position",
        # A snapshot's first chunk stays in its policy's row, so that this step has nothing to copy.
        """CREATE TABLE tightrope_chunks (
        policy TEXT NOT NULL, number INTEGER NOT NULL, content BYTEA NOT NULL, PRIMARY KEY (policy, number))""",
        "CREATE TABLE tightrope_tallies (policy TEXT PRIMARY KEY, content BYTEA NOT NULL)",
        "CREATE TABLE tightrope_clock (jump DOUBLE PRECISION NOT NULL, acceptances BIGINT NOT NULL)",
        "INSERT INTO tightrope_clock VALUES (0, 0)",
        "CREATE TABLE tightrope_probe (content BYTEA NOT NULL)",
        """CREATE TABLE tightrope_mentions (
        policy TEXT NOT NULL, round BIGINT NOT NULL, position BIGINT NOT NULL, is_decision BOOLEAN NOT NULL,
        PRIMARY KEY (policy, round, position))""",
        """CREATE TABLE tightrope_aliases (
        policy TEXT NOT NULL, digest BYTEA NOT NULL, id TEXT NOT NULL, time DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (policy, digest))""",
        "CREATE INDEX tightrope_aliases_by_age ON tightrope_aliases (policy, time)",
        """CREATE TABLE tightrope_awaiting (
        policy TEXT NOT NULL, round BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL, record BYTEA NOT NULL,
        PRIMARY KEY (policy, round))""",
    ),
)
"""Step n, counted from 0, turns format n into format n + 1."""
