"""A folder of Parquet files, as Spark, DuckDB and pandas write one table."""

import re
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from tightrope.errors import InputError, shown

MOST_FILES = 10_000
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def scan_folder(folder: Path) -> tuple[pl.LazyFrame, str]:
    """The files end to end, and a note that says so."""
    if (folder / "_delta_log").exists() or any(folder.glob("metadata/*.metadata.json")):
        raise InputError(
            f"{folder} is a Delta or Iceberg table, whose files include deleted rows; export it as Parquet"
        )
    found = (path.relative_to(folder) for path in folder.rglob("*.parquet") if path.is_file())
    # Writers keep unfinished work and their own records under such names.
    files = [file for file in found if not any(part.startswith((".", "_")) for part in file.parts)]
    if not 0 < len(files) <= MOST_FILES:
        raise InputError(
            f"{folder} is a folder, so it needs from 1 to {MOST_FILES:,} files named *.parquet, not {len(files):,}"
        )
    files.sort(key=_counting_order)
    frames = [_scan(folder, file) for file in files]
    names = frames[0].collect_schema().names()
    for file, frame in zip(files, frames, strict=True):
        if odd := set(names).symmetric_difference(frame.collect_schema().names()):
            raise InputError(
                f"{folder} is not one table: only one of {files[0]} and {file} has the column {shown(min(odd))}"
            )
    whole = pl.concat([frame.select(pl.selectors.by_name(names)) for frame in frames], how="vertical_relaxed")
    return whole, f"{folder} was read as one table: its {len(files):,} Parquet files, in order of name."


def _counting_order(file: Path) -> list[str | int]:
    """So that part-10 comes after part-9."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split("([0-9]+)", file.as_posix()))]


def _scan(folder: Path, file: Path) -> pl.LazyFrame:
    """A subfolder named team=007 is a column of text, since Polars' own reading would make it the number 7."""
    frame = pl.scan_parquet((folder / file).absolute(), glob=False, hive_partitioning=False)
    stated = (map(unquote, part.split("=", 1)) for part in file.parent.parts if "=" in part)
    return frame.with_columns(
        pl.lit(None if value == _NO_VALUE else value, pl.String).alias(column)
        for column, value in stated
        if column not in frame.collect_schema()
    )
