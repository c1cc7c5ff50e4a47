"""What `auto` asks of a learner: to predict, to say how far it doubts a prediction, and to learn.

A learner is a NamedTuple of state that implements the operations below; `ridge.py` is one. Exploration and
prices use only these, and never read its arrays. It models *outcomes*: outcome 0 is the reward, and the others
are the late usages, in the order of their constraints.
"""

import math
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from tightrope.dispatch.core.job import Job
from tightrope.jit.kernels import inlined, operation
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.ledger.accounts import Ledger
from tightrope.numerics.symmetric import vectors
from tightrope.persistence.parts import stored

REWARD = 0
_LEAST_TOLERANCE, _MANY = 1.5, 100.0

Learner: TypeAlias = Any
"""Compiled code picks an operation's implementation by the state's class, so this is any such state."""


class Summary:
    """What has been seen of an outcome, over all actions. A learner's record may have more fields."""

    weight: float
    average: float
    squares: float
    """The sum of squared deviations from the average."""
    lowest: float
    highest: float


class HoldUse:
    bills: float
    unused: float
    """The mean share of a hold that its bill did not take."""


@stored("holds")
class Predictions(NamedTuple):
    """For the job last read."""

    hold_use: Annotated[Records[HoldUse], Kept("outcome")]
    """Over all actions. It is the first guess at the bill of one that has had none."""

    reward: Floats
    """By action."""
    noise: Floats
    """(outcome, action): the variance of one observation. It is not needed for the usage of a ceiling."""
    doubt_bound: Floats
    """(outcome, action): a number that is at least `doubt`, and cheaper to work out."""
    n_observations: Floats
    """By action: the rewards that it has learned from."""
    level_neglect: Floats
    """By action: a squared bonus, in units of the noise, for having been neglected on one of the job's levels."""
    local_bonus: Floats
    """By action: for having few rewards on jobs near this one."""
    hope: Floats
    """By action: how much better it may be than it looks, when it is due another chance."""
    outcome_of: Ints
    """For each late constraint, the outcome that predicts its usage."""


def outcomes_of(job: Job) -> Ints:
    return np.cumsum(job.late, dtype=np.int64)


def new_predictions(job: Job) -> Predictions:
    outcomes, actions = 1 + int(job.late.sum()), job.account_of.shape[1]
    noise, doubt_bound = vectors(2, outcomes, actions)
    n_observations, level_neglect, local_bonus, hope = vectors(4, actions)
    return Predictions(
        hold_use=records(HoldUse, outcomes),
        reward=np.zeros(actions),
        noise=noise,
        doubt_bound=doubt_bound,
        n_observations=n_observations,
        level_neglect=level_neglect,
        local_bonus=local_bonus,
        hope=hope,
        outcome_of=outcomes_of(job),
    )


@operation
def predict(learner: Learner, job: Job, predictions: Predictions) -> None:
    """Read a job, and fill `predictions` and `job.expected`. Calling it again must change nothing more."""
    raise NotImplementedError


@operation
def doubt(learner: Learner, job: Job, outcome: int, action: int) -> float:
    """The variance of a prediction for the job last read, in units of its noise."""
    raise NotImplementedError


@operation
def observe(learner: Learner, job: Job, ledger: Ledger) -> None:
    """The job last read has been decided. Its context can be learned from before any outcome comes."""


@operation
def observe_past(learner: Learner, job: Job) -> None:
    """Read and count the job of a past decision, for which nothing is predicted."""


@operation
def learn(
    learner: Learner, job: Job, context: Floats, outcome: int, action: int, value: float, weight: float
) -> float:
    """Returns the value less what was predicted of it.

    Of `job`, only the layout is this decision's. `weight` is how many ordinary observations it is worth.
    """
    raise NotImplementedError


@operation
def discount(learner: Learner, action: int, per_feature: float) -> None:
    """The action has changed. Let its past rewards count for no more than so many for each feature."""


@operation
def forget_departure(learner: Learner, usual: float) -> None:
    """Every reward but one was `usual`. Go on as if that one had been too."""


@operation
def complete_context(learner: Learner, job: Job, context: Floats) -> None:
    """Its vectors were rebuilt from their sketches. Fill in what is expected of the rest of them."""


@operation
def summary(learner: Learner, outcome: int) -> Summary:
    raise NotImplementedError


@operation
def rounds_remembered(learner: Learner) -> float:
    """The jobs that it has observed and not forgotten, and the one being decided."""
    raise NotImplementedError


@operation
def needs_room(learner: Learner, job: Job) -> bool:
    """Must the state be rebuilt with more room for levels before the next job?"""
    return False


@inlined
def starvation(even_share: float, count: float, tolerance: float) -> float:
    """Above 1 if an action has had too little of an even share of some jobs, and so gets the full bonus of UCB.

    With few rewards it may have `tolerance` times less. One that has had hundreds is nearly as good as the best,
    so trying it costs little, and it is owed more.
    """
    return even_share / (count * (_LEAST_TOLERANCE + (tolerance - _LEAST_TOLERANCE) / (1.0 + count / _MANY)))


@inlined
def spread(seen: Summary) -> float:
    """The standard deviation of an outcome, or failing that its size."""
    if seen.squares > 1e-24 * seen.weight * seen.average**2:
        return math.sqrt(seen.squares / seen.weight)
    return abs(seen.average) if abs(seen.average) > 1e-150 else 1.0
