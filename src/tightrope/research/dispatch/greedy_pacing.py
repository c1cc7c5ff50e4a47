"""Greedy pacing: the best reward among the options that keep every account on an even pace. It has no prices."""

from typing import Any

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.policies import auto
from tightrope.dispatch.theory import needs
from tightrope.problem import Exactly, Problem
from tightrope.research.dispatch.parts import pacing


def _check_fit(problem: Problem) -> None:
    for name, constraint in problem.constraints.items():
        if isinstance(constraint, Exactly):
            needs.refuse(problem, f"keeps ceilings and floors, but constraints.{name} is exactly")


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> pacing.Paced:
    return pacing.new_paced(problem, settings, job, level_room, pacing.Gains(), greedy=True)


POLICY = DispatchSpec(build, settings=auto.SETTINGS, check_fit=_check_fit)
