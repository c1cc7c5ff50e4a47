"""The allocator that a program calls, one round at a time."""

import logging
import math
import os
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from time import time as wall_clock
from typing import Any, Literal, Self

import numpy as np

from tightrope.allocate.building import new_policy
from tightrope.allocate.callables import Callables
from tightrope.allocate.changes import changed
from tightrope.allocate.explanation import bound_margins, explanation
from tightrope.allocate.policies.vqb import starvation
from tightrope.allocate.saving import snapshot
from tightrope.allocate.step.ahead import read_given
from tightrope.allocate.step.engine import (
    NEEDS_PERIOD,
    NO_ROOM,
    PLAYED,
    Engine,
    OpenDecision,
    foresee,
    foresee_ahead,
)
from tightrope.allocate.step.model import Model
from tightrope.errors import InputError, NotPendingError, needing_extra, shown
from tightrope.jit.kernels import is_compiled
from tightrope.jit.state import Floats
from tightrope.ledger.calendar import Time, seconds
from tightrope.persistence.format import Snapshot
from tightrope.problem import Constraint, Cost, Problem
from tightrope.problem.allocate import in_arrays
from tightrope.problem.derived import items_of
from tightrope.problem.domains import Variables
from tightrope.problem.statement import as_problem
from tightrope.runtime.control import opened
from tightrope.runtime.live import LivePolicy
from tightrope.types import AllocationDecision as Decision

_log = logging.getLogger("tightrope")
_FIRST_CHECK = 256


def _new_engine(problem: Problem) -> Engine:
    if not isinstance(problem, Problem) or problem.kind != "allocate":
        raise InputError(f'an Allocator needs a Problem of kind = "allocate", not {shown(problem)}')
    model = Model(problem)
    return Engine(model, new_policy(model))


