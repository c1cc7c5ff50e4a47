"""`coldq`: the doubly bounded queue of Wang, Yan and Liu (AAAI 2025). It limits hard violation.

Q starts at c = `epsilon` T, and moves from round 2 on:

    Q <- max((1 - 1 / T) Q + [g_t(x_t)]+, c)
    x_{t+1} = argmin  d_t . x + Q . [g_t(x)]+ + alpha_t |x - x_t|^2

`epsilon` is 0.5 and `alpha` is sqrt(t) by default.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_gradient
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.jit.state import Floats, Kept
from tightrope.numerics.schedules import scheduled
from tightrope.problem import checks
from tightrope.research.allocate.parts.hinge import Hinge, hinged_descent, new_hinge, scale_limits
from tightrope.research.allocate.parts.primal_dual import Core, measure, new_core, play_planned, rounds_played
from tightrope.research.allocate.parts.settings import (
    ALPHA,
    START_AND_HORIZON,
    alpha_of,
    from_table,
    horizon_of,
    rounds_to_play,
)


class Coldq(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    hinge: Hinge
    alpha: Floats
    floor: float
    kept: float


def build(model: Model, settings: dict[str, Any]) -> Coldq:
    core, rounds = new_core(model, settings), horizon_of(model, settings)
    core.queues[:] = floor = settings.get("epsilon", 0.5) * rounds
    return Coldq(
        np.zeros(model.account_count), core, new_hinge(model), alpha_of(settings), floor, 1 - 1 / rounds
    )


choose.register(Coldq)(play_planned)


@update.register(Coldq)
def _update(policy: Coldq, current: Round) -> None:
    core, t = policy.core, rounds_played(current)
    measure(core, current.functions, current.allocation)
    for j in range(len(core.queues) if t > 1 else 0):
        core.queues[j] = max(policy.kept * core.queues[j] + max(core.excess[j], 0.0), policy.floor)
    cost_gradient(current.functions, current.allocation, core.slope)
    scale_limits(policy.hinge, current)
    hinged_descent(
        policy.hinge, core, current, 0.5 / scheduled(policy.alpha, t), 1.0, core.queues, policy.prices
    )


POLICY = AllocateSpec(
    build,
    settings=START_AND_HORIZON | ALPHA | {"epsilon": checks.positive},
    calibrate=from_table(horizon=rounds_to_play),
)
