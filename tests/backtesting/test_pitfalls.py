"""Mistakes that a first problem or table often has, and what the user is told."""

import json
from dataclasses import fields, replace
from datetime import timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tightrope.problem.data import Data
from tightrope.report import verdict

DAY, START = 86_400, 1_767_225_600
ROOT = Path(__file__).parents[2]


def problem(**keys):
    return tr.Problem(**{"kind": "dispatch", "actions": ["a"], "reward": "won", **keys})


def daily(days, **options):
    limit = tr.AtMost(10, usage=1, per="day", hard=True, **options)
    table = {"won": np.ones(len(days)), "at": START + DAY * np.array(days, float)}
    return tr.backtest(problem(constraints={"cap": limit}, data={"time": "at"}), table)


def test_rows_out_of_order():
    backwards = daily(range(30, 0, -1))
    assert (backwards.objective, backwards.decisions["row"].to_list()) == (30, list(range(29, -1, -1)))
    assert "newest first" in backwards.notes[0]
    with pytest.raises(tr.InputError, match=r"row 3 .*364 days before that of row 2"):
        daily([0, 1, 367, *range(3, 30)])
    assert "row 20" in daily([*range(20), -345, 21]).notes[0]
    assert "mistyped" in daily([*range(20), 385]).notes[0]
    assert not any("row" in note for note in daily([0, 1.1, 0.9, 2, 3]).notes)


@pytest.mark.parametrize(("days", "carry", "best"), [([0] * 100 + [9], None, 11), ([0] + [9] * 100, 25, 36)])
def test_yardsticks_get_no_allowance_that_was_lost(days, carry, best):
    result = daily(days, carry=carry)
    assert result.yardsticks["best_fixed_mix"].objective == pytest.approx(best) == result.objective
    assert result.hindsight == pytest.approx(100)
    assert f"{1 - best / 101:.1%} of the jobs were declined" in verdict.on_objective(result)
    breached = replace(result.constraints["cap"], breaches=61, worst_shortfall=1.0)
    result = replace(result, constraints={"cap": breached})
    assert verdict.on_limits(result).startswith("A hard limit was breached")
    assert "on 61 occasions" in verdict.warnings(result)[0]


def test_a_horizon_beyond_the_table():
    limits = {"cap": tr.AtMost(50, usage=1, per="run", hard=True), "loose": tr.AtMost(1, usage=1)}
    result = tr.backtest(problem(constraints=limits, horizon=1000), {"won": np.ones(100)})
    assert result.yardsticks["best_fixed_mix"].objective == pytest.approx(5)
    assert "horizon is 1,000, but 100" in result.notes[-1]
    assert any("could break loose." in note for note in result.notes)


def test_outcomes_in_the_context():
    table, context = {"won": [1.0, 2.0], "bill": [1.0, 1.0]}, {"bill": "number"}
    late = {"spend": tr.AtMost(1, usage="bill", late=True)}
    for keys in ({"action_context": {"x": "won"}}, {"context": context, "constraints": late}):
        with pytest.raises(tr.InputError, match="before deciding"):
            tr.backtest(problem(**keys), table)
    assert "'bill'" in tr.backtest(problem(reward=None, cost="bill", context=context), table).notes[0]


def test_a_totals_row_gets_a_note(tmp_path):
    (tmp_path / "t.csv").write_text("job,won\nx,1\ny,1\nTotal,2\n")
    assert "Line 4" in tr.backtest(problem(), tmp_path / "t.csv").notes[0]


def test_yardsticks_pay_for_a_row_with_no_offer():
    stated = problem(reward=None, cost=1, available="up", decline_value=7)
    result = tr.backtest(stated, {"up": [1, 0]})
    assert result.objective == result.hindsight == 8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"constraints": {"c": tr.AtMost("0.5", usage=1)}}, "remove the quotes"),
        ({"reward": "won_{model}"}, "{action}"),
        ({"constraints": {"c": tr.AtMost(1, usage=1, per="day", timezone="New York")}}, "America/New_York"),
        ({"constraints": {"c": {"at_most": 1, "usage": 1, "horizon": 5}}}, "above the first"),
        ({"policy": "vqb"}, 'is for kind = "allocate"'),
        ({"reward": None, "cost": "won", "available": "won"}, "decline_value"),
    ],
)
def test_messages_say_what_to_do(keys, message):
    with pytest.raises(tr.InputError, match=message):
        tr.backtest(problem(**keys), {"won": [1.0]})


