"""Values of later rows that the user knows or forecasts: as a live call gives them, or as a backtest reads them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tightrope.allocate.step.kinds import ties_rounds
from tightrope.allocate.step.model import Model
from tightrope.errors import InputError, hint, shown
from tightrope.jit.kernels import unit
from tightrope.jit.state import Floats, Ints
from tightrope.problem import checks
from tightrope.problem.allocate import MOST_AHEAD
from tightrope.rows.fields import Field, read_array

_MOST_LEADS, _FEWEST_LEADS = 512, 48
_MOST_NUMBERS, _MOST_DECLARED = 2**20, 2**24


class Ahead(NamedTuple):
    """The rows that have not been seen: after this round's if it is known before, and else from it on."""

    values: Floats
    """By cell, then by round. NaN stands for no value."""
    counts: Ints
    """By cell: how many of its values hold for this decision."""
    declared: Ints
    """By cell: how many the problem says are known."""


def most_leads(model: Model) -> int:
    """How many rounds ahead a policy can look."""
    declared = max(model.problem.ahead.values(), default=0)
    if not ties_rounds(model.problem):
        return min(declared, 1) if model.problem.known == "before" else 1
    room = _MOST_NUMBERS // model.functions.bound.values.size
    return max(declared, min(max(room, _FEWEST_LEADS), _MOST_LEADS))


def new_ahead(model: Model) -> Ahead:
    cells, leads = model.row.width, most_leads(model)
    checks.at_most_so_many("ahead, times the numbers in a row,", cells * leads, _MOST_DECLARED)
    declared = np.zeros(cells, np.int64)
    for field in model.outcome_row.fields:
        declared[field.start : field.start + field.width] = min(
            model.problem.ahead.get(field.column, 0), leads
        )
    return Ahead(np.zeros((cells, leads)), np.zeros(cells, np.int64), declared)


@unit
def read_later_rows(ahead: Ahead, table: Floats, later: Ints) -> None:
    """Take from the rows `later` just what the problem declares to be known."""
    for cell in range(len(ahead.counts)):
        ahead.counts[cell] = min(ahead.declared[cell], len(later))
        for lead in range(ahead.counts[cell]):
            ahead.values[cell, lead] = table[later[lead], cell]


def read_given(model: Model, given: Any, ahead: Ahead) -> None:
    """Take the argument `ahead` of a call. Values further ahead than a policy can look are checked, and dropped."""
    if type(given) is not dict and not isinstance(given, Mapping):
        raise InputError(
            'ahead must map column names to lists of their next values, as in {"price": [31, 28]}, '
            f"not be of type {type(given).__name__}"
        )
    for column, values in given.items():
        if (cell := model.free_numbers.get(column)) is not None and _is_plain(values, ahead.values.shape[1]):
            ahead.values[cell, : len(values)], ahead.counts[cell] = values, len(values)
            continue
        fields = {field.column: field for field in model.outcome_row.fields}
        if column not in fields or column in model.problem.functions:
            raise InputError(
                f"ahead names {shown(column)}, which the problem does not read; {hint(column, fields)}"
            )
        field = fields[column]
        numbers = _numbers(field, values)
        for allowed in model.cell_ranges:
            if field.start <= allowed.cell < field.start + field.width:
                line = numbers[allowed.cell - field.start]
                for lead in np.flatnonzero((line < allowed.least) | (line > allowed.most))[:1]:
                    raise model.not_convex(allowed.cell, line[lead], f"in ahead, at position {lead}: ")
        cells, count = (
            slice(field.start, field.start + field.width),
            min(numbers.shape[1], ahead.values.shape[1]),
        )
        ahead.values[cells, :count], ahead.counts[cells] = numbers[:, :count], count


def _is_plain(values: Any, most: int) -> bool:
    """The usual case, which is quick to check: a short list or array of finite numbers."""
    if type(values) is np.ndarray and values.ndim == 1:
        values = values.tolist()
    try:
        return type(values) is list and len(values) <= most and math.hypot(*values) <= checks.LARGEST_NUMBER
    except (TypeError, ValueError, OverflowError):
        return False


def _numbers(field: Field, values: Any) -> Floats:
    """By cell, then by round."""
    key = f"ahead.{field.column}"
    if (
        isinstance(values, str | bytes | Mapping)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) == 0
    ):
        raise InputError(f"{key} must be a list of the column's next values, not {shown(values)}")
    checks.at_most_so_many(key, len(values), MOST_AHEAD)
    if not len(values):
        return np.zeros((field.width, 0))
    if field.kind == "number":
        return read_array(values, key, len(values), optional=True).astype(float)[None]
    rows = [
        read_array(each, f"{key}[{lead}]", field.width, optional=True) for lead, each in enumerate(values)
    ]
    return np.array(rows, float).T
