"""From format 1 to the present one, on both databases."""

import gzip
import sqlite3
from contextlib import closing

import psycopg
import pytest

import tightrope as tr
from tests.service.cases import PLANNER, ROW, sql
from tests.service.test_old_stores import PROBLEMS, TUESDAY, kept
from tightrope.service import messages
from tightrope.service.journal.export import journal_table
from tightrope.service.stores import store as stores
from tightrope.service.stores.migrations import MIGRATIONS
from tightrope.service.stores.opening import open_store
from tightrope.service.stores.store import UnavailableError

TABLES = ("tightrope_format", "tightrope_policies", "tightrope_journal")
LOCK_OF_FORMAT_1 = "SELECT position FROM tightrope_policies WHERE name = 'router'"


@pytest.fixture
def first_format(store, tmp_path, monkeypatch):
    """The released store; for PostgreSQL, its rows."""
    (file := tmp_path / "store.db").write_bytes(gzip.decompress(kept(1).read_bytes()))
    if store.startswith("postgres"):
        monkeypatch.setattr("tightrope.service.stores.postgres._NOW", f"{TUESDAY}::float8")
        with psycopg.connect(store) as connection:
            for statement in MIGRATIONS[0]:
                connection.execute(statement)
            for table in TABLES[1:]:
                for row in sql(file, f"SELECT * FROM {table}"):
                    connection.execute(f"INSERT INTO {table} VALUES ({','.join(['%s'] * len(row))})", row)
    return store


def contents(store):
    return [sorted(sql(store, f"SELECT * FROM {table}")) for table in TABLES]


def test_it_keeps_the_books_and_shuts_out_a_replica_of_format_1(local, first_format):
    assert sql(first_format, LOCK_OF_FORMAT_1)
    service = local(TUESDAY, store=first_format, **PROBLEMS)
    status = service.ask("router", "status")
    assert (status["rounds"], status["pending"], status["constraints"]["spend"]["used"]) == (6, 2, 5.5)
    assert sql(first_format, "SELECT version FROM tightrope_format") == [(2,)]
    with pytest.raises((sqlite3.Error, psycopg.Error), match="position"):
        sql(first_format, LOCK_OF_FORMAT_1)


def test_an_export_reads_format_1_and_leaves_it_so(first_format):
    before = contents(first_format)
    with closing(open_store(first_format, read_only=True)) as opened:
        assert journal_table(opened, "router")[0].height == 4
    assert contents(first_format) == before


@pytest.mark.parametrize("fault", ["a step", "a problem file"])
def test_a_start_that_fails_leaves_the_store_as_it_was(local, first_format, monkeypatch, fault):
    before = contents(first_format)
    with monkeypatch.context() as faulty:
        if fault == "a step":
            faulty.setattr(stores, "MIGRATIONS", (*MIGRATIONS, ("DROP TABLE no_such_table",)))
        with pytest.raises(tr.InputError, match=r"no_such_table|kind cannot change"):
            local(TUESDAY, store=first_format, router=PROBLEMS["router"] if fault == "a step" else PLANNER)
    assert contents(first_format) == before
    assert sql(first_format, LOCK_OF_FORMAT_1)
    assert local(TUESDAY, store=first_format, **PROBLEMS).ask("router", "status")["rounds"] == 6


def test_a_running_replica_stops_writing_once_a_later_release_has_migrated(local, store):
    service = local(store=store)
    sql(store, "UPDATE tightrope_format SET version = 3")
    with pytest.raises(UnavailableError):
        service.ask("router", "decide", messages.Job(ROW))
    assert sql(store, "SELECT count(*) FROM tightrope_journal") == [(0,)]
