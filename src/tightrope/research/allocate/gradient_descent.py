"""`gradient-descent`: a step down the cost, projected on the last round's limits. It keeps no account of debt.

    x_{t+1} = the point nearest to x_t - eta_t d_t  with  g_t(x) <= 0

`step` is eta_t. By default it is AdaGrad's R / sqrt(2 S), where S is the sum of |d|^2 so far. Where no point
meets the limits, their breaches count by distance.
"""

import math
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_gradient
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.jit.state import Floats, Kept
from tightrope.numerics.schedules import packed_schedule, scheduled
from tightrope.problem import checks
from tightrope.problem.settings import schedule
from tightrope.research.allocate.parts.hinge import Hinge, hinged_descent, new_hinge, scale_limits
from tightrope.research.allocate.parts.primal_dual import (
    Core,
    adaptive_length,
    new_core,
    play_planned,
    rounds_played,
    squared_length,
)
from tightrope.research.allocate.parts.settings import START

_OUTWEIGH = 1e4
"""A breach weighs this many times what the distance can, which makes the penalty a projection."""


class GradientDescent(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    hinge: Hinge
    squares: Annotated[Floats, Kept()]
    step: Floats


def build(model: Model, settings: dict[str, Any]) -> GradientDescent:
    core, step = new_core(model, settings), packed_schedule(settings.get("step"))
    return GradientDescent(np.zeros(model.account_count), core, new_hinge(model), np.zeros(1), step)


choose.register(GradientDescent)(play_planned)


@update.register(GradientDescent)
def _update(policy: GradientDescent, current: Round) -> None:
    core = policy.core
    cost_gradient(current.functions, current.allocation, core.slope)
    length = adaptive_length(core, current, policy.squares)
    if len(policy.step):
        length = scheduled(policy.step, rounds_played(current))
    scale_limits(policy.hinge, current)
    for j in range(len(core.pressures)):
        core.pressures[j] = 1.0 / policy.hinge.duals[j // 2].reach
    pull = current.domain.diameter / length + math.sqrt(squared_length(core.slope))
    hinged_descent(policy.hinge, core, current, length, _OUTWEIGH * pull, core.pressures, policy.prices)


POLICY = AllocateSpec(build, settings=START | {"step": partial(schedule, check=checks.positive)})
