"""Dual mirror descent (Balseiro, Lu and Mirrokni, 2020), with the Euclidean step and learned rewards.

Take the best reward less priced usage. Then move each price by the excess usage of that action, even if a
hard limit barred it, in steps of order 1 / sqrt(T).
"""

from typing import Any

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder, horizon_finder
from tightrope.problem import Problem
from tightrope.research.dispatch.parts import pacing


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    return horizon_finder(problem)


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> pacing.Paced:
    return pacing.new_paced(problem, settings, job, level_room, pacing.Gains(settings.get("step", 1.0)))


POLICY = DispatchSpec(build, settings=pacing.SETTINGS, calibrate=_calibrate)
