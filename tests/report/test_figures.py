"""The report's extra figures agree with fresh backtests and plain sums."""

import csv
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tightrope.backtesting import reruns, rules
from tightrope.backtesting.api import play_in_full, prepare
from tightrope.backtesting.dispatch import rules as job_rules
from tightrope.report.decisions import write_decisions

ROWS = 900
RANDOM = np.random.default_rng(1)
TABLE = {name: RANDOM.random(ROWS) for name in ("gain_a", "gain_b", "use_a", "use_b", "budget")}
TABLE["gain_b"] += 0.5
TABLE["use_b"] += 0.4


def jobs(allowance, **keys):
    limits = {"spend": tr.AtMost(allowance, usage="use_{action}")}
    return tr.Problem("dispatch", actions=["a", "b"], reward="gain_{action}", constraints=limits, **keys)


def purchases(allowance):
    return tr.Problem(
        "allocate",
        variables={"a": (0, 2), "b": (0, 2)},
        cost=tr.Cost(linear="gain_{variable}"),
        constraints={"spend": tr.AtLeast(allowance, usage="use_{variable}")},
    )


def studied(problem):
    replay = prepare(problem, TABLE)
    result = play_in_full(replay)
    return replay, result, reruns.rerun(replay, result)


@pytest.mark.parametrize(("shape", "factor"), [(jobs, 1.25), (purchases, 0.9)])
@pytest.mark.parametrize("allowance", [0.6, "budget"])
def test_a_frontiers_point_is_a_backtest_with_that_limit(shape, factor, allowance):
    replay, result, again = studied(shape(allowance))
    changed = shape(allowance if allowance == "budget" else factor * allowance)
    fresh = tr.backtest(changed, TABLE | {"budget": factor * TABLE["budget"]})
    assert again.frontiers["spend"][factor][0].objective == fresh.objective != result.objective
    assert again.frontiers["spend"][1.0][0].objective == result.objective
    assert replay.play(replay.problem).objective == result.objective


def test_a_column_with_another_use_is_not_scaled():
    problem = jobs("budget")
    _, _, again = studied(
        problem.replace(constraints={**problem.constraints, "other": tr.AtMost(9, usage="budget")})
    )
    assert not again.frontiers
    assert "spend was not varied" in again.notes[0]


def test_seeds_that_change_nothing_give_no_band():
    assert len(studied(purchases(0.6))[2].seeds) == 1
    assert len({run.objective for run in studied(jobs(0.6, data={"shuffle": True}))[2].seeds}) == reruns.SEEDS


def test_a_long_tables_extra_work_is_bounded(monkeypatch):
    monkeypatch.setattr(reruns, "_MOST_ROWS", 300)
    monkeypatch.setattr(rules, "_MOST_NUMBERS", 0)
    replay, result, again = studied(jobs(0.6, data={"shuffle": True}))
    assert {run.rounds for run in [*again.seeds, *again.frontiers["spend"][2.0]]} == {again.rows} == {300}
    (rule,) = studied(purchases(0.6))[0].simple_rules(studied(purchases(0.6))[1]).values()
    assert rule.sampled
    monkeypatch.setattr(job_rules, "MOST_ROUNDS", ROWS - 1)
    assert result.rules != replay.simple_rules(result) == {}


def test_simple_rules_are_plain_sums():
    replay, result, _ = studied(jobs(0.6))
    found = replay.simple_rules(result)
    assert found["Always b"].so_far == pytest.approx(TABLE["gain_b"].cumsum()[result._trace.rounds - 1])
    assert found["Always b"].shortfall == pytest.approx({"spend": (TABLE["use_b"] - 0.6).sum()})
    assert not found["Always a"].shortfall
    assert found["At random"].objective == pytest.approx(
        (TABLE["gain_a"] + TABLE["gain_b"]).sum() / 2, rel=0.03
    )

    replay, result, _ = studied(purchases(0.6))
    (steady,) = replay.simple_rules(result).values()
    assert steady.objective == pytest.approx(
        sum(result.decisions[name].mean() * TABLE[f"gain_{name}"].sum() for name in "ab")
    )


def test_no_name_starts_a_formula_in_a_spreadsheet(tmp_path):
    names = {
        "=a": "'=a",
        "'=a": "''=a",
        "\t@a": "'\t'@a",
        "\uff1da": "'\uff1da",
        "a;=b": "a;'=b",
        "-5%": "-5%",
    }
    write_decisions(pl.DataFrame({name: [name] for name in names}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [list(names.values())] * 2


def test_a_run_without_a_report_loads_no_chart_library(tmp_path):
    pl.DataFrame(TABLE).write_csv(tmp_path / "t.csv")
    (tmp_path / "p.toml").write_text(
        'kind="dispatch"\nactions=["a","b"]\nreward="gain_{action}"\ndata.path="t.csv"'
    )
    command = [sys.executable, "-X", "importtime", "-m", "tightrope", "run", str(tmp_path / "p.toml")]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "polars" in imported
    assert "altair" not in imported
    assert "vl_convert" not in imported
