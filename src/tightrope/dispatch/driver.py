"""How a Dispatcher drives the compiled step, and does for it what only Python can."""

import logging
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import replace

from tightrope.dispatch import feedback
from tightrope.dispatch.core import step
from tightrope.dispatch.core.deciding import UNDECIDED
from tightrope.dispatch.core.learning import HAS_NEWS, UNWATCHED, WATCHED
from tightrope.dispatch.core.live import CLOSED, GIVEN_TIMES, ISSUER, MODE, OUTSIZED, UNREAD, WALL_CLOCK
from tightrope.dispatch.engine import Engine
from tightrope.dispatch.explanation import explanation
from tightrope.errors import InputError
from tightrope.jit.state import Floats
from tightrope.ledger.calendar import seconds
from tightrope.ledger.sizes import WILD
from tightrope.rows.arguments import Feedback, FeedbackLists, parse_id
from tightrope.runtime.live import LivePolicy
from tightrope.types import Decision

IN_BATCH = "row {} of the batch: "
_log = logging.getLogger("tightrope")
_NOT_TRIED = -9
_ROWS_PER_CALL = 4096
"""Between calls, Python hears Ctrl-C and lets other threads run."""
_OVERRUN = "decision %s used more than its hold, and was charged in full: %r"
_Recorded: TypeAlias = tuple[int, int, int]
"""A past decision's issuer, option and tag."""


