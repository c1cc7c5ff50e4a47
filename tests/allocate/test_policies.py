import json
from dataclasses import replace
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tightrope as tr
from tests.allocate import twins
from tests.allocate.cases import Case, play_round, random_case
from tests.allocate.planner_twin import planner_twin
from tightrope.allocate.building import new_policy
from tightrope.allocate.step.engine import Engine


def prices(allocator):
    return np.array([account.price for account in allocator.accounts.values()])


def test_vqb_reproduces_the_golden_trace(shared):
    trace = json.loads((shared / "maths" / "allocate-trace.json").read_text())
    lower, upper, weight, centre, usage, allowances = (
        np.array(trace[key]) for key in ("lower", "upper", "loss_weight", "loss_center", "A", "b")
    )
    case = Case(lower, upper, -2 * weight * centre, weight, usage, allowances, ("at_most", "at_most"))
    policy = {"name": "vqb", "alpha": trace["alpha"], "gamma": trace["gamma"], "start": trace["x1"]}
    allocator = tr.Allocator.from_problem(case.problem(policy=policy))
    for t, row in enumerate(case.rows()):
        assert_allclose(play_round(allocator, row), trace["x"][t], rtol=0, atol=1e-10)
        if t < len(trace["Q"]):
            assert_allclose(prices(allocator) / trace["gamma"][t + 1], trace["Q"][t], rtol=0, atol=1e-10)
    balances = [-account.balance for account in allocator.accounts.values()]
    assert_allclose(balances, trace["total_constraint"], rtol=0, atol=1e-10)


@pytest.mark.parametrize("known", ["after", "before"])
@pytest.mark.parametrize("horizon", [None, 40, 60])
def test_the_gradient_rule_matches_its_twin(known, horizon):
    case = random_case(1)
    case.linear[20] *= 1e4
    model, table = case.model_and_table(known=known, horizon=horizon)
    model.forecastable = False
    engine, path = Engine(model, new_policy(model)), np.zeros_like(case.linear)
    engine.replay(table, np.arange(len(table)), path)
    expected_path, expected_prices = twins.gradient_rule(case, horizon, known == "before")
    assert_allclose(path, expected_path, atol=1e-8)
    assert_allclose(engine.state.policy.prices, expected_prices, atol=1e-7)


@pytest.mark.parametrize("known", ["after", "before"])
@pytest.mark.parametrize("horizon", [None, 40, 60])
def test_auto_matches_its_twin(known, horizon):
    case = random_case(1)
    path, allocator = case.play(known=known, horizon=horizon, policy={"season": 0})
    expected_path, expected_prices = planner_twin(case, horizon, known == "before")
    assert_allclose(path, expected_path, atol=1e-6)
    assert_allclose(prices(allocator), expected_prices, atol=1e-5)


@cache
def case_with_optima():
    case = random_case(2, rounds=40, noise=1.0)
    optima = [found and found[1][0] for t in range(40) for found in [case.optimum([t])]]
    assert 3 < sum(point is None for point in optima) < 30
    return case, optima


@pytest.mark.parametrize("schedule", [1, 2, 3])
@pytest.mark.parametrize("horizon", [None, 25, 40])
def test_vqb_matches_its_twin(schedule, horizon):
    case, optima = case_with_optima()
    expected, beta = twins.vqb(case, schedule, horizon, optima)
    path, _ = case.play(horizon=horizon, policy={"name": "vqb", "schedule": schedule, "lipschitz": beta})
    assert_allclose(path, expected, atol=1e-11 if schedule == 3 else 1e-5)


def test_vqb_finds_the_lipschitz_constant_of_constant_usage():
    case = random_case(3, kinds=("at_most", "exactly"))
    case.usage[:] = case.usage[0]
    limits = {"c0": tr.AtMost("b0", usage=case.usage[0, 0]), "c1": tr.Exactly("b1", usage=case.usage[0, 1])}
    allocator = tr.Allocator.from_problem(case.problem(policy="vqb").replace(constraints=limits))
    path = [play_round(allocator, row) for row in case.rows()]
    assert_allclose(path, twins.vqb(case, 3, None, [])[0], atol=1e-11)


def test_vqb_bounds_an_unstated_lipschitz_constant_by_the_rows_seen():
    case = random_case(3, kinds=("at_least",))
    case.usage[0] *= 2  # With one account the bound is exact, and this makes the first row the largest.
    assert_allclose(case.play(policy="vqb")[0], twins.vqb(case, 3, None, [])[0], atol=1e-11)


