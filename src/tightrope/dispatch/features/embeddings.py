"""Long vectors (embeddings, and hashed text) reduced to a few features.

A vector is folded into a short random sketch, which tells the regression what kind of job it has, and
where it is unsure. A sketch keeps little of any one direction, so linear predictors on the whole vector,
one shared and one per action, also learn from the rewards. Their predictions are features too, and the
regression learns how far to trust them.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.core.awaiting import SKETCH as SKETCH
from tightrope.dispatch.core.awaiting import cells_in_fold, sketch_signs
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.numba_internals.lanes import WIDTH, load, multiply_add, splat, store
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.numerics.symmetric import add_scaled, clear, dot, set_scaled, vectors
from tightrope.persistence.parts import stored

_FIRST_STEP, _STEP_DECAY = 0.3, 1.5
_SHARED_STEP = 0.5
"""Of an action's own step, since every reward moves the shared predictor."""
_FIRST_ROWS = 16


class Spread:
    rows: float
    square: float
    """The mean squared distance from the mean."""
    overlap: float
    """The mean squared cosine between one row and the next: one over the number of directions that matter."""


@stored("embeddings", names={"n_observations": "lessons", "all_observations": "all_lessons"})
class Embeddings(NamedTuple):
    """By column, and along the last axis by cell."""

    starts: Ints
    spreads: Annotated[Records[Spread], Kept()]
    means: Annotated[Floats, Kept()]
    previous: Annotated[Floats, Kept()]
    shared_weights: Annotated[Floats, Kept()]
    own_weights: Annotated[Floats, Kept("action")]
    n_observations: Annotated[Floats, Kept("action")]
    all_observations: Annotated[Floats, Kept()]
    directions: Floats
    """The row last read, centred, and scaled to a length of about 1; 0 if its cell was empty."""
    signs: Floats


def new_embeddings(starts: Ints, actions: int) -> Embeddings:
    columns, widest = len(starts) - 1, int(np.diff(starts).max(initial=0))
    return Embeddings(
        starts=starts,
        spreads=records(Spread, columns),
        means=vectors(columns, widest),
        previous=vectors(columns, widest),
        shared_weights=vectors(columns, widest),
        own_weights=vectors(actions, columns, widest),
        n_observations=np.zeros((actions, columns)),
        all_observations=np.zeros(columns),
        directions=vectors(columns, widest),
        signs=sketch_signs(widest),
    )


@inlined
def _width(embeddings: Embeddings, column: int) -> int:
    return int(embeddings.starts[column + 1] - embeddings.starts[column])


@inlined
def is_empty(embeddings: Embeddings, context: Floats, column: int) -> bool:
    return _width(embeddings, column) == 0 or math.isnan(context[embeddings.starts[column]])


@kernel
def _centre(embeddings: Embeddings, context: Floats, column: int) -> float:
    """Set `directions` to the row less the mean, and return its squared length."""
    cells = context[embeddings.starts[column] : embeddings.starts[column + 1]]
    direction, mean = embeddings.directions[column], embeddings.means[column]
    for i in range(len(cells)):
        direction[i] = 0.0 if math.isnan(cells[i]) else cells[i] - mean[i]
    return dot(direction, direction, len(cells))


@kernel
def read(embeddings: Embeddings, context: Floats, column: int, features: Floats) -> None:
    """Write the sketch and then the shared prediction; NaN for an empty cell."""
    width, direction = _width(embeddings, column), embeddings.directions[column]
    square = max(_centre(embeddings, context, column), embeddings.spreads[column].square)
    set_scaled(direction, 1.0 / math.sqrt(square) if square > 0.0 else 0.0, direction, width)
    blank = (
        math.nan if is_empty(embeddings, context, column) or embeddings.spreads[column].rows < 2.0 else 0.0
    )
    for fold in range(0, SKETCH, WIDTH):
        sums = splat(blank)
        for start in range(fold, width, SKETCH):
            sums = multiply_add(load(embeddings.signs, start), load(direction, start), sums)
        store(features, fold, sums)
    features[SKETCH] = blank + _prediction(embeddings, embeddings.shared_weights[column], column)


@inlined
def _prediction(embeddings: Embeddings, weights: Floats, column: int) -> float:
    """NaN until something has been learned, so that a run of zeros does not set the feature's scale."""
    prediction = dot(weights, embeddings.directions[column], _width(embeddings, column))
    return prediction if prediction != 0.0 else math.nan


