"""Times that are written as an interval, "start - end", as markets and meters write them."""

import polars as pl

_CLOCK = r"[0-9]:[0-9]{2}"
_DATE = r"[0-9]{1,4}[./-][0-9]{1,2}[./-][0-9]{1,4}"
_TO = r"(?:\s+(?:-|to)\s+|\s*[\x{2013}\x{2014}]\s*)"
_START = "|".join(
    (
        rf"^(.*?{_CLOCK}.*?){_TO}.*{_CLOCK}",
        rf"^(.*?{_CLOCK}[^/]*?)[/-]{_DATE}.*{_CLOCK}",
        rf"^({_DATE})(?:{_TO}|/){_DATE}$",
    )
)
_TWO_CLOCKS = r"[ T]([0-9]{1,2}):([0-9]{2})-([0-9]{1,2}):([0-9]{2})$"


def interval_starts(text: pl.Series) -> pl.Series | None:
    """The start of each interval; None if the first cell is no interval."""
    if text.head(1).str.contains(_START).all():
        starts = text.str.extract_groups(_START).struct.unnest().select(pl.coalesce(pl.all()))
        return starts.to_series().fill_null(text)
    if text.head(1).str.contains(_TWO_CLOCKS).all():
        # 00:00-01:00 could be a time with an offset, but an offset does not move on with the clock.
        clocks = text.str.extract_groups(_TWO_CLOCKS).struct.unnest().cast(pl.Int64)
        start, end = (60 * clocks.to_series(at) + clocks.to_series(at + 1) for at in (0, 2))
        lengths = (end - start) % 1440
        if end.drop_nulls().n_unique() > 1 and (lengths == lengths[0]).sum() > len(text) / 2:
            return text.str.replace(r"-[0-9]{1,2}:[0-9]{2}$", "")
    return None