def test_vqb_without_constraints_is_gradient_descent():
    case = random_case(4, kinds=())
    path, _ = case.play(horizon=60, policy={"name": "vqb", "start": case.lower})
    point = case.lower
    for t, played in enumerate(path):
        assert_allclose(played, point, atol=1e-12)
        point = np.clip(point - case.gradient(t, point) / (2 * 60**0.5), case.lower, case.upper)


@pytest.mark.parametrize("name", ["vqb", "auto"])
def test_each_primal_step_is_the_minimiser_that_cvxpy_finds(name):
    case = random_case(5, rounds=8, curved=0.5)
    keys = {"vqb": {"policy": {"name": "vqb", "alpha": 0.7, "gamma": 0.8}}, "auto": {"known": "before"}}
    allocator = tr.Allocator.from_problem(case.problem(**keys[name]))
    for t, row in enumerate(case.rows()):
        point, price = cp.Variable(5), prices(allocator)
        if name == "auto":
            response = allocator._engine.state.policy.response
            objective = response.pull / 2 @ (point - response.mean_allocation.copy()) ** 2
            objective += case.linear[t] @ point + case.quadratic[t] @ point**2
            chosen = play_round(allocator, row)
        else:
            played = play_round(allocator, row)
            chosen, price = allocator.decide().allocation, prices(allocator)
            objective = case.gradient(t, played) @ point + 0.7 * cp.sum_squares(point - played)
        objective += price @ case.jacobian(t) @ point
        program = cp.Problem(cp.Minimize(objective), [point >= case.lower, point <= case.upper])
        program.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12)
        assert_allclose(chosen, point.value, atol=1e-6)


@pytest.mark.parametrize("known", ["after", "before"])
@pytest.mark.parametrize("policy", ["auto", "vqb", {"name": "vqb", "schedule": 1}])
def test_single_calls_and_the_fused_replay_are_identical(known, policy):
    case = random_case(6, rounds=300, variables=21, curved=0.5)
    path, allocator = case.play(known=known, policy=policy)
    model, table = case.model_and_table(known=known, policy=policy)
    engine, fused = Engine(model, new_policy(model)), np.zeros_like(path)
    for part in (slice(0, 1), slice(1, 300)):
        engine.replay(table, np.arange(300)[part], fused[part])
    assert_array_equal(fused, path)
    assert engine.statements() == allocator.accounts
    assert engine.total_cost == pytest.approx((case.linear * path + case.quadratic * path**2).sum())


def units(count):
    return st.lists(st.sampled_from([1e-3, 1.0, 1e3]), min_size=count, max_size=count).map(np.array)


@given(st.integers(0, 99), st.sampled_from(["after", "before"]), units(1), units(5), units(3))
def test_auto_plays_the_same_in_any_units(seed, known, money, variable, account):
    case = random_case(seed, rounds=50)
    rescaled = replace(
        case,
        lower=case.lower * variable,
        upper=case.upper * variable,
        linear=case.linear * money / variable,
        quadratic=case.quadratic * money / variable**2,
        usage=case.usage * account[:, None] / variable,
        allowances=case.allowances * account,
    )
    path = case.play(known=known, horizon=50)[0]
    assert_allclose(rescaled.play(known=known, horizon=50)[0] / variable, path, atol=1e-6)


@pytest.mark.parametrize("known", ["after", "before"])
@pytest.mark.parametrize(("target", "price"), [(2.0, 6.0), (8.0, -6.0)])
def test_an_exact_target_is_met_at_a_signed_price(known, target, price):
    allocator = tr.Allocator(
        {"x": (0, 10)}, cost=tr.Cost(-10, 1), constraints={"level": tr.Exactly(target, usage=1)}, known=known
    )
    settled = np.array([play_round(allocator, {})["x"] for _ in range(3000)][500:])
    assert settled.mean() == pytest.approx(target, abs=0.05)
    assert abs(np.diff(settled)).max() < 0.01, "a problem that never changes must not bring bursts"
    assert allocator.accounts["level"].price == pytest.approx(price, abs=0.1)


@pytest.mark.parametrize("known", ["after", "before"])
def test_auto_meets_limits_with_no_cost_a_fixed_variable_and_an_idle_account(known):
    limits = {"demand": tr.AtLeast(8, usage=1), "idle": tr.AtMost(0, usage=0)}
    allocator = tr.Allocator({"free": (0, 10), "fixed": (1, 1)}, constraints=limits, known=known, horizon=500)
    path = [play_round(allocator, {}) for _ in range(500)]
    assert {allocation["fixed"] for allocation in path} == {1}
    assert allocator.accounts["demand"].shortfall < 0.005 * 4000
    assert allocator.accounts["idle"].price == 0
