"""Which columns the policy may see. A doubtful one is left out, because a leak would flatter the backtest."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from tightrope.drafting import words
from tightrope.drafting.columns import Column, Survey
from tightrope.drafting.families import splits
from tightrope.drafting.writing import Draft
from tightrope.errors import InputError
from tightrope.jit.state import Floats
from tightrope.problem.dispatch import CONTEXT_TYPES, MOST_CONTEXT, MOST_VECTORS
from tightrope.rows.text import TEXT_CELLS
from tightrope.tables.sheet import header_key
from tightrope.tables.vectors import MOST_CELLS

_GIVES_AWAY = 0.98
"""The share of an outcome's variance that no honest column explains."""
_ROWS_COMPARED = 5_000
_ROWS_PER_GROUP = 10
_ACTIONS_COMPARED = 50


def sort_context(
    survey: Survey, used: Collection[str], actions: Sequence[str], rewards: Floats | None
) -> list[tuple[Column, str]]:
    """Each column that is not `used`, and why it is left out; with no reason, it is context."""
    step = -(-survey.sheet.height // _ROWS_COMPARED)
    outcomes = None
    if rewards is not None:
        known = np.nan_to_num(rewards[::step])
        summaries = [known.sum(axis=1), known.max(axis=1), known.min(axis=1), known.argmax(axis=1)]
        outcomes = np.column_stack([known[:, :_ACTIONS_COMPARED], known[:, 0] - known[:, -1], *summaries])
    keys = set(map(header_key, actions))
    room = {"any": MOST_CONTEXT, "wide": min(MOST_VECTORS, MOST_CELLS // (survey.sheet.height * TEXT_CELLS))}
    sorted_columns, stated = [], {survey.column(name, "--context").name for name in survey.hints.context}
    if clash := stated.intersection([*used, survey.time.name] if survey.time else used):
        raise InputError(f"--context cannot name {min(clash)!r}, which the problem needs for something else")
    for column in (
        column for column in survey.columns if column.name not in used and column is not survey.time
    ):
        reason = _reason(column, keys)
        if stated:
            reason = "" if column.name in stated else "--context does not name it"
        elif not reason and outcomes is not None and _gives_away(column, step, outcomes):
            reason = "it gives the outcome away"
        wide = column.kind in ("text", "vector")
        if not reason and (not room["any"] or (wide and not room["wide"])):
            reason = "there is no room for more context"
        if not reason:
            room = {"any": room["any"] - 1, "wide": room["wide"] - wide}
        sorted_columns.append((column, reason))
    return sorted_columns


def write_context(draft: Draft, columns: Sequence[tuple[Column, str]]) -> None:
    if not columns:
        return
    draft.table("context")
    draft.comment("What the policy sees of each job. Keep only what is known before deciding.")
    for column, reason in sorted(columns, key=lambda entry: bool(entry[1])):
        kind = column.kind if column.kind in CONTEXT_TYPES else "category"
        draft.key(column.name, kind, reason and f"left out: {reason}", active=not reason)


def _reason(column: Column, actions: Collection[str]) -> str:
    if column.kind not in CONTEXT_TYPES:
        return {"id": "it looks like an id", "time": "it is a time"}.get(
            column.kind, "its type cannot be read"
        )
    if column.fault and column.kind in ("number", "vector"):
        return column.fault
    if any(
        header_key(part) in actions for part in [column.name, *(item for _, item, _ in splits(column.name))]
    ):
        return "it belongs to one action, and may be its outcome"
    metered = words.suggests(column.name, words.METERED) and not words.suggests(column.name, words.BEFOREHAND)
    if metered or words.suggests(column.name, words.AFTERWARDS):
        return "its name suggests an outcome"
    if column.kind != "vector" and column.values.n_unique() < 2:
        return "it never varies"
    return ""


def explained(numbers: Floats, targets: Floats) -> Floats:
    """The share of each target's variance that a straight line in `numbers` explains."""
    numbers, targets = numbers - numbers.mean(), targets - targets.mean(axis=0)
    spread = np.sqrt(numbers @ numbers) * np.sqrt((targets**2).sum(axis=0))
    shares: Floats = np.divide(numbers @ targets, spread, out=np.zeros(len(spread)), where=spread > 0) ** 2
    return shares


def _gives_away(column: Column, step: int, outcomes: Floats) -> bool:
    if column.kind in ("text", "vector") or len(outcomes) < 2 * _ROWS_PER_GROUP:
        return False
    if (
        column.numbers is not None
        and explained(np.nan_to_num(column.numbers[::step]), outcomes).max() > _GIVES_AWAY
    ):
        return True
    groups = column.values.gather_every(step).cast(pl.String).fill_null("").rank("dense").to_numpy() - 1
    counts = np.bincount(groups)
    if len(counts) * _ROWS_PER_GROUP > len(groups):
        return False
    for outcome in outcomes.T:
        means = np.bincount(groups, outcome) / counts
        if np.ptp(outcome) > 0 and means[groups].var() > _GIVES_AWAY * outcome.var():
            return True
    return False
