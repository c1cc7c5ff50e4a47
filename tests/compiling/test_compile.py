"""After `tightrope compile`, nothing compiles: not on another processor, and not with a read-only cache."""

import json
import os
import sys
from pathlib import Path

import numba
import polars as pl
import pytest

import tightrope as tr
from benchmarks.service.processes import Server
from benchmarks.starting import as_processor, python, read_only_copy, runnable_levels
from tests.compiling import uses
from tightrope.jit import cache, kernels, shelter
from tightrope.jit.numba_internals.processors import LEVELS, own_level
from tightrope.precompiling import needs_of
from tightrope.research.scenarios import catalogue

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="the compiler is switched off")
linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs file modes that root obeys too")


@linux
def test_nothing_compiles_afterwards(tmp_path, monkeypatch):
    """It is one test because the command is slow. The usual cache lends it the inner kernels."""
    paths = uses.write_problems(tmp_path)
    said = python("-m", "tightrope", "compile", *paths, folder=tmp_path).stdout
    assert f"Cache: {cache.folder().absolute()}, " in said
    assert said.count("is ready for live use and its backtest") == 2

    names = {each.name_in_cache() for path in paths for each in needs_of(tr.Problem.from_file(path)).variants}
    uses.write_tables(tmp_path)
    with read_only_copy([cache.entry_path(name, level) for name in names for level in LEVELS]) as variables:
        again = python("-m", "tightrope", "compile", *paths, folder=tmp_path, **variables)
        assert f"0 compiled, and {len(names)} already" in again.stdout

        outcomes = {}
        for level in runnable_levels():
            done = python(uses.__file__, *paths, folder=tmp_path, **variables, **as_processor(level))
            assert done.stderr == ""
            outcomes[level] = json.loads(done.stdout)
        routed, bought = outcomes[own_level()]
        for level, (other_routed, other_bought) in outcomes.items():
            assert other_bought["made"] == pytest.approx(bought["made"])
            assert other_bought["total"] == pytest.approx(bought["total"])
            # Without a fused multiply-add the last bits differ, which can turn a tie between actions.
            assert other_routed == routed or level == "x86-64"

        for name, value in (variables | {"TIGHTROPE_QUIET": ""}).items():
            monkeypatch.setenv(name, str(value))
        with Server([*paths, "--store", tmp_path / "journal.db"]) as server:
            server.start()
            with tr.Client(server.url, "gateway") as client:
                row = pl.read_parquet(tmp_path / "gateway.parquet").row(0, named=True)
                client.learn(client.decide(row).id, 1.0, usage={"team": 1.0})
                assert client.accounts["team[team 0]"].used == 1.0
            assert not [line for line in server.log if "kernel" in line["event"]]


def on_a_log(problem, table):
    taken = pl.Series([problem.actions[t % len(problem.actions)] for t in range(len(table))])
    logged = {"action": "taken", "probability": 1 / len(problem.actions)}
    return problem.replace(data={"logged": logged}), table.with_columns(taken=taken)


@pytest.mark.parametrize(
    ("name", "rounds", "change"),
    [
        ("four-arms", 420, on_a_log),
        ("dosing", 16, None),
        ("battery", 16, None),
        ("pacing", 16, None),
        ("production", 16, None),
        ("spot-market", 16, None),
        (
            "ridge-log",
            16,
            lambda problem, table: (problem.replace(policy={"name": "vqb", "schedule": 3}), table),
        ),
    ],
)
def test_every_entry_that_other_kinds_of_problem_call_is_foreseen(name, rounds, change, monkeypatch):
    """The kernels run as plain Python, so this compiles nothing."""
    scenario, called = catalogue.simulate(name, rounds), set()
    problem, table = (change or (lambda *both: both))(scenario.problem, pl.DataFrame(scenario.table))
    foreseen = set(needs_of(problem).variants)

    def note_call(entry, signature, states, references):
        called.add(kernels.Variant(entry._function, signature))
        return entry._interpreted(states)

    monkeypatch.setattr(shelter, "compiler_is_lost", lambda: True)
    monkeypatch.setattr(kernels.Entry, "_bound", note_call)
    uses.use(problem, table)
    assert len(called) >= 4
    assert called <= foreseen


def test_a_problem_with_no_outcomes_is_compiled_for_live_use():
    needs = needs_of(tr.Problem("dispatch", actions=["a", "b"]))
    assert "a backtest needs reward or cost" in needs.no_backtest
    assert {"decide", "learn", "_learn_offline"} <= {each.function.__name__ for each in needs.variants}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("kind = ", "not valid TOML"),
        ('kind = "dispatch"\nactions = ["a"]\npolicy.nonsense = 1', "nonsense"),
    ],
)
def test_a_wrong_problem_is_refused_before_any_work(tightrope, tmp_path, monkeypatch, text, cause):
    monkeypatch.setenv("TIGHTROPE_CACHE", str(tmp_path / "cache"))
    uses.write_problems(tmp_path)
    if text:
        Path("wrong.toml").write_text(text)
    status, printed, errors = tightrope("compile", "buying.toml", "wrong.toml")
    assert (status, printed) == (2, "")
    assert errors.startswith("error: wrong.toml")
    assert cause in errors
    assert not Path("cache").exists()


def test_a_cache_that_cannot_be_written_is_an_error(tightrope, tmp_path, monkeypatch):
    monkeypatch.setenv("TIGHTROPE_CACHE", str(Path(os.devnull) / "cache"))
    uses.write_problems(tmp_path)
    status, printed, errors = tightrope("compile", "buying.toml")
    assert (status, printed) == (2, "")
    assert f"error: cannot write the cache in {os.devnull}" in errors


def test_it_is_an_error_to_compile_without_the_compiler(tightrope, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    uses.write_problems(tmp_path)
    status, _, errors = tightrope("compile", "buying.toml")
    assert status == 2
    assert "NUMBA_DISABLE_JIT" in errors
