"""The values of `per`, and how long each is."""

import re
from datetime import date, datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from tightrope.errors import InputError, hint, shown

DAY = 86_400
LONGEST = 3660 * DAY
_MONTH = 365.2425 / 12 * DAY
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


class Length(NamedTuple):
    """So many seconds of a local clock, or so many calendar months."""

    size: int
    unit: Literal["seconds", "months"]

    @property
    def mean_seconds(self) -> float:
        return self.size * (_MONTH if self.unit == "months" else 1.0)


_NAMED = {
    "minute": Length(60, "seconds"),
    "hour": Length(3600, "seconds"),
    "day": Length(DAY, "seconds"),
    "week": Length(7 * DAY, "seconds"),
    "month": Length(1, "months"),
    "quarter": Length(3, "months"),
    "year": Length(12, "months"),
}
NOT_ON_CALENDAR = ("round", "run")


@lru_cache(256)
def length_of(per: str) -> Length:
    """Of a `per` that follows the calendar."""
    if per in _NAMED:
        return _NAMED[per]
    if not (match := re.fullmatch(r"([0-9]{1,9})(s|min|h|d|w)", per)):
        raise KeyError(per)
    return Length(int(match[1]) * _SECONDS[match[2]], "seconds")


def parse_per(key: str, value: object) -> str:
    names = (*NOT_ON_CALENDAR, *_NAMED)
    if isinstance(value, str) and value in names:
        return value
    if not isinstance(value, str) or not value[:1].isdigit():
        raise InputError(f"{key} cannot be {shown(value)}; {hint(value, names)}")
    per = value.replace(" ", "")
    try:
        seconds = length_of(per).size
    except KeyError:
        raise InputError(
            f'{key} cannot be {shown(value)}; a length is a whole number with s, min, h, d or w, such as "30d". '
            'For months, use "month", "quarter" or "year"'
        ) from None
    if not 0 < seconds <= LONGEST:
        raise InputError(f'{key} must be from "1s" to "{LONGEST // DAY}d", not {shown(value)}')
    return per


def parse_starts(key: str, value: object) -> str:
    """As ISO 8601 text, which any file can hold."""
    moment = value
    try:
        moment = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
    except ValueError:
        moment = None
    if not isinstance(moment, date) or not 1900 <= moment.year < 3000:
        raise InputError(
            f"{key} must be a date or time at which a period begins, such as 2026-01-15, not {shown(value)}"
        )
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return moment.replace(microsecond=0).isoformat()
