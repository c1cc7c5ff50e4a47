"""Whole numbers, under any policy: round its choice, and keep the hard limits.

What rounding takes from a variable is owed to it in the next round, so 0.4 in every round becomes two units in
every five. Where starting costs money that would be dear, and the nearest whole number is played.

If the rounded allocation breaks a hard limit, it is first rounded the other way. If that fails too, a depth-first
branch and bound looks for any whole allocation that fits, with the hard guard as its solver.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.quadratic import clamp
from tightrope.allocate.step.guard import admit, holds, step_inside
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.numerics.symmetric import copy
from tightrope.persistence.parts import stored

_MOST_OWED = 0.499
"""Less than a half, so that a variable that is meant to be 0 stays there."""
_MOST_BRANCHES, _BRANCHES_A_VARIABLE = 256, 4


class Branch:
    variable: int
    lower: float
    upper: float
    """The variable's bounds before the branch."""
    split: float
    """One side has the whole numbers up to this, and the other those above."""
    goes_up: bool
    is_second: bool


@stored("whole")
class Whole(NamedTuple):
    owed: Annotated[Floats, Kept("variable")]
    wanted: Annotated[Floats, Kept("variable")]
    """The open round's choice, with what was owed, before rounding."""
    variables: Ints
    origin: Floats
    branches: Records[Branch]


def new_whole(model: Model) -> Whole:
    owed, wanted, origin = np.zeros((3, model.variable_count))
    depth = _MOST_BRANCHES + _BRANCHES_A_VARIABLE * len(model.whole) if len(model.whole) else 0
    return Whole(owed, wanted, model.whole, origin, records(Branch, depth))


@inlined
def add_owed(whole: Whole, current: Round) -> None:
    for i in whole.variables:
        whole.wanted[i] = current.allocation[i] + whole.owed[i]
        current.allocation[i] = clamp(whole.wanted[i], current.domain.lower[i], current.domain.upper[i])


@inlined
def note_owed(whole: Whole, current: Round) -> None:
    for i in whole.variables:
        is_free = len(current.start_up) == 0 or current.start_up[i] == 0.0
        whole.owed[i] = clamp(whole.wanted[i] - current.allocation[i], -_MOST_OWED, _MOST_OWED) * is_free


@inlined
def round_off(whole: Whole, point: Floats) -> None:
    for i in whole.variables:
        point[i] = np.floor(point[i] + 0.5)


@kernel
def make_whole(whole: Whole, guard: Any, current: Round) -> bool:
    """Replace an allocation that keeps the guard's limits by a whole one that does; or else leave it, and say so."""
    point, origin = current.allocation, whole.origin
    copy(origin, point)
    round_off(whole, point)
    for i in whole.variables:
        if point[i] != origin[i]:
            step = 1.0 if origin[i] > point[i] else -1.0
            point[i] += step if step_inside(guard, current, i, step) else 0.0
    if holds(guard, current) or _branch(whole, guard, current):
        return True
    copy(point, origin)
    return False


@inlined
def _least_whole(whole: Whole, point: Floats) -> int:
    """The variable that is furthest from a whole number; -1 if all are whole."""
    found, furthest = -1, 0.0
    for i in whole.variables:
        distance = abs(point[i] - np.floor(point[i] + 0.5))
        if distance > furthest:
            found, furthest = i, distance
    return found


@kernel
def _branch(whole: Whole, guard: Any, current: Round) -> bool:
    point, lower, upper = current.allocation, current.domain.lower, current.domain.upper
    depth, found = 0, False
    for _ in range(len(whole.branches)):
        for at in range(len(point)):
            point[at] = clamp(whole.origin[at], lower[at], upper[at])
        if admit(guard, current):
            i = _least_whole(whole, point)
            found = i < 0
            if found:
                break
            branch = whole.branches[depth]
            branch.variable, branch.lower, branch.upper, branch.split = (
                i,
                lower[i],
                upper[i],
                np.floor(point[i]),
            )
            branch.goes_up, branch.is_second = point[i] - branch.split >= 0.5, False
            depth += 1
        else:
            while depth > 0 and whole.branches[depth - 1].is_second:
                depth -= 1
                branch = whole.branches[depth]
                lower[branch.variable], upper[branch.variable] = branch.lower, branch.upper
            if depth == 0:
                break
            branch = whole.branches[depth - 1]
            branch.goes_up, branch.is_second = not branch.goes_up, True
        lower[branch.variable] = branch.split + 1.0 if branch.goes_up else branch.lower
        upper[branch.variable] = branch.upper if branch.goes_up else branch.split
    for level in range(depth - 1, -1, -1):
        branch = whole.branches[level]
        lower[branch.variable], upper[branch.variable] = branch.lower, branch.upper
    return found
