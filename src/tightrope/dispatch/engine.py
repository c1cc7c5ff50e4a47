"""A problem's state, and the few things that the compiled step must leave to Python."""

import logging
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from tightrope.dispatch import building
from tightrope.dispatch.core import pending, policy, step
from tightrope.dispatch.core.calls import Calls
from tightrope.dispatch.core.job import Job, new_job, reward_sign
from tightrope.dispatch.core.options import new_options
from tightrope.dispatch.core.pending import FEWEST_SLOTS, NO_SLOT, SPARE_SLOTS
from tightrope.dispatch.core.traffic import new_traffic, resume_at
from tightrope.dispatch.features.levels import MOST_LEVELS
from tightrope.errors import InputError
from tightrope.jit.state import Floats, carry_over, column, history_bytes
from tightrope.ledger import periods, rewinding
from tightrope.ledger.accounts import Ledger, new_ledger
from tightrope.ledger.statements import statements
from tightrope.memory import available_memory, require_memory
from tightrope.persistence.parts import Saved, history_of
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import context_columns
from tightrope.rows.arguments import CONTEXT_ARRAY, Row
from tightrope.rows.fields import RowFormat, vector_length
from tightrope.runtime import engine as runtime
from tightrope.types import AccountStatement

_log = logging.getLogger("tightrope")
_ALWAYS_FITS = 2**24
"""Bytes."""
_COPIES = 3
"""A part grows only while memory has room for this many of it, since saving and undoing copy it."""


class Capacity(NamedTuple):
    """The sizes of the parts of a state that grow with use."""

    slots: int = FEWEST_SLOTS
    levels: int = 0
    vectors: tuple[int, ...] = ()
    """The length of each vector in the context; 0, or no entries, until one has been seen."""


def _cell_names(job: Job) -> list[str]:
    """A name for each cell of the context, which it keeps when a vector before it gets its length."""
    edges = [0, *job.vectors, len(job.context)]
    return [
        f"{run}.{cell}" for run, (start, end) in enumerate(pairwise(edges)) for cell in range(end - start)
    ]


def _fits_in_memory(size: int) -> bool:
    return size <= _ALWAYS_FITS or _COPIES * size <= available_memory()