class Allocator(LivePolicy[Engine]):
    """Picks a vector each round, at the least cost, inside limits that hold over time.

    The arguments are the keys of a problem file. An allocator may be shared between threads.

    Parameters
    ----------
    variables
        Each variable's `(min, max)` by name, or a table with `min`, `max` and `whole`;
        or a `Box`, `Simplex`, `Ball` or `Product`.
    cost
        What a round costs; nothing, if not given.
    constraints
        `AtMost`, `AtLeast` or `Exactly`, by name.
    known
        Whether a round's row is seen "after" deciding (the default) or "before".
    horizon
        The number of rounds, if it is known. The policy aims to settle the accounts by then.
    policy
        A name, or a table with `name` and settings. "auto" if not given.
    **keys
        Any other key of a problem file, such as `ahead`.

    Examples
    --------
    >>> import tightrope as tr
    >>> planner = tr.Allocator(
    ...     variables={"east": (0, 10), "west": (0, 10)},
    ...     cost=tr.Cost(linear="price_{variable}"),
    ...     constraints={"demand": tr.AtLeast("demand", usage=1)},
    ... )
    >>> decision = planner.decide()
    >>> decision.allocation
    {'east': 0.0, 'west': 0.0}
    >>> planner.learn(decision.id, {"price_east": 31, "price_west": 48, "demand": 12})
    >>> planner.accounts["demand"].balance
    -12.0
    """

    _inherited: OpenDecision | None = None
    """The decision that was open at a fork. Its id still ends the round, but is not given out again."""

    def __init__(
        self,
        variables: Mapping[str, Any] | Variables | None = None,
        *,
        cost: Cost | Mapping[str, Any] | None = None,
        constraints: Mapping[str, Constraint | Mapping[str, Any]] | None = None,
        known: Literal["after", "before"] | None = None,
        horizon: int | None = None,
        policy: str | type | Mapping[str, Any] | None = None,
        **keys: Any,
    ) -> None:
        keys |= {"variables": variables, "cost": cost, "constraints": constraints, "known": known}
        self._open(_new_engine(Problem(**{"kind": "allocate", "horizon": horizon, "policy": policy, **keys})))

    @classmethod
    def from_problem(cls, problem: Problem | str | os.PathLike[str]) -> Self:
        """The allocator that a backtest of `problem` runs.

        Parameters
        ----------
        problem
            A `Problem`, or the path of a problem file. `[data]` is ignored.

        Examples
        --------
        >>> import tightrope as tr
        >>> tr.Allocator.from_problem(tr.Problem("allocate", variables={"x": (1, 2)})).decide().allocation
        {'x': 1.0}
        """
        return opened(cls, _new_engine(as_problem(problem)))

    @staticmethod
    def from_cvxpy(program: Any, over_time: Mapping[str, Any], **keys: Any) -> "Allocator":
        """An allocator for a parametrised CVXPY problem that would otherwise be re-solved each round.

        The manual's page "Coming from CVXPY" has an example.

        Parameters
        ----------
        program
            A `cvxpy.Problem`. Rows give its parameters by name, and an allocation has its variables by name.
        over_time
            By name, the constraints that need only hold over the run. The others hold in every round.
        **keys
            `known`, `horizon` and `policy`.
        """
        with needing_extra("cvxpy"):
            # Found by name, as a policy is: the bridge builds on this class.
            bridge = import_module("tightrope.integrations.cvxpy.allocator")
        allocator: Allocator = bridge.CvxpyAllocator(program, over_time, **keys)
        return allocator

    def _claim(self) -> None:
        super()._claim()
        self._id_prefix, self._issued = f"{self._issuer:016x}", 0
        self._next_check = _FIRST_CHECK

    def _after_fork(self) -> None:
        super()._after_fork()
        self._inherited = self._engine.open_decision

    def _adopt(self, engine: Engine) -> None:
        problem = engine.model.problem
        self._known_before = problem.known == "before"
        # Compile now, so that the first decision does not wait for it.
        self._choose_blind = None if self._known_before else engine.choose_blind
        self._play_row = engine.play_row
        self._model, self._engine = engine.model, engine
        self._names = None if in_arrays(problem) else items_of(problem)
        self._cells = np.full(engine.model.row.width, math.nan)
        self._has_ahead = True
        """May the engine hold values from an earlier call's `ahead`?"""
        self._callables = Callables(engine.model) if problem.functions else None
        self._interruptible = not is_compiled(engine.state)
        # A policy of the user's own must be asked only once, and has no prices that could be restored.
        self._watches = not problem.policy.own

    def _compile_all(self) -> None:
        """Compile what otherwise waits for its first use."""
        bound_margins(self._engine)

    def _changed(self, problem: Problem) -> Engine:
        return changed(self._engine, problem)

    def _snapshot(self, engine: Engine) -> Snapshot:
        return snapshot(engine)

    def decide(
        self,
        row: Mapping[str, Any] | None = None,
        *,
        time: Time | None = None,
        explain: bool = False,
        ahead: Mapping[str, Any] | None = None,
    ) -> Decision:
        """This round's allocation. Until `learn` ends the round, the same decision is returned again.

        Parameters
        ----------
        row
            With `known="before"`, the round's row; the round then ends at once. Otherwise, the
            columns that `forecast` names.
        time
            When the round is, in place of the clock, for calendar limits.
        explain
            Add the prices, each variable's marginal cost and priced usage, and any hard limit that acted.
        ahead
            By column, a list of its next values, known or forecast. They begin with the next round; with
            `known="after"`, with this one. They serve only this decision.

        Examples
        --------
        >>> import tightrope as tr
        >>> planner = tr.Allocator({"x": (0, 10)}, constraints={"demand": tr.AtLeast("demand", usage=1)})
        >>> planner.decide() == planner.decide()
        True
        """
        with self._lock:
            if self._checkpoint is not None or self._forked:
                self._get_ready()
            engine = self._engine
            now = None if time is None else seconds(time, engine.zone)
            if on_wall_clock := time is None and engine.on_calendar:
                now = wall_clock()
            if self._interruptible or engine.on_wall_clock is not on_wall_clock:
                return self._atomically(partial(self._decide, row, now, on_wall_clock, explain, ahead))
            return self._decide(row, now, on_wall_clock, explain, ahead)

    def _decide(
        self,
        row: Mapping[str, Any] | None,
        now: float | None,
        on_wall_clock: bool,
        explain: bool,
        ahead: Mapping[str, Any] | None,
    ) -> Decision:
        engine = self._engine
        takes_ahead = (ahead is not None or self._has_ahead) and engine.open_decision is None
        if takes_ahead:
            self._has_ahead = True
            engine.state.current.ahead.counts[:] = 0
            read_given(self._model, {} if ahead is None else ahead, engine.state.current.ahead)
        prices = engine.state.policy.prices.copy() if explain else None
        if self._choose_blind is None:
            self._play(row, now, 'with known = "before", decide')
            engine.on_wall_clock, self._has_ahead = on_wall_clock, ahead is not None
            return self._decision(self._new_id(), prices)
        if row is not None and not engine.problem.forecast:
            raise InputError(
                'decide takes no row, since known = "after": give it to learn, or set known = "before"'
            )
        if (decision := engine.open_decision) is None:
            if engine.problem.forecast or takes_ahead:
                self._foresee(row)
            self._choose_blind()
            self._has_ahead = ahead is not None
            engine.on_wall_clock, self._inherited = on_wall_clock, None
            engine.open(decision := OpenDecision(self._new_id(), now))
        elif decision is self._inherited:
            engine.open(decision := OpenDecision(self._new_id(), decision.time))
        return self._decision(decision.id, prices)

    def learn(self, id: str, row: Mapping[str, Any] | None = None) -> None:
        """End the round of the open decision, with the row that says what it cost and used.

        Parameters
        ----------
        id
            The open decision's id.
        row
            The round's columns by name.

        Examples
        --------
        >>> import tightrope as tr
        >>> planner = tr.Allocator({"x": (0, 10)}, constraints={"demand": tr.AtLeast("demand", usage=1)})
        >>> planner.learn(planner.decide().id, {"demand": 4})
        >>> planner.accounts["demand"].balance
        -4.0
        """
        with self._lock:
            if self._checkpoint is not None or self._forked:
                self._get_ready()
            if self._known_before:
                raise NotPendingError('there is nothing to learn with known = "before": decide ends a round')
            decision = self._engine.open_decision
            if (
                decision is None
                or not isinstance(id, str)
                or id not in (decision.id, (self._inherited or decision).id)
            ):
                if isinstance(id, Decision):
                    raise NotPendingError("learn takes a decision's id: give decision.id, not the decision")
                raise NotPendingError(f"decision {shown(id)} is unknown, or has already been learned from")
            if self._interruptible:
                self._atomically(partial(self._play, row, decision.time, "learn"))
            else:
                self._play(row, decision.time, "learn")

    def _play(self, row: Mapping[str, Any] | None, time: float | None, caller: str) -> None:
        time = -math.inf if time is None else time
        if row is None and self._model.outcome_row.width:
            raise InputError(f"{caller} needs the round's row")
        self._read_row({} if row is None else row)
        if (status := self._play_row(self._cells, time, self._watches)) != PLAYED:
            self._atomically(partial(self._play_with_help, status, time))

    def _play_with_help(self, status: int, time: float) -> None:
        """Do in Python whatever the step asks for first, and take it again."""
        watch = self._watches
        while status != PLAYED:
            if status >= 0:
                raise self._model.not_convex(status, self._cells[status])
            if status == NO_ROOM:
                self._model.check_bounds(self._cells[None])
            elif status == NEEDS_PERIOD:
                self._note_jump(time)
                self._engine.open_periods(time)
            else:
                self._note_outsized()
                watch = False
            status = self._play_row(self._cells, time, watch)

    def _read_row(self, row: Mapping[str, Any]) -> None:
        if self._callables is None:
            self._model.outcome_row.read(row, self._cells)
        else:
            self._callables.read(row, self._engine.allocation, self._cells)

    def _foresee(self, row: Mapping[str, Any] | None) -> None:
        model = self._model
        forecasts, first = np.full(model.forecast_row.width, math.nan), model.outcome_row.width
        if row is not None:
            model.forecast_row.read(row, forecasts)
        for allowed in model.cell_ranges:
            if (
                allowed.cell >= first
                and not np.isnan(value := forecasts[allowed.cell - first])
                and not allowed.least <= value <= allowed.most
            ):
                raise model.not_convex(allowed.cell, value)
        foresee_ahead(current := self._engine.state.current)
        foresee(current.ahead, self._engine.state.forecast_cells, forecasts, current.foreseen)

    def _new_id(self) -> str:
        self._issued += 1
        if self._issued == self._next_check:
            state = self._engine.state
            if warning := starvation(self._engine.problem, state.policy, state.current):
                _log.warning("%s", warning)
            self._next_check *= 0 if warning else 2
        return f"{self._id_prefix}-{self._issued}"

    def _decision(self, id: str, prices: Floats | None) -> Decision:
        allocation = self._engine.allocation
        reasons = None if prices is None else explanation(self._engine, prices)
        if self._names is None:
            return Decision(id, allocation.copy(), reasons)
        return Decision(id, dict(zip(self._names, allocation.tolist(), strict=True)), reasons)
