"""LinUCB's ridge regression on raw features, as the published algorithms use it.

An action's features are its `action_context`, whose weights all actions share, and the context placed in
that action's own block. Eliminating each action's block first gives exactly the estimates and widths of
the one large regression, at the cost of the small ones. Each outcome, the reward or a usage, has its own.
"""

import math
from typing import Annotated, NamedTuple

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.features.levels import Levels, new_levels, one_hot
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept
from tightrope.numerics.symmetric import add_outer, add_scaled, dot, matrices, multiply, vectors
from tightrope.persistence.parts import stored


@stored("hybrid_ridge")
class HybridRidge(NamedTuple):
    levels: Levels
    own_inverse: Annotated[Floats, Kept("outcome", "action", "pair")]
    own_weights: Annotated[Floats, Kept("outcome", "action", "feature")]
    """The regression of the outcome on an action's own features."""
    coupling: Annotated[Floats, Kept("outcome", "action", "shared", "feature")]
    """The regression of each shared feature on an action's own features."""
    shared_inverse: Annotated[Floats, Kept("outcome")]
    shared_weights: Annotated[Floats, Kept("outcome")]
    own: Floats
    own_gain: Floats
    unexplained: Floats
    """The part of the shared features that an action's own features do not explain."""
    shared_gain: Floats
    intercept: int
    numbers: int
    feature_scale: float


def new_hybrid_ridge(
    job: Job, level_room: int, outcomes: int, intercept: bool, ridge: float, feature_bound: float
) -> HybridRidge:
    shared, actions = job.action_context.values.shape
    own = intercept + job.numbers + level_room
    return HybridRidge(
        levels=new_levels(level_room),
        own_inverse=matrices(outcomes, actions, own, diagonal=1 / ridge),
        own_weights=vectors(outcomes, actions, own),
        coupling=vectors(outcomes, actions, shared, own),
        shared_inverse=matrices(outcomes, shared, diagonal=1 / ridge),
        shared_weights=vectors(outcomes, shared),
        own=vectors(own),
        own_gain=vectors(own),
        unexplained=vectors(shared),
        shared_gain=vectors(shared),
        intercept=int(intercept),
        numbers=job.numbers,
        feature_scale=1.0 / feature_bound,
    )


@inlined
def _own_size(model: HybridRidge) -> int:
    return model.intercept + model.numbers + int(model.levels.known[0])


@inlined
def parameters(model: HybridRidge) -> int:
    return int(model.coupling.shape[2]) + int(model.own_weights.shape[1]) * _own_size(model)


@inlined
def or_zero(value: float) -> float:
    return 0.0 if math.isnan(value) else value


@kernel
def read_context(model: HybridRidge, job: Job, context: Floats, admit: bool) -> None:
    """Set the features that every action has for itself. An empty cell is 0."""
    own, first_level = model.own, model.intercept + job.numbers
    if model.intercept:
        own[0] = 1.0
    for i in range(job.numbers):
        own[model.intercept + i] = or_zero(context[i])
    one_hot(model.levels, context[job.numbers : job.numbers + job.categories], admit, own[first_level:])
    for i in range(len(own)):
        own[i] *= model.feature_scale


@kernel
def predict(model: HybridRidge, job: Job, context: Floats, outcome: int, action: int) -> tuple[float, float]:
    """The mean and the width. Call `read_context` first."""
    own, size, unexplained, shared = model.own, _own_size(model), model.unexplained, model.coupling.shape[2]
    multiply(model.own_inverse[outcome, action], own, model.own_gain, size)
    for i in range(shared):
        feature = model.feature_scale * or_zero(context[job.vectors[-1] + i])
        unexplained[i] = feature - dot(own, model.coupling[outcome, action, i], size)
    multiply(model.shared_inverse[outcome], unexplained, model.shared_gain, shared)
    mean = dot(own, model.own_weights[outcome, action], size) + dot(
        unexplained, model.shared_weights[outcome], shared
    )
    variance = dot(own, model.own_gain, size) + dot(unexplained, model.shared_gain, shared)
    return mean, math.sqrt(max(variance, 0.0))


@kernel
def update(
    model: HybridRidge, job: Job, context: Floats, outcome: int, action: int, value: float, weight: float
) -> None:
    read_context(model, job, context, False)
    mean, width = predict(model, job, context, outcome, action)
    size, shared, gain = _own_size(model), model.coupling.shape[2], model.own_gain
    step = 1.0 / (1.0 / weight + width * width)
    add_scaled(model.shared_weights[outcome], step * (value - mean), model.shared_gain, shared)
    add_outer(model.shared_inverse[outcome], -step, model.shared_gain, shared)
    own_step = 1.0 / (1.0 / weight + max(dot(model.own, gain, size), 0.0))
    own_error = value - dot(model.own, model.own_weights[outcome, action], size)
    add_scaled(model.own_weights[outcome, action], own_step * own_error, gain, size)
    for i in range(shared):
        add_scaled(model.coupling[outcome, action, i], own_step * model.unexplained[i], gain, size)
    add_outer(model.own_inverse[outcome, action], -own_step, gain, size)
