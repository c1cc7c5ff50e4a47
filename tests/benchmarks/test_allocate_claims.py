import numba
import numpy as np
import pytest

from benchmarks.claims import allocate
from benchmarks.claims.ridge_runs import Draw
from tightrope.allocate.building import new_policy
from tightrope.allocate.solvers.per_round_optimum import resolving_engine
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.backtesting.allocate.measures import measures
from tightrope.research.scenarios import ridge_sqrt


@pytest.fixture(autouse=True)
def plain_python(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with np.errstate(all="ignore"):
        yield


def test_a_run_on_remembered_optima_measures_what_a_backtest_does():
    draw, policy, order = Draw(ridge_sqrt.generate(12)), allocate.SCHEDULES["vqb 1"], np.arange(8)
    model = Model(draw.problem.replace(policy=policy, horizon=8))
    engines = Engine(model, new_policy(model)), resolving_engine(model, 8)
    for engine in engines:
        engine.replay(draw.cells, order, np.zeros((8, 5)))
    expected, run = measures(*engines, None, draw.cells, order), draw.run(policy, 8)
    account = expected.constraints["size"]
    assert account.mean_backlog > 0
    assert (run.regret[-1], draw.path_length(8)) == pytest.approx(
        (expected.dynamic_regret, expected.path_length)
    )
    assert (run.violation[-1], run.mean_queue) == pytest.approx(
        (account.signed_violation, account.mean_backlog)
    )


def test_the_command_prints_its_tables_and_draws_its_charts(tmp_path, capsys):
    allocate.main(seeds=1, horizons={False: (2, 3), True: (2, 3)}, shown=3, folder=tmp_path)
    assert capsys.readouterr().out.count("| ridge-sqrt, binding | 3 |") == 8
    for setting in allocate.SETTINGS:
        assert f"Violation: {setting}, binding" in (tmp_path / f"vqb-{setting}.svg").read_text()