@inlined
def own_prediction(embeddings: Embeddings, column: int, action: int) -> float:
    """For the row last read."""
    return _prediction(embeddings, embeddings.own_weights[action, column], column)


@kernel
def _drop_wild_start(embeddings: Embeddings, context: Floats, column: int) -> None:
    """Nothing tames the first two rows. Start again if they left a spread that dwarfs a whole later row."""
    spread, square = embeddings.spreads[column], 0.0
    for i in range(embeddings.starts[column], embeddings.starts[column + 1]):
        square += context[i] * context[i]
    if spread.square > 100.0 * square > 0.0:
        spread.rows = spread.square = spread.overlap = 0.0
        clear(embeddings.means[column], _width(embeddings, column))
        clear(embeddings.previous[column], _width(embeddings, column))


@kernel
def observe(embeddings: Embeddings, context: Floats, column: int) -> None:
    if is_empty(embeddings, context, column):
        return
    spread, width, direction = (
        embeddings.spreads[column],
        _width(embeddings, column),
        embeddings.directions[column],
    )
    if spread.rows < _FIRST_ROWS:
        _drop_wild_start(embeddings, context, column)
    square = _centre(embeddings, context, column)
    spread.rows += 1.0
    # A wild row moves the mean no further than one that is a few deviations out.
    tamed = min(square, 25.0 * spread.square) if spread.square > 0.0 else square
    if square > 0.0:
        add_scaled(embeddings.means[column], math.sqrt(tamed / square) / spread.rows, direction, width)
    if spread.rows > 1.0 and square > 0.0:
        spread.square += (tamed - spread.square) / min(spread.rows - 1.0, 256.0)
        overlap = dot(direction, embeddings.previous[column], width) ** 2 / square
        spread.overlap += (overlap - spread.overlap) / min(spread.rows - 1.0, 1024.0)
        set_scaled(embeddings.previous[column], 1.0 / math.sqrt(square), direction, width)


@inlined
def _step(spread: Spread, n_observations: float) -> float:
    """Large until each direction that matters has been seen a few times, then falling as an average's does."""
    return 1.0 / (1.0 / _FIRST_STEP + _STEP_DECAY * n_observations * spread.overlap)


@kernel
def learn(embeddings: Embeddings, action: int, surprise: float, memory: float) -> None:
    """One gradient step on the row last read. `surprise` is its reward less the action's mean reward."""
    for column in range(len(embeddings.spreads)):
        width, direction, spread = (
            _width(embeddings, column),
            embeddings.directions[column],
            embeddings.spreads[column],
        )
        shared, own = embeddings.shared_weights[column], embeddings.own_weights[action, column]
        shared_error = surprise - dot(shared, direction, width)
        own_error = shared_error - dot(own, direction, width)
        add_scaled(
            shared,
            _step(spread, embeddings.all_observations[column]) * _SHARED_STEP * shared_error,
            direction,
            width,
        )
        add_scaled(
            own, _step(spread, embeddings.n_observations[action, column]) * own_error, direction, width
        )
        embeddings.all_observations[column] = min(embeddings.all_observations[column] + 1.0, memory)
        embeddings.n_observations[action, column] = min(
            embeddings.n_observations[action, column] + 1.0, memory
        )


@kernel
def forget_rewards(embeddings: Embeddings) -> None:
    for column in range(len(embeddings.spreads)):
        clear(embeddings.shared_weights[column], _width(embeddings, column))
        for action in range(len(embeddings.own_weights)):
            clear(embeddings.own_weights[action, column], _width(embeddings, column))


@kernel
def complete(embeddings: Embeddings, context: Floats, column: int) -> None:
    """Of a vector that was rebuilt from its sketch, make all that the sketch does not tell the mean's."""
    start, width, mean, signs = (
        embeddings.starts[column],
        _width(embeddings, column),
        embeddings.means[column],
        embeddings.signs,
    )
    for fold in range(min(SKETCH, width)):
        told = 0.0
        for i in range(fold, width, SKETCH):
            told += signs[i] * mean[i] / cells_in_fold(width, fold)
        for i in range(fold, width, SKETCH):
            context[start + i] += mean[i] - signs[i] * told
