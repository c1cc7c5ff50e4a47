"""What a backtest claims: of unrated rounds, of each period, of luck, and against simple rules."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from benchmarks import log_verdicts
from tightrope.report import verdict
from tightrope.report.summary import print_summary

DAY, MONDAY = 86_400, 1_772_409_600
LOGGED = {"logged": {"action": "action", "probability": "chance"}}


def days(*counts):
    """So many jobs on each day. The large model is always right, and the small one half the time."""
    times = np.concatenate(
        [MONDAY + DAY * (day + np.arange(count) / count) for day, count in enumerate(counts) if count]
    )
    return {"time": times, "won_small": np.arange(len(times)) % 2, "won_large": np.ones(len(times))}


def daily(limit, policy="auto"):
    keys = {"reward": "won_{action}", "constraints": {"limit": limit}, "data": {"time": "time"}}
    return tr.Problem("dispatch", actions=["small", "large"], policy=policy, **keys)


def always(action):
    return {"name": "random", "prefer": [action]}


def test_a_daily_floor_that_is_repaid_was_still_missed(capsys):
    problem = daily(tr.AtLeast(60, usage={"small": 1}, per="day"), always("small"))
    result = tr.backtest(problem, days(40, 50, 400, 70))
    assert result.constraints["limit"].shortfall == 0
    assert result.to_dict()["periods"] == {
        "limit": {"per": "day", "count": 4, "missed": 2, "worst_shortfall": 20}
    }
    assert verdict.on_limits(result) == "A limit was missed: limit on 2 of 4 days."
    assert verdict.is_behind(result)
    print_summary(result, problem)
    assert "limit on 4 of 4 days" in capsys.readouterr().out  # Of the rule that always takes the large model.


@pytest.mark.parametrize(
    ("limit", "counts", "expected"),
    [
        (tr.AtMost(100, usage=1, per="day"), (400, 40, 40, 110), (4, 2, 300)),
        (tr.AtMost(100, usage=1, per="day", overdraft=20), (115, 110, 40, 110), (4, 1, 5)),
        (tr.AtMost(100, usage=1, per="day", carry=50), (40, 140, 0, 0, 170), (5, 1, 20)),
        (tr.AtLeast(30, usage=1, per="day"), (40, 0, 0, 0, 200), (5, 3, 30)),
        (tr.Exactly(50, usage=1, per="day"), (50, 60, 50, 40), (4, 2, 10)),
        (tr.AtMost(3, usage=1, per="day"), (5, 1) * 100, (200, 100, 2)),
    ],
    ids=["an earlier debt", "overdraft", "carry", "idle days", "exactly", "more than the ledger keeps"],
)
def test_each_period_answers_for_itself(limit, counts, expected):
    result = tr.backtest(daily(limit, always("small")), days(*counts))
    for judged in (result, result.rules["At random"], *result.yardsticks.values()):
        found = judged.periods["limit"]
        assert (found.count, found.missed, found.worst_shortfall) == pytest.approx(expected)


def test_a_floor_is_not_missed_in_a_day_that_the_table_ends_in():
    table = {name: column[:130] for name, column in days(100, 100).items()}
    found = tr.backtest(daily(tr.AtLeast(60, usage=1, per="day"), always("small")), table).periods["limit"]
    assert (found.count, found.missed) == (1, 0)


def test_allocate_counts_its_periods_too():
    problem = tr.Problem(
        "allocate",
        variables={"x": (0, 1)},
        cost=tr.Cost(linear="won_{variable}"),
        constraints={"floor": tr.AtLeast(12, usage=1, per="day")},
        data={"time": "time"},
    )
    table = days(24, 6, 48, 24)
    result = tr.backtest(problem, {"time": table["time"], "won_x": table["won_small"]})
    bought = np.add.reduceat(result.decisions["x"].to_numpy(), [0, 24, 30, 78])
    assert 1 <= result.periods["floor"].missed == (bought < 12 - 1e-6).sum()


def test_rules_play_behind_the_guard_and_a_yardstick_that_cannot_is_marked():
    limit = tr.AtMost(100, usage={"small": 0.125, "large": 1}, per="day", hard=True)
    result = tr.backtest(daily(limit), days(40, 400, 40))
    rule = result.rules["Always large where it fits"]
    assert (rule.objective, rule.periods["limit"].missed) == (40 + 100 + 40, 0)
    assert result.yardsticks["best_fixed_mix"].periods["limit"].missed == 1
    assert result.pooled == {"hindsight": ["limit"]}
    assert "than the best simple rule (always small)" in verdict.on_objective(result)
    ahead = verdict.on_objective(replace(result, objective=470))
    assert "better than the best fixed mix, which missed limit on 1 of 3 days" in ahead


def test_the_headline_is_against_the_strongest_rival():
    """Taking the large model whenever it fits finds the cheap jobs, which a fixed mix cannot."""
    bills = np.random.default_rng(0).lognormal(0, 1, 3000)
    table = {"won_small": np.zeros(3000), "won_large": np.ones(3000), "bill": bills}
    limit = tr.AtMost(0.4, usage={"large": "bill"}, hard=True)
    problem = tr.Problem(
        "dispatch", actions=["small", "large"], reward="won_{action}", constraints={"spend": limit}
    )
    result, balance, won = tr.backtest(problem, table), 0.0, 0
    for bill in bills:
        fits = bill <= balance + 0.4
        balance, won = balance + 0.4 - bill * fits, won + fits
    assert (
        result.rules["Always large where it fits"].objective
        == won
        > result.yardsticks["best_fixed_mix"].objective
    )
    assert f"{result.objective / won - 1:.1%} better than the best simple rule" in verdict.on_objective(
        result
    )


def test_a_preferred_action_must_exist():
    with pytest.raises(tr.InputError, match=r"policy\.prefer.*'huge'"):
        tr.Dispatcher(["small", "large"], policy=always("huge"))


def sparsely_rated(seed, rounds=6000):
    """The large model's answers are rated twice as often."""
    rng = np.random.default_rng(seed)
    won = {"won_small": 1.0 * (rng.random(rounds) < 0.6), "won_large": 1.0 * (rng.random(rounds) < 0.7)}
    shown = {
        name: pl.Series(won[name]).scatter(np.flatnonzero(rng.random(rounds) > share), None)
        for name, share in zip(won, (0.05, 0.1), strict=True)
    }
    return won, pl.DataFrame(shown)


