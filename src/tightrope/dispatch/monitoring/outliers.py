"""Holds back a reward that lies far outside all the others, until more like it show that it was honest.

It is then learned in full. So one slip teaches nothing, while rare large rewards are not clipped, and bias nothing.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.learners.learner import Summary
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, column, records
from tightrope.persistence.parts import require, stored

PLACES, RETIRED = 8, -1
_RANGES, _EARLY_RANGES = 10.0, 200.0
"""A reward is wild beyond so many ranges of the others. A few rewards say little of their range, so it starts wider."""
_ALIKE = 10.0
_GAINS_NEEDED, _LOSSES_NEEDED = 2, 3
"""A false gain wears off as its action is used. A false loss would not, so it needs more company."""


class Held:
    action: int
    reward: float
    weight: float
    """0 marks a free place."""
    serial: int


def _check(outliers: "Outliers") -> None:
    require(np.isin(column(outliers.held, "action"), range(RETIRED, outliers.actions)).all(), "held rewards")


@stored("outliers", check=_check, not_finite=("contexts",))
class Outliers(NamedTuple):
    held: Annotated[Records[Held], Kept()]
    contexts: Annotated[Floats, Kept("place", "cell")]
    actions: int


def new_outliers(job: Job) -> Outliers:
    contexts = np.full((PLACES, len(job.context)), math.nan)
    return Outliers(records(Held, PLACES), contexts, job.account_of.shape[1])


@inlined
def _ranges(seen: Summary) -> float:
    return _RANGES + _EARLY_RANGES / max(seen.weight, 1.0)


@inlined
def is_wild(seen: Summary, reward: float) -> bool:
    """While all rewards have been equal there is no range, and nothing is."""
    width = seen.highest - seen.lowest
    return width > 0.0 and max(reward - seen.highest, seen.lowest - reward) > _ranges(seen) * width


@kernel
def usual_beside_a_wild_one(seen: Summary, reward: float) -> float:
    """If all rewards but one were equal, and this new one shows that one to be wild: their value. Else NaN."""
    width, usual = seen.highest - seen.lowest, math.nan
    near = seen.lowest if abs(reward - seen.lowest) < abs(reward - seen.highest) else seen.highest
    is_alone = abs(abs(seen.average - near) * seen.weight - width) < 1e-6 * width
    if is_alone and 1e-9 * abs(near) < abs(reward - near) < width / _ranges(seen):
        usual = near
    return usual


@kernel
def has_company(outliers: Outliers, seen: Summary, reward: float) -> bool:
    alike, departure = 1, reward - seen.average
    for place in range(PLACES):
        ratio = (outliers.held[place].reward - seen.average) / departure
        alike += outliers.held[place].weight > 0.0 and 1.0 / _ALIKE <= ratio <= _ALIKE
    return alike >= (_GAINS_NEEDED if departure > 0.0 else _LOSSES_NEEDED)


@kernel
def hold(outliers: Outliers, action: int, reward: float, weight: float) -> int:
    """In a free place, or that of the oldest. Returns the place, whose context is empty."""
    place, latest = 0, 0
    for other in range(PLACES):
        latest = max(latest, outliers.held[other].serial)
        if outliers.held[other].serial < outliers.held[place].serial:
            place = other
    held = outliers.held[place]
    held.action, held.reward, held.weight, held.serial = action, reward, weight, latest + 1
    for i in range(outliers.contexts.shape[1]):
        outliers.contexts[place, i] = math.nan
    return place


@inlined
def release(outliers: Outliers, seen: Summary) -> int:
    """The place of a reward that is no longer wild, or -1. Free it with `free` once it is learned."""
    for place in range(PLACES):
        if outliers.held[place].weight > 0.0 and not is_wild(seen, outliers.held[place].reward):
            return place
    return -1


@inlined
def free(outliers: Outliers, place: int) -> None:
    outliers.held[place].weight, outliers.held[place].serial = 0.0, 0