class Driver(LivePolicy[Engine]):
    """Its methods need the lock to be held, unless they say otherwise."""

    _shortcut = np.zeros(1, np.int64).data

    def _claim(self) -> None:
        self._shortcut[MODE] = CLOSED
        super()._claim()

    def _recover(self) -> None:
        """Every call that takes the lock begins with this."""
        self._shortcut[MODE] = CLOSED
        super()._recover()

    def _open_shortcut(self) -> None:
        """The last thing that a call does before it gives up the lock."""
        if self._is_compiled:
            self._shortcut[ISSUER] = self._issuer
            self._shortcut[MODE] = WALL_CLOCK if self._engine.on_wall_clock else GIVEN_TIMES

    def _adopt(self, engine: Engine) -> None:
        # What the two busy calls need, ready to hand. Only a checkpointed call changes the problem.
        calls = engine.calls()
        self._choices, self._is_compiled = (*engine.problem.actions, None), not calls.interruptible
        self._shortcut[MODE] = CLOSED
        self._decide_step, self._learn_step = calls.decide, calls.learn
        self._calls, self._engine, self._shortcut = calls, engine, calls.shortcut

    def _compile_all(self) -> None:
        self._calls.compile_all()

    def _in_seconds(self, times: Sequence[Any], label: str) -> list[float]:
        moments: list[float] = []
        try:
            moments.extend(seconds(time, self._engine.zone) for time in times)
        except InputError as error:
            raise InputError(f"{label.format(len(moments))}{error}") from None
        return moments

    def _read_batch(self, batch: Sequence[Any], label: str = IN_BATCH) -> tuple[Engine, Floats]:
        """An engine that fits the rows, and their cells."""
        engine = self._engine.fitting(batch)
        return engine, engine.reader().read(batch, label)

    def _decide_row(
        self, row: Any, now: float, on_wall_clock: bool, explain: bool, recorded: _Recorded | None = None
    ) -> Decision:
        engine = self._engine
        if engine.unsized or (engine.row.directories and engine.row.is_crowded()):
            return self._decide_batch([row], np.array([now]), on_wall_clock, explain, "", recorded)[0]
        return self._decide(self._calls.reader.read_one(row), now, on_wall_clock, explain, recorded)

    def _decide_batch(
        self,
        batch: Sequence[Any],
        times: Floats,
        on_wall_clock: bool,
        explain: bool,
        label: str = IN_BATCH,
        recorded: _Recorded | None = None,
    ) -> list[Decision]:
        engine, table = self._read_batch(batch, label)
        if len(table) == 1 and engine is self._engine:
            return [self._decide(table[0], times.item(), on_wall_clock, explain, recorded)]
        if not len(table):
            return []

        def in_order() -> list[Decision]:
            self._adopt(engine)
            if self._is_compiled and len(table) > 1 and not explain:
                return self._decide_all(table, times, on_wall_clock)
            jobs = zip(table, times.tolist(), strict=True)
            return [self._decide(cells, now, on_wall_clock, explain, recorded) for cells, now in jobs]

        if engine.state.ledger is self._engine.state.ledger:
            # It only lacks idle keys, and shares the rest, which the checkpoint must cover.
            self._adopt(engine)
        rows = table if engine is self._engine else np.zeros((len(table), self._engine.row.width))
        return self._atomically(in_order, self._engine.at_stake_in_batch(float(times.max()), rows))

    def _decide_all(self, table: Floats, times: Floats, on_wall_clock: bool) -> list[Decision]:
        decisions: list[Decision] = []
        while (done := len(decisions)) < len(table):
            if self._calls.decide_all(table[: done + _ROWS_PER_CALL], times, self._issuer, decisions):
                at = len(decisions)
                decisions.append(self._decide(table[at], times.item(at), on_wall_clock, False))
        self._engine.on_wall_clock = on_wall_clock
        return decisions

    def _decide(
        self, cells: Floats, now: float, on_wall_clock: bool, explain: bool, recorded: _Recorded | None = None
    ) -> Decision:
        """Take the step, and do in Python whatever it asks for first."""
        issuer, option, tag = recorded or (self._issuer, UNDECIDED, step.ADMITTED)
        # A policy of the user's own must be asked only once, and has no prices that could be restored.
        watch, is_safe = not self._engine.problem.policy.own, self._checkpoint is not None
        while True:
            status = _NOT_TRIED
            if is_safe or (self._engine.on_wall_clock is on_wall_clock and self._is_compiled):
                answer = self._decide_step(cells, None, now, [issuer, bool(explain), watch, option, tag])
                if isinstance(answer, Decision):
                    self._engine.on_wall_clock = on_wall_clock
                    return replace(answer, explanation=explanation(self._engine)) if explain else answer
                status = answer
            if status == step.NEEDS_ROOM:
                # It changes no history, and so needs no checkpoint. A replay must not expire what once stayed.
                self._resize(may_expire=recorded is None)
            elif not is_safe:
                again = partial(self._decide, cells, now, on_wall_clock, explain, recorded)
                return self._atomically(again, self._engine.at_stake(now, cells[None]))
            elif status == OUTSIZED:
                self._note_outsized()
                watch = False
            else:
                self._note_jump(now)
                self._engine.handle_status(status, now)

    def _resize(self, may_expire: bool = True) -> None:
        engine = copy(self._engine)
        engine.resize(may_expire)
        self._adopt(engine)

    def _finish_learning(self, status: int, given: Feedback, then: int) -> None:
        """After the shortcut has answered with this status. It takes the lock."""
        with self._lock_to_change():
            self._get_ready()
            if status > step.DONE:
                self._report(status, given)
            else:
                self._learn(given, then)
            self._open_shortcut()

    def _learn(self, given: Feedback, then: int) -> None:
        plain, status = given, self._learn_step(*given, then, WATCHED) if self._is_compiled else UNREAD
        if status == step.DONE:
            return None
        if status == UNREAD:
            plain = feedback.made_plain(self._engine.problem, given)
            take = partial(self._learn_step, *plain, then, WATCHED)
            status = take() if self._is_compiled else self._atomically(take, self._stake(plain))
        if status == step.NO_ROOM_TO_AWAIT or (
            status == OUTSIZED and step.awaiting_needs_room(self._calls.state)
        ):
            self._resize()
            return self._learn(given, then)
        if status == OUTSIZED:

            def settle() -> int:
                self._note_outsized()
                # A backtest restores no prices, so bills do only where no honest traffic would.
                return int(self._minding_slips(partial(self._learn_step, *plain, then, UNWATCHED), WILD))

            status = self._atomically(settle, self._stake(plain))
        return self._report(status, given)

    def _report(self, status: int, given: Feedback) -> None:
        if status == step.FLAGGED:
            _log.warning(_OVERRUN, given.id, given.usage)
        elif status == HAS_NEWS:
            feedback.log_news(self._engine)
        elif status != step.DONE and not feedback.is_moot(given.id, given.usage):
            # An id that is still unread is none that a policy gave.
            status = step.NOT_PENDING if status == UNREAD else status
            raise feedback.refusal(self._engine, status, given.id, given.usage)

    def _stake(self, *batch: Feedback) -> Any:
        return self._engine.at_stake(None, tickets=[parse_id(each.id) for each in batch])

    def _learn_if_plain(self, lists: FeedbackLists, final: bool) -> bool:
        """Take a whole batch in one compiled call, which needs no checkpoint; or else none of it."""
        if not self._is_compiled:
            return False
        statuses = np.zeros(len(lists.ids), np.int64)
        status = self._calls.learn_all(*lists, final, statuses)
        for at in (statuses == step.FLAGGED).nonzero()[0].tolist() if status != UNREAD else ():
            _log.warning(_OVERRUN, lists.ids[at], {name: each[at] for name, each in lists.usage.items()})
        if status == HAS_NEWS:
            feedback.log_news(self._engine)
        return status != UNREAD

    def _learn_together(self, batch: Sequence[Feedback], final: bool) -> None:
        def in_order() -> None:
            for entry in batch:
                self._learn(entry, final)

        feedback.check_batch(self._engine, batch, final)
        self._atomically(in_order, self._stake(*batch))
