"""The Dispatcher: one action per job, inside running limits."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from time import time as wall_clock
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from tightrope.dispatch import changes, feedback
from tightrope.dispatch.accounts import LiveAccounts
from tightrope.dispatch.core import step
from tightrope.dispatch.core.deciding import ENFORCED
from tightrope.dispatch.core.learning import SHORTCUT
from tightrope.dispatch.core.policy import alarms
from tightrope.dispatch.core.step import ADMITTED
from tightrope.dispatch.driver import IN_BATCH, Driver
from tightrope.dispatch.engine import Engine
from tightrope.dispatch.explanation import usage_by_constraint
from tightrope.dispatch.key_accounts import MOST_LISTED
from tightrope.dispatch.saving import snapshot
from tightrope.errors import InputError
from tightrope.ledger.calendar import Time, seconds
from tightrope.ledger.changes import checked_correction, enter
from tightrope.persistence.format import Snapshot
from tightrope.problem import Constraint, Problem, checks
from tightrope.problem.derived import accounts_of
from tightrope.problem.statement import as_problem
from tightrope.problem.values import PerItem
from tightrope.rows import arguments
from tightrope.rows.arguments import Feedback, Row, Usage, parse_id
from tightrope.runtime.control import opened
from tightrope.runtime.engine import Stake
from tightrope.types import AccountStatement, Decision


class Dispatcher(Driver):
    """Picks one action per job, learns from feedback, and keeps inside its limits.

    The arguments are the keys of a problem file. It is safe to share between threads.

    Parameters
    ----------
    actions
        The names to choose from.
    context
        The kind of each column that describes a job: "number", "category", "text" or "vector". Or a length,
        for rows that are arrays of numbers.
    constraints
        `AtMost`, `AtLeast` or `Exactly`, by name.
    action_context
        Numbers that describe each action, by name. All actions share one weight for each.
    may_decline
        Whether declining a job, which uses nothing, is an ordinary choice.
    policy
        A name, a table with `name` and settings, or a `DispatchPolicy` class of your own.
    horizon
        The number of jobs, if it is known. The policy aims to settle the accounts by then.
    seed
        Fixes the random draws.
    **other_keys
        Any other key of a problem file, such as `timeout`.

    Examples
    --------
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
        """The live policy for a problem or its file, such as one that was backtested.

        Parameters
        ----------
        problem
            A `Problem`, or the path of a problem file. `[data]` is ignored.

        Examples
        --------
        >>> import tightrope as tr
        >>> tr.Dispatcher.from_problem(tr.Problem("dispatch", actions=["a", "b"]))
        <Dispatcher 'auto': 2 actions, 0 rounds>
        """
        return opened(cls, Engine(as_problem(problem)))

    def _alarms(self) -> dict[str, float]:
        return self._read(
            lambda engine: {
                engine.problem.actions[a]: drop for a, drop in alarms(engine.state.policy).items()
            }
        )

    def _changed(self, problem: Problem) -> Engine:
        return changes.changed(self._engine, problem)

    def _snapshot(self, engine: Engine) -> Snapshot:
        return snapshot(engine)

    @property
    def accounts(self) -> Mapping[str, AccountStatement]:
        """Every account, by name, as it stands. Reading changes nothing.

        A key's account is `constraint[key]`. With over 1,000 keys, each is read only when it is asked for.
        """
        read = partial(self._read, clock=self._passing_time)
        if (
            self._engine.row.directories
            and self._read(lambda engine: engine.key_accounts().count()) > MOST_LISTED
        ):
            return LiveAccounts(read)
        return super().accounts

    @property
    def pending(self) -> int:
        """How many decisions are waiting for feedback, not counting those that are settled."""
        return self._read(lambda engine: engine.waiting, self._passing_time)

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

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(5, late=True, hold=2)})
        >>> router.decide().action, router.accounts["spend"].held
        ('a', 2.0)
        """
        now = wall_clock() if time is None else seconds(time, self._engine.zone)
        if not explain and type(answer := self._decide_step(row, time, now, None)) is Decision:
            return answer
        with self._lock_to_change():
            self._get_ready()
            decision = self._decide_row(row, now, time is None, explain)
            self._open_shortcut()
        return decision

    def decide_many(
        self, rows: Iterable[Row], *, time: Time | Sequence[Time] | None = None, explain: bool = False
    ) -> list[Decision]:
        """Decide several jobs in order, with no other thread's in between. If one row is bad, none is decided.

        Parameters
        ----------
        rows
            A list of rows, or a Polars, pandas or Arrow frame.
        time
            One for all, or one for each.
        explain
            As in `decide`.

        Examples
        --------
        >>> import tightrope as tr
        >>> len(tr.Dispatcher(["a", "b"]).decide_many([{}, {}, {}]))
        3
        """
        batch = arguments.as_batch(rows, self._engine.row.columns)
        is_each = isinstance(time, Iterable) and not isinstance(time, str)
        each = arguments.as_list("time", time, len(batch)) if is_each else [time]
        with self._lock_to_change():
            self._get_ready()
            given = [wall_clock()] if time is None else self._in_seconds(each, IN_BATCH if is_each else "")
            return self._decide_batch(batch, np.full(len(batch), given), time is None, explain)

    def record(
        self,
        row: Row | None,
        action: str,
        probability: float | None = None,
        *,
        time: Time | None = None,
        enforce: bool = False,
        explain: bool = False,
    ) -> Decision:
        """Book an action that someone else chose, as in shadow mode or a fall-back. It takes feedback like any.

        The decision's `suggested` is what the policy would have chosen, and `suggested_usage` what that would use.

        Parameters
        ----------
        row, time, explain
            As in `decide`.
        action
            The action that was taken.
        probability
            The chance that it had, if that is known.
        enforce
            Decline the job if the action would break a hard limit. Otherwise it is booked, as a breach.

        Examples
        --------
        >>> import tightrope as tr
        >>> limit = tr.AtMost(1, usage={"small": 0.5, "large": 2}, hard=True)
        >>> router = tr.Dispatcher(["small", "large"], constraints={"spend": limit})
        >>> decision = router.record({}, "large")
        >>> decision.suggested, decision.suggested_usage, router.accounts["spend"].breaches
        ('small', {'spend': 0.5}, 1)
        """
        chance = math.nan if probability is None else checks.number("probability", probability, most=1)
        if chance <= 0:
            raise InputError(f"probability must be above 0, not {probability}")
        with self._lock_to_change():
            self._get_ready()
            option = self._choices.index(checks.choice("action", action, self._engine.problem.actions))
            recorded = self._issuer, option + ENFORCED * checks.flag("enforce", enforce), ADMITTED
            now = wall_clock() if time is None else seconds(time, self._engine.zone)
            decision = self._decide_row(row, now, time is None, explain, recorded)
            suggested = int(self._engine.state.options.suggested[0])
            return replace(
                decision,
                probability=chance,
                suggested=self._choices[suggested],
                suggested_usage=usage_by_constraint(self._engine, suggested),
            )

    def settle(self, id: str, usage: Usage | None = None) -> None:
        """Give a decision its bill, which ends its holds, and leave it open for a reward that may come much later.

        It then no longer counts towards `max_pending`, and waits for `learn` until `reward_timeout`.

        Parameters
        ----------
        id
            The decision's id.
        usage
            Late usage, by constraint. A hold that gets none is charged in full.

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(5, late=True, hold=2)})
        >>> decision = router.decide()
        >>> router.settle(decision.id, {"spend": 0.5})
        >>> router.accounts["spend"].held, router.pending
        (0.0, 0)
        >>> router.learn(decision.id, reward=1)
        """
        if status := self._learn_step(id, None, None, usage, step.AWAIT, SHORTCUT):
            self._finish_learning(status, Feedback(id, None, None, usage), step.AWAIT)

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

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(5, late=True, hold=2)})
        >>> router.learn(router.decide().id, reward=1, usage={"spend": 0.5})
        >>> router.accounts["spend"].used
        0.5
        """
        if final is not True:
            final = checks.flag("final", final)
        if status := self._learn_step(id, reward, cost, usage, final, SHORTCUT):
            self._finish_learning(status, Feedback(id, reward, cost, usage), final)

    def learn_many(
        self,
        ids: Sequence[str],
        reward: Iterable[float | None] | None = None,
        *,
        cost: Iterable[float | None] | None = None,
        usage: Mapping[str, Iterable[float | None]] | None = None,
        final: bool = True,
    ) -> None:
        """`learn`, with one value per id in place of each number. If one entry is bad, none is taken.

        Parameters
        ----------
        ids
            The decisions' ids.
        reward, cost
            Whichever the problem has: one for each id, or None where there is none.
        usage
            By constraint, one late usage for each id.
        final
            As in `learn`, for all of them.

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(5, late=True, hold=2)})
        >>> ids = [decision.id for decision in router.decide_many([{}, {}])]
        >>> router.learn_many(ids, reward=[1, 0], usage={"spend": [0.5, 0.25]})
        >>> router.accounts["spend"].used
        0.75
        """
        lists, final = arguments.feedback_lists(ids, reward, cost, usage), checks.flag("final", final)
        with self._lock_to_change():
            self._get_ready()
            if not self._learn_if_plain(lists, final):
                self._learn_together(lists.by_decision(), final)

    def cancel(self, id: str) -> None:
        """Undo a pending decision that was not carried out: its usage is given back, and nothing is learned.

        Parameters
        ----------
        id
            The decision's id.

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(5, late=True, hold=2)})
        >>> router.cancel(router.decide().id)
        >>> router.accounts["spend"].held
        0.0
        """
        with self._lock_to_change():
            self._get_ready()
            undo = partial(self._calls.cancel, *parse_id(id))
            if self._engine.restore_points or self._calls.interruptible:
                status = self._atomically(
                    partial(self._minding_slips, undo), self._engine.at_stake(None, tickets=[parse_id(id)])
                )
            else:
                status = undo()
            if status != step.DONE and not feedback.is_moot(id, None):
                raise feedback.refusal(self._engine, status, id, None)
            self._open_shortcut()

    def advance(self, time: Time | None = None) -> None:
        """Let time pass without a job: open the periods that have begun, and expire what is overdue.

        Only a caller who gives `decide` its own times needs this. On the clock it happens by itself.

        Parameters
        ----------
        time
            The time to move to; by default, the clock's.

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], timeout=3600)
        >>> _ = router.decide(time="2026-03-02T09:00")
        >>> router.advance("2026-03-02T11:00")
        >>> router.pending
        0
        """
        self._catch_up(wall_clock() if time is None else seconds(time, self._engine.zone))

    def delete_key(self, account: str) -> None:
        """Delete a key with its data: its accounts in every constraint on its column, its overrides and corrections.

        Its pending decisions still take feedback, but their bills are dropped. What the shared model has learned
        stays. If the key comes again, it opens afresh.

        Parameters
        ----------
        account
            One of the key's accounts, such as "team[search]".

        Examples
        --------
        >>> import tightrope as tr
        >>> router = tr.Dispatcher(["a"], constraints={"team": tr.AtMost(5, usage=1, by="team")})
        >>> _ = router.decide({"team": "search"})
        >>> router.delete_key("team[search]")
        >>> list(router.accounts)
        []
        """
        with self._lock_to_change():
            self._get_ready()
            self._adopt(changes.without_key(self._engine, account))

    def _open_key(self, name: str) -> tuple[int, int, Callable[[float | None], Stake]] | None:
        """The seat and number of a key's account, with room made for it, and its stake; None for another account."""
        if not self._engine.row.directories or (found := self._engine.key_accounts().parse(name)) is None:
            return None
        number, engine = (
            self._engine.key_accounts().directory(found[0]).number_of(found[1]),
            copy(self._engine),
        )
        engine.resize()
        self._adopt(engine)
        return (
            found[0],
            number,
            partial(engine.at_stake, lines=[engine.state.keys.seats[found[0]].first + number]),
        )

    def _correct(self, account: str, amount: float, reason: str, time: Time | None) -> None:
        if (key := self._open_key(account)) is None:
            super()._correct(account, amount, reason, time)
            return
        correction = checked_correction(
            accounts_of(self._engine.problem), account, amount, reason, time, is_key=True
        )

        def enter_for_key() -> None:
            with self._engine.key_accounts().seated(key[0], key[1]) as k:
                self._engine.corrections.append(enter(self._engine.ledger, k, correction))

        self._by_hand(enter_for_key, key[2])

    def _set_limit(self, name: str, allowance: Any) -> None:
        if (key := self._open_key(name)) is None:
            super()._set_limit(name, allowance)
            return
        hard = self._engine.problem.constraints[name.partition("[")[0]].hard
        own = (
            None
            if allowance is None
            else checks.number("allowance", allowance, least=0 if hard else -math.inf)
        )
        self._by_hand(lambda: self._engine.key_accounts().override(key[0], key[1], own), key[2])

    def __repr__(self) -> str:
        problem = self.problem
        return f"<Dispatcher {problem.policy.name!r}: {len(problem.actions)} actions, {self.rounds:,} rounds>"
