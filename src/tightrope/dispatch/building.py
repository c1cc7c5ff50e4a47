"""Dispatch policies, one file each, found by name. `dispatch/policy.py` says what a file must have."""

from functools import partial
from types import ModuleType
from typing import Any

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.table_stats import Finder
from tightrope.dispatch.policies import custom
from tightrope.errors import InputError
from tightrope.problem import Problem, checks
from tightrope.runtime import registry


def names() -> list[str]:
    return registry.names("dispatch")


def find(name: str) -> ModuleType:
    return registry.find("dispatch", name)


def _module(problem: Problem) -> ModuleType:
    return custom if problem.policy.own else find(problem.policy.name)


def checked_settings(problem: Problem) -> dict[str, Any]:
    """Refuses a problem that the policy does not fit."""
    module = _module(problem)
    # A user's class checks its own settings.
    known = (
        dict.fromkeys(problem.policy.settings, lambda key, value: value)
        if module is custom
        else module.SETTINGS
    )
    settings = problem.policy.checked({**known, "explore": partial(checks.number, least=0)})
    if hasattr(module, "check"):
        module.check(problem)
    return settings


def unstated(problem: Problem) -> dict[str, Finder]:
    """The settings that a backtest should work out from its table, in order."""
    module, settings = _module(problem), checked_settings(problem)
    finders = module.from_table(problem, settings) if hasattr(module, "from_table") else {}
    return {name: finder for name, finder in finders.items() if name not in settings}


def build(problem: Problem, job: Job, level_room: int) -> tuple[Any, float]:
    """The state of the problem's policy, and the least probability of each allowed option."""
    settings = checked_settings(problem)
    explore, options = settings.pop("explore", 0.0), len(problem.actions) + problem.may_decline
    if explore * options > 1.0:
        raise InputError(
            f"policy.explore is the least probability of each of {options} options, "
            f"so it can be at most {1 / options:.4g}, not {explore:g}"
        )
    return _module(problem).build(problem, settings, job, level_room), explore
