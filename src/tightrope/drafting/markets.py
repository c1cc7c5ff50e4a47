"""A market's download: times, a price for each zone, and mostly no demand."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from tightrope.drafting import words
from tightrope.drafting.columns import Column, Survey
from tightrope.drafting.families import Family, family_of
from tightrope.errors import InputError, shown
from tightrope.tables.chronology import are_shared_dates

_PER_UNIT = re.compile(
    rf"(?i)([$€£¥₹]|\b({'|'.join(words.CURRENCY)}|ct))\s*(/|per )\s*\w"
    r"|\b(euro?|cents?|c|p|rs|kr|[oöø]re|zł)\s*(/|per )\s*[km]wh"
).search
_SYMBOLS = {"$": "usd", "€": "eur", "£": "gbp"}
_CLOCK = r"^\s*[0-9]{1,2}:[0-9]{2}"


def price_columns(survey: Survey) -> list[Column]:
    return [
        column
        for column in survey.columns
        if column.kind == "number" and (words.suggests(column.name, words.MARKET) or _PER_UNIT(column.name))
    ]


def is_market(survey: Survey) -> bool:
    """Jobs arrive when they like, but a market has a row for each hour, or prices per unit."""
    if survey.time is None or not (prices := price_columns(survey)):
        return False
    if any(_PER_UNIT(column.name) for column in prices):
        return True
    steps = np.diff(np.unique([] if survey.time.times is None else survey.time.times))
    return len(steps) > 1 and bool((steps == np.median(steps)).mean() > 0.9)


def market_prices(survey: Survey) -> tuple[Family, list[Column]]:
    """The prices among which to choose, and those that are left out for their gaps."""
    prices = price_columns(survey)
    if not prices:
        raise InputError(f"{survey.sheet.name}: no column is named like a price; name each with --price")
    full = [column for column in prices if column.is_full] or prices
    if len({frozenset(found) for column in full if (found := _currencies(column.name))}) > 1:
        raise not_a_choice(survey, full, "they are in different currencies")
    family = family_of(full)
    if family.are_measures:
        raise not_a_choice(survey, full, "their names suggest different measures of one thing")
    return family, [column for column in prices if not column.is_full and full is not prices]


def check_are_whole_prices(survey: Survey, family: Family) -> None:
    """A price's smallest part would always be the one to buy."""
    if len(family.columns) > 1 and any(words.suggests(item, words.COMPONENT) for item in family.columns):
        columns = sorted(family.columns.items(), key=lambda entry: words.suggests(entry[0], words.COMPONENT))
        raise not_a_choice(
            survey, [column for _, column in columns], "their names suggest parts of one price"
        )


def not_a_choice(survey: Survey, columns: Sequence[Column], reason: str) -> InputError:
    return InputError(
        f"{survey.sheet.name}: {shown(columns[0].name)} and {shown(columns[-1].name)} do not look like a choice, "
        f"as {reason}. To plan when to buy, name one with --price. If they are a choice, name each: with --price "
        "to split a demand between them, or with --cost to pick one for each row"
    )


def _currencies(name: str) -> set[str]:
    return {code for symbol, code in _SYMBOLS.items() if symbol in name} | (
        set(words.words_of(name)) & set(words.CURRENCY)
    )


def check_one_row_a_time(survey: Survey) -> None:
    """A download of several zones, one above the other, would be played as one zone whose price jumps about."""
    if (
        survey.time is None
        or (times := survey.time.times) is None
        or len(np.unique(times)) > 0.6 * len(times)
    ):
        return
    hours = [
        column.values
        for column in survey.columns
        if column is not survey.time
        and (
            words.suggests(column.name, words.PART_OF_DAY)
            or column.values.dtype == pl.Time
            or (column.values.dtype == pl.String and column.values.str.contains(_CLOCK).mean() == 1)
        )
    ]
    moments = pl.DataFrame([survey.time.values, *hours])
    if not are_shared_dates(times) or moments.n_unique() <= 0.6 * len(times):
        raise InputError(
            f"{survey.sheet.name} has several rows for each time in column {survey.time.name!r}, as if one for "
            "each zone. Keep one zone's rows, or pivot it so that each zone has a column"
        )
