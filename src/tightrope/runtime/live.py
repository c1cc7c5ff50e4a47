"""The base of Dispatcher and Allocator.

Every call is whole or undone, whatever interrupts it. One compiled step cannot be interrupted, so a call that
needs no more takes no precaution. Any other runs in `_atomically`, behind a checkpoint.
"""

import logging
import math
import os
import secrets
import threading
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from time import time as wall_clock
from typing import Any, Generic, NoReturn, TypeVar

from tightrope.errors import InputError
from tightrope.ledger import changes
from tightrope.ledger.calendar import Time, seconds, spelled
from tightrope.ledger.sizes import OUTSIZED, flag_if_outsized
from tightrope.persistence.files import written_whole
from tightrope.persistence.format import Snapshot, encode
from tightrope.problem import Problem, checks
from tightrope.problem.derived import accounts_of
from tightrope.problem.values import PerItem
from tightrope.runtime import slips
from tightrope.runtime.checkpoint import AnyEngine, Checkpoint
from tightrope.runtime.engine import Stake
from tightrope.types import AccountStatement, Correction

_Result = TypeVar("_Result")

_log = logging.getLogger("tightrope")
_SUSPICIOUS_JUMP = 32 * 86_400
_NESTED = (
    "a policy cannot be changed in the middle of another of its calls, such as from a signal's handler; "
    "set a flag there, and make the change afterwards"
)
_FORKED = (
    "This tightrope policy was inherited through a fork. Its limits are now this process's own, so each worker "
    "can spend all of them, and it learns alone. To share limits between workers, run `tightrope serve` and "
    "call it through tr.Client."
)


