"""The learner of `auto`: the ridge regression, and a forest that corrects its rewards as far as a gate allows."""

import math
from typing import Annotated, NamedTuple

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.features.embeddings import SKETCH
from tightrope.dispatch.learners import forest as trees
from tightrope.dispatch.learners import gate, growing, learner
from tightrope.dispatch.learners.forest import COARSE, COUNT, FINE, SCOUTS, TREES, Forest, Room
from tightrope.dispatch.learners.gate import Gate
from tightrope.dispatch.learners.growing import Workspace
from tightrope.dispatch.learners.learner import REWARD, Predictions, Summary
from tightrope.dispatch.learners.ridge import Ridge
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.ledger.accounts import Ledger
from tightrope.persistence.parts import stored

_LOCAL_BONUS = 0.3
"""In standard errors of a leaf, for each unit of the logarithm of the number of actions."""


@stored("gate")
class Ensemble(NamedTuple):
    ridge: Ridge
    forest: Forest
    gate: Annotated[Records[Gate], Kept()]
    """One record, or none if there is no forest."""
    workspace: Workspace


def new_ensemble(ridge: Ridge, job: Job, room: Room | None, seed: int) -> Ensemble:
    """With one category or less, the ridge can already fit whatever a tree could."""
    is_of_use = job.numbers > 0 or len(job.vectors) > 1 or job.categories > 1
    forest = trees.new_forest(job, room if is_of_use else None, ridge.memory, seed)
    return Ensemble(
        ridge, forest, records(Gate, len(forest.growth)), growing.new_workspace(job.account_of.shape[1])
    )


def room_wanted(model: Ensemble) -> Room | None:
    """None if it has enough."""
    if not len(model.gate) or not _is_cramped(model):
        return None
    forest, is_awake = model.forest, model.gate[0].is_awake or model.forest.growth[0].slot > SCOUTS
    rows = max(min(4 * len(forest.rewards), forest.most_rows), len(forest.rewards))
    return Room(rows if _is_filling(forest) else len(forest.rewards), TREES if is_awake else SCOUTS)


@inlined
def _is_filling(forest: Forest) -> bool:
    return 4 * forest.growth[0].filled > 3 * len(forest.rewards) and len(forest.rewards) < forest.most_rows


@inlined
def _is_cramped(model: Ensemble) -> bool:
    return _is_filling(model.forest) or (model.gate[0].is_awake and len(model.forest.is_grown) <= TREES)


@kernel
def _read(model: Ensemble, job: Job, context: Floats) -> None:
    """After the ridge has read the same context, since it makes the sketches."""
    row, features, plain = model.forest.row, model.ridge.features, job.numbers + job.categories
    for i in range(plain):
        row[i] = context[i]
    for column in range(len(job.vectors) - 1):
        for i in range(SKETCH):
            row[plain + column * SKETCH + i] = features.values[
                features.first_sketch + column * (SKETCH + 1) + i
            ]


@learner.predict.register(Ensemble)
def _predict(model: Ensemble, job: Job, predictions: Predictions) -> None:
    learner.predict(model.ridge, job, predictions)
    if not len(model.gate) or not model.gate[0].fine_weight + model.gate[0].coarse_weight:
        return
    _read(model, job, job.context)
    grown = trees.find_leaves(model.forest)
    if grown == 0:
        return
    trees.average_leaves(model.forest, grown)
    fine, coarse, means = model.gate[0].fine_weight, model.gate[0].coarse_weight, model.forest.means
    doubt = (
        _LOCAL_BONUS * math.log(len(predictions.reward)) * (fine + coarse) * math.sqrt(model.gate[0].noise)
    )
    for action in range(len(predictions.reward)):
        linear = predictions.reward[action]
        predictions.reward[action] += fine * (means[FINE, action] - linear) + coarse * (
            means[COARSE, action] - linear
        )
        predictions.local_bonus[action] = doubt / math.sqrt(1.0 + means[COUNT, action])


@learner.learn.register(Ensemble)
def _learn(
    model: Ensemble, job: Job, context: Floats, outcome: int, action: int, value: float, weight: float
) -> float:
    error = learner.learn(model.ridge, job, context, outcome, action, value, weight)
    if outcome != REWARD or not len(model.gate):
        return error
    _read(model, job, context)
    fine, coarse = trees.learn(model.forest, action, value)
    if not math.isnan(fine):
        linear = value - error
        error = gate.learn(model.gate[0], error, fine - linear, coarse - linear, model.ridge.memory)
    tended = min(TREES if model.gate[0].is_awake else SCOUTS, len(model.forest.is_grown) - 1)
    growing.tend(model.forest, model.workspace, tended, model.gate[0].is_awake)
    return error


@learner.forget_departure.register(Ensemble)
def _forget_departure(model: Ensemble, usual: float) -> None:
    learner.forget_departure(model.ridge, usual)
    if len(model.gate):
        trees.forget(model.forest)
        gate.forget(model.gate[0])


@learner.needs_room.register(Ensemble)
def _needs_room(model: Ensemble, job: Job) -> bool:
    return learner.needs_room(model.ridge, job) or (len(model.gate) > 0 and _is_cramped(model))


# The rest is the ridge's alone.


@learner.discount.register(Ensemble)
def _discount(model: Ensemble, action: int, per_feature: float) -> None:
    learner.discount(model.ridge, action, per_feature)


@learner.doubt.register(Ensemble)
def _doubt(model: Ensemble, job: Job, outcome: int, action: int) -> float:
    return learner.doubt(model.ridge, job, outcome, action)


@learner.observe.register(Ensemble)
def _observe(model: Ensemble, job: Job, ledger: Ledger) -> None:
    learner.observe(model.ridge, job, ledger)


@learner.observe_past.register(Ensemble)
def _observe_past(model: Ensemble, job: Job) -> None:
    learner.observe_past(model.ridge, job)


@learner.complete_context.register(Ensemble)
def _complete_context(model: Ensemble, job: Job, context: Floats) -> None:
    learner.complete_context(model.ridge, job, context)


@learner.summary.register(Ensemble)
def _summary(model: Ensemble, outcome: int) -> Summary:
    return learner.summary(model.ridge, outcome)


@learner.rounds_remembered.register(Ensemble)
def _rounds_remembered(model: Ensemble) -> float:
    return learner.rounds_remembered(model.ridge)
