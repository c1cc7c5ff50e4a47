"""Tables laid out for people, in text or in a workbook: where the header is, and which rows are data.

Records are a frame of each row's `line` and its list of `cells`, without the blank rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from tightrope.tables.sheet import Wanted, first, header_key

HEADER_RECORDS = 100
_SUM = "(grand |sub)?totals?|totaal|totale|sum|summe|somme|suma|gesamt"
_TOTALS = rf"(?i)^({_SUM}|average|mean)\s*(:|\(.*\))?$"
_OF_A_GROUP = rf'(?i)^[\s"]*({_SUM})([\s":]|$)|\s({_SUM})[\s":]*$'
"""Also "Total for May" and "North Total"."""
_LABEL_COLUMNS, _MOST_LABELLED = 3, 5
_CELLS = pl.col("cells")
_is_worded = re.compile(r"[^\W\d_]").search

Cleaner = Callable[[pl.Expr], pl.Expr]


class Header(NamedTuple):
    line: int
    titles: list[str]
    fit: tuple[float, ...]
    """Greater is better, also between separators and between sheets."""


def find_header(rows: Sequence[tuple[int, list[str]]], wanted: Wanted) -> Header:
    """The first row that names the most wanted columns; if none names any, the first of the widest."""
    if wanted is None:
        return _likely_header(rows)
    keys = set(map(header_key, wanted))
    headers = (
        Header(line, titles, (len(keys.intersection(map(header_key, titles))), sum(map(bool, titles)), -line))
        for line, titles in rows
    )
    return max(headers, key=lambda header: header.fit)


def _likely_header(rows: Sequence[tuple[int, list[str]]]) -> Header:
    """With no names to go by: the first row that has the most distinct words as cells."""
    # A note beside the data can give one row a word more than the header, so later rows must do far better.
    words = [len({title for title in titles if _is_worded(title)}) for _, titles in rows]
    first_good = next(at for at, count in enumerate(words) if count >= 0.75 * max(words))
    at = max(range(first_good, min(first_good + 2, len(rows))), key=words.__getitem__)
    line, titles = rows[at]
    width, alike = Counter(len(cells) for _, cells in rows[at:]).most_common(1)[0]
    regular = width > 1 and abs(width - len(titles)) <= 1 and alike > (len(rows) - at) / 2
    return Header(line, titles, (regular, words[at], -line))


def data_rows(
    records: pl.DataFrame, header: Header, totals: bool | None, clean: Cleaner
) -> tuple[pl.DataFrame, list[int]]:
    """The records that hold data, and the lines that were taken for totals by their label."""
    # Files that were joined end to end repeat their header.
    records = records.filter(pl.col("line") >= header.line).filter(_CELLS.ne(_CELLS.first()))
    if totals is not None:
        return records.head(-1) if totals else records, []
    dropped: list[int] = []
    # The label must be one that no row above has in that column.
    while records.height > 1:
        last = records.tail(1).select(clean(_CELLS.explode())).to_series()
        at = first(last != "") or 0
        if not last.str.contains(_TOTALS)[at]:
            break
        labels = records.select(clean(_CELLS.list.get(at, null_on_oob=True))).to_series()
        if (labels == last[at]).sum() > 1:
            break
        dropped.insert(0, records["line"][-1])
        records = records.head(-1)
    return records, dropped


def labelled_as_sums(records: pl.DataFrame) -> list[int]:
    """The first lines that have a word like "Total" near their start. Only their numbers can tell if they are."""
    labels = (_CELLS.list.get(at, null_on_oob=True) for at in range(_LABEL_COLUMNS))
    is_labelled = pl.any_horizontal(label.str.contains(_OF_A_GROUP) for label in labels)
    return records.select(pl.col("line").filter(is_labelled).head(_MOST_LABELLED)).to_series().to_list()


def totals_notes(name: str, unit: str, lines: Sequence[int]) -> tuple[str, ...]:
    return tuple(
        f"{unit.capitalize()} {line} of {name} was left out as a row of totals; data.totals = false keeps it."
        for line in lines
    )
