"""The constraints that hold in every round do, whatever the policy and whatever the solver answers."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tightrope as tr

POLICIES = ["auto", "vqb", {"name": "vqb", "alpha": 2.0, "gamma": 0.7}]


def moving(policy, as_bounds=False):
    low, top = cp.Parameter(name="low", value=0.0), cp.Parameter(name="top", value=5.0)
    x, price = cp.Variable(name="x", bounds=[low, top] if as_bounds else None), cp.Parameter(name="price")
    program = cp.Problem(cp.Minimize(price * x), [] if as_bounds else [x >= low, x <= top])
    return tr.Allocator.from_cvxpy(program, {"served": x >= 3}, known="before", policy=policy)


def fixed(**keys):
    x, price = cp.Variable(2, nonneg=True, name="x"), cp.Parameter(2, name="price")
    program = cp.Problem(cp.Minimize(price @ x), [cp.norm(x) <= 4])
    return tr.Allocator.from_cvxpy(program, {"served": cp.sum(x) >= 3}, **keys)


def play(planner, row):
    if planner.problem.known == "before":
        return planner.decide(row).allocation["x"]
    decision = planner.decide()
    planner.learn(decision.id, row)
    return decision.allocation["x"]


@pytest.mark.parametrize("as_bounds", [False, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_each_allocation_is_in_its_own_rounds_domain_and_an_empty_one_changes_nothing(policy, as_bounds):
    planner, twin, random = moving(policy, as_bounds), moving(policy, as_bounds), np.random.default_rng(0)
    for low in random.uniform(-10, 10, 12):
        with pytest.raises(tr.InputError, match="infeasible"):
            planner.decide({"low": 2, "top": 1, "price": 9})
        row = {"low": low, "top": low + 1, "price": random.normal()}
        assert low - 1e-6 <= (played := play(planner, row)) <= low + 1 + 1e-6
        assert played == pytest.approx(play(twin, row), abs=1e-6)
    assert planner.rounds == 12
    assert planner.accounts["served"].used == pytest.approx(twin.accounts["served"].used)


def test_vqb_uses_the_room_that_only_every_other_round_has():
    planner = moving({"name": "vqb", "alpha": 0.5, "gamma": 0.7})
    for hour in range(80):
        planner.decide({"low": 0, "top": 10 if hour % 2 else 1, "price": 1})
    assert planner.accounts["served"].shortfall < 0.1 * 3 * 80


def test_on_a_moving_domain_vqb_follows_the_published_rule_over_that_rounds_set():
    planner, random = moving(POLICIES[2]), np.random.default_rng(1)
    target, queue, last = 2.5, 0.0, None
    for low in random.uniform(0, 4, 15):
        x, price = np.clip(target, low, low + 2), random.normal()
        assert play(planner, {"low": low, "top": low + 2, "price": price}) == pytest.approx(x, abs=1e-4)
        arrival = 0.0 if last is None else 0.7 * (3 - x)
        queue, last = max(queue + arrival, -arrival), x
        target = x - (price - 0.7 * (queue + arrival)) / (2 * 2.0)


@pytest.mark.parametrize("status", [cp.INFEASIBLE, cp.UNBOUNDED_INACCURATE, cp.USER_LIMIT, cp.SOLVER_ERROR])
@pytest.mark.parametrize("known", ["before", "after"])
@pytest.mark.parametrize("policy", POLICIES[:2])
def test_a_round_that_no_solver_solves_is_refused_and_leaves_no_trace(policy, known, status, monkeypatch):
    def fail(problem, *_):
        if status == cp.SOLVER_ERROR:
            raise cp.SolverError
        problem._status = status

    planner, twin = (fixed(policy=policy, known=known) for _ in range(2))
    for price in ([1, 2], [2, 1], [1, 3]):
        with monkeypatch.context() as patch:
            patch.setattr(cp.Problem, "solve", fail)
            with pytest.raises(tr.InputError, match=status):
                play(planner, {"price": [50, -50]})
        assert_allclose(play(planner, {"price": price}), play(twin, {"price": price}), atol=1e-9)
    assert (planner.rounds, planner.accounts) == (3, twin.accounts)


@pytest.mark.parametrize("known", ["before", "after"])
@pytest.mark.parametrize("policy", POLICIES[:2])
def test_an_inaccurate_solution_outside_the_domain_is_never_played(policy, known, monkeypatch):
    planner, solve = fixed(policy=policy, known=known), cp.Problem.solve

    def sloppy(problem, *arguments):
        solve(problem, *arguments)
        if problem is not planner._steps._projection:
            problem._status = cp.OPTIMAL_INACCURATE
            planner._program.move_to(np.array([3.5, 3.5]))

    monkeypatch.setattr(cp.Problem, "solve", sloppy)
    assert max(np.linalg.norm(play(planner, {"price": [-1, -1]})) for _ in range(3)) == pytest.approx(4)


@pytest.mark.parametrize("name", ["auto", "vqb"])
def test_a_start_inside_the_box_but_outside_the_domain_is_refused(name):
    with pytest.raises(tr.InputError, match=r"policy\.start breaks a constraint"):
        fixed(policy={"name": name, "start": 3.5})


def test_a_parameter_in_a_variables_bounds_must_be_known_before():
    x = cp.Variable(name="x", bounds=[0, cp.Parameter(name="top", value=1.0)])
    with pytest.raises(tr.InputError, match=r"'top'.*comes after the decision"):
        tr.Allocator.from_cvxpy(cp.Problem(cp.Minimize(x)), {})


@pytest.mark.parametrize("policy", POLICIES[:2])
def test_cones_and_matrices_can_be_the_domain(policy):
    x, y = cp.Variable(2, name="x"), cp.Variable((2, 2), PSD=True, name="y")
    rules = [cp.SOC(cp.Constant(2.0), x), cp.trace(y) <= 1, y << np.eye(2)]
    program = cp.Problem(cp.Minimize(cp.sum(x) - y[0, 1]), rules)
    planner = tr.Allocator.from_cvxpy(program, {}, known="before", policy=policy)
    for _ in range(4):
        allocation = planner.decide().allocation
        assert np.linalg.norm(allocation["x"]) <= 2 + 1e-6
        assert np.linalg.eigvalsh(allocation["y"]).min() >= -1e-6
