"""`yu-neely`: the virtual-queue algorithm for fixed limits, of Yu and Neely (JMLR 21, 2020).

    e = gamma g(x_t),  Q <- max(Q + e, -e)
    x_{t+1} = argmin  d_t . x + gamma (Q + e) . g(x) + alpha |x - x_t|^2

gamma = T^(1/4) and alpha = (beta^2 + 1) sqrt(T) / 2. `lipschitz` is beta, the Lipschitz constant of g.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_gradient
from tightrope.allocate.solvers.bounds import fixed_limit_gradients, largest_singular_value
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.jit.state import Floats, Kept
from tightrope.problem import checks
from tightrope.research.allocate.parts import needs
from tightrope.research.allocate.parts.primal_dual import (
    Core,
    descend,
    enqueue,
    measure,
    new_core,
    play_planned,
)
from tightrope.research.allocate.parts.settings import (
    START_AND_HORIZON,
    from_table,
    horizon_of,
    rounds_to_play,
)


class YuNeely(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    alpha: float
    gamma: float


def build(model: Model, settings: dict[str, Any]) -> YuNeely:
    core, rounds = new_core(model, settings), horizon_of(model, settings)
    beta = (
        settings.get("lipschitz")
        or largest_singular_value(model, np.zeros((1, model.row.width)))
        or float(np.linalg.norm(fixed_limit_gradients(model)))
    )
    return YuNeely(np.zeros(model.account_count), core, (beta**2 + 1) * math.sqrt(rounds) / 2, rounds**0.25)


choose.register(YuNeely)(play_planned)


@update.register(YuNeely)
def _update(policy: YuNeely, current: Round) -> None:
    core = policy.core
    measure(core, current.functions, current.allocation)
    enqueue(core, policy.gamma, policy.prices)
    cost_gradient(current.functions, current.allocation, core.slope)
    descend(core, current, 0.5 / policy.alpha, policy.prices)


POLICY = AllocateSpec(
    build,
    settings=START_AND_HORIZON | {"lipschitz": checks.positive},
    check_fit=needs.all_of(needs.fixed_limits),
    calibrate=from_table(horizon=rounds_to_play),
)
