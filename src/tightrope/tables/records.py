"""Delimited text, cut into records and cells.

Polars' own CSV reader pads a short row in silence and cannot say on which line a row is.
"""

import re

import polars as pl


def split_records(text: str, separator: str) -> pl.DataFrame:
    """One row per record: its first `line`, whether it is `blank`, and its `cells`, still in their quotes."""
    mark = re.escape(separator).replace("\\\t", "\\t").replace("\\ ", " ")
    cell = rf'(?: *"(?:[^"]|"")*" *|[^{mark}\n]*)'
    whole, record = pl.col("text"), pl.col("record")
    if '"' in text:
        records = (whole + "\n").str.extract_all(rf"{cell}(?:{mark}{cell})*\n")
        cells = (record + separator).str.extract_all(cell + mark)
        cells = cells.list.eval(pl.element().str.strip_suffix(separator))
    else:
        records, cells = whole.str.split("\n"), record.str.split(separator)
    lines = record.str.count_matches("\n", literal=True) + 1
    return (
        pl.DataFrame({"text": [text]})
        .select(record=records.explode().str.strip_suffix("\n"))
        .select(line=lines.cum_sum() - lines + 1, blank=record.str.contains(rf'^[\s"{mark}]*$'), cells=cells)
    )


def verbatim(cells: pl.Expr) -> pl.Expr:
    """Without their quotes, but with the spaces that are their own."""
    bare = cells.str.strip_chars()
    quoted = bare.str.starts_with('"') & bare.str.ends_with('"')
    inside = bare.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    return pl.when(quoted).then(inside).otherwise(cells)


def unquoted(cells: pl.Expr) -> pl.Expr:
    return verbatim(cells).str.strip_chars()
