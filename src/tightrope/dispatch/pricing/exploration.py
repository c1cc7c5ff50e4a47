"""Each action's exploration bonus, and the trials that no bad luck can take from it.

In round t, among A actions, one with n observations, noise s^2 and variance s^2 u for this job gets the bonus
s sqrt((0.25 u + 0.35 / n) ln(1 + t u / A)). The logarithm grows where an action has been neglected, be it
only for this kind of job. Varied jobs explore the slopes for free, so they weigh less than the mean does.
"""

import math
from typing import Annotated, NamedTuple

from tightrope.dispatch.core.job import Job, expected_usage, usage_size
from tightrope.dispatch.core.options import ALLOWED, Options
from tightrope.dispatch.learners.learner import REWARD, Learner, Predictions, doubt, starvation
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.ledger.accounts import Ledger
from tightrope.numerics.symmetric import vectors
from tightrope.persistence.parts import added, require, stored

_FOR_JOB, _FOR_MEAN = 0.25, 0.35
_TOLERANCE, _FOR_STARVED = 8.0, 2.0
_EAGERNESS = 1.5
"""The bonus of a dear action is so much larger while its budget has no price, since the money would go unspent."""
_RATED_BOLDNESS = 1.25
"""Where hardly any job is rated and it is known which, their bonuses are larger by so many times their size."""
_PRIOR_REWARDS = 200.0
"""The share of jobs that get a reward is taken to be 1 until many more than these show otherwise."""
_GAP_WEIGHT = 4.0
"""How far an action falls short of declining counts as so many observations of its noise."""
_TRIALS = 0.5
"""Each action is tried at least this many times the logarithm of the round."""
_TRIAL_SHARE, _TRIAL_ADVANCE = 0.05, 200.0
"""One action's trials may use this share of the allowance so far, and of so many more rounds'."""


class Jobs:
    decided: float
    unrated: float
    """Those known beforehand to bring no reward."""
    declined: float


class Trials:
    chosen: float
    waiting: float


def _check(exploration: "Exploration") -> None:
    require(0.0 <= exploration.jobs[0].unrated <= exploration.jobs[0].decided, "counts of jobs")


@stored("exploration", check=_check, migrations=[added("jobs.decided", "jobs.unrated", "jobs.declined")])
class Exploration(NamedTuple):
    trials: Annotated[Records[Trials], Kept("action")]
    jobs: Annotated[Records[Jobs], Kept()]
    eagerness: Floats
    """Per action: what its bonus is multiplied by."""
    boldness: Floats
    """One number: the same for all the bonuses of the job last read."""
    noise: Floats
    """Per action: the variance of one observation of its score."""
    experience: Floats
    """Per action: 1, and its observations, and its decisions that still wait for one."""
    floor_weights: Floats
    """(outcome, action): what turns the doubt about a late usage into a variance of the score."""


def new_exploration(predictions: Predictions, actions: int) -> Exploration:
    outcomes = len(predictions.noise)
    return Exploration(
        records(Trials, actions),
        records(Jobs),
        vectors(actions),
        vectors(1),
        vectors(actions),
        vectors(actions),
        vectors(outcomes, actions),
    )


@inlined
def pace(exploration: Exploration, job: Job, rewards: float, rounds: float) -> float:
    """Spend exploration only on jobs that can teach. Returns the rounds, less those that lacked a reward."""
    jobs = exploration.jobs[0]
    extra = _RATED_BOLDNESS * jobs.unrated / max(jobs.decided, 1.0)
    exploration.boldness[0] = job.rated.values[0, 0] * (1.0 + extra)
    if jobs.unrated:
        return max(rounds * (1.0 - jobs.unrated / jobs.decided), 1.0)
    return rounds * min((rewards + jobs.declined + 1.0 + _PRIOR_REWARDS) / (rounds + _PRIOR_REWARDS), 1.0)


@inlined
def note_choice(exploration: Exploration, job: Job, option: int) -> None:
    jobs, rated = exploration.jobs[0], job.rated.values[0, 0]
    jobs.decided, jobs.unrated = jobs.decided + 1.0, jobs.unrated + 1.0 - rated
    if option < len(exploration.trials):
        exploration.trials[option].chosen += rated
        exploration.trials[option].waiting += 1.0
    else:
        jobs.declined += 1.0


