"""`drift-plus-penalty`: Neely's method, in the form that fits when the row is seen.

After the decision (Yu, Neely and Wei, NeurIPS 2017):

    x_{t+1} = Proj(x_t - (V d_t + J_t' Q) / (2 alpha)),  Q <- [Q + g_t(x_t) + J_t (x_{t+1} - x_t)]+

Before it (Neely, 2010):

    x_t = argmin  V f_t(x) + Q . g_t(x),  Q <- [Q + g_t(x_t)]+

`v` is V, sqrt(T) by default, and `alpha` is T.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import minimise
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.errors import InputError
from tightrope.jit.state import Floats, Kept
from tightrope.problem import checks
from tightrope.problem.settings import Checks
from tightrope.research.allocate.parts.primal_dual import (
    Core,
    ascend,
    descend,
    measure,
    measure_ahead,
    new_core,
    play_planned,
    set_prices,
    take_slope,
)
from tightrope.research.allocate.parts.settings import (
    START_AND_HORIZON,
    from_table,
    horizon_of,
    rounds_to_play,
)

_SETTINGS: Checks = START_AND_HORIZON | {"V": checks.positive, "alpha": checks.positive}


class RowAfter(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    v: float
    alpha: float


class RowBefore(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    v: float


def build(model: Model, settings: dict[str, Any]) -> RowAfter | RowBefore:
    before = model.problem.known == "before"
    if before and (idle := sorted(settings.keys() & {"start", "alpha"})):
        raise InputError(f'policy.{idle[0]} has no effect with known = "before": each round is solved afresh')
    prices, core = np.zeros(model.account_count), new_core(model, settings)
    v = settings.get("V") or math.sqrt(horizon_of(model, settings))
    if before:
        return RowBefore(prices, core, v)
    return RowAfter(prices, core, v, settings.get("alpha") or horizon_of(model, settings))


choose.register(RowAfter)(play_planned)


@update.register(RowAfter)
def _update_after(policy: RowAfter, current: Round) -> None:
    core = policy.core
    take_slope(core, current.functions, current.allocation, policy.prices)
    descend(core, current, 0.5 * policy.v / policy.alpha, core.no_prices)
    measure_ahead(core, current.functions, current.allocation, core.planned)
    ascend(core, 1.0, 0.0)
    set_prices(core, 1.0 / policy.v, core.queues, policy.prices)


@choose.register(RowBefore)
def _choose_before(policy: RowBefore, current: Round) -> None:
    minimise(current.functions, current.domain, 1.0, policy.prices, current.allocation)


@update.register(RowBefore)
def _update_before(policy: RowBefore, current: Round) -> None:
    measure(policy.core, current.functions, current.allocation)
    ascend(policy.core, 1.0, 0.0)
    set_prices(policy.core, 1.0 / policy.v, policy.core.queues, policy.prices)


POLICY = AllocateSpec(build, settings=_SETTINGS, calibrate=from_table(horizon=rounds_to_play))
