"""One ridge regression per action and outcome, on context that is standardised as it comes.

Raw sums are kept, so that every so often each regression can be rebuilt under the latest means and
deviations. That also clears the rounding that the rank-one updates in between have gathered.
"""

import math
from typing import Annotated, NamedTuple

from benchmarks.dispatch_family.baseline.levels import Levels, new_levels, one_hot
from tightrope.dispatch.core.job import Job
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.numerics.symmetric import (
    add_outer,
    add_scaled,
    dot,
    invert,
    matrices,
    multiply,
    row_start,
    set_entry,
    vectors,
)


class Feature:
    """Position 0 is the intercept. Means are relative to `origin`, the first value seen."""

    count: float
    origin: float
    average: float
    squares: float
    centre: float
    scale: float


class Target:
    count: float
    average: float
    squares: float
    errors: float


class StandardRidge(NamedTuple):
    levels: Levels
    features: Annotated[Records[Feature], Kept("feature")]
    targets: Annotated[Records[Target], Kept("outcome")]
    gram: Annotated[Floats, Kept("outcome", "action", "pair")]
    moments: Annotated[Floats, Kept("outcome", "action", "feature")]
    inverse: Annotated[Floats, Kept("outcome", "action", "pair")]
    weights: Annotated[Floats, Kept("outcome", "action", "feature")]
    raw: Floats
    standard: Floats
    gain: Floats
    scratch: Floats
    form: Floats


def new_standard_ridge(job: Job, outcomes: int, level_room: int) -> StandardRidge:
    actions, size = job.account_of.shape[1], 1 + job.numbers + level_room
    return StandardRidge(
        new_levels(level_room),
        records(Feature, size),
        records(Target, outcomes),
        matrices(outcomes, actions, size),
        vectors(outcomes, actions, size),
        matrices(outcomes, actions, size, diagonal=1.0),
        vectors(outcomes, actions, size),
        vectors(size),
        vectors(size),
        vectors(size),
        vectors(2, size),
        matrices(size),
    )


@kernel
def read_context(model: StandardRidge, job: Job, context: Floats, admit: bool) -> int:
    """Set `raw` and `standard`, and return the number of features in use. An empty cell is the mean."""
    raw, size = model.raw, 1 + job.numbers
    one_hot(model.levels, context[job.numbers : job.numbers + job.categories], admit, raw[size:])
    for i in range(1, size):
        feature, value = model.features[i], context[i - 1]
        raw[i] = feature.average if math.isnan(value) or feature.count == 0.0 else value - feature.origin
    size += model.levels.known[0]
    raw[0] = model.standard[0] = 1.0
    for i in range(1, size):
        model.standard[i] = (raw[i] - model.features[i].centre) * model.features[i].scale
    return int(size)


@kernel
def count_context(model: StandardRidge, job: Job, rounds: int) -> None:
    """Add the context last read to the means and deviations."""
    for i in range(1, 1 + job.numbers + model.levels.known[0]):
        feature = model.features[i]
        if i > job.numbers:
            feature.count = rounds
        elif math.isnan(job.context[i - 1]):
            continue
        else:
            feature.origin = job.context[i - 1] if feature.count == 0.0 else feature.origin
            feature.count += 1.0
        change = model.raw[i] - feature.average
        feature.average += change / feature.count
        feature.squares += change * (model.raw[i] - feature.average)


@kernel
def rebuild(model: StandardRidge, job: Job) -> None:
    size, features, moments = 1 + job.numbers + model.levels.known[0], model.features, model.standard
    for i in range(1, size):
        feature = features[i]
        feature.centre = feature.average
        feature.scale = (
            math.sqrt(feature.count / (feature.squares * (size - 1))) if feature.squares > 0.0 else 0.0
        )
    features[0].scale = 1.0
    for outcome in range(len(model.targets)):
        for action in range(model.gram.shape[1]):
            gram, matrix = model.gram[outcome, action], model.inverse[outcome, action]
            sums = model.moments[outcome, action]
            for i in range(size):
                centre, scale, total = features[i].centre, features[i].scale, gram[row_start(i)]
                for j in range(i + 1):
                    other = features[j].centre
                    centred = (
                        gram[row_start(i) + j]
                        - centre * gram[row_start(j)]
                        - other * (total - centre * gram[0])
                    )
                    set_entry(matrix, i, j, centred * scale * features[j].scale)
                matrix[row_start(i) + i] += 1.0
                moments[i] = (sums[i] - centre * sums[0]) * scale
            moments[0] += model.targets[outcome].average
            invert(matrix, size, model.scratch)
            multiply(matrix, moments, model.weights[outcome, action], size)


@kernel
def update(model: StandardRidge, job: Job, context: Floats, outcome: int, action: int, value: float) -> None:
    size = read_context(model, job, context, False)
    raw, standard, gain = model.raw, model.standard, model.gain
    multiply(model.inverse[outcome, action], standard, gain, size)
    step = 1.0 / (1.0 + max(dot(standard, gain, size), 0.0))
    error, target = value - dot(standard, model.weights[outcome, action], size), model.targets[outcome]
    if target.count > 0.0:
        target.errors += step * error * error
    add_scaled(model.weights[outcome, action], step * error, gain, size)
    add_outer(model.inverse[outcome, action], -step, gain, size)
    add_outer(model.gram[outcome, action], 1.0, raw, size)
    add_scaled(model.moments[outcome, action], value, raw, size)
    change = value - target.average
    target.count += 1.0
    target.average += change / target.count
    target.squares += change * (value - target.average)


@inlined
def spread(target: Target) -> float:
    """The deviation of an outcome, or failing that its size."""
    if target.squares > 0.0:
        return math.sqrt(target.squares / target.count)
    return abs(target.average) if target.average != 0.0 else 1.0
