"""`mosp`: the modified online saddle-point method of Chen, Ling and Giannakis (IEEE TSP, 2017).

    lambda <- [lambda + mu g_t(x_t)]+
    x_{t+1} = argmin  d_t . x + lambda . g_t(x) + |x - x_t|^2 / (2 a)

`step` is a and `dual_step` is mu. Both are T^(-1/3) by default.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_gradient
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.jit.state import Floats, Kept
from tightrope.research.allocate.parts.primal_dual import (
    Core,
    ascend,
    descend,
    measure,
    new_core,
    play_planned,
    set_prices,
)
from tightrope.research.allocate.parts.settings import STEPS, from_table, horizon_of, rounds_to_play


class Mosp(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    step: float
    dual_step: float


def build(model: Model, settings: dict[str, Any]) -> Mosp:
    core = new_core(model, settings)
    steps = (settings.get(name) or horizon_of(model, settings) ** (-1 / 3) for name in ("step", "dual_step"))
    return Mosp(np.zeros(model.account_count), core, *steps)


choose.register(Mosp)(play_planned)


@update.register(Mosp)
def _update(policy: Mosp, current: Round) -> None:
    core = policy.core
    measure(core, current.functions, current.allocation)
    ascend(core, policy.dual_step, 0.0)
    set_prices(core, 1.0, core.queues, policy.prices)
    cost_gradient(current.functions, current.allocation, core.slope)
    descend(core, current, policy.step, policy.prices)


POLICY = AllocateSpec(build, settings=STEPS, calibrate=from_table(horizon=rounds_to_play))
