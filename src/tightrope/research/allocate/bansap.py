"""`bansap`: the bandit saddle-point method of Chen and Giannakis (IEEE IoT Journal, 2019).

It sees values of the cost, and no gradient. It keeps a point z in the domain shrunk about its centre, draws u
on the unit sphere of the domain's n dimensions, and plays z + delta u:

    points   v                                                       a, mu       delta
    1        n u f_t(z + delta u) / delta                            T^(-3/4)    T^(-1/4)
    2        n u (f_t(z + delta u) - f_t(z - delta u)) / (2 delta)   T^(-1/2)    1 / T

    z' = Proj_shrunk(z - a (v + J' lambda)),  lambda <- [lambda + mu (g_t(z) + J (z' - z))]+,  with J at z

`step` is a, `dual_step` is mu and `radius` is delta, which by default is at most half the room that there is.
"""

import math
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import add_prices, cost_at, project, tangents_at
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.spec import AllocateSpec
from tightrope.errors import InputError
from tightrope.jit.kernels import kernel
from tightrope.jit.state import Floats, Kept
from tightrope.numerics.symmetric import copy
from tightrope.problem import checks
from tightrope.problem.settings import Checks
from tightrope.research.allocate.parts import needs
from tightrope.research.allocate.parts.primal_dual import (
    Core,
    ascend,
    measure_ahead,
    new_core,
    rounds_played,
    set_prices,
)
from tightrope.research.allocate.parts.settings import STEPS, from_table, horizon_of, rounds_to_play
from tightrope.research.allocate.parts.sphere import Sphere, draw, new_sphere

_SETTINGS: Checks = STEPS | {"points": partial(checks.whole, least=1, most=2), "radius": checks.positive}


class Bansap(NamedTuple):
    prices: Annotated[Floats, Kept("account")]
    core: Core
    """Its `planned` is z."""
    sphere: Sphere
    point: Floats
    two_points: bool
    step: float
    dual_step: float
    radius: float
    shrink: float


def build(model: Model, settings: dict[str, Any]) -> Bansap:
    core, sphere, two_points = new_core(model, settings), new_sphere(model), settings.get("points", 2) == 2
    if settings.get("radius", 0.0) >= sphere.room:
        raise InputError(
            f"policy.radius must be below {sphere.room:g}, that of the largest ball in the domain"
        )
    step, dual_step, radius = (
        settings.get(name) or min(horizon_of(model, settings) ** -powers[two_points], most)
        for name, powers, most in (
            ("step", (0.75, 0.5), math.inf),
            ("dual_step", (0.75, 0.5), math.inf),
            ("radius", (0.25, 1.0), sphere.room / 2),
        )
    )
    shrink, centre = 1.0 - radius / sphere.room, model.domain.centre
    core.planned[:] = centre + shrink * (core.planned - centre)
    prices, point = np.zeros(model.account_count), np.zeros(model.variable_count)
    return Bansap(prices, core, sphere, point, two_points, step, dual_step, radius, shrink)


@kernel
def _beside(policy: Bansap, current: Round, distance: float, out: Floats) -> None:
    """z + distance u. The projection only mends rounding."""
    for i in range(len(out)):
        out[i] = policy.core.planned[i] + distance * policy.sphere.direction[i]
    project(current.domain, out, out)


@choose.register(Bansap)
def _choose(policy: Bansap, current: Round) -> None:
    draw(policy.sphere, rounds_played(current))
    _beside(policy, current, policy.radius, current.allocation)


@update.register(Bansap)
def _update(policy: Bansap, current: Round) -> None:
    core, functions, point, centre = policy.core, current.functions, policy.point, current.domain.centre
    draw(policy.sphere, rounds_played(current) - 1)
    _beside(policy, current, policy.radius, point)
    value = cost_at(functions, point)
    if policy.two_points:
        _beside(policy, current, -policy.radius, point)
        value = (value - cost_at(functions, point)) / 2.0
    for i in range(len(point)):
        core.slope[i] = policy.sphere.dimensions * value / policy.radius * policy.sphere.direction[i]
    add_prices(tangents_at(functions, core.planned), policy.prices, core.slope)
    for i in range(len(point)):
        point[i] = centre[i] + (core.planned[i] - policy.step * core.slope[i] - centre[i]) / policy.shrink
    project(current.domain, point, point)
    for i in range(len(point)):
        point[i] = centre[i] + policy.shrink * (point[i] - centre[i])
    measure_ahead(core, functions, core.planned, point)
    ascend(core, policy.dual_step, 0.0)
    set_prices(core, 1.0, core.queues, policy.prices)
    copy(core.planned, point)


POLICY = AllocateSpec(
    build,
    settings=_SETTINGS,
    check_fit=needs.all_of(needs.stated_functions),
    calibrate=from_table(horizon=rounds_to_play),
)
