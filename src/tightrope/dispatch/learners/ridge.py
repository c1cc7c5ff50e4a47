"""The parts of the model put together, and when each does its work."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job, expected_usage, focus
from tightrope.dispatch.features import embeddings, scales, vocabulary
from tightrope.dispatch.features import vector as features
from tightrope.dispatch.features.levels import UNKNOWN
from tightrope.dispatch.features.vector import Features
from tightrope.dispatch.learners import evidence, regression
from tightrope.dispatch.learners.evidence import Priors
from tightrope.dispatch.learners.regression import REWARD, Regression
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Flags, Floats, Ints, Kept, Records, records
from tightrope.ledger.accounts import Ledger
from tightrope.persistence.parts import stored

_REBUILD_GROWTH = 6.0
"""A rebuild is due when the lessons have grown by one part in this many."""
_LONGEST_WAIT = 20_000
"""Lessons between rebuilds."""
_ROWS_OF_ALL_ACTIONS = 16


class Progress:
    rows: int
    rows_at_rebuild: int
    lessons_to_rebuild: float


@stored("learner")
class Learner(NamedTuple):
    features: Features
    regression: Regression
    priors: Priors
    progress: Annotated[Records[Progress], Kept()]
    shares: Floats
    outcome_of: Ints
    """For each late constraint, the outcome that predicts its usage."""
    memory: float
    """In rows; infinite if nothing is forgotten."""


def new_learner(job: Job, is_floor: Flags, level_room: int, memory: float) -> Learner:
    """`is_floor` is by constraint."""
    layout = features.new_features(job, level_room)
    outcomes, size = 1 + int(job.late.sum()), layout.first_level + level_room
    return Learner(
        features=layout,
        regression=regression.new_regression(
            np.append(False, ~is_floor[job.late]), job.account_of.shape[1], size
        ),
        priors=evidence.new_priors(layout, job, outcomes, size),
        progress=records(Progress),
        shares=np.zeros(job.account_of.shape[1]),
        outcome_of=np.cumsum(job.late, dtype=np.int64),
        memory=memory,
    )


@inlined
def rounds_remembered(learner: Learner) -> float:
    """This one included."""
    return min(learner.progress[0].rows + 1.0, learner.memory)


@inlined
def read_action(learner: Learner, job: Job, action: int) -> None:
    """Complete the job last read with one action's own features."""
    if learner.features.first_level > learner.features.head_size:
        focus(job, action)
        features.read_own(learner.features, job.context[job.vectors[-1] :], action)


@inlined
def refresh(learner: Learner) -> None:
    """Rebuild the regressions if that is due, or if an action or a late usage is new."""
    progress, fits = learner.progress[0], learner.regression.fits
    due = (
        progress.lessons_to_rebuild <= 0.0 or progress.rows - progress.rows_at_rebuild > learner.memory / 20.0
    )
    for action in range(fits.shape[1]):
        due = due or not fits[REWARD, action].built
    for outcome in range(len(fits)):
        due = due or not fits[outcome, 0].built
    if due:
        _rebuild(learner)


@kernel
def _rebuild(learner: Learner) -> None:
    progress, model, layout = learner.progress[0], learner.regression, learner.features
    kept_share = math.exp((progress.rows_at_rebuild - progress.rows) / learner.memory)
    if kept_share < 1.0:
        regression.discount(model, kept_share)
    scales.refresh(layout.scales, kept_share)
    vocabulary.drop_rare(layout.vocabulary)
    lessons = 0.0
    for outcome in range(len(model.outcomes)):
        evidence.rebuild(model, learner.priors, layout, outcome)
        lessons += model.outcomes[outcome].weight
    # A rebuild takes about as long as one lesson per feature and action, so a large model waits longer.
    soonest = min(lessons, features.size_of(layout) / 2.0)
    progress.lessons_to_rebuild = min(max(lessons / _REBUILD_GROWTH, soonest, 1.0), _LONGEST_WAIT)
    progress.rows_at_rebuild = progress.rows


