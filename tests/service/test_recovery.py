"""What a restart brings back, from snapshots and from the journal."""

import random
import sqlite3
from contextlib import closing, suppress

import numba
import numpy as np
import pytest

import tightrope as tr
from tests.service.cases import PLANNER, PRICES, ROUTER, ROW, Local, jobs, markets, rows_of
from tightrope.persistence.format import decode
from tightrope.service import messages
from tightrope.service.journal import follower
from tightrope.service.stores.store import UnavailableError

HOUR, DAY = 3600, 86_400
JOB = messages.Job(ROW)
DAILY_CAP = '[constraints.cap]\nat_most = 90\nper = "day"\nusage = { east = 1 }\n'
BEFORE = 'known = "before"' + PLANNER + "hard = true\n"
PUBLISHED = """
kind = "dispatch"
actions = ["small", "large"]
context = { words = "number" }
policy = { name = "pessimistic-optimistic", V = 5, epsilon = 0.1 }
constraints.spend = { at_most = 2, usage = { small = 1, large = 5 } }
"""
AS_PYTHON = pytest.mark.filterwarnings("ignore:(overflow|divide by zero|invalid value) encountered")
"""Run as Python, which spares compiling, kernels warn of what they do on purpose."""


def sql(tmp_path, statement, *values):
    with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def assert_same_state(one, other):
    one, other = decode(one._encoded()), decode(other._encoded())
    assert (one.problem, one.details) == (other.problem, other.details)
    for name, array in one.arrays.items():
        np.testing.assert_array_equal(array, other.arrays[name], name)


def random_request(chance, name, rows, ids):
    """Some are refused, such as feedback for a decision that has expired."""
    id, row = chance.choice(ids[-6:] or ["none"]), chance.choice(rows)
    account, explain = "spend" if name == "router" else "demand", chance.random() < 0.3
    rare = [
        ("status",),
        ("correct", messages.Correction(account, chance.uniform(-1, 1), "a slip")),
        ("set_limit", messages.Limit(account, chance.randrange(10, 20))),
    ]
    if name == "router":
        bill = chance.choice([None, {"spend": chance.random()}])
        usual = [
            ("decide", messages.Job(row, explain)),
            ("decide_many", messages.Jobs(chance.sample(rows, 2))),
            ("learn", id, messages.Feedback(chance.random(), usage=bill, final=chance.random() < 0.7)),
            ("learn_many", messages.Outcomes([messages.Outcome(each, 1.0) for each in ids[-2:]])),
            ("cancel", id),
        ]
    elif name == "before":
        usual = [("decide", messages.Job(row, explain))]
    else:
        usual = [
            ("decide", messages.Job(None, explain)),
            ("learn", (ids or [id])[-1], messages.Feedback(row=row)),
        ]
    return chance.choice(rare if chance.random() < 0.1 else usual)


@AS_PYTHON
@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("router", "timeout = 7200\npolicy.explore = 0.05" + ROUTER),
        ("router", PUBLISHED),
        ("after", PLANNER + DAILY_CAP),
        ("after", "horizon = 100\npolicy = { name = 'vqb', lipschitz = 2 }" + PLANNER),
        ("before", BEFORE),
    ],
    ids=["auto", "pessimistic-optimistic", "allocate", "vqb", "known-before"],
)
def test_replaying_the_journal_rebuilds_the_very_same_state(local, monkeypatch, name, problem):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", "name =" in problem or name == "before")
    chance, rows, ids = random.Random(0), rows_of(jobs(50) if name == "router" else markets(50)), []
    service = local(**{name: problem})
    for _ in range(4):
        monkeypatch.setattr(follower, "_SNAPSHOT_AGE", chance.choice([8 * HOUR, 100 * DAY]))
        for _ in range(60):
            service.now += chance.choice([1, 60, HOUR, -5])
            with suppress(tr.InputError):
                answer = service.ask(name, *random_request(chance, name, rows, ids))
                ids += [each["id"] for each in answer.get("decisions", [answer]) if "id" in each]
        service.close()
        before, service = service.policy(name), local(service.now, **{name: problem})
        assert_same_state(before, service.policy(name))
    assert before.rounds > 30


