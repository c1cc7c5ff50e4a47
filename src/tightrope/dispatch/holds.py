"""What is still held for jobs from before the present period. The ledger has only the sum over all periods."""

import numpy as np

from tightrope.dispatch.core.pending import RETIRED
from tightrope.dispatch.core.step import State
from tightrope.jit.state import Floats, Ints, column


def _holding(state: State, c: int, before: float) -> Ints:
    slots = state.pending.slots
    return np.flatnonzero(
        (column(slots, "ticket") > 0) & (column(slots, "time") < before) & state.pending.holding[:, c]
    )


def of_accounts_before(state: State, starts: Floats) -> Floats:
    """By the ledger's accounts, each with the start of its period."""
    job, held = state.job, np.zeros(len(starts))
    for c in np.flatnonzero(job.late & ~column(state.ledger.rules, "keyed")[job.account_of[:, 0]]).tolist():
        slots = _holding(state, c, starts[job.account_of[c, 0]])
        actions = column(state.pending.slots, "action")[slots]
        has_account = (actions != RETIRED) | ~job.each[c]
        np.add.at(held, job.account_of[c, actions[has_account]], state.pending.charged[slots[has_account], c])
    return held


def of_keys_before(state: State, s: int, numbers: Ints | slice, start: Floats) -> Floats:
    seat = state.keys.seats[s]
    slots = _holding(state, seat.constraint, start[0])
    held = np.bincount(
        state.pending.keys[slots, s], state.pending.charged[slots, seat.constraint], seat.capacity + 1
    )
    return held.astype(np.float64)[1:][numbers]
