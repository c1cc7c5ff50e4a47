"""The forest of `auto`: what it learns, what it leaves alone, and how it is kept."""

import numpy as np
import pytest

import tightrope as tr
from tests.dispatch import cases
from tests.dispatch.replays import options, replays
from tightrope.dispatch.learners import forest as trees

NUMBERS = {"x": "number", "y": "number", "z": "number"}


def checkerboard(rounds, seed=0, unit=1.0):
    """`a` is right where x and y have the same sign, and `b` elsewhere. Neither column says anything alone."""
    rng = np.random.default_rng(seed)
    x, y, z = rng.normal(size=(3, rounds))
    same = x * y > 0
    noise = rng.normal(0, 0.3, (2, rounds))
    rewards = {"reward_a": unit * (same + noise[0]), "reward_b": unit * (~same + noise[1])}
    return {"x": x, "y": y, "z": z, **rewards}, np.where(same, 0, 1)


def problem(**keys):
    return cases.problem(**{"actions": ["a", "b"], "context": NUMBERS, **keys})


def trained(rounds=3000):
    return cases.live(problem(), checkerboard(rounds)[0])[0]


def share_right(router, seed=1):
    table, right = checkerboard(300, seed)
    taken = [cases.play(router, row).action for row in cases.rows(table)]
    return np.mean(taken == np.array(["a", "b"])[right])


@pytest.mark.parametrize("delay", [0, 300])
def test_it_learns_an_interaction_that_the_linear_learner_cannot(delay):
    table, right = checkerboard(6000)
    forest, linear = (
        options(problem(policy={"learner": learner}, data={"delay": delay}), table)
        for learner in ("forest", "linear")
    )
    assert (forest == right)[3000:].mean() > 0.9
    assert (linear == right)[3000:].mean() < 0.75  # Effects that add up can fit three quadrants at most.


def test_two_categories_interact_and_an_empty_cell_is_a_value_of_its_own():
    rng = np.random.default_rng(0)
    first, second, x = rng.integers(2, size=4000), rng.integers(2, size=4000), rng.normal(size=4000)
    x[rng.random(4000) < 0.5] = np.nan
    right = first ^ second ^ np.isnan(x)
    table = {"first": first, "second": second, "x": x, "reward_a": 1.0 - right, "reward_b": 1.0 * right}
    taken = options(problem(context={"first": "category", "second": "category", "x": "number"}), table)
    assert (taken == right)[3000:].mean() > 0.95


def test_the_unit_of_the_rewards_changes_no_decision():
    plain, scaled = (options(problem(), checkerboard(3000, unit=unit)[0]) for unit in (1.0, 2.0**-20))
    np.testing.assert_array_equal(plain, scaled)


def test_where_effects_add_up_it_costs_nothing_and_tends_few_trees():
    regrets, awake = {"forest": [], "linear": []}, []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(3, 8000))
        means = rng.normal(0, 0.2, (2, 3)) @ rows
        table = dict(zip([*NUMBERS, "reward_a", "reward_b"], [*rows, *rng.normal(means, 0.5)], strict=True))
        for learner, found in regrets.items():
            engine, _, taken = next(replays(problem(policy={"learner": learner}), table, [seed]))
            found.append(np.mean(means.max(axis=0) - means[taken, np.arange(8000)]))
            awake.extend(gate.is_awake for gate in engine.state.policy.learner.gate)
    assert np.mean(regrets["forest"]) < np.mean(regrets["linear"]) + 0.0005
    assert len(awake) == 6
    assert sum(awake) <= 1


def test_a_tree_has_the_leaves_of_the_plain_rule():
    """Each node's means lean on its parent's, over the rows that it was grown from; later rows move only its leaves."""
    router, rows, finished = trained(500), cases.rows(checkerboard(400, seed=2)[0]), 0
    for row in rows:
        cases.play(router, row)
        forest = router._engine.state.policy.learner.forest
        growth = forest.growth[0]
        if growth.branches or not forest.is_grown[growth.slot] or growth.filled > 0.8 * len(forest.rewards):
            continue
        finished += 1
        visit(forest, 0, np.arange(growth.filled), None)
    assert finished > 0


def visit(forest, at, rows, parent):
    growth = forest.growth[0]
    node, first = forest.nodes[growth.slot, at], rows[rows < growth.seen_at_start]
    counts, sums = (np.bincount(forest.actions[first], each, 2) for each in (None, forest.rewards[first]))
    lean = 1.0 if parent is None else np.array(trees.LEAN)[:, None]
    values = (sums + lean * (forest.rewards[first].mean() if parent is None else parent)) / (counts + lean)
    if node.left:
        left = (node.low <= forest.cells[rows, node.index]) & (forest.cells[rows, node.index] <= node.high)
        visit(forest, node.left, rows[left], values)
        visit(forest, node.left + 1, rows[~left], values)
        return
    for late in rows[rows >= growth.seen_at_start]:
        action = forest.actions[late]
        counts[action] += 1
        values[:, action] += (forest.rewards[late] - values[:, action]) / (
            counts[action] + np.array(trees.LEAN)
        )
    np.testing.assert_allclose(forest.leaves[growth.slot, node.index], [*values, counts], atol=1e-9)


def test_no_reward_regrows_a_whole_tree():
    router, most = trained(), 0
    for row in cases.rows(checkerboard(500, seed=3)[0]):
        before = router._engine.state.policy.learner.forest.growth[0].copy()
        cases.play(router, row)
        forest = router._engine.state.policy.learner.forest
        if forest.growth[0].slot == before["slot"]:
            most = max(most, forest.growth[0].nodes - before["nodes"])
    assert 0 < most < 30 < (forest.nodes["left"] > 0).sum(axis=1).max()


def test_a_saved_forest_goes_on_exactly_as_the_live_one(tmp_path):
    router = trained(1500)
    router.save(tmp_path / "router")
    loaded, rows = tr.load(tmp_path / "router"), cases.rows(checkerboard(2000, seed=4)[0])
    played = [[cases.play(each, row, explain=True).explanation for row in rows] for each in (router, loaded)]
    assert played[0] == played[1]


def test_it_is_kept_when_actions_come_and_go():
    router = trained()
    router.configure(actions=["c", "b", "a"])
    for row in cases.rows({**checkerboard(500, seed=5)[0], "reward_c": np.zeros(500)}):
        cases.play(router, row)
    router.configure(actions=["b", "a"])
    assert share_right(router) > 0.9


def test_it_can_be_turned_off_and_on_again():
    router = trained()
    router.configure(policy={"learner": "linear"})
    assert share_right(router) < 0.8
    router.configure(policy={"learner": "forest"})
    for row in cases.rows(checkerboard(2500, seed=6)[0]):
        cases.play(router, row)
    assert share_right(router) > 0.85


def test_a_warm_start_grows_it():
    table, _ = checkerboard(4000)
    took_b = np.random.default_rng(1).random(4000) < 0.5
    past = {**table, "action": np.where(took_b, "b", "a")}
    past["reward"] = np.where(took_b, past.pop("reward_b"), past.pop("reward_a"))
    router = tr.Dispatcher(["a", "b"], context=NUMBERS)
    tr.warm_start(router, past)
    assert share_right(router) > 0.9


def test_an_unknown_learner_is_refused():
    with pytest.raises(tr.InputError, match=r"policy\.learner.*forest"):
        tr.Dispatcher(["a", "b"], policy={"learner": "trees"})
