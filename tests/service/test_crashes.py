"""Real processes, broken while callers retry. `python -m benchmarks.service crashes` does it 1,000 times."""

import http.client
import json
import resource
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from benchmarks.service.crashes import (
    PROBLEM,
    faults,
    kills_at_random,
    problem_in,
    under_load,
)
from benchmarks.service.forked import ForkedServer
from benchmarks.service.processes import Server, wait_until
from tests.service.cases import ROW, Remote
from tightrope.service.stores import postgres as postgres_store
from tightrope.service.stores.opening import open_store
from tightrope.service.stores.store import UnavailableError


def test_kills_lose_nothing_that_was_acknowledged(tmp_path):
    store = str(tmp_path / "store.db")
    with ForkedServer([problem_in(tmp_path), "--store", store]) as server:
        server.start()
        with under_load([server.url], seed=0) as callers:
            list(kills_at_random([server], callers, kills=10, seed=0))
            callers.wait_for_more(50)
        assert faults(callers, store) == []


def test_one_of_two_replicas_can_be_killed(tmp_path, postgres):
    arguments = [problem_in(tmp_path), "--store", store := postgres.new_database()]
    with ForkedServer(arguments) as one, ForkedServer(arguments) as other:
        one.start()
        other.start()
        with under_load([one.url, other.url], seed=1) as callers:
            list(kills_at_random([one, other], callers, kills=6, seed=1))
            callers.wait_for_more(50)
        assert faults(callers, store) == []
        assert postgres.password not in json.dumps(one.log + other.log)


def test_without_its_database_a_replica_says_503_and_then_goes_on(serve, postgres, caplog):
    store = postgres.new_database()
    services = [serve(store, router=PROBLEM) for _ in range(2)]
    with under_load([service.url for service in services], seed=2) as callers:
        for _ in range(2):
            callers.wait_for_more(100)
            postgres.stop()
            try:
                answers = [service.send("POST", "router/decisions", {"row": ROW}) for service in services]
                answers += [services[0].send("GET", path) for path in ("router", "/healthz")]
                metrics = services[0].get("/metrics")
            finally:
                postgres.start()
            assert [(answer.status, answer.headers["Retry-After"]) for answer in answers] == [(503, "1")] * 4
            assert "tightrope_store_up 0.0" in metrics
        callers.wait_for_more(100)
    assert faults(callers, store) == []
    assert services[0].get("/healthz") == {"status": "ok"}
    logged = str([vars(record) for record in caplog.records])
    assert "store unavailable" in logged
    assert postgres.password not in logged


def test_a_frozen_replica_loses_its_lock_and_cannot_commit(serve, postgres, monkeypatch):
    service = serve(store := postgres.new_database(), router=PROBLEM)
    sooner = [setting.replace("'20s'", "'200ms'") for setting in postgres_store._SETTINGS]
    monkeypatch.setattr(postgres_store, "_SETTINGS", sooner)

    def freeze_with_the_lock(frozen):
        with frozen.transaction():
            frozen.lock("router")
            service.post("router/decisions", {"row": ROW})

    with closing(open_store(store)) as frozen, pytest.raises(UnavailableError):
        freeze_with_the_lock(frozen)
    assert service.get("router")["rounds"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can change another process's limits")
def test_a_full_disk_refuses_writes_until_there_is_room(tmp_path):
    store = tmp_path / "store.db"
    with ForkedServer([problem_in(tmp_path), "--store", store]) as server:
        server.start()
        service, room = Remote(server.port), resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        with under_load([server.url], seed=3) as callers:
            for then_killed in (False, True):
                callers.wait_for_more(50)
                # No write may reach past this size, which is not a whole number of pages.
                resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (50_001, room[1]))
                wait_until(lambda: service.send("GET", "/healthz").status == 503, 60)
                assert "tightrope_store_up 0.0" in service.get("/metrics")
                if then_killed:
                    server.stop()
                    server.start()
                else:
                    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, room)
            callers.wait_for_more(50)
        assert faults(callers, str(store)) == []
        assert "tightrope_store_up 1.0" in service.get("/metrics")
        assert {"store unavailable", "store available again"} <= {line["event"] for line in server.log}


def test_sigterm_answers_what_has_arrived_and_a_second_process_is_refused(tmp_path):
    arguments = [problem_in(tmp_path), "--store", tmp_path / "store.db"]
    with Server(arguments) as server, closing(http.client.HTTPConnection("127.0.0.1", server.port)) as caller:
        server.start()
        command = [sys.executable, "-m", "tightrope", "serve", *arguments, "--port", "0"]
        second = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (second.returncode, second.stderr.count("\n")) == (2, 1)
        assert "another tightrope process is serving it" in second.stderr

        body = json.dumps({"row": ROW}).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        caller.request("POST", "/v1/policies/router/decisions", body[:5], headers)
        Remote(server.port).get("/healthz")  # By now the server has read the first half.
        server.signal(signal.SIGTERM)
        wait_until(lambda: not server.accepts_connections, 60)
        caller.send(body[5:])
        assert caller.getresponse().status == 201
        assert server.wait() == 0
        assert [line["event"] for line in server.log][-2:] == ["serving", "stopped"]
        assert not (tmp_path / "store.db-wal").exists(), "the one file is now the whole store"
