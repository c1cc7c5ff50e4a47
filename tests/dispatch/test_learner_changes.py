"""`auto` when the world changes, and when it starts from a table."""

import numpy as np
import pytest

import tightrope as tr

MEMORY = 500


def play(router, means, rounds, rng):
    """The actions taken, when each pays 1 with the chance in `means`."""
    taken = []
    for _ in range(rounds):
        decision = router.decide()
        router.learn(decision.id, float(rng.random() < means[decision.action]))
        taken.append(decision.action)
    return np.array(taken)


def rounds_to_move(taken, action):
    """The end of the first 100 rounds of which `action` took most."""
    moved = np.convolve(taken == action, np.ones(100), "valid") > 50
    return 100 + moved.argmax() if moved.any() else np.inf


def estimates(router, row=None):
    decision = router.decide(row, explain=True)
    router.cancel(decision.id)
    return {action: option.estimate for action, option in decision.explanation.items()}


@pytest.mark.parametrize("seed", range(5))
def test_traffic_leaves_an_action_that_turns_bad_within_750_rounds(seed):
    rng, router = (
        np.random.default_rng(seed),
        tr.Dispatcher(list("abc"), policy={"memory": MEMORY}, seed=seed),
    )
    play(router, {"a": 0.8, "b": 0.6, "c": 0.4}, 5000, rng)
    taken = play(router, {"a": 0.3, "b": 0.6, "c": 0.4}, 2000, rng)
    assert rounds_to_move(taken, "b") <= 750
    assert (taken[1000:] == "b").mean() > 0.8


@pytest.mark.parametrize("seed", range(5))
def test_a_neglected_action_that_turns_good_is_found_within_four_memories(seed):
    rng, router = (
        np.random.default_rng(seed),
        tr.Dispatcher(list("abc"), policy={"memory": MEMORY}, seed=seed),
    )
    play(router, {"a": 0.7, "b": 0.5, "c": 0.3}, 5000, rng)
    assert rounds_to_move(play(router, {"a": 0.7, "b": 0.5, "c": 0.9}, 4000, rng), "c") <= 4 * MEMORY


@pytest.mark.parametrize("policy", [{}, {"memory": MEMORY}])
@pytest.mark.parametrize("seed", range(5))
def test_a_better_action_takes_over_within_300_rounds(seed, policy):
    rng, router = np.random.default_rng(seed), tr.Dispatcher(list("ab"), policy=policy, seed=seed)
    means = {"a": 0.6, "b": 0.4, "new": 0.8}
    play(router, means, 3000, rng)
    router.configure(actions=["new", "a", "b"])
    assert rounds_to_move(play(router, means, 1000, rng), "new") <= 300


def test_a_new_action_starts_from_what_similar_ones_taught():
    rng, sizes = np.random.default_rng(0), {f"m{size}": size for size in range(1, 9)}
    router = tr.Dispatcher(list(sizes), action_context={"size": sizes}, policy={"explore": 0.05})
    play(router, {action: size / 10 for action, size in sizes.items()}, 3000, rng)
    sizes |= {"small": 1.5, "large": 7.5}
    router.configure(actions=list(sizes), action_context={"size": sizes})
    first = estimates(router)
    assert (first["small"], first["large"]) == pytest.approx((0.15, 0.75), abs=0.1)


def test_retiring_an_action_keeps_what_the_others_learned():
    rng, router = np.random.default_rng(0), tr.Dispatcher(list("abc"), policy={"explore": 0.1})
    means = {"a": 0.9, "b": 0.3, "c": 0.6}
    play(router, means, 3000, rng)
    before, waiting = estimates(router), router.decide_many([{}] * 10)
    router.configure(actions=["c", "b"])
    assert estimates(router) == pytest.approx({"b": before["b"], "c": before["c"]}, abs=0.01)
    router.learn_many([decision.id for decision in waiting], [1.0] * 10)
    assert "a" in {decision.action for decision in waiting}
    assert router.pending == 0
    assert (play(router, means, 300, rng) == "c").mean() > 0.8


@pytest.mark.parametrize("probability", [None, "p"])
def test_a_warm_start_decides_well_from_the_first_job(probability):
    rng = np.random.default_rng(0)
    x, topic = rng.normal(size=3000), rng.choice(["law", "maths"], 3000)
    chance = np.where(x > 0, 0.8, 0.3)
    took_b = rng.random(3000) < chance
    past = {
        "x": x,
        "prompt": np.char.add("a question on ", topic),
        "action": np.where(took_b, "b", "a"),
        "p": np.where(took_b, chance, 1 - chance),
        "reward": took_b * (x + np.where(topic == "law", 1, -1)) + rng.normal(0, 0.5, 3000),
        "bill": np.where(took_b, 2.0, 1.0),
    }
    router = tr.Dispatcher(
        ["a", "b"], context={"x": "number", "prompt": "text"}, constraints={"spend": tr.AtMost(3, late=True)}
    )
    tr.warm_start(router, past, probability=probability, usage={"spend": "bill"})
    for value, word, effect in [(0.5, "law", 1.5), (0.5, "maths", -0.5), (-1.5, "law", -0.5)]:
        row = {"x": value, "prompt": f"a question on {word}"}
        assert estimates(router, row) == pytest.approx({"a": 0, "b": effect}, abs=0.2)
        assert router.decide(row).action == ("b" if effect > 0 else "a")
