import json
import re
import tomllib
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tests.test_docs import ROOT, check_output, run_examples

ROWS = 80
"""Two a day from 1 March: first `ads` on the large model, then `web` on the small one."""
LARGE = np.arange(ROWS) % 2 == 0
READ = np.random.default_rng(0).integers(1, 9, ROWS) * 10_000
WRITTEN = np.where(LARGE, (1_000_000 - 2 * READ) // 10, 50_000)
LOG = pl.DataFrame(
    {
        "request_id": [f"r{at}" for at in range(ROWS)],
        "startTime": [datetime(2026, 3, 1) + timedelta(hours=12 * at) for at in range(ROWS)],
        "model": np.where(LARGE, "large", "small"),
        "team_id": np.where(LARGE, "ads", "web"),
        "prompt_tokens": READ,
        "completion_tokens": WRITTEN,
        "spend": np.where(LARGE, 1.0, (0.1 * READ + 0.4 * WRITTEN) / 1e6),
        "status": "success",
        "cache_hit": "None",
    }
)
RATED = LOG.with_columns(
    rating=pl.Series([None if at % 4 == 1 else float(at % 8 != 0) for at in range(ROWS)])
)


@pytest.fixture
def audit(tightrope):
    def audit(log, *flags):
        Path("log").write_text(log if isinstance(log, str) else log.write_csv(), "utf-8")
        status, printed, errors = tightrope("audit", "log", "--json", *flags)
        return json.loads(printed) if status == 0 else errors

    return audit


def test_spend_and_prices(audit):
    found = audit(LOG)
    assert found["teams"]["ads"] == {
        "requests": 40,
        "spend": 40,
        "models": {"large": {"requests": 40, "spend": 40}},
    }
    for model, (read, written) in {"large": (2, 10), "small": (0.1, 0.4)}.items():
        price = {"million_tokens_in": read, "million_tokens_out": written, "misfit": 0}
        assert found["models"][model]["price"] == pytest.approx(price, abs=1e-9)
        cost = (read * READ.sum() + written * WRITTEN.sum()) / 1e6
        assert found["models"][model]["same_tokens_cost"] == pytest.approx(cost)
    assert found["budgets"] == []
    assert "nothing is said of quality" in found["notes"][-1]


def test_when_a_budget_runs_out(audit):
    march, april, *web = audit(LOG, "--budget", "9", "--budget", "web=5")["budgets"]
    assert (march["ran_out"], march["overspend"], march["requests_beyond"]) == (
        "2026-03-10T00:00:00+00:00",
        22,
        22,
    )
    assert (april["spend"], april["ran_out"]) == (9, None)
    assert [(period["budget"], period["ran_out"]) for period in web] == [(5, None)] * 2
    western = audit(LOG, "--budget", "ads=9", "--timezone", "America/Lima")["budgets"]
    assert [period["spend"] for period in western] == [1, 31, 8]
    assert audit(LOG.with_columns(max_budget=9))["budgets"][0] == march


def test_other_ways_to_save_a_log_give_the_same_findings(audit):
    def figures(log, *flags):
        found = audit(log, "--budget", "9", *flags)
        return [found["teams"], found["budgets"], found["requests"]]

    clean = figures(LOG)
    assert figures(LOG.reverse()) == figures(LOG.sample(fraction=1, shuffle=True, seed=0)) == clean
    assert figures(LOG.write_json()) == figures(LOG.write_csv(separator=";", decimal_comma=True)) == clean
    assert figures(pl.concat([LOG, LOG.tail(9)])) == clean
    assert figures(LOG.rename({"spend": "usd"}), "--column", "spend=USD") == clean


def test_teams_that_are_spelled_alike_get_a_note(audit):
    found = audit(LOG.write_csv().replace("ads", "Ads.", 1))
    assert (found["teams"]["ads"]["spend"], found["teams"]["Ads."]["spend"]) == (39, 1)
    assert "spelled almost as another" in found["notes"][0]


def test_failures_cache_hits_and_embeddings_set_no_price(audit):
    free = LOG.head(6).with_columns(spend=0.0)
    odd = [
        free.with_columns(status=pl.lit("failure"), request_id=None),
        free.with_columns(cache_hit=pl.lit("True"), request_id=None),
        free.with_columns(model=pl.lit("embed"), completion_tokens=0, spend=0.5, request_id=None),
    ]
    found = audit(pl.concat([LOG, *odd], how="vertical_relaxed"))
    assert (found["requests"], found["answered"]["requests"]) == (ROWS + 18, ROWS)
    assert found["models"]["large"]["price"]["million_tokens_out"] == pytest.approx(10)
    assert (found["models"]["embed"]["spend"], found["models"]["embed"]["price"]) == (3, None)


def test_quality_needs_ratings_and_is_marked_as_biased(audit):
    found = audit(RATED)
    large, small = found["models"]["large"], found["models"]["small"]
    assert large["biased_rating"] == pytest.approx({"mean": 0.75, "low": 0.596, "high": 0.859}, abs=1e-3)
    assert (small["rated"], small["biased_rating"]) == (20, None)
    assert "Ratings are biased" in found["notes"][-1]


def test_the_draft_and_its_warm_start(audit):
    audit(RATED, "--budget", "9", "--per", "week", "--output", "g.toml", "--save", "g.state")
    keys = tomllib.loads(Path("g.toml").read_text())
    assert keys["actions"] == ["large", "small", "other"]
    assert [keys["constraints"]["team"][key] for key in ("by", "at_most", "per")] == ["team", 9, "week"]
    policy = tr.load("g.state")
    row = dict.fromkeys(["group", "task", "session", "litellm_choice"]) | {"team": "ads", "tokens": 40_000}
    row |= {f"{kind}_{action}": 1 for kind in ("offered", "hold") for action in keys["actions"]}
    assert policy.rounds == 0
    options = policy.decide(row | {"first_turn": True, "rated": True}, explain=True).explanation
    assert (options["large"].estimate, options["small"].estimate) == pytest.approx((0.75, 1), abs=0.1)


@pytest.mark.parametrize(
    ("log", "flags", "message"),
    [
        (LOG.drop("spend"), "", "--column spend=NAME"),
        (LOG, "--column rating=stars", "no column 'stars'"),
        (LOG, "--column price=spend", "must be KEY=VALUE"),
        (LOG, "--budget add=5", "did you mean 'ads'"),
        (LOG, "--budget 1,000", "must be a number"),
        (LOG, "--per run", "period of the calendar"),
        (LOG, "--output log", "already exists"),
        (LOG, "--save x", "needs --output"),
        ("time,model,spend\n2026-01-01,a,free\n", "", "line 2, column 'spend'"),
        ("time,model,spend\n01/02/2026,a,1\n", "", "--read time_format="),
    ],
)
def test_bad_input_names_the_cause(audit, log, flags, message):
    assert message in audit(log, *flags.split())


def test_names_stay_text(tightrope):
    LOG.with_columns(team_id=pl.lit("[red]\x1b[2J"), model=pl.lit('a"\nseed = 1')).write_csv("log.csv")
    printed = tightrope("audit", "log.csv", "--output", "g.toml")[1]
    assert "[red]\\x1b[2J" in printed
    assert tomllib.loads(Path("g.toml").read_text())["actions"] == ['a"\nseed = 1', "other"]


def test_the_manuals_example(tightrope):
    run_examples(page := ROOT / "docs" / "evaluate" / "audit.md")
    command, shown = re.search(
        r"(?s)```sh\ntightrope (.*?)\n```\n+```text\n(.*?)```", page.read_text("utf-8")
    ).groups()
    check_output(shown, tightrope(*command.split())[1], page)
