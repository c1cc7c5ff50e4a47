"""The action last taken for each recent value of the `sticky` column, in a table of fixed size."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats, Kept, Records, column, records
from tightrope.persistence.parts import require, stored
from tightrope.problem import Problem
from tightrope.rows.fields import RowFormat

SETS, WAYS = 2**14, 8
"""A value can be in any way of one set. A full set forgets the value that it saw longest ago."""
NONE = -1


class Affinity:
    code: float
    """0 marks a free entry."""
    action: int
    last_round: int


def _check(sticky: "Sticky") -> None:
    actions = column(sticky.entries, "action")
    require(((actions >= NONE) & (actions < sticky.actions)).all(), "sticky actions")


@stored("sticky", check=_check)
class Sticky(NamedTuple):
    entries: Annotated[Records[Affinity], Kept("set")]
    cell: int
    """Of the row; NONE without a sticky column."""
    start_cell: int
    """Of the row; NONE without a `sticky_start` column."""
    actions: int
    code: Floats
    """One number: that of the job last read."""


def new_sticky(problem: Problem, row: RowFormat) -> Sticky:
    value, start = problem.sticky, problem.sticky_start
    cell = NONE if value is None else row.add(value, "category", "sticky", optional=True)
    start_cell = NONE if start is None else row.add(start, "flag", "sticky_start")
    entries = records(Affinity, (0 if cell == NONE else SETS, WAYS))
    return Sticky(entries, cell, start_cell, len(problem.actions), np.zeros(1))


@inlined
def code_in(sticky: Sticky, cells: Floats) -> float:
    """0 if the job has no sticky value."""
    return 0.0 if sticky.cell == NONE or math.isnan(cells[sticky.cell]) else float(cells[sticky.cell])


@inlined
def recall(sticky: Sticky, code: float, cells: Floats) -> int:
    if sticky.start_cell != NONE and cells[sticky.start_cell]:
        return NONE
    for way in range(WAYS if code else 0):
        if sticky.entries[int(code) % SETS, way].code == code:
            return sticky.entries[int(code) % SETS, way].action
    return NONE


@inlined
def remember(sticky: Sticky, code: float, action: int, now: int) -> None:
    line, chosen = int(code) % SETS, 0
    for way in range(WAYS):
        if sticky.entries[line, way].code == code:
            chosen = way
            break
        if sticky.entries[line, way].last_round < sticky.entries[line, chosen].last_round:
            chosen = way
    entry = sticky.entries[line, chosen]
    entry.code, entry.action, entry.last_round = code, action, now
