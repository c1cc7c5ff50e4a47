"""`recoo`: rectified online optimisation, of Guo, Liu, Wei and Ying (NeurIPS 2022). It limits hard violation.

    x_{t+1} = argmin  d_t . x + c_t Q . [g_t(x)]+ + alpha_t |x - x_t|^2
    Q <- max(Q + c_t [g_t(x_{t+1})]+, sqrt(t + 1))

c_t = t^0.51, and `alpha` is sqrt(t) by default.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_gradient
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.jit.state import Floats, Kept
from tightrope.numerics.schedules import scheduled
from tightrope.research.allocate.parts.hinge import Hinge, hinged_descent, new_hinge, scale_limits
from tightrope.research.allocate.parts.primal_dual import Core, measure, new_core, play_planned, rounds_played
from tightrope.research.allocate.parts.settings import ALPHA, START, alpha_of


class Recoo(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    hinge: Hinge
    alpha: Floats


def build(model: Model, settings: dict[str, Any]) -> Recoo:
    return Recoo(
        np.zeros(model.account_count), new_core(model, settings), new_hinge(model), alpha_of(settings)
    )


choose.register(Recoo)(play_planned)


@update.register(Recoo)
def _update(policy: Recoo, current: Round) -> None:
    core, t = policy.core, rounds_played(current)
    length, scale = 0.5 / scheduled(policy.alpha, t), t**0.51
    cost_gradient(current.functions, current.allocation, core.slope)
    scale_limits(policy.hinge, current)
    hinged_descent(policy.hinge, core, current, length, scale, core.queues, policy.prices)
    measure(core, current.functions, core.planned)
    for j in range(len(core.queues)):
        core.queues[j] = max(core.queues[j] + scale * max(core.excess[j], 0.0), math.sqrt(t + 1.0))


POLICY = AllocateSpec(build, settings=START | ALPHA)
