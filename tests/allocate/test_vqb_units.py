"""VQB on data that is not near 1: rescaling, the warning, and the Slater margin."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tightrope as tr
from tests.allocate.cases import play_round, random_case
from tightrope.backtesting.allocate.slater import slater
from tightrope.backtesting.api import prepare


@pytest.mark.parametrize("schedule", [1, 3])
def test_rescaling_is_the_published_rule_on_rescaled_data(schedule):
    case = random_case(7, rounds=40, noise=0.1)
    widths = case.upper - case.lower
    cost = np.linalg.norm(case.gradient(0, (case.lower + case.upper) / 2) * widths)
    limits = np.linalg.norm(case.usage[0] * widths, axis=1)
    rescaled = replace(
        case,
        lower=case.lower / widths,
        upper=case.upper / widths,
        linear=case.linear * widths / cost,
        quadratic=case.quadratic * widths**2 / cost,
        usage=case.usage * widths / limits[:, None],
        allowances=case.allowances / limits,
    )
    policy = {"name": "vqb", "schedule": schedule}
    expected, _ = rescaled.play(horizon=40, policy=policy)
    assert_allclose(case.play(horizon=40, policy=policy | {"rescale": True})[0] / widths, expected, atol=1e-5)


def dear(rescale):
    demand = {"demand": tr.AtLeast("demand", usage=1)}
    policy = {"name": "vqb", "rescale": rescale}
    return tr.Problem(
        "allocate", variables={"x": (0, 10)}, cost="price", constraints=demand, horizon=300, policy=policy
    )


@pytest.mark.parametrize("rescale", [False, True])
def test_a_run_that_is_starved_by_its_units_says_so(rescale, caplog):
    table = {"price": np.full(300, 1e6), "demand": np.full(300, 4.0)}
    result = prepare(dear(rescale), table).play(dear(rescale), yardsticks=False)
    assert (result.constraints["demand"].used > 0.98 * 1200) == rescale
    assert any("starved by its units: demand is behind by 100%" in note for note in result.notes) != rescale
    planner = tr.Allocator.from_problem(dear(rescale))
    for _ in range(600):
        play_round(planner, {"price": 1e6, "demand": 4})
    assert caplog.text.count("policy.rescale = true") == (not rescale)


def test_a_demand_that_cannot_be_met_is_not_blamed_on_units():
    table = {"price": np.ones(300), "demand": np.full(300, 40.0)}
    assert prepare(dear(False), table).play(dear(False), yardsticks=False).notes == []


@pytest.mark.parametrize("seed", range(3))
def test_the_slater_margin_is_the_one_that_cvxpy_finds(seed):
    case = random_case(seed, rounds=30, kinds=("at_most", "at_least"), noise=0.05)
    model, table = case.model_and_table()
    point, room, units = cp.Variable(5), cp.Variable(), np.array([1.0, 3.0])
    limits = [
        case.jacobian(t) @ point - case.signs * case.allowances[t] + room * units <= 0 for t in range(30)
    ]
    best = cp.Problem(cp.Maximize(room), [*limits, point >= case.lower, point <= case.upper]).solve(cp.HIGHS)
    assert slater(model, table, np.arange(30), units).margin == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize(
    ("swing", "words"), [(1, "6 and 1: the condition holds"), (5, "2 and 5: the condition fails")]
)
def test_a_backtest_says_whether_the_slater_condition_holds(swing, words):
    table = {"price": np.ones(20), "demand": 3 + swing * (np.arange(20) % 2)}
    assert any(words in note for note in tr.backtest(dear(False), table).notes)
