import json
import os
from hashlib import sha256

import numpy as np
import pytest

import tightrope as tr
from tightrope.persistence.format import encode, read

POLICIES = [{"name": "auto"}, {"name": "pessimistic-optimistic", "V": 10}]


def new_router(policy="auto"):
    return tr.Dispatcher(
        ["a", "b"],
        context={"size": "number", "topic": "category"},
        constraints={
            "spend": tr.AtMost(90, usage={"a": 1, "b": 3}, per="hour", hard=True),
            "share": tr.AtLeast(0.2, usage={"a": 1}),
        },
        policy=policy,
    )


def play(router, rounds):
    choices = []
    for round in rounds:
        decision = router.decide({"size": round % 7 or None, "topic": round // 9}, time=60 * round)
        choices.append((decision.action, decision.probability))
        if decision.action and round % 5:
            router.learn(decision.id, (round % 3 + (decision.action == "b")) / 3)
    return choices


@pytest.fixture
def saved(tmp_path):
    router = new_router()
    play(router, range(150))
    router.save(tmp_path / "router.state")
    return tmp_path / "router.state"


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("stop", [0, 1, 37, 300])
def test_a_resumed_run_equals_a_straight_one(policy, stop, tmp_path):
    straight, stopped = new_router(policy), new_router(policy)
    first = play(stopped, range(stop))
    stopped.save(tmp_path / "state")
    resumed = tr.load(tmp_path / "state")
    assert first + play(resumed, range(stop, 600)) == play(straight, range(600))
    assert resumed.accounts == straight.accounts


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("reward", [None, 1, 0])
def test_a_restart_works_after_no_feedback_one_success_or_one_failure(policy, reward, tmp_path):
    router = new_router(policy)
    decision = router.decide({"size": 1, "topic": "x"}, time=0)
    if reward is not None:
        router.learn(decision.id, reward)
    router.save(tmp_path / "state")
    assert play(tr.load(tmp_path / "state"), range(50)) == play(router, range(50))


def test_an_id_issued_after_the_save_is_not_mistaken_for_a_new_one(saved):
    lost, restarted = tr.load(saved), tr.load(saved)
    old, new = (router.decide({"size": 1, "topic": 1}, time=20_000) for router in (lost, restarted))
    with pytest.raises(tr.NotPendingError):
        restarted.learn(old.id, 1)
    restarted.learn(new.id, 1)


def test_the_file_reads_as_documented_with_json_alone(saved):
    first, checksum, body = saved.read_bytes().split(b"\n", 2)
    assert (first, checksum.decode()) == (b"tightrope state 2", sha256(body).hexdigest())
    header, data = body.split(b"\n", 1)
    header, arrays = json.loads(header), {}
    for entry in header["arrays"]:
        array = np.frombuffer(data, entry["type"], int(np.prod(entry["shape"])))
        arrays[entry["name"]], data = array, data[array.nbytes :]
    assert not data
    assert tr.Problem(**header["problem"]) == new_router().problem
    assert arrays["ledger.clock.rounds"] == 150


def test_a_truncated_or_damaged_file_is_refused(saved):
    content = saved.read_bytes()
    for position in [*range(100), *range(100, len(content), len(content) // 50)]:
        flipped = content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :]
        for damaged in (content[:position], flipped):
            saved.write_bytes(damaged)
            with pytest.raises(tr.InputError, match=r"cannot load .*router\.state"):
                tr.load(saved)


def test_a_newer_or_missing_file_is_named_as_such(saved):
    saved.write_bytes(saved.read_bytes().replace(b"state 2", b"state 3", 1))
    with pytest.raises(tr.InputError, match="upgrade"):
        tr.load(saved)
    with pytest.raises(tr.InputError, match="No such file"):
        tr.load(saved.with_name("absent"))


def test_parts_that_do_not_fit_each_other_are_refused(saved):
    whole = read(saved)
    for damaged in [
        whole._replace(problem={**whole.problem, "actions": ["a", "b", "c"]}),
        whole._replace(problem={}),
        whole._replace(details={**whole.details, "levels": 10**12}),
        whole._replace(details={}),
        whole._replace(arrays=dict(list(whole.arrays.items())[1:])),
    ]:
        saved.write_bytes(encode(damaged))
        with pytest.raises(tr.InputError, match="cannot load"):
            tr.load(saved)


def test_wrong_numbers_under_a_right_checksum_are_refused_or_harmless(saved):
    whole, refused = read(saved), set()
    for name, array in whole.arrays.items():
        wrong = {"f": [np.nan, np.inf, -np.inf, 1e15, -1e15], "i": [-7, 2**40, 2**63 - 1], "b": [True]}
        for value in wrong[array.dtype.kind]:
            saved.write_bytes(
                encode(whole._replace(arrays={**whole.arrays, name: np.full_like(array, value)}))
            )
            try:
                router = tr.load(saved)
            except tr.InputError:
                refused.add((name, value))
            else:
                assert len(play(router, [150, 151, 300, 2000])) == 4
    assert {
        ("ledger.accounts.period_start", 1e15),
        ("ledger.clock.time", np.inf),
        ("pending.slots.ticket", -7),
    } <= refused


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(tr.InputError, match="No space left"):
        new_router().save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
