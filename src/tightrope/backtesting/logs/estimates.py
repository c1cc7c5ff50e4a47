"""Estimates from a log, with their intervals."""

import math
from dataclasses import replace

import numpy as np

from tightrope.backtesting.logs.reading import Log
from tightrope.backtesting.logs.replay import Rounds
from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.result import Interval
from tightrope.jit.state import Floats, Ints

_NORMAL_95 = 1.96
_DEVIATIONS_PER_MEDIAN = 1.4826


def interval(estimate: float, error: float) -> Interval:
    return Interval(
        float(estimate), float(estimate - _NORMAL_95 * error), float(estimate + _NORMAL_95 * error)
    )


def standard_error(values: Floats) -> float:
    return float(values.std()) / math.sqrt(max(len(values) - 1, 1))


def resampled_errors(runs: Floats) -> Floats:
    """The spread of each column. A row drawn twice misleads a learner far more often than new rows do,
    so a run that went astray counts as three robust deviations at most."""
    deviations = runs - np.median(runs, axis=0)
    robust = _DEVIATIONS_PER_MEDIAN * np.median(np.abs(deviations), axis=0)
    bound = np.where(robust > 0, 3 * robust, np.inf)
    # Student's t, near enough, for a spread that is itself estimated.
    errors: Floats = np.clip(deviations, -bound, bound).std(axis=0, ddof=1) * (1.0 + 1.4 / (len(runs) - 1))
    return errors


def mean_interval(values: Floats) -> Interval:
    return interval(values.mean(), standard_error(values))


def rewards_of(outcomes: Outcomes, rows: Ints, options: Ints) -> Floats:
    """Where the option is a decline (-1, or the number of actions), its stated value."""
    actions = outcomes.rewards.shape[1]
    declined = (options < 0) | (options == actions)
    return np.where(
        declined, outcomes.unoffered_reward, outcomes.rewards[rows, np.where(declined, 0, options)]
    )


def usage_moments(outcomes: Outcomes, rows: Ints, options: Ints) -> tuple[Floats, Floats]:
    """Each account's mean usage per round, and that mean's standard error if rounds were independent."""
    taken = (options >= 0) & (options < outcomes.rewards.shape[1])
    usage, accounts = outcomes.usage[rows[taken], :, options[taken]], outcomes.account_of[:, options[taken]].T
    mean, square = (
        np.bincount(accounts.ravel(), amounts.ravel(), len(outcomes.names)) / len(rows)
        for amounts in (usage, usage**2)
    )
    return mean, np.sqrt(np.maximum(square - mean**2, 0.0) / max(len(rows) - 1, 1))


def doubly_robust(outcomes: Outcomes, log: Log, rounds: Rounds) -> Floats:
    """Per row: the policy's own prediction, corrected by the weighted error wherever the log took its action."""
    rewards = rewards_of(outcomes, rounds.rows, rounds.options)
    weights = (rounds.options == log.actions[rounds.rows]) / log.chances[rounds.rows]
    corrected: Floats = rounds.estimates + weights * (rewards - rounds.estimates)
    return corrected


def average_row(outcomes: Outcomes, log: Log, rounds: int, allowances: Floats) -> Outcomes:
    """One row with each action's mean outcomes, weighted by inverse probability, played `rounds` times."""
    actions = outcomes.rewards.shape[1]
    rows = log.usable[log.actions[log.usable] >= 0]
    taken, weights = log.actions[rows], 1.0 / log.chances[rows]
    totals = np.maximum(np.bincount(taken, weights, actions), 1e-300)
    columns = [outcomes.rewards[rows, taken], *outcomes.usage[rows, :, taken].T]
    means = np.array([np.bincount(taken, weights * column, actions) / totals for column in columns])
    return replace(
        outcomes,
        plays=np.array([float(rounds)]),
        rewards=means[:1],
        usage=means[None, 1:],
        offered=np.ones((1, actions), bool),
        allowances=allowances,
        numbers=np.zeros((1, 0)),
        categories=np.zeros((1, 0)),
        action_features=np.zeros((1, 0, actions)),
    )