def test_unrated_rounds_of_a_table_are_unknown_and_not_zero():
    problem, covered = (
        tr.Problem("dispatch", actions=["small", "large"], reward="won_{action}", policy="random"),
        [],
    )
    for seed in range(20):
        won, shown = sparsely_rated(seed)
        shown[0, "won_small"] = shown[0, "won_large"] = 1.0  # Or it would look like a log.
        result = tr.backtest(problem.replace(seed=seed), shown)
        truth = np.where(result.decisions["action"] == "small", won["won_small"], won["won_large"]).mean()
        covered.append(result.interval.low <= truth <= result.interval.high)
        assert result.interval.high - result.interval.low < 0.12
    assert sum(covered) >= 17
    assert result.yardsticks["best_fixed_mix"].objective / 6000 == pytest.approx(0.7, abs=0.06)
    assert (result.hindsight, list(result.yardsticks)) == (None, ["best_fixed_mix"])
    assert "take those to be like the others of the same action" in " ".join(result.notes)

    silent = tr.backtest(problem.replace(default_reward=0), shown)
    assert silent.interval is None
    assert silent.objective / 6000 == pytest.approx(0.05, abs=0.01)


def test_unrated_rows_of_a_log_are_unknown_in_every_estimate():
    result, truth = log_verdicts.play(np.array([[0.6, 0.7]]), 40_000, seed=0, rated=0.05)
    assert result.interval.low < truth < result.interval.high
    assert result.log.doubly_robust.estimate == pytest.approx(0.69, abs=0.05)
    assert result.log.logged_objective.estimate == pytest.approx(0.65, abs=0.03)
    assert result.yardsticks["best_fixed_mix"].objective / result.rounds == pytest.approx(0.7, abs=0.04)


