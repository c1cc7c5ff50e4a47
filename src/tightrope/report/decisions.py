"""Each round's decision, as a file."""

from pathlib import Path

import polars as pl

from tightrope.persistence.files import written_whole

SUFFIXES = (".csv", ".parquet")
_ROWS_AT_ONCE = 1_000_000
_FORMULA = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
"""What a formula starts with, in ordinary or full width."""


def write_decisions(decisions: pl.DataFrame, path: Path) -> None:
    with written_whole(path) as file:
        if path.suffix.lower() == ".parquet":
            decisions.write_parquet(file)
            return
        header = _inert(pl.Series(decisions.columns)).to_list()
        for start in range(0, max(decisions.height, 1), _ROWS_AT_ONCE):
            part = decisions.slice(start, _ROWS_AT_ONCE)
            part = part.with_columns(
                _inert(column) for column in part if column.dtype in (pl.String, pl.Enum, pl.Categorical)
            )
            part.columns = header
            part.write_csv(file, include_header=not start)


def _inert(names: pl.Series) -> pl.Series:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    names = names.cast(pl.String)
    # Names that start with apostrophes get one more, so that different names stay different.
    harmless = ~names.str.contains(rf"^'*\s*{_FORMULA}") | names.str.contains(r"^[+-][0-9.]+%?$")
    names = names.zip_with(harmless.fill_null(True), "'" + names)
    # Some spreadsheets start a new cell at a semicolon or a tab.
    return names.str.replace_all(rf"""([;\t])(['"\s]*{_FORMULA})""", "$1'$2")
