from dataclasses import replace

import numpy as np
import pytest

from tests.allocate.cases import random_case
from tightrope.allocate.solvers.per_round_optimum import resolving_engine
from tightrope.backtesting.allocate.hindsight import hindsight

KINDS = [(), ("at_least",), ("at_most", "at_least", "exactly"), ("at_most", "at_least") * 4]


def solved(case, plays=None):
    model, table = case.model_and_table()
    return hindsight(model, table, np.ones(len(table), int) if plays is None else plays)


@pytest.mark.parametrize("curved", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("kinds", KINDS)
def test_each_rounds_own_optimum_matches_cvxpy(curved, kinds):
    case = random_case(len(kinds), rounds=9, variables=7, kinds=kinds, curved=curved, noise=1.0)
    model, table = case.model_and_table()
    engine, impossible = resolving_engine(model, 9), 0
    for t in range(9):
        engine.replay(table, np.array([t]), np.zeros((1, 7)))
        expected, point = case.optimum([t]), engine.state.policy.planned
        impossible += expected is None
        assert engine.state.policy.optima[0].impossible_rounds == impossible
        if expected:
            assert (case.linear[t] + case.quadratic[t] * point) @ point == pytest.approx(
                expected[0], abs=1e-7
            )
            assert point == pytest.approx(expected[1][0], abs=1e-4)


@pytest.mark.parametrize("curved", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("kinds", KINDS)
def test_hindsight_matches_cvxpy(curved, kinds):
    case = random_case(7, rounds=80, kinds=kinds, curved=curved)
    best = solved(case)
    assert best.cost == pytest.approx(case.optimum(np.arange(80))[0], rel=1e-6)
    assert best.gap < 1e-6 * abs(best.cost)


def test_hindsight_counts_a_row_as_often_as_it_was_played():
    case = random_case(8, rounds=20, noise=0.1)
    order = np.random.default_rng(0).integers(20, size=30)
    assert solved(case, np.bincount(order, minlength=20)).cost == pytest.approx(case.optimum(order)[0])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_hindsight_does_not_depend_on_units(unit):
    case = random_case(9)
    costs = {"linear": case.linear / unit, "quadratic": case.quadratic / unit}
    rescaled = replace(case, usage=case.usage * unit, allowances=case.allowances * unit, **costs)
    assert solved(rescaled).cost * unit == pytest.approx(solved(case).cost)


@pytest.mark.parametrize("curved", [0.0, 1.0])
def test_hindsight_is_exact_in_a_very_loose_box(curved):
    case = random_case(10, kinds=("at_least", "at_least"), curved=curved)
    case = replace(case, lower=np.zeros(5), upper=np.full(5, 1e3), linear=abs(case.linear) + 0.1)
    case = replace(case, usage=abs(case.usage), allowances=abs(case.allowances))
    loose = replace(case, upper=np.full(5, 1e6))
    assert solved(loose).cost == pytest.approx(case.optimum(np.arange(60))[0], rel=1e-5)


def test_only_the_limits_that_conflict_are_named():
    case = random_case(11, kinds=("at_most", "at_most", "at_least"))
    case.allowances[:, 0] += 100
    case.usage[:, 2], case.allowances[:, 2] = case.usage[:, 1], case.allowances[:, 1] + 0.01
    assert solved(case) == (None, 0.0, ["c1", "c2"])


@pytest.mark.parametrize("trouble", ["repeated limit", "only a corner fits", "fixed variable"])
def test_both_solvers_cope_with_degenerate_rounds(trouble):
    case = random_case(12, rounds=1, kinds=("exactly", "at_least", "exactly"), curved=0.5)
    if trouble == "repeated limit":
        case.usage[:, 2], case.allowances[:, 2] = case.usage[:, 0], case.allowances[:, 0]
    elif trouble == "only a corner fits":
        case.usage = abs(case.usage) + 0.1
        case.allowances = case.usage @ case.upper
    else:
        case.upper[0] = case.lower[0]
        case.allowances = case.usage @ (case.lower + case.upper) / 2
    model, table = case.model_and_table()
    engine = resolving_engine(model, 1)
    engine.replay(table, np.array([0]), np.zeros((1, 5)))
    point, expected = engine.state.policy.planned, pytest.approx(case.optimum([0])[0], abs=1e-6)
    assert engine.state.policy.optima[0].impossible_rounds == 0
    assert (case.linear[0] + case.quadratic[0] * point) @ point == expected
    assert solved(case).cost == expected
