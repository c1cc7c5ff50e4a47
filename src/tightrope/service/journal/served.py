"""A policy in service: each request as a call of the library, and as the entry that can repeat that call.

Only `apply`, `set_limit` and the two that decide change a policy, so that the journal has all that happened to it.
"""

from abc import ABC, abstractmethod
from collections.abc import Set
from typing import Any, NoReturn

import msgspec

from tightrope.allocate.allocator import Allocator
from tightrope.allocate.control import AllocateControl
from tightrope.dispatch.control import DispatchControl
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.errors import InputError
from tightrope.problem import Problem
from tightrope.rows.arguments import Feedback
from tightrope.runtime.control import Control
from tightrope.service import messages
from tightrope.service.journal import entries
from tightrope.service.journal.entries import Entry
from tightrope.types import Decision

_DONE = messages.Done()


class Served(ABC):
    """`made` collects the entries since it was last emptied. A method that raises InputError has added none,
    except that time may have passed."""

    def __init__(self, name: str, control: Control[Any], declared: bytes) -> None:
        self.name, self.control = name, control
        self.policy: Dispatcher | Allocator = control.policy
        self.declared = declared
        """The keys of the problem file, as it was when it was last applied."""
        self.made: list[Entry] = []
        control.leave_the_clock()  # Time passes only by entries.

    @abstractmethod
    def decide(self, job: messages.Job, now: float) -> messages.Dispatched | messages.Allocated: ...

    @abstractmethod
    def learn(self, id: str, feedback: messages.Feedback, now: float) -> messages.Done: ...

    def decide_many(self, jobs: messages.Jobs, now: float) -> messages.Decisions:
        self._only_dispatch("take batches")

    def learn_many(self, outcomes: messages.Outcomes, now: float) -> messages.Done:
        self._only_dispatch("take batches")

    def cancel(self, id: str, now: float) -> messages.Done:
        self._only_dispatch("cancel")

    def _only_dispatch(self, what: str) -> NoReturn:
        raise InputError(f"{self.name} allocates, one round at a time; only a dispatch policy can {what}")

    def correct(self, correction: messages.Correction, now: float) -> messages.Done:
        self.let_time_pass(now)
        return self._enter(entries.Corrected(**msgspec.structs.asdict(correction)), now)

    def set_limit(self, limit: messages.Limit, now: float) -> messages.Done:
        self.let_time_pass(now)
        self.policy.set_limit(limit.name, limit.allowance)
        self.made.append(entries.Limited(limit.name, limit.allowance))
        return _DONE

    def rewind(self, rewind: messages.Rewind, now: float) -> messages.Done:
        return self._enter(entries.Rewound(rewind.time, rewind.reason), now)

    def configure(self, declared: Problem, problem: Problem, now: float) -> None:
        self.let_time_pass(now)
        self._enter(entries.Configured(declared.to_keys(), problem.to_keys()), now)

    def status(self, now: float) -> messages.Status:
        policy, problem = self.policy, self.policy.problem
        return messages.Status(
            self.name, problem.kind, problem.policy.name, policy.rounds, *self.control.status_at(now)
        )

    def ping(self, now: float) -> messages.Done:
        return _DONE

    def accept_clock(self, now: float) -> messages.Done:
        """The clock is the replica's, which does the rest."""
        return _DONE

    def let_time_pass(self, now: float) -> None:
        if self.control.is_behind(now):
            self._enter(entries.Advanced(), now)

    def _enter(self, entry: Entry, now: float) -> messages.Done:
        self.apply(entry, now)
        self.made.append(entry)
        return _DONE

    def apply(self, entry: Entry, now: float) -> None:
        match entry:
            case entries.Corrected():
                self.policy.correct(entry.account, entry.amount, reason=entry.reason, time=entry.time)
            case entries.Limited():
                # Not `set_limit`, which refuses some allowances that earlier releases took.
                self.control.replay_limit(entry.name, entry.allowance)
            case entries.Configured():
                self.control.change_to(Problem(**entry.problem))
                self.declared = msgspec.json.encode(entry.declared)
            case entries.Rewound():
                self.policy.rewind(entry.time, reason=entry.reason)
            case entries.Advanced():
                self.control.catch_up(now)
            case _:
                raise InputError(f"a {self.policy.problem.kind} policy cannot take this entry")


def _columns_read(row: messages.Row, columns: Set[str]) -> entries.Row:
    """The journal keeps no column that the policy has no use for."""
    return row if row.keys() <= columns else {name: cell for name, cell in row.items() if name in columns}


