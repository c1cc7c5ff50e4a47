"""Arguments that a Dispatcher and a Client read alike, with no engine: ids, batches and feedback."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tightrope.errors import InputError, NotPendingError, shown

CONTEXT_ARRAY = "context"
"""The column that holds the whole context, when a problem gives `context` as a length."""

Row: TypeAlias = Mapping[str, Any] | NDArray[Any] | Sequence[float]
Usage: TypeAlias = Mapping[str, float | None]

_ISSUER_DIGITS = 12


def id_prefix(issuer: int) -> str:
    """A decision's id is this, followed by its ticket."""
    return f"{issuer:0{_ISSUER_DIGITS}x}-"


def parse_id(id: str) -> tuple[int, int]:
    """The ticket and the issuer."""
    try:
        ticket, issuer = int(id[_ISSUER_DIGITS + 1 :]), int(id[:_ISSUER_DIGITS], 16)
    except (TypeError, ValueError, LookupError):
        ticket = issuer = 0
    if not 0 < ticket < 2**63:
        raise NotPendingError(f"{shown(id)} is not a decision id; pass the `id` of what decide() returned")
    return ticket, issuer


def is_decision_id(text: str) -> bool:
    """Is it written as a policy writes them? `parse_id` is more lenient, and would take some UUIDs."""
    return re.fullmatch(rf"[0-9a-f]{{{_ISSUER_DIGITS}}}-[0-9]+", text) is not None


class Feedback(NamedTuple):
    id: str
    reward: float | None
    cost: float | None
    usage: Usage | None


def by_decision(
    ids: Sequence[str], reward: Any, cost: Any, usage: Mapping[str, Any] | None
) -> list[Feedback]:
    """Feedback that was given as one list for each kind of figure."""
    if usage is not None and not isinstance(usage, Mapping):
        raise InputError(f"usage must map late constraints to lists of numbers, not be {shown(usage)}")
    ids = as_list("ids", ids)
    rewards, costs = (
        [None] * len(ids) if values is None else as_list(key, values, len(ids))
        for key, values in (("reward", reward), ("cost", cost))
    )
    amounts = {name: as_list(f"usage.{name}", values, len(ids)) for name, values in (usage or {}).items()}
    return [
        Feedback(id, rewards[position], costs[position], {name: amounts[name][position] for name in amounts})
        for position, id in enumerate(ids)
    ]


def as_rows(rows: Any) -> list[Any]:
    """A frame iterates over its columns, so it is asked for its rows."""
    if hasattr(rows, "iter_rows"):  # Polars
        rows = rows.iter_rows(named=True)
    elif hasattr(rows, "iterrows"):  # pandas
        rows = rows.to_dict("records")
    elif hasattr(rows, "to_pylist"):  # Arrow
        rows = rows.to_pylist()
    return as_list("rows", rows)


def as_list(key: str, values: Any, length: int | None = None) -> list[Any]:
    if isinstance(values, str | Mapping) or not hasattr(values, "__iter__"):
        raise InputError(f"{key} must be a list with one entry per decision, not {shown(values)}")
    entries = list(values)
    if length is not None and len(entries) != length:
        raise InputError(f"{key} has {len(entries)} entries for {length} decisions")
    return entries
