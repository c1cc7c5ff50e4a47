"""A comparison in one process, against single backtests and SciPy."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import tightrope as tr
from tests.sweeps import cases
from tightrope.backtesting.api import prepare
from tightrope.backtesting.dispatch import run as dispatch
from tightrope.report.comparison import standings
from tightrope.research.scenarios import catalogue as scenarios
from tightrope.sweeps import cache as keeping
from tightrope.sweeps.intervals import student_quantile

THEOREM = "pessimistic-optimistic"


def compare(problem=None, table=None, **arguments):
    """The comparison, and how many of its runs had been kept."""
    counts = []
    subject = (problem,) if isinstance(problem, str) else (problem or cases.problem(), table or cases.table())
    defaults = {
        "policies": ["auto"],
        "seeds": 3,
        "workers": 1,
        "progress": lambda done, _: counts.append(done),
    }
    return tr.compare(*subject, **defaults | arguments), counts[0] if counts else None


def test_each_run_is_the_backtest_with_that_seed_and_intervals_are_paired():
    found, _ = compare(cases.problem(seed=7), policies=[THEOREM, "auto"], seeds=5)
    means = {}
    for name in (THEOREM, "auto"):
        results = [tr.backtest(cases.problem(seed=7 + at, policy=name), cases.table()) for at in range(5)]
        runs = found.runs.filter(policy=name)
        assert runs["objective"].to_list() == [result.objective for result in results]
        assert runs["regret"].to_list() == pytest.approx(
            [each.hindsight - each.objective for each in results]
        )
        spent = [result.constraints["spend"] for result in results]
        assert runs["worst_shortfall_share"].to_list() == [
            each.worst_shortfall / each.allowance for each in spent
        ]
        assert found.accounts.filter(policy=name)["shortfall"].to_list() == [each.shortfall for each in spent]
        assert found.curves.filter(policy=name, round=120)["objective"].equals(runs["objective"])
        means[name] = runs["objective"].to_numpy() / 120
    line = found.table.row(1, named=True)
    paired = stats.ttest_rel(means["auto"], means[THEOREM]).confidence_interval()
    assert (line["difference_low"], line["difference_high"]) == pytest.approx(tuple(paired))
    alone = stats.ttest_1samp(means["auto"], 0).confidence_interval()
    assert (line["mean_objective_low"], line["mean_objective_high"]) == pytest.approx(tuple(alone))


@pytest.mark.parametrize("freedom", [1, 2, 9, 99_999])
def test_students_quantile(freedom):
    assert student_quantile(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-6)


def test_a_scenario_gives_all_policies_the_same_table_and_its_yardsticks_once(monkeypatch):
    assessed, assess = [], dispatch.assess
    monkeypatch.setattr(dispatch, "assess", lambda *given: assessed.append(1) or assess(*given))
    policies = [{"name": "auto", "explore": 0}, {"name": "auto", "explore": 0.0}]
    found, _ = compare("four-arms", policies=policies, horizons=[200, 100], sizes={"allowance": 0.05})
    assert len(assessed) == 6
    assert found.runs["difference"].to_list() == [0] * 12
    assert found.runs["objective"].n_unique() > 2
    # A quarter of the pulls can go to the arm that pays 0.7, and the rest pay 0.1.
    assert (found.runs["objective"] + found.runs["regret"]).to_list() == pytest.approx(
        found.runs["horizon"] / 4
    )
    ends = found.curves.filter(pl.col("round") == pl.col("horizon"))
    assert ends["regret"].to_list() == pytest.approx(found.runs["regret"])


def test_allocate_has_the_backtests_measures_for_every_policy():
    found, _ = compare(
        "job-scheduling", policies=["vqb"], settings={"vqb": {"schedule": [1, 2]}}, horizons=[60]
    )
    scenario = scenarios.simulate("job-scheduling", 60, seed=2)
    result = tr.backtest(scenario.problem.replace(policy={"name": "vqb", "schedule": 2}), scenario.table)
    run = found.runs.row(-1, named=True)
    assert (run["policy"], run["objective"]) == ("vqb schedule=2", result.objective)
    assert run["dynamic_regret"] == pytest.approx(result.measures.dynamic_regret)
    assert run["regret"] == pytest.approx(result.measures.regret)
    assert found.curves["dynamic_regret"][-1] == pytest.approx(run["dynamic_regret"])
    violations = [each.hard_violation for each in result.measures.constraints.values()]
    assert found.accounts["hard_violation"][-2:].to_list() == violations


def test_a_horizon_cuts_a_table_short_and_scales_a_total():
    def stated(rounds):
        total = tr.AtMost(rounds / 2, usage={"small": 0.1, "large": 1}, per="run")
        return cases.problem(horizon=rounds, constraints={"spend": total}, data={})

    found, _ = compare(stated(120), horizons=[40], seeds=1)
    start = tr.backtest(stated(40), {name: column[:40] for name, column in cases.table().items()})
    assert found.runs.select("objective", "hindsight").row(0) == pytest.approx(
        (start.objective, start.hindsight)
    )
    assert found.table["mean_objective_low"][0] is None


def test_a_logs_interval_is_no_narrower_than_one_runs():
    random, outcomes = np.random.default_rng(1), cases.table(600)
    large = random.random(600) < 0.5
    log = {"action": np.where(large, "large", "small"), "won": np.where(large, *reversed(outcomes.values()))}
    problem = cases.problem(data={"logged": {"action": "action", "probability": "p"}}).replace(reward="won")
    log["p"] = np.full(600, 0.5)
    found, _ = compare(problem, log, policies=["auto", THEOREM], seeds=8)
    one = prepare(problem, log).play(problem.replace(policy=THEOREM), yardsticks=False)
    assert found.runs.filter(policy=THEOREM)["objective"][0] == one.objective
    line = found.table.row(1, named=True)
    reach = one.log.objective.high - one.log.objective.estimate
    assert line["mean_objective_high"] - line["mean_objective"] > 0.9 * reach
    assert line["difference_high"] - line["difference"] > 1.2 * reach


def test_an_interrupted_sweep_resumes(tmp_path):
    def interrupt(done, total):
        if done == 4:
            raise KeyboardInterrupt

    policies = ["auto", f"{cases.policy_file(tmp_path)}:Noisy"]
    with pytest.raises(KeyboardInterrupt):
        compare(policies=policies, folder=tmp_path, progress=interrupt)
    next((tmp_path / "cells").iterdir()).write_text('{"status": "fini')
    (resumed, kept), (straight, _) = compare(policies=policies, folder=tmp_path), compare(policies=policies)
    assert kept == 3
    assert resumed.runs.equals(straight.runs)
    assert resumed.curves.equals(straight.curves)
    assert compare(policies=policies, folder=tmp_path, seeds=4)[1] == 6


def test_a_run_is_never_reused_for_anything_else(tmp_path, monkeypatch):
    def kept(*subject, **arguments):
        return compare(*subject, **{"folder": tmp_path, "seeds": 1, "yardsticks": False} | arguments)[1]

    assert [kept(), kept()] == [0, 1]
    edited = cases.table()
    edited["won_large"][-1] = 0.5
    assert kept(None, edited) == kept(cases.problem(0.6)) == kept(cases.problem(seed=1)) == 0
    assert kept(horizons=[120]) == kept(horizons=[60]) == kept(yardsticks=True) == 0
    assert kept(settings={"auto": {"explore": [0.1]}}) == kept(cases.problem(policy={"memory": 50})) == 0
    assert [kept("four-arms", horizons=[50], sizes={"allowance": each}) for each in (0.1, 0.2, 0.1)] == [
        0,
        0,
        1,
    ]

    own = [f"{cases.policy_file(tmp_path)}:Noisy"]
    assert [kept(policies=own), kept(policies=own)] == [0, 1]
    for name in ("mine.py", "helper.py"):
        with (tmp_path / name).open("a") as file:
            file.write("EDITED = 1\n")
        assert kept(policies=own) == 0

    class Passed(tr.DispatchPolicy):
        def score(self, job):
            return [0, 1]

    assert [kept(policies=[Passed]), kept(policies=[Passed])] == [0, 0]
    monkeypatch.setattr(keeping, "_PACKAGE", tmp_path)
    monkeypatch.setattr(keeping, "code_digest", keeping.code_digest.__wrapped__)
    assert [kept(), kept()] == [0, 1]
    (tmp_path / "helper.py").write_text("")
    assert kept() == 0


def test_runs_that_fail_are_shown_and_the_rest_go_on(tmp_path):
    file = cases.policy_file(tmp_path)
    policies = ["auto", f"{file}:Raises", f"{file}:Diverges", "vqb", "safe-lucb"]
    found, _ = compare(policies=policies, folder=tmp_path)
    assert found.runs["status"].to_list() == [*["finished"] * 4, "failed", "finished", *["diverged"] * 3]
    assert found.table["finished"].to_list() == [3, 2, 0]
    assert "KeyError: '<b>missing</b>' (mine.py, line" in found.runs["reason"][4]
    assert "dispatch" in found.unfit["vqb"]
    assert "action_context" in found.unfit["safe-lucb"]
    assert compare(policies=policies, folder=tmp_path)[1] == 8


def test_a_policy_that_only_the_table_rules_out_is_left_out_too():
    found, _ = compare(cases.problem(0.05), policies=["auto", THEOREM])
    assert "room to spare" in found.unfit[THEOREM]
    assert found.table["policy"].to_list() == ["auto"]
    assert "no plan meets" in found.notes[-1]


def test_more_reward_beats_the_first_only_as_far_within_the_limits(tmp_path):
    arguments = {"policies": [f"{cases.policy_file(tmp_path)}:Noisy"], "yardsticks": False}
    for limit, verdict in [(1, "lean=9 beat Noisy lean=-9"), (0.5, "every other policy ends further behind")]:
        found, _ = compare(cases.problem(limit), settings={"Noisy": {"lean": [-9, 9]}}, **arguments)
        assert verdict in standings.verdict(found)
    found, _ = compare(cases.problem(1), settings={"Noisy": {"lean": [9, -9, 8]}}, **arguments)
    assert "too close to tell apart" in standings.verdict(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policies": ["atuo"]}, "did you mean 'auto'"),
        ({"policies": "auto"}, "must be a list"),
        ({"policies": ["auto", "auto"]}, "named twice"),
        ({"policies": ["vqb"]}, "none of the policies fits"),
        ({"settings": {"auto": {"explor": [0.1]}}}, "did you mean 'explore'"),
        ({"settings": {"auto": {"explore": 0.1}}}, "must list the values"),
        ({"settings": {"pid": {"step": [1]}}}, "not compared"),
        ({"settings": {"auto": {"explore": [0] * 999, "memory": [50] * 999}}}, "most supported is 1,000"),
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"seeds": 100_000, "horizons": [1, 2]}, "most supported is 100,000"),
        ({"horizons": [121]}, "at most 120"),
        ({"sizes": {"arms": 2}}, "only a scenario"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "one or the other"),
        ({"problem": "four-arm"}, "did you mean 'four-arms'"),
        ({"problem": "four-arms", "sizes": {"late": 1}}, "true or false"),
        ({"problem": "fog", "sizes": {"nodes": 10**6}}, "nodes"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, tmp_path):
    with pytest.raises(tr.InputError, match=message):
        compare(**arguments, folder=tmp_path / "new")
    assert not (tmp_path / "new").exists()
