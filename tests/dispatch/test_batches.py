"""Batches, frames and the shortcut past the lock do exactly what single calls under the lock do."""

import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tightrope as tr
from tests.faults.interrupts import Interrupter
from tightrope.jit.state import history

START, HOUR = 1.8e9, 3600.0
HOLDS = {"small": 0.2, "large": 2.0}


def gateway(**keys):
    return tr.Dispatcher(
        list(HOLDS),
        context={"subject": "category", "words": "number", "prompt": "text"},
        constraints={
            "spend {0}": tr.AtMost(250, late=True, hold=HOLDS, hard=True, per="day"),
            "team": tr.AtMost(8, usage=HOLDS, hard=True, per="day", by="team"),
        },
        **{"timeout": 48 * HOUR} | keys,
    )


def jobs(count, seed=0):
    """New subjects and teams keep coming, over several days."""
    draw = np.random.default_rng(seed).integers
    rows = [
        {"subject": f"s{draw(2 + at // 40)}", "words": int(draw(500)), "prompt": f"w{draw(99)} é{draw(9)}"}
        | {"team": f"t{draw(3 + at // 50)}", "unused": "x"}
        for at in range(count)
    ]
    return rows, (START + np.arange(count) * 200.0).tolist()


def plain(decision):
    return decision.to_dict() | {"id": decision.id.partition("-")[2]}


def kept(router):
    """All history but the tables of decisions and keys, whose layout depends on when they grew."""
    arrays = history(router._engine.state)
    return {
        name: array.tobytes()
        for name, array, _ in arrays
        if not name.startswith(("pending", "awaiting", "keys"))
    }


def feedback(decision, at):
    """Some are unrated or unbilled, one bill is over its hold, and one is wild."""
    if decision.action is None:
        return None, None
    bill = {700: 3.0, 1250: 5e3}.get(at, HOLDS[decision.action] * (at % 10) / 10)
    return None if at % 7 == 0 else at % 3 == 0, None if at % 11 == 0 else bill


@pytest.mark.parametrize("form", [list, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize("keys", [{}, {"timeout": HOUR, "default_reward": 0, "max_pending": 400}])
def test_batches_decide_and_learn_as_single_calls_do(form, keys, caplog):
    (rows, times), logs = jobs(2000), []
    single, batched = gateway(**keys), gateway(**keys)
    declined_by = set()
    for start in range(0, len(rows), 500):
        part, taught = slice(start, start + 500), slice(-15 if keys else 0, None)
        alone = [single.decide(row, time=time) for row, time in zip(rows[part], times[part], strict=True)]
        together = batched.decide_many(form(rows[part]), time=times[part])
        assert list(map(plain, together)) == list(map(plain, alone))
        declined_by |= {each.declined_by for each in together}
        given = [feedback(each, at) for at, each in enumerate(alone, start)][taught]
        with caplog.at_level(logging.WARNING):
            for each, (reward, bill) in zip(alone[taught], given, strict=True):
                single.learn(each.id, reward, usage={"spend {0}": bill})
            logs.append(len(caplog.records))
            rewards, bills = zip(*given, strict=True)
            batched.learn_many([each.id for each in together[taught]], rewards, usage={"spend {0}": bills})
        assert len(caplog.records) == 2 * logs[-1]
        caplog.clear()
        assert kept(batched) == kept(single)
        assert dict(batched.accounts) == dict(single.accounts)
    assert "team[t0]" in declined_by


def test_the_shortcut_decides_as_the_locked_way_does():
    quick, locked = gateway(), gateway()
    for at, (row, time) in enumerate(zip(*jobs(1500), strict=True)):
        assert locked.rounds == at  # Reading closes the shortcut.
        first, second = quick.decide(row, time=time), locked.decide(row, time=time)
        assert plain(first) == plain(second)
        assert locked.rounds == at + 1
        reward, bill = feedback(first, at)
        for router, decision in ((quick, first), (locked, second)):
            router.learn(decision.id, reward, usage={"spend {0}": bill})
    assert kept(quick) == kept(locked)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"reward": "good"}, "entry 40 of the batch: reward must be a number"),
        ({"bill": float("nan")}, "entry 40 of the batch: usage.spend"),
        ({"id": 3}, "entry 40 of the batch: decision .* is in the batch twice"),
    ],
)
def test_one_bad_entry_leaves_all_feedback_untaken(fault, message):
    router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(5, late=True, hold=1)})
    ids, rewards, bills = [each.id for each in router.decide_many([{}] * 50)], [1.0] * 50, [0.5] * 50
    ids[40], rewards[40], bills[40] = ids[fault.get("id", 40)], fault.get("reward", 1), fault.get("bill", 1)
    before = kept(router)
    with pytest.raises(tr.InputError, match=message):
        router.learn_many(ids, rewards, usage={"spend": bills})
    assert (kept(router), router.pending) == (before, 50)


