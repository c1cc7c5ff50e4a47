"""`taosp`: a saddle-point method with a step for each variable, after Chen, Ling, Shen and Giannakis (2018).

The rule is a reconstruction from the paper's abstract. Variable by variable:

    s = d_t + J_t' lambda,  S += s^2,  x_{t+1} = Proj(x_t - a s / (1e-8 + sqrt(S)))
    lambda <- [lambda + mu (g_t(x_t) - mu lambda)]+

`step` is a, 1 by default, and `dual_step` is mu, T^(-1/2). The projection weighs each variable as its step does.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import step
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.jit.state import Floats, Kept
from tightrope.research.allocate.parts.primal_dual import (
    Core,
    ascend,
    measure,
    new_core,
    play_planned,
    set_prices,
    take_slope,
)
from tightrope.research.allocate.parts.settings import STEPS, from_table, horizon_of, rounds_to_play


class Taosp(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    squares: Annotated[Floats, Kept("variable")]
    step: float
    dual_step: float


def build(model: Model, settings: dict[str, Any]) -> Taosp:
    return Taosp(
        prices=np.zeros(model.account_count),
        core=new_core(model, settings),
        squares=np.zeros(model.variable_count),
        step=settings.get("step", 1.0),
        dual_step=settings.get("dual_step") or horizon_of(model, settings) ** -0.5,
    )


choose.register(Taosp)(play_planned)


@update.register(Taosp)
def _update(policy: Taosp, current: Round) -> None:
    core, functions, played = policy.core, current.functions, current.allocation
    take_slope(core, functions, played, policy.prices)
    for i in range(len(played)):
        policy.squares[i] += core.slope[i] ** 2
        core.steps[i] = policy.step / (1e-8 + math.sqrt(policy.squares[i]))
    step(functions, current.domain, played, core.slope, core.no_prices, core.steps, core.planned)
    measure(core, functions, played)
    ascend(core, policy.dual_step, policy.dual_step)
    set_prices(core, 1.0, core.queues, policy.prices)


POLICY = AllocateSpec(build, settings=STEPS, calibrate=from_table(horizon=rounds_to_play))