@kernel
def bound_bonuses(
    exploration: Exploration,
    predictions: Predictions,
    job: Job,
    ledger: Ledger,
    prices: Floats,
    options: Options,
    rounds: float,
) -> None:
    """Fill the estimates, and an upper bound on each bonus."""
    actions, rewarded, waiting = len(exploration.trials), _PRIOR_REWARDS, 0.0
    for action in range(actions):
        rewarded += predictions.n_observations[action]
        waiting += exploration.trials[action].waiting
    # Where most decisions have had no reward, most of those that wait will get none either.
    coming = (rewarded / (rewarded + waiting)) ** 2
    for action in range(actions):
        options.estimate[action] = predictions.reward[action]
        if options.may_decline:
            # A few poor rewards that happen to be alike must not have every later job declined.
            gap = max(job.decline_reward - predictions.reward[action], 0.0)
            least = gap * gap * _GAP_WEIGHT / (_GAP_WEIGHT + predictions.n_observations[action])
            predictions.noise[REWARD, action] = max(predictions.noise[REWARD, action], least)
        exploration.noise[action] = predictions.noise[REWARD, action]
        options.bonus[action] = predictions.noise[REWARD, action] * predictions.doubt_bound[REWARD, action]
        exploration.experience[action] = (
            1.0 + predictions.n_observations[action] + coming * exploration.trials[action].waiting
        )
        exploration.eagerness[action] = 1.0
    for c in range(len(job.late)):
        k = job.account_of[c, 0]
        if ledger.rules[k].sign > 0.0 and not job.each[c] and prices[k] <= 0.0:
            usual = usage_size(job, c)
            for action in range(actions):
                if expected_usage(job, c, action) > usual:
                    exploration.eagerness[action] = _EAGERNESS
        # Only a floor's usage is worth exploring.
        if job.late[c] and ledger.rules[job.account_of[c, 0]].sign < 0.0:
            outcome = predictions.outcome_of[c]
            for action in range(actions):
                weight = prices[job.account_of[c, action]] ** 2 * predictions.noise[outcome, action]
                exploration.floor_weights[outcome, action] = weight
                exploration.noise[action] += weight
                options.bonus[action] += weight * predictions.doubt_bound[outcome, action]
    for action in range(actions):
        options.bonus[action] = _bonus(
            exploration, predictions, job, action, options.bonus[action], rounds, False
        )


@inlined
def _log(value: float, is_exact: bool) -> float:
    """Or else a bound on it, ln(y) <= 2 (y^(1/4) - y^(-1/4)), that the processor works out for several at once."""
    root = math.sqrt(math.sqrt(value))
    return math.log(value) if is_exact else 2.0 * (root - 1.0 / root)


@inlined
def _bonus(
    exploration: Exploration,
    predictions: Predictions,
    job: Job,
    action: int,
    variance: float,
    rounds: float,
    is_exact: bool,
) -> float:
    noise, experience = exploration.noise[action], exploration.experience[action]
    neglect = rounds / len(exploration.trials) * variance / noise
    square = (_FOR_JOB * variance + _FOR_MEAN * noise / experience) * _log(1.0 + neglect, is_exact)
    starved = starvation(rounds / len(exploration.trials), experience, _TOLERANCE)
    square += _FOR_STARVED * noise / experience * _log(max(starved, 1.0), is_exact)
    on_level = (
        predictions.level_neglect[action] * noise * (1.0 + predictions.n_observations[action]) / experience
    )
    bonus = math.sqrt(max(square, on_level)) + predictions.local_bonus[action]
    return float(
        exploration.boldness[0] * exploration.eagerness[action] * bonus
        + job.rated.values[0, 0] * predictions.hope[action]
    )


@inlined
def _variance(
    exploration: Exploration, learner: Learner, predictions: Predictions, job: Job, action: int
) -> float:
    """Of an action's score."""
    variance = predictions.noise[REWARD, action] * doubt(learner, job, REWARD, action)
    for outcome in range(1, len(predictions.noise)):
        if exploration.floor_weights[outcome, action] > 0.0:
            variance += exploration.floor_weights[outcome, action] * doubt(learner, job, outcome, action)
    # Decisions that still wait for their reward will narrow it as earlier ones did.
    return float(variance * (1.0 + predictions.n_observations[action]) / exploration.experience[action])


@kernel
def narrow_bonuses(
    exploration: Exploration,
    learner: Learner,
    predictions: Predictions,
    job: Job,
    options: Options,
    rounds: float,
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
    actions = len(exploration.trials)
    for turn in range(actions):
        # The likely winner goes first, so that its true score rules out more of the others.
        action = turn + leader - (actions if turn + leader >= actions else 0)
        allowed = options.barred[action] == ALLOWED
        if explaining or (allowed and options.score[action] >= best - 2.0 * tie):
            variance = _variance(exploration, learner, predictions, job, action)
            options.bonus[action] = _bonus(exploration, predictions, job, action, variance, rounds, True)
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
def force_trials(exploration: Exploration, job: Job, ledger: Ledger, options: Options, rounds: float) -> None:
    """Put the least-tried actions first if they are short of trials. A dear one waits until it is affordable."""
    fewest = enough = _TRIALS * math.log(rounds)
    for action in range(len(exploration.trials)):
        tried = exploration.trials[action].chosen
        if (
            tried < fewest
            and options.barred[action] == ALLOWED
            and _can_afford_trial(job, ledger, action, tried)
        ):
            fewest = tried
    for action in range(len(exploration.trials) if fewest < enough else 0):
        if exploration.trials[action].chosen == fewest and _can_afford_trial(job, ledger, action, fewest):
            options.score[action] = math.inf
