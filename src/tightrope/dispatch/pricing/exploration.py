"""Each action's estimate and bonus, and the trials that no bad luck can take from it.

In round t, among A actions, one with n lessons, noise s^2 and variance s^2 u for this job gets the bonus
s sqrt((0.3 u + 0.5 / n) ln(1 + t u / A)). The logarithm grows where an action has been neglected, be it
only for this kind of job. Varied jobs explore the slopes for free, so they weigh less than the mean does.
"""

import math
from typing import Annotated, NamedTuple

from tightrope.dispatch.core.job import Job, expected_usage
from tightrope.dispatch.core.options import ALLOWED, Options
from tightrope.dispatch.features import vector
from tightrope.dispatch.learners.regression import REWARD, lessons
from tightrope.dispatch.learners.ridge import Learner, expect_usage, read_action, rounds_remembered
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.ledger.accounts import Ledger
from tightrope.numerics.symmetric import form_weights, matrices, vectors
from tightrope.persistence.parts import stored

_FOR_JOB, _FOR_MEAN = 0.3, 0.5
_TRIALS = 0.5
"""Each action is tried at least this many times the logarithm of the round."""
_TRIAL_SHARE, _TRIAL_ADVANCE = 0.05, 200.0
"""One action's trials may use this share of the allowance so far, and of so many more rounds'."""


class Trials:
    chosen: float
    waiting: float


@stored("exploration")
class Optimism(NamedTuple):
    trials: Annotated[Records[Trials], Kept("action")]
    noise: Floats
    """Per action: the variance of one observation of its score."""
    experience: Floats
    """Per action: 1, and its lessons, and its decisions that still wait for one."""
    head_form: Floats
    head_squares: Floats


def new_optimism(learner: Learner, actions: int) -> Optimism:
    size = learner.features.head_size
    return Optimism(
        records(Trials, actions), vectors(actions), vectors(actions), matrices(size), vectors(size)
    )


@inlined
def _floor_worth(learner: Learner, job: Job, ledger: Ledger, prices: Floats, c: int, action: int) -> float:
    """What turns a learned usage's variance into a score's. Only a floor's is worth exploring."""
    k = job.account_of[c, action]
    if not job.late[c] or ledger.rules[k].sign > 0.0:
        return 0.0
    return float(prices[k] ** 2 * learner.regression.fits[learner.outcome_of[c], action].noise)


@kernel
def estimate(
    optimism: Optimism, learner: Learner, job: Job, ledger: Ledger, prices: Floats, options: Options
) -> None:
    """Fill the estimates and expected usages for the job last read, and an upper bound on each bonus."""
    model, layout, squares, actions = (
        learner.regression,
        learner.features,
        optimism.head_squares,
        len(optimism.trials),
    )
    for i in range(layout.head_size):
        squares[i] = layout.head[i] * layout.head[i]
    for action in range(actions):
        read_action(learner, job, action)
        options.estimate[action] = vector.predict(layout, model.weights[REWARD, action])
        noise = model.fits[REWARD, action].noise
        bound = noise * vector.variance_bound(layout, squares, model.bound[REWARD, action])
        if len(model.outcomes) > 1:
            expect_usage(learner, job, action)
            for c in range(len(job.late)):
                worth = _floor_worth(learner, job, ledger, prices, c, action)
                noise += worth
                bound += worth * vector.variance_bound(
                    layout, squares, model.bound[learner.outcome_of[c], action]
                )
        options.bonus[action], optimism.noise[action] = bound, noise
        optimism.experience[action] = 1.0 + lessons(model, REWARD, action) + optimism.trials[action].waiting
    rounds = rounds_remembered(learner)
    for action in range(actions):
        weight, neglect = _bonus_parts(optimism, action, options.bonus[action], rounds)
        # ln(y) <= 2 (y^(1/4) - y^(-1/4)), which the processor works out for several actions at once.
        root = math.sqrt(math.sqrt(neglect))
        options.bonus[action] = math.sqrt(2.0 * weight * (root - 1.0 / root))


