"""PID pacing: dual descent's price is the integral term, to which the smoothed error and its change add."""

from functools import partial
from typing import Any

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.spec import DispatchSpec
from tightrope.dispatch.core.table_stats import Finder, horizon_finder
from tightrope.dispatch.theory import units
from tightrope.problem import Problem, checks
from tightrope.problem.settings import Checks
from tightrope.research.dispatch.parts import pacing

_SETTINGS: Checks = pacing.SETTINGS | {
    "proportional": units.not_negative,
    "derivative": units.not_negative,
    "smoothing": partial(checks.number, least=1),
}


def _calibrate(problem: Problem, settings: dict[str, Any]) -> dict[str, Finder]:
    return horizon_finder(problem)


def build(problem: Problem, settings: dict[str, Any], job: Job, level_room: int) -> pacing.Paced:
    gains = pacing.Gains(
        integral=settings.get("step", 1.0),
        proportional=settings.get("proportional", 0.3),
        derivative=settings.get("derivative", 1.0),
        smoothing=settings.get("smoothing", 50.0),
    )
    return pacing.new_paced(problem, settings, job, level_room, gains)


POLICY = DispatchSpec(build, settings=_SETTINGS, calibrate=_calibrate)
