"""Context as the regression's vector of features.

In order: the intercept; the numbers; two bends of each number, if there are few; each vector's sketch and
shared prediction. That is the head, which all actions have alike. Then come an action's own features (its
`action_context`, and its own prediction from each vector), and last one position per level of a category.
Few of those are other than 0, so they are kept as a list, the tail.
"""

import math
from typing import NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.features import embeddings, scales
from tightrope.dispatch.features.embeddings import SKETCH, Embeddings
from tightrope.dispatch.features.levels import UNKNOWN, key_of, position_of
from tightrope.dispatch.features.scales import Scales, raw_value
from tightrope.dispatch.features.vocabulary import Vocabulary, new_vocabulary
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints
from tightrope.numerics.symmetric import clear, dot, entry, quadratic_form, row_start, set_scaled, vectors

_MOST_NUMBERS_BENT = 10
"""Bends triple the numbers. Beyond this many, that costs more time and data than it repays."""


class Features(NamedTuple):
    scales: Scales
    vocabulary: Vocabulary
    embeddings: Embeddings
    bent: int
    first_sketch: int
    head_size: int
    first_level: int
    values: Floats
    """Up to `first_level`, before scaling; NaN is empty."""
    raw: Floats
    head: Floats
    """Standardised, and 0 beyond the head."""
    standard: Floats
    keys: Ints
    """The row's levels, known or not. An empty number or vector counts as one."""
    tail: Ints
    tail_values: Floats
    lengths: Ints
    """Of `keys` and of `tail`."""


def new_features(job: Job, level_room: int) -> Features:
    action_features, actions = job.action_context.values.shape
    columns = len(job.vectors) - 1
    bent = job.numbers if job.numbers <= _MOST_NUMBERS_BENT else 0
    first_sketch = 1 + job.numbers + 2 * bent
    head_size = first_sketch + columns * (SKETCH + 1)
    first_level = head_size + action_features + columns
    size, sources = first_level + level_room, job.categories + job.numbers + columns
    tail = np.arange(head_size, first_level + sources)
    return Features(
        scales=scales.new_scales(first_level, size),
        vocabulary=new_vocabulary(sources, level_room),
        embeddings=embeddings.new_embeddings(job.vectors, actions),
        bent=bent,
        first_sketch=first_sketch,
        head_size=head_size,
        first_level=first_level,
        values=np.zeros(first_level),
        raw=vectors(size),
        head=vectors(size),
        standard=vectors(size),
        keys=np.zeros(sources, np.int64),
        tail=tail,
        tail_values=np.ones(len(tail)),
        lengths=np.zeros(2, np.int64),
    )


@inlined
def size_of(features: Features) -> int:
    return features.first_level + int(features.vocabulary.levels.known[0])


@kernel
def read(features: Features, job: Job, context: Floats) -> None:
    """Read all but an action's own features."""
    values, number_scales, keys = features.values, features.scales, features.keys
    numbers, empty = values[1:], 0
    for i in range(job.numbers):
        numbers[i] = context[i]
        empty += math.isnan(context[i])
    for i in range(1, 1 + features.bent):
        ready = scales.is_ready(number_scales, i)
        units = min(max((values[i] - number_scales.origin[i]) * number_scales.unit[i], -1e9), 1e9)
        bump = 1.0 / (1.0 + units * units) if ready and not math.isnan(values[i]) else math.nan
        values[job.numbers + 2 * i - 1], values[job.numbers + 2 * i] = bump, units * math.sqrt(bump)
    count = job.categories
    for column in range(count):
        keys[column] = key_of(column, context[job.numbers + column])
    for i in range(job.numbers if empty else 0):
        if math.isnan(context[i]):
            keys[count] = key_of(job.categories + i, math.nan)
            count += 1
    for column in range(len(job.vectors) - 1):
        embeddings.read(
            features.embeddings, context, column, values[features.first_sketch + column * (SKETCH + 1) :]
        )
        if embeddings.is_empty(features.embeddings, context, column):
            keys[count] = key_of(job.categories + job.numbers + column, math.nan)
            count += 1
    for i in range(features.head_size):
        features.raw[i] = raw_value(number_scales, i, values[i])
    features.raw[0] = 1.0
    for i in range(features.head_size):
        features.head[i] = (features.raw[i] - number_scales.centre[i]) * number_scales.scale[i]
    length = features.first_level - features.head_size
    for i in range(count):
        position = position_of(features.vocabulary.levels, keys[i])
        if position != UNKNOWN:
            features.tail[length] = features.first_level + position
            length += 1
    features.lengths[0], features.lengths[1] = count, length


@kernel
def read_own(features: Features, action_context: Floats, action: int) -> None:
    """Complete the row last read with one action's own features."""
    for i in range(features.first_level - features.head_size):
        at = features.head_size + i
        if i < len(action_context):
            features.values[at] = action_context[i]
        else:
            features.values[at] = embeddings.own_prediction(
                features.embeddings, i - len(action_context), action
            )
        features.raw[at] = raw_value(features.scales, at, features.values[at])
        features.tail_values[i] = (features.raw[at] - features.scales.centre[at]) * features.scales.scale[at]


@inlined
def densify(features: Features) -> None:
    """Fill `raw` and `standard` in full."""
    clear(features.standard, size_of(features))
    set_scaled(features.standard, 1.0, features.head, features.head_size)
    for i in range(features.first_level, size_of(features)):
        features.raw[i] = 0.0
    for i in range(features.lengths[1]):
        features.standard[features.tail[i]] = features.tail_values[i]
        if features.tail[i] >= features.first_level:
            features.raw[features.tail[i]] = 1.0


@inlined
def predict(features: Features, weights: Floats) -> float:
    prediction = dot(features.head, weights, features.head_size)
    for i in range(features.lengths[1]):
        prediction += features.tail_values[i] * weights[features.tail[i]]
    return prediction


@inlined
def variance_bound(features: Features, head_squares: Floats, diagonal: Floats) -> float:
    bound = dot(head_squares, diagonal, features.head_size)
    for i in range(features.lengths[1]):
        bound += features.tail_values[i] ** 2 * diagonal[features.tail[i]]
    return bound


@kernel
def variance(features: Features, head_form: Floats, matrix: Floats) -> float:
    """The features' quadratic form, given the `form_weights` of the head."""
    total = quadratic_form(matrix, head_form, features.head_size)
    for i in range(features.lengths[1]):
        at, value = features.tail[i], features.tail_values[i]
        across = dot(features.head, matrix[row_start(at) :], features.head_size)
        for j in range(i):
            across += features.tail_values[j] * entry(matrix, at, features.tail[j])
        total += value * (2.0 * across + value * entry(matrix, at, at))
    return max(total, 0.0)
