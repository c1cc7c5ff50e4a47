"""Stocks, deadlines, penalties, whole numbers and moving bounds: the ledger, the promise and hindsight."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tightrope as tr
from tests.allocate import stock_cases as cases
from tests.allocate.stock_cases import STORE, TRADE, WORK, hours, play, problem, rows
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.outside import new_outside
from tightrope.backtesting.allocate import schedule
from tightrope.backtesting.allocate.hindsight import LowerBound
from tightrope.tables.reader import read_table

WHOLE = {"max": 3, "whole": True}
LOAD = {"at_least": "demand", "usage": 1, "carry": 0, "penalty": 9}
# A hard limit that never binds, so that every problem here is compiled as one kind of state.
SLACK = {"slack": {"at_most": 99, "usage": {"a": 1}, "carry": 0, "hard": True}}
STATED = {
    "capacity": problem(STORE, TRADE),
    "opening": problem(STORE | {"opening": 3}, TRADE),
    "decay": problem(STORE | {"decay": 0.05, "opening": 2}, TRADE),
    "decay and debt": problem(STORE | {"decay": 0.2, "overdraft": 2}, TRADE),
    "reservoir": problem({"at_most": "demand", "usage": 1, "capacity": 5, "hard": True}, TRADE),
    "due": problem(WORK, horizon=48),
    "due from a column": problem(WORK | {"due": "wait"}, horizon=48),
    "due with work ahead": problem(WORK | {"capacity": 4, "overdraft": 1}),
    "penalty": problem(LOAD | {"penalty": 5}, others=SLACK),
    "penalty with a store": problem(LOAD | {"carry": 3, "penalty": 4}, others=SLACK),
    "penalty when late": problem(LOAD | {"due": 2, "penalty": 4}, others=SLACK, horizon=48),
    "bounds": problem(WORK, a={"max": "most"}, b={"min": "least", "max": 2}).replace(
        constraints={"s": WORK | {"capacity": 20}}
    ),
    "whole": problem(WORK | {"capacity": 2}, a=WHOLE, b={"max": "most", "whole": True}),
    "whole with a penalty": problem(
        LOAD | {"usage": {"a": 0.7}}, {"linear": 1, "start_up": 2}, WHOLE, others=SLACK
    ),
    "start_up": problem(
        WORK | {"capacity": 3}, {"linear": "price_{variable}", "start_up": {"a": 4, "b": "most"}}
    ),
    "floor for a day": problem({"at_least": 30, "usage": 1, "per": "day", "hard": True}),
}


def hindsight(stated, table):
    model = Model(stated)
    read = read_table(table, model.row, stated)
    return schedule.hindsight_in_order(model, read.cells, np.arange(read.height), read.times)


@pytest.mark.parametrize("name", STATED)
def test_hindsight_agrees_with_cvxpy(name):
    table = hours(24 if name in ("whole", "decay and debt") else 48, low=-3.0)
    best = hindsight(STATED[name], table)
    assert not isinstance(best, LowerBound)
    assert best.cost == pytest.approx(cases.least_cost(STATED[name], table), rel=1e-6)


@pytest.mark.parametrize(
    ("term", "curves"),
    [
        ({"logarithmic": {"weight": -9}}, lambda plan: -9 * cp.sum(cp.log1p(plan))),
        (
            {"exponential": {}, "absolute": {"centre": 1}},
            lambda plan: cp.sum(cp.exp(plan) + cp.abs(plan - 1)),
        ),
        (
            {"quadratic": [[2, 1], [1, 2]]},
            lambda plan: cp.sum_squares(plan) + cp.sum_squares(plan @ np.ones(2)),
        ),
    ],
)
@pytest.mark.parametrize("limit", [WORK, {"at_most": 15, "usage": 1, "per": "day", "hard": True}])
def test_a_curved_cost_with_a_hard_limit_has_a_hindsight(term, curves, limit):
    stated, table = problem(limit, {"linear": "price_{variable}", **term}), hours(24, low=-3.0)
    expected = cases.least_cost(stated, table, curves, cp.CLARABEL)
    assert hindsight(stated, table).cost == pytest.approx(expected, rel=1e-5, abs=1e-4)


def test_whole_numbers_that_are_too_many_give_a_bound_that_says_so(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_WHOLE_NUMBERS", 0)
    table = hours(24)
    bound = hindsight(STATED["whole"], table)
    assert isinstance(bound, LowerBound)
    assert bound.cost < cases.least_cost(STATED["whole"], table)


@pytest.mark.parametrize("name", [name for name in STATED if name != "floor for a day"])
def test_the_books_and_the_cost_are_those_of_a_plain_ledger(name):
    stated, table = STATED[name], hours(48, seed=1)
    keys, (result, plan) = stated.to_keys(), play(stated, table)
    limit, account = keys["constraints"]["s"], result.constraints["s"]
    balances, short = cases.plain_ledger(limit, table, plan, stated.horizon)
    assert (account.balance, account.worst_shortfall) == pytest.approx((balances[-1], short.max()), abs=1e-9)
    rises = np.maximum(np.diff(plan, axis=0, prepend=0), 0)
    parts = [cases.by_variable(keys["cost"].get(part, 0), table) for part in ("linear", "start_up")]
    cost = (parts[0] * plan + parts[1] * rises).sum() + limit.get("penalty", 0) * short.sum()
    assert result.objective == pytest.approx(cost)
    assert result.measures.lost == ({"s": pytest.approx(short.sum())} if "penalty" in limit else {})
    lower, upper = cases.bounds(stated, table)
    assert ((lower <= plan) & (plan <= upper)).all()


def at_random(stated, table, seed, shares=None):
    """Play a policy that takes no notice of anything: the promise is the ledger's, under any policy."""
    model, random = Model(stated), np.random.default_rng(seed)

    def plan(current, given):
        share = random.choice(shares or [0.0, 0.0, 0.0, 1.0, random.random()], 2)
        given.allocation[:] = current.domain.lower + share * current.domain.widths

    read, engine = read_table(table, model.row, stated), Engine(model, new_outside(model, plan))
    played = np.zeros((read.height, 2))
    engine.replay(read.cells, np.arange(read.height), played, read.times)
    return engine.statements(), played


