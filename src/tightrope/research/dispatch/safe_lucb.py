"""Safe-LUCB (Amani, Alizadeh and Thrampoulidis, NeurIPS 2019): every single action must be safe.

The reward is theta.f, and the usage theta.Mf for a known matrix M. Only rewards teach: usage is never read.
For `trial_rounds` (T^(2/3) unless given) it draws among the actions with |Mf| <= limit / theta_bound. Later it
takes the largest theta.f + radius |f| among those with theta.Mf + radius |Mf| <= limit.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job, focus
from tightrope.dispatch.core.options import ALLOWED, Options, score_against_prices
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder, TableStats, horizon_finder
from tightrope.dispatch.learners import hybrid_ridge
from tightrope.dispatch.theory import linear, needs, units
from tightrope.dispatch.theory.linear import Linear
from tightrope.errors import InputError, shown
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger
from tightrope.problem import Problem, checks
from tightrope.problem.settings import Checks


def _numbers(key: str, stated: object) -> list[Any]:
    if not isinstance(stated, list | tuple):
        raise InputError(f"{key} must be a list, not {shown(stated)}")
    return [checks.number(f"{key}[{i}]", entry) for i, entry in enumerate(stated)]


def _matrix(key: str, stated: object) -> list[Any]:
    """Its rows, or its diagonal."""
    if isinstance(stated, list | tuple) and any(isinstance(row, list | tuple) for row in stated):
        return [_numbers(f"{key}[{i}]", row) for i, row in enumerate(stated)]
    return _numbers(key, stated)


_SETTINGS: Checks = {
    "matrix": _matrix,
    "feature_bound": checks.positive,
    "theta_bound": checks.positive,
    "noise": units.not_negative,
    "failure_rate": units.chance,
    "horizon": units.at_least_one,
    "trial_rounds": checks.whole,
}


class SafeLucb(NamedTuple):
    model: Linear
    prices: Floats
    matrix: Floats
    turned: Floats
    """Mf"""
    theta_bound: float
    noise: float
    failure_rate: float
    trial_rounds: int


linear.learns(SafeLucb)


def _check_fit(problem: Problem) -> None:
    needs.fixed_ceilings(problem)
    needs.one_account(problem)
    needs.limits_per(problem, "round")
    if problem.context or not problem.action_context:
        needs.refuse(
            problem, "needs reward and usage to be linear in the same action_context, with no other context"
        )


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    def diagonal(stats: TableStats, _: object) -> list[float]:
        reward, usage = stats.linear_fit()[:2]
        return [float(used / earned) if earned else 0.0 for earned, used in zip(reward, usage, strict=True)]

    def theta_bound(stats: TableStats, found: Mapping[str, Any]) -> float:
        return float(np.linalg.norm(stats.linear_fit()[0]) * found["feature_bound"]) or 1.0

    fitted = {
        "matrix": diagonal,
        "theta_bound": theta_bound,
        "noise": lambda stats, _: stats.linear_fit()[2],
    }
    return linear.FINDERS | fitted | ({} if "trial_rounds" in settings else horizon_finder(problem))


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> SafeLucb:
    size, stated = len(problem.action_context), needs.setting(problem, settings, "matrix")
    if len(stated) != size or any(isinstance(row, list) and len(row) != size for row in stated):
        raise InputError(
            f"policy.matrix needs {size} numbers (its diagonal) or {size} rows of {size}, as action_context has"
        )
    matrix, trial_rounds = np.array(stated, float), settings.get("trial_rounds")
    return SafeLucb(
        model=linear.new_linear(job, level_room, settings),
        prices=np.zeros(1),
        matrix=np.diag(matrix) if matrix.ndim == 1 else matrix,
        turned=np.zeros(size),
        theta_bound=settings.get("theta_bound", 1.0),
        noise=settings.get("noise", 1.0),
        failure_rate=settings.get("failure_rate", units.FAILURE_RATE),
        trial_rounds=round(needs.horizon(problem, settings) ** (2 / 3))
        if trial_rounds is None
        else trial_rounds,
    )


@inlined
def _most_usage(state: SafeLucb, job: Job, action: int, radius: float, on_trial: bool) -> float:
    focus(job, action)
    squares = 0.0
    for i in range(len(state.turned)):
        state.turned[i] = 0.0
        for j in range(len(state.turned)):
            state.turned[i] += state.matrix[i, j] * hybrid_ridge.or_zero(job.context[j])
        squares += state.turned[i] ** 2
    if on_trial:
        return state.theta_bound * state.model.ridge.feature_scale * math.sqrt(squares)
    mean, width = hybrid_ridge.predict(state.model.ridge, job, state.turned, linear.REWARD, action)
    return mean + radius * width


@policy.score.register(SafeLucb)
def _score(state: SafeLucb, job: Job, ledger: Ledger, options: Options) -> float:
    t, actions, limit = ledger.clock[0].rounds + 1, len(options.score) - 1, job.allowance.values[0, 0]
    radius = linear.confidence_radius(state.model, t, state.noise, state.theta_bound, state.failure_rate)
    on_trial, any_safe = t <= state.trial_rounds, False
    linear.estimate_rewards(state.model, job, options, radius, math.inf)
    score_against_prices(options, job, ledger, state.prices)
    for action in range(actions):
        job.expected[0, action] = _most_usage(state, job, action, radius, on_trial)
        any_safe = any_safe or (job.expected[0, action] <= limit and options.barred[action] == ALLOWED)
    for action in range(actions):
        if not any_safe:
            options.score[action] = -job.expected[0, action] / limit * state.theta_bound
        elif job.expected[0, action] > limit:
            options.score[action] = -math.inf
        elif on_trial:
            options.score[action] = 0.0
    if on_trial or not any_safe:
        options.score[actions] = -math.inf if any_safe else math.inf
    return 1e-13 * state.theta_bound


POLICY = DispatchSpec(build, settings=_SETTINGS, check_fit=_check_fit, calibrate=_calibrate)