class LivePolicy(ABC, Generic[AnyEngine]):
    """A policy that a program calls. It may be shared between threads."""

    _engine: AnyEngine

    def _open(self, engine: AnyEngine) -> None:
        self._checkpoint: Checkpoint[AnyEngine] | None = None
        self._forked = False
        self._claim()
        self._adopt(engine)
        _LIVE.add(self)

    def _claim(self) -> None:
        """Make the policy this process's own."""
        self._lock, self._saving = threading.RLock(), threading.RLock()
        self._issuer = secrets.randbits(48)
        """Tells apart the ids of policies that have the same history, after a restart or a fork."""

    @abstractmethod
    def _adopt(self, engine: AnyEngine) -> None:
        """Go on with this engine. Compile what a decision needs."""

    @abstractmethod
    def _compile_all(self) -> None:
        """Compile what otherwise waits for its first use."""

    @abstractmethod
    def _changed(self, problem: Problem) -> AnyEngine:
        """A new engine for `problem` that goes on from the present one, which is left as it was."""

    @abstractmethod
    def _snapshot(self, engine: AnyEngine) -> Snapshot: ...

    def _alarms(self) -> dict[str, float]:
        """By action that has got worse: the reward that it now falls short by."""
        return {}

    @property
    def problem(self) -> Problem:
        """The problem as it now stands, with the changes of `set_limit` and `configure`."""
        return self._read(lambda engine: engine.problem)

    @property
    def rounds(self) -> int:
        """How many rounds have ended. A dispatcher counts declined and cancelled jobs too."""
        return self._read(lambda engine: engine.rounds)

    @property
    def accounts(self) -> Mapping[str, AccountStatement]:
        """Every account, by name, as it stands. Reading changes nothing."""
        return self._read(lambda engine: engine.statements(), self._passing_time)

    @property
    def corrections(self) -> tuple[Correction, ...]:
        """Every correction and rewind that has been made, oldest first."""
        return self._read(lambda engine: tuple(engine.corrections))

    def correct(self, account: str, amount: float, *, reason: str, time: Time | None = None) -> None:
        """Add to an account's usage, or give some back, and record why.

        Parameters
        ----------
        account
            The account's name, as in `accounts`.
        amount
            What to add to its usage; negative for a refund.
        reason
            Kept in `corrections`.
        time
            When the mended usage was decided, so that it lands in that calendar period. By default it is
            now; for a caller who gives the times, the latest one given.

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(50, usage=2, per="day")})
        >>> _ = router.decide(time="2026-03-02T09:00")
        >>> router.correct("spend", -0.5, reason="billed twice")
        >>> router.accounts["spend"].used
        1.5
        """
        with self._lock_to_change():
            self._get_ready()
            self._correct(account, amount, reason, time)

    def _correct(self, account: str, amount: float, reason: str, time: Time | None) -> None:
        terms = accounts_of(self._engine.problem)
        correction = changes.checked_correction(terms, account, amount, reason, time)
        k = [each.name for each in terms].index(account)

        def enter() -> None:
            flag_if_outsized(self._engine.ledger, k, correction.amount)
            self._note_outsized()
            self._engine.corrections.append(changes.enter(self._engine.ledger, k, correction))

        self._by_hand(enter)

    def set_limit(self, name: str, allowance: PerItem | None) -> None:
        """Change an allowance.

        One per round changes from the next round. One per period or run changes for the open one too.

        Parameters
        ----------
        name
            A constraint, or one account of it such as "share[small]" or "team[search]". A key's own allowance
            overrides the constraint's, also before its first job; None takes the override away.
        allowance
            A number, or a column's name. A number in quotes is refused, unless the problem has such a column.

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(50, usage=2, per="day")})
        >>> router.set_limit("spend", 80)
        >>> router.accounts["spend"].balance
        80.0
        """
        with self._lock_to_change():
            self._get_ready()
            changes.check_is_no_quoted_number(allowance, self._engine.row.columns)
            self._set_limit(name, allowance)

    def _set_limit(self, name: str, allowance: Any) -> None:
        self._change_to(changes.with_limit(self._engine.problem, name, allowance))

    def configure(self, **keys: Any) -> None:
        """Replace whole keys of the problem, keeping the accounts, the open decisions and what was learned.

        The account of a constraint that is removed is kept until its period ends, in case it comes back.

        Parameters
        ----------
        **keys
            Keys of a problem file. None returns one to its default.

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["small", "large"])
        >>> router.configure(actions=["small", "medium", "large"], timeout=3600)
        >>> router.problem.actions
        ('small', 'medium', 'large')
        """
        with self._lock_to_change():
            self._get_ready()
            self._change_to(self._engine.problem.replace(**keys))

    def rewind(self, time: Time, *, reason: str) -> None:
        """Go back from a time that was wrongly given, or read from a wrong clock.

        The period that has `time` opens again with its spending. The allowances of later periods are withdrawn,
        and what was spent in them moves into it.

        Parameters
        ----------
        time
            The right time.
        reason
            Kept in `corrections`.

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(50, usage=2, per="day")})
        >>> _ = router.decide(time="2026-03-02T09:00"), router.decide(time="2027-03-02T09:01")
        >>> router.rewind("2026-03-02T09:02", reason="mistyped year")
        >>> router.accounts["spend"].balance
        46.0
        """

        def go_back() -> None:
            self._engine.corrections.append(Correction("", 0.0, why, moment, self._engine.latest_time()))
            self._engine.rewind(moment)

        with self._lock_to_change():
            self._get_ready()
            moment, why = seconds(time, self._engine.zone), checks.name("reason", reason)
            if moment > (latest := self._engine.latest_time()):
                seen = f"the latest is {spelled(latest)}" if latest > -math.inf else "it has seen none"
                raise InputError(
                    f"time is later than any that the policy has seen, so it cannot rewind: {seen}"
                )
            self._atomically(go_back, self._engine.at_stake(math.inf))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy, the ledger and the open decisions to one file, whole or not at all.

        Parameters
        ----------
        path
            The file, which `tr.load` opens.

        Examples
        --------
        >>> import tightrope as tr
        >>> tr.Dispatcher(["a", "b"]).save("router.state")
        >>> tr.load("router.state")
        <Dispatcher 'auto': 2 actions, 0 rounds>
        """
        with self._saving:
            content = self._encoded()
            with written_whole(path) as file:
                file.write(content)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a live policy cannot be pickled or copied, since each copy would have all of its limits. Use save() "
            "and tr.load for a copy; to share limits between processes, use `tightrope serve` and tr.Client"
        )

    def _encoded(self) -> bytes:
        with self._lock:
            self._recover()
            # A signal's handler may save in the middle of a call.
            engine = self._engine if self._checkpoint is None else self._checkpoint.as_it_was()
            return encode(self._snapshot(engine))

    def _change_to(self, problem: Problem) -> None:
        def change() -> None:
            changes.flag_outsized_allowances(self._engine.ledger, self._engine.problem, problem)
            self._note_outsized()
            self._adopt(self._changed(problem))

        with self._lock:
            self._recover()
            self._by_hand(change)

    def _by_hand(
        self, change: Callable[[], None], stake: Callable[[float | None], Stake] | None = None
    ) -> None:
        """A period that is over must first close under its own limit."""

        def in_order() -> None:
            self._engine.catch_up(now)
            self._minding_slips(change)

        now = self._passing_time()
        self._atomically(in_order, (stake or self._engine.at_stake)(now))

    def _passing_time(self) -> float | None:
        return wall_clock() if self._engine.on_wall_clock else None

    def _catch_up(self, now: float) -> None:
        with self._lock_to_change():
            self._get_ready()
            self._note_jump(now)
            self._atomically(partial(self._engine.catch_up, now), self._engine.at_stake(now))

    def _read(
        self, look: Callable[[AnyEngine], _Result], clock: Callable[[], float | None] = lambda: None
    ) -> _Result:
        """Look at the engine as it would be at the clock's time. One wrong reading must not pin the ledger."""
        with self._lock:
            self._recover()
            if self._checkpoint is not None or not self._engine.is_behind(now := clock()):
                return look(self._engine)

            def preview() -> _Result:
                self._engine.catch_up(now)
                return look(self._engine)

            return self._atomically(preview, self._engine.at_stake(now), keep=False)

    def _note_jump(self, now: float) -> None:
        if -math.inf < (latest := self._engine.latest_time()) < now - _SUSPICIOUS_JUMP:
            _log.warning(
                "time has jumped from %s to %s, and earlier times now count as that; if it is wrong, call rewind()",
                spelled(latest),
                spelled(now),
            )

    def _atomically(
        self, work: Callable[[], _Result], stake: Stake | None = None, keep: bool = True
    ) -> _Result:
        """Do `work`, which may change the lines at `stake`, or else undo it. Hold the lock."""
        if self._checkpoint is not None:
            return work()
        checkpoint = Checkpoint(self._engine, stake or {})
        try:
            self._checkpoint = checkpoint
            result = work()
            if keep:
                self._checkpoint = None
            return result
        finally:
            # Python hears no signal before this line. If one interrupts the undoing, the next call finishes it.
            checkpoint.abandoned = True
            self._recover()

    def _recover(self) -> None:
        if self._checkpoint is not None and self._checkpoint.abandoned:
            self._adopt(self._checkpoint.undone())
            self._checkpoint = None

    def _lock_to_change(self) -> AbstractContextManager[Any]:
        """The lock is re-entrant only so that a signal's handler can read."""
        if self._lock._is_owned():  # type: ignore[attr-defined]  # noqa: SLF001
            raise RuntimeError(_NESTED)
        return self._lock

    def _get_ready(self) -> None:
        """Before any change. The busy calls may skip this unless there is a checkpoint, or has been a fork."""
        self._recover()
        if self._checkpoint is not None:
            raise RuntimeError(_NESTED)
        if self._forked:
            warnings.warn(_FORKED, RuntimeWarning, stacklevel=3)
            self._forked = False

    def _after_fork(self) -> None:
        """The other threads are gone, with any call that they were in."""
        self._claim()
        self._forked = True
        if self._checkpoint is not None and self._checkpoint.thread != threading.get_ident():
            self._checkpoint.abandoned = True

    def _books(self) -> slips.Books:
        return slips.Books(self._engine.ledger, accounts_of(self._engine.problem))

    def _note_outsized(self) -> None:
        """Make a restore point for the accounts that the ledger has flagged."""
        engine = self._engine
        if engine.ledger.outsized.any():
            engine.restore_points = slips.with_new_point(
                engine.restore_points, self._books(), engine.price_history()
            )

    def _minding_slips(self, enter: Callable[[], _Result], least: float = OUTSIZED) -> _Result:
        """Make an entry between rounds. If it takes back a slip, restore the prices from before that."""
        before = slips.drifts(self._engine.restore_points, self._books())
        result, engine = enter(), self._engine
        if before:
            engine.restore_points, mended = slips.restore_if_taken_back(
                engine.restore_points, self._books(), before, engine.price_history(), least
            )
            for suspect in mended:
                engine.forget_slip(suspect.account, self._books().ordinary_size(suspect))
        else:
            engine.restore_points = slips.still_needed(engine.restore_points, self._books())
        return result


_LIVE: weakref.WeakSet[LivePolicy[Any]] = weakref.WeakSet()


def _after_fork() -> None:
    for policy in _LIVE:
        policy._after_fork()  # noqa: SLF001


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
