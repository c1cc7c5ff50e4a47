"""From the terms that a problem states to the chain of compiled families."""

from typing import Any

import numpy as np

from tightrope.allocate.core.curve import NoCurves
from tightrope.allocate.core.domain import Domain, NoSets
from tightrope.allocate.core.functions import AffineLimits
from tightrope.allocate.core.layout import Entries, Layout, Numbers, constant, joined
from tightrope.allocate.core.quadratic import new_quadratic
from tightrope.allocate.terms.norms import Norms
from tightrope.allocate.terms.separable import KINDS, new_separable
from tightrope.allocate.terms.squares import MOST_FOR_NEWTON, Squares
from tightrope.jit.state import Floats, Ints
from tightrope.problem.derived import items_of
from tightrope.problem.matrices import Matrix
from tightrope.problem.terms import parts_of, shape_range, square_root, weight_range

_SEPARABLE, _NORMS, _SQUARES = range(3)


class CurveBuilder:
    def __init__(self, layout: Layout, domain: Domain) -> None:
        self._layout, self._domain = layout, domain
        self.kinds: set[str] = set()
        self._places: list[list[Ints]] = [[], [], []]
        self._numbers: list[list[Numbers]] = [[] for _ in range(6)]
        self._line_owners: list[int] = []

    def add(self, key: str, kind: str, term: Any, owners: Ints, sign: float) -> Ints:
        """Add a term, given the owner of each variable's part in it. Returns the variables that it has."""
        layout, domain = self._layout, self._domain
        if kind == "squares" or isinstance(term, Matrix):
            self.kinds.add("squares")
            return self._add_squares(key, term, int(owners[0]))
        self.kinds.add(kind)
        (weight_key, weight), (shape_key, shape) = parts_of(key, kind, term)
        weights = layout.per_variable(weight_key, weight)
        variables = weights.counted()
        weights, shapes = weights.at(variables), layout.per_variable(shape_key, shape).at(variables)
        allowed = weight_range(weight_key, kind, sign)
        for cell in np.unique(weights.cells):
            layout.restrict(cell, allowed)
        for i, cell in zip(variables, shapes.cells, strict=True):
            if cell >= 0:
                layout.restrict(cell, shape_range(shape_key, kind, domain.lower[i], domain.upper[i]))
        family, number = (_NORMS, 0) if kind == "norm" else (_SEPARABLE, KINDS.index(kind))
        self._keep(family, [owners[variables], variables, np.full_like(variables, number)], weights, shapes)
        return variables

    def _add_squares(self, key: str, term: Any, owner: int) -> Ints:
        if isinstance(term, Matrix):
            root = square_root(key, term, items_of(self._layout.problem))
            lines, variables = np.nonzero(root)
            entries, targets = (
                Entries(lines, variables, constant(root[lines, variables])),
                constant(0 * root[:, 0]),
            )
        else:
            entries = self._layout.matrix(f"{key}.matrix", term["matrix"])
            targets = self._layout.per_line(f"{key}.target", term.get("target", 0.0), len(term["matrix"]))
        # A line without entries gets a 0, so that its square has a variable to be counted under.
        empty = np.setdiff1d(np.arange(len(targets.cells)), entries.lines)
        lines, variables = np.r_[entries.lines, empty], np.r_[entries.variables, 0 * empty]
        order = np.argsort(lines, kind="stable")
        numbers = joined([entries.numbers, constant(np.zeros(len(empty)))]).at(order)
        self._keep(_SQUARES, [lines[order] + len(self._line_owners), variables[order]], numbers, targets)
        self._line_owners += [owner] * len(targets.cells)
        return np.unique(variables)

    def _keep(self, family: int, places: list[Ints], first: Numbers, second: Numbers) -> None:
        self._places[family].append(np.array(places))
        self._numbers[2 * family].append(first)
        self._numbers[2 * family + 1].append(second)

    def numbers(self) -> list[Numbers]:
        return [joined(parts) for parts in self._numbers]

    def build(self, views: list[Floats], multipliers: Floats) -> Any:
        """The chain, given where `numbers()` came to lie."""
        count = len(self._domain.lower)
        curves: Any = NoCurves()
        if self._places[_SEPARABLE]:
            owners, variables, kinds = np.hstack(self._places[_SEPARABLE])
            curves = new_separable(owners, variables, kinds, views[0], views[1], multipliers, count)
        if self._places[_SQUARES]:
            lines, variables = np.hstack(self._places[_SQUARES]).astype(np.uint64)
            starts = np.searchsorted(lines, np.arange(len(views[5]) + 1)).astype(np.uint64)
            matrix = AffineLimits(starts, variables, views[4], views[5], np.ones(len(views[5])))
            smooth_box = isinstance(curves, NoCurves) and isinstance(self._domain.sets, NoSets)
            hessian = np.zeros((count, count) if smooth_box and count <= MOST_FOR_NEWTON else (0, 0))
            spans = _spans(np.array(self._line_owners), len(multipliers))
            curves = Squares(
                spans, matrix, multipliers, np.zeros(count), hessian, new_quadratic(count), curves
            )
        if self._places[_NORMS]:
            owners, variables, _ = np.hstack(self._places[_NORMS])
            spans, lengths = _spans(owners, len(multipliers)), np.zeros(len(multipliers))
            curves = Norms(
                spans, variables, views[2], views[3], multipliers, lengths, new_quadratic(count), curves
            )
        return curves


def _spans(owners: Ints, count: int) -> Ints:
    """Where each owner's run begins and ends."""
    spans = np.zeros((count, 2), np.int64)
    present, firsts, sizes = np.unique(owners, return_index=True, return_counts=True)
    spans[present] = np.column_stack([firsts, firsts + sizes])
    return spans
