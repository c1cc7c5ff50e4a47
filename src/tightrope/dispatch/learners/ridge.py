"""A ridge regression per action under learned priors, and when each of its parts does its work."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job, expected_usage, focus
from tightrope.dispatch.features import embeddings, scales, vocabulary
from tightrope.dispatch.features import vector as features
from tightrope.dispatch.features.levels import UNKNOWN
from tightrope.dispatch.features.vector import Features
from tightrope.dispatch.learners import evidence, learner, regression
from tightrope.dispatch.learners.evidence import Priors
from tightrope.dispatch.learners.learner import REWARD, Predictions, Summary
from tightrope.dispatch.learners.regression import Regression
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Flags, Floats, Ints, Kept, Records, records
from tightrope.ledger.accounts import Ledger
from tightrope.numerics.symmetric import form_weights, matrices, row_start, vectors
from tightrope.persistence.parts import stored

_REBUILD_GROWTH = 6.0
"""A rebuild is due when the observations have grown by one part in this many."""
_LONGEST_WAIT = 20_000
"""Observations between rebuilds."""
_ROWS_OF_ALL_ACTIONS = 16
_LEVEL_TOLERANCE, _LEVEL_BONUS = 15.0, 2.0


class Progress:
    rows: int
    rows_at_rebuild: int
    until_rebuild: float


@stored("learner", names={"progress.until_rebuild": "progress.lessons_to_rebuild"})
class Ridge(NamedTuple):
    features: Features
    regression: Regression
    priors: Priors
    progress: Annotated[Records[Progress], Kept()]
    shares: Floats
    head_squares: Floats
    head_form: Floats
    has_form: Flags
    """One flag: has `head_form` been worked out for the job last read?"""
    outcome_of: Ints
    """For each late constraint, the outcome that predicts its usage."""
    memory: float
    """In rows; infinite if nothing is forgotten."""


def new_ridge(job: Job, is_floor: Flags, level_room: int, memory: float) -> Ridge:
    """`is_floor` is by constraint."""
    layout = features.new_features(job, level_room)
    outcomes, size = 1 + int(job.late.sum()), layout.first_level + level_room
    return Ridge(
        features=layout,
        regression=regression.new_regression(
            np.append(False, ~is_floor[job.late]), job.account_of.shape[1], size
        ),
        priors=evidence.new_priors(layout, job, outcomes, size),
        progress=records(Progress),
        shares=np.zeros(job.account_of.shape[1]),
        head_squares=vectors(layout.head_size),
        head_form=matrices(layout.head_size),
        has_form=np.zeros(1, np.bool_),
        outcome_of=learner.outcomes_of(job),
        memory=memory,
    )


@learner.rounds_remembered.register(Ridge)
def _rounds_remembered(ridge: Ridge) -> float:
    return min(ridge.progress[0].rows + 1.0, ridge.memory)


@inlined
def _read_action(ridge: Ridge, job: Job, action: int) -> None:
    """Complete the job last read with one action's own features."""
    if ridge.features.first_level > ridge.features.head_size:
        focus(job, action)
        features.read_own(ridge.features, job.context[job.vectors[-1] :], action)


@inlined
def _refresh(ridge: Ridge) -> None:
    """Rebuild the regressions if that is due, or if an action or a late usage is new."""
    progress, fits = ridge.progress[0], ridge.regression.fits
    due = progress.until_rebuild <= 0.0 or progress.rows - progress.rows_at_rebuild > ridge.memory / 20.0
    for action in range(fits.shape[1]):
        due = due or not fits[REWARD, action].built
    for outcome in range(len(fits)):
        due = due or not fits[outcome, 0].built
    if due:
        _rebuild(ridge)


@kernel
def _rebuild(ridge: Ridge) -> None:
    progress, model, layout = ridge.progress[0], ridge.regression, ridge.features
    kept_share = math.exp((progress.rows_at_rebuild - progress.rows) / ridge.memory)
    if kept_share < 1.0:
        regression.discount(model, kept_share)
    scales.refresh(layout.scales, kept_share)
    vocabulary.drop_rare(layout.vocabulary)
    observations = 0.0
    for outcome in range(len(model.outcomes)):
        evidence.rebuild(model, ridge.priors, layout, outcome)
        observations += model.outcomes[outcome].weight
    # A rebuild takes about as long as one observation per feature and action, so a large model waits longer.
    soonest = min(observations, features.size_of(layout) / 2.0)
    progress.until_rebuild = min(max(observations / _REBUILD_GROWTH, soonest, 1.0), _LONGEST_WAIT)
    progress.rows_at_rebuild = progress.rows


