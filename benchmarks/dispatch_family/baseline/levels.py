"""Categories as features: each level that is met gets the next free position, up to a bound."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept

MOST_LEVELS = 256
"""Over all category columns. Later levels are treated as empty cells."""
_TABLE = 4 * MOST_LEVELS
UNKNOWN = -1


class Levels(NamedTuple):
    known: Annotated[Ints, Kept()]
    keys: Annotated[Ints, Kept()]
    """An open-addressed table; 0 is a free place."""
    positions: Annotated[Ints, Kept()]
    room: int


def new_levels(room: int) -> Levels:
    size = _TABLE if room else 0
    return Levels(np.zeros(1, np.int64), np.zeros(size, np.int64), np.zeros(size, np.int64), room)


@kernel
def level_of(levels: Levels, column: int, code: float, admit: bool) -> int:
    """The position of a column's level; UNKNOWN for an empty cell, or a level that has none."""
    if math.isnan(code):
        return UNKNOWN
    key = int(code) + (column << 49)
    place = (key + 61 * column) % _TABLE
    while levels.keys[place] != key:
        if levels.keys[place] == 0:
            if not admit or levels.known[0] >= levels.room:
                return UNKNOWN
            levels.keys[place], levels.positions[place] = key, levels.known[0]
            levels.known[0] += 1
            break
        place = (place + 1) % _TABLE
    return int(levels.positions[place])


@inlined
def one_hot(levels: Levels, codes: Floats, admit: bool, features: Floats) -> None:
    for level in range(levels.room):
        features[level] = 0.0
    for column in range(len(codes)):
        level = level_of(levels, column, codes[column], admit)
        if level != UNKNOWN:
            features[level] = 1.0
