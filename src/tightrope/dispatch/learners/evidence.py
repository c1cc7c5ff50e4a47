"""Rebuilds the regressions under priors that are themselves learned (empirical Bayes).

In units of its own noise, an action's slope on a feature is a slope that all actions share plus a
deviation of its own. Each has a normal prior, whose variance is re-estimated at every rebuild by
MacKay's rule: the squared estimates, over the number of them that the data determine. A feature's
variance leans on that of its pool (the numbers, one category column, one sketch), so a useless feature
or column soon costs nothing, and actions that behave alike learn from each other. Except for bills, intercepts
are drawn around a line on how much of the budgets each action uses, which is learned in the same way.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.features.embeddings import SKETCH
from tightrope.dispatch.features.levels import column_of
from tightrope.dispatch.features.scales import Scales
from tightrope.dispatch.features.vector import Features, size_of
from tightrope.dispatch.learners.learner import spread
from tightrope.dispatch.learners.regression import Regression, average
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept
from tightrope.numerics.symmetric import (
    add_outer,
    add_scaled,
    clear,
    clear_row_and_column,
    diagonal_bound,
    entry,
    invert,
    matrices,
    multiply,
    rescale,
    row_start,
    set_scaled,
    vectors,
)
from tightrope.persistence.parts import stored

_OWN, _SHARED = 0, 1
_SMALLEST, _LARGEST = 1e-7, 1e3
_FLAT = 100.0
"""The prior variance of a bill's intercept: what one action uses says little about another."""
_FIRST_SIGNAL = 0.05
"""The variance, in units of the noise, that each kind of context is at first expected to explain."""
_FIRST_DIFFERENCE = 0.15
"""The variance between actions that is at first expected, as a share of the reward's."""
_USAGE_EFFECT = 0.1
"""The prior variance of the intercept's slope on usage, as a share of the reward's."""
# How many determined estimates it takes to outweigh what a variance leans on.
_POOL_LEAN, _NUMBER_LEAN, _LEVEL_LEAN, _INTERCEPT_LEAN = 1.0, 0.7, 3.0, 2.0
_NOISE_PATIENCE = 15.0
"""The observations after which an action's own noise counts as much as the pooled one, per unit of kurtosis."""


@stored("priors")
class Priors(NamedTuple):
    """Variances in units of the noise. The axis of length 2 is an action's own part, then the shared one."""

    variances: Annotated[Floats, Kept("outcome")]
    """(outcome, 2, feature); 0 for a feature that has not been fitted yet."""
    pool_variances: Annotated[Floats, Kept("outcome")]
    """(outcome, 2, pool)"""
    first_variances: Floats
    """(2, pool)"""
    pool_of_number: Ints
    pool_of_column: Ints
    squares: Floats
    """(2, feature)"""
    determined: Floats
    pool_sums: Floats
    shared_inverse: Floats
    scratch: Floats


def new_priors(features: Features, job: Job, outcomes: int, size: int) -> Priors:
    columns, own_features = len(job.vectors) - 1, len(job.action_context.values)
    numbers, bends, action_context, predictions, empties = range(5)
    sketches, categories = range(5, 5 + columns), range(5 + columns, 5 + columns + job.categories)
    pool_of_number = [
        *[numbers] * (1 + job.numbers),
        *[bends] * (2 * features.bent),
        *(pool for sketch in sketches for pool in [sketch] * SKETCH + [predictions]),
        *[action_context] * own_features,
        *[predictions] * columns,
    ]
    share = np.array(
        [
            1 / max(job.numbers, 1),
            0.25 / max(2 * job.numbers, 1),
            1 / max(own_features, 1),
            0.1,
            0.25,
            *[0.025 / SKETCH] * columns,
            *[1 / max(job.categories, 1)] * job.categories,
        ]
    )
    first_variances = _FIRST_SIGNAL * np.array([share, share])
    # The point of `action_context` is a slope that all actions share.
    first_variances[:, action_context] *= 0.1, 10.0
    return Priors(
        variances=vectors(outcomes, 2, size),
        pool_variances=np.tile(first_variances, (outcomes, 1, 1)),
        first_variances=first_variances,
        pool_of_number=np.array(pool_of_number, np.int64),
        pool_of_column=np.array([*categories, *[empties] * (job.numbers + columns)], np.int64),
        squares=vectors(2, size),
        determined=vectors(2, size),
        pool_sums=np.zeros((2, len(share))),
        shared_inverse=matrices(size),
        scratch=vectors(6, size),
    )


