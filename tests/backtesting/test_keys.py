"""Backtests with `by`, `rolling`, `starts` and `sticky`, against the live dispatcher and plain counts."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import tightrope as tr
from tightrope.backtesting import result as results
from tightrope.backtesting.api import play_in_full, prepare
from tightrope.report import verdict
from tightrope.report.backtest import write_report
from tightrope.rows.fields import RowFormat
from tightrope.tables import long
from tightrope.tables.reader import read_table

DAY = 86_400
START = 20_000 * DAY
TEAMS = ["a", "A", "<b>a</b>", "[red]7"]
COST = "cost_{action}"


def jobs(count=90):
    random = np.random.default_rng(0)
    team = random.integers(len(TEAMS), size=count)
    return pl.DataFrame(
        {
            "time": START + np.sort(random.uniform(0, 3 * DAY, count)),
            "team": [TEAMS[at] for at in team],
            "user": 2 * team + random.integers(2, size=count),
            "budget": 2.0 + team,
            "size": random.random(count),
            "won_small": 0.6 * random.random(count),
            "won_large": random.random(count),
            "cost_small": random.uniform(0.1, 0.2, count),
            "cost_large": random.uniform(0.5, 1, count),
        }
    )


def problem(data=None, sticky=None, **constraints):
    return tr.Problem(
        "dispatch",
        actions=["small", "large"],
        context={"size": "number"},
        reward="won_{action}",
        constraints=constraints,
        sticky=sticky,
        data=data or {"time": "time"},
    )


TEAM = tr.AtMost("budget", usage=COST, by="team", per="day", hard=True)
CASES = {
    "one": problem(team=TEAM),
    "stacked": problem(
        team=TEAM,
        all=tr.AtMost(0.4, usage=COST),
        user=tr.AtMost(4, usage=COST, by="user", per="2d", starts="2024-10-05", hard=True),
    ),
    "late": problem(team=replace(TEAM, late=True, hold=1)),
    "rolling": problem(
        rate=tr.AtMost(3, usage=COST, per="6h", rolling=True, hard=True), team=replace(TEAM, rolling=True)
    ),
    "sticky": problem(sticky="user", team=TEAM),
}


@pytest.mark.parametrize("name", CASES)
def test_a_backtest_decides_as_the_live_dispatcher_does(name):
    stated, table = CASES[name], jobs()
    result, live, actions = tr.backtest(stated, table), tr.Dispatcher.from_problem(stated), []
    for row in table.iter_rows(named=True):
        decision = live.decide(row, time=row["time"])
        actions.append(action := decision.action)
        if action is not None:
            bill = {"team": row[f"cost_{action}"]} if name == "late" else None
            live.learn(decision.id, row[f"won_{action}"], usage=bill)
    assert result.decisions["action"].to_list() == actions
    assert {name: each.used for name, each in result.constraints.items()} == pytest.approx(
        {name: each.used for name, each in live.accounts.items()}
    )
    found = results.keys_of(result)["team"]
    for account, count, reward, refused in zip(
        found.accounts, found.jobs, found.objective, found.refused, strict=True
    ):
        own = [
            pair
            for pair in zip(table.to_dicts(), actions, strict=True)
            if f"team[{pair[0]['team']}]" == account
        ]
        assert (count, refused) == (len(own), sum(action is None for _, action in own))
        assert reward == pytest.approx(sum(row[f"won_{action}"] for row, action in own if action))
    assert result.objective <= result.hindsight
    assert bool(result.pooled) == (name in ("late", "rolling"))
    assert any("pooled" in note or "every window" in note for note in result.notes) == bool(result.pooled)


def test_yardsticks_are_the_sums_of_those_of_each_key_and_day_alone():
    table, hindsight = jobs(), 0.0
    for _, part in table.group_by("team", pl.col("time") // DAY):
        hindsight += tr.backtest(problem(team=replace(TEAM, by=None)), part).hindsight
    assert tr.backtest(CASES["one"], table).hindsight == pytest.approx(hindsight)
    # With one price and one reward for each action, a key's best mix can be worked out by hand.
    flat = table.with_columns(won_small=0.5, won_large=0.9, cost_small=0.25, cost_large=1.0)
    counts, budgets = (
        flat.group_by("team", pl.col("time") // DAY)
        .agg(pl.len(), pl.col("budget").first())[:, 2:]
        .to_numpy()
        .T
    )
    large = np.clip((budgets - 0.25 * counts) / 0.75, 0, counts)
    mix = tr.backtest(CASES["one"], flat).yardsticks["best_fixed_mix"]
    assert mix.objective == pytest.approx((0.5 * np.minimum(counts, 4 * budgets) + 0.4 * large).sum())


def test_a_key_that_went_over_and_repaid_is_in_the_verdict():
    soft = problem(team=tr.AtMost(1, usage="cost_small", by="team", per="day"))
    table = jobs(3).with_columns(
        team=pl.Series(["a", "b", "a"]),
        cost_small=pl.Series([1.5, 0.5, 0.1]),
        time=START + pl.Series([0, 1, DAY]),
    )
    result = tr.backtest(soft, table)
    assert "1 of the 2 keys of team went past its limit" in verdict.on_limits(result)
    assert verdict.is_behind(result)
    assert result.infeasible == ["team[a]"]


def test_json_has_the_keys_nearest_their_limits_if_they_are_many(monkeypatch):
    result = tr.backtest(CASES["one"], jobs())
    assert list(result.to_dict()["constraints"]) == list(result.constraints)
    monkeypatch.setattr(results, "_MOST_KEYS", 3)
    monkeypatch.setattr(results, "_NEAREST_KEYS", 1)
    left = {
        f"team[{team}]": result.constraints[f"team[{team}]"].balance / (2 + at)
        for at, team in enumerate(TEAMS)
    }
    assert list(result.to_dict()["constraints"]) == [min(left, key=left.get)]
    assert result.to_dict()["keys"]["team"]["keys"] == len(result.constraints) == 4


@pytest.mark.parametrize("most", [1000, 40])
def test_a_long_shuffled_table_gives_the_same_run(tmp_path, monkeypatch, most):
    stated = problem({"shuffle": True}, team=tr.AtMost(0.3, usage=COST, by="team", hard=True))
    jobs().write_parquet(path := tmp_path / "jobs.parquet")
    held = tr.backtest(stated, path)
    for name, size in {"MOST_HELD": 6 * most if most < 90 else 500, "BATCH": 120}.items():
        monkeypatch.setattr(long, name, size)
    if most > 90:
        monkeypatch.setattr(long.LongTable, "most_sampled", most)
    replay = prepare(stated, path)
    assert isinstance(replay.table, long.LongTable)
    result = play_in_full(replay)
    assert result.decisions.equals(held.decisions)
    assert result.constraints == held.constraints
    assert results.keys_of(result)["team"].objective == pytest.approx(results.keys_of(held)["team"].objective)
    if most > 90:
        assert result.hindsight == pytest.approx(held.hindsight)
    else:
        assert result.pooled["hindsight"] == ["team"]
        assert "(limits pooled)" in verdict.on_objective(replace(result, rules={}))


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize(
    "keys",
    [["a", "A", " a", "a ", "007", "7", "7.0", "NA", 'x,"y" ', "1e3", "1000"], [7, 70, 10**14 + 1, -7]],
)
def test_keys_are_read_exactly(tmp_path, form, keys):
    table, path = pl.DataFrame({"team": keys, "other": range(len(keys))}), tmp_path / f"jobs.{form}"
    if form == "xlsx":
        with xlsxwriter.Workbook(path) as book:
            book.add_worksheet().write_column(1, 0, ["team", *keys])
    else:
        getattr(table, f"write_{form.replace('jsonl', 'ndjson')}")(path)
    row = RowFormat()
    row.add("team", "key", "constraints.team.by")
    cells = read_table(path, row, tr.Problem("dispatch", actions=["only"])).cells
    assert [row.directories["team"].names[int(cell)] for cell in cells[:, 0]] == list(map(str, keys))


@pytest.mark.parametrize(
    ("name", "key"),
    [("one", "constraints.team.by"), ("rolling", "constraints.rate.rolling"), ("sticky", "sticky")],
)
def test_a_log_is_refused_by_name(name, key):
    logged = CASES[name].replace(data={"time": "time", "logged": {"action": "took", "probability": "chance"}})
    with pytest.raises(tr.InputError, match=f"{key} cannot be backtested on a log"):
        tr.backtest(logged, jobs())


def test_lengths_are_in_words():
    result = tr.backtest(problem(team=replace(TEAM, per="30d")), jobs())
    assert any("of the periods of 30 days that" in note for note in result.notes)


def test_the_command_with_keys(tightrope, tmp_path):
    jobs().write_csv(tmp_path / "jobs.csv")
    (tmp_path / "p.toml").write_text(
        'kind = "dispatch"\nactions = ["small", "large"]\ncontext = { size = "number" }\nreward = "won_{action}"\n'
        'data = { path = "jobs.csv", time = "time" }\n'
        'constraints.team = { by = "team", usage = "cost_{action}", at_most = "budget", per = "1d", hard = true }\n'
        'constraints.rate = { usage = 1, at_most = 9, per = "6h", rolling = true, hard = true }\n'
    )
    status, summary, _ = tightrope("run", "p.toml", "--save", "start.policy", "--decisions", "out.csv")
    assert not status
    for words in ("None of the 4 keys of team", "<= 9 in any 6 hours", "budget used", "team[[red]7]"):
        assert words in " ".join(summary.split())
    printed = json.loads(tightrope("run", "p.toml", "--json")[1])
    assert set(printed["constraints"]) == {"rate", *(f"team[{team}]" for team in TEAMS)}
    started = tr.load(tmp_path / "start.policy")
    assert list(started.accounts) == ["rate"]
    assert started.decide(jobs().row(0, named=True), time=START).action is not None


def test_a_warm_start_needs_no_keys_and_leaves_their_accounts():
    live = tr.Dispatcher.from_problem(CASES["one"])
    live.decide(jobs().row(0, named=True), time=START)
    before = {name: account.used for name, account in live.accounts.items()}
    assert tr.warm_start(live, {"size": [1, 2], "action": ["small", "large"], "reward": [0, 1]}) == 2
    assert {name: account.used for name, account in live.accounts.items()} == before


def test_a_comparison_has_every_key_and_says_what_is_pooled():
    comparison = tr.compare(CASES["rolling"], jobs(40), policies=["auto"], seeds=1, workers=1)
    assert comparison.runs["status"].to_list() == ["finished"]
    assert set(comparison.accounts["account"]) == {"rate", *(f"team[{team}]" for team in TEAMS)}
    assert any("in every window" in note for note in comparison.notes)


def test_the_report_has_distributions_and_keys_as_text(tmp_path):
    replay = prepare(CASES["stacked"], jobs(30))
    write_report(path := tmp_path / "report.html", "p", replay, play_in_full(replay))
    page = path.read_text("utf-8")
    assert page.count("Budget used, as a histogram of the keys") == 2
    assert "team[&lt;b&gt;a&lt;/b&gt;]" in page
    assert "<b>a" not in page
    assert "Balance of all" in page
    assert "Balance of team" not in page
