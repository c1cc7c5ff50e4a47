"""`cao-liu`: the saddle-point method with a leaking multiplier, of Cao and Liu (IEEE TAC, 2019).

    x_{t+1} = Proj(x_t - eta (d_t + J_t' lambda))
    lambda <- [lambda + eta (g_t(x_t) - delta eta lambda)]+

eta = sqrt(V / T), and delta = (K + 1) G^2 + 1 for K inequalities. `path_length` is V, a bound on the path of
the rounds' own optima, and `lipschitz` is G, a bound on the gradient of each limit.
"""

import math
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.solvers.bounds import gradient_bounds
from tightrope.allocate.solvers.per_round_optimum import path_length
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.jit.state import Floats, Ints, Kept
from tightrope.problem import checks
from tightrope.problem.settings import Checks
from tightrope.research.allocate.parts.primal_dual import (
    Core,
    ascend,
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

_SETTINGS: Checks = START_AND_HORIZON | {
    "path_length": checks.positive,
    "lipschitz": partial(checks.number, least=0),
}


def _path_length(model: Model, table: Floats, order: Ints) -> float:
    """Optima that stand still, or cannot be worked out, leave only the way there to be gone."""
    return path_length(model, table, order) or model.domain.diameter or 1.0


def _lipschitz(model: Model, table: Floats, order: Ints) -> float:
    return float(gradient_bounds(model, table, order).limit_gradients.max(initial=0.0))


class CaoLiu(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    eta: float
    delta: float


def build(model: Model, settings: dict[str, Any]) -> CaoLiu:
    core = new_core(model, settings)
    path = required_setting(model, settings, "path_length", "a bound on how far the rounds' optima move")
    lipschitz = required_setting(model, settings, "lipschitz", "a bound on the limits' gradients")
    delta = (int(np.count_nonzero(core.sides)) + 1) * lipschitz**2 + 1
    return CaoLiu(np.zeros(model.account_count), core, math.sqrt(path / horizon_of(model, settings)), delta)


choose.register(CaoLiu)(play_planned)


@update.register(CaoLiu)
def _update(policy: CaoLiu, current: Round) -> None:
    core = policy.core
    take_slope(core, current.functions, current.allocation, policy.prices)
    descend(core, current, policy.eta, core.no_prices)
    measure(core, current.functions, current.allocation)
    ascend(core, policy.eta, policy.delta * policy.eta)
    set_prices(core, 1.0, core.queues, policy.prices)


POLICY = AllocateSpec(
    build,
    settings=_SETTINGS,
    calibrate=from_table(horizon=rounds_to_play, path_length=_path_length, lipschitz=_lipschitz),
)
