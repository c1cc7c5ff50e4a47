"""Bad input gets one clear error, and changes no state."""

import math
from contextlib import contextmanager

import numpy as np
import pytest

import tightrope as tr
from tests.dispatch import cases
from tightrope.jit.state import history

ROW = cases.rows(cases.jobs(1))[0] | {"group": "never met"}


@pytest.fixture(params=cases.POLICIES, ids=cases.policy_name)
def dispatcher(request):
    problem = cases.problem(context=cases.CONTEXT, constraints=cases.spend("income"), policy=request.param)
    return cases.live(problem, cases.jobs(20))[0]


def snapshot(dispatcher):
    return {name: array.tobytes() for name, array, _ in history(dispatcher._engine.state)}


@contextmanager
def refused(dispatcher, message):
    before = snapshot(dispatcher)
    with pytest.raises(tr.InputError, match=message):
        yield
    assert snapshot(dispatcher) == before


def test_a_snapshot_sees_good_input(dispatcher):
    first = snapshot(dispatcher)
    decision = dispatcher.decide(ROW)
    second = snapshot(dispatcher)
    dispatcher.learn(decision.id, 1)
    assert first != second != snapshot(dispatcher)


@pytest.mark.parametrize("column", ["x", "group", "usage_b", "income"])
def test_a_missing_column(dispatcher, column):
    with refused(dispatcher, rf"\b{column}\b"):
        dispatcher.decide({name: value for name, value in ROW.items() if name != column})


@pytest.mark.parametrize("value", ["many", math.inf, -math.inf, [1, 2]])
@pytest.mark.parametrize("column", ["x", "usage_b", "income"])
def test_a_cell_that_is_no_number(dispatcher, column, value):
    with refused(dispatcher, rf"\b{column}\b"):
        dispatcher.decide(ROW | {column: value})


@pytest.mark.parametrize("value", [math.nan, None])
@pytest.mark.parametrize("column", ["usage_b", "income"])
def test_an_empty_usage_or_allowance(dispatcher, column, value):
    with refused(dispatcher, column):
        dispatcher.decide(ROW | {column: value})


@pytest.mark.parametrize("row", [np.array([1, np.inf]), np.zeros(3), np.zeros((2, 2)), ["a", "b"], None])
def test_a_bad_array_row(row):
    dispatcher = tr.Dispatcher(cases.ACTIONS, context=2)
    with refused(dispatcher, "context"):
        dispatcher.decide(row)


@pytest.mark.parametrize(
    ("feedback", "message"),
    [
        ({"reward": math.nan}, "reward"),
        ({"reward": math.inf}, "reward"),
        ({"reward": "good"}, "reward"),
        ({"cost": 1.0}, "reward="),
        ({"reward": 1.0, "usage": {"spent": 1}}, "spent"),
        ({"reward": 1.0, "usage": {"spend": 1}}, "late"),
    ],
)
def test_bad_feedback_leaves_the_decision_open(dispatcher, feedback, message):
    decision = dispatcher.decide(ROW)
    with refused(dispatcher, message):
        dispatcher.learn(decision.id, **feedback)
    dispatcher.learn(decision.id, 1.0)
    assert dispatcher.pending == 0


@pytest.mark.parametrize("usage", [math.nan, math.inf, "dear"])
def test_a_late_usage_that_is_no_number(usage):
    dispatcher = tr.Dispatcher(cases.ACTIONS, constraints={"spend": tr.AtMost(1, late=True, hold=1)})
    decision = dispatcher.decide()
    with refused(dispatcher, "usage.spend"):
        dispatcher.learn(decision.id, 1.0, usage={"spend": usage})


@pytest.mark.parametrize("id", ["", "nonsense", None, 7, "0" * 12 + "-99", "f" * 12 + "-" + "9" * 30])
def test_an_unknown_id(dispatcher, id):
    dispatcher.decide(ROW)
    with refused(dispatcher, "decision"):
        dispatcher.learn(id, 1.0)


def test_a_repeated_id_is_refused_even_once_its_place_is_reused(dispatcher):
    decision = cases.play(dispatcher, ROW)
    for _ in range(40):
        with refused(dispatcher, "not pending"):
            dispatcher.learn(decision.id, 1.0)
        dispatcher.decide(ROW)


def test_an_id_from_another_dispatcher():
    one, other = tr.Dispatcher(cases.ACTIONS), tr.Dispatcher(cases.ACTIONS)
    one.decide()
    with refused(one, "not pending"):
        one.learn(other.decide().id, 1.0)


def test_feedback_on_a_declined_job():
    dispatcher = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(1, late=True, hold=5, hard=True)})
    decision = dispatcher.decide()
    dispatcher.learn(decision.id, 1.0)
    dispatcher.learn_many([decision.id], [1.0], usage={"spend": [None]})
    dispatcher.cancel(decision.id)
    assert (dispatcher.accounts["spend"].balance, dispatcher.pending) == (1, 0)
    with refused(dispatcher, "declined"):
        dispatcher.learn(decision.id, 1.0, usage={"spend": 1})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"constraints": {"spend": {"at_most": 1, "usage": {"zebra": 1}}}}, "zebra"),
        ({"constraints": {"share": {"at_least": 0.4, "usage": 1, "each": True}}}, "share"),
        ({"constraints": {"share": {"at_least": 0.1, "usage": 1, "hard": True}}}, "hard"),
        ({"policy": cases.PUBLISHED | {"reward_min": 2, "reward_max": 1}}, "reward_min"),
        ({"policy": cases.PUBLISHED | {"radios": 1}}, "radius"),
        ({"policy": {"explore": 0.5}}, "explore"),
        ({"policy": "atuo"}, "auto"),
    ],
)
def test_a_bad_problem(keys, message):
    with pytest.raises(tr.InputError, match=message):
        tr.Dispatcher(cases.ACTIONS, **keys)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: {name: values[:0] for name, values in table.items()}, "no rows|empty"),
        (lambda table: {name: table[name] for name in table if name != "reward_b"}, "reward_b"),
        (lambda table: table | {"usage_a": ["1", "many", "2"]}, "usage_a"),
        (lambda table: table | {"usage_a": [1, math.nan, 2.0]}, "usage_a"),
        (lambda table: table | {"reward_a": [1.0, math.inf, 2.0]}, "reward_a"),
    ],
)
def test_a_bad_table(spoil, message):
    with pytest.raises(tr.InputError, match=message):
        tr.backtest(cases.problem(constraints=cases.spend()), spoil(cases.jobs(3)))
