"""Replays whose true rewards are known, even where the policy is not shown them."""

from collections.abc import Iterable

import numpy as np
import polars as pl

import tightrope as tr
from tightrope.backtesting.dispatch.replay import lay_out_feedback, replay
from tightrope.dispatch.engine import Engine
from tightrope.tables.reader import read_table


def shuffled(problem: tr.Problem, seed: int, rounds: int | None = None) -> pl.DataFrame:
    """The problem's table, shuffled anew as often as the rounds need."""
    table, random = pl.read_parquet(str(problem.data.path)), np.random.default_rng(seed)
    rounds = rounds or len(table)
    order = np.concatenate([random.permutation(len(table)) for _ in range(-(-rounds // len(table)))])
    return table.drop("prompt", strict=False)[order[:rounds]]


def reward_columns(problem: tr.Problem) -> list[str]:
    return [f"reward_{action}" for action in problem.actions]


def rewards_of(problem: tr.Problem, table: pl.DataFrame) -> np.ndarray:
    """(row, option). A decline earns nothing."""
    return table.select(*reward_columns(problem), declined=0.0).cast(pl.Float64).to_numpy()


def play(problem: tr.Problem, table: pl.DataFrame) -> tuple[Engine, np.ndarray]:
    """In the table's order. Returns the engine at the end, and each round's option."""
    engine = Engine(problem)
    row, feedback = lay_out_feedback(engine)
    options, _ = replay(engine, feedback, read_table(table, row, problem).cells, np.arange(len(table)))
    return engine, options


def earned(problem: tr.Problem, table: pl.DataFrame, shown: pl.DataFrame | None = None) -> np.ndarray:
    """Each round's reward in `table`, for a policy that learns from `shown`."""
    _, options = play(problem, table if shown is None else shown)
    return rewards_of(problem, table)[np.arange(len(table)), options]


def with_error(values: Iterable[float]) -> str:
    each = np.array(list(values))
    return f"{each.mean():.4f} ± {each.std(ddof=1) / len(each) ** 0.5:.4f}"
