import json

import numpy as np
import pytest

import tightrope as tr
from tests.dispatch import cases


def twenty_seeds(path):
    results = cases.over_seeds(tr.Problem.from_file(path))
    return results, np.mean([result.objective / result.rounds for result in results])


def test_two_language_models(shared):
    results, reward = twenty_seeds(shared / "problems" / "llm-two-models.toml")
    assert reward >= 0.752
    assert all(result.constraints["spend"].worst_shortfall == 0 for result in results)


def test_crowd_workers(shared):
    results, reward = twenty_seeds(shared / "problems" / "crowd-workers.toml")
    assert reward >= 0.80
    for result in results:
        actions, share = np.array(cases.taken(result)), 0.1 * np.arange(1, result.rounds + 1)
        assert max((np.cumsum(actions == worker) - share).max() for worker in result.actions) <= 5


@pytest.mark.parametrize("data", [{}, {"shuffle": True}, {"rounds": 700}])
def test_the_totals_follow_from_the_decisions(data):
    table = cases.jobs(500)
    result = tr.backtest(cases.problem(constraints=cases.spend("income"), data=data), table)
    order, actions = result.decisions["row"].to_numpy(), cases.taken(result)
    rewards, usage = (
        np.array([table[f"{prefix}_{action}"][row] for row, action in zip(order, actions, strict=True)])
        for prefix in ("reward", "usage")
    )
    balances, account = np.cumsum(table["income"][order] - usage), result.constraints["spend"]
    assert result.decisions.columns == ["row", "action", "probability"]
    assert result.rounds == data.get("rounds", 500) == len(order)
    assert (order.tolist() == list(range(500))) == (not data)
    assert result.actions == {action: actions.count(action) for action in cases.ACTIONS}
    assert result.objective == pytest.approx(rewards.sum())
    assert account.used == pytest.approx(usage.sum())
    assert account.balance == pytest.approx(balances[-1])
    assert account.worst_shortfall == pytest.approx(max(0, -balances.min()))
    assert account.peak_backlog == pytest.approx((np.maximum.accumulate(balances).clip(0) - balances).max())
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["objective"] == result.objective


def test_the_yardsticks_of_a_problem_solved_by_hand():
    """Action b pays 1 on every other row, and may take a quarter of them."""
    x = np.arange(400) % 2.0
    problem = cases.problem(
        actions=["a", "b"],
        context={"x": "number"},
        reward={"a": 0.25, "b": "x_reward"},
        constraints={"share": tr.AtMost(0.25, usage={"b": 1})},
    )
    result = tr.backtest(problem, {"x": x, "x_reward": x})
    assert result.hindsight == pytest.approx(100 + 300 * 0.25)
    assert result.yardsticks["best_fixed_mix"].objective == pytest.approx(100 * 0.5 + 300 * 0.25)
    assert result.yardsticks["offline_model"].objective == pytest.approx(result.hindsight, rel=0.02)
    assert result.yardsticks["best_fixed_mix"].objective < result.objective <= result.hindsight
    assert result.infeasible == []


def test_limits_that_no_plan_can_meet_are_named():
    limits = cases.spend(0.2) | {"share": tr.AtLeast(0.8, usage={"c": 1}), "loose": tr.AtMost(2, usage=1)}
    result = tr.backtest(cases.problem(constraints=limits), cases.jobs(300))
    assert sorted(result.infeasible) == ["share", "spend"]
    assert result.hindsight is None
    assert result.constraints["share"].shortfall + result.constraints["spend"].shortfall > 0
