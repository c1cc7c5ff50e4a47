import pytest

import tightrope as tr
from tightrope import memory
from tightrope.dispatch import engine
from tightrope.jit.state import history_bytes


def test_room_that_was_needed_once_is_given_back_and_old_ids_still_work(tmp_path):
    router = tr.Dispatcher(["a", "b"], context={"prompt": "text"})
    first, *burst, last = router.decide_many([{"prompt": "hello"}] * 2000)
    at_peak = history_bytes(router._engine.state)
    router.learn_many([decision.id for decision in burst])
    router.save(tmp_path / "state")
    router.decide({"prompt": "again"})
    assert max(history_bytes(router._engine.state), (tmp_path / "state").stat().st_size) < at_peak / 20
    for policy in (router, tr.load(tmp_path / "state")):
        policy.learn_many([first.id, last.id], [1, 0])
        with pytest.raises(tr.NotPendingError):
            policy.learn(burst[0].id, 1)


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(engine, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(engine, "available_memory", lambda: 600_000)


def test_a_model_that_would_outgrow_memory_stops_growing_and_goes_on_learning(small_machine, caplog):
    router, right = tr.Dispatcher(["even", "odd"], context={"region": "category"}), 0
    for job in range(3000):
        region = job % 2 if job % 4 < 2 else job % 199
        decision = router.decide({"region": region})
        reward = decision.action == ["even", "odd"][region % 2]
        router.learn(decision.id, reward)
        right += reward and job % 4 < 2
    assert 0 < router._engine.capacity.levels < 199
    assert right > 1400
    assert ["would outgrow memory" in message for message in caplog.messages] == [True]


def test_pending_decisions_that_would_outgrow_memory_expire_early_at_their_holds(small_machine, caplog):
    router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(2, late=True, hold=1)})
    router.decide_many([{}] * 5000)
    spend = router.accounts["spend"]
    assert 100 < router.pending == spend.held == 5000 - spend.used < 5000
    assert ["expire early" in message for message in caplog.messages] == [True]


def test_a_model_that_cannot_fit_at_all_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 2**26)
    with pytest.raises(tr.InputError, match="2,000 actions and 100 numbers of context"):
        tr.Dispatcher([f"a{i}" for i in range(2000)], context=100)
