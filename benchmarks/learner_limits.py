"""The learner at its limits: accuracy after ten million updates, and the time that a long vector takes.

Run with `python -m benchmarks.learner_limits`.
"""

import sys
import time

import numpy as np

import tightrope as tr
from tightrope.backtesting.dispatch.replay import lay_out_feedback, replay
from tightrope.dispatch.engine import Engine
from tightrope.runtime.control import opened
from tightrope.tables.reader import read_table

_BATCH = 250_000
_FIRST_SECOND = 1.7e9


def error_after(updates: int) -> float:
    """The largest error of an estimate, with a duplicated feature, a raw timestamp and noise of 0.1."""

    def jobs(seconds: np.ndarray, x: np.ndarray) -> dict[str, np.ndarray]:
        trend = seconds / updates
        return {"x": x, "copy": x, "time": _FIRST_SECOND + seconds, "a": x + trend, "b": 1 - x - trend}

    problem = tr.Problem(
        "dispatch",
        actions=["a", "b"],
        context=dict.fromkeys(["x", "copy", "time"], "number"),
        reward={"a": "a", "b": "b"},
    )
    rng, engine = np.random.default_rng(0), Engine(problem)
    row, feedback = lay_out_feedback(engine)
    for start in range(0, updates, _BATCH):
        table = jobs(start + np.arange(_BATCH), rng.normal(size=_BATCH))
        for action in problem.actions:
            table[action] += rng.normal(0, 0.1, _BATCH)
        replay(engine, feedback, read_table(table, row, problem).cells, np.arange(_BATCH))
    router, probes, errors = (
        opened(tr.Dispatcher, engine),
        jobs(np.full(5, updates), np.linspace(-2, 2, 5)),
        [],
    )
    for at in range(5):
        decision = router.decide({name: values[at] for name, values in probes.items()}, explain=True)
        errors.append(abs(decision.explanation[decision.action].estimate - probes[decision.action][at]))
    return max(errors)


def vector_microseconds(width: int = 1536, actions: int = 6, rounds: int = 2000) -> float:
    """CPU time of a live `decide` and `learn`, as the best of five batches."""
    rng = np.random.default_rng(0)
    router = tr.Dispatcher([f"m{i}" for i in range(actions)], context={"embedding": "vector"})
    rows, rewards, times = rng.normal(size=(rounds, width)), rng.random(rounds).tolist(), []
    for _ in range(5):
        start = time.process_time()
        for vector, reward in zip(rows, rewards, strict=True):
            router.learn(router.decide({"embedding": vector}).id, reward)
        times.append((time.process_time() - start) * 1e6 / rounds)
    return min(times)


def main() -> None:
    error, microseconds = error_after(10_000_000), vector_microseconds()
    print(f"Largest error after 10 million updates: {error:.5f} (at most 0.005)")
    print(f"Decide and learn with 1,536 numbers and 6 actions: {microseconds:.1f} µs (at most 100)")
    sys.exit(error > 0.005 or microseconds > 100)


if __name__ == "__main__":
    main()
