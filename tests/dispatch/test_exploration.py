"""Where `auto` spends its exploration: against lock-in, on rated jobs, and near a baseline."""

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tests.dispatch import cases
from tests.dispatch.replays import options

ACTIONS = [f"m{position}" for position in range(6)]


def rated_rarely(seed, chances, rounds=20_000):
    rng = np.random.default_rng(seed)
    judged = rng.random(rounds) < 0.05
    won = dict(zip(ACTIONS, rng.random((6, rounds)) < np.array(chances)[:, None], strict=True))
    table = pl.DataFrame({"judged": judged, **won})
    return table.select("judged", pl.when("judged").then(pl.col(ACTIONS).cast(float)).name.prefix("reward_"))


def mean_so_far(chances, seeds=20, **keys):
    """The expected reward up to each round."""
    problem = cases.problem(actions=ACTIONS, **keys)
    taken = np.array([options(problem, rated_rarely(seed, chances), seed) for seed in range(seeds)])
    return np.array(chances)[taken].mean(axis=0).cumsum() / np.arange(1, taken.shape[1] + 1)


def test_low_rates_do_not_lock_in():
    problem, stuck = cases.problem(actions=["a", "b"], context={"group": "category"}), 0
    for seed in range(20):
        rng = np.random.default_rng(100 + seed)
        group = rng.integers(2, size=60_000)
        a, b = rng.random((2, 60_000)) < [0.05 - 0.015 * group, 0.035 + 0.015 * group]
        taken = options(problem, {"group": group, "reward_a": a, "reward_b": b}, seed)
        stuck += (taken == group)[30_000:].mean() < 0.7
    assert stuck == 0


def test_unlucky_first_rewards_do_not_have_every_job_declined():
    problem = cases.problem(actions=["a"], context={"x": "number"}, may_decline=True)
    for seed in range(20):
        x = np.random.default_rng(seed).uniform(-1, 1, 6000)
        assert (options(problem, {"x": x, "reward_a": x}) == (x < 0))[3000:].mean() > 0.9


def test_a_job_that_will_not_be_rated_takes_the_best_estimate():
    router, bonuses = tr.Dispatcher(ACTIONS, rated="judged"), {True: [], False: []}
    for row in rated_rarely(0, [0.3, 0.4, 0.5, 0.5, 0.6, 0.7], 2000).to_dicts():
        decision = router.decide({"judged": row["judged"]}, explain=True)
        seen = decision.explanation
        bonuses[row["judged"]].append(max(option.bonus for option in seen.values()))
        if row["judged"]:
            router.learn(decision.id, row[f"reward_{decision.action}"])
        else:
            assert seen[decision.action].estimate == pytest.approx(
                max(each.estimate for each in seen.values())
            )
    assert max(bonuses[False]) == 0 < min(bonuses[True])


def test_knowing_which_jobs_are_rated_earns_more():
    chances = [0.3, 0.4, 0.5, 0.55, 0.6, 0.7]
    assert mean_so_far(chances, 80, rated="judged")[-1] > mean_so_far(chances, 80)[-1] + 0.005


def test_little_is_lost_to_a_baseline_that_is_the_best():
    chances = [0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
    assert mean_so_far(chances, baseline="m5")[499:].min() > 0.69 > mean_so_far(chances)[499:].min() + 0.05


def test_a_poor_baseline_is_left_as_the_evidence_allows():
    so_far = mean_so_far([0.2, 0.3, 0.4, 0.5, 0.6, 0.7], baseline="m3")
    assert so_far[499:].min() > 0.49
    assert so_far[-1] > 0.55


def test_a_column_names_each_jobs_baseline():
    router = tr.Dispatcher(ACTIONS, baseline="today")
    assert [router.decide({"today": name}).action for name in ("m4", "m1", "m2")] == ["m4", "m1", "m2"]
    assert router.decide({"today": None}).action in ACTIONS
    with pytest.raises(tr.InputError, match=r"'today' must name an action, not 'm7'"):
        router.decide({"today": "m7"})
    assert router.pending == 4


def test_a_table_that_names_no_action_is_refused_by_row():
    table = {"today": ["a", "b", "d"], "reward_a": [1, 1, 1], "reward_b": [0, 0, 0]}
    with pytest.raises(tr.InputError, match=r"row 2.*today.*must name an action"):
        tr.backtest(cases.problem(actions=["a", "b"], baseline="today"), table)


def test_the_limits_come_before_the_baseline():
    table = cases.jobs(4000)
    for hard in (True, False):
        taken = options(cases.problem(constraints=cases.spend(0.4, hard=hard), baseline="c"), table)
        usage = np.array([table[f"usage_{action}"] for action in cases.ACTIONS])
        assert 0.37 < usage[taken, np.arange(4000)].mean() <= 0.4 + 0.01 * (not hard)


def test_an_action_without_bills_is_expected_to_use_its_hold_as_the_others_do():
    limit = tr.AtMost(100, late=True, hold={"small": 1.0, "large": 10.0})
    router = tr.Dispatcher(["small", "large"], constraints={"spend": limit})
    for _ in range(50):
        router.learn(router.record(None, "small").id, 1.0, usage={"spend": 0.1})
    assert router.decide(explain=True).explanation["large"].usage["spend"] == pytest.approx(1.0)


def test_the_baseline_cannot_be_retired_alone():
    router = tr.Dispatcher(ACTIONS, baseline="m0")
    with pytest.raises(tr.InputError, match="'m0' is the baseline"):
        router.configure(actions=ACTIONS[1:])
    router.configure(actions=ACTIONS[1:], baseline="m2")
    assert router.decide().action == "m2"
