import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tightrope.persistence.files import written_whole

PROBLEM = """
kind = "dispatch"
actions = ["small", "=large"]
reward = "won_{action}"
constraints.spend = { usage = { small = 0.1, "=large" = 1 }, at_most = 0.5, hard = true }
data.path = "jobs.csv"
"""


@pytest.fixture(autouse=True)
def jobs(tmp_path):
    random = np.random.default_rng(0)
    table = pl.DataFrame({"won_small": random.random(300) < 0.4, "won_=large": random.random(300) < 0.9})
    table.write_csv(tmp_path / "jobs.csv")
    (tmp_path / "p.toml").write_text(PROBLEM)
    return table


def test_ctrl_c_stops_a_run_with_no_traceback_and_no_file(tightrope, monkeypatch, tmp_path, request):
    # A shell starts its background jobs with SIGINT ignored, and then Python sets no handler.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    monkeypatch.setattr("rich.progress.Progress.update", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    status, output, errors = tightrope("run", "p.toml", "--decisions", "out.csv", "--report", "out.html")
    assert (status, output) == (130, "")
    assert "Traceback" not in errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["jobs.csv", "p.toml"]


def test_json_agrees_with_the_decisions(tightrope, jobs):
    status, out, _ = tightrope("run", "p.toml", "--json", "--decisions", "out.parquet")
    result, played = json.loads(out), list(pl.read_parquet("out.parquet").select("row", "action").iter_rows())
    assert (status, result["rounds"]) == (0, 300)
    assert result["objective"] == sum(jobs[f"won_{action}"][row] for row, action in played)
    spent = sum(0.1 if action == "small" else 1 for _, action in played)
    assert result["constraints"]["spend"]["used"] == pytest.approx(spent)
    assert tightrope("run", "p.toml", "--json")[1] == out
    assert json.loads(tightrope("run", "p.toml", "--json", "--seed", "3")[1])["seed"] == 3


def test_names_stay_text_in_a_spreadsheet(tightrope):
    tightrope("run", "p.toml", "--decisions", "out.csv")
    assert set(pl.read_csv("out.csv")["action"]) == {"small", "'=large"}


def test_a_report_leaves_the_json_as_it_is_and_spares_the_inputs(tightrope):
    assert (
        tightrope("run", "p.toml", "--json", "--report", "out.html")[1]
        == tightrope("run", "p.toml", "--json")[1]
    )
    assert "Every limit held throughout." in Path("out.html").read_text("utf-8")
    Path("p.html").write_text(PROBLEM)
    assert "overwrite an input" in tightrope("run", "p.html", "--report", "./p.html")[2]


def test_data_replaces_the_files_table(tightrope, jobs):
    jobs.head(20).write_parquet("few.parquet")
    assert json.loads(tightrope("run", "p.toml", "--json", "--data", "few.parquet")[1])["rounds"] == 20


def test_another_policy_drops_the_files_settings(tightrope):
    Path("p.toml").write_text(PROBLEM + 'policy = { name = "pessimistic-optimistic", radius = 1 }')
    assert json.loads(tightrope("run", "p.toml", "--json", "--policy", "auto")[1])["policy"] == "auto"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run none.toml", "none.toml"),
        ("run p.toml --data none.csv", "none.csv"),
        ("run p.toml --policy atuo", "did you mean 'auto'"),
        ("run p.toml --seed -1", "seed"),
        ("run p.toml --decisions ./jobs.csv", "overwrite an input"),
        ("run p.toml --decisions out.txt", ".csv or .parquet"),
        ("run p.toml --decisions nowhere/out.csv", "nowhere"),
        ("run p.toml --report out.pdf", ".html"),
        ("run p.toml --report nowhere/out.html", "nowhere"),
        ("demo flight", "did you mean 'flights'"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(tightrope, arguments, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, errors = tightrope(*arguments.split())
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def interrupted():
        with written_whole(tmp_path / "p.toml") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (tmp_path / "p.toml").read_text() == PROBLEM
    assert sorted(path.name for path in tmp_path.iterdir()) == ["jobs.csv", "p.toml"]


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "tightrope", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "demo" in done.stdout
    assert not {"numpy", "numba", "polars"} & set(done.stderr.split())