def test_equal_actions_are_seldom_told_apart_and_a_real_gain_is_found():
    equal = [log_verdicts.play(np.full((1, 10), 0.3), 3000, seed)[0] for seed in range(30)]
    assert sum("cannot tell" not in verdict.on_objective(result) for result in equal) <= 3
    gaining, _ = log_verdicts.play(np.array([[0.6, 0.4], [0.4, 0.6]]), 3000, 0, context={"group": "category"})
    assert "better than the best fixed mix" in verdict.on_objective(gaining)


def test_a_second_opinion_out_of_range_is_named_and_explained(capsys):
    problem = tr.Problem("dispatch", actions=["good", "bad"], cost="failed", data=LOGGED)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        good = rng.random(1500) < 0.15
        log = {"action": np.where(good, "good", "bad"), "chance": np.where(good, 0.15, 0.85)}
        result = tr.backtest(problem, log | {"failed": 1.0 * ~good * (rng.random(1500) < 0.6)})
        assert result.yardsticks["best_fixed_mix"].objective == 0
        assert ("outside the range" in " ".join(result.notes)) == (result.log.doubly_robust.estimate < 0)
    print_summary(result, problem)
    assert {"rejection", "doubly"} <= set(capsys.readouterr().out.split())


def test_a_floor_is_not_missed_in_a_day_that_the_table_starts_in():
    table = {name: column[70:] for name, column in days(100, 100).items()}
    found = tr.backtest(daily(tr.AtLeast(60, usage=1, per="day"), always("small")), table).periods["limit"]
    assert (found.count, found.missed) == (1, 0)


@pytest.mark.parametrize(("allowance", "missed"), [(305, 0), (150, 10)])
def test_the_thinning_of_a_log_misses_no_period(allowance, missed):
    log = days(*[300] * 10) | {"action": np.random.default_rng(1).choice(["small", "large"], 3000)}
    problem = daily(tr.AtMost(allowance, usage=1, per="day")).replace(
        reward="won_small", data=LOGGED | {"time": "time"}
    )
    assert tr.backtest(problem, log | {"chance": np.full(3000, 0.5)}).periods["limit"].missed == missed


def test_a_limit_whose_bills_expired_is_not_said_to_have_held():
    problem = daily(tr.AtMost(10, usage=1, per="day", late=True)).replace(
        timeout=600, data={"time": "time", "delay": 1}
    )
    result = tr.backtest(problem, days(30, 30))
    assert verdict.on_limits(result).startswith("limit cannot be judged")
    assert verdict.is_behind(result)


@pytest.mark.parametrize("count", [0, 3, 50])
def test_few_ratings_that_are_all_alike_prove_little(count):
    column = pl.Series([1.0] * count + [None] * (1000 - count), dtype=pl.Float64)
    problem = tr.Problem("dispatch", actions=["small", "large"], reward="won_{action}")
    result = tr.backtest(problem, {"won_small": column, "won_large": column})
    assert result.to_dict()["rated"] == count
    assert verdict.on_objective(result).startswith("The reward is unknown") == (count < 30)
    assert count < 30 or 0.9 < result.interval.low < 0.95


def test_an_action_that_was_never_rated_is_named_and_widens_the_interval():
    table = {"won_a": np.arange(1000) % 2, "won_b": np.arange(1000) % 2, "won_c": [None] * 1000}
    result = tr.backtest(
        tr.Problem("dispatch", actions=list("abc"), reward="won_{action}", policy="random"), table
    )
    assert result.interval.low < 1 / 3 < 2 / 3 < result.interval.high
    assert "never rated, most of all c" in " ".join(result.notes)
    assert "Always c" not in result.rules


def test_the_baseline_is_among_the_rules():
    table = {"won_a": [1, 0, 0, 1], "won_b": [0, 1, 1, 0], "today": ["a", "b", "a", "a"]}
    problem = tr.Problem("dispatch", actions=["a", "b"], reward="won_{action}", baseline="today")
    assert tr.backtest(problem, table).rules["The baseline"].objective == 3
