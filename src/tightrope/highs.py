"""The one place where the HiGHS solver is made, so that it never writes to standard output; and how to fill it."""

from typing import Any

import highspy
import numpy as np
from numpy.typing import ArrayLike, NDArray


def silent_solver(**options: float | str) -> Any:
    """An empty linear program, with these HiGHS options."""
    # In highspy 1.16.0 the constructor of `Highs` prints a banner, before any option can be set. This is its base.
    solver = highspy._core._Highs()
    for name, value in {"output_flag": False, **options}.items():
        solver.setOptionValue(name, value)
    return solver


def add_columns(solver: Any, costs: NDArray[Any], lower: ArrayLike, upper: ArrayLike) -> NDArray[np.int64]:
    """Returns their numbers, in the shape of `costs`."""
    first, nothing = solver.getNumCol(), np.zeros(0, np.int32)
    numbers = (np.broadcast_to(each, costs.shape).astype(float).ravel() for each in (costs, lower, upper))
    solver.addCols(costs.size, *numbers, 0, nothing, nothing, np.zeros(0))
    return np.arange(first, first + costs.size).reshape(costs.shape)


def add_rows(
    solver: Any, least: ArrayLike, most: ArrayLike, *terms: tuple[Any, Any, Any]
) -> NDArray[np.int64]:
    """Each of `terms` is rows (from 0), columns and amounts, which broadcast together. Returns the rows' numbers."""
    first = solver.getNumRow()
    least, most = (np.array(each, float) for each in np.broadcast_arrays(least, most))
    spread = [[each.ravel() for each in np.broadcast_arrays(*term)] for term in terms]
    rows, columns, amounts = map(np.concatenate, zip(*spread, strict=True))
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(len(most))).astype(np.int32)
    solver.addRows(
        len(most), least, most, len(rows), starts, columns[order].astype(np.int32), amounts[order] * 1.0
    )
    return np.arange(first, first + len(most))
