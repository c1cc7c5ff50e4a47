"""A dispatch policy's tallies: each job is followed from its decision to its bill and its rating."""

from collections import OrderedDict, defaultdict
from collections.abc import Container, Mapping

from tightrope.dispatch.control import Awaited, DispatchControl
from tightrope.rows.arguments import id_prefix, parse_id
from tightrope.service.journal import entries
from tightrope.service.journal.tallies.sheets import NEW_TIME, SUGGESTED_USAGE, USAGE
from tightrope.service.journal.tallies.sums import Sums, add_into
from tightrope.service.journal.tallies.tallies import UNKEYED, Kept, OpenJob, ShadowSums, Tallies
from tightrope.service.overview import Shadow, ShadowTotals

NO_ACTION = ""


def _totals(sums: Sums) -> ShadowTotals:
    return ShadowTotals(sums.jobs, sums.ratings(), sums.usage, sums.suggested_usage)


def _as_issued(id: str) -> str:
    """The policy also takes other spellings of an id, such as in capitals."""
    ticket, issuer = parse_id(id)
    return f"{id_prefix(issuer)}{ticket}"


def _plus(rating: float | None, lesson: entries.Lesson) -> float | None:
    """The parts of a reward or cost add up."""
    part = lesson.cost if lesson.reward is None else lesson.reward
    return rating if part is None else part + (rating or 0.0)


def _named(charges: list[float], constraints: list[tuple[str, int]]) -> dict[str, float]:
    return {name: charges[c] for name, c in constraints}


