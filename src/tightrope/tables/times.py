"""The time column, as seconds since 1970."""

import re
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import polars as pl

from tightrope.errors import InputError, shown
from tightrope.jit.state import Floats, Ints
from tightrope.problem.data import Data
from tightrope.tables.intervals import interval_starts
from tightrope.tables.sheet import Sheet, first
from tightrope.tables.suffixes import UNIVERSAL, folds_named, without_24, without_names
from tightrope.tables.zones import in_second_pass, utc_offsets

_LATEST = 1e11
"""The year 5138 in seconds, but 1973 in milliseconds."""
_FINER_UNITS = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_RECENT = (1e9, 4e9)
"""The years 2001 to 2096 in seconds. In a finer unit they can be neither seconds nor a date's digits."""
_DIGITS = "^(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9](([01][0-9]|2[0-4])([0-5][0-9]){0,2})?$"
_SPREADSHEET_DAYS = (25_569, 73_050)
"""The years 1970 to 2099, as spreadsheets number their days."""
_SHORT_DATES = (1900, 31_129_999)
"""Dates as digits, from a year alone to DDMMYYYY. As seconds, they are all in 1970."""
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?(?<date>.*?)"
    r"(?:(?:T|,?\s+)(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9](?:[.,][0-9]+)?))?"
    r"\s*(?<half>[ap]m)?\s*(?<utc>Z|UTC|GMT)?"
    r"(?:(?<sign>[+-])(?<hours_ahead>[01][0-9]):?(?<minutes_ahead>[0-5][0-9])?)?)?$"
)
_OFFSET = r":[0-9]{2}.*[+-][0-9:]+$"
_NAMED_MONTHS = ("%d %B %Y", "%B %d %Y", "%d %B %y", "%B %d %y", "%Y %B %d")
_WHOLE_MONTHS = ("%Y %m", "%m %Y", "%B %Y")
"""They are tried first, or a year's four digits would be cut in two to supply the day."""
_DATE_ORDERS = (
    (*_WHOLE_MONTHS, "%Y %m %d", "%d %m %Y", "%d %m %y", *_NAMED_MONTHS),
    (*_WHOLE_MONTHS, "%Y %m %d", "%m %d %Y", "%m %d %y", *_NAMED_MONTHS),
)
_SET_FORMAT = 'set data.time_format, such as "%d/%m/%Y %H:%M" or "%m/%d/%Y"'


class Clock(NamedTuple):
    """A column's times as they are written."""

    microseconds: Ints
    is_local: bool
    """Do they still need a zone?"""
    notes: tuple[str, ...] = ()
    names: pl.Series | None = None
    """The abbreviation of a zone after each time, if any has one."""

    def taking(self, rows: Ints) -> "Clock":
        names = None if self.names is None else self.names.gather(rows)
        return self._replace(microseconds=self.microseconds[rows], names=names)


def read_clock(sheet: Sheet, column: str, data: Data) -> Clock:
    values, notes = sheet.columns[column], tuple[str, ...]()
    if values.dtype.is_temporal() and values.dtype not in (pl.Time, pl.Duration):
        moments = values.cast(pl.Datetime("us")) if values.dtype == pl.Date else values
        _refuse(sheet, column, moments.is_null(), "is not a time")
        return Clock(moments.dt.epoch("us").to_numpy(), _is_local(moments))
    text = values.cast(pl.String).str.strip_chars()
    _refuse(sheet, column, text.fill_null("") == "", "is not a time")
    if (starts := interval_starts(text)) is not None and not _fits_format(text, data):
        notes = (f"The times in column {column!r} are intervals, and each was read as its start.",)
        text = starts
    is_number = text.head(1).cast(pl.Float64, strict=False)[0] is not None
    if data.time_format == "%s" or (data.time_format is None and is_number):
        return _counted(sheet, column, text, is_stated=data.time_format is not None)
    clock = _written(sheet, column, text, data.time_format)
    return clock._replace(notes=notes + clock.notes)


def _is_local(moments: pl.Series) -> bool:
    return getattr(moments.dtype, "time_zone", None) is None


