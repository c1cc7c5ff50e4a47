"""The allocator that a program calls, one round at a time."""

import math
import os
import secrets
import threading
from collections.abc import Mapping, Sequence
from time import time as wall_clock
from typing import Any, Literal, Self

import numpy as np

from tightrope.allocate.callables import Callables
from tightrope.allocate.changes import changed
from tightrope.allocate.decision import bound_margins, explanation
from tightrope.allocate.engine import NEEDS_PERIOD, Engine, OpenDecision, foresee
from tightrope.allocate.model import Model
from tightrope.allocate.policies import new_policy
from tightrope.allocate.saving import snapshot
from tightrope.compiled.arrays import Floats
from tightrope.errors import InputError, NotPendingError, needing_extra, shown
from tightrope.ledger import periods
from tightrope.ledger.calendar import Time, seconds
from tightrope.ledger.changes import checked_correction, enter, with_limit
from tightrope.problem import Constraint, Cost, Problem
from tightrope.problem.allocate import in_arrays
from tightrope.problem.domains import Variables
from tightrope.problem.statement import as_problem
from tightrope.problem.values import PerItem
from tightrope.state.files import written_whole
from tightrope.state.format import encode
from tightrope.types import AccountStatement, Correction
from tightrope.types import AllocationDecision as Decision


def _new_engine(problem: Problem) -> Engine:
    if not isinstance(problem, Problem) or problem.kind != "allocate":
        raise InputError(f'an Allocator needs a Problem of kind = "allocate", not {shown(problem)}')
    model = Model(problem)
    return Engine(model, new_policy(model))


