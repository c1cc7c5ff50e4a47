"""Limits for groups of rows, against the dense solver with one account for each group."""

from dataclasses import replace

import numpy as np
import pytest

from tightrope.backtesting.yardsticks.grouped import Grouped, Partition
from tightrope.backtesting.yardsticks.programme import Programme
from tightrope.backtesting.yardsticks.solving import solve

ROWS, OPTIONS = 40, 4


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("sizes", [(5,), (6, 2)])
def test_the_best_plan_and_the_bound(seed, sizes):
    random = np.random.default_rng(seed)
    # Whole numbers make ties. The last option is declining.
    rewards = random.integers(5, size=(OPTIONS, ROWS)).astype(float)
    usage = random.integers(-1, 6, size=(OPTIONS, len(sizes), ROWS)).astype(float)
    offered = random.random((OPTIONS, ROWS)) < 0.8
    rewards[-1], usage[-1], offered[-1] = 0, 0, True
    partitions = [
        Partition(
            c,
            c,
            np.arange(ROWS) % size,
            random.uniform(0, 60 / size, size),
            np.arange(size),
            [],
            False,
            False,
        )
        for c, size in enumerate(sizes)
    ]

    def dense(usage, limits):
        return Programme(
            weights=np.full(ROWS, 1 / ROWS),
            rewards=rewards,
            usage=usage,
            offered=offered,
            account_of=np.tile(np.arange(len(limits)), (OPTIONS, 1)),
            limits=np.array(limits) / ROWS,
            exact=np.zeros(len(limits), bool),
        )

    spread = [usage[:, each.constraint] * (each.group == at) for each in partitions for at in each.owner]
    full = dense(np.stack(spread, axis=1), np.concatenate([each.limits for each in partitions]))
    best = ROWS * full.reward(solve(full).plan)
    pooled = dense(usage, [each.limits.sum() for each in partitions])
    grouped = Grouped(pooled, ROWS, partitions)
    plan = grouped.best_plan()
    assert grouped.total(plan) == pytest.approx(best)
    assert plan.min() > -1e-7
    assert full.overrun(plan).max() < 1e-7
    prices = solve(pooled).prices
    assert best - 1e-6 <= grouped.bound(prices) <= ROWS * pooled.bound(prices) + 1e-6
    impossible = [partitions[0]._replace(limits=partitions[0].limits - 1000), *partitions[1:]]
    assert replace(grouped, partitions=impossible).best_plan() is None
