"""The step's entry points for one call at a time."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from tightrope.dispatch.core import policy, step
from tightrope.dispatch.core.options import ALLOWED, first_unaffordable, note_merits
from tightrope.dispatch.core.pending import find_slot, free_slot
from tightrope.jit.kernels import Entry, is_compiled
from tightrope.jit.state import Floats, Ints
from tightrope.ledger import keys
from tightrope.ledger.statements import write_figures
from tightrope.problem.checks import LARGEST_NUMBER

# More of what a call returns when Python must act first.
BAD_ROW = -4
OUTSIZED = -5
HAS_NEWS = 2
"""The feedback was taken, and the policy has something to log."""

UNDECIDED = -1
ENFORCED = 2**20
"""Added to a recorded action that is to be declined if a hard limit bars it."""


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
    state.options.suggested[0] = option
    if recorded != UNDECIDED:
        option = recorded % ENFORCED
        barred_by = first_unaffordable(state.job, state.ledger, option) if recorded >= ENFORCED else ALLOWED
        if barred_by != ALLOWED:
            state.options.barred[option], option = barred_by, len(state.options.merits)
    note_merits(state.options, option)
    if watch and step.books_outsized(state, option):
        for s in range(len(state.job.key_cells)):
            keys.vacate(state.keys, state.ledger, s)
        state.ledger.clock[0].time = time_before
        return OUTSIZED, 0, 0.0
    return step.commit(state, option, issuer, tag), option, float(state.options.probability[option])


@Entry
def _learn(
    state: step.State, ticket: int, issuer: int, reward: float, then: int, has_usage: bool, watch: bool
) -> int:
    """`state.reported` counts only with `has_usage`: an interrupted call may have left it filled."""
    if not has_usage:
        for c in range(len(state.reported)):
            state.reported[c] = math.nan
    elif watch and step.settles_outsized(state, find_slot(state.pending, ticket, issuer)):
        return OUTSIZED
    status = step.learn(state, ticket, issuer, reward, then)
    return HAS_NEWS if status == step.DONE and policy.has_news(state.policy) else status


@Entry
def _cancel(state: step.State, ticket: int, issuer: int) -> int:
    return step.cancel(state, ticket, issuer)


@Entry
def _expire(state: step.State) -> None:
    step.expire(state)


@Entry
def _read_keys(state: step.State, s: int, numbers: Ints, figures: Floats) -> None:
    """With no lines in `figures`, store each key again, brought up to date."""
    seat, ledger, job = state.keys.seats[s], state.ledger, state.job
    position = 0
    while job.by_curve[position] != seat.constraint:
        position += 1
    step.look_ahead(state, seat.constraint)
    for i in range(len(numbers)):
        allowance = keys.seat_key(state.keys, ledger, s, numbers[i], math.nan)
        if len(figures) == 0:
            keys.unseat_key(state.keys, ledger, s)
            continue
        if ledger.rules[seat.account].per_round and allowance == 0.0:
            allowance = min(ledger.accounts[seat.account].unit, abs(ledger.accounts[seat.account].allowed))
        job.allowance.values[0, seat.account] = allowance
        write_figures(
            ledger, seat.account, policy.price_by_curve(state.policy, job, ledger, position), figures[i]
        )
        figures[i, -2], figures[i, -1] = allowance, state.keys.store.accounts[seat.line].refused
        keys.vacate(state.keys, ledger, s)


@Entry
def _take_awaiting(state: step.State, slots: Ints) -> None:
    for slot in slots:
        free_slot(state.awaiting, slot)


class Calls:
    """The entry points, bound to one state. The rarer ones compile on first use."""

    def __init__(self, state: step.State) -> None:
        self.state = state
        self.merits = state.options.merits.tobytes
        self.interruptible = not is_compiled(state)
        """A step that runs as plain Python can be stopped half way."""
        row_of_any_layout = np.zeros(4)[::2]
        self.decide = _decide.bind(state, row_of_any_layout, 0.0, False, 0, True, UNDECIDED, 0)
        self.learn = _learn.bind(state, 0, 0, 0.0, step.END, True, True)

    @cached_property
    def cancel(self) -> Callable[[int, int], int]:
        return _cancel.bind(self.state, 0, 0)

    @cached_property
    def expire(self) -> Callable[[], None]:
        return _expire.bind(self.state)

    @cached_property
    def read_keys(self) -> Callable[[int, Ints, Floats], None]:
        return _read_keys.bind(self.state, 0, np.zeros(1, np.int64), np.zeros((1, 1)))

    @cached_property
    def take_awaiting(self) -> Callable[[Ints], None]:
        return _take_awaiting.bind(self.state, np.zeros(1, np.int64))
