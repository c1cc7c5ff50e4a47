"""Categories as features: a bounded table from a column's level to its position."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept
from tightrope.persistence.parts import require, stored

MOST_LEVELS = 256
"""Over all category columns."""
_TABLE = 4 * MOST_LEVELS
_CODE_BITS = 49
UNKNOWN = -1


def _check(levels: "Levels") -> None:
    require(0 <= levels.known[0] <= levels.room and np.count_nonzero(levels.keys) <= levels.room, "levels")
    require(((levels.positions >= 0) & (levels.positions < levels.room)).all(), "levels")


@stored("levels", check=_check)
class Levels(NamedTuple):
    known: Annotated[Ints, Kept()]
    """One number: how many positions have been given out."""
    keys: Annotated[Ints, Kept()]
    """An open-addressed table; 0 is a free place."""
    positions: Annotated[Ints, Kept()]
    room: int


def new_levels(room: int) -> Levels:
    size = _TABLE if room else 0
    return Levels(np.zeros(1, np.int64), np.zeros(size, np.int64), np.zeros(size, np.int64), room)


@inlined
def needs_levels(levels: Levels, arriving: int) -> bool:
    return levels.room < MOST_LEVELS and bool(levels.known[0] + arriving > levels.room)


@inlined
def key_of(column: int, code: float) -> int:
    """An empty cell is a level too."""
    return (0 if math.isnan(code) else int(code)) + ((column + 1) << _CODE_BITS)


@inlined
def column_of(key: int) -> int:
    return (key >> _CODE_BITS) - 1


@inlined
def _place(levels: Levels, key: int) -> int:
    place = (key + 61 * column_of(key)) % _TABLE
    while levels.keys[place] != key and levels.keys[place] != 0:
        place = (place + 1) % _TABLE
    return place


@inlined
def position_of(levels: Levels, key: int) -> int:
    if levels.room == 0:
        return UNKNOWN
    place = _place(levels, key)
    return int(levels.positions[place]) if levels.keys[place] == key else UNKNOWN


@inlined
def assign(levels: Levels, key: int, position: int) -> None:
    place = _place(levels, key)
    levels.keys[place], levels.positions[place] = key, position
    levels.known[0] = max(levels.known[0], position + 1)


@kernel
def one_hot(levels: Levels, codes: Floats, admit: bool, features: Floats) -> None:
    """First come, first served. An empty cell, or a level that finds no room, is all zeros."""
    for level in range(levels.room):
        features[level] = 0.0
    for column in range(len(codes)):
        if not math.isnan(codes[column]):
            key = key_of(column, codes[column])
            if admit and position_of(levels, key) == UNKNOWN and levels.known[0] < levels.room:
                assign(levels, key, levels.known[0])
            if position_of(levels, key) != UNKNOWN:
                features[position_of(levels, key)] = 1.0
