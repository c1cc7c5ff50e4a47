"""`sinha-vaze`: AdaGrad on an exponential potential, of Sinha and Vaze (NeurIPS 2024). It limits hard violation.

The limits are merged as g = max_k g_k. With b = 1 / (2 G R) and k = 1 / (2 sqrt(T)):

    Q += b [g_t(x_t)]+
    s = V d_t + k exp(k Q) grad [g_t(x_t)]+,  S += |s|^2,  x_{t+1} = Proj(x_t - R s / sqrt(2 S))

`lipschitz` is G, a bound on the gradients of the cost and of each limit. `v` is V, 1 by default.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.solvers.bounds import gradient_bounds
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.jit.state import Floats, Ints, Kept
from tightrope.problem import checks
from tightrope.problem.settings import Checks
from tightrope.research.allocate.parts.primal_dual import (
    Core,
    adaptive_length,
    descend,
    measure,
    new_core,
    play_planned,
    set_prices,
    take_slope,
)
from tightrope.research.allocate.parts.settings import (
    START_AND_HORIZON,
    from_table,
    horizon_of,
    required_setting,
    rounds_to_play,
)

_SETTINGS: Checks = START_AND_HORIZON | {"lipschitz": checks.positive, "V": checks.positive}
_LARGEST_EXPONENT = 200.0
"""Past this the cost counts for nothing beside the limit, and S would soon overflow."""


def _lipschitz(model: Model, table: Floats, order: Ints) -> float:
    found = gradient_bounds(model, table, order)
    return float(found.limit_gradients.max(initial=found.cost_gradient)) or 1.0


class SinhaVaze(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    queue: Annotated[Floats, Kept()]
    squares: Annotated[Floats, Kept()]
    b: float
    k: float
    v: float


def build(model: Model, settings: dict[str, Any]) -> SinhaVaze:
    core = new_core(model, settings)
    lipschitz = required_setting(
        model, settings, "lipschitz", "a bound on the gradients of the cost and the limits"
    )
    b, k = 0.5 / (lipschitz * (model.domain.diameter or 1.0)), 0.5 / math.sqrt(horizon_of(model, settings))
    return SinhaVaze(
        np.zeros(model.account_count), core, np.zeros(1), np.zeros(1), b, k, settings.get("V", 1.0)
    )


choose.register(SinhaVaze)(play_planned)


@update.register(SinhaVaze)
def _update(policy: SinhaVaze, current: Round) -> None:
    core, worst = policy.core, 0
    measure(core, current.functions, current.allocation)
    for j in range(len(core.excess)):
        core.pressures[j] = 0.0
        worst = j if core.excess[j] > core.excess[worst] else worst
    if len(core.excess) and core.excess[worst] > 0.0:
        policy.queue[0] += policy.b * core.excess[worst]
        core.pressures[worst] = policy.k * math.exp(min(policy.k * policy.queue[0], _LARGEST_EXPONENT))
    # The step does not depend on the scale of s, so s / V serves.
    set_prices(core, 1.0 / policy.v, core.pressures, policy.prices)
    take_slope(core, current.functions, current.allocation, policy.prices)
    descend(core, current, adaptive_length(core, current, policy.squares), core.no_prices)


POLICY = AllocateSpec(
    build, settings=_SETTINGS, calibrate=from_table(horizon=rounds_to_play, lipschitz=_lipschitz)
)
