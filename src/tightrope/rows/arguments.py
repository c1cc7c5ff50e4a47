"""Arguments that a Dispatcher and a Client read alike, with no engine: ids, batches and feedback."""

import re
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tightrope.errors import InputError, NotPendingError, shown

CONTEXT_ARRAY = "context"
"""The column that holds the whole context, when a problem gives `context` as a length."""

Row: TypeAlias = Mapping[str, Any] | NDArray[Any] | Sequence[float]
Usage: TypeAlias = Mapping[str, float | None]

ISSUER_DIGITS = 12


def id_prefix(issuer: int) -> str:
    """A decision's id is this, followed by its ticket."""
    return f"{issuer:0{ISSUER_DIGITS}x}-"


def parse_id(id: str) -> tuple[int, int]:
    """The ticket and the issuer."""
    try:
        ticket, issuer = int(id[ISSUER_DIGITS + 1 :]), int(id[:ISSUER_DIGITS], 16)
    except (TypeError, ValueError, LookupError):
        ticket = issuer = 0
    if not 0 < ticket < 2**63:
        raise NotPendingError(f"{shown(id)} is not a decision id; pass the `id` of what decide() returned")
    return ticket, issuer


def is_decision_id(text: str) -> bool:
    """Is it written as a policy writes them? `parse_id` is more lenient, and would take some UUIDs."""
    return re.fullmatch(rf"[0-9a-f]{{{ISSUER_DIGITS}}}-[0-9]+", text) is not None


class Feedback(NamedTuple):
    id: str
    reward: float | None
    cost: float | None
    usage: Usage | None


class FeedbackLists(NamedTuple):
    """Feedback as one list for each kind of figure, all of one length."""

    ids: list[str]
    rewards: list[Any] | None
    costs: list[Any] | None
    usage: dict[str, list[Any]]

    @classmethod
    def of(cls, batch: Sequence[Feedback]) -> Self:
        usages = [each.usage or {} for each in batch]
        names = dict.fromkeys(name for usage in usages for name in usage)
        return cls(
            [each.id for each in batch],
            [each.reward for each in batch],
            [each.cost for each in batch],
            {name: [usage.get(name) for usage in usages] for name in names},
        )

    def by_decision(self) -> list[Feedback]:
        rewards, costs = (values or [None] * len(self.ids) for values in (self.rewards, self.costs))
        return [
            Feedback(id, rewards[at], costs[at], {name: amounts[at] for name, amounts in self.usage.items()})
            for at, id in enumerate(self.ids)
        ]


def feedback_lists(
    ids: Sequence[str], reward: Any, cost: Any, usage: Mapping[str, Any] | None
) -> FeedbackLists:
    if usage is not None and not isinstance(usage, Mapping):
        raise InputError(f"usage must map late constraints to lists of numbers, not be {shown(usage)}")
    ids = as_list("ids", ids)
    return FeedbackLists(
        ids,
        None if reward is None else as_list("reward", reward, len(ids)),
        None if cost is None else as_list("cost", cost, len(ids)),
        {name: as_list(f"usage.{name}", values, len(ids)) for name, values in (usage or {}).items()},
    )


class Columns(Sequence[Any]):
    """Some columns of a frame, as lists. A row is put together only if it is asked for."""

    def __init__(self, values: dict[str, list[Any]], height: int) -> None:
        self.values, self._height = values, height

    def __len__(self) -> int:
        return self._height

    def __getitem__(self, position: Any) -> Any:
        range(self._height)[position]  # Ends an iteration, even without columns.
        return {name: values[position] for name, values in self.values.items()}


def as_batch(rows: Any, needed: Set[str]) -> Sequence[Any]:
    """`as_rows`, but of a frame only the columns that are `needed`, if it has each of them once."""
    is_arrow = hasattr(rows, "to_pylist") and hasattr(rows, "column_names")
    if is_arrow or hasattr(rows, "iter_rows") or hasattr(rows, "iterrows"):
        names = [name for name in (rows.column_names if is_arrow else rows.columns) if name in needed]
        if len(names) == len(set(names)) == len(needed):
            values = {name: rows[name].to_pylist() if is_arrow else rows[name].to_list() for name in names}
            return Columns(values, len(rows))
    return as_rows(rows)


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
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "fiubU":
        values = values.tolist()
    entries: list[Any] = values.to_pylist() if hasattr(values, "to_pylist") else list(values)  # Arrow
    if length is not None and len(entries) != length:
        raise InputError(f"{key} has {len(entries)} entries for {length} decisions")
    return entries
