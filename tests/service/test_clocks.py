"""A wrong clock neither opens a budget, nor pins the ledger, nor drops a key."""

import time

import pytest

import tightrope as tr
from tests.service.cases import Local, logged, sql
from tightrope.service import messages
from tightrope.service.stores import postgres as postgres_store
from tightrope.service.stores.sqlite import SqliteStore

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400
DAILY = """
kind = "dispatch"
actions = ["only"]
constraints.spend = { at_most = 10, per = "day", hard = true, usage = 1 }
"""
JOB = messages.Job()


def admitted(service, jobs=20):
    answer = service.ask("p", "decide_many", messages.Jobs([{}] * jobs))
    return sum(decision["action"] is not None for decision in answer["decisions"])


def test_reads_show_the_present_and_change_nothing(local, tmp_path):
    service = local(p=DAILY)
    admitted(service)
    before = service.policy("p")._encoded(), sql(tmp_path / "store.db", "SELECT * FROM tightrope_journal")
    service.now += 30 * DAY
    status = service.ask("p", "status")
    service.ask("p", "ping")
    assert (status["pending"], status["constraints"]["spend"]["balance"]) == (0, 10)
    assert before == (
        service.policy("p")._encoded(),
        sql(tmp_path / "store.db", "SELECT * FROM tightrope_journal"),
    )


@pytest.mark.parametrize("jump", [YEAR, DAY, -DAY, -50 * YEAR])
def test_a_jump_is_held_back_while_true_time_goes_on(local, caplog, jump):
    service = local(p=DAILY)
    first = service.ask("p", "decide", JOB, key="job")
    service.jump = jump
    service.now += HOUR
    assert admitted(service) == 9
    assert f"jumped by {jump:+,}" in service.warnings()
    service.now += DAY
    assert admitted(service) == 10
    service.jump = 0
    assert (admitted(service), service.warnings()) == (0, "")
    assert service.ask("p", "decide", JOB, key="job") == first
    assert [line["seconds"] for line in logged(caplog, "clock jump held back")] == [jump]


@pytest.mark.parametrize("by_restart", [False, True])
def test_a_true_jump_can_be_accepted_and_keys_outlive_it(local, by_restart):
    service = local(p=DAILY)
    first = service.ask("p", "decide", JOB, key="job")
    service.jump = 30 * DAY
    assert admitted(service) == 9
    service.replica.followers["p"].snapshot()
    if by_restart:
        service.close()
        service = local(service.now + service.jump, p=DAILY)
        assert "from the journal's last entry" in service.warnings()
    else:
        service.ask("p", "accept_clock")
        assert service.warnings() == ""
    service.now += 5
    assert admitted(service) == 10
    assert service.ask("p", "decide", JOB, key="job") == first


@pytest.mark.parametrize("is_restarted", [False, True])
def test_rewind_mends_a_start_with_a_wrong_clock(local, tmp_path, is_restarted):
    service = local(p=DAILY)
    first = service.ask("p", "decide", JOB, key="job")
    service.replica.close()
    service = local(Local.MONDAY + YEAR, p=DAILY)
    assert admitted(service, 3) == 3
    if is_restarted:
        service.close()
        service = local(p=DAILY)
        assert "ahead of the clock" in service.warnings()
    else:
        service.jump = -YEAR
    service.now += 5
    service.ask("p", "rewind", messages.Rewind(Local.MONDAY + 5, "a wrong clock"))
    assert (admitted(service), service.warnings()) == (6, "")
    assert service.ask("p", "decide", JOB, key="job") == first
    service.close()
    replayed = local(Local.MONDAY + 5, p=DAILY)
    assert replayed.policy("p").accounts == service.policy("p").accounts
    for _ in range(10):
        replayed.now += DAY
        assert admitted(replayed) == 10
    [(oldest, newest)] = sql(tmp_path / "store.db", "SELECT min(time), max(time) FROM tightrope_journal")
    assert (oldest, newest) == (replayed.now - 7 * DAY, replayed.now)


def test_a_refused_rewind_changes_nothing(local):
    service = local(p=DAILY)
    admitted(service)
    service.jump = -YEAR
    with pytest.raises(tr.InputError, match="noon"):
        service.ask("p", "rewind", messages.Rewind("noon", "a slip"))
    assert "held back" in service.warnings()


def test_health_and_metrics_show_a_jump_until_it_is_accepted(serve, monkeypatch):
    service = serve(p=DAILY)
    monkeypatch.setattr(SqliteStore, "clock", staticmethod(lambda: time.time() + 1e6))
    health = service.get("/healthz")
    assert (health["status"], "clock jumped by +1,000,000" in health["warnings"][0]) == ("warning", True)
    assert "tightrope_clock_jump_seconds 0.0" not in service.get("/metrics")
    service.post("/v1/clock/accept", {})
    assert service.get("/healthz") == {"status": "ok"}
    assert "tightrope_clock_jump_seconds 0.0" in service.get("/metrics")
    service.post("p/decisions", {})
    assert service.post("p/rewind", {"time": time.time(), "reason": "it was wrong after all"}) == {
        "status": "ok"
    }


def test_replicas_agree_on_a_jump_of_the_databases_clock(local, postgres, monkeypatch):
    store = postgres.new_database()
    monkeypatch.setattr(postgres_store, "_NOW", f"{Local.MONDAY}::float8")
    one = local(store=store, p=DAILY)
    assert admitted(one) == 10
    monkeypatch.setattr(postgres_store, "_NOW", f"{Local.MONDAY + YEAR}::float8")
    assert admitted(one) == 0
    other = local(store=store, p=DAILY)
    assert (admitted(other), other.warnings()) == (0, one.warnings())
    other.ask("p", "accept_clock")
    assert (admitted(one), admitted(other), one.warnings(), other.warnings()) == (10, 0, "", "")


def test_a_replica_that_slept_follows_those_that_did_not(local, postgres, monkeypatch):
    store = postgres.new_database()
    monkeypatch.setattr(postgres_store, "_NOW", f"{Local.MONDAY}::float8")
    awake, asleep = local(store=store, p=DAILY), local(store=store, p=DAILY)
    monkeypatch.setattr(postgres_store, "_NOW", f"{Local.MONDAY + DAY}::float8")
    awake.now += DAY
    asleep.ask("p", "ping")
    assert "held back" in asleep.warnings()
    assert (admitted(awake), admitted(asleep), awake.warnings(), asleep.warnings()) == (10, 0, "", "")
