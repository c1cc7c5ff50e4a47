"""A prepared table can be played again, and the trace agrees with sums made from the decisions."""

import numpy as np
import pytest

import tightrope as tr
from tightrope.backtesting.api import prepare

ROWS = 2000
RANDOM = np.random.default_rng(0)
TABLE = {name: RANDOM.random(ROWS) for name in ("gain_a", "gain_b", "use_a", "use_b")}
TABLE |= {"taken": RANDOM.choice(["a", "b"], ROWS), "chance": np.full(ROWS, 0.5)}
JOBS = tr.Problem(
    "dispatch",
    actions=["a", "b"],
    reward="gain_{action}",
    constraints={"spend": tr.AtMost(0.4, usage="use_{action}")},
    data={"shuffle": True, "delay": 20},
)
PROBLEMS = {
    "dispatch": JOBS,
    "log": JOBS.replace(data={"logged": {"action": "taken", "probability": "chance"}}),
    "allocate": tr.Problem(
        "allocate",
        variables={"a": (0, 1), "b": (0, 1)},
        cost=tr.Cost(linear="gain_{variable}"),
        constraints={"spend": tr.AtLeast(0.4, usage="use_{variable}")},
    ),
}


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_the_trace_hides_no_dip(problem):
    result = tr.backtest(problem, TABLE)
    trace, decisions = result._trace, result.decisions
    amounts = np.transpose(
        [decisions[item] if problem.kind == "allocate" else decisions["action"] == item for item in "ab"]
    )
    gains, uses = (
        (amounts * np.transpose([TABLE[f"{name}_{item}"][decisions["row"]] for item in "ab"])).sum(axis=1)
        for name in ("gain", "use")
    )
    balances = problem.constraints["spend"].sign * np.cumsum(0.4 - uses)
    starts = np.r_[0, trace.rounds[:-1]]
    assert 100 < len(starts) < 400
    assert trace.rounds[-1] == result.rounds
    assert trace.objective == pytest.approx(gains.cumsum()[trace.rounds - 1])
    assert trace.balances[:, 0] == pytest.approx(balances[trace.rounds - 1])
    assert trace.lowest[:, 0] == pytest.approx(np.minimum.reduceat(balances, starts))
    assert trace.highest[:, 0] == pytest.approx(np.maximum.reduceat(balances, starts))
    assert trace.amounts[:, :2] == pytest.approx(np.add.reduceat(amounts.astype(float), starts))
    assert "_trace" not in result.to_dict()


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_playing_again_is_a_fresh_backtest(problem):
    replay, other = prepare(problem, TABLE), problem.replace(seed=5)
    replay.play(problem)
    again = replay.play(other, yardsticks=False)
    assert again.decisions.equals(tr.backtest(other, TABLE).decisions)
    assert again.hindsight is None
    start = replay.play(other, yardsticks=False, most_rows=500)
    assert 200 < start.rounds <= 500
    assert start.decisions.equals(again.decisions[: start.rounds])
