"""Seeded tables of jobs, and the two ways to decide them: call by call, and fused."""

import numpy as np

import tightrope as tr
from tightrope.backtesting.api import prepare

ACTIONS = ["a", "b", "c"]
CONTEXT = {"x": "number", "y": "number", "group": "category"}
PUBLISHED = {
    "name": "pessimistic-optimistic",
    "V": {"scale": 2, "power": 0.5},
    "epsilon": {"scale": 0.5, "power": -0.5},
    "radius": 0.4,
}
POLICIES = [{"name": "auto"}, PUBLISHED]


def policy_name(policy):
    return policy["name"]


def jobs(rounds, seed=0, groups=3):
    """Columns in which a dearer action earns more, by an amount that depends on the context."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 1, (2, rounds))
    group = rng.integers(groups, size=rounds)
    table = {"x": x, "y": y, "group": np.char.add("g", group.astype(str))}
    table["income"] = rng.uniform(0.1, 0.7, rounds)
    means = [0.2 + 0.1 * y, 0.2 + 0.5 * x, 0.4 + 0.2 * y + 0.3 * (group % 2)]
    for action, mean, usage in zip(ACTIONS, means, [0.1, 0.5, 0.9], strict=True):
        table[f"reward_{action}"] = mean + rng.normal(0, 0.1, rounds)
        table[f"usage_{action}"] = usage * rng.uniform(0.5, 1.5, rounds)
        table[f"hint_{action}"] = mean + rng.normal(0, 0.2, rounds)
        table[f"noise_{action}"] = rng.uniform(-1, 1, rounds)
    return table


def problem(**keys):
    return tr.Problem("dispatch", **{"actions": ACTIONS, "reward": "reward_{action}", **keys})


def spend(allowance=0.4, **keys):
    return {"spend": tr.AtMost(allowance, usage="usage_{action}", **keys)}


def rows(table):
    columns = [np.asarray(values).tolist() for values in table.values()]
    return [dict(zip(table, cells, strict=True)) for cells in zip(*columns, strict=True)]


def per_action(row, prefix):
    return np.array([row[f"{prefix}_{action}"] for action in ACTIONS])


def prices(dispatcher):
    return np.array([account.price for account in dispatcher.accounts.values()])


def play(dispatcher, row, **arguments):
    decision = dispatcher.decide(row, **arguments)
    if decision.action is not None:
        dispatcher.learn(decision.id, row[f"reward_{decision.action}"])
    return decision


def live(stated, table):
    dispatcher = tr.Dispatcher.from_problem(stated)
    return dispatcher, [play(dispatcher, row) for row in rows(table)]


def taken(result):
    return result.decisions["action"].to_list()


def over_seeds(problem, seeds=20):
    """A backtest for each seed. Only the first has yardsticks, which take most of the time and decide nothing."""
    replay = prepare(problem)
    others = [replay.play(problem.replace(seed=seed), yardsticks=False) for seed in range(1, seeds)]
    return [tr.backtest(problem.replace(seed=0)), *others]
