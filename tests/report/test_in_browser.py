"""Reports open offline in Chromium, wide and narrow, and show users' names as text."""

import numpy as np
import pytest

import tightrope as tr
from tests.backtesting.test_verdicts import daily, days
from tests.dispatch import cases
from tightrope.backtesting.api import play_in_full, prepare
from tightrope.report import verdict
from tightrope.report.backtest import write_report

ODD = [
    "<script>console.error(1)</script>",
    '"><img src=x.png>',
    "</svg></style>&amp;",
    "a.b[0]\\'",
    "__proto__",
    "=1+1",
    "نعم\u202e",
    "W" * 150,
]
SHARED = [
    "crowd-workers",
    "datacentres",
    "datacentres-deadline",
    "email-log",
    "llm-quality-floor",
    "llm-six-models",
    "llm-two-models",
    "stroke-log",
]


def report(path, problem, data=None):
    replay = prepare(problem, data)
    result = play_in_full(replay)
    write_report(path, ODD[0], replay, result)
    return result


@pytest.mark.parametrize("name", SHARED)
def test_a_shared_problem(name, shared, opened, tmp_path):
    result = report(tmp_path / "report.html", shared / "problems" / f"{name}.toml")
    page = opened(tmp_path / "report.html")
    assert page.locator(".verdict").all_inner_texts() == [
        verdict.on_objective(result),
        verdict.on_limits(result),
    ]
    titles = page.locator("h2").all_inner_texts()
    assert titles[-4:] == ["Did the limits hold?", "Prices", "Who got what", "What would another limit buy?"]
    assert ("How sure is the log?" in titles) == name.endswith("-log")


def test_odd_names_and_many_accounts_stay_legible_text(opened, tmp_path):
    random, actions = np.random.default_rng(0), [*ODD, *(f"worker {at}" for at in range(32))]
    table = {f"gain_{name}": random.random(600) + (name in ODD) for name in actions}
    table[ODD[1]] = random.choice([*ODD, " Law", "law ", ""], 600)
    problem = tr.Problem(
        "dispatch",
        actions=actions,
        reward="gain_{action}",
        context={ODD[1]: "category"},
        constraints={ODD[2]: tr.AtMost(0.1, usage=1, each=True), ODD[0]: tr.AtMost(0.9, usage=1, hard=True)},
        may_decline=True,
    )
    report(tmp_path / "report.html", problem, table)
    page = opened(tmp_path / "report.html")
    assert page.title() == f"Backtest of {ODD[0]}"
    assert page.locator("svg:visible").count() <= 16
    assert page.locator("tbody th", has_text=ODD[2]).count() == len(actions)
    labels = page.locator("figure", has_text=f"by {ODD[1]}").locator(".bars > span").all_inner_texts()[::2]
    assert {*ODD[:6], "نعم\\u202e", "(empty)"} < set(labels)
    assert [label.lower() for label in labels].count("law") == 1


def test_names_in_any_script_are_shown_as_written_and_long_ones_stay_apart(opened, tmp_path):
    actions = [
        "می\u200cروم",
        "大型\u3000モデル",
        "10\u00a0kW",
        *(f"{'a' * 40}{at}{'z' * 40}" for at in range(2)),
    ]
    table = {name: np.random.default_rng(0).random(50) for name in actions}
    report(tmp_path / "report.html", tr.Problem("dispatch", actions=actions, reward="{action}"), table)
    labels = opened(tmp_path / "report.html").locator(".bars > span").all_text_contents()[::2]
    assert set(actions[:3]) < set(labels)
    assert len(set(labels)) == 5 > sum(len(label) <= 10 for label in labels) == 3


def test_the_backlog_the_overdraft_and_missed_days_are_on_the_page(opened, tmp_path):
    limits = {
        "floor": tr.AtLeast(60, usage=1, per="day"),
        "spend": tr.AtMost(0.5, usage={"large": 1}, overdraft=7, hard=True),
    }
    problem = daily(limits["floor"]).replace(constraints=limits)
    result = report(tmp_path / "report.html", problem, days(40, 50, 400, 70))
    page = opened(tmp_path / "report.html")
    assert "floor on 2 of 4 days" in page.locator(".verdict.behind").inner_text()
    assert "Missed: floor on 2 of 4 days" in page.locator("tr", has_text="The policy").inner_text()
    backlog = page.locator("tr", has_text="spend (hard, overdraft 7)").locator("[data-label='Peak backlog']")
    assert float(backlog.text_content()) == pytest.approx(result.constraints["spend"].peak_backlog, rel=0.01)


def test_the_frontier_passes_through_the_headline(opened, tmp_path):
    problem = cases.problem(constraints=cases.spend(), data={"shuffle": True})
    result = report(tmp_path / "report.html", problem, cases.jobs(300))
    today = opened(tmp_path / "report.html").locator("details tr:has(td:text-is('today')) td").first
    assert float(today.text_content()) == pytest.approx(result.objective / 300, abs=1e-4)


def test_one_round_with_no_limits(opened, tmp_path):
    report(
        tmp_path / "report.html",
        tr.Problem("dispatch", actions=["a", "b"], reward="{action}"),
        {"a": [0], "b": [0]},
    )
    assert opened(tmp_path / "report.html").locator("h2").all_inner_texts() == [
        "Reward over time",
        "Who got what",
    ]
