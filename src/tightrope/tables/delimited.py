"""CSV and TSV files. The problem's column names tell which separator is used, and where the header is."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from tightrope.errors import InputError, shown
from tightrope.memory import require_memory
from tightrope.problem.data import Data
from tightrope.tables.layout import (
    HEADER_RECORDS,
    Header,
    data_rows,
    find_header,
    labelled_as_sums,
    totals_notes,
)
from tightrope.tables.records import split_records, unquoted, verbatim
from tightrope.tables.sheet import (
    MOST_COLUMNS,
    SAVE_AS_PARQUET,
    Sheet,
    Wanted,
    check_width,
    find_columns,
    first,
    header_key,
)

_SEPARATORS = (",", ";", "\t", "|")
_HEADER_CHARACTERS = 2**21
_COPIES_OF_TEXT, _BYTES_A_CELL = 6, 16
"""What splitting a file takes at its peak, as measured."""
_CELLS = pl.col("cells")


def open_delimited(name: str, text: str, wanted: Wanted, data: Data, keys: Collection[str] = ()) -> Sheet:
    separator, header = _find_header(name, text, wanted, data.separator)
    check_width(name, len(header.titles))
    try:
        positions, skipped = find_columns(name, header.titles, wanted)
    except InputError as error:
        if sum(map(bool, header.titles)) == 1 and len(wanted or ()) > 1:
            raise InputError(f"{error}. Its header reads as one column; set data.separator") from None
        found = set(map(header_key, header.titles))
        missing = (column for column in wanted or () if header_key(column) not in found)
        if data.encoding is None and not next(missing, "").isascii():
            raise InputError(f"{error}. If its letters look wrong here, set data.encoding") from None
        raise
    count = text.count(separator) + text.count("\n")
    needed = _COPIES_OF_TEXT * len(text) + _BYTES_A_CELL * count
    require_memory(needed, f"reading the {count:,} cells of {name}", SAVE_AS_PARQUET)
    records = split_records(text, separator).filter(~pl.col("blank"))
    labels = records.filter(pl.col("line") == header.line)["cells"][0]
    records, totals = data_rows(records, header, data.totals, unquoted)
    if _has_spare_label(labels, header, records) and (
        wanted is None or len(labels) - 1 not in positions.values()
    ):
        *titles, spare = header.titles
        header, positions = (
            header._replace(titles=titles),
            {c: at for c, at in positions.items() if at < len(titles)},
        )
        skipped += (
            f"The header of {name} ends in {shown(spare)}, for which no row has a cell; that label was left out.",
        )
    _check_widths(name, records, header, separator)
    cells = records.select(unquoted(_CELLS.list.get(at)).alias(column) for column, at in positions.items())
    exact = records.select(verbatim(_CELLS.list.get(positions[key])).alias(key) for key in keys).to_dict()
    notes = totals_notes(name, "line", totals) + skipped + _joined_lines(name, records, separator)
    sheet = Sheet(name, cells.to_dict(), records.height, records["line"], separator, notes, verbatim=exact)
    return replace(sheet, labelled_sums=labelled_as_sums(records))


def _joined_lines(name: str, records: pl.DataFrame, separator: str) -> tuple[str, ...]:
    """Two stray quotes make one cell of all between them. Whole rows inside a cell give that away."""
    broken = records.filter(pl.col("line").diff(-1).fill_null(-2) < -1)
    lines = _CELLS.list.join(separator).str.split("\n")
    widths = lines.list.eval(pl.element().str.count_matches(separator, literal=True) + 1)
    are_rows = (widths.list.min() == _CELLS.list.len()) & (widths.list.max() == _CELLS.list.len())
    return tuple(
        f"In {name}, quotes make one row of line {line} and what follows it, though each of those lines has the cells "
        "of a whole row. If they are separate rows, remove the quotes."
        for line in broken.filter(are_rows & (lines.list.len() > 1) & (_CELLS.list.len() > 1))["line"].head(1)
    )


def _find_header(name: str, text: str, wanted: Wanted, separator: str | None) -> tuple[str, Header]:
    headers = {}
    for mark in [separator] if separator else _SEPARATORS:
        records = split_records(text[:_HEADER_CHARACTERS], mark).filter(~pl.col("blank")).head(HEADER_RECORDS)
        titles = _CELLS.list.head(MOST_COLUMNS + 1).list.eval(unquoted(pl.element()))
        if rows := records.select("line", titles).rows():
            headers[mark] = find_header(rows, wanted)
    if not headers:
        raise InputError(f"{name} is empty")
    return max(headers.items(), key=lambda entry: entry[1].fit)


def _has_spare_label(written: pl.Series, header: Header, records: pl.DataFrame) -> bool:
    """Is every row one cell short, with no sign that the label too many is any but the last?"""
    widths = records["cells"].list.len()
    # As in: Time, local,Price
    cut_in_two = 0 < written.str.starts_with(" ").sum() < len(written) - 1
    return len(widths) > 1 and (widths == len(written) - 1).all() and all(header.titles) and not cut_in_two


def _check_widths(name: str, records: pl.DataFrame, header: Header, separator: str) -> None:
    """A row with a cell too many or too few may have shifted, so only a separator at each end is let by."""
    widths = records["cells"].list.len()
    named = max(at for at, title in enumerate(header.titles, 1) if title)
    expected = len(header.titles)
    if widths.n_unique() == 1 and widths[0] >= named and widths[0] != expected:
        beyond = records.select(_CELLS.list.slice(named).list.join("").str.contains(r'[^\s"]'))
        expected = expected if beyond.to_series().any() else widths[0]
    if (row := first(widths != expected)) is not None:
        advice = (
            f"put quotes around any value that contains {separator!r}"
            if widths[row] > expected
            else "complete the line or remove it"
        )
        raise InputError(
            f"{name}, line {records['line'][row]}: the header (line {header.line}) has {expected} cells, "
            f"but this line has {widths[row]}; {advice}"
        )
