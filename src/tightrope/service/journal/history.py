"""A past decision, put together from the lines of the journal that mention it."""

from collections.abc import Iterable

from tightrope.dispatch.control import round_of
from tightrope.dispatch.feedback import is_moot
from tightrope.rows.arguments import parse_id
from tightrope.service.journal import entries
from tightrope.service.messages import PastDecision
from tightrope.service.stores.decisions import LINES_PER_MENTION, Mention
from tightrope.service.stores.store import Store

_OLD_ENTRIES_INDEXED = 100_000
"""Of a journal of format 1, which had no index. More would hold up the upgrade."""


class Index:
    """Makes the mentions by which a decision's lines are found. Most decisions share that of one just before."""

    def __init__(self, policy: str) -> None:
        self._policy, self._reach = policy, 0
        """The first position that the latest mention of a decision does not lead to."""

    def mentions(self, first_position: int, made: Iterable[entries.Entry]) -> list[Mention]:
        found, policy = [], self._policy
        for position, entry in enumerate(made, first_position):
            if type(entry) is entries.Dispatched:
                if position >= self._reach and entry.choices:
                    found.append(Mention(policy, round_of(entry.choices[0].id), position, True))
                    self._reach = position + LINES_PER_MENTION
            else:
                # Feedback for a declined job is ignored, so its id may be anything.
                ids = [id for id in _ids_in_feedback(entry) if not is_moot(id, None)]
                found += [Mention(policy, round_of(id), position, False) for id in ids]
        return found


def _ids_in_feedback(entry: entries.Entry) -> list[str]:
    if type(entry) is entries.Learned or type(entry) is entries.Settled:
        return [lesson.id for lesson in entry.lessons]
    return [entry.id] if type(entry) is entries.Cancelled else []


def index_old_entries(store: Store, policy: str, last_position: int) -> None:
    index = Index(policy)
    for position, _, entry in store.entries_after(policy, last_position - _OLD_ENTRIES_INDEXED):
        store.add_mentions(index.mentions(position, [entries.decode(entry)]))


def past_decision(store: Store, policy: str, id: str) -> PastDecision | None:
    """One that the journal does not end is given as expired: only the policy knows if it still waits."""
    wanted, round = parse_id(id), round_of(id)
    made = (
        _as_made(choice, time)
        for time, content in store.lines_near_decision(policy, round, b'-%d"' % wanted[0])
        if isinstance(entry := entries.decode(content), entries.Dispatched)
        for choice in entry.choices
        if parse_id(choice.id) == wanted
    )
    if (past := next(made, None)) is None:
        return None
    for entry in map(entries.decode, store.feedback_about(policy, round)):
        if isinstance(entry, entries.Cancelled):
            past.state = "cancelled"
        elif isinstance(entry, entries.Learned | entries.Settled):
            _add(past, next(each for each in entry.lessons if parse_id(each.id) == wanted))
            if isinstance(entry, entries.Learned) and entry.final:
                past.state = "ended"
    return past


def _as_made(choice: entries.Choice, time: float) -> PastDecision:
    chances, action = choice.probabilities, choice.action
    probability = 1.0 if not chances else chances[action] if action else 1.0 - sum(chances.values())
    return PastDecision(
        id=choice.id,
        time=time,
        row=None if choice.is_erased else choice.row,
        action=action,
        probability=choice.record.probability if choice.record else probability,
        state="declined" if action is None else "expired",
        is_record=choice.record is not None,
        suggested=choice.record.suggested if choice.record else None,
    )


def _add(past: PastDecision, lesson: entries.Lesson) -> None:
    if lesson.reward is not None:
        past.reward = (past.reward or 0.0) + lesson.reward
    if lesson.cost is not None:
        past.cost = (past.cost or 0.0) + lesson.cost
    past.usage |= {name: amount for name, amount in (lesson.usage or {}).items() if amount is not None}
