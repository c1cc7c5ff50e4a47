"""Departs from today's routing only as far as the evidence allows: a conservative bandit.

Every job adds a little to a *slack*. A departure is charged its expected loss against the baseline, and a margin for
what is not known of the action. It is allowed if it gains, or if the slack covers it.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.core.job import NO_BASELINE, Job
from tightrope.dispatch.core.options import ALLOWED, Options
from tightrope.dispatch.learners.learner import Predictions
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept
from tightrope.persistence.parts import stored

_SLACK = 0.015
"""What may be lost on an average job, in standard deviations of the rewards."""
_PRIOR_REWARDS = 4.0


@stored("baseline")
class Baseline(NamedTuple):
    slack: Annotated[Floats, Kept()]
    """One number, in standard deviations of the rewards."""
    charges: Floats
    """By option, for the job last scored."""


def new_baseline(actions: int) -> Baseline:
    return Baseline(np.zeros(1), np.zeros(actions + 1))


@kernel
def restrain(baseline: Baseline, job: Job, predictions: Predictions, options: Options, spread: float) -> None:
    """Fill the charges, and bar by its score each option that the slack does not cover."""
    usual, actions = job.baseline[0], len(predictions.reward)
    can_stay = usual != NO_BASELINE and options.barred[usual] == ALLOWED and options.score[usual] > -math.inf
    for option in range(actions + 1):
        charge = 0.0
        if can_stay and option != usual:
            doubt = 1.0 / (predictions.n_observations[usual] + _PRIOR_REWARDS)
            if option < actions:
                doubt += 1.0 / (predictions.n_observations[option] + _PRIOR_REWARDS)
            # The limits come first: what an option saves at their prices makes up for a loss.
            saving = max(options.priced_usage[usual] - options.priced_usage[option], 0.0)
            loss = (options.estimate[usual] - options.estimate[option]) / spread + math.sqrt(doubt)
            charge = loss - min(saving / spread, max(loss, 0.0))
            if charge > max(baseline.slack[0], 0.0):
                options.score[option], charge = -math.inf, 0.0
        baseline.charges[option] = charge


@inlined
def note_choice(baseline: Baseline, option: int) -> None:
    baseline.slack[0] += _SLACK - baseline.charges[option]
