"""`qiu-wei`: primal-dual mirror prox for fixed limits (Qiu and Wei, 2020), in its Euclidean, affine form.

With an anchor z, which starts at x_0, and d_0 = 0:

    e = gamma g(x_{t-1}),  Q <- max(Q + e, -e),  s = gamma J' (Q + e)
    x_t = Proj(z - (d_{t-1} + s) / alpha),  and then  z <- Proj(z - (d_t + s) / alpha)

W = max(`variation`, L^2), where L is the cost's `smoothness`. gamma = W^(1/4), and
alpha = 2 (L^2 / sqrt(W) + sqrt(W) + gamma^2 H^2), where H is the sum of the lengths of the limits' gradients.
"""

import math
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_gradient
from tightrope.allocate.solvers.bounds import fixed_limit_gradients, gradient_bounds
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.jit.kernels import kernel
from tightrope.jit.state import Floats, Kept
from tightrope.problem import checks
from tightrope.problem.settings import Checks
from tightrope.research.allocate.parts import needs
from tightrope.research.allocate.parts.primal_dual import Core, enqueue, measure, move, new_core, play_planned
from tightrope.research.allocate.parts.settings import START, from_table, required_setting

_SETTINGS: Checks = START | dict.fromkeys(("variation", "smoothness"), partial(checks.number, least=0))


class QiuWei(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    anchor: Annotated[Floats, Kept("variable")]
    alpha: float
    gamma: float


def build(model: Model, settings: dict[str, Any]) -> QiuWei:
    core = new_core(model, settings)
    variation = required_setting(
        model, settings, "variation", "the total squared change of the cost's gradient"
    )
    smoothness = required_setting(model, settings, "smoothness", "a bound on the cost's curvature")
    root = max(math.sqrt(variation), smoothness) or 1.0
    alpha = 2 * (smoothness**2 / root + root + root * float(fixed_limit_gradients(model).sum()) ** 2)
    policy = QiuWei(np.zeros(model.account_count), core, core.planned.copy(), alpha, math.sqrt(root))
    with np.errstate(all="ignore"):
        _look_ahead(policy, model.functions, model.domain, policy.anchor)
    return policy


@kernel
def _look_ahead(policy: QiuWei, functions: Any, domain: Any, last: Floats) -> None:
    """Plan the next round, with the last gradient in the core's `slope`."""
    core = policy.core
    measure(core, functions, last)
    enqueue(core, policy.gamma, policy.prices)
    move(core, functions, domain, policy.anchor, 1.0 / policy.alpha, policy.prices, core.planned)


choose.register(QiuWei)(play_planned)


@update.register(QiuWei)
def _update(policy: QiuWei, current: Round) -> None:
    functions, domain = current.functions, current.domain
    cost_gradient(functions, current.allocation, policy.core.slope)
    move(policy.core, functions, domain, policy.anchor, 1.0 / policy.alpha, policy.prices, policy.anchor)
    _look_ahead(policy, functions, domain, current.allocation)


POLICY = AllocateSpec(
    build,
    settings=_SETTINGS,
    check_fit=needs.all_of(needs.fixed_limits, needs.affine_limits, needs.smooth_functions),
    calibrate=from_table(
        variation=lambda *run: gradient_bounds(*run).variation,
        smoothness=lambda *run: gradient_bounds(*run).smoothness,
    ),
)