@kernel
def observe(learner: Learner, job: Job) -> None:
    """Count the job last read in the scales and the vocabulary."""
    layout, progress, actions = learner.features, learner.progress[0], job.account_of.shape[1]
    for i in range(1, layout.head_size):
        scales.observe(layout.scales, i, layout.values[i])
    if layout.first_level > layout.head_size:
        # Own features are measured over all actions, not the chosen ones; later, one a round is enough.
        for turn in range(actions if progress.rows < _ROWS_OF_ALL_ACTIONS else 1):
            read_action(learner, job, (progress.rows + turn) % actions)
            for i in range(layout.head_size, layout.first_level):
                scales.observe(layout.scales, i, layout.values[i])
    for column in range(len(job.vectors) - 1):
        embeddings.observe(layout.embeddings, job.context, column)
    for i in range(layout.lengths[0]):
        position = vocabulary.sight(layout.vocabulary, layout.keys[i])
        if position != UNKNOWN:
            evidence.start_feature(learner.regression, learner.priors, layout, layout.first_level + position)
    layout.vocabulary.review[0].rows += 1.0
    progress.rows += 1


@kernel
def expect_usage(learner: Learner, job: Job, action: int) -> None:
    """Predict an action's late usages, for the job and action last read. One never seen is taken at its hold."""
    model = learner.regression
    for c in range(len(job.late)):
        if job.late[c]:
            outcome = learner.outcome_of[c]
            seen, predicted = (
                model.outcomes[outcome],
                features.predict(learner.features, model.weights[outcome, action]),
            )
            job.expected[c, action] = min(max(predicted, min(seen.lowest, 0.0)), max(seen.highest, 0.0))
            if job.has_hold[c] and regression.lessons(model, outcome, action) == 0.0:
                job.expected[c, action] = job.charge.values[c, action]


@kernel
def rank_dearness(learner: Learner, job: Job, ledger: Ledger) -> None:
    """Move each action's dearness towards what the job just decided says. Once per rebuild is enough."""
    progress, shares, actions = learner.progress[0], learner.shares, job.account_of.shape[1]
    for action in range(actions):
        shares[action] = 0.02 / actions
    for c in range(len(job.late)):
        total = 0.0
        for action in range(actions):
            total += max(expected_usage(job, c, action), 0.0)
        if total > 0.0 and ledger.rules[job.account_of[c, 0]].sign > 0.0:
            for action in range(actions):
                shares[action] += max(expected_usage(job, c, action), 0.0) / total
    mean = squares = 0.0
    for action in range(actions):
        shares[action] = math.log(shares[action])
        mean += shares[action] / actions
    for action in range(actions):
        squares += (shares[action] - mean) ** 2 / actions
    for action in range(actions):
        score = (shares[action] - mean) / math.sqrt(squares + 0.01)
        learner.regression.dearness[action] += (score - learner.regression.dearness[action]) / min(
            progress.rows + 1, 4
        )


@kernel
def learn(
    learner: Learner, job: Job, context: Floats, outcome: int, action: int, value: float, weight: float
) -> None:
    layout, model, progress = learner.features, learner.regression, learner.progress[0]
    features.read(layout, job, context)
    features.read_own(layout, context[job.vectors[-1] :], action)
    if outcome == REWARD and len(job.vectors) > 1 and model.outcomes[REWARD].weight > 0.0:
        surprise = min(weight, 1.0) * (value - regression.average(model, REWARD, action))
        embeddings.learn(layout.embeddings, action, surprise, learner.memory)
    seen = model.outcomes[outcome]
    unscaled = seen.squares == 0.0 and (value != seen.average or seen.weight == 0.0)
    regression.update(model, layout, outcome, action, value, weight)
    # Until an outcome has varied, its scale was a guess, and no fit that rests on it may stay.
    progress.lessons_to_rebuild = 0.0 if unscaled else progress.lessons_to_rebuild - weight
