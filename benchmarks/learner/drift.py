"""Two language models with no budget. Half way, the large one silently loses 30% of its right answers."""

from pathlib import Path

import numpy as np
import polars as pl

import tightrope as tr
from benchmarks.learner.runs import earned, play, reward_columns, shuffled, with_error
from tightrope.dispatch.core import policy


def spoiled(table: pl.DataFrame, column: str, start: int, stop: int, seed: int) -> pl.DataFrame:
    rounds = np.arange(len(table))
    lost = (np.random.default_rng([seed, 1]).random(len(table)) < 0.3) & (start <= rounds) & (rounds < stop)
    return table.with_columns(pl.Series(column, np.where(lost, 0.0, table[column].to_numpy())))


def main(folder: Path, seeds: range) -> None:
    problem = tr.Problem.from_file(folder / "llm-two-models.toml").replace(constraints={})
    found = {name: [] for name in ("no drift", "after the fall", "the other model", "after a recovery")}
    for seed in seeds:
        stated, table = problem.replace(seed=seed), shuffled(problem, seed)
        small, large = sorted(reward_columns(problem), key=lambda column: table[column].mean())
        half, twice = len(table) // 2, shuffled(problem, seed, 2 * len(table))
        found["no drift"].append(earned(stated, table).mean())
        found["after the fall"].append(
            earned(stated, spoiled(table, large, half, len(table), seed))[half:].mean()
        )
        found["the other model"].append(table[small][half:].mean())
        found["after a recovery"].append(
            earned(stated, spoiled(twice, large, half, 2 * half, seed))[3 * half :].mean()
        )
    for name, values in found.items():
        print(f"{name:20}{with_error(values)}", flush=True)

    # An alarm changes nothing until it is raised, so where nothing drifts, only false ones can cost reward.
    for path in sorted(folder.glob("l*.toml")):
        if not (steady := tr.Problem.from_file(path)).data.time:
            engines = (play(steady.replace(seed=seed), shuffled(steady, seed))[0] for seed in seeds)
            raised = sum(
                any(news[0] == policy.WORSE for news in policy.take_news(each.state.policy))
                for each in engines
            )
            print(f"{path.stem:20}false alarms in {raised} of {len(seeds)} runs", flush=True)