def draw_promise(seed):
    """A hard stock, and rows of which the first is the worst: the most demand, the least room and the least time."""
    random, table = np.random.default_rng(seed), hours(72, seed, low=-2.0)
    table["demand"][0], table["most"][0], table["wait"][0] = 3.0, 1.5, 0.0
    table["most"] = np.where(random.random(72) < 0.5, 1.5, table["most"])
    table["demand"] = np.where(random.random(72) < random.random(), 3.0, table["demand"])
    options = {
        "due": ["wait", 0, 1, 7, None],
        "overdraft": [0, 0, 2.5],
        "decay": [None, 0.1],
        "capacity": [0, 1, 6],
    }
    limit = WORK | {key: values[random.integers(len(values))] for key, values in options.items()}
    limit = {key: value for key, value in limit.items() if value is not None}
    is_whole = limit["capacity"] > 0 and random.random() < 0.5
    b = {"max": 2 if is_whole else random.choice([1.5, 1.6, 3]), "whole": is_whole}
    a = {"max": "most", "whole": is_whole and random.random() < 0.5}
    cost = {"linear": "price_{variable}", "start_up": random.choice([None, 3])}
    return problem(
        limit, {k: v for k, v in cost.items() if v}, a, b, horizon=random.choice([None, 60, 72])
    ), table


@pytest.mark.parametrize("seed", range(60))
def test_hard_stocks_and_deadlines_hold_while_rows_are_no_worse_than_those_seen(seed):
    stated, table = draw_promise(seed)
    result, own = play(stated, table)
    for accounts, plan in ((result.constraints, own), at_random(stated, table, seed)):
        _, short = cases.plain_ledger(stated.to_keys()["constraints"]["s"], table, plan, stated.horizon)
        assert short.max() < 1e-9
        assert (accounts["s"].breaches, accounts["s"].worst_shortfall) == (0, 0)
        for amounts, variable in zip(plan.T, stated.variables.values(), strict=True):
            assert not getattr(variable, "whole", False) or (amounts % 1 == 0).all()


@pytest.mark.parametrize("seed", range(20))
def test_any_other_miss_is_reported_as_a_breach(seed):
    stated, table = draw_promise(seed)
    table["demand"][30:33], table["most"][30:45] = 40.0, 0.0
    result, plan = play(stated, table)
    _, short = cases.plain_ledger(stated.to_keys()["constraints"]["s"], table, plan, stated.horizon)
    assert result.constraints["s"].worst_shortfall == pytest.approx(short.max())
    assert result.constraints["s"].breaches == np.count_nonzero(np.diff(short, prepend=0) > 1e-9) > 0


