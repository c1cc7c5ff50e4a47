"""Whether a table's rows are in the order of their times. A little disorder is ordinary."""

import numpy as np

from tightrope.jit.state import Floats
from tightrope.problem import Problem
from tightrope.problem.periods import length_of
from tightrope.tables.sheet import Sheet

_DAY = 86_400
_ORDINARY_LAG = {"minute": 3600, "hour": 3600}
"""By calendar period; a day for the longer ones."""
_MOST_FAR_BEHIND = 0.1
"""The share of rows far out of place beyond which a calendar backtest means nothing."""
_SUSPECT_GAP = 27 * _DAY
"""A mistyped month or year leaves at least this gap."""


def check_order(sheet: Sheet, times: Floats, problem: Problem) -> list[str]:
    """Refuse disorder that would ruin a calendar backtest, and return notes on the rest."""
    column, steps = str(problem.data.time), np.diff(times)
    periods = [constraint.per for constraint in problem.constraints.values() if constraint.on_calendar]
    lags = np.maximum.accumulate(times) - times
    far = lags > min(
        (_ORDINARY_LAG.get(per, min(length_of(per).mean_seconds, _DAY)) for per in periods), default=_DAY
    )
    newest_first = (steps < 0).sum() > 1 + 9 * (steps > 0).sum() and times[-1] < times[0]
    if newest_first or far.any():
        row = int((steps < 0).argmax()) + 1 if newest_first else int(far.argmax())
        found = (
            "the rows run newest first"
            if newest_first
            else f"this time is {_duration(lags[row])} before that of {sheet.place(int(times[:row].argmax()))}"
            f" (rows far out of order: {far.sum():,} of {len(times):,})"
        )
        complaint = sheet.error(
            row,
            column,
            f"{found}. An earlier time counts as the latest seen, so sort the rows or mend the time",
        )
        if periods and (newest_first or (far.sum() > 1 and far.mean() > _MOST_FAR_BEHIND)):
            raise complaint
        return [f"{complaint}."]
    if periods and len(steps) > 1 and (gap := steps.max()) > max(_SUSPECT_GAP, np.ptp(times) / 2):
        found = f"this time is {_duration(gap)} after the one above, which is most of the table's span"
        return [f"{sheet.error(int(steps.argmax()) + 1, column, found)}. Check both for a mistyped date."]
    return []


def _duration(seconds: float) -> str:
    return f"{seconds / _DAY:,.0f} days" if seconds >= 2 * _DAY else f"{seconds / 3600:.1f} hours"
