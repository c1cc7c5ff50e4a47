"""Do a log's 95% intervals cover the truth? `python -m benchmarks.log_intervals [LOGS]`.

`llm-two-models` is turned into logs: rows are drawn with replacement, and a logger picks one action in each.
The truth is the mean of many live runs as long as the logs stand for. Width is the intervals' mean width
over the 2 x 1.96 standard deviations that the estimates really have.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import tightrope as tr
from tightrope.backtesting.api import prepare
from tightrope.backtesting.dispatch.replay import lay_out_feedback, replay
from tightrope.dispatch.engine import Engine
from tightrope.tables.reader import read_table

PROBLEM = Path(__file__).parents[2] / "shared" / "problems" / "llm-two-models.toml"
LIVE_RUNS = 400
LEAST_COVERAGE, MOST_WIDTH = 0.92, 1.3


def chance_of_large(table: pl.DataFrame, skewed: bool) -> np.ndarray:
    """The skewed logger mostly sends long prompts to the large model, and short ones to the small."""
    tokens = table["tokens_in_est"].to_numpy()
    return np.where(tokens > np.median(tokens), 0.7, 0.2) if skewed else np.full(len(tokens), 0.5)


def estimate(
    problem: tr.Problem, table: pl.DataFrame, skewed: bool, seed: int
) -> tuple[int, list[list[float]]]:
    random = np.random.default_rng([seed, skewed])
    rows = random.integers(len(table), size=len(table))
    chance, drawn = chance_of_large(table, skewed)[rows], table[rows]
    large = random.random(len(rows)) < chance
    small_name, large_name = problem.actions
    log = drawn.with_columns(
        action=pl.Series(np.where(large, large_name, small_name)),
        chance=np.where(large, chance, 1 - chance),
        reward=np.where(large, drawn[f"reward_{large_name}"], drawn[f"reward_{small_name}"]),
    )
    logged = {"logged": {"action": "action", "probability": "chance"}}
    problem = problem.replace(reward="reward", data=logged, seed=seed)
    result = prepare(problem, log).play(problem)
    assert result.log is not None
    intervals = result.log.objective, result.log.usage["spend"]
    return result.rounds, [[each.estimate, each.low, each.high] for each in intervals]


def live_means(problem: tr.Problem, table: pl.DataFrame, rounds: int) -> np.ndarray:
    row, feedback = lay_out_feedback(Engine(problem))
    cells = read_table(table, row, problem).cells
    rewards, costs = (
        table[[f"{name}_{action}" for action in problem.actions]].to_numpy() for name in ("reward", "cost")
    )
    runs = []
    for seed in range(LIVE_RUNS):
        order = np.random.default_rng([seed, 2]).integers(len(table), size=rounds)
        options, _ = replay(Engine(problem.replace(seed=seed)), feedback, cells, order)
        served = options < len(problem.actions)
        runs.append(
            [outcomes[order[served], options[served]].sum() / rounds for outcomes in (rewards, costs)]
        )
    return np.mean(runs, axis=0)


def main() -> None:
    problem, logs, missed = tr.Problem.from_file(PROBLEM), int(sys.argv[1]) if sys.argv[1:] else 400, False
    table = pl.read_parquet(str(problem.data.path)).drop("prompt")
    for skewed in (False, True):
        rounds, found = zip(*(estimate(problem, table, skewed, seed) for seed in range(logs)), strict=True)
        truths = live_means(problem, table, round(np.mean(rounds)))
        for name, truth, (middle, low, high) in zip(
            ("reward", "spend"), truths, np.transpose(found, (1, 2, 0)), strict=True
        ):
            coverage = np.mean((low <= truth) & (truth <= high))
            width = np.mean(high - low) / (2 * 1.96 * middle.std(ddof=1))
            missed |= coverage < LEAST_COVERAGE or width > MOST_WIDTH
            print(
                f"{'skewed' if skewed else 'uniform':8}{name:7}{np.mean(rounds):6.0f} rounds  truth {truth:.5g}  "
                f"mean estimate {middle.mean():.5g}  coverage {coverage:.1%}  width {width:.2f}",
                flush=True,
            )
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