@pytest.mark.parametrize("seed", range(8))
def test_a_hard_floor_is_met_in_every_period(seed):
    table = hours(96, seed)
    table["most"][0] = 1.5
    stated = problem({"at_least": 40 + 5 * seed, "usage": 1, "per": "day", "hard": True}, a={"max": "most"})
    result, own = play(stated, table)
    for accounts, plan in ((result.constraints, own), at_random(stated, table, seed)):
        assert plan.reshape(4, -1).sum(axis=1).min() >= 40 + 5 * seed - 1e-9
        assert accounts["s"].breaches == 0


@pytest.mark.parametrize(("per", "breaches"), [("day", 3), ("run", 1)])
def test_a_floor_that_cannot_be_met_is_breached_once_as_its_time_ends(per, breaches):
    stated = problem({"at_least": 400, "usage": 1, "per": per, "hard": True}, horizon=96)
    result, plan = play(stated, hours(96))
    assert_array_equal(plan, 2)
    assert result.constraints["s"].breaches == breaches


@pytest.mark.parametrize(("spike", "lowest"), [(7.0, 3.0), (100.0, 0.0)])
def test_a_stock_keeps_in_reserve_the_worst_stretch_that_it_could_have_covered(spike, lowest):
    table = hours(120) | {"demand": np.where(np.arange(120) == 2, spike, 1.0)}
    limit = {"at_least": "demand", "usage": 1, "capacity": 8, "opening": 8, "hard": True}
    _, plan = at_random(problem(limit), table, 0)
    assert cases.plain_ledger(limit, table, plan, None)[0][60:].min() == pytest.approx(lowest)


def test_two_deadlines_that_share_a_feeder_both_hold():
    table = hours(72) | {"demand": np.tile([5.0, 0, 0, 0, 0, 0], 12)}
    first, second = (WORK | {"usage": {name: 1}, "due": 5} for name in "ab")
    feeder = {"at_most": 2, "usage": 1, "carry": 0, "hard": True}
    stated = problem(first, others={"second": second, "feeder": feeder})
    for accounts in (play(stated, table)[0].constraints, at_random(stated, table, 0)[0]):
        assert [account.breaches for account in accounts.values()] == [0, 0, 0]
        assert accounts["second"].used == pytest.approx(60)


def test_what_rounding_takes_is_made_up_later():
    _, plan = at_random(problem(SLACK["slack"], a=WHOLE), hours(50), 0, shares=[0.4 / 3])
    assert set(plan[:, 0]) == {0, 1}
    assert plan[:, 0].reshape(-1, 5).sum(axis=1).tolist() == [2] * 10


@pytest.mark.parametrize("name", ["due from a column", "decay", "whole", "start_up", "floor for a day"])
def test_a_live_run_that_is_saved_and_changed_equals_the_backtest(name, tmp_path):
    stated, table = STATED[name].replace(ahead={"price_a": 5}), hours(100)
    result, plan = play(stated, table)
    planner = tr.Allocator.from_problem(stated)
    for t, row in enumerate(rows(table)):
        if t % 19 == 3:
            planner.save(tmp_path / "state")
            planner = tr.load(tmp_path / "state")
            planner.configure(seed=t)
        decision = planner.decide(row, time=row["at"], ahead={"price_a": table["price_a"][t + 1 : t + 6]})
        assert list(decision.allocation.values()) == plan[t].tolist()
    assert planner.accounts == result.constraints


