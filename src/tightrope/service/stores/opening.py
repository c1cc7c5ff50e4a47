"""Where journals and snapshots are kept."""

import re

from tightrope.errors import InputError, needing_extra
from tightrope.service.stores.sqlite import SqliteStore
from tightrope.service.stores.store import Store


def open_store(location: str, *, read_only: bool = False) -> Store:
    """`location` is a PostgreSQL URL, or the path of an SQLite file."""
    if location.startswith(("postgresql://", "postgres://")):
        with needing_extra("postgres"):
            from tightrope.service.stores.postgres import PostgresStore
        return PostgresStore(location, read_only)
    if re.search(r"://|\b(host|dbname|password)\s*=", location):
        # It may hold a password, so it is not quoted.
        raise InputError("--store must be the path of a file, or a URL that starts with postgresql://")
    return SqliteStore(location, read_only)
