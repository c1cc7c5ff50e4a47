import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tightrope.persistence.parts import history_of

POLICY = {"name": "pessimistic-optimistic", "V": 1}


def dispatcher(actions=("small", "large"), **keys):
    return tr.Dispatcher(
        actions,
        context={"x": "number", "kind": "category"},
        action_context={"size": {actions[0]: "size", actions[1]: 2}},
        constraints={"spend": tr.AtMost("income", usage="price")},
        policy=POLICY,
        **keys,
    )


def log(rows=300):
    random = np.random.default_rng(0)
    return {
        "x": random.normal(size=rows),
        "kind": random.integers(40, size=rows),
        "size": random.random(rows),
        "action": random.choice(["small", "large"], rows),
        "reward": random.random(rows),
        "p": random.uniform(0.05, 1, rows),
    }


JOB = {"x": 0.3, "kind": 7, "size": 0.5, "income": 1, "price": 1}


def estimates(router):
    return [option.estimate for option in router.decide(JOB, explain=True).explanation.values()]


def features(x, kind, size, action):
    own = np.zeros((2, 41))
    own[int(action == "large"), [0, 1 + kind]] = x, 1
    return np.append(own, 2 if action == "large" else size)


@pytest.mark.parametrize("probability", [None, "p"])
def test_it_is_weighted_ridge_regression(probability):
    table, router = log(), dispatcher()
    assert tr.warm_start(router, table, probability=probability) == 300
    weights = 1 / table["p"] if probability else np.ones(300)
    for action in ("small", "large"):
        own = table["action"] == action
        weights[own] *= weights[own].sum() / (weights[own] ** 2).sum()
    design = np.array(list(map(features, table["x"], table["kind"], table["size"], table["action"])))
    fit = np.linalg.solve(design.T * weights @ design + np.eye(83), design.T * weights @ table["reward"])
    assert estimates(router) == pytest.approx(
        [features(0.3, 7, 0.5, action) @ fit for action in ("small", "large")]
    )


def test_accounts_rounds_and_pending_decisions_stay():
    router = dispatcher()
    waiting = router.decide({**JOB, "price": 3})
    accounts = router.accounts
    tr.warm_start(router, log())
    assert (router.accounts, router.rounds, router.pending) == (accounts, 1, 1)
    router.learn(waiting.id, 1.0)
    assert router.pending == 0


def test_a_file_as_users_save_it_teaches_the_same(tmp_path):
    clean, messy = dispatcher(), dispatcher()
    tr.warm_start(clean, log())
    frame = pl.DataFrame(log())
    skipped = [
        frame.head(1).with_columns(pl.lit(None, frame[name].dtype).alias(name))
        for name in ("action", "reward")
    ]
    frame = pl.concat([*skipped, frame]).with_columns(pl.col("action").str.to_uppercase())
    frame.rename({"action": "Model"}).write_csv(tmp_path / "log.csv", separator=";")
    assert tr.warm_start(messy, tmp_path / "log.csv", action="model") == 300
    assert estimates(messy) == estimates(clean)


def test_names_that_differ_only_in_case_must_be_exact():
    router = tr.Dispatcher(["ab", "AB"], policy=POLICY)
    tr.warm_start(router, {"action": ["AB"], "reward": [1]})
    assert estimates(router) == pytest.approx([0, 0.5])
    with pytest.raises(tr.InputError, match="more than one action"):
        tr.warm_start(router, {"action": ["Ab"], "reward": [1]})


def test_a_cost_is_learned_as_a_cost():
    router = tr.Dispatcher(["a", "b"], cost="cost", policy=POLICY)
    tr.warm_start(router, {"action": ["a", "b"] * 200, "cost": [0.9, 0.1] * 200})
    assert router.decide().action == "b"


def test_a_table_sets_the_length_of_a_vector():
    router = tr.Dispatcher(["a"], context={"v": "vector"})
    tr.warm_start(router, {"v": np.ones((2, 3)), "action": ["a", "a"], "reward": [0, 1]})
    with pytest.raises(tr.InputError, match="had 3"):
        router.decide({"v": [1, 2]})


@pytest.mark.parametrize(
    ("last", "arguments", "message"),
    [
        ({"action": "larg"}, {}, "row 299.*'larg' is not one of the actions; did you mean 'large'"),
        ({"p": 0}, {"probability": "p"}, "row 299.*above 0"),
        ({"p": 1.5}, {"probability": "p"}, "at most 1"),
        ({"reward": np.inf}, {}, "finite"),
        ({}, {"reward": "won"}, "no column 'won'"),
        ({}, {"cost": "reward"}, "reward="),
        ({}, {"usage": {"spent": "p"}}, "unknown constraint"),
        ({}, {"usage": {"spend": "p"}}, "late"),
        ({}, {"action": 3}, "action must be a name"),
    ],
)
def test_bad_input_changes_nothing(last, arguments, message):
    table, router = log(), dispatcher()
    for column, value in last.items():
        table[column][-1] = value
    before = {name: array.copy() for name, array in history_of(router._engine.state).arrays.items()}
    with pytest.raises(tr.InputError, match=message):
        tr.warm_start(router, table, **arguments)
    np.testing.assert_equal(history_of(router._engine.state).arrays, before)
