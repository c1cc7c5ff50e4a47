"""Which levels of the categories get a feature: the frequent ones, in bounded memory.

A column's first levels are admitted at once. Later ones must recur first, so that a column of ids
fills nothing. When every position is taken, the levels that have become rare make way.
"""

from typing import Annotated, NamedTuple

import numpy as np

from tightrope.dispatch.features.levels import (
    MOST_LEVELS,
    UNKNOWN,
    Levels,
    assign,
    column_of,
    needs_levels,
    new_levels,
    position_of,
)
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.numerics.random import scramble
from tightrope.persistence.parts import require, stored

_ADMITTED_AT_ONCE = 16
_SIGHTINGS_NEEDED = 3
_CANDIDATES = 2048
_REVIEW_AFTER = 8 * MOST_LEVELS
"""Rows. A level that came in under one in this many is rare."""


class Review:
    rows: float
    """Since the last review."""
    wants_room: bool


def _check(vocabulary: "Vocabulary") -> None:
    columns = range(len(vocabulary.admitted))
    require(all(key == 0 or column_of(key) in columns for key in vocabulary.key_at.tolist()), "vocabulary")


@stored("vocabulary", check=_check)
class Vocabulary(NamedTuple):
    levels: Levels
    key_at: Annotated[Ints, Kept()]
    """By position; 0 if it is free."""
    sightings: Annotated[Floats, Kept()]
    candidate_keys: Annotated[Ints, Kept()]
    candidate_sightings: Annotated[Ints, Kept()]
    admitted: Annotated[Ints, Kept()]
    """By column."""
    review: Annotated[Records[Review], Kept()]


def new_vocabulary(columns: int, room: int) -> Vocabulary:
    candidates = _CANDIDATES if room else 0
    return Vocabulary(
        levels=new_levels(room),
        key_at=np.zeros(room, np.int64),
        sightings=np.zeros(room),
        candidate_keys=np.zeros(candidates, np.int64),
        candidate_sightings=np.zeros(candidates, np.int64),
        admitted=np.zeros(columns, np.int64),
        review=records(Review),
    )


@inlined
def needs_room(vocabulary: Vocabulary, categories: int) -> bool:
    return needs_levels(vocabulary.levels, categories + vocabulary.review[0].wants_room)


@inlined
def _has_recurred(vocabulary: Vocabulary, key: int) -> bool:
    """A candidate keeps its place for as long as it comes more often than its rivals for that place."""
    place = scramble(key, 0) % _CANDIDATES
    if vocabulary.candidate_keys[place] == key:
        vocabulary.candidate_sightings[place] = min(
            vocabulary.candidate_sightings[place] + 1, _SIGHTINGS_NEEDED
        )
    elif vocabulary.candidate_sightings[place] > 1:
        vocabulary.candidate_sightings[place] -= 1
        return False
    else:
        vocabulary.candidate_keys[place], vocabulary.candidate_sightings[place] = key, 1
    return bool(vocabulary.candidate_sightings[place] == _SIGHTINGS_NEEDED)


@kernel
def sight(vocabulary: Vocabulary, key: int) -> int:
    """Count a level. Returns its position if it has just been admitted, else UNKNOWN."""
    levels, column = vocabulary.levels, column_of(key)
    position = position_of(levels, key)
    if position != UNKNOWN:
        vocabulary.sightings[position] += 1.0
        return UNKNOWN
    vocabulary.review[0].wants_room = True
    if levels.room == 0 or not (
        vocabulary.admitted[column] < _ADMITTED_AT_ONCE or _has_recurred(vocabulary, key)
    ):
        return UNKNOWN
    for position in range(levels.room):
        if vocabulary.key_at[position] == 0:
            assign(levels, key, position)
            # A newcomer is credited with the rows that it missed, so that it survives its first review.
            vocabulary.key_at[position] = key
            vocabulary.sightings[position] = 1.0 + vocabulary.review[0].rows / _REVIEW_AFTER
            vocabulary.admitted[column] += 1
            return position
    return UNKNOWN


@kernel
def drop_rare(vocabulary: Vocabulary) -> bool:
    """If a review is due, free the positions of rare levels that are in the way. Returns whether it did."""
    levels, review = vocabulary.levels, vocabulary.review[0]
    if review.rows < _REVIEW_AFTER:
        return False
    crowded = levels.known[0] == levels.room > 0
    if crowded:
        for place in range(len(levels.keys)):
            levels.keys[place] = 0
    for position in range(levels.known[0]):
        if crowded and vocabulary.sightings[position] * _REVIEW_AFTER < review.rows:
            vocabulary.key_at[position] = 0
        if crowded and vocabulary.key_at[position] != 0:
            assign(levels, vocabulary.key_at[position], position)
        vocabulary.sightings[position] = 0.0
    review.rows = 0.0
    return bool(crowded)
