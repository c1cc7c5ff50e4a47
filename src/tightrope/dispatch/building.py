"""From a problem's `[policy]` table to the state of a dispatch policy."""

from functools import partial
from typing import Any

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.table_stats import Finder
from tightrope.dispatch.learners.forest import Room
from tightrope.dispatch.policies import custom
from tightrope.errors import InputError, UnfitError
from tightrope.problem import Problem, checks
from tightrope.problem.dispatch import priced_by_curve
from tightrope.problem.settings import Checks
from tightrope.runtime.registry import PolicyState, Registry

POLICIES = Registry("dispatch", custom.POLICY)
_SHARED_SETTINGS: Checks = {"explore": partial(checks.number, least=0)}


def checked_settings(problem: Problem) -> dict[str, Any]:
    """Refuses a problem that the policy does not fit."""
    spec = POLICIES.chosen(problem.policy)
    settings = problem.policy.checked(spec.setting_checks(problem) | _SHARED_SETTINGS)
    for name in () if spec.takes_keys else priced_by_curve(problem):
        raise UnfitError(
            f"policy {problem.policy.name!r} takes neither by nor rolling, as constraints.{name} has"
        )
    spec.check_fit(problem)
    return settings


def unstated(problem: Problem) -> dict[str, Finder]:
    """The settings that a backtest should work out from its table, in order."""
    calibrate, settings = POLICIES.chosen(problem.policy).calibrate, checked_settings(problem)
    finders = calibrate(problem, settings) if calibrate else {}
    return {name: finder for name, finder in finders.items() if name not in settings}


def build(problem: Problem, job: Job, level_room: int, forest_room: Room) -> tuple[PolicyState, float]:
    """The state of the problem's policy, and the least probability of each allowed option."""
    settings = checked_settings(problem)
    explore, options = settings.pop("explore", 0.0), len(problem.actions) + problem.may_decline
    if explore * options > 1.0:
        raise InputError(
            f"policy.explore is the least probability of each of {options} options, "
            f"so it can be at most {1 / options:.4g}, not {explore:g}"
        )
    spec = POLICIES.chosen(problem.policy)
    if "learner" in spec.setting_checks(problem) and not problem.policy.own:
        settings["forest_room"] = forest_room
    return spec.build(problem, settings, job, level_room), explore
