"""A problem's state, and the few things that the compiled step must leave to Python."""

import math
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from tightrope.compiled.arrays import carry_over
from tightrope.dispatch import policies, policy, step
from tightrope.dispatch.job import Job, new_job, reward_sign
from tightrope.dispatch.levels import MOST_LEVELS
from tightrope.dispatch.options import new_options
from tightrope.dispatch.pending import needs_slots, new_pending
from tightrope.dispatch.traffic import new_traffic
from tightrope.errors import InputError
from tightrope.ledger import periods
from tightrope.ledger.accounts import new_ledger
from tightrope.ledger.statements import statements
from tightrope.problem import Problem
from tightrope.problem.dispatch import context_columns
from tightrope.problem.rows import RowFormat, vector_length
from tightrope.types import AccountStatement, Correction


class Room(NamedTuple):
    """The sizes of the parts of a state that grow with use."""

    slots: int = 16
    levels: int = 0
    vectors: tuple[int, ...] = ()
    """The length of each vector in the context; 0, or no entries, until one has been seen."""


def _cell_names(job: Job) -> list[str]:
    """A name for each cell of the context, which it keeps when a vector before it gets its length."""
    edges = [0, *job.vectors, len(job.context)]
    return [
        f"{run}.{cell}" for run, (start, end) in enumerate(pairwise(edges)) for cell in range(end - start)
    ]


class Engine:
    """`state` is replaced when it grows, so kernels must be bound again after `attend`."""

    def __init__(self, problem: Problem, room: Room | None = None) -> None:
        if problem.kind != "dispatch":
            raise InputError(f'a Dispatcher needs a problem of kind "dispatch", not "{problem.kind}"')
        self.problem = problem
        self.zone = periods.local_zone(problem._accounts)
        self.corrections: list[Correction] = []
        self.on_wall_clock = False
        """Did the latest decision take its time from the clock? Then time passes between decisions too."""
        self._issuer = secrets.randbits(48)
        self._lay_out(room or Room())
        periods.grant_stated(self.state.ledger, problem._accounts)

    def _lay_out(self, room: Room) -> None:
        problem, row = self.problem, RowFormat()
        job = new_job(problem, row, room.vectors)
        policy_state, explore = policies.build(problem, job, room.levels)
        accounts, constraints = len(problem._accounts), len(problem.constraints)
        default = problem.default_reward if problem.cost is None else problem.default_cost
        self.row, self.room = row, room
        self.unsized = [field.column for field in row.fields if not field.width]
        """The vectors that no row has had yet."""
        self.state = step.State(
            ledger=new_ledger(problem._accounts, problem.horizon),
            pending=new_pending(
                room.slots, len(job.context), accounts, constraints, problem.timeout, problem.max_pending
            ),
            traffic=new_traffic(constraints),
            policy=policy_state,
            job=job,
            options=new_options(len(problem.actions), problem.may_decline, explore),
            cells=np.zeros(row.width),
            reported=np.full(constraints, math.nan),
            default_reward=math.nan if default is None else reward_sign(problem) * default,
            seed=problem.seed,
            issuer=self._issuer,
        )

    def attend(self, status: int, time: float) -> None:
        """Do what `step.decide` asked for, so that it can be called again."""
        if status == step.NEEDS_PERIOD:
            ledger = self.state.ledger
            periods.open_periods(ledger, self.problem._accounts, time, self.state.job.allowance.values[0])
            return
        old, slots, levels = self.state, self.room.slots, self.room.levels
        if needs_slots(old.pending):
            slots = max(slots + 1, min(2 * slots, self.problem.max_pending + 2))
        if policy.needs_room(old.policy, old.job):
            levels = min(levels + max(16, levels // 2, 2 * old.job.categories), MOST_LEVELS)
        self._lay_out(self.room._replace(slots=slots, levels=levels))
        carry_over(old, self.state)

    def with_lengths(self, lengths: Mapping[str, int]) -> Self:
        """A copy that has cells for vectors of these lengths. This engine is left as it was."""
        columns = context_columns(self.problem, "vector")
        known = self.room.vectors or [0] * len(columns)
        vectors = tuple(old or lengths.get(column, 0) for column, old in zip(columns, known, strict=True))
        engine = copy(self)
        engine._lay_out(self.room._replace(vectors=vectors))
        old, new = _cell_names(self.state.job), _cell_names(engine.state.job)
        # To the decisions that are pending, a new vector was empty.
        engine.state.pending.context[:] = math.nan
        carry_over(self.state, engine.state, {"cell": (old, new)})
        return engine

    def fitting(self, rows: Iterable[object]) -> Self:
        """This engine; or, if the rows bring the first vector of a column, a copy that can read them."""
        lengths: dict[str, int] = {}
        for row in rows:
            for column in self.unsized:
                # Reading the row will say what is wrong with it.
                with suppress(LookupError, TypeError, ValueError):
                    lengths[column] = lengths.get(column) or vector_length(row[column], column)  # type: ignore[index]
        return self.with_lengths(lengths) if any(lengths.values()) else self

    def statements(self) -> dict[str, AccountStatement]:
        policy.reprice(self.state.policy, self.state.ledger)
        return statements(self.state.ledger, self.problem._accounts, self.state.policy.prices)
