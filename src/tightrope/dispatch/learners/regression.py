"""One ridge regression per outcome and action. Outcome 0 is the reward, and the others are late usages.

Each observation is added to the raw sums, and to the fitted weights by a rank-one update. `evidence` rebuilds
the fit from the sums, which also clears the rounding that the updates have gathered.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.features.vector import Features, densify, size_of
from tightrope.dispatch.learners.learner import Summary
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Flags, Floats, Kept, Records, records
from tightrope.numerics.symmetric import (
    add_outer,
    add_outer_row,
    add_scaled,
    dot,
    matrices,
    multiply,
    row_start,
    set_scaled,
    vectors,
)
from tightrope.persistence.parts import stored


class OutcomeModel(Summary):
    """With the prior of the actions' intercepts: a line on `relative_usage`."""

    prior_mean: float
    prior_slope: float
    prior_variance: float
    """Of an action's intercept."""


class Fit:
    """One action's errors in predicting an outcome, each made before it learned from it."""

    built: bool
    weight: float
    squares: float
    fourths: float
    """The root of the sum of fourth powers, which unlike the sum itself cannot overflow."""
    noise: float
    """The variance that the fit was built for. `inverse` is in this unit."""


@stored("regression", names={"relative_usage": "dearness"})
class Regression(NamedTuple):
    outcomes: Annotated[Records[OutcomeModel], Kept("outcome")]
    fits: Annotated[Records[Fit], Kept("outcome", "action")]
    gram: Annotated[Floats, Kept("outcome", "action")]
    moments: Annotated[Floats, Kept("outcome", "action")]
    inverse: Annotated[Floats, Kept("outcome", "action")]
    weights: Annotated[Floats, Kept("outcome", "action")]
    bound: Annotated[Floats, Kept("outcome", "action")]
    """A diagonal matrix that is at least `inverse`."""
    relative_usage: Annotated[Floats, Kept("action")]
    """A standard score of how much of the ceilings an action uses."""
    is_bill: Flags
    """By outcome: is it the usage of a ceiling? Those differ between actions by orders of magnitude."""
    gain: Floats


def new_regression(is_bill: Flags, actions: int, size: int) -> Regression:
    outcomes = len(is_bill)
    return Regression(
        outcomes=records(OutcomeModel, outcomes),
        fits=records(Fit, (outcomes, actions)),
        gram=matrices(outcomes, actions, size),
        moments=vectors(outcomes, actions, size),
        inverse=matrices(outcomes, actions, size),
        weights=vectors(outcomes, actions, size),
        bound=vectors(outcomes, actions, size),
        relative_usage=np.zeros(actions),
        is_bill=is_bill,
        gain=vectors(size),
    )


@inlined
def n_observations(regression: Regression, outcome: int, action: int) -> float:
    return float(regression.gram[outcome, action, 0])


@inlined
def average(regression: Regression, outcome: int, action: int) -> float:
    """An action's mean outcome; before it has any, that of all actions."""
    weight = n_observations(regression, outcome, action)
    if weight > 0.0:
        return float(regression.moments[outcome, action, 0] / weight)
    return regression.outcomes[outcome].average


@kernel
def update(
    regression: Regression, features: Features, outcome: int, action: int, value: float, weight: float
) -> float:
    """Learn from the row last read, and return its error from before."""
    densify(features)
    size, gain, weights = size_of(features), regression.gain, regression.weights[outcome, action]
    seen, fit = regression.outcomes[outcome], regression.fits[outcome, action]
    multiply(regression.inverse[outcome, action], features.standard, gain, size)
    step = weight / (1.0 + weight * max(dot(features.standard, gain, size), 0.0))
    error = value - dot(features.standard, weights, size)
    add_scaled(weights, step * error, gain, size)
    add_outer(regression.inverse[outcome, action], -step, gain, size)
    gram = regression.gram[outcome, action]
    add_outer(gram, weight, features.raw, features.head_size)
    for i in range(features.lengths[1]):
        add_outer_row(gram, weight, features.raw, features.tail[i])
    add_scaled(regression.moments[outcome, action], weight * value, features.raw, size)
    if seen.weight > 0.0:
        fit.weight += weight
        fit.squares += step * error * error
        fit.fourths = math.hypot(fit.fourths, step * error * error)
    seen.lowest = min(seen.lowest, value) if seen.weight > 0.0 else value
    seen.highest = max(seen.highest, value) if seen.weight > 0.0 else value
    change = value - seen.average
    seen.weight += weight
    seen.average += weight * change / seen.weight
    seen.squares += weight * change * (value - seen.average)
    return error


@kernel
def discount_action(regression: Regression, outcome: int, action: int, kept_share: float) -> None:
    fit, gram = regression.fits[outcome, action], regression.gram[outcome, action]
    fit.weight *= kept_share
    fit.squares *= kept_share
    fit.fourths *= math.sqrt(kept_share)
    share = kept_share if gram[0] > 1e-6 else 0.0
    set_scaled(gram, share, gram, len(gram))
    moments = regression.moments[outcome, action]
    set_scaled(moments, share, moments, len(moments))


@kernel
def make_constant(regression: Regression, outcome: int, value: float, size: int) -> None:
    """As if every observation had had this value."""
    seen = regression.outcomes[outcome]
    seen.average = seen.lowest = seen.highest = value
    seen.squares = 0.0
    for action in range(regression.gram.shape[1]):
        regression.fits[outcome, action].squares = regression.fits[outcome, action].fourths = 0.0
        for i in range(size):
            regression.moments[outcome, action, i] = value * regression.gram[outcome, action, row_start(i)]
            regression.weights[outcome, action, i] = 0.0 if i else value


@kernel
def discount(regression: Regression, kept_share: float) -> None:
    """Forget from the sums, and never from the prior, which keeps each fit well conditioned."""
    for outcome in range(len(regression.outcomes)):
        regression.outcomes[outcome].weight *= kept_share
        regression.outcomes[outcome].squares *= kept_share
        for action in range(regression.gram.shape[1]):
            discount_action(regression, outcome, action, kept_share)