class Allocator:
    """Picks a vector each round, at the least cost, inside limits that hold over time.

    The arguments are the keys of a problem file. An allocator may be shared between threads.

    Parameters
    ----------
    variables
        Each variable's `(min, max)` by name; or a `Box`, `Simplex`, `Ball` or `Product`.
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
        """The allocator that a backtest of `problem` runs. `[data]` is ignored."""
        return cls._from_engine(_new_engine(as_problem(problem)))

    @staticmethod
    def from_cvxpy(program: Any, over_time: Mapping[str, Any], **keys: Any) -> "Allocator":
        """An allocator for a parametrised CVXPY problem that would otherwise be re-solved each round.

        `over_time` names the constraints that need only hold over the run; the others hold in every round.
        Rows give the parameters by name, and an allocation has the variables by name. `keys` are `known`,
        `horizon` and `policy`.
        """
        with needing_extra("cvxpy"):
            from tightrope.allocate.from_cvxpy.allocator import CvxpyAllocator
        return CvxpyAllocator(program, over_time, **keys)

    @classmethod
    def _from_engine(cls, engine: Engine) -> Self:
        allocator = cls.__new__(cls)
        allocator._open(engine)
        return allocator

    def _open(self, engine: Engine) -> None:
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._id_prefix = secrets.token_hex(8)
        self._issued = 0
        self._adopt(engine)

    def _adopt(self, engine: Engine) -> None:
        problem = engine.model.problem
        self._known_before = problem.known == "before"
        # Compile now, so that the first decision does not wait for it.
        self._choose_blind = None if self._known_before else engine.choose_blind
        self._play_row = engine.play_row
        self._model, self._engine = engine.model, engine
        self._names = None if in_arrays(problem) else problem._items
        self._cells = np.full(engine.model.row.width, math.nan)
        self._callables = Callables(engine.model) if problem.functions else None
        self._zone = periods.local_zone(problem._accounts)

    def _compile_all(self) -> None:
        """Compile what otherwise waits for its first use."""
        bound_margins(self._engine)

    @property
    def problem(self) -> Problem:
        return self._model.problem

    @property
    def rounds(self) -> int:
        """How many rounds have ended."""
        with self._lock:
            return self._engine.rounds

    @property
    def accounts(self) -> dict[str, AccountStatement]:
        """Each account after the last round that ended."""
        with self._lock:
            self._catch_up()
            return self._engine.accounts()

    @property
    def corrections(self) -> tuple[Correction, ...]:
        """Every correction that has been made, oldest first."""
        with self._lock:
            return tuple(self._engine.corrections)

    def decide(
        self, row: Mapping[str, Any] | None = None, *, time: Time | None = None, explain: bool = False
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
        """
        with self._lock:
            engine, now = self._engine, None if time is None else seconds(time, self._zone)
            if time is None and engine.on_calendar:
                now = wall_clock()
            prices = engine.state.policy.prices.copy() if explain else None
            if self._choose_blind is None:
                self._play(row, now, 'with known = "before", decide')
                engine.on_wall_clock = time is None
                return self._decision(self._new_id(), prices)
            if row is not None and not self.problem.forecast:
                raise InputError(
                    'decide takes no row, since known = "after": give it to learn, or set known = "before"'
                )
            if engine.open_decision is None:
                if self.problem.forecast:
                    self._foresee(row)
                self._choose_blind()
                engine.open_decision, engine.on_wall_clock = OpenDecision(self._new_id(), now), time is None
            return self._decision(engine.open_decision.id, prices)

    def _restore(
        self, id: str, row: Mapping[str, Any] | None, allocation: Sequence[float], time: float | None
    ) -> None:
        """Book a recorded decision under its own id, whatever the policy would choose now."""
        engine = self._engine
        engine.state.recorded[:] = allocation
        self.decide(row, time=time)
        engine.state.recorded[:] = math.nan
        if engine.open_decision is not None:
            engine.allocation[:] = allocation
            engine.open_decision = OpenDecision(id, engine.open_decision.time)

    def learn(self, id: str, row: Mapping[str, Any] | None = None) -> None:
        """End the round of the open decision, with the row that says what it cost and used."""
        with self._lock:
            if self._known_before:
                raise NotPendingError('there is nothing to learn with known = "before": decide ends a round')
            decision = self._engine.open_decision
            if decision is None or not isinstance(id, str) or id != decision.id:
                raise NotPendingError(f"decision {shown(id)} is unknown, or has already been learned from")
            self._play(row, decision.time, "learn")
            self._engine.open_decision = None

    def correct(self, account: str, amount: float, *, reason: str, time: Time | None = None) -> None:
        """Add `amount` to an account's usage (negative to give some back), and record why.

        `time` is when the mended usage was decided, so that it lands in that calendar period. By default
        it is now; for a caller who gives the times, the latest one given.
        """
        with self._lock:
            engine, terms = self._engine, self.problem._accounts
            correction = checked_correction(terms, account, amount, reason, time)
            self._catch_up()
            engine.corrections.append(enter(engine.state.current.ledger, terms, correction))

    def set_limit(self, name: str, allowance: PerItem) -> None:
        """Change the allowance of a constraint, or of one account such as "cap[east]".

        An allowance per round changes from the next round to end. One per period or run changes for the
        open one too.
        """
        with self._lock:
            self._change_to(with_limit(self.problem, name, allowance))

    def configure(self, **keys: Any) -> None:
        """Replace keys of the problem, keeping the accounts, the open decision and what was learned."""
        with self._lock:
            self._change_to(self.problem.replace(**keys))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy, the ledger and the open decision to one file, whole or not at all."""
        with self._saving:
            content = self._encoded()
            with written_whole(path) as file:
                file.write(content)

    def _encoded(self) -> bytes:
        with self._lock:
            return encode(snapshot(self._engine))

    def _change_to(self, problem: Problem) -> None:
        # A period that is over must close under its own limit.
        self._catch_up()
        self._adopt(changed(self._engine, problem))

    def _is_behind(self, now: float) -> bool:
        """Would `_catch_up` open a period?"""
        engine = self._engine
        if engine.open_decision is not None:
            now = engine.open_decision.time or now
        return engine.on_calendar and periods.is_due(engine.state.current.ledger, now)

    def _catch_up(self, now: float | None = None) -> None:
        """Open the periods that have begun. An open decision holds the clock, since it belongs to its own."""
        engine = self._engine
        if engine.open_decision is not None:
            now = engine.open_decision.time
        elif now is None and engine.on_wall_clock:
            now = wall_clock()
        if engine.on_calendar and now is not None:
            periods.open_periods(engine.state.current.ledger, self.problem._accounts, now)

    def _play(self, row: Mapping[str, Any] | None, time: float | None, caller: str) -> None:
        time = -math.inf if time is None else time
        if row is None and self._model.outcome_row.width:
            raise InputError(f"{caller} needs the round's row")
        self._read({} if row is None else row)
        while (cell := self._play_row(self._cells, time)) == NEEDS_PERIOD:
            self._engine.open_periods(time)
        if cell >= 0:
            raise self._model.not_convex(cell, self._cells[cell])

    def _read(self, row: Mapping[str, Any]) -> None:
        if self._callables is None:
            self._model.outcome_row.read(row, self._cells)
        else:
            self._callables.read(row, self._engine.allocation, self._cells)

    def _foresee(self, row: Mapping[str, Any] | None) -> None:
        model = self._model
        forecasts, first = np.full(model.forecast_row.width, math.nan), model.outcome_row.width
        if row is not None:
            model.forecast_row.read(row, forecasts)
        for guard in model.guards:
            if (
                guard.cell >= first
                and not np.isnan(value := forecasts[guard.cell - first])
                and not guard.least <= value <= guard.most
            ):
                raise model.not_convex(guard.cell, value)
        foresee(self._engine.state, forecasts)

    def _new_id(self) -> str:
        self._issued += 1
        return f"{self._id_prefix}-{self._issued}"

    def _decision(self, id: str, prices: Floats | None) -> Decision:
        allocation = self._engine.allocation
        reasons = None if prices is None else explanation(self._engine, prices)
        if self._names is None:
            return Decision(id, allocation.copy(), reasons)
        return Decision(id, dict(zip(self._names, allocation.tolist(), strict=True)), reasons)
