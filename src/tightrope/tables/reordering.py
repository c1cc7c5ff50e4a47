"""Rows in any order, from a table that can be read only from top to bottom and is too long to hold."""

import tempfile
from collections.abc import Callable, Iterator

import numpy as np

from tightrope.errors import InputError
from tightrope.jit.state import Ints
from tightrope.tables.reader import Batch


def reordered(
    order: Ints, rising: Callable[[Ints], Iterator[Batch]], size: int, width: int
) -> Iterator[Batch]:
    """Batches of `size` rounds. `rising` reads rows whose numbers never fall.

    One pass deals the rows out to their batches in a temporary file, where each batch has its rows in rising order.
    """
    try:
        with tempfile.TemporaryFile() as file:
            by_row, done = np.argsort(order), 0
            cursors = np.arange(0, len(order), size) * width * 8
            for cells, rows in rising(order[by_row]):
                batch_of = by_row[done : done + len(rows)] // size
                dealt = np.argsort(batch_of, kind="stable")
                batches, starts = np.unique(batch_of[dealt], return_index=True)
                for batch, hand in zip(batches, np.split(rows[dealt], starts[1:]), strict=True):
                    file.seek(int(cursors[batch]))
                    cursors[batch] += file.write(cells[hand].data)
                done += len(rows)
            del by_row
            file.seek(0)
            for start in range(0, len(order), size):
                rows = order[start : start + size]
                cells = np.empty((len(rows), width))
                file.readinto(cells.data)
                yield Batch(cells, np.argsort(np.argsort(rows)))
    except OSError as error:
        raise InputError(
            f"shuffling this table takes {len(order) * width * 8 / 1e9:.1f} GB in {tempfile.gettempdir()}: "
            f"{error.strerror}; set TMPDIR to another folder, or replay the rows in their own order"
        ) from None
