"""The published algorithms want rewards in [0, 1] and usage of at most 1. These settings rescale a problem."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core.table_stats import Finder
from tightrope.errors import InputError
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks

FAILURE_RATE = 0.05
"""The chance that a confidence bound may fail, unless `failure_rate` is given."""

not_negative = partial(checks.number, least=0)
at_least_one = partial(checks.whole, least=1)


def chance(key: str, stated: object) -> float:
    return checks.number(key, checks.positive(key, stated), most=1)


def per_constraint(key: str, stated: object, check: Callable[[str, Any], float] = checks.positive) -> Any:
    """One number for all constraints, or a table by name."""
    if not isinstance(stated, Mapping):
        return check(key, stated)
    return {name: check(f"{key}.{name}", value) for name, value in checks.table(key, stated).items()}


def per_account(problem: Problem, settings: Mapping[str, Any], name: str, default: float) -> Floats:
    """A setting that `per_constraint` has checked."""
    stated = settings.get(name, default)
    if not isinstance(stated, Mapping):
        stated = dict.fromkeys(problem.constraints, stated)
    checks.table(f"policy.{name}", stated, problem.constraints)
    return np.array([stated.get(account.constraint_name, default) for account in accounts_of(problem)], float)


def usage_bounds(problem: Problem, settings: Mapping[str, Any]) -> Floats:
    return per_account(problem, settings, "usage_bound", 1.0)


REWARD_SETTINGS: Checks = {"reward_min": checks.number, "reward_max": checks.number}
REWARD_FINDERS: dict[str, Finder] = {
    "reward_min": lambda stats, _: stats.reward_range()[0],
    "reward_max": lambda stats, _: stats.reward_range()[1],
}
SETTINGS: Checks = REWARD_SETTINGS | {"usage_bound": per_constraint}
FINDERS: dict[str, Finder] = REWARD_FINDERS | {"usage_bound": lambda stats, _: stats.largest_usage()}


class Rewards(NamedTuple):
    lowest: float
    spread: float


def reward_scale(settings: Mapping[str, Any]) -> Rewards:
    lowest, highest = settings.get("reward_min", 0.0), settings.get("reward_max", 1.0)
    if lowest >= highest:
        raise InputError(f"policy.reward_min ({lowest:g}) must be below policy.reward_max ({highest:g})")
    return Rewards(lowest, highest - lowest)


@inlined
def scaled(rewards: Rewards, reward: float) -> float:
    return (reward - rewards.lowest) / rewards.spread


@inlined
def unscaled(rewards: Rewards, share: float) -> float:
    return rewards.lowest + rewards.spread * share
