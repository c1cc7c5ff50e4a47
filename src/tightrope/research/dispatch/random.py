"""Every option that is offered and fits the hard limits is equally likely, unless some are preferred."""

import math
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import NO_BASELINE, Job
from tightrope.dispatch.core.options import Options
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of


class Random(NamedTuple):
    prices: Floats
    preference: Floats
    """By option."""
    follows_baseline: bool


def _names(key: str, stated: object) -> list[str]:
    return [checks.name(key, name) for name in (stated if isinstance(stated, list | tuple) else [stated])]


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> Random:
    position, preference = (
        {name: at for at, name in enumerate(problem.actions)},
        np.zeros(len(problem.actions) + 1),
    )
    for rank, name in enumerate(reversed(settings.get("prefer", ())), 1):
        preference[position[checks.choice("policy.prefer", name, position)]] = rank
    return Random(np.zeros(len(accounts_of(problem))), preference, settings.get("follow_baseline", False))


@policy.score.register(Random)
def _score(state: Random, job: Job, ledger: Ledger, options: Options) -> float:
    for option in range(len(options.score)):
        options.score[option] = state.preference[option]
    if state.follows_baseline and job.baseline[0] != NO_BASELINE:
        options.score[job.baseline[0]] = math.inf
    options.estimate[len(options.score) - 1] = job.decline_reward
    return 0.0


POLICY = DispatchSpec(build, settings={"prefer": _names, "follow_baseline": checks.flag}, takes_keys=True)
