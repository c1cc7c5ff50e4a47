"""The same numbers in one process, in two and on Dask, also when a worker is killed part-way."""

import sys

import dask
import distributed
import polars as pl
import pytest

import tightrope as tr
from tests.sweeps import cases
from tightrope.sweeps import cluster as on_dask
from tightrope.sweeps.cells import Cell
from tightrope.sweeps.pools import ThisProcess
from tightrope.sweeps.summaries import RunSummary
from tightrope.sweeps.sweep import Task, _run


@pytest.fixture(scope="module")
def cluster():
    # By default a worker is closed for good if it happens to be restarting 15 s after an earlier death.
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as started,
    ):
        yield started


@pytest.fixture(params=["two processes", "dask"])
def where(request):
    if request.param == "dask":
        return {"scheduler": request.getfixturevalue("cluster").scheduler_address}
    return {"workers": 2}


def test_the_numbers_are_identical_though_a_worker_is_killed(where, tmp_path):
    table, policies = tmp_path / "jobs.parquet", ["auto", f"{cases.policy_file(tmp_path)}:DiesOnce"]
    pl.DataFrame(cases.table()).write_parquet(table)
    sweep = {
        "policies": policies,
        "settings": {"auto": {"explore": [0, 0.1]}},
        "seeds": 4,
        "horizons": [60, 120],
    }
    alone = tr.compare(cases.problem(), table, **sweep, workers=1)
    (tmp_path / "fuse").touch()
    # The file is gone before any worker starts, so they have only what was sent.
    spread = tr.compare(
        cases.problem(), table, **sweep, **where, progress=lambda *_: table.unlink(missing_ok=True)
    )
    assert not (tmp_path / "fuse").exists()
    assert set(spread.runs["status"]) == {"finished"}
    for name in ("table", "runs", "accounts", "curves"):
        assert getattr(spread, name).equals(getattr(alone, name))


def test_a_run_that_kills_every_worker_fails_alone(where, tmp_path, request, monkeypatch):
    if "scheduler" in where:
        monkeypatch.setattr(request.getfixturevalue("cluster").scheduler, "allowed_failures", 0)
    file, sweep = cases.policy_file(tmp_path), {"seeds": 6, "horizons": [30], "yardsticks": False}
    runs = tr.compare("four-arms", policies=[f"{file}:AlwaysDies"], **sweep, **where).runs
    alone = tr.compare("four-arms", policies=[f"{file}:Noisy"], **sweep, workers=1).runs
    assert runs["status"].to_list() == ["finished", "failed", *["finished"] * 4]
    assert "died" in runs["reason"][1]
    assert runs.drop("policy").remove(seed=1).equals(alone.drop("policy").remove(seed=1))


def test_a_cluster_with_other_code_is_refused_and_keeps_nothing(cluster, monkeypatch):
    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
    monkeypatch.setattr(on_dask, "code_digest", lambda: "another version")
    with pytest.raises(tr.InputError, match="this machine's versions"):
        tr.compare("four-arms", policies=["auto"], horizons=[30], scheduler=cluster.scheduler_address)
    assert not [name for name in cluster.scheduler.worker_plugins if name.startswith("tightrope")]


def test_a_missing_extra_gets_a_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, on_dask.__name__)
    with pytest.raises(tr.InputError, match="dask extra"):
        tr.compare("four-arms", policies=["auto"], horizons=[30], scheduler="tcp://127.0.0.1:1")


def test_one_worker_compiles_a_kernel_while_its_runs_wait():
    class Wide(ThisProcess):
        room = 8

        def finish(self):
            under_way.append(sorted((cell.policy, cell.rehearsal) for cell in self._waiting.values()))
            return self._waiting.popitem()[0], RunSummary("finished")

    kernels, under_way = ["a", "b", None] * 2, []
    tasks = {at: Task(Cell(str(kernel), at, 1), None, kernel) for at, kernel in enumerate(kernels)}
    assert sorted(number for number, _ in _run(Wide(None), tasks)) == list(range(6))
    assert under_way[0] == [("None", False), ("None", False), ("a", True), ("b", True)]
    assert not [cells for cells in under_way for name in "ab" if {(name, True), (name, False)} <= set(cells)]
