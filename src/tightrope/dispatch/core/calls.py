"""The step's entry points for a live policy."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tightrope.dispatch.core import deciding, learning, policy, step
from tightrope.dispatch.core.live import new_live
from tightrope.dispatch.core.pending import free_slot
from tightrope.jit.kernels import Described, Entry
from tightrope.jit.numba_internals.objects import ANY
from tightrope.jit.state import Floats, Ints, column
from tightrope.ledger import keys
from tightrope.ledger.statements import write_figures
from tightrope.problem import Problem
from tightrope.reading.fields import Reader
from tightrope.types import Decision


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
    step.look_ahead(ledger, job, state.traffic, seat.constraint)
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
    """The entry points, bound to one state. Each compiles on first use."""

    def __init__(self, state: step.State, problem: Problem, reader: Reader) -> None:
        self.state, self.problem, self.reader = state, problem, reader
        live = new_live(state, problem, reader.row, reader.state)
        self._live, self.shortcut = Described(live), live.shortcut.data
        self.interruptible = not self._live.is_compiled
        """A step that runs as plain Python can be stopped half way."""

    # Views for the service, which reads these after every decision. Indexing an array would cost as much as a step.

    @cached_property
    def pending_count(self) -> memoryview:
        return column(self.state.pending.chain, "count").data

    @cached_property
    def awaiting_count(self) -> memoryview:
        return column(self.state.awaiting.chain, "count").data

    @cached_property
    def charges(self) -> list[Floats]:
        """By action."""
        return list(self.state.job.charge.values.T)

    def compile_all(self) -> None:
        _ = self.cancel, self.expire, self.take_awaiting, self.decide_all, self.learn_all, self.read_keys
        self.reader.compile_all()

    @cached_property
    def decide(self) -> Callable[[Any, Any, float, list[int] | None], Decision | int]:
        return deciding.decide.bind(self._live, ANY, ANY, ANY, ANY)

    @cached_property
    def learn(self) -> Callable[[Any, Any, Any, Any, int, int], int]:
        return learning.learn.bind(self._live, ANY, ANY, ANY, ANY, 0, 0)

    @cached_property
    def decide_all(self) -> Callable[[Floats, Floats, int, list[Any]], int]:
        return deciding.decide_all.bind(self._live, np.zeros((1, 1)), np.zeros(1), 0, ANY)

    @cached_property
    def learn_all(self) -> Callable[[Any, Any, Any, Any, int, Ints], int]:
        return learning.learn_all.bind(self._live, ANY, ANY, ANY, ANY, 0, np.zeros(1, np.int64))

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
