"""A dispatch policy in service. After every entry, live or replayed, no settled decision is left in memory."""

import msgspec

from tightrope.dispatch.control import Awaited, DispatchControl
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.errors import InputError, NotPendingError, shown
from tightrope.rows.arguments import Feedback, is_decision_id
from tightrope.service import messages
from tightrope.service.journal import entries
from tightrope.service.journal.aliases import Aliases
from tightrope.service.journal.entries import Entry
from tightrope.service.journal.erasure import Erasure
from tightrope.service.journal.history import past_decision
from tightrope.service.journal.listings import Listings
from tightrope.service.journal.served import DONE, Served, columns_read
from tightrope.service.journal.tallies.jobs import DispatchTallies
from tightrope.service.journal.tallies.tallies import Kept
from tightrope.service.journal.waiting import WaitingRoom
from tightrope.service.stores.store import Store
from tightrope.types import AccountStatement, Decision

_BY_HAND = (entries.Corrected, entries.Limited, entries.Configured, entries.Rewound, entries.Erased)


def _number(amount: messages.Amount) -> float | None:
    """The journal has 1 and 0 for true and false."""
    return None if amount is None else float(amount)


def _bill(id: str, usage: dict[str, messages.Amount] | None) -> entries.Lesson:
    return entries.Lesson(id, usage={name: _number(each) for name, each in usage.items()} if usage else None)


def _lesson(id: str, given: messages.Feedback | messages.Outcome) -> entries.Lesson:
    lesson = _bill(id, given.usage)
    lesson.reward, lesson.cost = _number(given.reward), _number(given.cost)
    return lesson


def _as_feedback(lessons: list[entries.Lesson]) -> list[Feedback]:
    return [Feedback(*msgspec.structs.astuple(lesson)) for lesson in lessons]


def _ranking(decision: Decision) -> list[str]:
    return list(iter(decision.ranking))  # Asking for its length would cost as much again.


def _answer(made: Decision) -> messages.Dispatched:
    return messages.Dispatched(
        made.id, made.action, made.probability, made.declined_by, made.explanation, _ranking(made)
    )


def _why_not_rated(past: messages.PastDecision | None) -> str:
    if past and past.state == "cancelled":
        return "was cancelled, so it cannot be rated"
    if past and past.state == "ended":
        has_rating = past.reward is not None or past.cost is not None
        return (
            "has already been rated, and its first rating stands"
            if has_rating
            else "has had its final feedback"
        )
    # The journal lacks what has come in the same batch, and what is older than it keeps.
    return "awaits no rating: it has already been rated, its reward_timeout has passed, or it is unknown here"