def test_python_objects():
    limit = tr.AtMost(1, usage=1, per="day", timezone=ZoneInfo("Asia/Tokyo"))
    keys = problem(constraints={"c": limit}, timeout=timedelta(minutes=2)).to_keys()
    assert (keys["timeout"], keys["constraints"]["c"]["timezone"]) == (120, "Asia/Tokyo")
    router = tr.Dispatcher(["a"], available="up")
    decisions = router.decide_many(pl.DataFrame({"up": [True, False]}), explain=True)
    assert [json.loads(json.dumps(d.to_dict()))["action"] for d in decisions] == ["a", None]


def test_the_docs_list_every_page_and_data_key():
    readme, keys = (ROOT / "README.md").read_text(), (ROOT / "docs/reference/problem-file.md").read_text()
    assert [
        page for page in (ROOT / "docs").rglob("*.md") if page.relative_to(ROOT).as_posix() not in readme
    ] == []
    assert [field.name for field in fields(Data) if f"| `data.{field.name}` |" not in keys] == []


@pytest.mark.parametrize(
    ("keys", "note"),
    [
        ({"constraints": {"good": tr.AtLeast(0.1, usage="bill_{action}")}}, "add late = true"),
        ({"available": "won_{action}"}, "in both reward and available"),
        (
            {"constraints": {"cap": tr.AtMost(1, usage="bill_{action}", hold="bill_{action}", late=True)}},
            "cap.hold",
        ),
        (
            {"constraints": {"cap": tr.AtMost(9, usage="bill_{action}", hold=2, late=True, hard=True)}},
            "No choice",
        ),
    ],
)
def test_what_flatters_a_backtest_gets_a_note(keys, note):
    columns = dict.fromkeys(["won_a", "won_b", "bill_a", "bill_b"], (1, 0, 1, 1))
    notes = tr.backtest(problem(actions=["a", "b"], reward="won_{action}", **keys), columns).notes
    assert any(note in each for each in notes)


def sparse_log(rows=1000):
    random = np.random.default_rng(0)
    table = pl.DataFrame({"action": random.choice(["a", "b"], rows), "probability": 0.5})
    for action, chance, bill in [("a", 0.2, 1.0), ("b", 0.8, 3.0)]:
        taken = pl.when(pl.col("action") == action)
        won = pl.Series((random.random(rows) < chance) * 1.0)
        table = table.with_columns(
            taken.then(won).alias(f"won_{action}"), taken.then(bill).alias(f"cost_{action}")
        )
    return table


def test_a_log_with_a_column_for_each_action_is_never_read_as_a_whole_table(tightrope):
    with pytest.raises(tr.InputError, match=r"looks like a log.*data\.logged"):
        tr.backtest(problem(actions=["a", "b"], reward="won_{action}"), sparse_log())
    sparse_log().write_csv("log.csv")
    assert tightrope("init", "log.csv", "--output", "log.toml")[0] == 0
    result = tr.backtest("log.toml")
    assert result.log.logged_objective.estimate == pytest.approx(0.5, abs=0.05)
    assert result.log.logged_usage["spend"] == pytest.approx(2, abs=0.1)


def test_such_a_log_warm_starts_as_one_with_a_single_column_does():
    log, estimates = sparse_log().with_columns(won=pl.coalesce("won_a", "won_b")), []
    for reward in ("won", "won_{action}"):
        router = tr.Dispatcher(["a", "b"])
        assert tr.warm_start(router, log, reward=reward) == 1000
        estimates.append([option.estimate for option in router.decide(explain=True).explanation.values()])
    assert estimates[0] == estimates[1] == pytest.approx([0.2, 0.8], abs=0.05)


def test_one_files_decimal_mark_is_not_applied_to_another(tmp_path):
    (tmp_path / "past.csv").write_text("action,reward\na,0.25\n")
    router = tr.Dispatcher(["a"], data={"path": "jobs.csv", "decimal": ","})
    assert tr.warm_start(router, tmp_path / "past.csv") == 1


def test_the_advice_on_an_ambiguous_date_can_be_pasted():
    table = {"won": [1, 1], "at": ["02.03.2026 04:26", "03.03.2026 05:00"]}
    with pytest.raises(tr.InputError, match=r'"%d\.%m\.%Y %H:%M" or "%m\.%d\.%Y %H:%M"'):
        tr.backtest(problem(data={"time": "at"}), table)


def test_a_table_that_ends_part_way_through_a_period_gets_a_note():
    assert any("covers 75% of the days" in note for note in daily(np.arange(36) / 24).notes)
    assert not any("covers" in note for note in daily(np.arange(48) / 24).notes)
