"""A domain is a box, within which some runs of variables are held to a smaller set."""

from typing import Any, NamedTuple

from tightrope.allocate.core.quadratic import DiagonalQuadratic, argmin_along
from tightrope.jit.kernels import kernel, operation
from tightrope.jit.state import Floats, Ints


class NoSets(NamedTuple):
    unused: int = 0


class Domain(NamedTuple):
    lower: Floats
    upper: Floats
    widths: Floats
    centre: Floats
    diameter: float
    blocks: Ints
    """For each variable a number from 0, which it shares with those that a set ties it to."""
    sets: Any
    """A chain with one link per kind of set, so that only the kinds in use are compiled."""
    projecting: DiagonalQuadratic
    """Scratch space for `project`, with no slope and an even curvature."""


@operation
def confine(sets: Any, domain: Domain, curves: Any, quadratic: DiagonalQuadratic, out: Floats) -> None:
    """Turn the lowest point within the box, in `out`, into the lowest within the sets."""


@kernel
def argmin_over(domain: Domain, curves: Any, quadratic: DiagonalQuadratic, out: Floats) -> None:
    """Minimise a quadratic plus separable curves over the domain."""
    for i in range(len(out)):
        out[i] = argmin_along(
            curves,
            i,
            quadratic.origin[i],
            quadratic.slope[i],
            quadratic.curvature[i],
            domain.lower[i],
            domain.upper[i],
        )
    confine(domain.sets, domain, curves, quadratic, out)