@kernel
def _count_job(ridge: Ridge, job: Job) -> None:
    """Count the job last read in the scales and the vocabulary."""
    layout, progress, actions = ridge.features, ridge.progress[0], job.account_of.shape[1]
    for i in range(1, layout.head_size):
        scales.observe(layout.scales, i, layout.values[i])
    if layout.first_level > layout.head_size:
        # Own features are measured over all actions, not the chosen ones; later, one a round is enough.
        for turn in range(actions if progress.rows < _ROWS_OF_ALL_ACTIONS else 1):
            _read_action(ridge, job, (progress.rows + turn) % actions)
            for i in range(layout.head_size, layout.first_level):
                scales.observe(layout.scales, i, layout.values[i])
    for column in range(len(job.vectors) - 1):
        embeddings.observe(layout.embeddings, job.context, column)
    for i in range(layout.lengths[0]):
        position = vocabulary.sight(layout.vocabulary, layout.keys[i])
        if position != UNKNOWN:
            evidence.start_feature(ridge.regression, ridge.priors, layout, layout.first_level + position)
    layout.vocabulary.review[0].rows += 1.0
    progress.rows += 1


@kernel
def _expect_usage(ridge: Ridge, job: Job, predictions: Predictions, action: int) -> None:
    """Predict an action's late usages, for the job and action last read."""
    model = ridge.regression
    for c in range(len(job.late)):
        if job.late[c]:
            outcome = ridge.outcome_of[c]
            seen, predicted = (
                model.outcomes[outcome],
                features.predict(ridge.features, model.weights[outcome, action]),
            )
            job.expected[c, action] = min(max(predicted, min(seen.lowest, 0.0)), max(seen.highest, 0.0))
            if job.has_hold[c] and regression.n_observations(model, outcome, action) == 0.0:
                job.expected[c, action] = job.charge.values[c, action] * (
                    1.0 - predictions.hold_use[outcome].unused
                )


@kernel
def _rank_usage(ridge: Ridge, job: Job, ledger: Ledger) -> None:
    """Move each action's relative_usage towards what the job just decided says. Once per rebuild is enough."""
    progress, shares, actions = ridge.progress[0], ridge.shares, job.account_of.shape[1]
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
        ridge.regression.relative_usage[action] += (score - ridge.regression.relative_usage[action]) / min(
            progress.rows + 1, 4
        )


@learner.learn.register(Ridge)
def _learn(
    ridge: Ridge, job: Job, context: Floats, outcome: int, action: int, value: float, weight: float
) -> float:
    layout, model, progress = ridge.features, ridge.regression, ridge.progress[0]
    features.read(layout, job, context)
    features.read_own(layout, context[job.vectors[-1] :], action)
    if outcome == REWARD and len(job.vectors) > 1 and model.outcomes[REWARD].weight > 0.0:
        surprise = min(weight, 1.0) * (value - regression.average(model, REWARD, action))
        embeddings.learn(layout.embeddings, action, surprise, ridge.memory)
    seen = model.outcomes[outcome]
    unscaled = seen.squares == 0.0 and (value != seen.average or seen.weight == 0.0)
    error = regression.update(model, layout, outcome, action, value, weight)
    # Until an outcome has varied, its scale was a guess, and no fit that rests on it may stay.
    progress.until_rebuild = 0.0 if unscaled else progress.until_rebuild - weight
    return error


@learner.discount.register(Ridge)
def _discount(ridge: Ridge, action: int, per_feature: float) -> None:
    most = per_feature * features.size_of(ridge.features)
    kept_share = most / max(regression.n_observations(ridge.regression, REWARD, action), most)
    regression.discount_action(ridge.regression, REWARD, action, kept_share)
    ridge.progress[0].until_rebuild = 0.0


