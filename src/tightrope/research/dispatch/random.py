"""Every option that is offered and fits the hard limits is equally likely. Nothing is learned."""

from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import Options
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of


class Random(NamedTuple):
    prices: Floats


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> Random:
    return Random(np.zeros(len(accounts_of(problem))))


@policy.score.register(Random)
def _score(state: Random, job: Job, ledger: Ledger, options: Options) -> float:
    """Every score stays at 0."""
    options.estimate[len(options.score) - 1] = job.decline_reward
    return 0.0


POLICY = DispatchSpec(build, takes_keys=True)
