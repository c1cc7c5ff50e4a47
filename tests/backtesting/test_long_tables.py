"""A Parquet file that is read in batches plays as the same table does in memory."""

import os

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tightrope as tr
from tightrope.backtesting.api import play_in_full, prepare
from tightrope.backtesting.reruns import rerun
from tightrope.tables import long

ROWS = 3000


@pytest.fixture(autouse=True)
def short_is_long(monkeypatch):
    monkeypatch.setattr(long, "MOST_HELD", 10_000)
    monkeypatch.setattr(long, "BATCH", 2_000)


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    size, luck = random.random((2, ROWS))
    return pl.DataFrame(
        {
            "size": size,
            "kind": random.choice(["x", "y", "z"], ROWS),
            "reward_a": (luck < 0.5).astype(float),
            "reward_b": (luck < 0.2 + 0.8 * size).astype(float),
            "bill_a": np.full(ROWS, 0.1),
            "bill_b": 1 + size,
            "allowed": random.uniform(0.3, 0.5, ROWS),
            "time": np.datetime64("2026-01-01", "us") + np.arange(ROWS) * np.timedelta64(5, "m"),
        }
    )


def saved(frame, tmp_path):
    frame.write_parquet(tmp_path / "jobs.parquet", row_group_size=700)
    return tmp_path / "jobs.parquet"


def problem(limit=None, **data):
    return tr.Problem(
        "dispatch",
        actions=["a", "b"],
        context={"size": "number", "kind": "category"},
        reward="reward_{action}",
        constraints={
            "spend": limit or tr.AtMost("allowed", usage="bill_{action}", late=True, hold=2, hard=True)
        },
        data=data,
    )


@pytest.mark.parametrize(
    "stated",
    [
        problem(),
        problem(delay=700),
        problem(shuffle=True, delay=3),
        problem(rounds=5000),
        problem(totals=True),
        problem(tr.AtMost(120, per="day", usage="bill_{action}", hard=True), time="time"),
    ],
)
def test_batches_give_the_same_run_and_yardsticks_from_a_sample(stated, frame, tmp_path):
    streamed, held = tr.backtest(stated, saved(frame, tmp_path)), tr.backtest(stated, frame)
    assert_frame_equal(streamed.decisions, held.decisions)
    assert (streamed.objective, streamed.constraints) == (held.objective, held.constraints)
    assert any("from a sample of 1,4" in note or "from a sample of 1,6" in note for note in streamed.notes)
    assert streamed.hindsight == pytest.approx(held.hindsight, rel=0.05)
    for name, yardstick in held.yardsticks.items():
        assert streamed.yardsticks[name].objective == pytest.approx(yardstick.objective, rel=0.05)


def test_a_vector_is_sized_by_its_first_entry_however_late(frame, tmp_path):
    frame = frame.with_columns(
        place=pl.when(pl.int_range(ROWS) > 2500).then(pl.concat_list("size", "bill_b"))
    )
    stated = problem().replace(context={"place": "vector"})
    assert prepare(stated, saved(frame, tmp_path)).table.lengths == {"place": 2}


def test_a_bad_cell_is_named_before_anything_is_played(frame, tmp_path):
    frame[2777, "size"] = np.inf
    with pytest.raises(tr.InputError, match=r"jobs.parquet, row 2777 .* 'size'"):
        prepare(problem(), saved(frame, tmp_path))


def test_a_row_of_totals_is_noticed(frame, tmp_path):
    frame[ROWS - 1, "reward_a"] = frame["reward_a"][:-1].sum()
    with pytest.raises(tr.InputError, match=r"row 2999 .* the sum of those above"):
        prepare(problem(), saved(frame, tmp_path))


def test_a_file_that_changes_under_the_run_is_refused(frame, tmp_path):
    path = saved(frame, tmp_path)
    with pytest.raises(tr.InputError, match="changed while"):
        tr.backtest(problem(), path, progress=lambda done, total: os.utime(path, (0, 0)))


def test_what_a_report_needs_is_the_same(frame, tmp_path):
    found = []
    for source in (saved(frame, tmp_path), frame):
        replay = prepare(problem(shuffle=True), source)
        result = play_in_full(replay)
        frontier = rerun(replay, result).frontiers["spend"]
        found.append(
            (
                {factor: runs[0].objective for factor, runs in frontier.items()},
                {name: rule.objective for name, rule in replay.simple_rules(result).items()},
                replay.table.values_of("kind", result.decisions["row"]).to_list(),
            )
        )
    assert found[0] == found[1]
