import sys

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tightrope as tr
from tightrope.persistence.parts import history_of


def bowl(centre):
    return lambda x: (((x - centre) ** 2).sum(), 2 * (x - centre))


def with_functions(**keys):
    limits = {"size": tr.AtMost(1.0, usage="size")}
    return tr.Allocator(
        tr.Box([-2, -2], [2, 2]), cost="loss", constraints=limits, functions=["loss", "size"], **keys
    )


def history(allocator):
    return {name: array.tobytes() for name, array in history_of(allocator._engine.state).arrays.items()}


@pytest.mark.parametrize("policy", ["auto", {"name": "vqb", "alpha": 10, "gamma": 0.5}])
def test_functions_reach_the_constrained_optimum_and_are_charged_their_true_values(policy):
    planner, used = with_functions(horizon=1500, policy=policy), 0.0
    for _ in range(1500):
        decision = planner.decide()
        planner.learn(decision.id, {"loss": bowl(np.array([3.0, 4.0])), "size": bowl(0.0)})
        used += (decision.allocation**2).sum()
    assert_allclose(decision.allocation, [0.6, 0.8], atol=0.03)
    assert planner.accounts["size"].used == pytest.approx(used)
    assert used < 1.01 * 1500


@pytest.mark.parametrize(
    ("loss", "error", "message"),
    [
        (lambda x: (1.0, [np.nan, 0.0]), tr.InputError, "gradient of loss"),
        (lambda x: (1.0, np.zeros(3)), tr.InputError, "list of 2 numbers"),
        (lambda x: (np.inf, x), tr.InputError, "value of the function 'loss'"),
        (lambda x: 1.0, tr.InputError, r"must return \(value, gradient\)"),
        ([1.0, 2.0], tr.InputError, "must be a function"),
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_bad_function_changes_nothing(loss, error, message):
    planner = with_functions()
    decision, before = planner.decide(), history(planner)
    with pytest.raises(error, match=message):
        planner.learn(decision.id, {"loss": loss, "size": bowl(0.0)})
    assert history(planner) == before
    assert planner.decide().id == decision.id


def test_an_allocator_with_functions_resumes_as_if_it_had_not_stopped(tmp_path):
    straight, resumed = with_functions(), with_functions()
    for t in range(20):
        resumed.save(tmp_path / "state")
        resumed = tr.load(tmp_path / "state")
        assert_array_equal(straight.decide().allocation, resumed.decide().allocation)
        for planner in (straight, resumed):
            planner.learn(planner.decide().id, {"loss": bowl(np.sin(t)), "size": bowl(0.0)})


def serving():
    load = cp.Variable(3, nonneg=True, name="load")
    price, demand = cp.Parameter(3, nonneg=True, name="price"), cp.Parameter(name="demand")
    served, smooth = cp.sum(load) >= demand, cp.sum_squares(load) <= 14
    program = cp.Problem(cp.Minimize(price @ load**2), [served, smooth, cp.norm(load) <= 6])
    return program, {"served": served, "smooth": smooth}


def rows(count):
    random = np.random.default_rng(0)
    return [
        {"price": [1, 2, 4] * random.uniform(0.8, 1.2, 3), "demand": random.uniform(5, 7)}
        for _ in range(count)
    ]


@pytest.mark.parametrize("known", ["after", "before"])
def test_a_cvxpy_problem_comes_close_to_its_hindsight_optimum(known):
    table = rows(300)
    planner, plan = tr.Allocator.from_cvxpy(*serving(), known=known, horizon=300), []
    for row in table:
        decision = planner.decide(row if known == "before" else None)
        if known == "after":
            planner.learn(decision.id, row)
        plan.append(decision.allocation["load"])
    prices, demand, plan = (
        np.array([row["price"] for row in table]),
        sum(row["demand"] for row in table),
        np.array(plan),
    )
    best = cp.Variable((300, 3), nonneg=True)
    limits = [cp.sum(best) >= demand, cp.sum_squares(best) <= 14 * 300]
    optimum = cp.Problem(cp.Minimize(cp.sum(cp.multiply(prices, best**2))), limits).solve(cp.CLARABEL)
    assert (prices * plan**2).sum() < 1.06 * optimum
    assert planner.accounts["served"].used == pytest.approx(plan.sum())
    assert planner.accounts["served"].shortfall < (0.01 if known == "before" else 0.02) * demand
    assert planner.accounts["smooth"].shortfall < 0.02 * 14 * 300
    assert np.linalg.norm(plan, axis=1).max() < 6 + 1e-6


def test_vqb_takes_the_same_steps_through_cvxpy_as_compiled():
    x, price = cp.Variable(3, bounds=[0, 4], name="x"), cp.Parameter(3, name="price")
    each, total = x[:2] <= np.array([1.0, 1.5]), cp.sum_squares(x) <= 3
    policy = {"name": "vqb", "alpha": 2.0, "gamma": 0.7}
    solved = tr.Allocator.from_cvxpy(
        cp.Problem(cp.Maximize(price @ x)), {"each": each, "total": total}, policy=policy
    )
    limits = {
        "each": tr.AtMost([1.0, 1.5], usage=np.eye(3)[:2]),
        "total": tr.AtMost(3, terms={"quadratic": 1}),
    }
    compiled = tr.Allocator(tr.Box([0] * 3, [4] * 3), cost="cost", constraints=limits, policy=policy)
    for row in rows(12):
        assert_allclose(solved.decide().allocation["x"], compiled.decide().allocation, atol=2e-4)
        solved.learn(solved.decide().id, row)
        compiled.learn(compiled.decide().id, {"cost": -row["price"]})
    assert list(solved.accounts) == list(compiled.accounts)
    assert set(solved.decide(explain=True).explanation.marginal_cost) == {"x"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"price": [1, 2, 3]}, "no parameter 'demand'"),
        ({"price": [1, 2], "demand": 1}, "'price' cannot be"),
        ({"price": [1, -2, 3], "demand": 1}, "nonnegative"),
        ({"price": [1, 2, 3], "demand": np.nan}, "must be finite"),
    ],
)
def test_a_bad_parameter_changes_nothing(row, message):
    planner = tr.Allocator.from_cvxpy(*serving())
    decision, before = planner.decide(), history(planner)
    with pytest.raises(tr.InputError, match=message):
        planner.learn(decision.id, row)
    assert history(planner) == before


