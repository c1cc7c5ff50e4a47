"""How a policy sees a round, whatever the kind of domain and function.

Each operation picks its kernel by the class of `functions`, so another kind of function can register its
own. All take time in proportion to the non-zeros. `out` may be the same array as `origin` or `point`.

For the limits' gradients, take `tangents_at(functions, point)` and hand it to `add_prices` (the priced
gradient), `reach` or `overlaps`.
"""

from typing import Any

from tightrope.allocate.core.curve import add_curvature, add_gradient, add_values, argmin, value_of
from tightrope.allocate.core.domain import Domain, argmin_over
from tightrope.allocate.core.functions import AffineLimits, add_prices, overlaps, reach, usage_at
from tightrope.jit.kernels import inlined, kernel, operation
from tightrope.jit.state import Floats

__all__ = [
    "add_parts",
    "add_prices",
    "cost_at",
    "cost_curvature",
    "cost_gradient",
    "excess_at",
    "minimise",
    "minimise_near",
    "overlaps",
    "project",
    "reach",
    "step",
    "tangents_at",
    "usage_of",
]

_SHORTEST_STEP = 1e-200


@operation
def cost_at(functions: Any, point: Floats) -> float:
    cost, total = functions.cost, float(functions.offsets[-1])
    for i in range(len(point)):
        total += (cost.linear[i] + cost.quadratic[i] * point[i]) * point[i]
    return total + value_of(functions.curves, len(functions.limits.signs), point)


@operation
def cost_gradient(functions: Any, point: Floats, gradient: Floats) -> None:
    cost = functions.cost
    for i in range(len(point)):
        gradient[i] = cost.linear[i] + 2.0 * cost.quadratic[i] * point[i]
    add_gradient(functions.curves, len(functions.limits.signs), point, gradient)


@operation
def cost_curvature(functions: Any, point: Floats, curvature: Floats) -> None:
    """A diagonal bound on the cost's second derivative at `point`: 2q for q x^2, and 0 for a kink."""
    for i in range(len(point)):
        curvature[i] = 2.0 * functions.cost.quadratic[i]
    add_curvature(functions.curves, len(functions.limits.signs), point, curvature)


@operation
def usage_of(functions: Any, k: int, point: Floats) -> float:
    affine = usage_at(functions.limits, k, point) + float(functions.offsets[k])
    return affine + value_of(functions.curves, k, point)


@inlined
def excess_at(functions: Any, k: int, point: Floats) -> float:
    return float(functions.limits.signs[k] * (usage_of(functions, k, point) - functions.limits.allowances[k]))


@operation
def tangents_at(functions: Any, point: Floats) -> AffineLimits:
    """The limits with their gradients at `point` as usage. They hold until the next call."""
    limits, gradient = functions.limits, functions.quadratic.slope
    tangents: AffineLimits = functions.tangents
    for k in range(len(limits.signs) if functions.curved_limits else 0):
        for entry in range(limits.starts[k], limits.starts[k + 1]):
            gradient[limits.variables[entry]] = limits.usage[entry]
        add_gradient(functions.curves, k, point, gradient)
        for entry in range(limits.starts[k], limits.starts[k + 1]):
            tangents.usage[entry] = gradient[limits.variables[entry]]
    return tangents


@operation
def add_parts(functions: Any, point: Floats, share: float, costs: Floats, usage: Floats) -> None:
    """Add `share` of the cost, split by variable, and of the usage, split by entry of the limits.

    The parts mean something only as sums over `Model.blocks`.
    """
    cost, limits, values = functions.cost, functions.limits, functions.quadratic.slope
    for i in range(len(point)):
        values[i] = (cost.linear[i] + cost.quadratic[i] * point[i]) * point[i]
    add_values(functions.curves, len(limits.signs), point, values)
    for i in range(len(point)):
        costs[i] += share * values[i]
    for entry in range(len(usage)):
        usage[entry] += share * limits.usage[entry] * point[limits.variables[entry]]
    for k in range(len(limits.signs) if functions.curved_limits else 0):
        for entry in range(limits.starts[k], limits.starts[k + 1]):
            values[limits.variables[entry]] = 0.0
        add_values(functions.curves, k, point, values)
        for entry in range(limits.starts[k], limits.starts[k + 1]):
            usage[entry] += share * values[limits.variables[entry]]


@kernel
def _argmin_at_prices(functions: Any, domain: Domain, weight: float, prices: Floats, out: Floats) -> None:
    add_prices(functions.limits, prices, functions.quadratic.slope)
    for k in range(len(prices) if functions.curved_limits else 0):
        functions.multipliers[k] = functions.limits.signs[k] * max(prices[k], 0.0)
    functions.multipliers[len(prices)] = weight
    argmin(functions.curves, domain, functions.quadratic, out)


@operation
def step(
    functions: Any, domain: Domain, origin: Floats, slope: Floats, prices: Floats, steps: Floats, out: Floats
) -> None:
    """Minimise `slope . y + prices . excess(y) + sum((y - origin)**2 / (2 * steps))` over the domain."""
    quadratic = functions.quadratic
    for i in range(len(out)):
        quadratic.origin[i], quadratic.slope[i] = origin[i], slope[i]
        quadratic.curvature[i] = 0.5 / max(steps[i], _SHORTEST_STEP)
    _argmin_at_prices(functions, domain, 0.0, prices, out)


@operation
def minimise(functions: Any, domain: Domain, weight: float, prices: Floats, out: Floats) -> None:
    """Minimise `weight * cost(y) + prices . excess(y)` over the domain."""
    quadratic, cost = functions.quadratic, functions.cost
    for i in range(len(out)):
        quadratic.origin[i], quadratic.slope[i] = 0.0, weight * cost.linear[i]
        quadratic.curvature[i] = weight * cost.quadratic[i]
    _argmin_at_prices(functions, domain, weight, prices, out)


@operation
def minimise_near(
    functions: Any, domain: Domain, origin: Floats, pull: Floats, prices: Floats, out: Floats
) -> None:
    """Minimise `cost(y) + prices . excess(y) + sum(pull * (y - origin)**2 / 2)` over the domain."""
    quadratic, cost = functions.quadratic, functions.cost
    for i in range(len(out)):
        quadratic.origin[i], quadratic.slope[i] = (
            origin[i],
            cost.linear[i] + 2.0 * cost.quadratic[i] * origin[i],
        )
        quadratic.curvature[i] = cost.quadratic[i] + 0.5 * pull[i]
    _argmin_at_prices(functions, domain, 1.0, prices, out)


@operation
def project(domain: Any, point: Floats, out: Floats) -> None:
    """The point of the domain that is nearest to `point`."""
    for i in range(len(out)):
        domain.projecting.origin[i] = point[i]
    argmin_over(domain, domain, domain.projecting, out)  # A domain has no curves of its own.
