"""Columns that hold Python functions. Each is replaced by its tangent at the allocation that was played."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tightrope.allocate.domains.building import Domain
from tightrope.allocate.step.model import Model
from tightrope.errors import InputError, hint, shown
from tightrope.jit.state import Floats
from tightrope.problem import Exactly
from tightrope.problem.allocate import cost_of
from tightrope.problem.derived import accounts_of
from tightrope.rows.fields import read_array, read_number


class Callables:
    def __init__(self, model: Model) -> None:
        problem, self._model = model.problem, model
        uses = [account.constraint.usage for account in accounts_of(problem)] + [cost_of(problem).linear]
        self._offsets_of = {
            column: [k for k, used in enumerate(uses) if isinstance(used, str) and used == column]
            for column in problem.functions
        }
        for column, offsets in self._offsets_of.items():
            if not offsets:
                found = hint(column, [used for used in uses if isinstance(used, str)])
                raise InputError(
                    f"functions names {column!r}, which is neither the cost nor a usage; {found}"
                )
        for name, constraint in problem.constraints.items():
            is_function = isinstance(constraint.usage, str) and constraint.usage in self._offsets_of
            if is_function and (constraint.each or isinstance(constraint, Exactly)):
                raise InputError(f"constraints.{name}: a function as usage cannot go with each or exactly")

    def read(self, row: Mapping[str, Any], allocation: Floats, cells: Floats) -> None:
        """Fill `cells`, and the functions' offsets and bends. Whatever a function raises passes through."""
        if not isinstance(row, Mapping):
            raise InputError(f"a row must map column names to values, not be {shown(row)}")
        functions, numbers = self._model.functions, dict(row)
        offsets, bends = np.zeros((2, len(functions.offsets)))
        nudge = nudge_inwards(self._model.domain, allocation)
        for column, places in self._offsets_of.items():
            if column in row:
                value, numbers[column] = _evaluate(column, row[column], allocation)
                offsets[places] = value - numbers[column] @ allocation
                bends[places] = bend_along(
                    nudge, _evaluate(column, row[column], allocation + nudge)[1] - numbers[column]
                )
        self._model.outcome_row.read(numbers, cells)
        functions.offsets[:], functions.bends[:] = offsets, bends


def nudge_inwards(domain: Domain, point: Floats) -> Floats:
    """A short move that stays in the domain."""
    return 0.01 * (domain.centre - point)


def bend_along(move: Floats, change_in_gradient: Floats) -> float:
    return abs(float(move @ change_in_gradient)) / float(move @ move) if move @ move > 1e-200 else 0.0


def _evaluate(column: str, function: Any, point: Floats) -> tuple[float, Floats]:
    if not callable(function):
        raise InputError(f"column {column!r} must be a function of the allocation, not {shown(function)}")
    answer = function(point.copy())
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise InputError(f"the function {column!r} must return (value, gradient), not {shown(answer)}")
    # Tensors of any library have `tolist`, even those that NumPy cannot read directly.
    value, gradient = (part.tolist() if hasattr(part, "tolist") else part for part in answer)
    gradient = read_array(gradient, f"the gradient of {column}", len(point), optional=False)
    return read_number(value, f"the value of the function {column!r}"), gradient.astype(float)