def _counted(sheet: Sheet, column: str, text: pl.Series, is_stated: bool) -> Clock:
    seconds, notes = text.cast(pl.Float64, strict=False), tuple[str, ...]()
    if not is_stated:
        _refuse_dates_as_numbers(sheet, column, text, seconds)
        for unit, count in _FINER_UNITS.items():
            if (seconds / count).is_between(*_RECENT).all():
                seconds, notes = seconds / count, (f"Column {column!r} was read as {unit} since 1970.",)
        if (seconds.is_between(*_SHORT_DATES) & (seconds == seconds.round())).all(ignore_nulls=False):
            notes = (
                f"Column {column!r} was read as seconds, so its times are all in 1970. If {text[0]} is a date, "
                'set data.time_format, such as "%Y%m" or "%d%m%Y"; for seconds, "%s".',
            )
    unusable = seconds.is_null() | (seconds.abs() > _LATEST)
    _refuse(sheet, column, unusable, "is not a time in seconds since 1970")
    return Clock((seconds * 1e6).round().cast(pl.Int64).to_numpy(), is_local=False, notes=notes)


def _written(sheet: Sheet, column: str, text: pl.Series, time_format: str | None) -> Clock:
    plain, names = without_names(text)
    plain, early = without_24(plain)
    is_universal = (names.is_in(UNIVERSAL) | text.str.contains("[0-9]Z$")).fill_null(False).all()
    if time_format is None:
        # GMT may stand among offsets, such as GMT+1, or among other names, such as BST.
        if names.count() and names.is_in(UNIVERSAL).all():
            plain = plain.zip_with(names.is_null() | plain.str.contains(_OFFSET), plain + "Z")
        moments = _spelled(sheet, column, plain)
    else:
        moments = _formatted(plain, time_format)
        if names.count():
            # A format that spells out a local name has the last word.
            whole = _formatted(text, time_format)
            moments, names = whole.fill_null(moments), names.set(whole.is_not_null(), None)
        _refuse(sheet, column, moments.is_null(), f"does not fit data.time_format, {shown(time_format)}")
    notes = tuple[str, ...]()
    if (row := first(early)) is not None:
        notes = (
            f"In column {column!r}, 24:00 was read as 00:00 of the next day ({early.sum():,} in all, from "
            f"{sheet.place(row)}). If the times are the ends of intervals, a calendar limit books each one late.",
        )
    microseconds = (moments.dt.epoch("us") + early.cast(pl.Int64) * 86_400_000_000).to_numpy()
    is_local = _is_local(moments) and not is_universal
    return Clock(microseconds, is_local, notes, names if is_local and names.count() else None)