def test_a_frame_names_its_bad_row_and_its_missing_column():
    router, frame = gateway(), pl.DataFrame(jobs(5)[0])
    with pytest.raises(tr.InputError, match="row 3 of the batch: column 'team' is empty"):
        router.decide_many(frame.with_columns(team=pl.Series(["a", "b", "c", None, "e"])))
    with pytest.raises(tr.InputError, match=r"no column 'team'.*'Team'"):
        router.decide_many(frame.rename({"team": "Team"}))
    assert router.rounds == 0


@pytest.mark.parametrize("keys", [{}, {"default_reward": 0}])
@pytest.mark.parametrize("late_by", [1.0, 2 * HOUR])
def test_an_undone_batch_leaves_the_forest_as_it_was_whether_or_not_it_taught_it(keys, late_by):
    router, (rows, _) = gateway(timeout=HOUR, **keys), jobs(40)
    for decision in router.decide_many(rows, time=START):
        router.learn(decision.id, 1.0, final=False)
    before, at = kept(router), 0
    while router.rounds == len(rows):
        assert kept(router) == before
        with Interrupter(at := at + 3 + at // 4):
            router.decide_many(rows[:4], time=START + late_by)
    seen = router._engine.state.policy.learner.forest.growth[0].seen
    assert (seen > 0) == (late_by > HOUR)


def test_threads_on_and_off_the_shortcut_lose_nothing(tmp_path):
    router = tr.Dispatcher(
        ["a"], constraints={"spend": tr.AtMost(9000, late=True, hold=1, hard=True, per="day")}
    )

    def work(kind):
        admitted = []
        for at in range(60):
            batch = router.decide_many([{}] * 50, time=START) if kind == 0 else []
            for decision in batch or (router.decide(time=START) for _ in range(50)):
                admitted += [decision.id] if decision.action else []
                router.learn(decision.id, 1.0, usage={"spend": 1 if decision.action else None})
            if kind == 1:
                router.configure(timeout=HOUR + at) if at % 2 else router.save(tmp_path / "state")
        return admitted

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            admitted = [id for ids in pool.map(work, range(4)) for id in ids]
    finally:
        sys.setswitchinterval(interval)
    account = router.accounts["spend"]
    assert (len(set(admitted)), account.used, account.held, router.rounds) == (9000, 9000, 0, 12_000)


def test_a_call_that_is_overtaken_while_it_reads_its_row_keeps_its_own_values():
    router = tr.Dispatcher(["a"], constraints={name: tr.AtMost(99, usage=name) for name in ("x", "y")})
    for _ in range(3):
        router.decide({"x": 1, "y": 1})

    class Slow(str):
        __hash__ = str.__hash__
        turns = [{"x": 10, "y": 10}]  # noqa: RUF012

        def __eq__(self, other):
            if self.turns:
                other_thread = threading.Thread(target=router.decide, args=[self.turns.pop()])
                other_thread.start()
                other_thread.join()
            return str.__eq__(self, other)

    router.decide({"x": 2, Slow("y"): 2})
    assert [account.used for account in router.accounts.values()] == [15, 15]
