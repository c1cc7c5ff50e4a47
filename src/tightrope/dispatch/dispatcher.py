"""The Dispatcher: one action per job, inside running limits."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from time import time as wall_clock
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tightrope.compiled.arrays import Floats
from tightrope.dispatch import changes, feedback, step
from tightrope.dispatch.calls import BAD_ROW, UNDECIDED, Calls
from tightrope.dispatch.decision import declining_limit, explanation
from tightrope.dispatch.engine import Engine
from tightrope.dispatch.feedback import Usage
from tightrope.dispatch.job import CONTEXT_ARRAY
from tightrope.dispatch.pending import NO_SLOT, overdue_slot
from tightrope.dispatch.saving import snapshot
from tightrope.errors import InputError
from tightrope.ledger import periods
from tightrope.ledger.calendar import Time, seconds
from tightrope.ledger.changes import checked_correction, enter, with_limit
from tightrope.problem import Constraint, Problem, checks
from tightrope.problem.checks import LARGEST_NUMBER
from tightrope.problem.statement import as_problem
from tightrope.problem.values import PerItem
from tightrope.state.files import written_whole
from tightrope.state.format import encode
from tightrope.types import AccountStatement, Correction, Decision

Row: TypeAlias = Mapping[str, Any] | NDArray[Any] | Sequence[float]

_log = logging.getLogger("tightrope")
_LEAST = -LARGEST_NUMBER
_ARRAY, _FLOAT = np.ndarray, np.dtype(np.float64)


class Dispatcher:
    """Picks one action per job, learns from feedback, and keeps inside its limits.

    The arguments are the keys of a problem file. It is safe to share between threads.

    >>> import tightrope as tr
    >>> router = tr.Dispatcher(
    ...     actions=["small", "large"],
    ...     context={"subject": "category", "words": "number"},
    ...     constraints={"spend": tr.AtMost(0.5, usage={"small": 0.1, "large": 2.0}, hard=True)},
    ... )
    >>> decision = router.decide({"subject": "law", "words": 120})
    >>> decision.action  # nothing has been saved up yet
    'small'
    >>> router.learn(decision.id, reward=1.0)
    >>> router.accounts["spend"].balance
    0.4
    """

    def __init__(
        self,
        actions: Sequence[str],
        *,
        context: Mapping[str, str] | int | None = None,
        constraints: Mapping[str, Constraint | Mapping[str, Any]] | None = None,
        action_context: Mapping[str, PerItem] | None = None,
        may_decline: bool = False,
        policy: str | type | Mapping[str, Any] = "auto",
        horizon: int | None = None,
        seed: int = 0,
        **other_keys: Any,
    ) -> None:
        problem = Problem(
            other_keys.pop("kind", "dispatch"),
            actions=actions,
            context=context,
            constraints=constraints,
            action_context=action_context,
            may_decline=may_decline,
            policy=policy,
            horizon=horizon,
            seed=seed,
            **other_keys,
        )
        self._open(Engine(problem))

    @classmethod
    def from_problem(cls, problem: Problem | str | os.PathLike[str]) -> Self:
        """The live policy for a problem or its file, such as one that was backtested."""
        return cls._from_engine(Engine(as_problem(problem)))

    @classmethod
    def _from_engine(cls, engine: Engine) -> Self:
        dispatcher = cls.__new__(cls)
        dispatcher._open(engine)
        return dispatcher

    def _open(self, engine: Engine) -> None:
        self._lock, self._saving = threading.RLock(), threading.Lock()
        self._adopt(engine)

    def _adopt(self, engine: Engine) -> None:
        problem, self._calls, self._engine = engine.problem, Calls(engine.state), engine
        # What the two busy calls need, ready to hand.
        self._choices = (*problem.actions, None)
        self._issuer = engine.state.issuer
        self._id_prefix = feedback.id_prefix(self._issuer)
        self._maximising = problem.cost is None
        self._array_type = _FLOAT if problem.context == engine.row.width else None
        self._latest_id: object = self
        self._latest_ticket = 0

    def _compile_all(self) -> None:
        """Compile what otherwise waits for its first use."""
        _ = self._calls.cancel, self._calls.expire

    @property
    def problem(self) -> Problem:
        return self._engine.problem

    @property
    def accounts(self) -> dict[str, AccountStatement]:
        """Every account, by name, as it stands."""
        with self._lock:
            self._catch_up(None)
            return self._engine.statements()

    @property
    def rounds(self) -> int:
        """How many decisions have been made, declined and cancelled ones too."""
        with self._lock:
            return int(self._engine.state.ledger.clock[0].rounds)

    @property
    def pending(self) -> int:
        """How many decisions are waiting for feedback."""
        with self._lock:
            self._catch_up(None)
            return int(self._engine.state.pending.chain[0].count)

    @property
    def corrections(self) -> tuple[Correction, ...]:
        """Every correction that has been made, oldest first."""
        with self._lock:
            return tuple(self._engine.corrections)

    def decide(self, row: Row | None = None, *, time: Time | None = None, explain: bool = False) -> Decision:
        """Choose an action for one job, and pay or hold its usage in the same step.

        Parameters
        ----------
        row
            The job's columns by name; or its numbers, if `context` is a length.
        time
            When the job came, in place of the clock.
        explain
            Add each action's estimate, bonus, priced usage and probability to the decision.
        """
        # Here and in `learn`, a `with` statement would be a twentieth of the round.
        self._lock.acquire()
        try:
            now = wall_clock() if time is None else seconds(time, self._engine.zone)
            if type(row) is not _ARRAY or row.dtype is not self._array_type or row.ndim != 1:
                row = self._cells_of(row)
            return self._decide(row, now, time is None, explain, UNDECIDED, 0)
        finally:
            self._lock.release()

    def _cells_of(self, row: Row | None) -> Floats:
        engine = self._engine.fitting([row]) if self._engine.unsized else self._engine
        cells = self._read(engine, row, engine.state.cells)
        if engine is not self._engine:
            self._adopt(engine)
        return cells

    def _read(self, engine: Engine, row: Row | None, cells: Floats) -> Floats:
        if isinstance(self.problem.context, int) and row is not None and not isinstance(row, Mapping):
            row = {CONTEXT_ARRAY: row}
        engine.row.read({} if row is None else row, cells)  # type: ignore[arg-type]
        return cells

    def _decide(
        self,
        cells: Floats,
        now: float,
        on_wall_clock: bool,
        explain: bool,
        recorded: int = UNDECIDED,
        issuer: int = 0,
    ) -> Decision:
        ticket, option, probability = self._calls.decide(cells, now, explain, recorded, issuer)
        while ticket < 0:
            if ticket == BAD_ROW:
                self._read(self._engine, cells, self._engine.state.cells)  # Raises, with the cause.
            self._engine.attend(ticket, now)
            if ticket == step.NEEDS_ROOM:
                self._calls = Calls(self._engine.state)
            ticket, option, probability = self._calls.decide(cells, now, explain, recorded, issuer)
        self._engine.on_wall_clock = on_wall_clock
        self._latest_id = id = f"{self._id_prefix}{ticket}"
        self._latest_ticket = ticket
        action = self._choices[option]
        if action is not None and not explain:
            return Decision(id, action, probability)
        reasons = explanation(self._engine) if explain else None
        return Decision(id, action, probability, declining_limit(self._engine), reasons)

    def _restore(self, id: str, row: Row, action: str | None, time: float) -> None:
        """Book a recorded decision under its own id, whatever the policy would choose now."""
        ticket, issuer = feedback.parse_id(id)
        self._decide(self._cells_of(row), time, False, False, self._choices.index(action), issuer)
        self._latest_id = self
        if self._latest_ticket != ticket:
            raise InputError(f"decision {id} does not follow from the ones before it")

    def decide_many(
        self, rows: Iterable[Row], *, time: Time | Sequence[Time] | None = None, explain: bool = False
    ) -> list[Decision]:
        """Decide several jobs in order, with no other thread's in between. If one row is bad, none is decided.

        `rows` may be a Polars, pandas or Arrow frame. `time` is one for all, or one for each.
        """
        return list(self._decide_in_turn(feedback.as_rows(rows), time, explain))

    def _decide_in_turn(
        self, batch: Sequence[Row], time: Time | Sequence[Time] | None, explain: bool
    ) -> Iterator[Decision]:
        one_time = isinstance(time, str) or not isinstance(time, Iterable)
        times = [time] * len(batch) if one_time else feedback.as_list("time", time, len(batch))
        with self._lock:
            engine = self._engine.fitting(batch)
            table, moments = np.zeros((len(batch), engine.row.width)), []
            for position, (row, moment) in enumerate(zip(batch, times, strict=True)):
                try:
                    self._read(engine, row, table[position])
                    moments.append(wall_clock() if time is None else seconds(moment, self._engine.zone))  # type: ignore[arg-type]
                except InputError as error:
                    raise InputError(f"row {position} of the batch: {error}") from None
            if engine is not self._engine:
                self._adopt(engine)
            for cells, now in zip(table, moments, strict=True):
                yield self._decide(cells, now, time is None, explain)

    def learn(
        self,
        id: str,
        reward: float | None = None,
        *,
        cost: float | None = None,
        usage: Usage | None = None,
        final: bool = True,
    ) -> None:
        """Give a decision its feedback, at any later time and in any order. A declined one needs none.

        Parameters
        ----------
        id
            The decision's id.
        reward, cost
            Whichever the problem has. Parts add up.
        usage
            Late usage, by constraint. Each settles its hold, once.
        final
            End the decision: learn the total reward, and charge any hold still open in full.
        """
        if not (
            type(reward) is float and cost is None and self._maximising and _LEAST <= reward <= LARGEST_NUMBER
        ):
            reward = feedback.signed_reward(self.problem, reward, cost)
        if final is not True:
            final = checks.flag("final", final)
        self._lock.acquire()
        try:
            if id is self._latest_id:
                ticket, issuer = self._latest_ticket, self._issuer
            else:
                ticket, issuer = feedback.parse_id(id)
            if usage is not None:
                self._engine.state.reported[:] = feedback.reported_usage(self.problem, usage)
            status = self._calls.learn(ticket, issuer, reward, final)
            if not status or feedback.is_moot(id, usage):
                return
            if status != step.FLAGGED:
                raise feedback.refusal(self._engine, status, id, usage)
        finally:
            self._lock.release()
        _log.warning("decision %s used more than its hold, and was charged in full: %r", id, usage)

    def learn_many(
        self,
        ids: Sequence[str],
        reward: Iterable[float | None] | None = None,
        *,
        cost: Iterable[float | None] | None = None,
        usage: Mapping[str, Iterable[float | None]] | None = None,
        final: bool = True,
    ) -> None:
        """`learn`, with one value per id in place of each number. If one entry is bad, none is taken."""
        self._learn_together(feedback.by_decision(ids, reward, cost, usage), checks.flag("final", final))

    def _learn_together(self, batch: Sequence[feedback.Feedback], final: bool) -> None:
        with self._lock:
            feedback.check_batch(self._engine, batch, final)
            for entry in batch:
                self.learn(entry.id, entry.reward, cost=entry.cost, usage=entry.usage, final=final)

    def cancel(self, id: str) -> None:
        """Undo a pending decision that was not carried out: its usage is given back, and nothing is learned."""
        with self._lock:
            status = self._calls.cancel(*feedback.parse_id(id))
            if status != step.DONE and not feedback.is_moot(id, None):
                raise feedback.refusal(self._engine, status, id, None)

    def advance(self, time: Time | None = None) -> None:
        """Let time pass without a job: open the periods that have begun, and expire what is overdue.

        Only a caller who gives `decide` its own times needs this. On the clock it happens by itself.
        """
        with self._lock:
            self._catch_up(wall_clock() if time is None else seconds(time, self._engine.zone))

    def _is_behind(self, now: float) -> bool:
        """Would `advance` open a period, or expire a decision?"""
        state = self._engine.state
        return periods.is_due(state.ledger, now) or overdue_slot(state.pending, now) != NO_SLOT

    def _catch_up(self, now: float | None) -> None:
        engine = self._engine
        if now is None and not engine.on_wall_clock:
            return
        state = engine.state
        periods.open_periods(state.ledger, engine.problem._accounts, wall_clock() if now is None else now)
        if overdue_slot(state.pending, state.ledger.clock[0].time) != NO_SLOT:
            self._calls.expire()

    def correct(self, account: str, amount: float, *, reason: str, time: Time | None = None) -> None:
        """Add `amount` to an account's usage (negative to give some back), and record why.

        `time` is when the mended usage was decided, so that it lands in that calendar period. By default
        it is now; for a caller who gives the times, the latest one given.
        """
        with self._lock:
            engine, terms = self._engine, self.problem._accounts
            correction = checked_correction(terms, account, amount, reason, time)
            self._catch_up(None)
            engine.corrections.append(enter(engine.state.ledger, terms, correction))

    def set_limit(self, name: str, allowance: PerItem) -> None:
        """Change the allowance of a constraint, or of one account such as "share[small]".

        An allowance per round changes from the next round. One per period or run changes for the open one too.
        """
        with self._lock:
            self._change_to(with_limit(self.problem, name, allowance))

    def configure(self, **keys: Any) -> None:
        """Replace keys of the problem, keeping the accounts, the pending decisions and what was learned."""
        with self._lock:
            self._change_to(self.problem.replace(**keys))

    def _change_to(self, problem: Problem) -> None:
        # A period that is over must close under its own limit.
        self._catch_up(None)
        self._adopt(changes.changed(self._engine, problem))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, the ledger and the pending decisions to one file, whole or not at all."""
        with self._saving:
            content = self._encoded()
            with written_whole(path) as file:
                file.write(content)

    def _encoded(self) -> bytes:
        with self._lock:
            return encode(snapshot(self._engine))

    def __repr__(self) -> str:
        problem = self.problem
        return f"<Dispatcher {problem.policy.name!r}: {len(problem.actions)} actions, {self.rounds:,} rounds>"
