"""State of any size, and faults that stay with their own policy."""

import gzip
import sqlite3
import threading

import pytest

from tests.service.cases import FOR_THE_RUN, ROUTER, ROW, logged, sql
from tests.service.test_old_stores import PROBLEMS, TUESDAY, kept
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.service import messages
from tightrope.service.journal import follower, queue
from tightrope.service.journal.dispatching import ServedDispatcher
from tightrope.service.journal.replica import Request
from tightrope.service.stores import sqlite
from tightrope.service.stores import store as stores
from tightrope.service.stores.store import Stored

JOB = messages.Job(ROW)


@pytest.fixture
def eager(monkeypatch):
    """A snapshot after every write."""
    monkeypatch.setattr(follower, "_SNAPSHOT_AGE", -1)


def test_a_snapshot_larger_than_any_value_may_be(local, store, monkeypatch, eager):
    monkeypatch.setattr(stores, "CHUNK_BYTES", 1000)
    service = local(store=store)
    if store.endswith(".db"):
        service.store._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 2000)
    for _ in range(20):
        service.ask("router", "decide", JOB)
    service.close()
    assert sql(store, "SELECT count(*) FROM tightrope_chunks")[0][0] > 2
    sql(store, "DELETE FROM tightrope_journal")
    assert local(store=store).policy("router")._encoded() == service.policy("router")._encoded()


@pytest.mark.parametrize("error", [MemoryError(), sqlite3.DataError("too big"), OSError("full"), KeyError()])
@pytest.mark.parametrize("place", [(Dispatcher, "_encoded"), (stores.Store, "keep")])
def test_a_failed_snapshot_fails_no_request_and_backs_off(local, monkeypatch, caplog, eager, place, error):
    service = local()

    def fail(*arguments):
        raise error

    with monkeypatch.context() as faulty:
        faulty.setattr(*place, fail)
        for _ in range(40):
            service.now += 1
            service.ask("router", "decide", JOB)
    assert [line["retry_seconds"] for line in logged(caplog, "snapshot failed")] == [5, 10, 20, 40]
    assert "snapshot has failed" in service.warnings()
    service.now += 40
    service.ask("router", "decide", JOB)
    assert service.warnings() == ""
    service.close()
    assert local(service.now).policy("router").rounds == 41


def test_a_changed_file_needs_no_snapshot(local, monkeypatch):
    local().close()
    monkeypatch.setattr(stores.Store, "keep", lambda *arguments: 1 / 0)
    for _ in range(2):
        service = local(router=ROUTER.replace("100", "60"))
        assert service.ask("router", "status")["constraints"]["spend"]["balance"] == 60
        service.replica.close()


def test_an_answer_does_not_wait_for_the_snapshot_whose_failure_is_shown(serve, monkeypatch, eager):
    service, freed = serve(), threading.Event()
    monkeypatch.setattr(queue, "LONGEST_WAIT", 5)
    monkeypatch.setattr(Dispatcher, "_encoded", lambda self: freed.wait(60) / 0)
    service.post("router/decisions", {"row": ROW})
    freed.set()
    assert 'tightrope_snapshot_failures_total{policy="router"} 1.0' in service.get("/metrics")
    assert service.get("/healthz")["status"] == "warning"


@pytest.mark.parametrize("is_old", [False, True])
def test_room_that_was_needed_once_is_given_back(local, tmp_path, monkeypatch, eager, is_old):
    monkeypatch.setattr(sqlite, "SPARE_BYTES", 2**16)
    file = tmp_path / "store.db"
    if is_old:
        file.write_bytes(gzip.decompress(kept(1).read_bytes()))
    service = local(TUESDAY, **PROBLEMS)
    with service.store.transaction():
        service.store.keep("router", Stored(0, b"{}", bytes(20 * 2**20)))
    assert file.stat().st_size > 20 * 2**20
    service.ask("router", "decide", JOB)
    assert file.stat().st_size < 2**20
    service.close()
    assert local(TUESDAY, **PROBLEMS).policy("router").rounds == 1 + 6 * is_old


def test_a_fault_of_one_policy_spares_the_others_in_its_batch(local, monkeypatch):
    service, choice = local(a=ROUTER, b=ROUTER, c=ROUTER), ServedDispatcher._choice
    monkeypatch.setattr(
        ServedDispatcher, "_choice", lambda self, *rest: 1 / (self.name != "b") and choice(self, *rest)
    )
    service.replica.run(batch := [Request(name, "decide", [JOB]) for name in "abc"])
    assert [type(request.answer) for request in batch] == [bytes, ZeroDivisionError, bytes]
    assert [service.ask(name, "status")["rounds"] for name in "abc"] == [1, 0, 1]


def test_a_policy_that_cannot_be_loaded_leaves_the_others_served_and_watched(serve, store):
    service = serve(store, bad=FOR_THE_RUN, good=FOR_THE_RUN)
    sql(store, "INSERT INTO tightrope_journal (policy, position, time, entry) VALUES ('bad', 9, 0, '')")
    assert service.send("POST", "bad/decisions", {"row": ROW}).status == 503
    service.post("good/decisions", {"row": ROW})
    listed, metrics = service.get("/v1/policies"), service.get("/metrics")
    assert ([policy["rounds"] for policy in listed["policies"]], listed["unavailable"]) == ([1], ["bad"])
    assert 'tightrope_policy_up{policy="bad"} 0.0' in metrics
    assert "tightrope_store_up 1.0" in metrics
    assert service.get("/healthz")["status"] == "warning"
