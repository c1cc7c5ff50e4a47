"""Excel workbooks. The problem's column names tell which sheet holds the table."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import fastexcel
import polars as pl

from tightrope.errors import InputError, hint, shown
from tightrope.problem.data import Data
from tightrope.tables.layout import (
    HEADER_RECORDS,
    Header,
    data_rows,
    find_header,
    labelled_as_sums,
    totals_notes,
)
from tightrope.tables.sheet import Sheet, Wanted, find_columns, first, header_key
from tightrope.tables.unzipping import checked_workbook

_DATE_CELL = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?$"
_TIME_CELL = r"^1899-12-3[01] (\d\d:\d\d:\d\d(\.\d+)?)$"
"""A time of day, which a workbook holds as a time on its day zero."""
_DAY_AND_MONTH = r"^\d\d?[./-]\d\d?[./-]\d\d"


class _Tab(NamedTuple):
    title: str
    visible: bool
    records: pl.DataFrame
    header: Header


def open_workbook(name: str, content: bytes, wanted: Wanted, data: Data, keys: Collection[str] = ()) -> Sheet:
    try:
        book = fastexcel.read_excel(checked_workbook(name, content))
        tabs = [tab for title in _titles(name, book, data.sheet) if (tab := _read_tab(book, title, wanted))]
        if not tabs:
            raise InputError(
                f"{name} is empty" if data.sheet is None else f"{name}: data.sheet is an empty sheet"
            )
        tab = _choose(name, tabs, wanted)
        sheet = _as_sheet(f"{name}, sheet {tab.title!r}", book, tab, wanted, data, keys)
    except fastexcel.FastExcelError as error:
        raise InputError(f"{name} cannot be read as a workbook: {str(error).splitlines()[0][:200]}") from None
    return replace(sheet, tab=tab.title) if len(book.sheet_names) > 1 else sheet


def _titles(name: str, book: fastexcel.ExcelReader, stated: str | None) -> list[str]:
    titles = book.sheet_names
    if stated is None or stated in titles:
        return titles if stated is None else [stated]
    if alike := [title for title in titles if header_key(title) == header_key(stated)]:
        return alike
    raise InputError(f"{name} has no sheet {shown(stated)}; {hint(stated, titles)}")


def _read_tab(book: fastexcel.ExcelReader, title: str, wanted: Wanted) -> _Tab | None:
    loaded = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
    if not loaded.width:
        return None
    cells = pl.concat_list(pl.all().str.strip_chars().fill_null(""))
    records = loaded.to_polars().select(cells=cells).with_row_index("line", 1)
    records = records.filter(pl.col("cells").list.join("") != "")
    if records.is_empty():
        return None
    header = find_header(records.head(HEADER_RECORDS).rows(), wanted)
    return _Tab(title, loaded.visible == "visible", records, header)


def _choose(name: str, tabs: list[_Tab], wanted: Wanted) -> _Tab:
    if wanted is None:
        return max(tabs, key=lambda tab: (tab.visible, tab.header.fit[1] > 1, tab.records.height))
    whole = [tab for tab in tabs if tab.header.fit[0] == len(set(map(header_key, wanted)))]
    whole = [tab for tab in whole if tab.records["line"][-1] > tab.header.line] or whole
    whole = [tab for tab in whole if tab.visible] or whole
    if len(whole) > 1:
        raise InputError(
            f"{name} has the problem's columns on more than one sheet; set data.sheet, and "
            + hint("", [tab.title for tab in whole])
        )
    return whole[0] if whole else max(tabs, key=lambda tab: tab.header.fit)


def _as_sheet(
    name: str, book: fastexcel.ExcelReader, tab: _Tab, wanted: Wanted, data: Data, keys: Collection[str]
) -> Sheet:
    positions, skipped = find_columns(name, tab.header.titles, wanted)
    records, totals = data_rows(tab.records, tab.header, data.totals, lambda cells: cells)
    rows = records["line"] - 1
    # As text, a number is rounded to nine places; as floats, text is parsed with no regard to its
    # decimal mark. Only a cell that really is a number, or true or false, can be read as a boolean.
    floats = book.load_sheet(tab.title, header_row=None, skip_rows=0, dtypes="float").to_polars()
    real = book.load_sheet(tab.title, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
    columns, numbers = {}, {}
    for column, at in positions.items():
        text = records["cells"].list.get(at).replace("", None)
        exact = floats.to_series(at).set(real.to_series(at).is_null(), None).gather(rows)
        columns[column] = exact.cast(pl.String).zip_with((exact != exact.round()).fill_null(False), text)
        numbers[column] = exact
        if column != data.time:
            columns[column] = columns[column].str.replace(_TIME_CELL, "${1}")
    notes = totals_notes(name, "row", totals) + skipped
    sheet = Sheet(name, columns, records.height, records["line"], "", notes, "row", numbers)
    sheet = replace(sheet, labelled_sums=labelled_as_sums(records))
    if keys:
        written = book.load_sheet(tab.title, header_row=None, skip_rows=0, dtypes="string").to_polars()
        sheet = replace(sheet, verbatim={key: written.to_series(positions[key]).gather(rows) for key in keys})
    if data.time in columns:
        columns[data.time] = _as_times(sheet, data.time)
    return sheet


def _as_times(sheet: Sheet, column: str) -> pl.Series:
    """Real dates owe nothing to `data.time_format`."""
    text = sheet.columns[column]
    dated = text.str.contains(_DATE_CELL)
    if dated.all():
        return text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    if dated.any() and (row := first(text.str.contains(_DAY_AND_MONTH))) is not None:
        raise sheet.error(
            row,
            column,
            f"{shown(text[row])} is text among real dates, so the spreadsheet may have swapped day and month "
            "in the others; import the column again, as dates",
        )
    return text
