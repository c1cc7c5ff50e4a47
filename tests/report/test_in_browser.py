"""Reports open offline in Chromium, wide and narrow, and show users' names as text."""

import numpy as np
import pytest

import tightrope as tr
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
