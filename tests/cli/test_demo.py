import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tightrope.backtesting.api import prepare
from tightrope.drafting.scenario import scenario_files
from tightrope.research.scenarios import catalogue as scenarios
from tightrope.research.scenarios.flights import trips


def test_the_demo_beats_the_best_fixed_mix_and_keeps_edits(tightrope):
    status, out, _ = tightrope("demo")
    assert status == 0
    assert "better than the best fixed mix" in out
    assert "better than the best fixed mix" in Path("tightrope-demo/flights.html").read_text("utf-8")
    problem = Path("tightrope-demo/flights.toml")
    result = json.loads(tightrope("run", str(problem), "--json")[1])
    assert max(result["actions"].values()) / result["rounds"] < 0.401

    edited = problem.read_text().replace("at_most = 0.4", "at_most = 0.5")
    problem.write_text(edited)
    assert "your edited" in tightrope("demo")[1]
    assert problem.read_text() == edited


def test_a_trip_takes_each_airports_first_flight():
    flights = pl.DataFrame(
        [("EWR", 900, 0), ("EWR", 600, 15), ("JFK", 700, 14), ("LGA", 1159, None), ("LGA", 1200, 0)],
        schema=["origin", "sched_dep_time", "arr_delay"],
        orient="row",
    ).with_columns(year=2013, month=1, day=1, dest=pl.lit("BOS"))
    assert trips(flights).select("part_of_day", "^on_time_.*$").rows() == [("morning", 0, 1, 0)]


@pytest.mark.parametrize("name", scenarios.names())
def test_a_scenarios_files_state_the_scenario(name, tmp_path, monkeypatch):
    monkeypatch.setattr(scenarios, "default_rounds", lambda name: 30)
    for file_name, content in scenario_files(name).items():
        (tmp_path / file_name).write_bytes(content)
    scenario, problem = scenarios.simulate(name, 30), tr.Problem.from_file(tmp_path / f"{name}.toml")
    assert problem.replace(data=None) == scenario.problem.replace(data=None)
    np.testing.assert_equal(
        prepare(problem).table.cells, prepare(scenario.problem, scenario.table).table.cells
    )


def test_a_scenario_runs_as_a_demo_and_says_that_it_is_simulated(tightrope, monkeypatch):
    monkeypatch.setattr(scenarios, "default_rounds", lambda name: 200)
    status, out, _ = tightrope("demo", "four-arms")
    assert (status, out[:14]) == (0, "Simulated data")
    assert "simulated" in Path("tightrope-demo/four-arms.html").read_text("utf-8")
    assert "four-arms (allowance=0.1, late=false)" in tightrope("demo", "--list")[1]
    assert "did you mean 'four-arms'" in tightrope("demo", "for-arms")[2]