@inlined
def _pool(priors: Priors, features: Features, i: int) -> int:
    if i < features.first_level:
        return int(priors.pool_of_number[i])
    key = features.vocabulary.key_at[i - features.first_level]
    return int(priors.pool_of_column[column_of(key) if key != 0 else 0])


@kernel
def start_feature(regression: Regression, priors: Priors, features: Features, i: int) -> None:
    """Give a position to a new level: no history, and the prior of its column."""
    size = size_of(features)
    for outcome in range(len(regression.outcomes)):
        for part in range(2):
            priors.variances[outcome, part, i] = priors.pool_variances[
                outcome, part, _pool(priors, features, i)
            ]
        for action in range(regression.gram.shape[1]):
            inverse = regression.inverse[outcome, action]
            clear_row_and_column(regression.gram[outcome, action], i, size)
            clear_row_and_column(inverse, i, size)
            inverse[row_start(i) + i] = regression.bound[outcome, action, i] = priors.variances[
                outcome, _OWN, i
            ]
            regression.moments[outcome, action, i] = regression.weights[outcome, action, i] = 0.0


@kernel
def _set_noise(regression: Regression, outcome: int) -> None:
    """Each action's own noise, leaning on the others' for longer when rare large errors dominate."""
    seen, actions = regression.outcomes[outcome], regression.gram.shape[1]
    weight, squares = 5.0, 5.0 * spread(seen) ** 2
    for action in range(actions):
        weight += regression.fits[outcome, action].weight
        squares += regression.fits[outcome, action].squares
    pooled, fourths, expected = squares / weight, 0.0, 1e-30
    for action in range(actions):
        fit = regression.fits[outcome, action]
        fourths += (fit.fourths / pooled) ** 2
        expected += (fit.squares / pooled) ** 2 / max(fit.weight, 1.0)
    for action in range(actions):
        fit, guess, patience = (
            regression.fits[outcome, action],
            pooled,
            _NOISE_PATIENCE * min(max(fourths / expected, 1.0), 100.0),
        )
        if regression.is_bill[outcome]:
            # A bill leans on its own size instead.
            guess, patience = (
                min(0.25 * average(regression, outcome, action) ** 2, pooled) + 1e-6 * pooled,
                2.0,
            )
        fit.noise = (fit.squares + patience * guess) / (fit.weight + patience)


@kernel
def _standardise(gram: Floats, scales: Scales, target: Floats, scratch: Floats, size: int) -> None:
    """The Gram matrix of the standardised features, from that of the raw ones."""
    set_scaled(target, 1.0, gram, row_start(size))
    if gram[0] > 0.0:
        clear(scratch, size)
        for i in range(size):
            scratch[i] = gram[row_start(i)] / gram[0]
        add_outer(target, -gram[0], scratch, size)
        add_scaled(scratch, -1.0, scales.centre, size)
        add_outer(target, gram[0], scratch, size)
    rescale(target, scales.scale, size)


@inlined
def _intercept_prior(regression: Regression, outcome: int, action: int) -> tuple[float, float]:
    """Its mean, and its variance in units of the action's noise."""
    if regression.is_bill[outcome]:
        return average(regression, outcome, action), _FLAT
    seen = regression.outcomes[outcome]
    return seen.prior_mean + seen.prior_slope * regression.relative_usage[action], min(
        seen.prior_variance / regression.fits[outcome, action].noise, 1e6
    )


