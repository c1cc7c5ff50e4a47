"""`auto` takes context as it comes. Action a pays 0, and b pays an effect that the context may reveal."""

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tests.dispatch import cases
from tests.dispatch.replays import replays
from tightrope.dispatch.features.levels import MOST_LEVELS
from tightrope.runtime.control import opened

ROUNDS = 6000


def run(context, columns, effect, **keys):
    """The engine, and whether each round took the better action."""
    noise = np.random.default_rng(99).normal(0, 0.5, (2, len(effect)))
    table = pl.DataFrame(columns | {"reward_a": noise[0], "reward_b": effect + noise[1]})
    [(engine, _, options)] = replays(cases.problem(actions=["a", "b"], context=context, **keys), table)
    return engine, (options == 1) == (effect > 0)


def late_share(right):
    return right[len(right) // 2 :].mean()


def sentences(rng, rounds, length=12):
    return [" ".join(f"w{word}" for word in words) for words in rng.zipf(1.3, (rounds, length)) % 5000]


def column(kind, rng, rounds=ROUNDS):
    if kind == "number":
        return rng.normal(size=rounds)
    if kind == "category":
        return rng.integers(30, size=rounds).astype(str)
    return sentences(rng, rounds) if kind == "text" else rng.normal(size=(rounds, 384))


def emptied(values, empty):
    return [None if gone else value for value, gone in zip(list(values), empty, strict=True)]


def test_empty_cells_leave_the_others_useful():
    rng = np.random.default_rng(0)
    x, empty = rng.normal(size=ROUNDS), rng.random(ROUNDS) < 0.4
    _, right = run({"x": "number"}, {"x": emptied(x + 50, empty)}, x)
    assert late_share(right[~empty]) > 0.95


@pytest.mark.parametrize("kind", ["number", "category", "text", "vector"])
def test_being_empty_can_itself_decide(kind):
    rng = np.random.default_rng(1)
    values, empty = column(kind, rng, 2000), rng.random(2000) < 0.3
    values = values if kind == "text" else values.tolist()
    _, right = run({"x": kind}, {"x": emptied(values, empty)}, np.where(empty, 0.5, -0.5))
    assert late_share(right) > 0.97


def test_categories_that_arrive_late_are_learned():
    level = np.random.default_rng(2).integers(20, size=ROUNDS) + 20 * (np.arange(ROUNDS) >= 3000)
    _, right = run({"x": "category"}, {"x": level.astype(str)}, level % 2 - 0.5)
    assert late_share(right[3000:]) > 0.95


def test_frequent_values_are_found_among_a_million_in_bounded_memory(tmp_path):
    rng, rounds = np.random.default_rng(3), 1_250_000
    frequent = (rng.random(rounds) < 0.2) & (np.arange(rounds) > 1000)
    level = np.where(frequent, rng.integers(10, size=rounds), 10 + np.arange(rounds))
    engine, right = run({"x": "category"}, {"x": level}, frequent * np.where(level < 5, 0.5, -0.5))
    assert len(np.unique(level)) > 1_000_000
    assert right[frequent][1000:2000].mean() > 0.95
    assert engine.state.policy.learner.ridge.features.vocabulary.levels.known[0] < 40
    opened(tr.Dispatcher, engine).save(tmp_path / "state")
    assert (tmp_path / "state").stat().st_size < 1e6


def test_a_poor_action_is_found_in_its_niche():
    rng, rounds = np.random.default_rng(3), 30_000
    frequent = (rng.random(rounds) < 0.2) & (np.arange(rounds) > 1000)
    level = np.where(frequent, rng.integers(10, size=rounds), 10 + np.arange(rounds))
    _, right = run({"x": "category"}, {"x": level}, np.where(level < 5, 0.5, -0.5))
    assert late_share(right[level < 5]) > 0.9


def test_new_frequent_levels_displace_stale_ones():
    rng = np.random.default_rng(4)
    level = np.concatenate([rng.integers(400, size=6000), 1000 + rng.integers(20, size=12_000)])
    engine, right = run({"x": "category"}, {"x": level}, level % 2 - 0.5)
    assert engine.state.policy.learner.ridge.features.vocabulary.levels.known[0] == MOST_LEVELS
    assert late_share(right[-4000:]) > 0.95


@pytest.mark.parametrize("tail", ["lognormal", "cauchy"])
def test_heavy_tailed_numbers(tail):
    rng = np.random.default_rng(5)
    x = rng.lognormal(0, 2, ROUNDS) if tail == "lognormal" else rng.standard_cauchy(ROUNDS)
    effect = np.log(x) / 2 if tail == "lognormal" else np.tanh(x)
    assert late_share(run({"x": "number"}, {"x": x}, effect)[1]) > 0.9


@pytest.mark.parametrize("row", [0, 1, 3, 16, 17, 500])
@pytest.mark.parametrize("kind", ["number", "flag", "vector"])
def test_one_wild_value_does_no_lasting_harm(kind, row):
    rng = np.random.default_rng(6)
    x = rng.normal(size=(3000, 24)) if kind == "vector" else rng.normal(size=3000)
    if kind == "flag":
        x = 1.0 * ((x > 1.8) | (np.arange(3000) == 5))
    effect = x[:, 0].copy() if kind == "vector" else x - 0.5
    x[row] = 1e9
    _, right = run({"x": "vector" if kind == "vector" else "number"}, {"x": x}, effect)
    assert late_share(right) > (0.85 if kind == "vector" else 0.95)


@pytest.mark.parametrize("policy", [{}, {"memory": 2000}])
def test_a_rare_flag_is_not_mistaken_for_a_wild_value(policy):
    flag = np.random.default_rng(7).random(100_000) < 0.01
    engine, right = run({"x": "number"}, {"x": 1.0 * flag}, 2.0 * flag - 1, policy=policy)
    estimate = opened(tr.Dispatcher, engine).decide({"x": 1}, explain=True).explanation["b"].estimate
    assert late_share(right[flag]) > 0.95
    assert estimate == pytest.approx(1, abs=0.25)


def test_words_decide_the_action():
    rng = np.random.default_rng(8)
    topic = rng.integers(10, size=ROUNDS)
    texts = [f"{words} topic{at}" for words, at in zip(sentences(rng, ROUNDS), topic, strict=True)]
    assert late_share(run({"x": "text"}, {"x": texts}, topic % 2 - 0.5)[1]) > 0.9


@pytest.mark.parametrize("width", [384, 1536])
def test_clustered_embeddings(width):
    rng = np.random.default_rng(9)
    cluster = rng.integers(40, size=ROUNDS)
    x = 3 + rng.normal(size=(40, width))[cluster] + rng.normal(size=(ROUNDS, width))
    assert late_share(run({"x": "vector"}, {"x": x}, cluster % 2 - 0.5)[1]) > 0.9


@pytest.mark.parametrize(("width", "least"), [(384, 0.78), (1536, 0.65)])
def test_embeddings_whose_signal_is_one_direction_among_equals(width, least):
    rng = np.random.default_rng(10)
    x = rng.normal(size=(ROUNDS, width))
    assert late_share(run({"x": "vector"}, {"x": x}, x @ rng.normal(size=width) / width**0.5)[1]) > least


@pytest.mark.parametrize("kind", ["number", "category", "ids", "text", "vector"])
def test_useless_context_costs_under_a_hundredth_of_the_gain(kind):
    losses = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.normal(0, 0.5, ROUNDS)
        if kind == "ids":
            useless = {"id": np.arange(ROUNDS)}
        else:
            useless = {f"u{i}": column(kind, rng) for i in range({"number": 20, "category": 3}.get(kind, 1))}
        context = dict.fromkeys(useless, "category" if kind == "ids" else kind)
        _, plain = run({"x": "number"}, {"x": x}, x)
        _, burdened = run({"x": "number"} | context, {"x": x} | useless, x)
        losses.append((np.abs(x) @ plain - np.abs(x) @ burdened) / np.abs(x).sum())
    assert np.mean(losses) < 0.01


def test_live_fused_and_resumed_runs_agree_with_everything_on(tmp_path):
    rng, rounds = np.random.default_rng(11), 5000
    table = {name: values.tolist() for name, values in cases.jobs(rounds).items()}
    table["x"][2] = 1e9
    table["group"] = [f"g{level}" for level in rng.integers(300, size=rounds) + np.arange(rounds) // 10]
    table |= {"prompt": sentences(rng, rounds), "embedding": rng.normal(size=(rounds, 40)).tolist()}
    for name in ("x", "group", "prompt", "embedding", "hint_b"):
        table[name] = emptied(table[name], rng.random(rounds) < 0.1)
    problem = cases.problem(
        context=cases.CONTEXT | {"prompt": "text", "embedding": "vector"},
        action_context={"hint": "hint_{action}"},
        constraints=cases.spend(late=True),
        policy={"memory": 1500},
    )
    router, taken = tr.Dispatcher.from_problem(problem), []
    for at, row in enumerate(pl.DataFrame(table).iter_rows(named=True)):
        decision = router.decide(row)
        if at in (0, 1, 10, 17, 300, 2100, 4300):
            router.save(tmp_path / "state")
            router = tr.load(tmp_path / "state")
        router.learn(
            decision.id, row[f"reward_{decision.action}"], usage={"spend": row[f"usage_{decision.action}"]}
        )
        taken.append(cases.ACTIONS.index(decision.action))
    [(engine, _, options)] = replays(problem, pl.DataFrame(table))
    assert taken == options.tolist()
    assert router.accounts == engine.statements()
