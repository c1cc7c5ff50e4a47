"""`auto`: the default, which needs no tuning and no units. It is measured; no theorem covers it."""

from functools import partial
from typing import Any

import numpy as np

from tightrope.allocate.core.operations import project
from tightrope.allocate.planning.gradient import new_gradient_rule
from tightrope.allocate.planning.planner import new_planner
from tightrope.allocate.step.kinds import ties_rounds
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import start_point
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.errors import InputError
from tightrope.problem import checks, values
from tightrope.problem.settings import Checks
from tightrope.runtime.registry import PolicyState

_MOST_SEASONAL_NUMBERS = 2**27
_MOST_CELLS_AHEAD, _MOST_NUMBERS_AHEAD = 4_000, 40_000
_SETTINGS: Checks = {
    "start": values.frozen,
    "season": partial(checks.whole, least=0),
}


def build(model: Model, settings: dict[str, Any]) -> PolicyState:
    if "start" in settings and model.problem.known == "before":
        raise InputError('policy.start has no effect with known = "before": auto solves each round afresh')
    start, season = start_point(model, settings.get("start")), settings.get("season")
    if not model.forecastable:
        if season:
            raise InputError("policy.season needs costs and limits that are stated by numbers, to forecast")
        return new_gradient_rule(model, start)
    if (season or 0) * (model.row.width + 2 * model.account_count) > _MOST_SEASONAL_NUMBERS:
        raise InputError(
            f"policy.season is too long: times the numbers in a row and the accounts, "
            f"it can be at most {_MOST_SEASONAL_NUMBERS:,}"
        )
    if ties_rounds(model.problem):
        _check_size(model, season or 0)
    if "start" not in settings:
        # The centre of a loose box can cost more than the whole run; doing least never does.
        project(model.domain, np.zeros(len(start)), start)
    return new_planner(model, start, season)


def _check_size(model: Model, season: int) -> None:
    """Looking ahead keeps thousands of numbers for each one of a round."""
    for what, count, most in [
        ("numbers in a row,", model.row.width, _MOST_CELLS_AHEAD),
        (
            "costs, usage terms and allowances in a round,",
            model.functions.bound.values.size,
            _MOST_NUMBERS_AHEAD,
        ),
        ("numbers in a row, times policy.season,", model.row.width * season, _MOST_SEASONAL_NUMBERS // 16),
    ]:
        if count > most:
            raise InputError(
                f"with stocks or start-up costs, auto takes at most {most:,} {what} not {count:,}"
            )


POLICY = AllocateSpec(build, settings=_SETTINGS, takes_moving_bounds=True)
