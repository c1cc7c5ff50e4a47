"""A market's download: times, a price for each zone, and mostly no demand."""

import re
from collections.abc import Sequence

import numpy as np

from tightrope.drafting import words
from tightrope.drafting.columns import Column, Survey
from tightrope.drafting.families import Family, family_of
from tightrope.errors import InputError, shown

_PER_UNIT = re.compile(rf"(?i)([$€£¥]|\b({'|'.join(words.CURRENCY)}|ct))\s*(/|per )\s*\w").search
_SYMBOLS = {"$": "usd", "€": "eur", "£": "gbp"}
_DAY = 86_400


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
    others = (column.name for column in survey.columns if column is not survey.time)
    by_day = np.diff(np.unique(times)).min(initial=_DAY) >= _DAY - 3600
    if not (by_day and any(words.suggests(name, words.PART_OF_DAY) for name in others)):
        raise InputError(
            f"{survey.sheet.name} has several rows for each time in column {survey.time.name!r}, as if one for "
            "each zone. Keep one zone's rows, or pivot it so that each zone has a column"
        )