class ServedDispatcher(Served):
    policy: Dispatcher
    control: DispatchControl
    tallies: DispatchTallies

    def __init__(self, name: str, policy: Dispatcher, declared: bytes, kept: Kept, store: Store) -> None:
        super().__init__(name, control := DispatchControl(policy), declared, DispatchTallies(control, kept))
        self._store, self._waiting, self._listings = store, WaitingRoom(name, store), Listings(self.control)
        self._aliases = Aliases(name, store)
        self._waiting.add(self.control.take_awaiting())  # A saved policy may bring some.

    def decide(self, job: messages.Job, now: float) -> messages.Dispatched:
        if job.ahead is not None:
            raise InputError(
                f"{self.name} dispatches, one job at a time; only an allocate policy takes ahead"
            )
        row = job.row or {}
        self._sweep_if_crowded(now)
        decision = self.policy.decide(row, time=now, explain=job.explain)
        self._note_jobs([self._choice(decision, row, now)])
        return _answer(decision)

    def decide_many(self, jobs: messages.Jobs, now: float) -> messages.Decisions:
        choices, answers = [], []
        self._sweep_if_crowded(now)
        for decision, row in zip(
            self.control.decide_in_turn(jobs.rows, now, jobs.explain), jobs.rows, strict=True
        ):
            choices.append(self._choice(decision, row, now))
            answers.append(_answer(decision))
        self._note_jobs(choices)
        return messages.Decisions(answers)

    def record(self, record: messages.Record, now: float) -> messages.Recorded:
        row, chance = record.row or {}, record.probability
        self._sweep_if_crowded(now)
        made = self.policy.record(
            row, record.action, chance, time=now, enforce=record.enforce, explain=record.explain
        )
        in_shadow = None if record.enforce else made.suggested_usage
        choice = self._choice(made, row, now, entries.Record(chance, made.suggested, in_shadow))
        self._note_jobs([choice])
        return messages.Recorded(
            made.id,
            made.action,
            chance,
            _ranking(made),
            made.suggested,
            made.suggested_usage or {},
            made.declined_by,
            made.explanation,
        )

    def _sweep_if_crowded(self, now: float) -> None:
        """As an entry, since refused requests add keys too, and a replay could not tell when it was due."""
        if self.control.is_crowded:
            self._enter(entries.Swept(), now)

    def _choice(
        self, latest: Decision, row: messages.Row, now: float, record: entries.Record | None = None
    ) -> entries.Choice:
        chances = self.control.latest_probabilities() if latest.probability < 1.0 and not record else None
        choice = entries.Choice(
            latest.id, columns_read(row, self.control.columns), latest.action, chances, record
        )
        if latest.declined_by is not None:
            constraint = latest.declined_by.partition("[")[0]
            choice.declined_by = constraint if constraint in self.tallies.sheets else latest.declined_by
        self.tallies.count_job(choice, now)
        return choice

    def learn(self, id: str, feedback: messages.Feedback, now: float) -> messages.Done:
        if feedback.row is not None:
            raise InputError(
                f"{self.name} dispatches, so its feedback has reward or cost, and usage; not row"
            )
        return self._take(entries.Learned([_lesson(id, feedback)], feedback.final), now)

    def learn_many(self, outcomes: messages.Outcomes, now: float) -> messages.Done:
        lessons = [_lesson(outcome.id, outcome) for outcome in outcomes.feedback]
        return self._take(entries.Learned(lessons, outcomes.final), now)

    def settle(self, id: str, bill: messages.Bill, now: float) -> messages.Done:
        done = self._take(entries.Settled([_bill(id, bill.usage)]), now)
        self._aliases.add(bill.aliases, id, now)
        return done

    def rate(self, rating: messages.Rating, now: float) -> messages.Done:
        if rating.reward is None and rating.cost is None:
            raise InputError("a rating needs its reward, or its cost")
        id = self._aliases.find(rating.id) or rating.id
        if not is_decision_id(id):
            raise messages.NotBilledError(id, is_pending=False)
        is_billed_late = any(each.late for each in self.policy.problem.constraints.values())
        if is_billed_late and self.control.state_of(id, now) == "pending":
            raise messages.NotBilledError(id, is_pending=True)  # To end it now would charge its holds.
        lesson = entries.Lesson(id, _number(rating.reward), _number(rating.cost))
        try:
            return self._take(entries.Learned([lesson]), now)
        except NotPendingError:
            raise NotPendingError(f"decision {id} {_why_not_rated(self._in_journal(id))}") from None

    def _in_journal(self, id: str) -> messages.PastDecision | None:
        return past_decision(self._store, self.name, id)

    def settle_many(self, bills: messages.Bills, now: float) -> messages.Done:
        return self._take(entries.Settled([_bill(bill.id, bill.usage) for bill in bills.bills]), now)

    def _take(self, entry: entries.Learned | entries.Settled, now: float) -> messages.Done:
        self.let_time_pass(now)  # A decision that a status shows as expired must be so.
        try:
            return self._enter(entry, now)
        except NotPendingError:
            entry.awaited = self._awaited([lesson.id for lesson in entry.lessons], now)
            if not entry.awaited:
                raise
        try:
            return self._enter(entry, now)
        except InputError:
            self.control.take_awaiting()  # The store still has them as they were.
            raise

    def _awaited(self, ids: list[str], now: float) -> list[Awaited]:
        return self._waiting.find(ids, now - self.control.reward_timeout)

    def cancel(self, id: str, now: float) -> messages.Done:
        self.let_time_pass(now)
        try:
            return self._enter(entries.Cancelled(id), now)
        except NotPendingError:
            if not self._awaited([id], now):
                raise
        raise NotPendingError(f"decision {id} is settled, so it cannot be cancelled; use correct()")

    def end_overdue(self, now: float) -> None:
        if overdue := self._waiting.overdue(now - self.control.reward_timeout):
            self._waiting.remove(overdue)
            problem = self.policy.problem
            has_default = problem.default_reward is not None or problem.default_cost is not None
            if teaching := [each for each in overdue if has_default or each.reward is not None]:
                self._enter(entries.Lapsed(teaching), now)

    def look_up(self, id: str, now: float) -> messages.PastDecision:
        past = self._in_journal(id)
        if past is not None and past.state != "expired":
            return past
        awaited = self._awaited([id], now)
        if past is not None:
            past.state = "settled" if awaited else self.control.state_of(id, now) or "expired"
            return past
        if not awaited:
            raise messages.NotFoundError(f"decision {id} is unknown here, or older than the journal")
        id, action, time, reward, *_ = awaited[0]
        past = messages.PastDecision(
            id=id, time=time, row=None, action=action, probability=None, state="settled"
        )
        if self.policy.problem.cost is None:
            past.reward = reward
        elif reward is not None:
            past.cost = -reward
        return past

    def status(self, now: float) -> messages.Status:
        alarms = self.control.alarms()
        if not self.keyed_constraints:
            return msgspec.structs.replace(super().status(now), alarms=alarms)
        problem, keys = self.policy.problem, self._listings.overview(now)
        pending, accounts = self.control.unkeyed_status_at(now)
        about = self.name, problem.kind, problem.policy.name, self.policy.rounds
        return messages.Status(
            *about, pending, accounts | keys.listed, keys.summaries, now - keys.time, alarms
        )

    def account(self, query: messages.AccountQuery, now: float) -> AccountStatement:
        return self._listings.account(query.name, now)

    def keys(self, query: messages.KeysQuery, now: float) -> messages.KeysPage:
        return self._listings.page(query, now)

    def delete_key(self, query: messages.AccountQuery, now: float) -> messages.Done:
        if (found := self.control.read_keys(lambda keys: keys.parse(query.name), now)) is None:
            raise InputError(f"{shown(query.name)} is not a key's account, such as 'team[search]'")
        constraints = self.policy.problem.constraints
        column = str(constraints[query.name.partition("[")[0]].by)
        others = frozenset(name for name, each in constraints.items() if each.by != column)
        erasure = Erasure(column, found[1], others)
        try:
            self.policy.delete_key(query.name)
        except InputError as error:
            # An idle key may have left memory, and still be in the journal.
            if not any(erasure.lines(self._store, self.name)):
                raise messages.NotFoundError(str(error)) from None
        self.erasures.append(erasure)
        self._note(entries.Erased())
        return DONE

    def _note_jobs(self, choices: list[entries.Choice]) -> None:
        self.made.append(entry := entries.Dispatched(choices, read_as_spelled=False))
        if awaiting := self.tallies.follow_jobs(entry, self.control.take_awaiting()):
            self._waiting.add(awaiting)

    def _note(self, entry: Entry) -> None:
        self.made.append(entry)
        if isinstance(entry, entries.Learned | entries.Settled):
            self._waiting.remove(entry.awaited)
        elif isinstance(entry, _BY_HAND):
            self._refresh()
            if isinstance(entry, entries.Rewound):
                self._waiting.rewind(self.control.latest_time)
        self._waiting.add(self.tallies.follow_jobs(entry, self.control.take_awaiting()))

    def _refresh(self) -> None:
        self._listings.refresh()
        self.outlooks.refresh()

    def write(self) -> None:
        self._waiting.write()
        self._aliases.write(self.control.reward_timeout)

    def replay(self, entry: Entry, now: float) -> None:
        self.apply(entry, now)
        self.tallies.follow_jobs(
            entry, self.control.take_awaiting()
        )  # Whoever wrote the entry has stored them.
        if isinstance(entry, _BY_HAND):
            self._refresh()

    def apply(self, entry: Entry, now: float) -> None:
        if isinstance(entry, entries.Learned | entries.Settled | entries.Lapsed):
            for awaited in entry.awaited:
                self.control.put_back(awaited)
        match entry:
            case entries.Dispatched():
                self.control.fit([choice.row for choice in entry.choices])
                for choice in entry.choices:
                    if entry.read_as_spelled:
                        self.control.keep_spellings(choice.row)
                    self.control.restore(choice.id, choice.row, choice.action, now)
                    if not entry.read_as_spelled:  # Release 1 did not note why it declined.
                        self.tallies.count_job(choice, now)
            case entries.Learned(lessons=[only]):
                self.policy.learn(only.id, only.reward, cost=only.cost, usage=only.usage, final=entry.final)
            case entries.Learned():
                self.control.learn_together(_as_feedback(entry.lessons), entry.final)
            case entries.Settled():
                self.control.settle_in_turn(_as_feedback(entry.lessons))
            case entries.Lapsed():
                for awaited in entry.awaited:
                    self.policy.learn(awaited.id)
            case entries.Cancelled():
                self.policy.cancel(entry.id)
            case entries.Swept():
                self.control.sweep()
            case _:
                super().apply(entry, now)
