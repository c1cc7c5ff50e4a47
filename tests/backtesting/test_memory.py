"""What cannot fit the machine is refused by name before it starts, and what can is not."""

import gzip
import tracemalloc
from importlib import import_module

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tightrope import memory
from tightrope.backtesting.api import prepare
from tightrope.backtesting.rounds import round_order
from tightrope.report import decisions
from tightrope.sweeps.cells import Cell
from tightrope.sweeps.problems import source_of

sweep = import_module("tightrope.sweeps.sweep")
JOBS = {"r_a": [1.0, 0.0] * 50, "r_b": [0.0, 1.0] * 50}


def dispatch(actions=("a", "b"), constraints=None, **data):
    return tr.Problem(
        kind="dispatch", actions=actions, reward="r_{action}", constraints=constraints, data=data
    )


def allocate(**data):
    return tr.Problem(kind="allocate", variables={"a": (0, 1), "b": (0, 1)}, cost="r_{variable}", data=data)


@pytest.fixture
def leave(monkeypatch):
    def leave(count):
        monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
        for module in (memory, sweep):
            monkeypatch.setattr(module, "available_memory", lambda: count)

    return leave


@pytest.mark.parametrize("problem", [dispatch, allocate])
def test_too_many_rounds_are_refused_before_any_is_played(problem, leave):
    leave(10**9)
    with pytest.raises(tr.InputError, match=r"100,000,000 rounds \(data.rounds\).*1,000 MB is available"):
        tr.backtest(problem(rounds=10**8), JOBS, progress=lambda *_: pytest.fail("played"))


@pytest.mark.parametrize("problem", [dispatch, allocate])
def test_the_estimate_is_close_to_what_a_run_takes(problem):
    replay = prepare(problem(rounds=500_000), JOBS)
    replay.play(replay.problem, yardsticks=False, most_rows=10)
    tracemalloc.start()
    try:
        replay.play(replay.problem, yardsticks=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.9 * peak < replay.memory_needed(500_000, 100, False) <= peak


def test_the_yardsticks_of_many_actions_are_refused_by_their_number(leave):
    actions = [f"a{number}" for number in range(200)]
    problem = dispatch(actions, {"spend": tr.AtMost(1, usage=1)}).replace(reward="r")
    leave(10**7)
    with pytest.raises(tr.InputError, match="10,000 rows of the table, with 200 actions"):
        tr.backtest(problem, {"r": np.ones(10_000)})


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.jsonl", "t.parquet", None])
def test_a_table_is_refused_only_if_it_cannot_fit(name, tmp_path, leave):
    source = frame = pl.DataFrame(np.random.default_rng(0).integers(2, size=(20_000, 2)), ["r_a", "r_b"])
    if name:
        source = tmp_path / name
        with (gzip.open if name.endswith("gz") else open)(source, "wb") as file:
            if name == "t.parquet":
                frame.write_parquet(file)
            else:
                file.write((frame.write_ndjson() if name == "t.jsonl" else frame.write_csv()).encode())
    leave(300_000)
    with pytest.raises(tr.InputError, match=f"{name or 'the table'}.* would need about"):
        prepare(dispatch(), source)
    leave(10**7)
    assert prepare(dispatch(), source).table.height == 20_000


def test_a_warm_start_that_cannot_fit_teaches_nothing(leave):
    router, log = tr.Dispatcher(["a", "b"]), {"action": ["a"] * 10_000, "reward": np.ones(10_000)}
    before = router._encoded()
    leave(300_000)
    with pytest.raises(tr.InputError, match="10,000 rows, as a warm start, would need"):
        tr.warm_start(router, log)
    assert router._encoded() == before


@pytest.mark.parametrize("subject", [("four-arms",), (dispatch(rounds=100), JOBS)])
def test_a_comparison_is_refused_for_its_longest_horizon_before_the_shortest_runs(
    subject, leave, monkeypatch
):
    monkeypatch.setattr(sweep, "_pool", lambda *_: pytest.fail("started"))
    leave(10**8)
    with pytest.raises(tr.InputError, match="each run of 10,000,000 rounds"):
        tr.compare(*subject, policies=["auto"], horizons=[100, 10**7])


def test_a_comparison_uses_no_more_workers_than_fit(leave):
    subject, cells = source_of(dispatch(rounds=10**8), JOBS, None), [Cell({}, 0, 10**8)] * 20
    leave(10**10)
    assert [sweep._workers_that_fit(subject, cells, workers) for workers in (1, 2, 8)] == [1, 2, 2]


def test_a_memory_error_ends_the_command_with_one_message(tightrope, monkeypatch):
    monkeypatch.setattr("tightrope.problem.Problem.from_file", lambda path: np.empty(2**55))
    status, output, errors = tightrope("run", "p.toml")
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert errors.startswith("error: out of memory")


def test_a_short_rerun_draws_the_first_rounds_of_the_whole_run():
    problem = dispatch(rounds=5_000)
    assert round_order(problem, 100, 77).tolist() == round_order(problem, 100)[:77].tolist()


def test_decisions_written_in_parts_have_one_header(tmp_path, monkeypatch):
    monkeypatch.setattr(decisions, "_ROWS_AT_ONCE", 2)
    decisions.write_decisions(pl.DataFrame({"action": ["a", "b", "=c"]}), tmp_path / "d.csv")
    assert (tmp_path / "d.csv").read_text() == "action\na\nb\n'=c\n"
