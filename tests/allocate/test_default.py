"""What `auto` must do in any world, whatever its rule."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tightrope as tr
from benchmarks.allocate_family import World
from tests.allocate.cases import play_round
from tightrope.allocate.building import new_policy
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.research.scenarios import cloud, fog, job_scheduling, pacing, routing
from tightrope.tables.reader import read_table

ROUNDS = 1_500


def run(problem, table):
    model = Model(problem)
    engine, cells = Engine(model, new_policy(model)), read_table(table, model.row, problem).cells
    path = np.zeros((len(cells), model.variable_count))
    engine.replay(cells, np.arange(len(cells)), path)
    return engine, path


def serving(**keys):
    stated = {
        "variables": {"east": (0, 10), "west": (0, 10)},
        "cost": {"linear": "price_{variable}", "quadratic": 0.5},
        "constraints": {"demand": tr.AtLeast("demand", usage=1)},
        "horizon": ROUNDS,
    }
    return tr.Problem("allocate", **stated | keys)


def market(season=0, noise=1.0):
    random = np.random.default_rng(0)
    cycle = 3 * np.sin(2 * np.pi * np.arange(ROUNDS) / season) if season else 0
    east, west, demand = noise * random.normal(size=(3, ROUNDS))
    return {"price_east": 10 + cycle + east, "price_west": 12 - cycle + west, "demand": 8 + demand}


def behind(engine):
    return max(account.shortfall / abs(account.allowance) for account in engine.statements().values())


@pytest.mark.parametrize("known", ["after", "before"])
def test_a_constant_linear_problem_settles_on_its_optimum(known):
    table = market(noise=0) | {"demand": np.full(ROUNDS, 14.0)}
    engine, path = run(serving(cost={"linear": "price_{variable}"}, known=known), table)
    assert np.abs(path[300:-50] - [10, 4]).max() < 0.3
    assert engine.total_cost == pytest.approx(ROUNDS * (100 + 48), rel=0.005)
    assert behind(engine) < 0.001


@pytest.mark.parametrize("known", ["after", "before"])
@pytest.mark.parametrize("when", [0, 700])
def test_one_wild_cost_does_no_lasting_harm(known, when):
    table = market()
    _, usual = run(serving(known=known), table)
    table["price_east"][when] *= 1e6
    engine, path = run(serving(known=known), table)
    assert np.abs(path[-400:] - usual[-400:]).mean() < 0.3
    assert behind(engine) < 0.005


@pytest.mark.parametrize("known", ["after", "before"])
@pytest.mark.parametrize(("horizon", "most"), [(ROUNDS, 0.002), (None, 0.06), (500, 0.06)])
def test_a_lasting_jump_in_demand_is_served(known, horizon, most):
    table = market()
    table["demand"][500:] *= 1.5
    assert behind(run(serving(known=known, horizon=horizon), table)[0]) < most


def test_a_demand_that_cannot_be_met_gets_everything_at_a_finite_price():
    engine, path = run(serving(horizon=None), market() | {"demand": np.full(ROUNDS, 30.0)})
    assert_array_equal(path[50:], 10)
    assert np.isfinite(engine.statements()["demand"].price)


@pytest.mark.parametrize("hard", [False, True])
def test_a_spell_of_demand_that_cannot_be_met_does_no_lasting_harm(hard):
    table, demand = market(), {"demand": tr.AtLeast("demand", usage=1, hard=hard)}
    table["demand"][100:200] = 25
    engine, path = run(serving(known="before", constraints=demand), table)
    assert path.sum() == pytest.approx(table["demand"].sum(), rel=0.05)
    assert engine.statements()["demand"].price < 100


@pytest.mark.parametrize("season", [0, 24, 168])
def test_a_season_is_found_and_not_invented(season):
    engine, _ = run(serving(), market(season))
    assert engine.state.policy.season.cycle[0].length == pytest.approx(season, rel=0.03)


def test_a_loose_box_costs_next_to_nothing():
    tight, loose = (
        run(serving(variables=dict.fromkeys(("east", "west"), (0, top))), market(24))[0] for top in (10, 1000)
    )
    assert loose.total_cost < 1.01 * tight.total_cost
    assert behind(loose) < 0.002


def test_a_perfect_forecast_does_as_well_as_knowing_the_row(tmp_path):
    table = market(noise=3)
    forecast = {column: f"{column}_ahead" for column in table}
    table |= {ahead: table[column] for column, ahead in forecast.items()}
    blind, knowing = (run(serving(known=known), table)[0].total_cost for known in ("after", "before"))
    engine, path = run(serving(forecast=forecast), table)
    assert engine.total_cost == pytest.approx(knowing, rel=0.005)
    assert knowing < 0.95 * blind
    planner = tr.Allocator.from_problem(serving(forecast=forecast))
    for t in range(20):
        decision = planner.decide({ahead: table[ahead][t] for ahead in forecast.values()})
        planner.save(tmp_path / "state")
        planner = tr.load(tmp_path / "state")
        planner.learn(decision.id, {column: table[column][t] for column in forecast})
        assert list(decision.allocation.values()) == path[t].tolist()


def test_an_empty_forecast_is_no_forecast_and_a_concave_one_is_refused():
    cost = {"linear": "price_{variable}", "quadratic": "wear"}
    plain, told = (
        tr.Allocator.from_problem(serving(cost=cost, forecast=f)) for f in (None, {"wear": "expected"})
    )
    for t in range(10):
        row = {"price_east": 3 + t, "price_west": 5, "demand": 6, "wear": 1 + t % 2}
        told.decide({"expected": None})
        assert play_round(told, row) == play_round(plain, row)
    with pytest.raises(tr.InputError, match="'expected' has -1"):
        told.decide({"expected": -1})


def mean_gap(world, rounds):
    """The cost above hindsight, in %, over runs that each end within half a percent of every limit."""
    gaps = []
    for seed in (50, 51, 52):
        scenario = world.generate(rounds=rounds, seed=seed)
        result = tr.backtest(scenario.problem, scenario.table)
        unit = max(abs(account.allowance) for account in result.constraints.values())
        gaps.append(100 * (result.objective - result.hindsight) / abs(result.hindsight))
        assert all(
            account.shortfall < 0.005 * (abs(account.allowance) or unit)
            for account in result.constraints.values()
        )
    return np.mean(gaps)


@pytest.mark.parametrize(("world", "most"), [(cloud, 2), (job_scheduling, 12), (routing, 5.5), (pacing, 8)])
def test_a_scenario_ends_settled_and_near_hindsight(world, most):
    assert mean_gap(world, 1_000) < most


@pytest.mark.parametrize(("rounds", "most"), [(1_000, 66), (2_016, 21)])
def test_fog_ends_far_from_hindsight_but_well_below_the_gradient_baseline(rounds, most):
    baseline = np.mean([World(fog.generate(rounds=rounds, seed=seed)).baseline()[0] for seed in (50, 51, 52)])
    assert mean_gap(fog, rounds) < min(most, 2 / 3 * baseline)


def test_the_datacentres_meet_their_targets(shared):
    problem = tr.Problem.from_file(shared / "problems" / "datacentres.toml")
    engine, _ = run(problem, problem.data.path)
    assert engine.total_cost < 1.09 * 2_744_150
    assert behind(engine) < 0.001


def test_the_datacentres_meet_their_targets_with_a_deadline(shared):
    problem = tr.Problem.from_file(shared / "problems" / "datacentres-deadline.toml")
    engine, _ = run(problem, problem.data.path)
    demand = engine.statements()["demand"]
    assert engine.total_cost < 1.055 * 2_851_904
    assert (demand.balance, demand.breaches, demand.worst_shortfall) == (0, 0, 0)
    assert behind(engine) < 0.001


@pytest.mark.parametrize("seed", range(5))
def test_a_hard_budget_keeps_enough_back_for_a_hard_demand(seed):
    random, hours = np.random.default_rng(seed), np.arange(1000)
    table = {"demand": 9 + 3 * np.sin(hours * np.pi / 12) + random.normal(size=1000)}
    for name, price, carbon in [("dirty", 35, 400), ("clean", 60, 100)]:
        table[f"price_{name}"], table[f"carbon_{name}"] = random.uniform(0.6, 1.4, (2, 1000)) * [
            [price],
            [carbon],
        ]
    problem = tr.Problem(
        "allocate",
        variables={"dirty": (0, 15), "clean": (0, 15)},
        cost=tr.Cost(linear="price_{variable}"),
        constraints={
            "demand": tr.AtLeast("demand", usage=1, hard=True, overdraft=110, carry=0),
            "carbon": tr.AtMost(1.5e6, usage="carbon_{variable}", per="run", hard=True),
        },
        known="before",
        horizon=1000,
    )
    demand, carbon = tr.backtest(problem, table).constraints.values()
    assert (demand.breaches, carbon.breaches) == (0, 0)
    assert demand.balance > -1e-6
    assert carbon.used > 0.97 * 1.5e6
