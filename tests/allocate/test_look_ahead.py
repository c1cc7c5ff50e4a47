"""What `auto` gains by looking ahead, what it may know, and its rival `mpc`."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rich.console import Console

import tightrope as tr
from tests.allocate import stock_cases as cases
from tests.allocate.stock_cases import STORE, TRADE, WORK, hours, play, problem, rows
from tests.allocate.test_stocks import LOAD, SLACK, STATED, WHOLE, hindsight
from tightrope.allocate.forecasting import outlook
from tightrope.backtesting.api import prepare
from tightrope.report.summary import print_summary
from tightrope.research.scenarios import battery, regimes, spot_market


def knowing_all(stated, rounds):
    columns = {field.column for field in prepare(stated, hours(2)).row_of(stated).fields}
    return stated.replace(horizon=rounds, ahead=dict.fromkeys(columns, rounds))


def lost(stated, table):
    """The cost above hindsight, in percent."""
    best, result = hindsight(stated, table).cost, play(stated, table)[0]
    assert not any(account.breaches for account in result.constraints.values())
    return 100 * (result.objective - best) / abs(best)


EXACT = {name: STATED[name] for name in ("capacity", "opening", "decay", "reservoir", "penalty with a store")}
EXACT["soft due"] = problem(WORK | {"hard": False}, a=(0, 9), others=SLACK)
EXACT["quadratic"] = problem(STORE, TRADE | {"quadratic": 0.5})


@pytest.mark.parametrize("policy", ["auto", "mpc"])
@pytest.mark.parametrize("name", EXACT)
def test_with_every_row_known_ahead_the_plan_is_the_optimum(name, policy):
    stated, table = knowing_all(EXACT[name], 60).replace(policy=policy), hours(60, low=-2.0)
    best = cases.least_cost(
        stated, table, lambda plan: 0.5 * (plan**2).sum() if name == "quadratic" else 0, "CLARABEL"
    )
    assert play(stated, table)[0].objective == pytest.approx(best, rel=2e-3 if name == "quadratic" else 1e-6)


@pytest.mark.parametrize("policy", ["auto", "mpc"])
@pytest.mark.parametrize("seed", range(8))
def test_a_row_beyond_ahead_never_changes_a_decision(seed, policy):
    random, rounds = np.random.default_rng(seed), 130 if policy == "auto" else 40
    stated = list(STATED.values())[2 * seed + (policy == "mpc")]
    count, cut = int(random.integers(0, 6)), int(random.integers(rounds // 2, rounds - 6))
    columns = sorted({field.column for field in prepare(stated, hours(2)).row_of(stated).fields})
    season = {"season": 6} if policy == "mpc" else {}
    stated = stated.replace(policy={"name": policy, **season}, ahead={columns[0]: count} if count else None)
    table, other = hours(rounds, seed, low=-2.0), hours(rounds, seed + 100, low=-2.0)
    for column in other:
        known = cut + (count if column == columns[0] else 0)
        other[column][:known] = table[column][:known]
    plan, changed = play(stated, table)[1], play(stated, other)[1]
    assert_array_equal(plan[:cut], changed[:cut])
    assert (plan[cut:] != changed[cut:]).any()


def test_with_the_row_coming_after_ahead_begins_with_the_open_round():
    table, cost = hours(90), {"linear": {"a": 1, "b": 20}}
    stated = problem(LOAD, cost, a=WHOLE, known="after", ahead={"demand": 1})
    result, plan = play(stated, table)
    assert_array_equal(plan[1:, 0], np.floor(table["demand"][1:] + 8 / 9))
    assert any("the next 1 of demand" in note for note in result.notes)
    planner = tr.Allocator.from_problem(stated)
    for row, expected in zip(rows(table), plan, strict=True):
        decision = planner.decide(ahead={"demand": [row["demand"]]})
        planner.learn(decision.id, row)
        assert list(decision.allocation.values()) == expected.tolist()


def test_values_ahead_serve_one_decision_and_bad_ones_change_nothing(tmp_path):
    row = {"price_a": 5, "income": -5}
    planner = tr.Allocator.from_problem(STATED["capacity"])
    assert planner.decide(row, ahead={"income": [None, -50]}).allocation["a"] > 1
    before = planner._encoded()
    for ahead, message in [
        ([1, 2], "ahead must map column names"),
        ({"price": [1]}, "ahead names 'price', which the problem does not read"),
        ({"income": 3}, "ahead.income must be a list"),
        ({"income": [-50], "price_a": [1, "x"]}, r"ahead.price_a\[1\] must be a number"),
        ({"income": [np.inf]}, "must be a finite number"),
        ({"income": [0] * 2001}, "the most supported is 2,000"),
    ]:
        with pytest.raises(tr.InputError, match=message):
            planner.decide(row, ahead=ahead)
    assert planner._encoded() == before
    planner.save(tmp_path / "state")
    assert planner.decide(row).allocation == tr.load(tmp_path / "state").decide(row).allocation


def test_the_forecast_is_that_of_a_plain_ridge_regression():
    values, length, lead = hours(400)["price_a"], 24, 30
    state = outlook.new_outlook(1, length)
    state.recent[0, 1:401], state.fit[0].age, state.fit[0].length = values, 399, 1
    state.columns[0].lowest, state.columns[0].highest = -99, 99
    outlook.learn(state, values[-1:], length, 400)
    scale = np.exp(np.log(values).mean())
    usual, means, unusual, drift = np.zeros(length), np.zeros(length), [], [0.0]
    for t, value in enumerate(np.r_[values, 5.0] / scale):
        phase, weight = t % length, 1 / min(t // length + 1, 14)
        unusual.append(np.arcsinh(value) - usual[phase] if t >= length else 0)
        drift.append(drift[-1] + (unusual[-1] - drift[-1]) * 2 / 25)
        if t < 400:
            usual[phase] += weight * (np.arcsinh(value) - usual[phase])
            means[phase] += weight * (value - means[phase])
    x = np.array([[unusual[t], drift[t + 1], unusual[t + lead - 48]] for t in range(length, 401)])
    past, target = x[: -lead - 1], unusual[length + lead : 400]
    ridge = 2 / 3 * (past**2).sum() / len(past)
    weights = np.linalg.solve(past.T @ past + ridge * np.eye(3), past.T @ target + [ridge * 0.9**lead, 0, 0])
    phase, found = (400 + lead) % length, np.zeros(lead)
    outlook.predict(state, 0, 5.0, 401, found)
    assert_allclose(
        found[-1] / scale, np.sinh(usual[phase] + weights @ x[-1]) + means[phase] - np.sinh(usual[phase])
    )


def test_auto_beats_the_controller_on_a_battery():
    scenario = battery.generate(rounds=500, seed=3)
    result = tr.backtest(scenario.problem, scenario.table)
    assert result.hindsight < result.objective < result.yardsticks["mpc"].objective < 0.7 * result.hindsight
    assert (
        result.yardsticks["mpc"].objective
        == play(scenario.problem.replace(policy="mpc"), scenario.table)[0].objective
    )
    assert result.objective < 0.87 * result.hindsight


def test_a_floor_and_a_ceiling_on_one_sum_are_a_battery():
    table, cost = hours(400), {"linear": {"a": "price_a"}}
    empty, full = {"at_least": 0, "usage": {"a": 1}, "hard": True}, {"at_most": 0, "overdraft": 5}
    pair = problem(empty, cost, a=(-2, 2), others={"full": {**full, "usage": {"a": 1}, "hard": True}})
    assert_allclose(
        play(pair, table)[1], play(problem(empty | {"capacity": 5}, cost, a=(-2, 2)), table)[1], atol=1e-9
    )


def test_a_soft_floor_for_each_day_is_met_in_its_cheap_hours():
    table = hours(24 * 15)
    stated = problem({"at_least": 12, "usage": 1, "per": "day"}, others=SLACK)
    assert play(stated, table)[1].reshape(15, -1).sum(axis=1).min() > 12 - 1e-9
    evenly = 0.5 * np.minimum(table["price_a"], table["price_b"]).sum()
    assert play(stated, table)[0].objective < 0.6 * evenly


def test_a_months_budget_with_diminishing_returns_outlasts_spikes_and_cheap_hours():
    table = hours(24 * 61)
    table["at"] -= 86_400
    table["price_a"] *= np.random.default_rng(0).choice([0.02, 1, 50], 24 * 61, p=[0.01, 0.98, 0.01])
    budget = {"at_most": 2_000, "usage": {"a": "price_a"}, "per": "month", "hard": True}
    assert lost(problem(budget, {"linear": {"a": -4}, "quadratic": 1}, b=(0, 0)), table) < 1


def test_a_flat_price_gets_an_even_pace():
    stated = problem(
        {"at_most": 12 * 31, "usage": {"a": 1}, "per": "month", "hard": True}, {"linear": {"a": -1}}
    )
    table = hours(24 * 31)
    table["at"] -= 86_400
    assert_allclose(play(stated, table)[1][48:, 0], 0.5, atol=0.05)


def test_a_home_battery_sees_the_price_of_the_grid_behind_its_load():
    table = hours(600) | {"load": np.full(600, 2.0)}
    load = {"at_least": "load", "usage": {"a": -1, "b": 1, "grid": 1}, "carry": 0, "hard": True}
    variables = {"a": (0, 1), "b": (0, 1), "grid": (0, 5)}
    stated = problem(
        STORE, {"linear": {"grid": "price_a"}}, others={"load": load}, variables=variables, horizon=600
    )
    saved = 2 * table["price_a"].sum() - play(stated, table)[0].objective
    assert saved > 0.97 * -play(problem(STORE, TRADE, (0, 1), (0, 1), horizon=600), table)[0].objective > 0


def test_a_home_battery_that_knows_all_displaces_only_the_load_and_stores_the_sun():
    table = hours(60) | {"load": 0.4 + np.sin(np.arange(60) * np.pi / 12)}
    load = {"at_least": "load", "usage": {"a": -1, "b": 1, "grid": 1}, "carry": 0, "hard": True}
    variables = {"a": (0, 1), "b": (0, 1), "grid": (0, 1.6)}
    stated = problem(STORE, {"linear": {"grid": "price_a"}}, others={"load": load}, variables=variables)
    assert lost(stated.replace(horizon=60, ahead={"load": 60, "price_a": 60}), table) < 0.5


def test_a_tank_that_feeds_another_is_planned_too():
    table = hours(600)
    upper = {"at_least": 0, "usage": {"a": 1, "b": -1}, "capacity": 10, "hard": True}
    lower = {"at_least": "demand", "usage": {"b": 1}, "capacity": 10, "hard": True}
    stated = problem(upper, a=(0, 4), b=(0, 4), others={"lower": lower}, horizon=600)
    as_needed = (table["price_a"] + table["price_b"]) @ table["demand"]
    best = hindsight(stated, table).cost
    assert as_needed - best * (1 + lost(stated, table) / 100) > 0.6 * (as_needed - best)


def test_a_battery_whose_prices_come_after_stays_in_its_range():
    result = play(problem(STORE | {"hard": False}, TRADE, known="after"), hours(300))[0]
    assert (result.constraints["s"].worst_shortfall, result.objective < 0) == (0, True)


def test_without_a_start_up_cost_the_newsvendors_quantile_is_covered():
    table = hours(1500) | {"demand": np.random.default_rng(0).logistic(50, 3, 1500)}
    stated = problem(LOAD | {"usage": {"a": 1}, "penalty": 10}, {"linear": 1}, a=(0, 1e6), known="after")
    assert play(stated, table)[1][500:, 0].mean() == pytest.approx(50 + 3 * np.log(9), rel=0.02)


@pytest.mark.parametrize(("lull", "ahead", "idle"), [(3, None, 3), (20, None, 5), (5, 30, 5), (20, 30, 0)])
def test_an_idle_replica_is_kept_until_it_has_cost_a_start(lull, ahead, idle):
    table = hours(10 + lull) | {"demand": np.r_[np.ones(5), np.zeros(lull), np.ones(5)]}
    stated = problem(LOAD | {"usage": {"a": 1}}, {"linear": 1, "start_up": 6}, WHOLE, others=SLACK)
    plan = play(stated.replace(ahead=ahead and {"demand": ahead}), table)[1][:, 0]
    assert plan.tolist() == [1] * (5 + idle) + [0] * (lull - idle) + [1] * 5


@pytest.mark.parametrize("when", [0, 150])
def test_one_wild_price_does_a_battery_no_lasting_harm(when):
    table = hours(600)
    usual = play(STATED["capacity"], table)[1]
    prices = table["price_a"].copy()
    table["price_a"][when] *= 1e9
    after = play(STATED["capacity"], table)[1]
    earned = [(prices * (plan[:, 1] - plan[:, 0]))[300:].sum() for plan in (usual, after)]
    assert earned[1] > 0.95 * earned[0]


@pytest.mark.parametrize(("world", "most"), [(spot_market, 1), (regimes, 25)])
def test_spikes_and_changes_of_regime_do_not_ruin_the_prices(world, most):
    results = [tr.backtest((each := world.generate(seed=seed)).problem, each.table) for seed in (1, 2, 3)]
    assert (
        max(100 * (result.objective - result.hindsight) / abs(result.hindsight) for result in results) < most
    )
    assert all(
        each.shortfall < 0.002 * each.allowance for result in results for each in result.constraints.values()
    )


@pytest.mark.parametrize(
    ("name", "best", "most"),
    [
        ("battery", -65_048.07, 11),
        ("battery-day-ahead", -65_048.07, 0.5),
        ("car-charging", 193_356.72, 10),
        ("jobs-due", 2_844_669.0, 2.6),
        ("replicas", 179_312.37, 1.6),
        ("datacentres-deadline", 2_851_904.3, 4.9),
    ],
)
def test_a_real_problem_meets_its_target(shared, name, best, most):
    """`best` is its hindsight, which the benchmark works out. That also has `pacing`, which is slow to compile."""
    stated = tr.Problem.from_file(shared / "problems" / f"{name}.toml")
    result = play(stated, None)[0]
    assert -1e-4 < 100 * (result.objective - best) / abs(best) < most
    assert all(
        not each.breaches and each.shortfall <= 0.001 * each.allowance for each in result.constraints.values()
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("decay", "s: The balance opens at 2, and may hold at most 4, and loses 5.0% a round."),
        ("due", "is short only by work that has waited more than 3 rounds"),
        ("penalty", "Left unmet, at its penalty: s by"),
    ],
)
def test_the_summary_says_what_a_stock_is_and_sets_it_beside_the_controller(name, words):
    console = Console(width=200, record=True, file=io.StringIO())
    print_summary(tr.backtest(STATED[name], hours(48)), STATED[name], console)
    text = console.export_text()
    assert words in text
    assert "look-ahead controller" in text
