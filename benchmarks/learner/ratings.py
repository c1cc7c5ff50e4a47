"""Six language models, of whose answers only 5% are rated."""

from pathlib import Path

import numpy as np
import polars as pl

import tightrope as tr
from benchmarks.learner.runs import earned, reward_columns, shuffled, with_error

SHARE, USUAL, LONG_RUN, STRIDE = 0.05, "gemini15_flash", 60_000, 1_000


def rewards(problem: tr.Problem, seed: int, rounds: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Of each round: the policy's, and the usual model's."""
    table = shuffled(problem, seed, rounds)
    judged = pl.Series("judged", np.random.default_rng([seed, 1]).random(len(table)) < SHARE)
    shown = table.with_columns(judged).with_columns(pl.when("judged").then(pl.col(reward_columns(problem))))
    return earned(problem.replace(seed=seed), table, shown), table[f"reward_{USUAL}"].cast(
        pl.Float64
    ).to_numpy()


def main(folder: Path, seeds: range) -> None:
    problem = tr.Problem.from_file(folder / "llm-six-models.toml")
    for keys in ({}, {"rated": "judged"}, {"baseline": USUAL}, {"rated": "judged", "baseline": USUAL}):
        stated = problem.replace(**keys)
        print(
            f"{' and '.join(keys) or 'neither':20}{with_error(rewards(stated, seed)[0].mean() for seed in seeds)}"
        )
        leads = np.array([np.subtract(*rewards(stated, seed, LONG_RUN)).cumsum() for seed in seeds])
        so_far = (leads / np.arange(1, LONG_RUN + 1))[:, STRIDE - 1 :: STRIDE]
        worst = so_far.mean(axis=0).argmin()
        print(
            f"  lead over {USUAL} in {LONG_RUN:,} jobs: at worst {with_error(so_far[:, worst])} after "
            f"{(worst + 1) * STRIDE:,}, at the end {with_error(so_far[:, -1])}",
            flush=True,
        )
