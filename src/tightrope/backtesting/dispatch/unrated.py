"""A table in which some rewards are unknown."""

from dataclasses import replace

import numpy as np

from tightrope.backtesting import unrated
from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.result import Result
from tightrope.backtesting.yardsticks import luck
from tightrope.jit.state import Floats, Ints

_MOST_UNRATED = 0.05
"""Hindsight and the offline model choose row by row, which takes nearly every reward."""


def fill_and_doubt(rewards: Floats, options: Ints) -> Floats:
    """Fill in the unrated rounds. Returns what each round adds to the error of that."""
    weights = unrated.fill_unrated(rewards, options)
    return unrated.influences(rewards, np.sqrt(weights * np.maximum(weights - 1.0, 0.0)))


def allowing_for_unrated(result: Result, outcomes: Outcomes, influences: Floats | None) -> Result:
    """`influences` has what each row adds to the error of the policy's mean, if the rows are the whole run's."""
    assert outcomes.rated is not None
    known, yardsticks, notes = outcomes.rated & outcomes.offered, dict(result.yardsticks), list(result.notes)
    if (mix := yardsticks.get("best_fixed_mix")) is not None and known.any():
        rows, actions = np.nonzero(known)
        ratings = luck.Ratings(rows, actions, outcomes.rewards[known], outcomes.plays[rows])
        usage = np.einsum("n,nca->ca", outcomes.plays / result.rounds, outcomes.usage)
        found = luck.luck_of_mix(
            luck.average_row(outcomes, ratings.means(known.shape[1]), usage, result.rounds), ratings
        )
        # Only the unrated part of this table is in doubt.
        unknown = 1.0 - known.sum(axis=0) / np.maximum(outcomes.offered.sum(axis=0), 1)
        theirs = np.bincount(rows, found.influences * np.sqrt(unknown)[actions], len(known))
        own = 0.0 if result.interval is None else (result.interval.high - result.interval.estimate) / 1.96
        variance = own**2 + theirs @ theirs - (0.0 if influences is None else 2.0 * influences @ theirs)
        sign, found = (
            1.0 if result.goal == "reward" else -1.0,
            found._replace(optimism=found.optimism * unknown.max()),
        )
        mean = result.objective / result.rounds
        yardsticks["best_fixed_mix"] = luck.allowing_for(
            found, mix, mean, max(float(variance), 0.0), result.rounds, sign
        )
    if known.sum() >= (1 - _MOST_UNRATED) * outcomes.offered.sum():
        return replace(result, yardsticks=yardsticks)
    yardsticks.pop("offline_model", None)
    notes.append(
        f"Hindsight and the offline model are left out: they need the {result.goal} of nearly every row."
    )
    pooled = {name: limits for name, limits in result.pooled.items() if name in yardsticks}
    return replace(result, hindsight=None, yardsticks=yardsticks, pooled=pooled, notes=notes)