def test_what_cvxpy_cannot_promise_is_refused_by_name():
    x, top = cp.Variable(name="x"), cp.Parameter(name="top", value=1.0)
    box = [x >= 0, x <= 1]
    for program, message in [
        (cp.Problem(cp.Minimize(x + cp.sqrt(x**2 + 1)), box), r"not convex.*x.*2.*1"),
        (cp.Problem(cp.Minimize(x), [*box, x**2 >= 0.5]), r"not convex.*0\.5 <="),
        (cp.Problem(cp.Minimize(x), box[:1]), "'x' has no upper bound"),
        (cp.Problem(cp.Minimize(x), [x >= 2, x <= 1]), "no allocation meets"),
        (cp.Problem(cp.Minimize(x), [x >= 0, x <= top]), "'top'.*comes after the decision"),
    ]:
        with pytest.raises(tr.InputError, match=message):
            tr.Allocator.from_cvxpy(program, {})


def test_without_cvxpy_the_extra_is_named(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("tightrope.integrations.cvxpy.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(tr.InputError, match="cvxpy extra"):
        tr.Allocator.from_cvxpy(None, {})


def test_functions_keep_a_budget_for_the_run_and_an_overdraft():
    random, planner = (
        np.random.default_rng(0),
        tr.Allocator(
            tr.Box(0, [10, 10]),
            cost="bill",
            constraints={
                "demand": tr.AtLeast("demand", usage=1, overdraft=40),
                "carbon": tr.AtMost(12_000, usage="carbon", per="run"),
            },
            functions=["bill", "carbon"],
            horizon=800,
        ),
    )
    for hour in range(800):
        prices, rates = np.array([1, 2]) * random.uniform(0.5, 1.5, 2), np.array([3.0, 1.0])
        row = {"bill": lambda x, p=prices: (p @ x, p), "carbon": lambda x, r=rates: (r @ x, r)}
        planner.learn(planner.decide().id, row | {"demand": 8 + 3 * np.sin(hour / 20)})
    assert planner.accounts["carbon"].used == pytest.approx(12_000, rel=0.02)
    assert planner.accounts["demand"].worst_shortfall < 20
