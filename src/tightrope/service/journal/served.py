"""A policy in service: each request as a call of the library, and as the entry that can repeat that call.

Whatever changes a policy must note an entry, so that the journal has all that happened to it.
"""

from abc import ABC, abstractmethod
from collections.abc import Set
from typing import Any, NoReturn

import msgspec

from tightrope.allocate.allocator import Allocator
from tightrope.allocate.control import AllocateControl
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.errors import InputError
from tightrope.problem import Problem
from tightrope.runtime.control import Control
from tightrope.service import messages
from tightrope.service.journal import entries
from tightrope.service.journal.entries import Entry
from tightrope.service.journal.erasure import Erasure
from tightrope.service.journal.tallies.budgets import Budgets, Gauges
from tightrope.service.journal.tallies.tallies import AllocateTallies, Kept, Tallies
from tightrope.service.overview import BudgetsPage, BudgetsQuery, OverviewQuery, PolicyOverview
from tightrope.types import AccountStatement

DONE = messages.Done()


class Served(ABC):
    """`made` collects the entries since it was last emptied. A method that raises InputError has added none,
    except that time may have passed."""

    def __init__(self, name: str, control: Control[Any], declared: bytes, tallies: Tallies) -> None:
        self.name, self.control = name, control
        self.policy: Dispatcher | Allocator = control.policy
        self.declared = declared
        """The keys of the problem file, as it was when it was last applied."""
        self.tallies, self.outlooks = tallies, Budgets(control, tallies)
        self.made: list[Entry] = []
        self.erasures: list[Erasure] = []
        """One for each `Erased` in `made`."""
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

    def record(self, record: messages.Record, now: float) -> messages.Recorded:
        self._only_dispatch("take records")

    def settle(self, id: str, bill: messages.Bill, now: float) -> messages.Done:
        self._only_dispatch("take bills")

    def settle_many(self, bills: messages.Bills, now: float) -> messages.Done:
        self._only_dispatch("take bills")

    def rate(self, rating: messages.Rating, now: float) -> messages.Done:
        self._only_dispatch("take ratings")

    def statement(self, now: float) -> messages.Statement:
        return messages.Statement(self.policy.problem.to_keys())

    def look_up(self, id: str, now: float) -> messages.PastDecision:
        self._only_dispatch("look up a past decision")

    def keys(self, query: messages.KeysQuery, now: float) -> messages.KeysPage:
        self._only_dispatch("have keys")

    def delete_key(self, query: messages.AccountQuery, now: float) -> messages.Done:
        self._only_dispatch("have keys")

    def account(self, query: messages.AccountQuery, now: float) -> AccountStatement:
        return messages.account_among(self.control.status_at(now)[1], query.name)

    @property
    def keyed_constraints(self) -> Set[str]:
        return {name for name, each in self.policy.problem.constraints.items() if each.by is not None}

    def end_overdue(self, now: float) -> None:  # noqa: B027
        """End what has waited too long in the store."""

    def write(self) -> None:  # noqa: B027
        """Store what the entries have left outside the policy, in their transaction."""

    def _only_dispatch(self, what: str) -> NoReturn:
        raise InputError(f"{self.name} allocates, one round at a time; only a dispatch policy can {what}")

    def correct(self, correction: messages.Correction, now: float) -> messages.Done:
        self.let_time_pass(now)
        return self._enter(entries.Corrected(**msgspec.structs.asdict(correction)), now)

    def set_limit(self, limit: messages.Limit, now: float) -> messages.Done:
        self.let_time_pass(now)
        self.policy.set_limit(limit.name, limit.allowance)
        self._note(entries.Limited(limit.name, limit.allowance))
        return DONE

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

    def overview(self, query: OverviewQuery, now: float) -> PolicyOverview:
        return self.tallies.overview(self.name, query.span, now)

    def budgets(self, query: BudgetsQuery, now: float) -> BudgetsPage:
        return self.outlooks.page(query, now)

    def read_on(self, constraint: str, now: float) -> bool:
        return self.outlooks.read_on(constraint, now)

    def gauges(self, now: float) -> Gauges:
        return self.outlooks.gauges(now)

    def ping(self, now: float) -> messages.Done:
        return DONE

    def accept_clock(self, now: float) -> messages.Done:
        """The clock is the replica's, which does the rest."""
        return DONE

    def let_time_pass(self, now: float) -> None:
        if self.control.is_behind(now):
            self._enter(entries.Advanced(), now)

    def _enter(self, entry: Entry, now: float) -> messages.Done:
        self.apply(entry, now)
        self._note(entry)
        return DONE

    def _note(self, entry: Entry) -> None:
        self.made.append(entry)

    def replay(self, entry: Entry, now: float) -> None:
        self.apply(entry, now)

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


def columns_read(row: messages.Row, columns: Set[str]) -> entries.Row:
    """The journal keeps no column that the policy has no use for."""
    return row if row.keys() <= columns else {name: cell for name, cell in row.items() if name in columns}


class ServedAllocator(Served):
    policy: Allocator
    control: AllocateControl
    tallies: AllocateTallies

    def __init__(self, name: str, policy: Allocator, declared: bytes, kept: Kept) -> None:
        super().__init__(name, control := AllocateControl(policy), declared, AllocateTallies(control, kept))

    def decide(self, job: messages.Job, now: float) -> messages.Allocated:
        # Without forecasts there is nothing to know beforehand, which a caller may well send as {}.
        decision = self.policy.decide(
            job.row or None, time=self.control.time_if_needed(now), explain=job.explain, ahead=job.ahead
        )
        self.made.append(
            entries.Allocated(decision.id, self._kept(job.row), self.control.latest_allocation(), job.ahead)
        )
        self.tallies.count_round(now)
        return messages.Allocated(decision.id, decision.allocation, decision.explanation or msgspec.UNSET)

    def _kept(self, row: messages.Row | None) -> entries.Row | None:
        return None if row is None else columns_read(row, self.control.columns)

    def learn(self, id: str, feedback: messages.Feedback, now: float) -> messages.Done:
        if feedback != messages.Feedback(row=feedback.row):
            raise InputError(f"{self.name} allocates, so its feedback has only the round's row")
        if feedback.row is not None:  # Checked whole, so that the error can point to a misspelt column.
            self.control.check_row(feedback.row)
        return self._enter(entries.Observed(id, self._kept(feedback.row)), now)

    def apply(self, entry: Entry, now: float) -> None:
        match entry:
            case entries.Allocated():
                self.control.restore(entry.id, entry.row or None, entry.allocation, now, entry.ahead)
            case entries.Observed():
                self.policy.learn(entry.id, entry.row)
            case _:
                super().apply(entry, now)
                self.tallies.follow(entry)
        self.tallies.count_round(now)