@AS_PYTHON
def test_recovery_restores_what_was_recorded_and_never_decides_again(local, tmp_path, monkeypatch):
    """As if a release with another policy had written the journal."""
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    problems = {"router": ROUTER, "after": PLANNER, "before": BEFORE}
    service = local(**problems)
    decision = service.ask("router", "decide", JOB)
    open_id = service.ask("after", "decide", messages.Job())["id"]
    service.ask("before", "decide", messages.Job(PRICES))
    service.close()
    other = {"small": "large", "large": "small"}[decision["action"]]
    rewrite = (
        "UPDATE tightrope_journal SET entry = CAST(json_set(CAST(entry AS TEXT), ?, json(?)) AS BLOB) WHERE "
    )
    sql(tmp_path, rewrite + "policy = 'router'", "$.choices[0].action", f'"{other}"')
    sql(tmp_path, rewrite + "policy <> 'router'", "$.allocation", "[7.5, 8]")

    service = local(**problems)
    assert service.policy("router").accounts["spend"].held == {"small": 1, "large": 5}[other]
    assert service.ask("router", "cancel", decision["id"]) == {"status": "ok"}
    assert service.ask("after", "decide", messages.Job()) == {
        "id": open_id,
        "allocation": {"east": 7.5, "west": 8},
    }
    service.ask("after", "learn", open_id, messages.Feedback(row=PRICES))
    assert [service.policy(name).accounts["demand"].used for name in ("after", "before")] == [15.5, 15.5]


def test_a_failure_at_any_statement_then_a_retry_counts_once(local, monkeypatch):
    """Hold, settle at 0.75, fail midway, retry: the total is 0.75. The commit may fail after it is durable."""
    monkeypatch.setattr(follower, "_PRUNE_SECONDS", -1)
    monkeypatch.setattr(follower, "_SNAPSHOT_AGE", -1)
    service, statements = local(), []
    run, failing = service.store._run, 0

    def run_or_fail(statement, *values):
        cursor = run(statement, *values)
        statements.append(statement)
        if len(statements) == failing:
            raise sqlite3.OperationalError("disk I/O error")
        return cursor

    service.store._run, refused = run_or_fail, []
    for step in range(1, 25):
        service.now += HOUR
        failing, id = 0, service.ask("router", "decide", JOB)["id"]
        bill = "router", "learn", id, messages.Feedback(1.0, usage={"spend": 0.75})
        statements.clear()
        failing = step
        try:
            service.ask(*bill, key=id)
        except UnavailableError:
            refused.append(statements[-1])
        failing, tried = 0, len(statements)
        service.ask(*bill, key=id)
        account = service.ask("router", "status")["constraints"]["spend"]
        assert (account["used"], account["held"]) == (0.75 * step, 0)
    assert tried < step, "every statement has had its turn, those of the snapshot and the pruning too"
    assert refused.index("COMMIT") == len(refused) - 1 >= 4, "nothing after its commit fails a request"


def test_time_passes_without_jobs(local):
    service = local(router="timeout = 3600" + ROUTER.replace("100", "1"))
    id = service.ask("router", "decide", JOB)["id"]
    assert service.ask("router", "decide", JOB)["declined_by"] == "spend"
    service.now += 2 * HOUR
    status = service.ask("router", "status")
    assert (status["pending"], status["constraints"]["spend"]["used"]) == (0, 1)
    with pytest.raises(tr.NotPendingError, match="correct"):
        service.ask("router", "learn", id, messages.Feedback(1.0))
    service.now += DAY
    assert service.ask("router", "status")["constraints"]["spend"]["balance"] == 1
    assert service.ask("router", "decide", JOB)["action"] == "small"


def test_the_journal_is_bounded_and_keeps_keys_for_its_days(local, tmp_path):
    service, answers = local(keep_days=1), []
    for hour in range(100):
        service.now = Local.MONDAY + hour * HOUR
        answers.append(service.ask("router", "decide", JOB, key=str(hour)))
    assert sql(tmp_path, "SELECT count(*) FROM tightrope_journal") == [(25,)]
    service.close()
    service = local(service.now)
    assert service.ask("router", "decide", JOB, key="75") == answers[75]
    assert service.policy("router").rounds == 100


def test_entries_that_no_snapshot_has_are_never_pruned(local, monkeypatch):
    monkeypatch.setattr(follower, "_SNAPSHOT_AGE", 100 * DAY)
    monkeypatch.setattr(follower, "SNAPSHOT_WORK", DAY)
    service = local(keep_days=1)
    for _ in range(3):
        service.now += 2 * DAY
        service.ask("router", "decide", JOB)
    service.close()
    assert local(service.now).policy("router").rounds == 3


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("UPDATE tightrope_format SET version = 3", "has format 3, and this release reads up to 2; upgrade"),
        ("DELETE FROM tightrope_journal WHERE position = 2", "entry 2 of its journal is missing"),
        ("UPDATE tightrope_journal SET entry = x'7b' WHERE position = 3", "entry 3 .* cannot be restored"),
        ("UPDATE tightrope_policies SET snapshot = substr(snapshot, 1, 200)", "truncated or damaged"),
    ],
)
def test_a_newer_or_damaged_store_is_refused(local, tmp_path, monkeypatch, damage, reason):
    monkeypatch.setattr(follower, "SNAPSHOT_WORK", DAY)
    service = local()
    for _ in range(3):
        service.ask("router", "decide", JOB)
    service.close()
    sql(tmp_path, damage)
    with pytest.raises(tr.InputError, match=reason):
        local()