@learner.forget_departure.register(Ridge)
def _forget_departure(ridge: Ridge, usual: float) -> None:
    regression.make_constant(ridge.regression, REWARD, usual, features.size_of(ridge.features))
    embeddings.forget_rewards(ridge.features.embeddings)
    ridge.progress[0].until_rebuild = 0.0


@kernel
def _note_neglect(ridge: Ridge, job: Job, predictions: Predictions) -> None:
    """A level's prior may be far too narrow for one action. So each keeps a claim to a small part of its jobs."""
    layout, gram, actions = ridge.features, ridge.regression.gram[REWARD], job.account_of.shape[1]
    for i in range(layout.first_level - layout.head_size, layout.lengths[1]):
        at, even_share = row_start(layout.tail[i]), 0.0
        for action in range(actions):
            even_share += gram[action, at] / actions
        for action in range(actions):
            count = gram[action, at] + 1.0
            starved = learner.starvation(even_share, count, _LEVEL_TOLERANCE)
            if starved > 1.0:
                neglect = _LEVEL_BONUS * math.log(starved) / count
                predictions.level_neglect[action] = max(predictions.level_neglect[action], neglect)


@learner.predict.register(Ridge)
def _predict(ridge: Ridge, job: Job, predictions: Predictions) -> None:
    model, layout, squares = ridge.regression, ridge.features, ridge.head_squares
    _refresh(ridge)
    features.read(layout, job, job.context)
    ridge.has_form[0] = False
    for i in range(layout.head_size):
        squares[i] = layout.head[i] * layout.head[i]
    for action in range(job.account_of.shape[1]):
        _read_action(ridge, job, action)
        predictions.reward[action] = features.predict(layout, model.weights[REWARD, action])
        predictions.n_observations[action] = regression.n_observations(model, REWARD, action)
        predictions.level_neglect[action] = predictions.local_bonus[action] = 0.0
        _bound_doubt(ridge, predictions, REWARD, action)
        if len(model.outcomes) > 1:
            _expect_usage(ridge, job, predictions, action)
            for outcome in range(1, len(model.outcomes)):
                if not model.is_bill[outcome]:
                    _bound_doubt(ridge, predictions, outcome, action)
    if job.categories:
        _note_neglect(ridge, job, predictions)


@inlined
def _bound_doubt(ridge: Ridge, predictions: Predictions, outcome: int, action: int) -> None:
    predictions.noise[outcome, action] = ridge.regression.fits[outcome, action].noise
    predictions.doubt_bound[outcome, action] = features.variance_bound(
        ridge.features, ridge.head_squares, ridge.regression.bound[outcome, action]
    )


@learner.doubt.register(Ridge)
def _doubt(ridge: Ridge, job: Job, outcome: int, action: int) -> float:
    if not ridge.has_form[0]:
        form_weights(ridge.features.head, ridge.head_form, ridge.features.head_size)
        ridge.has_form[0] = True
    _read_action(ridge, job, action)
    return features.variance(ridge.features, ridge.head_form, ridge.regression.inverse[outcome, action])


@learner.observe.register(Ridge)
def _observe(ridge: Ridge, job: Job, ledger: Ledger) -> None:
    if ridge.progress[0].rows == ridge.progress[0].rows_at_rebuild:
        _rank_usage(ridge, job, ledger)
    _count_job(ridge, job)


@learner.observe_past.register(Ridge)
def _observe_past(ridge: Ridge, job: Job) -> None:
    _refresh(ridge)
    features.read(ridge.features, job, job.context)
    _count_job(ridge, job)


@learner.summary.register(Ridge)
def _summary(ridge: Ridge, outcome: int) -> Summary:
    return ridge.regression.outcomes[outcome]


@learner.needs_room.register(Ridge)
def _needs_room(ridge: Ridge, job: Job) -> bool:
    return vocabulary.needs_room(ridge.features.vocabulary, job.categories)


@learner.complete_context.register(Ridge)
def _complete_context(ridge: Ridge, job: Job, context: Floats) -> None:
    for column in range(len(job.vectors) - 1):
        embeddings.complete(ridge.features.embeddings, context, column)
