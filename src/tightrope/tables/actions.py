"""A column that names the action taken in each row."""

import math
from collections.abc import Sequence

import polars as pl

from tightrope.errors import hint, shown
from tightrope.jit.state import Floats, Ints
from tightrope.rows.categories import category_code
from tightrope.tables.reader import Table

NO_ACTION = -1
"""For an empty cell: the job was declined."""


def read_actions(table: Table, column: str, codes: Floats, names: Sequence[str]) -> Ints:
    """Each row's action. Its exact name wins; otherwise letter case and outer spaces do not matter."""
    exact = {name: position for position, name in enumerate(names)}
    alike: dict[float, list[int]] = {}
    for name, position in exact.items():
        alike.setdefault(category_code(name), []).append(position)
    written = table.sheet.columns[column].cast(pl.String).fill_null("")
    firsts = written.arg_unique().sort()
    found = []
    for at in firsts:
        name = written[at]
        matches = [exact[name]] if name in exact else alike.get(codes[at], [])
        if math.isnan(codes[at]) and name not in exact:
            matches = [NO_ACTION]
        if len(matches) != 1:
            fault = "fits more than one action" if matches else "is not one of the actions"
            raise table.sheet.error(at, column, f"{shown(name)} {fault}; {hint(name, names)}")
        found.append(matches[0])
    return written.replace_strict(written.gather(firsts), found, return_dtype=pl.Int64).to_numpy(
        writable=True
    )
