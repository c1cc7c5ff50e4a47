"""Backlogs, periods, measures, saving and changes, against plain NumPy and CVXPY."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

import tightrope as tr
from tests.allocate.cases import play_round, random_case
from tightrope.persistence.format import encode, read

HOURS = 72


def hours(seed=0):
    random = np.random.default_rng(seed)
    table = {name: random.uniform(1, 9, HOURS) for name in ("price_a", "price_b", "demand")}
    # The third day has no rounds.
    return table | {"at": 1_772_409_600 + 3600.0 * (np.arange(HOURS) + 24 * (np.arange(HOURS) >= 48))}


def problem(quadratic=0, budget=None, **keys):
    constraints = {
        "demand": tr.AtLeast("demand", usage=1, hard=True, overdraft=8, carry=2),
        "fuel": budget or tr.AtMost(40, usage={"a": 1}, per="day", hard=True, carry=5),
    }
    variables, cost = {"a": (0, 10), "b": (1, 10)}, tr.Cost("price_{variable}", quadratic)
    return tr.Problem(
        "allocate", variables=variables, cost=cost, constraints=constraints, known="before", **keys
    )


def rows(table):
    return [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]


@pytest.mark.parametrize("quadratic", [0, 0.3])
def test_hindsight_and_the_policy_obey_limits_in_every_round(quadratic):
    table = hours()
    result = tr.backtest(problem(quadratic, data={"time": "at"}), table)
    plan, work, fuel = cp.Variable((HOURS, 2)), cp.Variable(HOURS + 1), cp.Variable(5)
    days = [cp.sum(plan[:24, 0]), cp.sum(plan[24:48, 0]), 0, cp.sum(plan[48:, 0])]
    limits = [plan >= np.array([[0, 1]]), plan <= 10, work[0] == 0, work >= -8, work <= 2, work[-1] >= 0]
    limits += [
        work[1:] <= work[:-1] + cp.sum(plan, axis=1) - table["demand"],
        fuel[0] == 0,
        fuel >= 0,
        fuel <= 5,
    ]
    limits += [fuel[day + 1] <= fuel[day] + 40 - used for day, used in enumerate(days)]
    cost = table["price_a"] @ plan[:, 0] + table["price_b"] @ plan[:, 1] + quadratic * cp.sum_squares(plan)
    assert result.hindsight == pytest.approx(
        cp.Problem(cp.Minimize(cost), limits).solve(cp.CLARABEL), rel=1e-6
    )

    played, balance = result.decisions.to_numpy()[:, 1:], 0.0
    for done, demand in zip(played.sum(axis=1), table["demand"], strict=True):
        balance = min(balance + done - demand, 2)
        assert balance >= -8 - 1e-11
    assert result.constraints["demand"].balance == pytest.approx(balance)
    assert (played[:, 0].reshape(3, 24).sum(axis=1) <= np.array([40, 45, 45]) + 1e-11).all()
    planner = tr.Allocator.from_problem(problem(quadratic))
    live = [list(planner.decide(row, time=row["at"]).allocation.values()) for row in rows(table)]
    assert np.array(live) == pytest.approx(played)


def test_an_impossible_backlog_is_blamed():
    table = hours()
    table["demand"][5] = 40
    result = tr.backtest(problem(data={"time": "at"}), table)
    assert (result.hindsight, result.infeasible) == (None, ["demand"])
    assert result.constraints["demand"].breaches >= 1


@pytest.mark.parametrize("per", ["run", "day"])
def test_a_whole_allowance_is_shared_evenly(per):
    spend = tr.AtMost(48, usage=1, per=per)
    keys = {
        "variables": {"a": (0, 10)},
        "cost": tr.Cost(-1),
        "constraints": {"spend": spend},
        "known": "before",
    }
    table = {"at": hours()["at"][:48]}
    result = tr.backtest(tr.Problem("allocate", horizon=48, data={"time": "at"}, **keys), table)
    total = 48 if per == "run" else 96
    assert result.hindsight == pytest.approx(-total)
    assert result.yardsticks["resolve_this_round"].objective == pytest.approx(-total)
    # The first round knows only the horizon, so a day's shares are 1, then 47/23, and next day 2.
    path_length = 0 if per == "run" else (47 / 23 - 1) + (47 / 23 - 2)
    assert result.measures.path_length == pytest.approx(path_length, abs=1e-6)


@pytest.mark.parametrize("kinds", [("at_least",), ("at_most", "at_least")])
def test_measures(kinds):
    case = random_case(3, rounds=20, variables=3, kinds=kinds, noise=0.02)
    result = tr.backtest(
        case.problem(), {name: [row[name] for row in case.rows()] for name in case.rows()[0]}
    )
    measures, played = result.measures, result.decisions.to_numpy()[:, 1:]
    excess = np.array([case.excess(t, point) for t, point in enumerate(played)])
    queues = np.array(list(itertools.accumulate(excess, lambda q, g: np.maximum(q + g, 0), initial=0))[1:])
    expected = [
        excess.sum(axis=0),
        np.maximum(excess, 0).sum(axis=0),
        queues.max(axis=0),
        queues.mean(axis=0),
    ]
    found = [list(vars(account).values()) for account in measures.constraints.values()]
    assert pytest.approx(np.array(expected)) == np.array(found).T
    corners = np.array(list(itertools.product(*zip(case.lower, case.upper, strict=True))))
    changes = np.diff([[case.excess(t, corner) for corner in corners] for t in range(20)], axis=0)
    variation = np.linalg.norm(changes, axis=2).max(axis=1).sum()
    assert measures.constraint_variation_is_exact == (len(kinds) == 1)
    assert variation - 1e-9 <= measures.constraint_variation <= variation * len(kinds) ** 0.5 + 1e-9
    assert measures.regret == pytest.approx(result.objective - case.optimum(range(20))[0], abs=1e-5)
    if len(kinds) == 1:
        costs, optima = zip(*(case.optimum([t]) for t in range(20)), strict=True)
        assert measures.dynamic_regret == pytest.approx(result.objective - sum(costs), abs=1e-5)
        steps = np.linalg.norm(np.diff(np.vstack(optima), axis=0), axis=1)
        assert measures.path_length == pytest.approx(steps.sum(), abs=1e-3)


@pytest.mark.parametrize(("policy", "known"), [("auto", "after"), ("auto", "before"), ("vqb", "after")])
def test_a_resumed_run_equals_a_straight_one(tmp_path, policy, known):
    case, path = random_case(1, rounds=30), tmp_path / "state"
    straight, finished = case.play(policy=policy, known=known)
    planner = tr.Allocator.from_problem(finished.problem)
    for row, expected in zip(case.rows(), straight, strict=True):
        opened = planner.decide() if known == "after" else None
        planner.save(path)
        planner = tr.load(path)
        planner.configure(seed=1)
        assert opened is None or planner.decide() == opened
        assert (play_round(planner, row) == expected).all()
    assert planner.accounts == finished.accounts

    saved = read(path)
    path.write_bytes(encode(saved._replace(arrays={**saved.arrays, "total_cost": np.full(2, np.nan)})))
    with pytest.raises(tr.InputError, match="damaged"):
        tr.load(path)


def test_changes_and_explanations(tmp_path):
    planner, row = tr.Allocator.from_problem(problem()), {"price_a": 3, "price_b": 4, "demand": 15}
    idle = tr.Allocator.from_problem(problem(policy={"name": "vqb", "start": {"a": 0, "b": 1}}))
    assert idle.decide(row, time="2026-03-02T09:00", explain=True).explanation.moved_by == ("demand",)
    decision = planner.decide(row, time="2026-03-02T09:00", explain=True)
    assert decision.explanation.moved_by == ()
    assert decision.explanation.marginal_cost == {"a": 3, "b": 4}
    reasons = planner.decide(row, time="2026-03-02T10:00", explain=True).explanation
    work, fuel = reasons.prices.values()
    assert reasons.priced_usage == pytest.approx({"a": fuel - work, "b": -work})

    planner.correct("fuel", 2, reason="meter")
    used = planner.accounts["fuel"].used
    planner.set_limit("fuel", 1)
    planner.save(tmp_path / "state")
    planner = tr.load(tmp_path / "state")
    assert planner.accounts["fuel"].balance == pytest.approx(1 - used)
    assert (planner.accounts["fuel"].breaches, planner.corrections[0].reason) == (1, "meter")
    assert planner.decide(row | {"demand": 3}, time="2026-03-02T11:00").allocation["a"] == 0
    with pytest.raises(tr.InputError, match=r"policy\.name cannot change"):
        planner.configure(policy="vqb")


def test_new_bounds_hold_at_once():
    planner = tr.Allocator({"a": (0, 10)}, cost=tr.Cost(-1))
    planner.learn(planner.decide().id)
    planner.configure(variables={"b": (1, 2), "a": (0, 3)})
    assert planner.decide().allocation["a"] == 3


def test_datacentres_with_a_deadline(shared):
    result = tr.backtest(shared / "problems" / "datacentres-deadline.toml")
    assert result.hindsight == pytest.approx(2_851_904, abs=1)
    # The figure depends a little on what is played in the 771 hours that are impossible alone.
    assert result.yardsticks["resolve_this_round"].objective == pytest.approx(4_187_849, rel=1e-4)
    assert result.constraints["demand"].worst_shortfall == 0
    assert result.objective < result.yardsticks["mpc"].objective < 1.064 * result.hindsight
