"""The best fixed mix, where the actions' means are only estimated.

The best of several noisy means is too high: the winner's curse. A mix that is chosen on half the ratings and scored on
the other half is too low. The truth lies between. If all actions are equal it is the lower one, so the
policy is called worse only if it is below that.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.result import Interval, Yardstick
from tightrope.backtesting.unrated import interval
from tightrope.backtesting.yardsticks import plans
from tightrope.backtesting.yardsticks.programme import Programme
from tightrope.jit.state import Flags, Floats, Ints

_SPLITS = 6
_SPLIT_STREAM = (0, 3)
"""Not a plain seed, with which a simulated log may have drawn its actions."""


class Ratings(NamedTuple):
    """The rewards that are known, always to be maximised."""

    rows: Ints
    actions: Ints
    rewards: Floats
    weights: Floats

    def means(self, actions: int, chosen: Flags | bool = True) -> Floats:
        """An action that has none gets the mean of all."""
        weights = self.weights * chosen
        totals, sums = (
            np.bincount(self.actions, each, actions) for each in (weights, weights * self.rewards)
        )
        return np.where(totals > 0, sums / np.maximum(totals, 1e-300), sums.sum() / max(totals.sum(), 1e-300))


class Luck(NamedTuple):
    optimism: float
    """How far the mix's mean reward falls when it is scored on ratings that it was not chosen by."""
    influences: Floats
    """What each rating adds to the error of that mean."""


def average_row(outcomes: Outcomes, rewards: Floats, usage: Floats, rounds: float) -> Outcomes:
    """One row with each action's mean outcomes, played so many times."""
    return replace(
        outcomes,
        plays=np.array([float(rounds)]),
        rewards=rewards[None],
        rated=None,
        usage=usage[None],
        offered=np.ones((1, len(rewards)), bool),
        numbers=np.zeros((1, 0)),
        categories=np.zeros((1, 0)),
        action_features=np.zeros((1, 0, len(rewards))),
    )


def luck_of_mix(average: Outcomes, ratings: Ratings) -> Luck:
    actions, random = average.rewards.shape[1], np.random.default_rng(_SPLIT_STREAM)

    def best_shares(means: Floats) -> Floats:
        mix = plans.best_fixed_mix(Programme.of(replace(average, rewards=means[None]), np.zeros(1, np.int64)))
        return np.zeros(actions) if mix is None else mix[:actions, 0]

    means, falls = ratings.means(actions), []
    shares, declining = best_shares(means), average.decline_reward or 0.0
    for _ in range(_SPLITS):
        first = (random.random(ratings.rows.max(initial=0) + 1) < 0.5)[ratings.rows]
        one, other = ratings.means(actions, first), ratings.means(actions, ~first)
        for chosen_by, scored_on in ((one, other), (other, one)):
            falls.append(shares @ (means - declining) - best_shares(chosen_by) @ (scored_on - declining))
    totals = np.maximum(np.bincount(ratings.actions, ratings.weights, actions), 1e-300)
    influences = (
        (shares / totals)[ratings.actions] * ratings.weights * (ratings.rewards - means[ratings.actions])
    )
    return Luck(max(float(np.mean(falls)), 0.0), influences)


def allowing_for(
    luck: Luck, mix: Yardstick, mean: float, variance: float, rounds: int, sign: float
) -> Yardstick:
    """The mix at its fair value, with the policy's lead over it.

    `mean` is the policy's objective a round, and `variance` is that of the difference. `sign` is -1 for a cost.
    """
    least = interval(sign * (mean - mix.objective / rounds), math.sqrt(variance))
    low, high = sorted([sign * (least.low + luck.optimism / 2), sign * (least.high + luck.optimism)])
    fair = mix.objective - sign * rounds * luck.optimism / 2
    return replace(mix, objective=fair, lead=Interval(mean - fair / rounds, low, high))
