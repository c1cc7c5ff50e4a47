"""The sets that an allocation must stay in, each with its exact step.

A kind of set is one module, with `link`, `centre` and `diameter`, and a kernel registered for `confine`.
"""

from typing import Any

import numpy as np

from tightrope.allocate.core.domain import Domain, NoSets
from tightrope.allocate.core.quadratic import new_quadratic
from tightrope.allocate.domains import ball, simplex
from tightrope.jit.state import Ints
from tightrope.problem import Ball, Problem, Simplex
from tightrope.problem.domains import bounds_of, parts_of

__all__ = ["Domain", "new_domain", "sets_of"]

_MODULES: dict[type, Any] = {Simplex: simplex, Ball: ball}


def sets_of(problem: Problem) -> dict[type, tuple[list[Any], Ints]]:
    """For each kind of set in use, its parts, and the first variable of each with the one after its last."""
    parts = parts_of(problem.variables)
    starts = np.cumsum([0, *(len(bounds_of(part)[0]) for part in parts)])
    found = {kind: [k for k, part in enumerate(parts) if isinstance(part, kind)] for kind in _MODULES}
    return {
        kind: ([parts[k] for k in places], starts[np.add.outer(places, [0, 1])])
        for kind, places in found.items()
        if places
    }


def new_domain(problem: Problem) -> Domain:
    lower, upper = np.array(bounds_of(problem.variables))
    centre, extents, blocks = (lower + upper) / 2, upper - lower, np.arange(len(lower))
    sets: Any = NoSets()
    for kind, (parts, spans) in sets_of(problem).items():
        module = _MODULES[kind]
        sets = module.link(parts, spans, sets)
        for part, (first, last) in zip(parts, spans, strict=True):
            centre[first:last], extents[first:last], blocks[first:last] = module.centre(part), 0.0, first
            extents[first] = module.diameter(part)
    projecting = new_quadratic(len(lower))
    projecting.curvature[:] = 0.5
    blocks = np.unique(blocks, return_inverse=True)[1]
    return Domain(
        lower, upper, upper - lower, centre, float(np.linalg.norm(extents)), blocks, sets, projecting
    )
