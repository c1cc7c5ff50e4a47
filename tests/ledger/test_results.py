"""What the defaults reach with late bills and daily budgets."""

import numpy as np
import polars as pl

import tightrope as tr
from tests.dispatch.cases import over_seeds

DAY = 86_400


def mean_reward(results):
    return np.mean([result.objective / result.rounds for result in results])


def test_late_bills_on_six_models(shared):
    problem = tr.Problem.from_file(shared / "problems" / "llm-six-models.toml")
    results = over_seeds(problem)
    assert all(result.constraints["spend"].worst_shortfall == 0 for result in results)
    assert mean_reward(results) >= 0.660


def test_a_delay_of_200_rounds_costs_little(shared):
    problem = tr.Problem.from_file(shared / "problems" / "llm-two-models.toml")
    prompt, delayed = (
        mean_reward(over_seeds(problem.replace(data={**problem.data.to_keys(), "delay": delay})))
        for delay in (0, 200)
    )
    assert abs(delayed - prompt) <= 0.003


def simulated_week(seed):
    """Each day's spending and declined jobs. Days are four times as busy as nights, and day 5 has a rush."""
    random, hours = np.random.default_rng(seed), np.arange(7 * 24)
    rates = np.where((hours % 24 >= 8) & (hours % 24 < 20), 4.0, 1.0) * 10_000 / 60
    rates[4 * 24 + 12 : 4 * 24 + 15] *= 3
    starts = np.repeat(hours, random.poisson(rates))
    times = np.sort(starts + random.random(len(starts))) * 3600
    frame = pl.DataFrame(
        {
            "at": (np.datetime64("2026-01-05", "us") + (times * 1e6).astype("timedelta64[us]")),
            "cheap": (random.random(len(times)) < 0.5).astype(float),
            "dear": (random.random(len(times)) < 0.8).astype(float),
        }
    )
    problem = tr.Problem(
        "dispatch",
        actions=["cheap", "dear"],
        reward="{action}",
        constraints={"spend": tr.AtMost(60_000, usage={"cheap": 1, "dear": 20}, per="day", hard=True)},
        seed=seed,
        data={"time": "at"},
    )
    actions = tr.backtest(problem, frame).decisions["action"].fill_null("declined").to_numpy()
    days = (times // DAY).astype(int)
    return np.bincount(days, (actions == "cheap") + 20 * (actions == "dear")), np.bincount(
        days, actions == "declined"
    )


def test_a_week_of_uneven_traffic_uses_each_days_budget_and_declines_nothing():
    spent, declined = np.array([simulated_week(seed) for seed in range(5)]).transpose(1, 0, 2)
    assert spent.max() <= 60_000
    assert spent[:, 1:].mean(axis=0).min() >= 0.95 * 60_000
    assert not declined[:, 1:].any()
