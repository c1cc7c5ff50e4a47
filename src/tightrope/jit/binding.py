"""Tables of numbers, some of which are read afresh from each row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats, Ints
from tightrope.problem.values import Term
from tightrope.rows.fields import FieldKind, RowFormat


class Bound(NamedTuple):
    """`values`, and for each entry that comes from a column its (line, position, cell)."""

    values: Floats
    sources: Ints


def bind(
    lines: Sequence[tuple[str, Sequence[Term]]],
    width: int,
    row: RowFormat,
    optional: bool = False,
    kind: FieldKind = "number",
) -> Bound:
    """Lay out lines of terms, each with the key that stated it, and ask `row` for the columns they name."""
    values = np.zeros((len(lines), width))
    sources = []
    for line, (key, terms) in enumerate(lines):
        for position, term in enumerate(terms):
            if isinstance(term, str):
                sources.append((line, position, row.add(term, kind, key, optional=optional)))
            else:
                values[line, position] = term
    return Bound(values, np.array(sources, np.int64).reshape(-1, 3))


@inlined
def load(bound: Bound, cells: Floats) -> None:
    sources = bound.sources
    for i in range(len(sources)):
        bound.values[sources[i, 0], sources[i, 1]] = cells[sources[i, 2]]


@inlined
def unload(bound: Bound, cells: Floats) -> None:
    """Write the cells that were last loaded."""
    sources = bound.sources
    for i in range(len(sources)):
        cells[sources[i, 2]] = bound.values[sources[i, 0], sources[i, 1]]


def load_all(bound: Bound, table: Floats) -> Floats:
    """The values for every row of a table of cells, shaped (row, line, position). Do not write to them."""
    values = np.broadcast_to(bound.values, (len(table), *bound.values.shape))
    if len(bound.sources):
        lines, positions, cells = bound.sources.T
        values = values.copy()
        values[:, lines, positions] = table[:, cells]
    return values
