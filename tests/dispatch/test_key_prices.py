"""A price for each key, and none for a cap that traffic cannot reach."""

import numpy as np
import pytest

import tightrope as tr

DAY = 86_400
START = 20_000 * DAY


@pytest.mark.parametrize(
    "limit",
    [tr.AtLeast(0.4, usage={"poor": 1}, by="key"), tr.AtMost(0.6, usage={"good": 1}, by="key")],
    ids=["floor", "ceiling"],
)
def test_a_soft_limit_per_round_is_met_for_each_key(limit):
    router, poor = tr.Dispatcher(["good", "poor"], constraints={"share": limit}), np.zeros(3)
    for job in range(3000):
        decision = router.decide({"key": job % 3})
        router.learn(decision.id, float(decision.action == "good"))
        poor[job % 3] += decision.action == "poor"
    # The reserve grows as the root of the jobs.
    assert ((poor >= 400) & (poor <= 400 + 1.5 * 1000**0.5)).all()


def test_budgets_last_their_period_and_go_where_they_gain_most():
    """The dear action gains 0.6 on a third of the jobs, and 0.05 on the rest."""
    random, sizes = np.random.default_rng(0), {"large": 3000, "middle": 600, "small": 120}
    budget = tr.AtMost("budget", by="team", per="day", usage={"cheap": 1, "dear": 10}, hard=True)
    router = tr.Dispatcher(["cheap", "dear"], context={"kind": "category"}, constraints={"team": budget})
    teams, taken = random.permutation(np.repeat(list(sizes), list(sizes.values()))), []
    for team, time in zip(teams.tolist(), np.sort(random.uniform(0, DAY, len(teams))).tolist(), strict=True):
        hard = random.random() < 1 / 3
        decision = router.decide({"team": team, "kind": hard, "budget": 3.5 * sizes[team]}, time=START + time)
        gain = (0.6 if hard else 0.05) * (decision.action == "dear")
        router.learn(decision.id, 0.2 + gain + random.normal(0, 0.1))
        taken.append((hard, decision.action))
    assert all(action for _, action in taken)
    assert all(account.used > 0.85 * account.allowance for account in router.accounts.values())
    assert np.mean([hard for hard, action in taken if action == "dear"]) > 0.9


@pytest.mark.parametrize(
    "terms", [{}, {"rolling": True}, {"by": "key"}, {"by": "key", "rolling": True}], ids=str
)
@pytest.mark.parametrize("bursty", [False, True])
def test_a_cap_that_traffic_cannot_reach_has_no_price(terms, bursty):
    """About 30 jobs come in a minute, and never 100."""
    random, cap = (
        np.random.default_rng(0),
        tr.AtMost(200, usage={"good": 1}, per="minute", hard=True, **terms),
    )
    router, prices = tr.Dispatcher(["good", "poor"], constraints={"cap": cap}), []
    gaps = random.exponential(2, 3000) if not bursty else np.where(np.arange(3000) % 15, 0.01, 30)
    for time in (START + np.cumsum(gaps)).tolist():
        decision = router.decide({"key": "only"}, time=time, explain=True)
        router.learn(decision.id, float(decision.action == "good"))
        prices.append(decision.explanation["good"].priced_usage)
    assert np.count_nonzero(prices[100:]) == 0


def test_a_negative_hard_allowance_for_a_key_is_refused_live_and_in_a_table():
    limit = {"plan": tr.AtMost("plan", usage=1, by="user", hard=True)}
    router = tr.Dispatcher(["a"], constraints=limit, reward=1)
    with pytest.raises(tr.InputError, match="'plan' is negative"):
        router.decide({"user": "a", "plan": -1})
    assert not router.accounts
    with pytest.raises(tr.InputError, match=r"plan.*is negative"):
        tr.backtest(router.problem, {"user": ["a", "b"], "plan": [1, -1]})


def test_a_rolling_limit_leaves_local_times_to_the_budget_beside_it():
    limits = {
        "budget": tr.AtMost(1, usage=1, per="day", timezone="Asia/Tokyo", hard=True),
        "rate": tr.AtMost(10, usage=1, per="minute", rolling=True),
    }
    router = tr.Dispatcher(["a"], constraints=limits)
    times = ["2026-03-02T08:00", "2026-03-02T23:00", "2026-03-03T00:01"]
    assert [router.decide(time=time).action for time in times] == ["a", None, "a"]