@inlined
def _bonus_parts(optimism: Optimism, action: int, variance: float, rounds: float) -> tuple[float, float]:
    """The squared bonus is the first, times the logarithm of the second."""
    noise = optimism.noise[action]
    weight = _FOR_JOB * variance + _FOR_MEAN * noise / optimism.experience[action]
    return weight, 1.0 + rounds / len(optimism.trials) * variance / noise


@inlined
def _variance(
    optimism: Optimism, learner: Learner, job: Job, ledger: Ledger, prices: Floats, action: int
) -> float:
    """Of an action's score."""
    model, layout, form = learner.regression, learner.features, optimism.head_form
    read_action(learner, job, action)
    variance = model.fits[REWARD, action].noise * vector.variance(layout, form, model.inverse[REWARD, action])
    for c in range(len(job.late) if len(model.outcomes) > 1 else 0):
        worth = _floor_worth(learner, job, ledger, prices, c, action)
        if worth > 0.0:
            variance += worth * vector.variance(layout, form, model.inverse[learner.outcome_of[c], action])
    # Decisions that still wait for their reward will narrow it as earlier ones did.
    return float(variance * (1.0 + lessons(model, REWARD, action)) / optimism.experience[action])


@kernel
def narrow_bonuses(
    optimism: Optimism,
    learner: Learner,
    job: Job,
    ledger: Ledger,
    prices: Floats,
    options: Options,
    tie: float,
) -> None:
    """Replace the bound on a bonus by its true value, for every action that could still win."""
    best, leader, contenders, explaining = -math.inf, 0, 0, options.explaining[0]
    for option in range(len(options.score)):
        plain = options.estimate[option] - options.priced_usage[option]
        if options.barred[option] == ALLOWED and plain > best:
            best, leader = plain, option
    for option in range(len(options.score)):
        contenders += options.barred[option] == ALLOWED and options.score[option] >= best - 2.0 * tie
    if contenders <= 1 and not explaining:
        return
    form_weights(learner.features.head, optimism.head_form, learner.features.head_size)
    actions = len(optimism.trials)
    for turn in range(actions):
        # The likely winner goes first, so that its true score rules out more of the others.
        action = turn + leader - (actions if turn + leader >= actions else 0)
        allowed = options.barred[action] == ALLOWED
        if explaining or (allowed and options.score[action] >= best - 2.0 * tie):
            variance = _variance(optimism, learner, job, ledger, prices, action)
            weight, neglect = _bonus_parts(optimism, action, variance, rounds_remembered(learner))
            options.bonus[action] = math.sqrt(weight * math.log(neglect))
            options.score[action] = (
                options.estimate[action] + options.bonus[action] - options.priced_usage[action]
            )
            best = max(best, options.score[action]) if allowed else best


@kernel
def _can_afford_trial(job: Job, ledger: Ledger, action: int, tried: float) -> bool:
    for c in range(len(job.late)):
        k = job.account_of[c, action]
        if ledger.rules[k].sign > 0.0 and not job.each[c]:
            advance = _TRIAL_ADVANCE * job.allowance.values[0, k] if ledger.rules[k].per_round else 0.0
            if (tried + 1.0) * expected_usage(job, c, action) > _TRIAL_SHARE * (
                ledger.accounts[k].allowed + advance
            ):
                return False
    return True


@kernel
def force_trials(optimism: Optimism, job: Job, ledger: Ledger, options: Options, rounds: float) -> None:
    """Put the least-tried actions first if they are short of trials. A dear one waits until it is affordable."""
    fewest = enough = _TRIALS * math.log(rounds)
    for action in range(len(optimism.trials)):
        tried = optimism.trials[action].chosen
        if (
            tried < fewest
            and options.barred[action] == ALLOWED
            and _can_afford_trial(job, ledger, action, tried)
        ):
            fewest = tried
    for action in range(len(optimism.trials) if fewest < enough else 0):
        if optimism.trials[action].chosen == fewest and _can_afford_trial(job, ledger, action, fewest):
            options.score[action] = math.inf
