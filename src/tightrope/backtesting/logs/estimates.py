"""Estimates from a log, with their intervals."""

from typing import NamedTuple

import numpy as np

from tightrope.backtesting.logs.reading import Log
from tightrope.backtesting.logs.replay import Rounds
from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.unrated import fill_unrated, influences
from tightrope.backtesting.yardsticks import luck
from tightrope.backtesting.yardsticks.luck import Ratings
from tightrope.jit.state import Floats, Ints

_SHARED_LUCK = 0.3
"""Replays of one log share some of their luck in learning. It is taken to be this part of what they do not
share; or as much, where they all learn from the same few ratings."""


def rewards_of(outcomes: Outcomes, rows: Ints, options: Ints) -> Floats:
    """NaN where it is unknown. Where the option is a decline (-1, or the number of actions), its stated value."""
    declined = (options < 0) | (options == outcomes.rewards.shape[1])
    cells = rows, np.where(declined, 0, options)
    rewards = outcomes.rewards[cells]
    if outcomes.rated is not None:
        rewards[~outcomes.rated[cells]] = np.nan
    return np.where(declined, outcomes.unoffered_reward, rewards)


def _by_account(outcomes: Outcomes, rows: Ints, actions: Ints, weights: Floats, power: int) -> Floats:
    usage, accounts = outcomes.usage[rows, :, actions], outcomes.account_of[:, actions].T
    amounts = weights[:, None] * usage**power
    return np.bincount(accounts.ravel(), amounts.ravel(), len(outcomes.names)).astype(float)


def usage_moments(outcomes: Outcomes, rows: Ints, options: Ints) -> tuple[Floats, Floats]:
    """Each account's mean usage per round, and that mean's variance if rounds were independent."""
    taken = (options >= 0) & (options < outcomes.rewards.shape[1])
    weights = np.full(taken.sum(), 1.0 / len(rows))
    mean, square = (_by_account(outcomes, rows[taken], options[taken], weights, power) for power in (1, 2))
    return mean, np.maximum(square - mean**2, 0.0) / max(len(rows) - 1, 1)


class Pooled(NamedTuple):
    """Over several replays. Entry 0 is the reward, and the others are the accounts."""

    means: Floats
    variances: Floats
    influences: Floats
    """By row of the log: what it adds to the error of the reward."""


class Replays:
    """Averages replays of one log. They share rows, so the error of their mean is counted row by row."""

    def __init__(self, outcomes: Outcomes, log: Log) -> None:
        self._outcomes, self._log = outcomes, log
        self._influences, self._played, self._served = np.zeros((3, len(log.actions)))
        self._means: list[Floats] = []
        self._variances: list[Floats] = []

    def add(self, rounds: Rounds) -> Floats:
        """Returns each round's reward, with the unrated ones filled in."""
        rewards = rewards_of(self._outcomes, rounds.rows, rounds.options)
        own = influences(rewards, fill_unrated(rewards, rounds.options))
        usage, variances = usage_moments(self._outcomes, rounds.rows, rounds.options)
        self._influences[rounds.rows] += own
        self._played[rounds.rows] += 1.0 / len(rewards)
        self._served[rounds.rows] += (rounds.options < self._outcomes.rewards.shape[1]) / len(rewards)
        self._means.append(np.append(rewards.mean(), usage))
        self._variances.append(np.append(own @ own, variances))
        return rewards

    def pooled(self) -> Pooled:
        count, means = len(self._means), np.mean(self._means, axis=0)
        if count == 1:
            return Pooled(means, self._variances[0], self._influences)
        own, played, served = self._influences / count, self._played / count, self._served / count
        rows = np.flatnonzero(served)
        squares, products = (
            _by_account(self._outcomes, rows, self._log.actions[rows], (served * weights)[rows], power)
            for weights, power in ((served, 2), (played, 1))
        )
        usage = squares - 2 * means[1:] * products + means[1:] ** 2 * (played @ played)
        of_rows = np.maximum(np.append(own @ own, usage), 0.0)
        # How far the replays differ, and how far they would if their rounds were independent.
        spread = np.var(self._means, axis=0, ddof=1)
        expected = np.maximum(np.mean(self._variances, axis=0) - of_rows, 0.0) * count / (count - 1)
        # A policy steers its usage to a limit that binds, which cancels most of the luck of the rows.
        is_steered = np.append(False, (spread < expected / 2)[1:])
        kept = np.where(is_steered, 2 * (spread / np.where(is_steered, expected, np.inf)) ** 2, 1.0)
        of_learning = np.where(is_steered, spread, np.maximum(spread - expected, 0.0))
        shared = _SHARED_LUCK if self._outcomes.rated is None else 1.0
        return Pooled(means, kept * of_rows + of_learning * (1 / count + shared), own)


def ratings_of(outcomes: Outcomes, log: Log) -> Ratings:
    """Each is weighted by its inverse probability."""
    rows = log.usable[log.actions[log.usable] >= 0]
    rows = rows if outcomes.rated is None else rows[outcomes.rated[rows, log.actions[rows]]]
    return Ratings(
        rows, log.actions[rows], outcomes.rewards[rows, log.actions[rows]], 1.0 / log.chances[rows]
    )


def doubly_robust(outcomes: Outcomes, log: Log, rounds: Rounds) -> Floats:
    """Per row: the policy's own prediction, corrected by the weighted error wherever the log rated its action."""
    logged = rewards_of(outcomes, rounds.rows, log.actions[rounds.rows])
    stands_for = fill_unrated(logged, log.actions[rounds.rows])
    weights = (rounds.options == log.actions[rounds.rows]) * stands_for / log.chances[rounds.rows]
    corrected: Floats = rounds.estimates + weights * (logged - rounds.estimates)
    return corrected


def average_row(outcomes: Outcomes, log: Log, rounds: int) -> Outcomes:
    """Each action's mean outcomes, weighted by inverse probability."""
    actions, rows = outcomes.rewards.shape[1], log.usable[log.actions[log.usable] >= 0]
    taken, weights = log.actions[rows], 1.0 / log.chances[rows]
    usage = [Ratings(rows, taken, each, weights).means(actions) for each in outcomes.usage[rows, :, taken].T]
    means = ratings_of(outcomes, log).means(actions)
    return luck.average_row(outcomes, means, np.reshape(usage, (-1, actions)), rounds)
