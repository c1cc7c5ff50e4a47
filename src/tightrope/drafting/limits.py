"""A dispatch limit that binds: one that the best action cannot keep alone."""

from collections.abc import Sequence
from typing import NamedTuple

from tightrope.drafting.writing import Draft, between, quoted, rounded
from tightrope.jit.state import Floats


class Usage(NamedTuple):
    label: str
    stated: object
    means: Floats
    """Per job, for each action."""
    known_ahead: bool


def write_limit(
    draft: Draft, actions: Sequence[str], best: int, usage: Usage | None, may_be_hard: bool
) -> None:
    limit = usage and between(usage.means.min(), usage.means[best], 1 / 3)
    if usage is None or limit is None:
        draft.table("constraints", "share")
        cause = (
            "No column shows what an action uses"
            if usage is None
            else f"The best action is also lowest in {usage.label}"
        )
        draft.comment(f"{cause}, so this limits the share of jobs that go to the best one.")
        draft.key("usage", {actions[best]: 1})
        draft.key("at_most", rounded(1 / (len(actions) + 1), 1))
    else:
        cheapest = int(usage.means.argmin())
        # In feedback, `cost` is the objective of a problem that minimises.
        draft.table("constraints", {"": "usage", "cost": "spend"}.get(usage.label, usage.label))
        draft.comment(
            f"Per job, the cheapest action, {quoted(actions[cheapest])}, uses {rounded(usage.means[cheapest]):g}. "
            f"The best, {quoted(actions[best])}, uses {rounded(usage.means[best]):g}."
        )
        draft.key("usage", usage.stated)
        draft.key("at_most", limit, "per job, on average: about a third of the way between them")
        if not usage.known_ahead:
            draft.key(
                "late", True, "seen only after deciding; if it is known before, put hard = true in its place"
            )
            return
        may_be_hard &= limit >= 0
    if may_be_hard:
        draft.key("hard", True, "never broken: a job that no action fits is declined")