def test_a_live_policy_can_gain_a_deadline_shorten_it_and_drop_it():
    plain = {"at_least": "demand", "usage": 1, "hard": True, "overdraft": 1}
    planner = tr.Allocator.from_problem(problem(plain | {"carry": 0}))
    row = {"price_a": 1, "price_b": 1, "demand": 3}
    planner.decide(row)
    planner.configure(constraints={"s": WORK | {"due": 6}})
    for price in (90, 80, 70):
        planner.decide(row | {"price_a": price, "price_b": price})
    owed = -planner.accounts["s"].balance
    planner.configure(constraints={"s": WORK | {"due": 2}})
    assert (owed > 1, planner.accounts["s"].shortfall) == (True, 0)
    planner.configure(constraints={"s": plain | {"carry": 0}})
    assert planner.accounts["s"].shortfall == pytest.approx(owed - 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"limit": STORE | {"carry": 1}}, "capacity and carry"),
        ({"limit": STORE | {"opening": 5}}, r"s.opening \(5\) is above its capacity"),
        ({"limit": STORE | {"opening": -1}}, "debt beyond its overdraft"),
        ({"limit": STORE | {"decay": 1.5}}, "s.decay must be at most 1"),
        ({"limit": STORE | {"penalty": 1}}, "s.penalty prices a shortfall, which hard forbids"),
        ({"limit": STORE | {"per": "day"}}, "s.capacity needs an allowance per round"),
        ({"limit": STORE, "known": "after"}, "s.hard cannot be promised"),
        ({"limit": WORK | {"due": 1.5}}, "s.due must be a whole number"),
        ({"limit": WORK | {"due": 10**6}}, "s.due must be at most 2,000"),
        ({"limit": WORK | {"at_least": -1}}, "cannot be negative with due"),
        ({"limit": {"at_most": 1, "usage": 1, "due": 2}}, "s.due is for at_least"),
        ({"limit": {"exactly": 1, "usage": 1, "capacity": 2}}, "s.capacity does not go with exactly"),
        ({"limit": LOAD, "a": {"max": "most"}, "known": "after"}, "variables.a has a column for a bound"),
        ({"limit": LOAD, "a": {"max": "7"}}, "remove the quotes"),
        ({"limit": LOAD, "a": {"min": 0.2, "max": 0.8, "whole": True}}, "no whole number lies"),
        ({"limit": LOAD, "a": {"max": "most"}, "policy": "vqb"}, "'vqb' needs fixed bounds, but variables.a"),
        ({"limit": LOAD, "a": {"max": "most"}, "cost": {"exponential": {}}}, "needs a number, not a column"),
        ({"limit": LOAD, "cost": {"start_up": -1}}, "cost.start_up cannot be negative"),
        ({"limit": LOAD, "cost": {"start_up": 1, "norm": {}}}, "cost.start_up needs"),
        ({"limit": LOAD, "ahead": {"price": 3}}, "ahead names 'price', which the problem does not read"),
        ({"limit": LOAD, "ahead": {"demand": 0}}, "ahead.demand must be at least 1"),
    ],
)
def test_what_cannot_be_promised_is_refused_at_set_up(keys, message):
    with pytest.raises(tr.InputError, match=message):
        tr.Allocator.from_problem(problem(**keys))


def test_dispatch_refuses_a_stock():
    with pytest.raises(tr.InputError, match=r'c\.capacity belongs to kind = "allocate"'):
        tr.Dispatcher(["a"], constraints={"c": tr.AtMost(1, usage=1, capacity=2)})


def test_a_hard_floor_for_a_period_refuses_uneven_times():
    table = hours(48)
    table["at"][30:] += 3600
    with pytest.raises(
        tr.InputError, match=r"s\.hard cannot be promised unless .* evenly spaced.* data row 30"
    ):
        tr.backtest(STATED["floor for a day"], table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"least": 3.0, "most": 2.0}, r"no number lies between the min in column 'least' \(3\) and the max"),
        ({"wait": -1.0}, r"column 'wait' has -1, but constraints\.s\.due must be from 0"),
        ({"demand": -1.0}, "column 'demand' has -1, but .* cannot be negative with due"),
    ],
)
def test_a_bad_row_is_named_and_changes_nothing(change, message):
    stated, table = problem(WORK | {"due": "wait"}, a=("least", "most")), hours(9)
    planner = tr.Allocator.from_problem(stated)
    planner.decide(rows(table)[0])
    before = planner._encoded()
    with pytest.raises(tr.InputError, match=message):
        planner.decide(rows(table)[1] | change)
    assert planner._encoded() == before
    for column, value in change.items():
        table[column][7] = value
    with pytest.raises(tr.InputError, match=f"data row 7 .*{message}"):
        tr.backtest(stated, table)


def test_rounding_noise_in_a_net_usage_is_no_shortfall():
    net = tr.AtMost(0, usage={"a": 0.1, "b": 0.2, "c": -0.3})
    stated = tr.Problem(
        "allocate", variables=dict.fromkeys("abc", (7, 7)), cost="p", constraints={"net": net}
    )
    replay = cases.prepare(stated, {"p": np.ones(50)})
    result = replay.play(stated)
    assert result.constraints["net"].used > 0, "the example must have noise"
    assert (result.constraints["net"].shortfall, result.constraints["net"].worst_shortfall) == (0, 0)
    others = [*result.yardsticks.values(), *replay.simple_rules(result).values()]
    assert [each.shortfall for each in others] == [{}, {}]
    assert_allclose(result.hindsight, 50 * 21)
