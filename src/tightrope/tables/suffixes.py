"""The ends of a written time that no format reads: the name of its zone, and 24:00."""

from datetime import datetime, timedelta, tzinfo

import numpy as np
import polars as pl

from tightrope.jit.state import Ints

UNIVERSAL = ("UTC", "GMT")
_NAME = r"(:[0-9]{2}.*?)(?:\s+([A-Z]{3,5})|\s*\(([A-Z]{3,5})\))$"
_END_OF_DAY = r"([\sT])24(:00(?::00(?:[.,]0+)?)?(?:\s*(?:Z|(?:UTC|GMT)?[+-][0-9:]+))?)$"


def without_names(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The times, and the abbreviation of a zone that followed each; null where none did."""
    if not text.str.contains(r"[A-Z]{3}\)?$").any():
        return text, text.clear(len(text))
    names = text.str.extract(_NAME, 2).fill_null(text.str.extract(_NAME, 3))
    return text.str.replace(_NAME, "${1}"), names


def without_24(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The times with 00:00 for 24:00, and which of them are thus a day early."""
    early = text.str.contains(_END_OF_DAY)
    return text.str.replace(_END_OF_DAY, "${1}00${2}") if early.any() else text, early


def folds_named(local: Ints, names: pl.Series, zone: tzinfo) -> Ints:
    """For readings of a local clock, in seconds: does the zone go by that name in each of Python's two folds?

    An abbreviation alone is no zone: CST is in Chicago, Havana and Shanghai.
    """
    minutes, places = np.unique(local // 60, return_inverse=True)
    clocks = [datetime(1970, 1, 1, tzinfo=zone) + timedelta(minutes=minute) for minute in minutes.tolist()]
    known = (pl.Series([clock.replace(fold=fold).tzname() for clock in clocks]) for fold in (0, 1))
    return np.array([(each.gather(places) == names).to_numpy() for each in known])