def placed_in(zone: tzinfo | None, clock: Clock, sheet: Sheet, column: str) -> tuple[Floats, list[str]]:
    """Seconds since 1970, for rows that run oldest first; and notes on the hours that came twice.

    `zone` is that of times without an offset; None if the problem does not settle it.
    """
    local = clock.microseconds
    if not clock.is_local:
        return local / 1e6, []
    if zone is None:
        raise sheet.error(
            0, column, "the constraints have different time zones, so times need an offset, or data.timezone"
        )
    before, after = utc_offsets(local // 1_000_000, zone)
    complaint = f"does not exist in {zone}: the clocks went forward. For another zone, set data.timezone"
    _refuse(sheet, column, pl.Series(before < after), complaint)
    twins, notes = np.flatnonzero(before > after), []
    if clock.names is not None:
        named = np.flatnonzero(clock.names.is_not_null())
        is_first, is_second = folds_named(local[named] // 1_000_000, clock.names.gather(named), zone)
        for row in named[~is_first & ~is_second][:1].tolist():
            complaint = f"{clock.names[row]} is not the time that {zone} kept then; set data.timezone"
            raise sheet.error(row, column, f'{complaint} to the zone of these times, such as "Europe/Paris"')
        before[named[~is_first]] = after[named[~is_first]]
        twins = np.setdiff1d(twins, named[is_first != is_second])
    if len(twins):
        second = in_second_pass(local, twins)
        before[second] = after[second]
        notes.append(
            f"The clocks of {zone} went back, so {len(twins):,} of the times in column {column!r} came twice "
            f"(from {sheet.place(int(twins[0]))}). By their order, {len(second):,} became the later one."
        )
    return (local - 1_000_000 * before) / 1e6, notes


def _refuse(sheet: Sheet, column: str, wrong: pl.Series, complaint: str) -> None:
    if (row := first(wrong)) is not None:
        value = sheet.columns[column][row]
        raise sheet.error(
            row, column, f"{'an empty cell' if value in (None, '') else shown(str(value))} {complaint}"
        )


def _refuse_dates_as_numbers(sheet: Sheet, column: str, text: pl.Series, seconds: pl.Series) -> None:
    if text.str.contains(_DIGITS).all():
        spelled = "%Y%m%d%H%M%S"[: len(text[0]) - 2]
        advice = f'may be a date or seconds; set data.time_format to "{spelled}" or "%s"'
    elif seconds.is_between(*_SPREADSHEET_DAYS).all():
        advice = 'may be a spreadsheet\'s date; format it as one, or for seconds set data.time_format = "%s"'
    else:
        return
    raise sheet.error(0, column, f"{text[0]} {advice}")


def _formatted(text: pl.Series, time_format: str) -> pl.Series:
    # Polars takes no hour without its minutes.
    rest = (" 00", " %M") if re.search("%[HI]", time_format) and "%M" not in time_format else ("", "")
    try:
        return _in_full_years(
            (text + rest[0]).str.to_datetime(time_format + rest[1], time_unit="us", strict=False)
        )
    except pl.exceptions.PolarsError:
        raise InputError(f"data.time_format cannot be {shown(time_format)}; {_SET_FORMAT}") from None


def _in_full_years(read: pl.Series) -> pl.Series:
    """%Y would take the 24 of "24 01 31" as the year 24."""
    return pl.select(pl.when(read.dt.year() >= 1000).then(read)).to_series()


def _fits_format(text: pl.Series, data: Data) -> bool:
    return data.time_format is not None and not _formatted(text.head(1), data.time_format).has_nulls()


def _spelled(sheet: Sheet, column: str, text: pl.Series) -> pl.Series:
    parts = text.str.extract_groups(_PARTS).struct.unnest()
    dates = parts["date"].str.replace(r"([0-9])(st|nd|rd|th)\b", "${1}").str.replace_all(r"[\s,./-]+", " ")
    day_first, month_first = (_dates(dates, formats) for formats in _DATE_ORDERS)
    days = min(day_first, month_first, key=pl.Series.null_count)
    _refuse(sheet, column, days.is_null(), f"is not a date in a known spelling; {_SET_FORMAT}")
    if not day_first.has_nulls() and not month_first.has_nulls():
        advice = _either_order(text[0])
        _refuse(sheet, column, day_first != month_first, f"may have its day or its month first; {advice}")
    if _may_start_with_year(dates, days):
        advice = 'set data.time_format, such as "%y-%m-%d" or "%d-%m-%y"'
        raise sheet.error(0, column, f"{shown(text[0])} may have its year first or last; {advice}")

    def number(part: str) -> pl.Series:
        return parts[part].str.replace(",", ".").cast(pl.Float64).fill_null(0)

    afternoon = parts["half"].str.to_lowercase() == "pm"
    hours = (number("hour") % 12 + afternoon.cast(pl.Float64) * 12).fill_null(number("hour"))
    ahead = (number("hours_ahead") * 60 + number("minutes_ahead")) * (parts["sign"] + "1").cast(pl.Float64)
    seconds = (hours * 60 + number("minute") - ahead.fill_null(0)) * 60 + number("second")
    moments = (days.dt.epoch("us") + (seconds * 1e6).round().cast(pl.Int64)).cast(pl.Datetime("us"))
    placed = parts["utc"].is_not_null() | parts["sign"].is_not_null()
    _refuse(
        sheet, column, placed != placed[0], "differs from the first row: give all times an offset, or none"
    )
    return moments.dt.replace_time_zone("UTC") if placed[0] else moments


def _may_start_with_year(dates: pl.Series, days: pl.Series) -> bool:
    """Read with their years last, the days 24-01-13 and 24-01-14 are a year apart."""
    steps = days.unique(maintain_order=True).to_physical().diff().abs().drop_nulls()
    return (steps >= 365).sum() > len(steps) / 2 and not _dates(dates, ("%y %m %d",)).has_nulls()


def _either_order(time: str) -> str:
    """Advice that can be pasted, where the time is plain digits."""
    parts = re.fullmatch(r"\d\d?([./-])\d\d?\1(\d\d)?\d\d(?:([ T])\d\d?:\d\d(:\d\d)?)?", time)
    if parts is None:
        return _SET_FORMAT
    mark, century, gap, seconds = parts.groups()
    rest = mark + ("%Y" if century else "%y") + (f"{gap}%H:%M" if gap else "") + (":%S" if seconds else "")
    return f'set data.time_format to "%d{mark}%m{rest}" or "%m{mark}%d{rest}"'


def _dates(text: pl.Series, formats: tuple[str, ...]) -> pl.Series:
    distinct = text.unique()
    days = pl.Series(dtype=pl.Date).extend_constant(None, len(distinct))
    for spelling in formats:
        days = days.fill_null(_in_full_years(distinct.str.to_date(spelling, strict=False)))
    return text.replace_strict(distinct, days, return_dtype=pl.Date)
