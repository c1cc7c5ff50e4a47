"""A reward that never came is unknown, not 0. It is taken to be like the rated ones of the same action."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tightrope.backtesting.result import Interval
from tightrope.jit.state import Floats, Ints

_NORMAL_95 = 1.96
FEWEST_RATINGS = 30
"""With fewer, and some missing, there is no verdict."""


def interval(estimate: float, error: float) -> Interval:
    reach = _NORMAL_95 * error
    return Interval(float(estimate), float(estimate - reach), float(estimate + reach))


def fill_unrated(rewards: Floats, options: Ints) -> Floats:
    """Give each NaN its option's mean, in place. Returns how many rounds each one stands for: 0 if it was unrated."""
    rated = ~np.isnan(rewards)
    if rated.all():
        return np.broadcast_to(1.0, len(rewards))
    kinds = options - options.min()
    counts, known = np.bincount(kinds), np.bincount(kinds, rated)
    rewards[~rated] = 0.0
    sums = np.bincount(kinds, rewards)
    means = np.where(known > 0, sums / np.maximum(known, 1), sums.sum() / max(known.sum(), 1))
    rewards[~rated] = means[kinds[~rated]]
    weights: Floats = (counts / np.maximum(known, 1))[kinds] * rated
    return weights


class Gaps(NamedTuple):
    """What a run's unrated rounds leave open, beyond the spread of its ratings."""

    rated: int
    variance: float
    notes: list[str]


def gaps_of(rewards: Floats, options: Ints, actions: Sequence[str]) -> Gaps | None:
    """Before they are filled. None if every round was rated."""
    served, missing = options < len(actions), np.isnan(rewards)
    if not missing.any():
        return None
    known = rewards[served & ~missing]
    scale = (float(np.ptp(known)) or abs(float(known[0])) or 1.0) if len(known) else 0.0
    counts, ratings = (
        np.bincount(options[each], minlength=len(actions)) for each in (served, served & ~missing)
    )
    blind = counts * (ratings == 0) / len(options)
    # By the rule of three, n ratings can miss an outcome that has a chance of 3 / n. An unrated action may be anything.
    reach = scale * (3.0 * float(missing.mean()) / max(len(known), 1) + float(blind.sum()))
    note = (
        f"{blind.sum():.0%} of the jobs went to actions that were never rated, most of all {actions[blind.argmax()]}. "
        "They count as average, and the interval is wider for it."
    )
    return Gaps(len(known), (reach / _NORMAL_95) ** 2, [note] * bool(len(known) and blind.sum() >= 0.01))


def influences(rewards: Floats, weights: Floats) -> Floats:
    """What each round adds to the error of the mean. The sum of their squares is its variance."""
    return weights * (rewards - float(rewards.mean())) / len(rewards)


def mean_interval(rewards: Floats, weights: Floats) -> Interval:
    return interval(rewards.mean(), math.sqrt(np.square(influences(rewards, weights)).sum()))


def note_on_unrated(goal: str, missing: int, count: int, what: str) -> str:
    if missing == count:
        return f"None of the {what} has a {goal}, so every {goal} is unknown, and is shown as 0."
    return (
        f"{missing:,} of the {count:,} {what} have no {goal}. The figures are estimates, which take those to be like "
        f"the others of the same action. If people rate mostly good or mostly bad outcomes, they are biased. "
        f"If an empty cell is itself an outcome, set default_{goal}."
    )
