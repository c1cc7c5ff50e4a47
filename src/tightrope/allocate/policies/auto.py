"""`auto`: the default, which needs no tuning and no units. It is measured; no theorem covers it."""

from functools import partial
from typing import Any

import numpy as np

from tightrope.allocate.core.operations import project
from tightrope.allocate.planning.gradient import new_gradient_rule
from tightrope.allocate.planning.planner import new_planner
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import start_point
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.errors import InputError
from tightrope.problem import checks, values
from tightrope.problem.settings import Checks
from tightrope.runtime.registry import PolicyState

_MOST_SEASONAL_NUMBERS = 2**27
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
    if "start" not in settings:
        # The centre of a loose box can cost more than the whole run; doing least never does.
        project(model.domain, np.zeros(len(start)), start)
    return new_planner(model, start, season)


POLICY = AllocateSpec(build, settings=_SETTINGS)
