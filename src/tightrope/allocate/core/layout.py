"""Gathers a problem's numbers into the one array that loading a row updates."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tightrope.jit.binding import Bound
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Problem
from tightrope.problem.allocate import in_arrays, per_variable
from tightrope.problem.derived import items_of
from tightrope.problem.matrices import Matrix, Sparse
from tightrope.problem.terms import Range
from tightrope.problem.values import PerItem, Term
from tightrope.rows.fields import RowFormat


class Numbers(NamedTuple):
    """Numbers, and for each the cell that replaces it in every round, or -1."""

    values: Floats
    cells: Ints

    def at(self, positions: Ints) -> "Numbers":
        return Numbers(self.values[positions], self.cells[positions])

    def counted(self) -> Ints:
        """The positions that are not always 0."""
        return np.flatnonzero((self.values != 0) | (self.cells >= 0))


class Entries(NamedTuple):
    """The entries of a matrix, sorted by line and then by variable."""

    lines: Ints
    variables: Ints
    numbers: Numbers


def constant(values: Floats) -> Numbers:
    return Numbers(values, np.full(len(values), -1))


def joined(parts: Sequence[Numbers]) -> Numbers:
    return Numbers(*map(np.concatenate, zip(constant(np.zeros(0)), *parts, strict=True)))


def bound_of(parts: Sequence[Numbers]) -> tuple[Bound, list[Floats]]:
    """The parts end to end, and a view of each."""
    values, cells = joined(parts)
    positions = np.flatnonzero(cells >= 0)
    bound = Bound(values[None], np.column_stack([np.zeros_like(positions), positions, cells[positions]]))
    return bound, np.split(values, np.cumsum([len(part.cells) for part in parts])[:-1])


class Layout:
    """Turns stated values into `Numbers`, asking the row for the columns that they name."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.row = RowFormat()
        self.ranges: dict[int, list[Range]] = {}
        """What the cells must stay within, for every function to be convex and finite."""

    def per_variable(self, key: str, value: PerItem | None) -> Numbers:
        if value is None or isinstance(value, float):
            return constant(np.full(len(items_of(self.problem)), value or 0.0))
        if self._is_array(value):
            return self.per_line(key, value, len(items_of(self.problem)))
        return self.terms(key, per_variable(self.problem, key, value))

    def per_line(self, key: str, value: Any, count: int) -> Numbers:
        """A list of `count` terms, or one term for all."""
        if self._is_array(value):
            return Numbers(np.zeros(count), self.row.add(value, "array", key, width=count) + np.arange(count))
        return self.terms(key, value if isinstance(value, tuple) else [value] * count)

    def matrix(self, key: str, matrix: Matrix) -> Entries:
        if isinstance(matrix, Sparse):
            return Entries(matrix.rows, matrix.columns, constant(matrix.values))
        lines, variables, numbers = [], [], []
        for k, line in enumerate(matrix.lines):
            whole = self.per_variable(f"{key}[{k}]", line)
            variables.append(whole.counted())
            lines.append(np.full_like(variables[-1], k))
            numbers.append(whole.at(variables[-1]))
        return Entries(np.concatenate(lines), np.concatenate(variables), joined(numbers))

    def terms(self, key: str, terms: Sequence[Term]) -> Numbers:
        cells = [self.row.add(term, "number", key) if isinstance(term, str) else -1 for term in terms]
        values = [0.0 if isinstance(term, str) else term for term in terms]
        return Numbers(np.array(values, float), np.array(cells, np.int64))

    def restrict(self, cell: int, allowed: Range) -> None:
        if cell >= 0 and (allowed.least, allowed.most) != (-math.inf, math.inf):
            self.ranges.setdefault(int(cell), []).append(allowed)

    def _is_array(self, value: PerItem | None) -> bool:
        return isinstance(value, str) and "{variable}" not in value and in_arrays(self.problem)
