"""A table's rows in the order of their times. A little disorder is ordinary."""

import re
from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from tightrope.jit.state import Floats, Ints
from tightrope.problem import Problem
from tightrope.problem.data import Data
from tightrope.problem.periods import length_of
from tightrope.tables.numbers import has_no_number
from tightrope.tables.sheet import Sheet
from tightrope.tables.times import placed_in, read_clock
from tightrope.tables.zones import utc_offsets

_HOUR, _DAY = 3600, 86_400
_ORDINARY_LAG = {"minute": _HOUR, "hour": _HOUR}
"""By calendar period; a day for the longer ones."""
_MOST_FAR_BEHIND = 0.1
"""The share of rows far out of place beyond which a calendar backtest means nothing."""
_SUSPECT_GAP = 27 * _DAY
"""A mistyped month or year leaves at least this gap."""
_says_utc = re.compile(r"(UTC|GMT|(?<![a-z])(utc|gmt)|Utc)(?![a-z]|\s*[+-]\s*[0-9])").search


class Timeline(NamedTuple):
    sheet: Sheet
    """With its rows in that order, and notes on what was done."""
    times: Floats
    moved: Ints | None
    """Where each row was before, if any has moved."""


def zone_of_table(data: Data, otherwise: tzinfo | None) -> tzinfo | None:
    return otherwise if data.timezone is None else ZoneInfo(data.timezone)


def oldest_first(sheet: Sheet, column: str, data: Data, zone: tzinfo | None) -> Timeline:
    """Turn a table round if it runs newest first, and sort one that comes from several files."""
    clock, moved = read_clock(sheet, column, data), None
    sheet, steps = sheet.noting(*clock.notes), np.diff(clock.microseconds)
    back, forward = (steps < 0).sum(), (steps > 0).sum()
    # Only a long step shows a direction: two rows alone may be the twin hours of one night.
    if (
        back > 9 * forward
        and clock.microseconds[0] > clock.microseconds[-1]
        and (back > 1 or steps.min() <= -_HOUR * 1e6)
    ):
        moved = np.arange(sheet.height)[::-1].copy()
        note = f"The rows of {sheet.name} run newest first, so they were read from the last to the first."
    elif sheet.in_parts and steps.min(initial=0) < -_HOUR * 1e6:
        moved = np.argsort(clock.microseconds, kind="stable")
        note = f"The rows of {sheet.name} were sorted by column {column!r}."
    if moved is not None:
        sheet, clock = sheet.taking(moved).noting(note), clock.taking(moved)
    times, notes = placed_in(zone, clock, sheet, column)
    if data.timezone is None and _says_utc(column) and (times != clock.microseconds / 1e6).any():
        notes.append(
            f"Column {column!r} is named as if in UTC, but its times were read in the constraints' zone, {zone}. "
            'If they are in UTC, set data.timezone = "UTC".'
        )
    return Timeline(sheet.noting(*notes), times, moved)


def without_skipped_hours(
    sheet: Sheet, column: str, numeric: Sequence[str], data: Data, zone: tzinfo | None
) -> Sheet:
    """Markets keep a row with no numbers for the hour that the clocks skip."""
    if zone is None or not numeric:
        return sheet
    blank = np.flatnonzero(has_no_number(sheet.columns[numeric[0]]).to_numpy())
    for name in numeric[1:]:
        blank = blank[has_no_number(sheet.columns[name].gather(blank)).to_numpy()]
    if not 0 < len(blank) < sheet.height:
        return sheet
    if not (clock := read_clock(sheet, column, data)).is_local:
        return sheet
    before, after = utc_offsets(clock.microseconds[blank] // 1_000_000, zone)
    if not len(skipped := blank[before < after]):
        return sheet
    return sheet.taking(np.delete(np.arange(sheet.height), skipped)).noting(
        f"Rows with no numbers, at times that the clocks of {zone} skipped, were left out "
        f"({len(skipped):,} in all, from {sheet.place(int(skipped[0]))})."
    )


def check_order(sheet: Sheet, times: Floats, problem: Problem) -> list[str]:
    """Refuse disorder that would ruin a calendar backtest, and return notes on the rest."""
    column, steps = str(problem.data.time), np.diff(times)
    periods = [constraint.per for constraint in problem.constraints.values() if constraint.on_calendar]
    lags = np.maximum.accumulate(times) - times
    far = lags > min(
        (_ORDINARY_LAG.get(per, min(length_of(per).mean_seconds, _DAY)) for per in periods), default=_DAY
    )
    if far.any():
        row = int(far.argmax())
        found = (
            f"this time is {duration_in_words(lags[row])} before that of {sheet.place(int(times[:row].argmax()))}"
            f" (rows far out of order: {far.sum():,} of {len(times):,})"
        )
        complaint = sheet.error(
            row,
            column,
            f"{found}. An earlier time counts as the latest seen, so sort the rows or mend the time",
        )
        if periods and far.sum() > 1 and far.mean() > _MOST_FAR_BEHIND:
            raise complaint
        return [f"{complaint}."]
    if periods and len(steps) > 1 and (gap := steps.max()) > max(_SUSPECT_GAP, np.ptp(times) / 2):
        found = (
            f"this time is {duration_in_words(gap)} after the one above, which is most of the table's span"
        )
        return [f"{sheet.error(int(steps.argmax()) + 1, column, found)}. Check both for a mistyped date."]
    if any(length_of(per).mean_seconds < _DAY for per in periods) and are_shared_dates(times):
        return [
            f"Column {column!r} seems to hold only dates, so all of a day's rows fell in one period of a shorter "
            "limit. If the time of day is in another column, join the two."
        ]
    return []


def are_shared_dates(times: Floats) -> bool:
    """Are they whole days apart, with several rows to a day? A day on which the clocks change is shorter."""
    days = np.unique(times)
    return len(days) <= 0.6 * len(times) and bool(np.diff(days).min(initial=_DAY) >= _DAY - _HOUR)


def duration_in_words(seconds: float) -> str:
    if seconds < _HOUR:
        return f"{seconds / 60:.3g} minutes" if seconds > 60 else f"{seconds:.3g} seconds"
    return f"{seconds / _DAY:,.0f} days" if seconds >= 2 * _DAY else f"{seconds / _HOUR:.1f} hours"
