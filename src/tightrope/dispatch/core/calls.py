"""The step's entry points for one call at a time."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from tightrope.dispatch.core import step
from tightrope.dispatch.core.pending import find_slot
from tightrope.jit.kernels import Entry, is_compiled
from tightrope.jit.state import Floats
from tightrope.problem.checks import LARGEST_NUMBER

# More of what a call returns when Python must act first.
BAD_ROW = -4
OUTSIZED = -5

UNDECIDED = -1


@Entry
def _decide(
    state: step.State,
    row: Floats,
    time: float,
    explain: bool,
    issuer: int,
    watch: bool,
    recorded: int,
    tag: int,
) -> tuple[int, int, float]:
    """Unless `recorded` is UNDECIDED, it is an option that was taken before, and is booked as it was."""
    cells = state.cells
    # A caller's own array is checked and copied here, where that costs nanoseconds.
    if len(row) != len(cells):
        return BAD_ROW, 0, 0.0
    for i in range(len(cells)):
        cells[i] = row[i]
        if abs(row[i]) > LARGEST_NUMBER:
            return BAD_ROW, 0, 0.0
    state.options.explaining[0] = explain
    time_before = state.ledger.clock[0].time
    option = step.propose(state, cells, time)
    if option < 0:
        return option, 0, 0.0
    if recorded != UNDECIDED:
        option = recorded
    if watch and step.books_outsized(state, option):
        state.ledger.clock[0].time = time_before
        return OUTSIZED, 0, 0.0
    return step.commit(state, option, issuer, tag), option, float(state.options.probability[option])


@Entry
def _learn(
    state: step.State, ticket: int, issuer: int, reward: float, final: bool, has_usage: bool, watch: bool
) -> int:
    """`state.reported` counts only with `has_usage`: an interrupted call may have left it filled."""
    if not has_usage:
        for c in range(len(state.reported)):
            state.reported[c] = math.nan
    elif watch and step.settles_outsized(state, find_slot(state.pending, ticket, issuer)):
        return OUTSIZED
    return step.learn(state, ticket, issuer, reward, final)


@Entry
def _cancel(state: step.State, ticket: int, issuer: int) -> int:
    return step.cancel(state, ticket, issuer)


@Entry
def _expire(state: step.State) -> None:
    step.expire(state)


class Calls:
    """The entry points, bound to one state. The rarer ones compile on first use."""

    def __init__(self, state: step.State) -> None:
        self.state = state
        self.interruptible = not is_compiled(state)
        """A step that runs as plain Python can be stopped half way."""
        row_of_any_layout = np.zeros(4)[::2]
        self.decide = _decide.bind(state, row_of_any_layout, 0.0, False, 0, True, UNDECIDED, 0)
        self.learn = _learn.bind(state, 0, 0, 0.0, True, True, True)

    @cached_property
    def cancel(self) -> Callable[[int, int], int]:
        return _cancel.bind(self.state, 0, 0)

    @cached_property
    def expire(self) -> Callable[[], None]:
        return _expire.bind(self.state)