@kernel
def _fit_alone(regression: Regression, priors: Priors, features: Features, outcome: int, action: int) -> None:
    """Invert one action's precision, and leave in `weights` its fit with the shared slopes at 0."""
    size, scales, scratch = size_of(features), features.scales, priors.scratch
    matrix, moments, target = (
        regression.inverse[outcome, action],
        regression.moments[outcome, action],
        scratch[2],
    )
    mean, variance = _intercept_prior(regression, outcome, action)
    deviation = math.sqrt(regression.fits[outcome, action].noise)
    _standardise(regression.gram[outcome, action], scales, matrix, scratch[0], size)
    clear(target, size)
    for i in range(size):
        centred = (moments[i] - scales.centre[i] * moments[0]) * scales.scale[i]
        target[i] = (centred - mean * matrix[row_start(i)]) / deviation
        matrix[row_start(i) + i] += 1.0 / (priors.variances[outcome, _OWN, i] if i > 0 else variance)
    invert(matrix, size, scratch)
    multiply(matrix, target, regression.weights[outcome, action], size)
    diagonal_bound(matrix, regression.bound[outcome, action], scratch[0], size)


@kernel
def _fit_shared(regression: Regression, priors: Priors, outcome: int, size: int) -> None:
    """Solve for the shared slopes, into `scratch[3]`, by eliminating each action's own."""
    matrix, precision, pull = priors.shared_inverse, priors.scratch[4], priors.scratch[5]
    actions = regression.gram.shape[1]
    clear(matrix, row_start(size))
    clear(pull, size)
    clear(precision, size)
    for action in range(actions):
        add_scaled(matrix, -1.0, regression.inverse[outcome, action], row_start(size))
        add_scaled(pull, 1.0, regression.weights[outcome, action], size)
    for i in range(1, size):
        precision[i] = 1.0 / priors.variances[outcome, _OWN, i]
    rescale(matrix, precision, size)
    for i in range(size):
        pull[i] *= precision[i]
        matrix[row_start(i) + i] += actions * precision[i] + 1.0 / priors.variances[outcome, _SHARED, i]
    invert(matrix, size, priors.scratch)
    multiply(matrix, pull, priors.scratch[3], size)


@kernel
def _add_shared(regression: Regression, priors: Priors, outcome: int, size: int) -> None:
    """Complete each action's weights, and gather the evidence on the priors."""
    shared, precision, pull, change = (
        priors.scratch[3],
        priors.scratch[4],
        priors.scratch[5],
        priors.scratch[0],
    )
    variances = priors.variances[outcome]
    for i in range(size):
        pull[i] = precision[i] * shared[i]
        priors.squares[_OWN, i] = priors.determined[_OWN, i] = 0.0
        priors.squares[_SHARED, i] = shared[i] ** 2
        priors.determined[_SHARED, i] = max(
            1.0 - entry(priors.shared_inverse, i, i) / variances[_SHARED, i], 0.0
        )
    for action in range(regression.gram.shape[1]):
        inverse, weights = regression.inverse[outcome, action], regression.weights[outcome, action]
        multiply(inverse, pull, change, size)
        add_scaled(weights, 1.0, change, size)
        for i in range(1, size):
            alone = max(1.0 - entry(inverse, i, i) * precision[i], 0.0)
            # What the shared slope has taken up is no evidence on the deviations.
            taken_up = min(alone * entry(priors.shared_inverse, i, i) * precision[i], 1.0)
            priors.squares[_OWN, i] += (weights[i] - shared[i]) ** 2
            priors.determined[_OWN, i] += alone * (1.0 - taken_up)
        set_scaled(weights, math.sqrt(regression.fits[outcome, action].noise), weights, size)
        weights[0] += _intercept_prior(regression, outcome, action)[0]
        regression.fits[outcome, action].built = True


