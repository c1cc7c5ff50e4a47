"""Random directions in which a point of the domain can move: none along a fixed variable, or off a simplex."""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.domains.building import sets_of
from tightrope.allocate.step.model import Model
from tightrope.jit.kernels import kernel
from tightrope.jit.state import Flags, Floats, Ints
from tightrope.numerics.random import uniform
from tightrope.problem import Simplex
from tightrope.research.allocate.parts.primal_dual import squared_length


class Sphere(NamedTuple):
    direction: Floats
    free: Flags
    simplices: Ints
    dimensions: int
    room: float
    """The radius of the largest ball about the domain's centre, within those dimensions."""
    seed: int


def new_sphere(model: Model) -> Sphere:
    _, spans = sets_of(model.problem).get(Simplex, ([], np.zeros((0, 2), np.int64)))
    spans, radii = spans[spans[:, 1] - spans[:, 0] > 1], model.domain.widths / 2
    for first, last in spans:
        radii[first:last] *= 2 / math.sqrt((last - first) * (last - first - 1))
    free = radii > 0
    room = float(radii[free].min(initial=math.inf))
    return Sphere(np.zeros(len(free)), free, spans, int(free.sum()) - len(spans), room, model.problem.seed)


@kernel
def draw(sphere: Sphere, number: int) -> None:
    """Set `direction` to the draw of this number: normal variates, by Box and Muller, scaled to length 1."""
    direction = sphere.direction
    for i in range(len(direction)):
        counter = 2 * (number * len(direction) + i)
        size = math.sqrt(-2.0 * math.log(1.0 - uniform(sphere.seed, counter)))
        direction[i] = size * math.cos(2.0 * math.pi * uniform(sphere.seed, counter + 1)) * sphere.free[i]
    for run in range(len(sphere.simplices)):
        first, last, total = sphere.simplices[run, 0], sphere.simplices[run, 1], 0.0
        for i in range(first, last):
            total += direction[i]
        for i in range(first, last):
            direction[i] -= total / (last - first)
    length = math.sqrt(squared_length(direction))
    for i in range(len(direction) if length > 0.0 else 0):
        direction[i] /= length
