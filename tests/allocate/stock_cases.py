"""Small problems with stocks, and the ledger and hindsight of each in plain NumPy and CVXPY."""

import cvxpy as cp
import numpy as np

import tightrope as tr
from tightrope.backtesting.api import prepare

MONDAY = 1_772_409_600
STORE = {"at_least": 0, "usage": {"a": 0.9, "b": -1.1}, "capacity": 4, "hard": True}
WORK = {"at_least": "demand", "usage": 1, "due": 3, "capacity": 0, "hard": True}
TRADE = {"linear": {"a": "price_a", "b": "income"}}


def hours(rounds, seed=0, low=1.0):
    """Two variables can always serve the demand between them. Prices start at `low`."""
    random, hour = np.random.default_rng(seed), np.arange(rounds)
    price_a, price_b = low + 2 * (1 + np.sin(hour * np.pi / 12)) + random.uniform(0, 3, (2, rounds))
    return {
        "price_a": price_a,
        "price_b": price_b,
        "income": -price_a,
        "demand": random.uniform(0, 3, rounds) * (random.random(rounds) < 0.8),
        "most": random.uniform(1.5, 4, rounds),
        "least": random.uniform(0, 0.4, rounds),
        "wait": random.integers(0, 6, rounds).astype(float),
        "at": MONDAY + 3600.0 * hour,
    }


def problem(limit, cost="price_{variable}", a=(0, 2), b=(0, 2), others=None, **keys):
    stated = {"variables": {"a": a, "b": b}, "known": "before", "data": {"time": "at"}}
    return tr.Problem("allocate", cost=cost, constraints={"s": limit, **(others or {})}, **stated | keys)


def play(stated, table):
    """With no yardsticks, which would be compiled too."""
    result = prepare(stated, table).play(stated, yardsticks=False)
    return result, result.decisions.drop("row").to_numpy()


def rows(table):
    return [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]


def series(term, table):
    return table[term] if isinstance(term, str) else np.full(len(table["at"]), float(term))


def by_variable(value, table):
    terms = [value.get(name, 0) if isinstance(value, dict) else value for name in "ab"]
    filled = (
        t.replace("{variable}", name) if isinstance(t, str) else t
        for t, name in zip(terms, "ab", strict=True)
    )
    return np.column_stack([series(term, table) for term in filled])


def bounds(stated, table):
    pairs = stated.variables.values()
    return [np.column_stack([series(pair[side], table) for pair in pairs]) for side in (0, 1)]


def due_by(limit, table, horizon):
    """The allowance that must have been met by the end of each round."""
    demand = series(limit["at_least"], table)
    due = np.zeros(len(demand))
    for t, wait in enumerate(series(limit.get("due", 0), table).astype(int)):
        deadline = min(t + wait, horizon - 1) if horizon and t < horizon else t + wait
        if demand[t] > 0:
            due[deadline:] = np.maximum(due[deadline:], demand[: t + 1].sum())
    return due


def floors(limit, table, horizon):
    waiting = (
        series(limit["at_least"], table).cumsum() - due_by(limit, table, horizon) if "due" in limit else 0
    )
    return np.zeros(len(table["at"])) - limit.get("overdraft", 0) - waiting


def flows(limit, table, plan, multiply=np.multiply):
    usage = multiply(by_variable(limit["usage"], table), plan) @ np.ones(2)
    return (
        usage - series(limit["at_least"], table)
        if "at_least" in limit
        else series(limit["at_most"], table) - usage
    )


def plain_ledger(limit, table, plan, horizon):
    """Each round's balance and shortfall."""
    balance, books = limit.get("opening", 0.0), []
    for flow, floor in zip(flows(limit, table, plan), floors(limit, table, horizon), strict=True):
        balance += flow - limit.get("decay", 0) * max(balance, 0)
        short = max(floor - balance, balance - limit.get("capacity", np.inf), 0)
        balance = min(max(balance, floor if "penalty" in limit else -np.inf), limit.get("carry", np.inf))
        books.append((balance, short))
    return np.transpose(books)


def least_cost(stated, table, curves=lambda plan: 0, solver=cp.HIGHS):
    keys, rounds = stated.to_keys(), len(table["at"])
    limit, cost = keys["constraints"]["s"], keys["cost"]
    columns = [
        cp.Variable(rounds, integer=getattr(each, "whole", False)) for each in stated.variables.values()
    ]
    plan, (lower, upper) = cp.vstack(columns).T, bounds(stated, table)
    total = cp.sum(cp.multiply(by_variable(cost.get("linear", 0), table), plan)) + curves(plan)
    if "start_up" in cost:
        rises = cp.pos(plan - cp.vstack([np.zeros((1, 2)), plan[:-1]]))
        total += cp.sum(cp.multiply(by_variable(cost["start_up"], table), rises))
    rules = [plan >= lower, plan <= upper]
    if limit.get("per") == "day":
        days = cp.reshape(
            cp.multiply(by_variable(limit["usage"], table), plan) @ np.ones(2), (-1, 24), "C"
        ).sum(axis=1)
        rules.append(days >= limit["at_least"] if "at_least" in limit else days <= limit["at_most"])
        return cp.Problem(cp.Minimize(total), rules).solve(solver)
    balance, lost = cp.Variable(rounds + 1), cp.Variable(rounds, nonneg=True)
    before = balance[:-1]
    if limit.get("decay") and limit.get("overdraft"):
        held, owed, is_held = (
            cp.Variable(rounds, nonneg=True),
            cp.Variable(rounds, nonneg=True),
            cp.Variable(rounds, boolean=True),
        )
        rules += [before == held - owed, held <= 100 * is_held, owed <= 100 * (1 - is_held)]
        before = (1 - limit["decay"]) * held - owed
    else:
        before = (1 - limit.get("decay", 0)) * before
    after = before + flows(limit, table, plan, cp.multiply) + (lost if "penalty" in limit else 0)
    rules += [
        balance[0] == limit.get("opening", 0),
        balance[1:] >= floors(limit, table, stated.horizon),
        balance[-1] >= floors(limit | {"overdraft": 0}, table, stated.horizon)[-1],
    ]
    if "carry" in limit:
        rules += [balance[1:] <= after, balance <= limit["carry"]]
    else:
        rules += [balance[1:] == after, balance <= limit.get("capacity", 1e6)]
    options = {"mip_rel_gap": 0} if solver == cp.HIGHS else {}
    return cp.Problem(cp.Minimize(total + limit.get("penalty", 0) * cp.sum(lost)), rules).solve(
        solver, **options
    )
