"""`auto` when an action silently gets worse, and when a reward is wild."""

import numpy as np
import pytest

import tightrope as tr
from tests.dispatch import cases
from tests.dispatch.replays import options, replays
from tightrope.dispatch.core import policy

TWO = cases.problem(actions=["a", "b"])


def clicks(seed, *spells):
    """Each spell is its rounds, and the chances of `a` and `b`."""
    chances = np.concatenate([np.tile(each, (rounds, 1)) for rounds, *each in spells])
    drawn = 1.0 * (np.random.default_rng(seed).random(chances.shape) < chances)
    return {"reward_a": drawn[:, 0], "reward_b": drawn[:, 1]}


def test_traffic_leaves_an_action_that_gets_worse_and_returns_when_it_recovers():
    tables = (
        clicks(seed, (20_000, 0.8, 0.68), (6000, 0.55, 0.68), (20_000, 0.8, 0.68)) for seed in range(10)
    )
    took_a = np.array([options(TWO, table, seed) == 0 for seed, table in enumerate(tables)])
    assert took_a[:, 15_000:20_000].mean() > 0.95
    assert took_a[:, 21_000:26_000].mean() < 0.1
    assert took_a[:, 36_000:].mean() > 0.9


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_rising_cost_is_noticed_in_any_unit(unit):
    rng = np.random.default_rng(0)
    means = np.where(np.arange(14_000) < 10_000, 1.0, 2.0)
    table = {"cost_a": unit * rng.gamma(4, means / 4), "cost_b": unit * rng.gamma(4, 1.4 / 4, 14_000)}
    taken = options(tr.Problem("dispatch", actions=["a", "b"], cost="cost_{action}"), table)
    assert taken[5000:10_000].mean() < 0.05
    assert taken[11_000:].mean() > 0.9


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: 1.0 * (rng.random(size) < 0.5),
        lambda rng, size: 1.0 * (rng.random(size) < 0.99),
        lambda rng, size: 1.0 * (rng.random(size) < 0.01),
        lambda rng, size: -rng.lognormal(0, 1, size),
    ],
    ids=["even", "rare failures", "rare successes", "heavy tail"],
)
def test_steady_rewards_raise_no_alarm(draw):
    for seed in range(5):
        a, b = draw(np.random.default_rng(seed), (2, 50_000))
        engine, _, _ = next(replays(TWO, {"reward_a": a, "reward_b": b}, [seed]))
        assert policy.WORSE not in [kind for kind, _, _ in policy.take_news(engine.state.policy)]


@pytest.mark.parametrize("falls", [False, True])
def test_beside_a_forest_the_alarm_is_raised_only_by_a_fall(falls):
    rng, actions = np.random.default_rng(0), list("abcd")
    rows = rng.normal(size=(8, 60_000))
    chances = 0.2 + 0.6 * ((rows[0] > 0) + 2 * (rows[1] > 0) == np.arange(4)[:, None])
    chances[2, 55_000:] *= 0.6 if falls else 1.0
    context = {f"x{i}": column for i, column in enumerate(rows)}
    rewards = {
        f"reward_{name}": 1.0 * (rng.random(60_000) < each)
        for name, each in zip(actions, chances, strict=True)
    }
    problem = cases.problem(actions=actions, context=dict.fromkeys(context, "number"))
    engine, _, _ = next(replays(problem, context | rewards))
    alarmed = [action for kind, action, _ in policy.take_news(engine.state.policy) if kind == policy.WORSE]
    assert 2 in alarmed if falls else alarmed == []


def test_an_alarm_is_logged_once_and_outlives_a_save_and_a_new_action(caplog, tmp_path):
    router, _ = cases.live(TWO, clicks(0, (3000, 0.9, 0.5), (1000, 0.2, 0.5)))
    assert caplog.text.count("action 'a' has got worse") == 1
    router.save(tmp_path / "router")
    router = tr.load(tmp_path / "router")
    router.configure(actions=["c", "a", "b"])
    assert policy.alarms(router._engine.state.policy) == {1: pytest.approx(0.7, abs=0.2)}
    for row in cases.rows({**clicks(1, (4000, 0.9, 0.5)), "reward_c": np.zeros(4000)}):
        cases.play(router, row)
    assert caplog.text.count("action 'a' has recovered") == 1
    assert policy.alarms(router._engine.state.policy) == {}


@pytest.mark.parametrize("context", [None, {"x": "number"}])
@pytest.mark.parametrize("when", [0, 1, 5, 50, 2000])
@pytest.mark.parametrize("wild", [-1e4, 1e4, -1e12, 1e12])
def test_one_wild_reward_does_no_lasting_harm(wild, when, context):
    table = {**clicks(when, (8000, 0.3, 0.8)), "x": np.random.default_rng(0).random(8000)}
    table["reward_a"][when] = table["reward_b"][when] = wild
    assert options(TWO.replace(context=context), table)[4000:].mean() > 0.95


def test_a_wild_reward_is_logged(caplog):
    table = clicks(0, (300, 0.3, 0.8))
    table["reward_a"][200] = table["reward_b"][200] = -1e4
    cases.live(TWO, table)
    assert "a reward of -1e+04 for action 'b' is far outside all others" in caplog.text
    table["reward_b"][200:210] = 1e4
    cases.live(TWO, table)
    assert caplog.text.count("so now they are learned") == 1


def test_an_alarm_ends_with_every_recovery():
    for seed in range(20):
        table = clicks(seed, (1000, 0.8, 0.6), (400, 0.3, 0.6), (8000, 0.8, 0.6))
        state = next(replays(TWO, table, [seed]))[0].state.policy
        assert [kind for kind, _, _ in policy.take_news(state)] == [policy.WORSE, policy.RECOVERED]
        assert policy.alarms(state) == {}


@pytest.mark.parametrize("sign", [1, -1])
def test_rare_large_amounts_are_learned_without_bias(sign):
    rng = np.random.default_rng(0)
    amounts = sign * (rng.random(20_000) + 500 * (rng.random(20_000) < 0.002))
    router, _ = cases.live(cases.problem(actions=["a"]), {"reward_a": amounts})
    assert router.decide(explain=True).explanation["a"].estimate == pytest.approx(amounts.mean(), rel=0.02)


def test_an_action_wins_once_it_has_shown_a_rare_large_purchase():
    """`b` has the higher mean, 1.4 against 0.5, but shows it only once in 100 jobs."""
    shares = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        purchases = 100 * (rng.random(40_000) < 0.01)
        table = {"reward_a": rng.random(40_000), "reward_b": 0.8 * rng.random(40_000) + purchases}
        took_b = options(TWO, table, seed)
        if (took_b * purchases)[:10_000].any():
            shares.append(took_b[30_000:].mean())
    assert len(shares) > 5
    assert min(shares) > 0.9