def _lesson(id: str, given: messages.Feedback | messages.Outcome) -> entries.Lesson:
    """The journal has 1 and 0 for true and false."""

    def number(amount: messages.Amount) -> float | None:
        return None if amount is None else float(amount)

    usage = given.usage and {name: number(amount) for name, amount in given.usage.items()}
    return entries.Lesson(id, number(given.reward), number(given.cost), usage)


class ServedDispatcher(Served):
    policy: Dispatcher
    control: DispatchControl

    def decide(self, job: messages.Job, now: float) -> messages.Dispatched:
        row = job.row or {}
        decision = self.policy.decide(row, time=now, explain=job.explain)
        self.made.append(entries.Dispatched([self._choice(decision, row)], read_as_spelled=False))
        return messages.Dispatched(*msgspec.structs.astuple(decision)[:5])

    def decide_many(self, jobs: messages.Jobs, now: float) -> messages.Decisions:
        choices, answers = [], []
        for decision, row in zip(
            self.control.decide_in_turn(jobs.rows, now, jobs.explain), jobs.rows, strict=True
        ):
            choices.append(self._choice(decision, row))
            answers.append(messages.Dispatched(*msgspec.structs.astuple(decision)[:5]))
        self.made.append(entries.Dispatched(choices, read_as_spelled=False))
        return messages.Decisions(answers)

    def _choice(self, latest: Decision, row: messages.Row) -> entries.Choice:
        chances = self.control.latest_probabilities() if latest.probability < 1.0 else None
        return entries.Choice(latest.id, _columns_read(row, self.control.columns), latest.action, chances)

    def learn(self, id: str, feedback: messages.Feedback, now: float) -> messages.Done:
        if feedback.row is not None:
            raise InputError(
                f"{self.name} dispatches, so its feedback has reward or cost, and usage; not row"
            )
        return self._settle(entries.Learned([_lesson(id, feedback)], feedback.final), now)

    def learn_many(self, outcomes: messages.Outcomes, now: float) -> messages.Done:
        lessons = [_lesson(outcome.id, outcome) for outcome in outcomes.feedback]
        return self._settle(entries.Learned(lessons, outcomes.final), now)

    def cancel(self, id: str, now: float) -> messages.Done:
        return self._settle(entries.Cancelled(id), now)

    def _settle(self, entry: Entry, now: float) -> messages.Done:
        self.let_time_pass(now)  # A decision that a status shows as expired must be so.
        return self._enter(entry, now)

    def apply(self, entry: Entry, now: float) -> None:
        match entry:
            case entries.Dispatched():
                for choice in entry.choices:
                    if entry.read_as_spelled:
                        self.control.keep_spellings(choice.row)
                    self.control.restore(choice.id, choice.row, choice.action, now)
            case entries.Learned(lessons=[only]):
                self.policy.learn(only.id, only.reward, cost=only.cost, usage=only.usage, final=entry.final)
            case entries.Learned():
                batch = [Feedback(*msgspec.structs.astuple(lesson)) for lesson in entry.lessons]
                self.control.learn_together(batch, entry.final)
            case entries.Cancelled():
                self.policy.cancel(entry.id)
            case _:
                super().apply(entry, now)


class ServedAllocator(Served):
    policy: Allocator
    control: AllocateControl

    def decide(self, job: messages.Job, now: float) -> messages.Allocated:
        # Without forecasts there is nothing to know beforehand, which a caller may well send as {}.
        decision = self.policy.decide(
            job.row or None, time=self.control.time_if_needed(now), explain=job.explain
        )
        self.made.append(
            entries.Allocated(decision.id, self._kept(job.row), self.control.latest_allocation())
        )
        return messages.Allocated(decision.id, decision.allocation, decision.explanation or msgspec.UNSET)

    def _kept(self, row: messages.Row | None) -> entries.Row | None:
        return None if row is None else _columns_read(row, self.control.columns)

    def learn(self, id: str, feedback: messages.Feedback, now: float) -> messages.Done:
        if feedback != messages.Feedback(row=feedback.row):
            raise InputError(f"{self.name} allocates, so its feedback has only the round's row")
        if feedback.row is not None:  # Checked whole, so that the error can point to a misspelt column.
            self.control.check_row(feedback.row)
        return self._enter(entries.Observed(id, self._kept(feedback.row)), now)

    def apply(self, entry: Entry, now: float) -> None:
        match entry:
            case entries.Allocated():
                self.control.restore(entry.id, entry.row or None, entry.allocation, now)
            case entries.Observed():
                self.policy.learn(entry.id, entry.row)
            case _:
                super().apply(entry, now)


def serve(name: str, policy: Dispatcher | Allocator, declared: bytes) -> Served:
    if isinstance(policy, Dispatcher):
        return ServedDispatcher(name, DispatchControl(policy), declared)
    return ServedAllocator(name, AllocateControl(policy), declared)
