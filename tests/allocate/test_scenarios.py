import cvxpy as cp
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tightrope as tr
from tightrope.allocate.step.model import Model
from tightrope.drafting.scenario import scenario_files
from tightrope.research.scenarios import catalogue as scenarios
from tightrope.research.scenarios import ridge
from tightrope.tables.reader import read_table

SIZES = {
    "cloud": ({"sites": 3}, 12),
    "fog": ({"nodes": 4}, 16),
    "job-scheduling": ({"regions": 3}, 3),
    "pacing": ({"channels": 2}, 2),
    "production": ({"products": 4, "machines": 2}, 4),
    "ridge-log": ({"weights": 3}, 3),
    "ridge-sqrt": ({"weights": 2}, 2),
    "routing": ({"sources": 2, "paths": 4, "links": 3}, 8),
}


def matrices(table):
    samples = [[table[f"sample_{s}_weight_{w}"] for w in range(5)] for s in range(5)]
    return np.moveaxis(samples, 2, 0), np.column_stack([table[f"label_{s}"] for s in range(5)])


@pytest.mark.parametrize("name", SIZES)
def test_a_scenario_follows_its_seed_and_sizes(name):
    sizes, variables = SIZES[name]
    first, again, other = (scenarios.simulate(name, 20, seed, sizes) for seed in (1, 1, 2))
    assert Model(first.problem).variable_count == variables
    assert {field.column for field in Model(first.problem).row.fields} == first.table.keys()
    assert first.problem == again.problem
    for column, values in first.table.items():
        assert_array_equal(values, again.table[column])
        assert values.shape == (20,)
        assert (values != other.table[column]).all()


@pytest.mark.parametrize("name", SIZES)
def test_a_size_out_of_range_is_refused_by_name(name):
    for size in SIZES[name][0]:
        for count in (0, 10**6):
            with pytest.raises(tr.InputError, match=f"{size} must be at"):
                scenarios.simulate(name, 20, 0, {size: count})


def test_a_table_too_large_is_refused():
    with pytest.raises(tr.InputError, match="rounds and channels make a table of"):
        scenarios.simulate("pacing", 10**7, 0, {"channels": 1000})


@pytest.mark.parametrize("name", SIZES)
def test_a_scenario_is_the_same_when_read_from_its_files(name, tmp_path):
    for file_name, content in scenario_files(name).items():
        (tmp_path / file_name).write_bytes(content)
    problem = tr.Problem.from_file(tmp_path / f"{name}.toml")
    scenario = scenarios.simulate(name, scenarios.default_rounds(name))
    assert problem.replace(data=None) == scenario.problem
    pl.DataFrame(scenario.table).write_parquet(tmp_path / "table.parquet")
    sources = scenario.table, problem.data.path, tmp_path / "table.parquet"
    stated, *written = (read_table(source, Model(problem).row, problem).cells for source in sources)
    assert_array_equal(written, [stated, stated])


@pytest.mark.parametrize("name", ["cloud", "job-scheduling", "pacing", "production", "routing"])
def test_a_smaller_scenario_has_an_optimum(name):
    scenario = scenarios.simulate(name, 96, 0, SIZES[name][0])
    result = tr.backtest(scenario.problem, scenario.table)
    assert result.hindsight is not None
    assert not any("Hindsight" in note for note in result.notes)


@pytest.mark.parametrize(
    ("name", "growth"), [("ridge-log", np.log), ("ridge-sqrt", lambda t: 2 * np.sqrt(t))]
)
def test_ridge_drifts_at_the_stated_rate(name, growth):
    table = scenarios.simulate(name, 10_000).table
    samples, labels = matrices(table)
    truth = np.linalg.solve(samples, labels[..., None])[..., 0]
    assert_allclose(np.linalg.norm(truth, axis=1), table["radius"], rtol=1e-6)
    path = np.linalg.norm(np.diff(truth, axis=0), axis=1)[100:].sum()
    mean_step = np.linalg.norm(np.random.default_rng(0).uniform(-0.5, 0.5, (10_000, 5)), axis=1).mean()
    assert path == pytest.approx(mean_step * (growth(10_000) - growth(101)), rel=0.02)
    assert_array_equal(scenarios.simulate(name, 50).table["radius"], table["radius"][:50])


def test_the_true_weights_are_clipped_step_by_step():
    steps = np.random.default_rng(0).normal(size=(300, 2)) * 0.3 + [0.1, -0.1]
    point, expected = np.zeros(2), []
    for step in steps:
        expected.append(point := np.clip(point + step, -7, 7))
    assert_allclose(ridge._held_in_box(np.cumsum(steps, axis=0)), expected, atol=1e-12)


def test_binding_ridge_has_the_optimum_that_cvxpy_finds_and_auto_follows_a_random_walk():
    scenario = scenarios.simulate("ridge-sqrt", 20, 0, {"binding": True})
    plan = cp.Variable((20, 5))
    cost = sum(cp.sum_squares(a @ x - b) for a, b, x in zip(*matrices(scenario.table), plan, strict=True))
    limits = [cp.sum(cp.norm(plan, axis=1)) <= scenario.table["radius"].sum(), cp.abs(plan) <= 7]
    best = cp.Problem(cp.Minimize(cost), limits).solve(cp.CLARABEL)
    assert best > 1
    assert tr.backtest(scenario.problem, scenario.table).hindsight == pytest.approx(best, rel=1e-5)

    scenario = scenarios.simulate("ridge-sqrt", 1000, 7)
    result = tr.backtest(scenario.problem, scenario.table)
    assert result.hindsight == pytest.approx(0, abs=1e-12)
    assert result.objective < 1.1 * result.yardsticks["resolve_last_round"].objective