class DispatchTallies(Tallies):
    _control: DispatchControl

    def __init__(self, control: DispatchControl, kept: Kept) -> None:
        self._open = OrderedDict((job.id, job) for job in kept.open_jobs)
        self._shadow_sums = kept.shadow
        super().__init__(control, kept)

    def _lay_out(self) -> None:
        super()._lay_out()
        problem = self._control.policy.problem
        constraints = [(name, c, each.late) for c, (name, each) in enumerate(problem.constraints.items())]
        self._late = [(name, c) for name, c, is_late in constraints if is_late]
        self._prompt = [(name, c) for name, c, is_late in constraints if not is_late]
        self._latest: dict[str, tuple[list[float], dict[str, float], dict[str, float]]] = {}
        """By action, its latest charges, and those that are paid and held by name, for jobs to share."""
        self._keyed = [(name, sheet) for name, sheet in self.sheets.items() if name != UNKEYED]
        self._options = {action: option for option, action in enumerate(problem.actions)}
        self._may_decline, self._sign = problem.may_decline, 1.0 if problem.cost is None else -1.0
        for job in self._open.values():
            if job.keys:
                job.keys = {name: key for name, key in job.keys.items() if self._has_key(name, key)}

    def _has_key(self, constraint: str, key: str) -> bool:
        return constraint in self.sheets and key in self.sheets[constraint].directory.numbers

    def _kept(self) -> Kept:
        kept = super()._kept()
        kept.open_jobs, kept.shadow = list(self._open.values()), self._shadow_sums
        return kept

    def count_job(self, choice: entries.Choice, now: float) -> None:
        """Straight after the policy has booked it."""
        if not self._marked <= now < self._next_mark:
            self._mark(now)
        step, action = self._timeline.present(now), choice.action
        is_refused = action is None and (choice.declined_by is not None or not self._may_decline)
        for name, sheet in self._keyed:
            number = sheet.number_of(choice.row[sheet.directory.column])
            if not sheet.table.item(number, NEW_TIME):
                sheet.begin(number, self._control.usage_so_far(name)[1][number], now)
            if is_refused:
                sheet.refuse(number, now)
        if action is None:
            if choice.declined_by is not None and choice.declined_by not in self.sheets:
                self.sheets[UNKEYED].refuse(self.sheets[UNKEYED].number_of(choice.declined_by), now)
            if is_refused:
                add_into(step.refused, {choice.declined_by or NO_ACTION: 1})
            else:
                step.declined += 1
            return
        charges, latest = self._control.latest_charges(self._options[action]), self._latest.get(action)
        if latest is None or latest[0] != charges:
            latest = self._latest[action] = (
                charges,
                _named(charges, self._prompt),
                _named(charges, self._late),
            )
        _, paid, held = latest
        self._open[choice.id] = job = OpenJob(choice.id, now, action, paid, held)
        step.of(action).jobs += 1
        if choice.record is not None and choice.record.suggested_usage is not None:
            self._open_in_shadow(job, choice.row, choice.record)
        if paid:
            self._add_usage(job, paid, 1.0)

    def _open_in_shadow(self, job: OpenJob, row: entries.Row, record: entries.Record) -> None:
        job.suggested, job.suggested_usage = record.suggested or NO_ACTION, record.suggested_usage
        job.keys = {
            name: sheet.directory.names[sheet.number_of(row[sheet.directory.column])]
            for name, sheet in self._keyed
        }
        self._shadow_sums = self._shadow_sums or ShadowSums(job.time, job.time)
        self._shadow_sums.last = job.time
        self._count_in_shadow(job, 1)

    def _pair(self, action: str, suggested: str) -> Sums:
        assert self._shadow_sums is not None
        by_suggestion = self._shadow_sums.pairs.setdefault(action, {})
        if (sums := by_suggestion.get(suggested)) is None:
            sums = by_suggestion[suggested] = Sums()
        return sums

    def _count_in_shadow(self, job: OpenJob, jobs: int) -> None:
        if job.suggested is not None:
            self._pair(job.action, job.suggested).jobs += jobs
            for name, key in (job.keys or {}).items():
                sheet = self.sheets[name]
                sheet.count_shadow(sheet.number_of(key), job.action, job.suggested, jobs)

    def _bill(self, job: OpenJob, bills: dict[str, float]) -> None:
        job.paid = job.paid | bills
        job.held = {name: amount for name, amount in job.held.items() if name not in bills}
        self._add_usage(job, bills, 1.0)

    def _add_usage(self, job: OpenJob, amounts: Mapping[str, float], sign: float) -> None:
        """A suggestion's usage is added with the real one, so that the two sums are over the same jobs."""
        signed = amounts if sign > 0 else {name: -amount for name, amount in amounts.items()}
        add_into(self._timeline.at(job.time).of(job.action).usage, signed)
        if job.suggested is None or job.suggested_usage is None:
            return
        predicted = {name: sign * job.suggested_usage.get(name, 0.0) for name in amounts}
        sums = self._pair(job.action, job.suggested)
        add_into(sums.usage, signed)
        add_into(sums.suggested_usage, predicted)
        for name, key in (job.keys or {}).items():
            if name in amounts:
                sheet = self.sheets[name]
                number = sheet.number_of(key)
                sheet.table[number, USAGE] += signed[name]
                sheet.table[number, SUGGESTED_USAGE] += predicted[name]

    def _rate(self, action: str | None, time: float, suggested: str | None, rating: float | None) -> None:
        if action is not None and rating is not None:
            self._timeline.at(time).of(action).rate(rating)
            if suggested is not None:
                self._pair(action, suggested).rate(rating)

    def follow_jobs(self, entry: entries.Entry, awaiting: list[Awaited]) -> list[Awaited]:
        """`follow`. Returns the decisions that now await a reward, with what a rating of theirs will need."""
        closed: list[OpenJob] = []
        suggestions: dict[str, str] = {}
        if type(entry) is entries.Dispatched:
            pass  # Its jobs have been counted.
        elif type(entry) is entries.Learned or type(entry) is entries.Settled:
            self._take(entry, closed, suggestions)
        elif type(entry) is entries.Lapsed:
            for each in entry.awaited:
                self._rate(each.action, each.time, each.suggested, self._rating_of(each))
        elif type(entry) is entries.Cancelled:
            self._cancel(entry.id)
        else:
            self.follow(entry)
        # Decisions expire from the oldest, and any that were pending before the tallies began are older still.
        pending = self._control.count_pending()
        while len(self._open) > pending:
            closed.append(self._open.popitem(last=False)[1])
        if closed:
            self._close(closed, {each.id for each in awaiting} if awaiting else (), suggestions)
        if suggestions:
            return [each._replace(suggested=suggestions.get(each.id)) for each in awaiting]
        return awaiting

    def _close(self, jobs: list[OpenJob], awaiting: Container[str], suggestions: dict[str, str]) -> None:
        for job in jobs:
            if job.held:
                self._add_usage(job, job.held, 1.0)
            if job.id in awaiting:
                if job.suggested is not None:
                    suggestions[job.id] = job.suggested
            elif job.rating is not None:
                self._rate(job.action, job.time, job.suggested, job.rating)

    def _rating_of(self, awaited: Awaited) -> float | None:
        return None if awaited.reward is None else self._sign * awaited.reward

    def _take(
        self, entry: entries.Learned | entries.Settled, closed: list[OpenJob], suggestions: dict[str, str]
    ) -> None:
        awaited = {each.id: each for each in entry.awaited} if entry.awaited else {}
        is_final = type(entry) is entries.Learned and entry.final
        for lesson in entry.lessons:
            id = lesson.id if lesson.id in self._open or lesson.id in awaited else _as_issued(lesson.id)
            if (job := self._open.get(id)) is not None:
                job.rating = _plus(job.rating, lesson)
                if lesson.usage:
                    self._bill(job, {name: bill for name, bill in lesson.usage.items() if bill is not None})
                if is_final or type(entry) is entries.Settled:
                    closed.append(self._open.pop(id))
            elif (each := awaited.get(id)) is not None:
                if is_final:
                    self._rate(each.action, each.time, each.suggested, _plus(self._rating_of(each), lesson))
                elif each.suggested is not None:
                    suggestions[id] = each.suggested

    def _cancel(self, id: str) -> None:
        if (job := self._open.pop(_as_issued(id), None)) is not None:
            self._timeline.at(job.time).of(job.action).jobs -= 1
            self._count_in_shadow(job, -1)
            self._add_usage(job, job.paid, -1.0)

    def _shadow(self) -> Shadow | None:
        if (shadow := self._shadow_sums) is None:
            return None
        total, agreed = Sums(), Sums()
        chosen, suggested = defaultdict[str, Sums](Sums), defaultdict[str, Sums](Sums)
        for action, by_suggestion in shadow.pairs.items():
            for suggestion, sums in by_suggestion.items():
                if sums.jobs:
                    for each in (total, chosen[action], suggested[suggestion]):
                        each.add(sums)
                    if action == suggestion:
                        agreed.add(sums)
        by_action = ({name: _totals(sums) for name, sums in each.items()} for each in (chosen, suggested))
        return Shadow(shadow.first, shadow.last, _totals(total), _totals(agreed), *by_action)
