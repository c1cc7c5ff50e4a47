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
from tightrope.tables.zones import in_second_pass, utc_offsets

_LATEST = 1e11
"""The year 5138 in seconds, but 1973 in milliseconds."""
_SPREADSHEET_DAYS = (25_569, 73_050)
"""The years 1970 to 2099, as spreadsheets number their days."""
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?(?<date>.*?)"
    r"(?:(?:T|,?\s+)(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9](?:[.,][0-9]+)?))?"
    r"\s*(?<half>[ap]m)?\s*(?<utc>Z|UTC|GMT)?"
    r"(?:(?<sign>[+-])(?<hours_ahead>[01][0-9]):?(?<minutes_ahead>[0-5][0-9])?)?)?$"
)
_NAMED_MONTHS = ("%d %B %Y", "%B %d %Y", "%d %B %y", "%B %d %y", "%Y %B %d")
_DATE_ORDERS = (
    ("%Y %m %d", "%d %m %Y", "%d %m %y", *_NAMED_MONTHS),
    ("%Y %m %d", "%m %d %Y", "%m %d %y", *_NAMED_MONTHS),
)
_SET_FORMAT = 'set data.time_format, such as "%d/%m/%Y %H:%M" or "%m/%d/%Y"'


class Clock(NamedTuple):
    """A column's times as they are written."""

    microseconds: Ints
    is_local: bool
    """Do they still need a zone?"""
    notes: tuple[str, ...] = ()


def read_times(sheet: Sheet, column: str, data: Data, zone: tzinfo | None) -> Floats:
    """`zone` is that of times without an offset; None if the problem does not settle it."""
    return placed_in(zone, read_clock(sheet, column, data), sheet, column)[0]


def read_clock(sheet: Sheet, column: str, data: Data) -> Clock:
    values, notes = sheet.columns[column], tuple[str, ...]()
    if values.dtype.is_temporal() and values.dtype not in (pl.Time, pl.Duration):
        moments = values.cast(pl.Datetime("us")) if values.dtype == pl.Date else values
        _refuse(sheet, column, moments.is_null(), "is not a time")
    else:
        text = values.cast(pl.String).str.strip_chars()
        _refuse(sheet, column, text.fill_null("") == "", "is not a time")
        if (starts := interval_starts(text)) is not None and not _fits_format(text, data):
            notes = (f"The times in column {column!r} are intervals, and each was read as its start.",)
            text = starts
        seconds = text.cast(pl.Float64, strict=False)
        if data.time_format not in (None, "%s"):
            moments = _formatted(text, str(data.time_format))
            complaint = f"does not fit data.time_format, {shown(data.time_format)}"
            _refuse(sheet, column, moments.is_null(), complaint)
        elif data.time_format == "%s" or seconds[0] is not None:
            unusable = seconds.is_null() | (seconds.abs() > _LATEST)
            _refuse(sheet, column, unusable, "is not a time in seconds since 1970")
            if data.time_format is None:
                _refuse_dates_as_numbers(sheet, column, text, seconds)
            return Clock((seconds * 1e6).round().cast(pl.Int64).to_numpy(), is_local=False)
        else:
            moments = _spelled(sheet, column, text)
    return Clock(moments.dt.epoch("us").to_numpy(), getattr(moments.dtype, "time_zone", None) is None, notes)


def placed_in(zone: tzinfo | None, clock: Clock, sheet: Sheet, column: str) -> tuple[Floats, list[str]]:
    """Seconds since 1970, for rows that run oldest first; and notes on the hours that came twice."""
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
    if text.str.contains("^(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]$").all():
        advice = 'may be a date or seconds; set data.time_format to "%Y%m%d" or "%s"'
    elif seconds.is_between(*_SPREADSHEET_DAYS).all():
        advice = 'may be a spreadsheet\'s date; format it as one, or for seconds set data.time_format = "%s"'
    else:
        return
    raise sheet.error(0, column, f"{text[0]} {advice}")


def _formatted(text: pl.Series, time_format: str) -> pl.Series:
    try:
        return text.str.to_datetime(time_format, time_unit="us", strict=False)
    except pl.exceptions.PolarsError:
        raise InputError(f"data.time_format cannot be {shown(time_format)}; {_SET_FORMAT}") from None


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
        read = distinct.str.to_date(spelling, strict=False)
        # %Y would take the 24 of "24 01 31" as the year 24.
        days = days.fill_null(pl.select(pl.when(read.dt.year() >= 1000).then(read)).to_series())
    return text.replace_strict(distinct, days, return_dtype=pl.Date)
