"""Calendar periods in a time zone, and times as users give them."""

import math
from datetime import UTC, date, datetime, timedelta, tzinfo
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np

from tightrope.errors import InputError, shown

Time: TypeAlias = datetime | date | np.datetime64 | str | float
"""A moment: a datetime, ISO 8601 text, or seconds since 1970."""

_SECONDS = {"minute": 60, "hour": 3600}
EARLIEST, LATEST = (
    datetime(1900, 1, 1, tzinfo=UTC).timestamp(),
    datetime(3000, 1, 1, tzinfo=UTC).timestamp(),
)


class Period(NamedTuple):
    start: float
    end: float


def period_at(time: float, per: str, zone: tzinfo) -> Period:
    """The period that has `time`. Weeks start on Monday; a day is 23 or 25 hours when the clocks change."""
    local = datetime.fromtimestamp(math.floor(time), zone)
    if per in _SECONDS:
        offset = (local.utcoffset() or timedelta()).total_seconds()
        start = math.floor(time) - (math.floor(time) + offset) % _SECONDS[per]
        return Period(start, start + _SECONDS[per])
    first = local.date()
    if per == "day":
        following = first + timedelta(days=1)
    elif per == "week":
        first -= timedelta(days=first.weekday())
        following = first + timedelta(days=7)
    else:
        first = first.replace(day=1)
        following = (first + timedelta(days=32)).replace(day=1)
    period = Period(_midnight(first, zone), _midnight(following, zone))
    # Where clocks go back across midnight, the repeated minutes belong to the day that has begun.
    return period if time < period.end else period_at(time + 3600, per, zone)


def _midnight(day: date, zone: tzinfo) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()


def periods_between(start: float, end: float, per: str) -> int:
    """How many periods lie between two boundaries. Rounding absorbs uneven months and clock changes."""
    mean_length = _SECONDS.get(per) or 86_400 * {"day": 1, "week": 7, "month": 365.2425 / 12}[per]
    return max(0, round((end - start) / mean_length))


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
    if isinstance(moment, date):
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
