import json
from pathlib import Path

import polars as pl
import pytest

from tests.sweeps import cases

PROBLEM = """
kind = "dispatch"
actions = ["small", "large"]
reward = "won_{action}"
constraints.spend = { usage = { large = 1 }, at_most = 0.5 }
data = { path = "jobs.csv", shuffle = true }
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "jobs.toml").write_text(PROBLEM)
    pl.DataFrame(cases.table()).write_csv(tmp_path / "jobs.csv")
    cases.policy_file(tmp_path)


def test_a_comparison_prints_its_table_and_writes_its_files(tightrope, files):
    options = "--policy auto,mine.py:Noisy --policy mine.py:Diverges,vqb --set Noisy.lean=-1,0.5 --seeds 3"
    more = "--horizon 50,1e2 --size allowance=0.2 --figures svg,png,pdf --workers 1"
    status, out, err = tightrope("compare", "four-arms", *options.split(), *more.split())
    assert status == 0
    for words in (
        "Simulated data",
        "Noisy lean=0.5",
        "shortfall",
        "Diverges diverged in 6 runs",
        "Left out: policy.name 'vqb'",
    ):
        assert words in out
    assert "four-arms.html" in err
    folder = Path("tightrope-compare")
    runs = pl.read_parquet(folder / "four-arms-runs.parquet")
    assert runs.select("policy", "horizon", "seed").n_unique() == len(runs) == 4 * 2 * 3
    for form, start in {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF"}.items():
        assert [path.read_bytes()[:4] for path in folder.glob(f"*.{form}")] == [start] * 6
    figure = (folder / "four-arms-regret-over-time.svg").read_text("utf-8")
    assert "Noisy lean=-1" in figure
    assert "simulated" in figure


def test_run_takes_a_policy_from_the_command_line_and_never_from_the_problem_file(tightrope, files):
    result = json.loads(tightrope("run", "jobs.toml", "--policy", "mine.py:Noisy", "--json")[1])
    tightrope("compare", "jobs.toml", "--policy", "mine.py:Noisy", "--seeds", "1", "--workers", "1")
    runs = pl.read_parquet("tightrope-compare/jobs-runs.parquet")
    assert runs.select("policy", "objective").rows() == [(result["policy"], result["objective"])]

    Path("trap.py").write_text("open('sprung', 'w').close()")
    Path("jobs.toml").write_text(PROBLEM + 'policy.name = "trap.py:Trap"')
    assert tightrope("run", "jobs.toml")[0] == 2
    tightrope("compare", "jobs.toml", "--policy", "auto", "--seeds", "1", "--workers", "1")
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=explore=1", "as in POLICY.explore"),
        ("--set=auto.explore", "KEY=VALUE"),
        ("--set=auto.explore=lots", "must be a number, not 'lots'"),
        ("--horizon=long", "whole number"),
        ("--figures=gif", "--figures cannot be 'gif'"),
        ("--policy=mine.py", "mine.py:MyPolicy"),
        ("--policy=mine.py:Nosy", "did you mean 'Noisy'"),
        ("--policy=other.py:Noisy", "no policy file"),
        ("--folder=jobs.csv", "cannot keep runs in jobs.csv"),
    ],
)
def test_bad_input_gets_one_message(tightrope, files, option, message):
    status, out, err = tightrope("compare", "jobs.toml", option)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