@kernel
def _update_intercept_prior(regression: Regression, outcome: int) -> None:
    """Fit the line on relative usage that the intercepts are drawn around, and their variance about it."""
    seen = regression.outcomes[outcome]
    shift = tilt = squares = determined = lever = reach = 0.0
    for action in range(len(regression.relative_usage)):
        mean, variance = _intercept_prior(regression, outcome, action)
        deviation, usage = regression.weights[outcome, action, 0] - mean, regression.relative_usage[action]
        known = max(1.0 - regression.inverse[outcome, action, 0] / variance, 0.0)
        shift, tilt, squares = shift + deviation, tilt + usage * deviation, squares + deviation**2
        determined, lever, reach = determined + known, lever + known * usage, reach + known * usage**2
    firmness, count = seen.prior_variance / (_USAGE_EFFECT * spread(seen) ** 2), determined + 0.1
    turn = (tilt - lever * shift / count - firmness * seen.prior_slope) / (
        reach - lever**2 / count + firmness
    )
    seen.prior_slope += turn
    seen.prior_mean += (shift - lever * turn) / count
    leaned_on = _INTERCEPT_LEAN * _FIRST_DIFFERENCE * spread(seen) ** 2
    seen.prior_variance = (squares + leaned_on) / (determined + _INTERCEPT_LEAN)


@kernel
def _update_priors(priors: Priors, features: Features, outcome: int) -> None:
    size, sums = size_of(features), priors.pool_sums
    for part in range(2):
        pools = priors.pool_variances[outcome, part]
        for pool in range(len(pools)):
            sums[0, pool], sums[1, pool] = _POOL_LEAN * priors.first_variances[part, pool], _POOL_LEAN
        for i in range(1, size):
            sums[0, _pool(priors, features, i)] += priors.squares[part, i]
            sums[1, _pool(priors, features, i)] += priors.determined[part, i]
        for pool in range(len(pools)):
            pools[pool] = min(max(sums[0, pool] / sums[1, pool], _SMALLEST), _LARGEST)
        # Numbers lean on a geometric mean, so that one strong slope does not widen the priors of all the useless ones.
        for pool in range(len(pools)):
            sums[0, pool], sums[1, pool] = math.log(pools[pool]), 1.0
        for i in range(1, features.first_level):
            sums[0, _pool(priors, features, i)] += math.log(priors.variances[outcome, part, i])
            sums[1, _pool(priors, features, i)] += 1.0
        for i in range(1, size):
            lean, pool = _NUMBER_LEAN if i < features.first_level else _LEVEL_LEAN, _pool(priors, features, i)
            squares = priors.squares[part, i] + lean * math.exp(sums[0, pool] / sums[1, pool])
            variance = squares / (priors.determined[part, i] + lean)
            priors.variances[outcome, part, i] = min(max(variance, _SMALLEST), _LARGEST)


@kernel
def rebuild(regression: Regression, priors: Priors, features: Features, outcome: int) -> None:
    size, seen = size_of(features), regression.outcomes[outcome]
    for part in range(2):
        for i in range(size):
            if priors.variances[outcome, part, i] == 0.0:
                priors.variances[outcome, part, i] = priors.pool_variances[
                    outcome, part, _pool(priors, features, i)
                ]
    if seen.weight <= 8.0 or seen.squares == 0.0:
        seen.prior_slope = 0.0
        seen.prior_mean, seen.prior_variance = seen.average, _FIRST_DIFFERENCE * spread(seen) ** 2
    _set_noise(regression, outcome)
    for action in range(regression.gram.shape[1]):
        _fit_alone(regression, priors, features, outcome, action)
    _fit_shared(regression, priors, outcome, size)
    _add_shared(regression, priors, outcome, size)
    _update_priors(priors, features, outcome)
    if not regression.is_bill[outcome]:
        _update_intercept_prior(regression, outcome)
