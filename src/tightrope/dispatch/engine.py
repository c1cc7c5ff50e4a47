"""A problem's state, and the few things that the compiled step must leave to Python."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from tightrope.dispatch import building, key_tables
from tightrope.dispatch.core import awaiting, pending, policy, step, sticky
from tightrope.dispatch.core.calls import Calls
from tightrope.dispatch.core.job import Job, new_job, reward_sign
from tightrope.dispatch.core.options import new_options
from tightrope.dispatch.core.pending import FEWEST_SLOTS, NO_SLOT, SPARE_SLOTS, Pending
from tightrope.dispatch.core.traffic import new_traffic, resume_at
from tightrope.dispatch.features.levels import MOST_LEVELS
from tightrope.dispatch.key_accounts import MOST_LISTED, KeyAccounts
from tightrope.dispatch.key_tables import KeyTable
from tightrope.dispatch.learners.forest import Room
from tightrope.errors import InputError
from tightrope.jit.state import Flags, Floats, Ints, carry_over, column, history_bytes
from tightrope.ledger import periods, rewinding
from tightrope.ledger.accounts import Ledger, new_ledger
from tightrope.ledger.dormant import Identity
from tightrope.ledger.keys import NO_KEY, new_keys, vacate
from tightrope.ledger.statements import statements
from tightrope.memory import available_memory, require_memory
from tightrope.persistence.parts import Saved, history_of
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import context_columns
from tightrope.reading.fields import Reader
from tightrope.rows.fields import RowFormat, vector_length
from tightrope.rows.keys import FIRST_SWEEP, MOST_KEYS, Directory
from tightrope.runtime import engine as runtime
from tightrope.types import AccountStatement

_log = logging.getLogger("tightrope")
_ALWAYS_FITS = 2**24
"""Bytes."""
_FOREST = "policy.learner.forest"
_COPIES = 3
"""A part grows only while memory has room for this many of it, since saving and undoing copy it."""


class Capacity(NamedTuple):
    """The sizes of the parts of a state that grow with use."""

    slots: int = FEWEST_SLOTS
    levels: int = 0
    vectors: tuple[int, ...] = ()
    """The length of each vector in the context; 0, or no entries, until one has been seen."""
    awaiting: int = FEWEST_SLOTS
    keys: Mapping[str, int] = {}
    """By column."""
    forest: Room = Room()


def _cell_names(job: Job) -> list[str]:
    """A name for each cell of the context, which it keeps when a vector before it gets its length."""
    edges = [0, *job.vectors, len(job.context)]
    return [
        f"{run}.{cell}" for run, (start, end) in enumerate(pairwise(edges)) for cell in range(end - start)
    ]


def reward_timeout(problem: Problem) -> float:
    """Unless it is stated, a settled decision waits a week, or as long as a `timeout` that is stated."""
    return float(problem.reward_timeout or problem.to_keys().get("timeout") or awaiting.DEFAULT_WAIT)


def _fits_in_memory(size: int) -> bool:
    return size <= _ALWAYS_FITS or _COPIES * size <= available_memory()


def _resized(old: Pending, arriving: int, most: int, may_expire: bool) -> Pending:
    count = int(old.chain[0].count)
    slots = max(
        min(2 * (count + arriving + SPARE_SLOTS), most + SPARE_SLOTS), count + SPARE_SLOTS, FEWEST_SLOTS
    )
    try:
        if may_expire and slots > len(old.slots) and not _fits_in_memory(slots * pending.slot_bytes(old)):
            raise MemoryError
        return pending.moved(old, slots, most)
    except MemoryError:
        if not may_expire or slots < len(old.slots):
            raise
    _log.warning(
        "memory has room for only %d waiting decisions, so the oldest now expire early; "
        "give feedback sooner, or lower timeout, reward_timeout or max_pending",
        len(old.slots) - SPARE_SLOTS,
    )
    return old._replace(most=len(old.slots) - SPARE_SLOTS)


class Engine(runtime.Engine):
    """`state` is replaced when it grows, so kernels must be bound again after `handle_status`."""

    state: step.State

    def __init__(self, problem: Problem, capacity: Capacity | None = None) -> None:
        if problem.kind != "dispatch":
            raise InputError(f'a Dispatcher needs a problem of kind "dispatch", not "{problem.kind}"')
        super().__init__(problem)
        self._calls: Calls | None = None
        self._reader: Reader | None = None
        self.dormant_keys: Mapping[Identity, KeyTable] = {}
        """Of the dormant accounts that had `by`."""
        self._lay_out(capacity or Capacity())
        periods.grant_stated(self.state.ledger, accounts_of(problem))

    def _new_policy(self, job: Job, capacity: Capacity) -> tuple[Any, float]:
        return building.build(self.problem, job, capacity.levels, capacity.forest)

    def _lay_out(self, capacity: Capacity) -> None:
        problem, row = self.problem, RowFormat()
        job = new_job(problem, row, capacity.vectors)
        model = f"a model of {len(problem.actions):,} actions and {len(job.context):,} numbers of context"
        remedy = "use fewer actions, or less context"
        try:
            policy_state, explore = self._new_policy(job, capacity)
        except MemoryError:
            raise InputError(f"{model} does not fit in this machine's memory; {remedy}") from None
        require_memory(history_bytes(policy_state), model, remedy)
        accounts, constraints = len(accounts_of(problem)), len(problem.constraints)
        default = problem.default_reward if problem.cost is None else problem.default_cost
        affinities = sticky.new_sticky(problem, row)
        ledger = new_ledger(accounts_of(problem), problem.horizon)
        self.row, self.capacity = row, capacity
        self.unsized = [field.column for field in row.fields if not field.width]
        """The vectors that no row has had yet."""
        self.state = step.State(
            ledger=ledger,
            pending=pending.new_pending(
                capacity.slots,
                len(job.context),
                accounts,
                constraints,
                problem.timeout,
                problem.max_pending,
                seats=len(job.key_cells),
            ),
            awaiting=awaiting.new_awaiting(capacity.awaiting, job, reward_timeout(problem)),
            keys=new_keys(ledger, accounts_of(problem), capacity.keys),
            sticky=affinities,
            folding=awaiting.new_folding(job),
            traffic=new_traffic(constraints),
            policy=policy_state,
            job=job,
            options=new_options(len(problem.actions), problem.may_decline, explore),
            cells=np.zeros(row.width),
            reported=np.full(constraints, math.nan),
            default_reward=math.nan if default is None else reward_sign(problem) * default,
            seed=problem.seed,
            awaits_rewards=problem.reward_timeout is not None,
            may_grow=True,
        )

    def calls(self) -> Calls:
        """The entry points for the present state, compiled if need be."""
        calls, reader = self._calls, self.reader()
        if not (
            calls and calls.state is self.state and calls.problem is self.problem and calls.reader is reader
        ):
            self._calls = calls = Calls(self.state, self.problem, reader)
        return calls

    def reader(self) -> Reader:
        if self._reader is None or not self._reader.is_for(self.row):
            self._reader = Reader(self.row)
        return self._reader

    def handle_status(self, status: int, time: float) -> None:
        """Do what `step.decide` asked for, so that it can be called again."""
        if status == step.NEEDS_PERIOD:
            periods.open_periods(
                self.ledger, accounts_of(self.problem), time, self.state.job.allowance.values[0]
            )
            if self.on_new_period:
                self.on_new_period(self)
        else:
            self.resize()

    def resize(self, may_expire: bool = True) -> None:
        """Replace the parts that need another size. The old ones are left as they were."""
        state, self.undo_plans = self.state, (None, {})  # They would keep the old parts in memory.
        if pending.needs_resizing(state.pending, 0):
            table = _resized(state.pending, 0, self.problem.max_pending, may_expire)
            self.state, self.capacity = (
                state._replace(pending=table),
                self.capacity._replace(slots=len(table.slots)),
            )
        if step.awaiting_needs_room(self.state):
            table = _resized(
                state.awaiting, (self.waiting + 1) * state.awaits_rewards, awaiting.MOST_AWAITING, may_expire
            )
            self.state, self.capacity = (
                self.state._replace(awaiting=table),
                self.capacity._replace(awaiting=len(table.slots)),
            )
        if any(
            len(each.names) > self.capacity.keys.get(name, 0) for name, each in self.row.directories.items()
        ):
            self._grow_keys()
        if step.model_needs_room(self.state):
            self._grow_model()

    def _grow_keys(self) -> None:
        old, capacities = self.state, dict(self.capacity.keys)
        for name, directory in self.row.directories.items():
            if len(directory.names) > capacities.get(name, 0):
                capacities[name] = min(len(directory.names) * 3 // 2 + 16, MOST_KEYS)
        for seat in range(len(old.keys.seats)):
            vacate(old.keys, old.ledger, seat)  # A replay may have passed over its last job.
        self._lay_out_keys(capacities)
        for seat in range(len(old.keys.seats)):
            lines = slice(old.keys.seats[seat].capacity)
            key_tables.copy_lines(
                key_tables.lines_of(old, seat), key_tables.lines_of(self.state, seat), lines, lines
            )

    def _lay_out_keys(self, capacities: Mapping[str, int]) -> None:
        keys = new_keys(self.ledger, accounts_of(self.problem), capacities)
        self.state, self.capacity = self.state._replace(keys=keys), self.capacity._replace(keys=capacities)

    def key_columns(self) -> list[str]:
        """By seat."""
        return [each.by for each in self.problem.constraints.values() if each.by is not None]

    def key_accounts(self) -> KeyAccounts:
        return KeyAccounts(self.problem, self.state, self.row.directories, self.calls())

    def keeping_keys(self, wanted: Callable[[int], Flags], sweep: bool = False) -> Self:
        """A copy with only the keys that are `wanted` by some seat on their column. This engine is left as it was."""
        columns, old, engine = self.key_columns(), self.state, copy(self)
        kept = {
            name: np.flatnonzero(
                np.any([wanted(seat) for seat, each in enumerate(columns) if each == name], axis=0)
            )
            for name in self.row.directories
        }
        engine.row = copy(self.row)
        engine.row.directories = {}
        for name, directory in self.row.directories.items():
            next_sweep = max(2 * len(kept[name]), FIRST_SWEEP) if sweep else directory.next_sweep
            engine.row.directories[name] = Directory(
                name, map(directory.names.__getitem__, kept[name].tolist()), next_sweep
            )
        engine._lay_out_keys({name: len(numbers) for name, numbers in kept.items()})  # noqa: SLF001
        numbers = old.pending.keys.copy()
        for seat, name in enumerate(columns):
            key_tables.copy_lines(
                key_tables.lines_of(old, seat),
                key_tables.lines_of(engine.state, seat),
                kept[name],
                slice(None),
            )
            numbers[:, seat] = key_tables.renumbered(
                numbers[:, seat], kept[name], old.keys.seats[seat].capacity
            )
        engine.state = engine.state._replace(pending=old.pending._replace(keys=numbers))
        return engine

    def without_idle_keys(self) -> Self:
        return self.keeping_keys(lambda seat: key_tables.worth_keeping(self.state, seat), sweep=True)

    def _grow_model(self) -> None:
        old, levels = self.state, self.capacity.levels
        if (room := policy.forest_room(old.policy)) is not None:
            capacity = self.capacity._replace(forest=room)
        else:
            levels = min(levels + max(16, levels // 2, 2 * old.job.categories), MOST_LEVELS)
            capacity = self.capacity._replace(levels=levels)
        try:
            new, _ = self._new_policy(old.job, capacity)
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
            self.state, self.capacity = old._replace(policy=new), capacity

    def go_on_from(self, old: "Engine", names: Mapping[str, tuple[Any, Any]]) -> None:
        """Take the history of another state with as many slots. `names` are as `carry_over` takes them."""
        # What awaits a reward is folded, so it has the same cells in every layout. Keys follow their constraint.
        apart: dict[str, Any] = {"awaiting": None, "keys": None}
        carry_over(old.state._replace(**apart), self.state._replace(**apart), names)
        carry_over(old.state.awaiting, self.state.awaiting)
        self.row.old_codes = old.row.old_codes
        self.row.directories = {
            name: old.row.directories.get(name, new) for name, new in self.row.directories.items()
        }
        seats = {name: seat for seat, name in enumerate(old.keyed_constraints())}
        for seat, name in enumerate(self.keyed_constraints()):
            if name in seats:
                source, target = (
                    key_tables.lines_of(old.state, seats[name]),
                    key_tables.lines_of(self.state, seat),
                )
                key_tables.copy_lines(source, target, slice(None), slice(None))
        pending.relink(self.state.pending)
        pending.relink(self.state.awaiting)

    def keyed_constraints(self) -> list[str]:
        """By seat."""
        return [name for name, each in self.problem.constraints.items() if each.by is not None]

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
        """This engine; or a copy that can read the rows, if they bring a column's first vector or keys are many."""
        if self.row.is_crowded():
            return self.without_idle_keys().fitting(rows)
        lengths: dict[str, int] = {}
        for row in rows if self.unsized else ():
            for name in self.unsized:
                # Reading the row will say what is wrong with it.
                with suppress(LookupError, TypeError, ValueError):
                    lengths[name] = lengths.get(name) or vector_length(row[name], name)  # type: ignore[index]
        return self.with_lengths(lengths) if any(lengths.values()) else self

    def unkeyed_statements(self) -> dict[str, AccountStatement]:
        state = self.state
        policy.reprice(state.policy, state.ledger)
        for position, c in enumerate(state.job.by_curve.tolist()):
            if not state.ledger.rules[k := state.job.account_of[c, 0]].keyed:
                state.policy.prices[k] = policy.price_by_curve(
                    state.policy, state.job, state.ledger, position
                )
        return statements(state.ledger, accounts_of(self.problem), state.policy.prices)

    def statements(self, most_keys: int | None = MOST_LISTED) -> dict[str, AccountStatement]:
        """With over `most_keys` keys, only those nearest their limits."""
        return self.unkeyed_statements() | (
            self.key_accounts().overview(most_keys)[0] if self.row.directories else {}
        )

    def at_stake(
        self,
        now: float | None,
        rows: Floats | None = None,
        tickets: Sequence[tuple[int, int]] = (),
        lines: Sequence[int] = (),
    ) -> runtime.Stake:
        """Also if these rows are decided, these decisions get feedback, and these lines of keys change."""
        state, table = self.state, np.zeros((0, self.row.width)) if rows is None else rows
        if now == math.inf:
            return {}
        time = -math.inf if now is None else max(now, self.latest_time())

        def touched(waiting: Pending, arriving: int) -> Ints:
            named = [pending.find_slot(waiting, *ticket) for ticket in tickets]
            ending = pending.expiring(waiting, time, arriving)
            return np.concatenate([named, ending]) if named else ending

        slots, keys = touched(state.pending, len(table)), [np.array(lines, np.int64)]
        for seat, each in enumerate(state.keys.seats):
            numbers = np.append(
                table[:, state.job.key_cells[seat]].astype(np.int64), state.pending.keys[slots, seat] - 1
            )
            keys.append(each.first + numbers[(numbers >= 0) & (numbers < each.capacity)])
        sets = np.zeros(0, np.int64)
        if state.sticky.cell != sticky.NONE:
            sets = np.nan_to_num(table[:, state.sticky.cell]).astype(np.int64) % sticky.SETS
        return {
            "pending": slots,
            "awaiting": touched(state.awaiting, len(slots) + len(table) * state.awaits_rewards),
            "keys": np.concatenate(keys),
            "sticky": sets,
        }

    def at_stake_in_batch(self, now: float, rows: Floats) -> runtime.Stake:
        """`at_stake` for decisions alone. They leave the forest, which is large, unless one that expires teaches it."""
        state, stake = self.state, dict(self.at_stake(now, rows))
        if math.isnan(state.default_reward):
            tables = ((state.pending, stake["pending"]), (state.awaiting, stake["awaiting"]))
            teaches = any(len(at) and column(table.slots, "rewarded")[at].any() for table, at in tables)
        else:
            outlasts = now - self.latest_time() > state.pending.timeout or len(rows) > state.pending.most
            teaches = outlasts or len(stake["pending"]) + len(stake["awaiting"]) > 0
        return stake if teaches else stake | {_FOREST: None}

    @property
    def ledger(self) -> Ledger:
        return self.state.ledger

    @property
    def waiting(self) -> int:
        return int(self.state.pending.chain[0].count)

    def latest_time(self) -> float:
        return float(column(self.ledger.clock, "time")[0])

    def is_behind(self, now: float | None) -> bool:
        if now is None:
            return False
        now = max(now, self.latest_time())
        return (
            periods.is_due(self.ledger, now)
            or periods.window_has_moved(self.ledger, now)
            or self._has_overdue(now)
        )

    def _has_overdue(self, now: float) -> bool:
        return any(
            pending.overdue_slot(table, now) != NO_SLOT for table in (self.state.pending, self.state.awaiting)
        )

    def catch_up(self, now: float | None) -> None:
        if now is not None:
            periods.open_periods(self.ledger, accounts_of(self.problem), now)
            if self._has_overdue(self.latest_time()):
                self.calls().expire()

    def rewind(self, time: float) -> None:
        rewinding.rewind(self.ledger, accounts_of(self.problem), time)
        key_tables.rewind_keys(self.state, accounts_of(self.problem))
        for table in (self.state.pending, self.state.awaiting):
            times = column(table.slots, "time")
            np.minimum(times, time, out=times, where=column(table.slots, "ticket") > 0)
        resume_at(self.state.traffic, self.ledger, self.state.job.account_of)

    def price_history(self) -> Saved:
        return history_of(self.state.policy, "account")

    def forget_slip(self, account: int, ordinary_size: float) -> None:
        job = self.state.job
        c = int(np.flatnonzero((job.account_of == account).any(axis=1))[0])
        if job.late[c]:
            policy.forget_usage(self.state.policy, self._new_policy(job, self.capacity)[0], c, ordinary_size)

    def after_undoing(self) -> None:
        pending.drop_added_since(self.state.pending)
        pending.drop_added_since(self.state.awaiting)
        column(self.state.keys.seats, "line")[:] = NO_KEY