class Engine(runtime.Engine):
    """`state` is replaced when it grows, so kernels must be bound again after `handle_status`."""

    state: step.State

    def __init__(self, problem: Problem, capacity: Capacity | None = None) -> None:
        if problem.kind != "dispatch":
            raise InputError(f'a Dispatcher needs a problem of kind "dispatch", not "{problem.kind}"')
        super().__init__(problem)
        self._calls: Calls | None = None
        self._lay_out(capacity or Capacity())
        periods.grant_stated(self.state.ledger, accounts_of(problem))

    def _new_policy(self, job: Job, levels: int) -> tuple[Any, float]:
        return building.build(self.problem, job, levels)

    def _lay_out(self, capacity: Capacity) -> None:
        problem, row = self.problem, RowFormat()
        job = new_job(problem, row, capacity.vectors)
        model = f"a model of {len(problem.actions):,} actions and {len(job.context):,} numbers of context"
        remedy = "use fewer actions, or less context"
        try:
            policy_state, explore = self._new_policy(job, capacity.levels)
        except MemoryError:
            raise InputError(f"{model} does not fit in this machine's memory; {remedy}") from None
        require_memory(history_bytes(policy_state), model, remedy)
        accounts, constraints = len(accounts_of(problem)), len(problem.constraints)
        default = problem.default_reward if problem.cost is None else problem.default_cost
        self.row, self.capacity = row, capacity
        self.unsized = [field.column for field in row.fields if not field.width]
        """The vectors that no row has had yet."""
        self.state = step.State(
            ledger=new_ledger(accounts_of(problem), problem.horizon),
            pending=pending.new_pending(
                capacity.slots, len(job.context), accounts, constraints, problem.timeout, problem.max_pending
            ),
            traffic=new_traffic(constraints),
            policy=policy_state,
            job=job,
            options=new_options(len(problem.actions), problem.may_decline, explore),
            cells=np.zeros(row.width),
            reported=np.full(constraints, math.nan),
            default_reward=math.nan if default is None else reward_sign(problem) * default,
            seed=problem.seed,
            may_grow=True,
        )

    def calls(self) -> Calls:
        """The entry points for the present state, compiled if need be."""
        if self._calls is None or self._calls.state is not self.state:
            self._calls = Calls(self.state)
        return self._calls

    def handle_status(self, status: int, time: float) -> None:
        """Do what `step.decide` asked for, so that it can be called again."""
        if status == step.NEEDS_PERIOD:
            periods.open_periods(
                self.ledger, accounts_of(self.problem), time, self.state.job.allowance.values[0]
            )
        else:
            self.resize()

    def resize(self, may_expire: bool = True) -> None:
        """Replace the parts that need another size. The old ones are left as they were."""
        if pending.needs_resizing(self.state.pending):
            self._resize_pending(may_expire)
        if step.model_needs_room(self.state):
            self._grow_model()

    def _resize_pending(self, may_expire: bool) -> None:
        old, most = self.state.pending, self.problem.max_pending
        slots = max(
            min(2 * (self.waiting + SPARE_SLOTS), most + SPARE_SLOTS),
            self.waiting + SPARE_SLOTS,
            FEWEST_SLOTS,
        )
        try:
            if may_expire and slots > len(old.slots) and not _fits_in_memory(slots * pending.slot_bytes(old)):
                raise MemoryError
            new = pending.moved(old, slots, most)
        except MemoryError:
            if not may_expire or slots < len(old.slots):
                raise
            new = old._replace(most=len(old.slots) - SPARE_SLOTS)
            _log.warning(
                "memory has room for only %d pending decisions, so the oldest now expire early; "
                "give feedback sooner, or lower timeout or max_pending",
                new.most,
            )
        self.state, self.capacity = (
            self.state._replace(pending=new),
            self.capacity._replace(slots=len(new.slots)),
        )

    def _grow_model(self) -> None:
        old, levels = self.state, self.capacity.levels
        levels = min(levels + max(16, levels // 2, 2 * old.job.categories), MOST_LEVELS)
        try:
            new, _ = self._new_policy(old.job, levels)
            if not _fits_in_memory(history_bytes(new)):
                raise MemoryError
            carry_over(old.policy, new)
        except MemoryError:
            self.state = old._replace(may_grow=False)
            _log.warning(
                "the model would outgrow memory, so it stays at %d levels of its categories; others get no feature",
                self.capacity.levels,
            )
        else:
            self.state, self.capacity = old._replace(policy=new), self.capacity._replace(levels=levels)

    def go_on_from(self, old: "Engine", names: Mapping[str, tuple[Any, Any]]) -> None:
        """Take the history of another state with as many slots. `names` are as `carry_over` takes them."""
        carry_over(old.state, self.state, names)
        self.row.old_codes = old.row.old_codes
        pending.relink(self.state.pending)

    def with_lengths(self, lengths: Mapping[str, int]) -> Self:
        """A copy that has cells for vectors of these lengths. This engine is left as it was."""
        names = context_columns(self.problem, "vector")
        known = self.capacity.vectors or [0] * len(names)
        vectors = tuple(old or lengths.get(name, 0) for name, old in zip(names, known, strict=True))
        engine = copy(self)
        engine._lay_out(self.capacity._replace(vectors=vectors))  # noqa: SLF001
        old, new = _cell_names(self.state.job), _cell_names(engine.state.job)
        # To the decisions that are pending, a new vector was empty.
        engine.state.pending.context[:] = math.nan
        engine.go_on_from(self, {"cell": (old, new)})
        return engine

    def fitting(self, rows: Iterable[object]) -> Self:
        """This engine; or, if the rows bring the first vector of a column, a copy that can read them."""
        lengths: dict[str, int] = {}
        for row in rows:
            for name in self.unsized:
                # Reading the row will say what is wrong with it.
                with suppress(LookupError, TypeError, ValueError):
                    lengths[name] = lengths.get(name) or vector_length(row[name], name)  # type: ignore[index]
        return self.with_lengths(lengths) if any(lengths.values()) else self

    def read(self, row: Row | None, cells: Floats) -> Floats:
        if isinstance(self.problem.context, int) and row is not None and not isinstance(row, Mapping):
            row = {CONTEXT_ARRAY: row}
        self.row.read({} if row is None else row, cells)  # type: ignore[arg-type]
        return cells

    def statements(self) -> dict[str, AccountStatement]:
        policy.reprice(self.state.policy, self.state.ledger)
        return statements(self.state.ledger, accounts_of(self.problem), self.state.policy.prices)

    @property
    def ledger(self) -> Ledger:
        return self.state.ledger

    @property
    def waiting(self) -> int:
        return int(self.state.pending.chain[0].count)

    def latest_time(self) -> float:
        return float(self.ledger.clock[0].time)

    def is_behind(self, now: float | None) -> bool:
        if now is None:
            return False
        now = max(now, self.latest_time())
        return periods.is_due(self.ledger, now) or pending.overdue_slot(self.state.pending, now) != NO_SLOT

    def catch_up(self, now: float | None) -> None:
        if now is not None:
            periods.open_periods(self.ledger, accounts_of(self.problem), now)
            if pending.overdue_slot(self.state.pending, self.latest_time()) != NO_SLOT:
                self.calls().expire()

    def rewind(self, time: float) -> None:
        rewinding.rewind(self.ledger, accounts_of(self.problem), time)
        times = column(self.state.pending.slots, "time")
        np.minimum(times, time, out=times, where=column(self.state.pending.slots, "ticket") > 0)
        resume_at(self.state.traffic, self.ledger, self.state.job.account_of)

    def price_history(self) -> Saved:
        return history_of(self.state.policy, "account")

    def forget_slip(self, account: int, ordinary_size: float) -> None:
        job = self.state.job
        c = int(np.flatnonzero((job.account_of == account).any(axis=1))[0])
        if job.late[c]:
            policy.forget_usage(
                self.state.policy, self._new_policy(job, self.capacity.levels)[0], c, ordinary_size
            )

    def after_undoing(self) -> None:
        tickets = column(self.state.pending.slots, "ticket")
        tickets[tickets >> pending.TAG_BITS > self.rounds] = 0
        pending.relink(self.state.pending)
