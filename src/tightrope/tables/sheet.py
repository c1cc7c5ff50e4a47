"""The wanted columns of a table, before their cells are read."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from unicodedata import normalize

import polars as pl

from tightrope.errors import InputError, column_hint, hint, shown
from tightrope.jit.state import Ints
from tightrope.memory import require_memory

MOST_COLUMNS = 100_000
LARGEST_FILE = 2**30
"""In bytes, once unpacked, for any format but Parquet."""
SAVE_AS_PARQUET = "save it as Parquet, or use fewer rows"
TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)

Wanted = Mapping[str, str] | None
"""Each column that is needed, and the key of the problem that needs it. None asks for every column."""
IF_PRESENT = ""
"""In place of a key, for a column that a table need not have."""


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: Mapping[str, pl.Series]
    """By the names that the problem gives them."""
    height: int
    lines: pl.Series | None = None
    """The line on which each row starts, or its number in a workbook."""
    separator: str | None = None
    """Between the cells of a text file; empty for a workbook."""
    notes: tuple[str, ...] = ()
    """What was left out or assumed in reading it."""
    unit: str = "line"
    numbers: Mapping[str, pl.Series] = field(default_factory=dict)
    """For columns that may mix the two, the cells that are real numbers and not text; null elsewhere."""
    verbatim: Mapping[str, pl.Series] = field(default_factory=dict)
    """For the columns of keys in text or a workbook, the cells with their outer spaces."""
    tab: str | None = None
    """Which sheet it is, if its workbook has several."""
    first_row: int = 0
    """Where it starts, if it is one batch of a long table."""
    rows: Ints | None = None
    """Where each row was among the source's data rows, if some have been moved or left out."""
    in_parts: bool = False
    """Was it put together from several files, so that the order of its rows says little?"""
    labelled_sums: Sequence[int] = ()
    """Some of the `lines` that have a word like "Total", and were kept."""

    @property
    def laid_out(self) -> bool:
        """Is it in a format in which people add titles and totals?"""
        return self.separator is not None

    def place(self, row: int) -> str:
        if self.lines is None:
            return f"row {self.first_row + (row if self.rows is None else self.rows[row])} (counting from 0)"
        return f"{self.unit} {self.lines[row]}"

    def taking(self, rows: Ints) -> "Sheet":
        def taken(columns: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
            return {column: values.gather(rows) for column, values in columns.items()}

        return replace(
            self,
            columns=taken(self.columns),
            height=len(rows),
            lines=None if self.lines is None else self.lines.gather(rows),
            numbers=taken(self.numbers),
            verbatim=taken(self.verbatim),
            rows=rows if self.rows is None else self.rows[rows],
        )

    def noting(self, *notes: str) -> "Sheet":
        return replace(self, notes=(*self.notes, *notes))

    def error(self, row: int, column: str, complaint: str) -> InputError:
        return InputError(f"{self.name}, {self.place(row)}, column {column!r}: {complaint}")


def first(flags: pl.Series) -> int | None:
    """The first row that is flagged."""
    return flags.fill_null(False).arg_max() if flags.any() else None


def header_key(name: str) -> str:
    """A column's name without its letter case and stray spaces. An underscore counts as a space."""
    return " ".join(normalize("NFKC", name).replace("\ufeff", "").replace("_", " ").casefold().split())


def check_width(name: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{name} has more than the {MOST_COLUMNS:,} columns supported")


def require_room_for(name: str, rows: int, bytes_a_row: int, described: str) -> None:
    require_memory(
        rows * bytes_a_row, f"{name}: its {rows:,} rows, {described},", "use fewer rows or columns"
    )


def find_columns(name: str, header: Sequence[str], wanted: Wanted) -> tuple[dict[str, int], tuple[str, ...]]:
    """The position of each wanted column; and, if all are wanted, notes on those that cannot be told apart."""
    check_width(name, len(header))
    alike = defaultdict(list)
    for position, title in enumerate(header):
        alike[header_key(title)].append(position)
    if wanted is None:
        alike.pop("", None)
        repeated = [header[found[0]] for found in alike.values() if len(found) > 1]
        notes = tuple(
            f"The columns named {shown(title)} were left out: rename all but one." for title in repeated
        )
        return {header[found[0]]: found[0] for found in alike.values() if len(found) == 1}, notes
    positions = {}
    for column, key in wanted.items():
        found = alike.get(header_key(column), [])
        found = [position for position in found if header[position] == column] or found
        if not found and key == IF_PRESENT:
            continue
        if not found:
            titles = [title.strip()[:60] for title in header if title.strip() and title not in wanted]
            advice = column_hint(column, titles)
            advice = "" if advice == hint(column, ()) else f"; {advice}"
            if header_key(re.split(r"[-+*/]", column.lstrip("-"))[0]) in alike.keys() - {""}:
                advice += ". Text is a column's name, never a formula"
            raise InputError(f"{name} has no column {column!r}, which {key} needs{advice}")
        if len(found) > 1:
            raise InputError(
                f"{name} has more than one column named {column!r} "
                f"(columns {found[0] + 1} and {found[1] + 1}); rename or remove one"
            )
        positions[column] = found[0]
    return positions, ()
