"""LinUCB (Li, Chu, Langford and Schapire, WWW 2010), hybrid where there is an `action_context`.

It takes the largest f.theta + alpha |f|, and is blind to limits: only the ledger's hard ones restrain it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import Options, score_against_prices
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder
from tightrope.dispatch.theory import linear, needs, units
from tightrope.dispatch.theory.linear import Linear
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks

_SETTINGS: Checks = (
    units.REWARD_SETTINGS | linear.SETTINGS | {"alpha": units.not_negative, "ridge": checks.positive}
)


class LinUcb(NamedTuple):
    model: Linear
    prices: Floats
    alpha: float


linear.learns(LinUcb)


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    return units.REWARD_FINDERS


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> LinUcb:
    model = linear.new_linear(job, level_room, {"intercept": True} | settings)
    return LinUcb(model, np.zeros(len(accounts_of(problem))), settings.get("alpha", 1.0))


@policy.score.register(LinUcb)
def _score(state: LinUcb, job: Job, ledger: Ledger, options: Options) -> float:
    linear.read(state.model, job)
    linear.estimate_rewards(state.model, job, options, state.alpha, math.inf)
    score_against_prices(options, job, ledger, state.prices)
    return 1e-13 * state.model.rewards.spread


POLICY = DispatchSpec(
    build, settings=_SETTINGS, check_fit=needs.plain_context, calibrate=_calibrate, takes_keys=True
)
