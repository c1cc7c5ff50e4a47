"""What a family of curved terms implements.

Every term has an *owner*: an account's position, or for the cost the number of accounts. Families are
chained through their field `inner`, so that only those in use are compiled. They share one array of
`multipliers`, which says how much each owner's terms count in a step.
"""

from typing import Any, NamedTuple

from tightrope.allocate.core.domain import Domain, argmin_over
from tightrope.allocate.core.quadratic import DiagonalQuadratic
from tightrope.jit.kernels import operation
from tightrope.jit.state import Floats


class NoCurves(NamedTuple):
    unused: int = 0


@operation
def value_of(curves: Any, owner: int, point: Floats) -> float:
    return 0.0


@operation
def add_values(curves: Any, owner: int, point: Floats, out: Floats) -> None:
    """Add each term's value under one of its variables."""


@operation
def add_gradient(curves: Any, owner: int, point: Floats, out: Floats) -> None:
    """At a kink, the gradient is taken as 0."""


@operation
def slope_along(curves: Any, i: int, x: float) -> float:
    """The derivative of one variable's separable terms, each times its owner's multiplier."""
    return 0.0


@operation
def add_curvature(curves: Any, owner: int, point: Floats, out: Floats) -> None:
    """Add a diagonal bound on the second derivative at `point`. Kinks add nothing."""


@operation
def argmin(curves: Any, domain: Domain, quadratic: DiagonalQuadratic, out: Floats) -> None:
    """Minimise the quadratic plus the curves, each times its owner's multiplier, over the domain."""
    argmin_over(domain, curves, quadratic, out)
