"""All that a program can do with a problem file. As a script, it does so and prints the decisions."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import tightrope as tr
from tightrope.backtesting.api import play_in_full, prepare
from tightrope.backtesting.start import starting_policy
from tightrope.problem.derived import accounts_of

ROUNDS = 120
GATEWAY = """
kind = "dispatch"
actions = ["small", "large"]
context = { topic = "category", words = "number", prompt = "text", embedding = "vector" }
reward = "reward_{action}"
timeout = "1h"
reward_timeout = "1d"
data = { path = "gateway.parquet", time = "time" }

[constraints.team]
by = "team"
usage = "cost_{action}"
hold = 2
at_most = 40
per = "day"
late = true
hard = true
"""
BUYING = """
kind = "allocate"
variables = { near = { max = 5 }, far = { max = 5 } }
cost.linear = "price_{variable}"
constraints.demand = { usage = 1, at_least = "demand" }
data.path = "buying.csv"
"""


def write_problems(folder):
    paths = [folder / "gateway.toml", folder / "buying.toml"]
    for path, text in zip(paths, (GATEWAY, BUYING), strict=True):
        path.write_text(text)
    return paths


def write_tables(folder):
    """With so many topics, teams and waiting decisions that every part of the state has to grow."""
    random, rounds = np.random.default_rng(0), range(ROUNDS)
    numbers = ["words", "reward_small", "reward_large", "cost_small", "cost_large"]
    jobs = {name: random.random(ROUNDS) for name in numbers} | {
        "topic": [f"topic {t % 50}" for t in rounds],
        "team": [f"team {t % 40}" for t in rounds],
        "prompt": [f"question {t % 7} of many" for t in rounds],
        "embedding": random.normal(size=(ROUNDS, 5)).tolist(),
        "time": [1.8e9 + 1500.0 * t for t in rounds],
    }
    pl.DataFrame(jobs).write_parquet(folder / "gateway.parquet")
    prices = {name: random.uniform(1, 3, ROUNDS) for name in ("price_near", "price_far", "demand")}
    pl.DataFrame(prices).write_csv(folder / "buying.csv")


def reloaded(policy):
    with TemporaryDirectory() as folder:
        policy.save(path := Path(folder) / "saved")
        return tr.load(path)


def change_limits(policy):
    for account in accounts_of(policy.problem)[:1]:
        if not isinstance(account.allowance, str):
            policy.set_limit(account.name, account.allowance * 1.01)
    for name in list(policy.accounts)[:1]:
        policy.correct(name, 0.0625, reason="a test")
    if policy.problem.policy.name == "auto":
        policy.configure(horizon=10_000)


def dispatch(problem, table, can_be_saved):
    router, rows = tr.Dispatcher.from_problem(problem), table.to_dicts()
    times = [1.8e9 + 1500.0 * t for t in range(len(rows))]
    usage = {name: 0.5 for name, rule in problem.constraints.items() if rule.late}
    outcome = {"reward" if problem.cost is None else "cost": 0.5}
    half = len(rows) // 2
    made = router.decide_many(rows[:half], time=times[0])
    waiting = [decision.id for decision in made if decision.action]
    router.cancel(waiting.pop())
    if problem.reward_timeout:
        router.settle(waiting[-1], usage)
    ended = waiting[-4:]
    router.learn_many(ended, final=False, **{name: [value] * len(ended) for name, value in outcome.items()})
    past = table.with_columns(past=pl.lit(problem.actions[0]), outcome=0.5)
    tr.warm_start(router, past, action="past", **dict.fromkeys(outcome, "outcome"))
    router = reloaded(router) if can_be_saved else router
    for t in range(half, len(rows)):
        made.append(decision := router.decide(rows[t], time=times[t], explain=t % 2 == 0))
        if decision.action and t % 5:
            router.learn(decision.id, usage=usage, **outcome)
    router.record(rows[0], problem.actions[0], time=times[-1])
    router.advance(times[-1] + 3e5)
    change_limits(router)
    router.decide(rows[0], time=times[-1] + 3e5)
    return [decision.action for decision in made]


def allocate(problem, table, can_be_saved):
    planner, made = tr.Allocator.from_problem(problem), []
    for t, row in enumerate(table.head(12).to_dicts()):
        if t == 4 and can_be_saved:
            planner = reloaded(planner)
        if t == 8:
            change_limits(planner)
        seen = row if problem.known == "before" or problem.forecast else None
        decision = planner.decide(seen, time=1.8e9 + 3600.0 * t, explain=True)
        if problem.known != "before":
            planner.learn(decision.id, row)
        amounts = decision.allocation
        made += list(amounts.values()) if isinstance(amounts, dict) else amounts.tolist()
    return made


def use(problem, table):
    """Live, and in a backtest. Returns the live decisions, and the backtest's total."""
    can_be_saved = problem.policy.name in ("auto", "vqb", "pessimistic-optimistic")
    made = (dispatch if problem.kind == "dispatch" else allocate)(problem, table, can_be_saved)
    replay = prepare(problem, None if problem.data.path else table)
    result = play_in_full(replay)
    if problem.kind == "dispatch" and can_be_saved:
        starting_policy(replay)
    return {"made": made, "total": result.objective}


def use_file(path):
    problem = tr.Problem.from_file(path)
    read = pl.read_csv if problem.data.path.suffix == ".csv" else pl.read_parquet
    return use(problem, read(problem.data.path))


if __name__ == "__main__":
    print(json.dumps([use_file(path) for path in sys.argv[1:]]))
