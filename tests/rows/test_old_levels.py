"""Release 1 took the text "7.0" and the number 7.0 for two categories. What it learned keeps its meaning."""

import json
import math
from contextlib import closing, contextmanager, nullcontext
from hashlib import blake2b
from unittest import mock

import pytest

import tightrope as tr
from tests.service.cases import Local
from tightrope.persistence.format import decode, encode
from tightrope.rows import fields
from tightrope.service import messages
from tightrope.service.journal import entries
from tightrope.service.journal.dispatching import ServedDispatcher

KEYS = {"context": {"size": "number", "tier": "category", "zone": "category"}}
HISTORIES = {
    "text": {"7.0": 1.0, "8.0": 0.0},
    "number": {7.0: 1.0, 8.0: 0.0},
    "both": {"7.0": 1.0, 7.0: 0.0, "nan": 0.9, None: 0.1, "2024-01-05T00:00:00": 0.7, "2024-01-05": 0.3},
}


def code_in_release_1(value, column=""):
    if value is None:
        return math.nan
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return float(int.from_bytes(blake2b(text.casefold().encode(), digest_size=6).digest()) + 1)


@contextmanager
def release_1():
    """Its spelling of levels, and its journal entries."""
    decide = ServedDispatcher.decide

    def decide_unmarked(served, job, now):
        answer = decide(served, job, now)
        served.made[-1] = entries.Dispatched(served.made[-1].choices)
        return answer

    with (
        mock.patch.object(fields, "category_code", code_in_release_1),
        mock.patch.object(ServedDispatcher, "decide", decide_unmarked),
    ):
        yield


def save_as_release_1(policy, path):
    policy.save(path)
    saved = decode(path.read_bytes())
    del saved.details["old_codes"]
    path.write_bytes(encode(saved))


def row(zone):
    return {"size": 1, "tier": "gold", "zone": zone}


def estimates(policy, zones):
    decisions = [policy.decide(row(zone), explain=True) for zone in zones]
    return [decision.explanation["x"].estimate for decision in decisions]


def old_policy(history, path, **keys):
    """The loaded policy, and its estimates before it was saved."""
    with release_1():
        policy = tr.Dispatcher(["x"], **KEYS, **keys)
        for zone, reward in [*history.items()] * 30:
            policy.learn(policy.decide(row(zone)).id, reward)
        save_as_release_1(policy, path)
        before = estimates(policy, history)
    assert before == pytest.approx(list(history.values()), abs=0.1)
    return tr.load(path), before


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_each_row_reaches_the_level_that_it_did(history, tmp_path):
    policy, before = old_policy(history, tmp_path / "old")
    policy.configure(timeout=600)
    policy.save(tmp_path / "new")
    assert estimates(policy, history) == before
    assert estimates(tr.load(tmp_path / "new"), history) == before


@pytest.mark.parametrize("spelling", ["text", "number"])
def test_a_level_learned_under_one_spelling_is_reached_by_all(spelling, tmp_path):
    policy, before = old_policy(HISTORIES[spelling], tmp_path / "old")
    assert estimates(policy, [7, 7.0, "7", "7.0"]) == [before[0]] * 4


def test_a_warm_start_teaches_the_old_level(tmp_path):
    policy, before = old_policy(HISTORIES["both"], tmp_path / "old")
    (tmp_path / "past.csv").write_text("size,tier,zone,action,reward\n" + "1,gold,7.0,x,5\n" * 300)
    tr.warm_start(policy, tmp_path / "past.csv")
    text, number = estimates(policy, ["7.0", 7.0])
    assert text > before[0] + 2
    assert number < 1


def test_a_pending_decision_teaches_the_level_that_its_row_reaches(tmp_path):
    with release_1():
        policy = tr.Dispatcher(["x"], **KEYS)
        zones = ["7.0", "8.0"] * 30
        ids = [policy.decide(row(zone)).id for zone in zones]
        save_as_release_1(policy, tmp_path / "old")
        rewards = [float(zone == "7.0") for zone in zones]
        policy.learn_many(ids, rewards)
        expected = estimates(policy, zones[:2])
    policy = tr.load(tmp_path / "old")
    policy.learn_many(ids, rewards)
    assert estimates(policy, zones[:2]) == expected
    assert expected[0] > expected[1] + 0.5


@pytest.mark.parametrize("is_old", [True, False])
def test_a_journal_is_replayed_as_the_release_that_wrote_it_read_it(is_old, tmp_path):
    path, history = tmp_path / "router.toml", HISTORIES["both"]
    path.write_text('kind = "dispatch"\nactions = ["x"]\n[context]\n')
    path.write_text(
        path.read_text() + "".join(f"{k} = {json.dumps(v)}\n" for k, v in KEYS["context"].items())
    )

    def service():
        return closing(Local([path], tmp_path / "store.db", Local.MONDAY, 7))

    def served_estimates(local):
        answers = [local.ask("router", "decide", messages.Job(row(zone), explain=True)) for zone in history]
        return [answer["explanation"]["x"]["estimate"] for answer in answers]

    with release_1() if is_old else nullcontext(), service() as local:
        for zone, reward in [*history.items()] * 15:
            id = local.ask("router", "decide", messages.Job(row(zone)))["id"]
            local.ask("router", "learn", id, messages.Feedback(reward))
        before = served_estimates(local)
    assert (before[0] != before[1]) == is_old
    with service() as local:
        assert served_estimates(local) == before
        local.replica.close()
    with service() as local:
        assert served_estimates(local) == before
