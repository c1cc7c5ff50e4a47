"""Calendar periods in a time zone, and times as users give them."""

import math
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta, tzinfo
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np

from tightrope.errors import InputError, shown
from tightrope.problem.constraints import Constraint, zone_of
from tightrope.problem.periods import length_of

Time: TypeAlias = datetime | date | np.datetime64 | str | float
"""A moment: a datetime, ISO 8601 text, or seconds since 1970."""

_MONDAY = datetime(2001, 1, 1)
"""And the first of a year: where periods begin, unless `starts` says otherwise."""
EARLIEST, LATEST = (
    datetime(1900, 1, 1, tzinfo=UTC).timestamp(),
    datetime(3000, 1, 1, tzinfo=UTC).timestamp(),
)


class Period(NamedTuple):
    start: float
    end: float


def period_of(time: float, constraint: Constraint) -> Period:
    return period_at(time, constraint.per, zone_of(constraint), constraint.starts)


def period_at(time: float, per: str, zone: tzinfo, starts: object = None) -> Period:
    """The period that has `time`. Weeks start on Monday; a day is 23 or 25 hours when the clocks change."""
    length, local = length_of(per), datetime.fromtimestamp(math.floor(time), zone)
    anchor = _MONDAY if starts is None else datetime.fromisoformat(str(starts))
    anchor = anchor.astimezone(zone).replace(tzinfo=None) if anchor.tzinfo else anchor
    since = (local.replace(tzinfo=None) - anchor) // timedelta(seconds=1)
    if length.unit == "seconds" and length.size <= 3600:
        # These are as long as ever when the clocks change, so an hour that is repeated is two periods.
        if 3600 % length.size:
            since = math.floor(time - anchor.replace(tzinfo=zone).timestamp())
        start = math.floor(time) - since % length.size
        return Period(start, start + length.size)

    def boundary(count: int) -> float:
        if length.unit == "seconds":
            return (anchor + timedelta(seconds=count * length.size)).replace(tzinfo=zone).timestamp()
        year, month = divmod(12 * anchor.year + anchor.month - 1 + count * length.size, 12)
        day = min(anchor.day, monthrange(year, month + 1)[1])
        return anchor.replace(year, month + 1, day, tzinfo=zone).timestamp()

    count = math.floor(since / length.mean_seconds)
    while boundary(count) > time:
        count -= 1
    # Where clocks go back across a boundary, the repeated minutes belong to the period that has begun.
    while boundary(count + 1) <= time:
        count += 1
    return Period(boundary(count), boundary(count + 1))


def periods_between(start: float, end: float, per: str) -> int:
    """How many periods lie between two boundaries. Rounding absorbs uneven months and clock changes."""
    return max(0, round((end - start) / length_of(per).mean_seconds))


def seconds(time: Time, zone: tzinfo | None, key: str = "time") -> float:
    """Seconds since 1970. A time without an offset is read in `zone`, and refused if that is None."""
    if type(time) is float and EARLIEST <= time < LATEST:
        return time
    moment: object = time
    if isinstance(time, np.datetime64):
        moment = time.astype("datetime64[us]").item()
    elif isinstance(time, str):
        try:
            moment = datetime.fromisoformat(time.strip())
        except ValueError:
            raise InputError(
                f"{key} must be ISO 8601, such as '2026-03-01T09:30:00Z', not {shown(time)}"
            ) from None
    if isinstance(moment, date) and moment == moment:  # A missing time of pandas is a date, too.
        if not isinstance(moment, datetime):
            moment = datetime(moment.year, moment.month, moment.day)
        if moment.tzinfo is None and zone is None:
            raise InputError(f"{key} needs an offset, because the constraints use several time zones")
        moment = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    if isinstance(moment, bool) or not isinstance(moment, Real):
        raise InputError(f"{key} must be a datetime, ISO 8601 text or seconds since 1970, not {shown(time)}")
    if not EARLIEST <= float(moment) < LATEST:
        raise InputError(f"{key} must be in the years 1900 to 2999 (a number is seconds), not {shown(time)}")
    return float(moment)


def spelled(time: float) -> str:
    return datetime.fromtimestamp(math.floor(time), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
