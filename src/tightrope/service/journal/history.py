"""A past decision, put together from the lines of the journal that mention it."""

from collections.abc import Iterable

from tightrope.dispatch.control import round_of
from tightrope.dispatch.feedback import is_moot
from tightrope.rows.arguments import parse_id
from tightrope.service.journal import entries
from tightrope.service.messages import PastDecision
from tightrope.service.stores.decisions import Mention
from tightrope.service.stores.store import Store

_OLD_ENTRIES_INDEXED = 100_000
"""Of a journal of format 1, which had no index. More would hold up the upgrade."""


def mentions(policy: str, position: int, entry: entries.Entry) -> list[Mention]:
    match entry:
        case entries.Dispatched():
            return [Mention(policy, round_of(choice.id), position, True) for choice in entry.choices]
        case entries.Learned() | entries.Settled():
            # Feedback for a declined job is ignored, so its id may be anything.
            ids = (lesson.id for lesson in entry.lessons if not is_moot(lesson.id, None))
            return [Mention(policy, round_of(id), position, False) for id in ids]
        case entries.Cancelled() if not is_moot(entry.id, None):
            return [Mention(policy, round_of(entry.id), position, False)]
    return []


def index_old_entries(store: Store, policy: str, last_position: int) -> None:
    for position, _, entry in store.entries_after(policy, last_position - _OLD_ENTRIES_INDEXED):
        store.add_mentions(mentions(policy, position, entries.decode(entry)))


def past_decision(id: str, lines: Iterable[tuple[float, bytes]]) -> PastDecision | None:
    """One that the journal does not end is given as expired: only the policy knows if it still waits."""
    wanted, past = parse_id(id), None
    for time, content in lines:
        entry = entries.decode(content)
        if isinstance(entry, entries.Dispatched):
            past = next((_as_made(each, time) for each in entry.choices if parse_id(each.id) == wanted), None)
        elif past is None:
            break
        elif isinstance(entry, entries.Cancelled):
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
