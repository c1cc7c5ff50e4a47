"""A problem laid out in arrays, and the columns that fill them."""

import math
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.bounds import MovingBounds
from tightrope.allocate.core.functions import AffineLimits, Functions, SeparableCost, account_of_entries
from tightrope.allocate.core.layout import Entries, Layout, Numbers, bound_of, constant, joined
from tightrope.allocate.core.quadratic import new_quadratic
from tightrope.allocate.domains.building import Domain, new_domain, sets_of
from tightrope.allocate.terms.building import CurveBuilder
from tightrope.errors import InputError, hint
from tightrope.jit.state import Flags, Floats, Ints, Records, records
from tightrope.problem import Constraint, Exactly, Problem
from tightrope.problem.allocate import cost_of, curves_of
from tightrope.problem.constraints import LONGEST_DUE
from tightrope.problem.derived import accounts_of, items_of
from tightrope.problem.domains import LARGEST_BOUND, Variable, has_moving_bound, special_variables
from tightrope.problem.matrices import Matrix
from tightrope.problem.terms import Range, weight_range
from tightrope.problem.values import single
from tightrope.rows.fields import RowFormat


class CellRange:
    """The range within which a cell keeps every function convex and finite."""

    cell: int
    least: float
    most: float


class CellPair:
    """The cells of one variable's two bounds."""

    lower: int
    upper: int
    whole: bool


class Places(NamedTuple):
    """Where each kind of number starts among a round's bound values. The linear costs come first."""

    quadratic: int
    allowances: int
    usage: int
    start_up: int
    dues: int
    lower: int
    upper: int


class Model:
    """The domain and functions of a problem. `functions` holds whichever row was loaded last."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.domain: Domain = new_domain(problem)
        self.exact: Flags = np.array([isinstance(a.constraint, Exactly) for a in accounts_of(problem)], bool)
        layout, cost, count = Layout(problem), cost_of(problem), self.variable_count
        self.row, self._ranges, curves = layout.row, layout.ranges, CurveBuilder(layout, self.domain)

        linear = layout.per_variable("cost.linear", cost.linear)
        quadratic = layout.per_variable(
            "cost.quadratic", None if "quadratic" in curves_of(cost) else cost.quadratic
        )
        for cell in np.unique(quadratic.cells):
            layout.restrict(cell, weight_range("cost.quadratic", "quadratic", 1.0))
        for kind, term in curves_of(cost).items():
            curves.add(f"cost.{kind}", kind, term, np.full(count, self.account_count), 1.0)

        allowances, usage, variables, lengths = [], [], [np.zeros(0, np.int64)], [0]
        for name, constraint in problem.constraints.items():
            allowed, entries = _accounts(layout, curves, name, constraint, len(lengths) - 1)
            lengths += np.bincount(entries.lines, minlength=len(allowed.cells)).tolist()
            allowances.append(allowed)
            usage.append(entries.numbers)
            variables.append(entries.variables)

        affine = [linear, quadratic, joined(allowances), joined(usage)]
        special = special_variables(problem.variables)
        moving = {i: each for i, each in special.items() if has_moving_bound(each[1])}
        sides = _bounds(layout, list(moving.values()))
        parts = [*affine, *curves.numbers(), _start_up(layout), _dues(layout, affine[2]), *sides]
        bound, views = bound_of(parts)
        starts = np.cumsum([0, *(len(part.cells) for part in parts)]).tolist()
        self.places = Places(*starts[1:4], *starts[-5:-1])
        self.start_up, self.dues = views[-4:-2]
        """By variable and by account; each is empty if the problem has none."""
        self.whole: Ints = np.array([i for i, (_, each) in special.items() if each.whole], np.int64)
        positions = np.array(list(moving), np.int64)
        self.bounds = MovingBounds(positions, views[-2], views[-1], np.isin(positions, self.whole))
        both = (sides[0].cells >= 0) & (sides[1].cells >= 0)
        self.cell_pairs: Records[CellPair] = records(
            CellPair,
            int(both.sum()),
            lower=sides[0].cells[both],
            upper=sides[1].cells[both],
            whole=self.bounds.whole[both],
        )
        self._ends = np.cumsum([len(part.cells) for part in affine])
        limits = AffineLimits(
            starts=np.cumsum(lengths).astype(np.uint64),
            variables=np.concatenate(variables).astype(np.uint64),
            usage=views[3],
            allowances=views[2],
            signs=np.array([account.constraint.sign for account in accounts_of(problem)], float),
        )
        curved_limits = any(constraint.terms for constraint in problem.constraints.values())
        multipliers = np.zeros(self.account_count + 1)
        self.functions = Functions(
            bound=bound,
            cost=SeparableCost(*views[:2]),
            limits=limits,
            curves=curves.build(views[4:-4], multipliers),
            curved_limits=curved_limits,
            tangents=limits._replace(usage=limits.usage.copy()) if curved_limits else limits,
            multipliers=multipliers,
            quadratic=new_quadratic(count),
            offsets=np.zeros(self.account_count + 1),
            bends=np.zeros(self.account_count + 1),
        )
        self.outcome_row = deepcopy(self.row)
        """The columns that end a round. A table's `row` has the forecasts too."""
        self.forecast_row, self.forecast_cells = _add_forecasts(layout)
        self.cell_ranges: Records[CellRange] = records(
            CellRange,
            len(self._ranges),
            cell=list(self._ranges),
            least=[max(allowed.least for allowed in ranges) for ranges in self._ranges.values()],
            most=[min(allowed.most for allowed in ranges) for ranges in self._ranges.values()],
        )
        _check_ahead(problem, self.outcome_row)
        self.forecastable = not problem.functions
        """Does any row that lies between rows seen, number by number, state convex functions too?"""
        self.usage_varies = bool((affine[3].cells >= 0).any())
        self.curve_kinds = curves.kinds
        self.blocks: Ints = self.domain.blocks * curves.kinds.isdisjoint({"norm", "squares"})
        """For each variable a number from 0. Only the accounts tie variables of different blocks."""
        self.plain = not curves.kinds and not sets_of(problem)
        """Is it a box, with affine limits and a cost of `linear` and diagonal `quadratic` alone?"""

    @cached_property
    def free_numbers(self) -> dict[str, int]:
        """The cell of each column that holds one number, of any value."""
        fields = self.outcome_row.fields
        return {
            each.column: each.start
            for each in fields
            if each.kind == "number" and each.start not in self._ranges
        }

    @property
    def variable_count(self) -> int:
        return len(self.domain.widths)

    @property
    def account_count(self) -> int:
        return len(self.exact)

    def split(self, numbers: Floats) -> list[Floats]:
        """The linear costs, quadratic costs, allowances and usage along the last axis of bound values."""
        return np.split(numbers, self._ends, axis=-1)[:-1]

    def netting_accounts(self) -> Ints:
        """Those whose terms can have both signs."""
        limits, bound, lower = self.functions.limits, self.functions.bound, self.domain.lower
        is_read = np.isin(self.places.usage + np.arange(len(limits.usage)), bound.sources[:, 1])
        either = is_read | (lower[limits.variables] < 0)
        accounts, count = account_of_entries(limits), self.account_count
        positive = np.bincount(accounts, either | (limits.usage > 0), count)
        negative = np.bincount(accounts, either | (limits.usage < 0), count)
        return np.flatnonzero((positive > 0) & (negative > 0) & (np.bincount(accounts, minlength=count) > 1))

    def not_convex(self, cell: int, value: float, where: str = "") -> InputError:
        """The error for a number outside one of `cell_ranges`."""
        rule = next(rule for least, most, rule in self._ranges[cell] if not least <= value <= most)
        return InputError(
            f"{where}column {self._column(cell)!r} has {value:g}, but {rule.replace('{value}', '')}"
        )

    def check_bounds(self, table: Floats, where: str = "") -> None:
        """Refuse the first row whose bounds leave a variable no value. `where` has a place for its number."""
        for pair in self.cell_pairs:
            lower, upper = table[:, pair.lower], table[:, pair.upper]
            for row in np.flatnonzero((np.ceil(lower) if pair.whole else lower) > upper)[:1]:
                raise InputError(
                    f"{where.replace('{row}', str(row))}no {'whole ' * bool(pair.whole)}number lies between the "
                    f"min in column {self._column(pair.lower)!r} ({lower[row]:g}) and the max in column "
                    f"{self._column(pair.upper)!r} ({upper[row]:g})"
                )

    def _column(self, cell: int) -> str:
        return next(field.column for field in reversed(self.row.fields) if field.start <= cell)


def _start_up(layout: Layout) -> Numbers:
    if (stated := cost_of(layout.problem).start_up) is None:
        return constant(np.zeros(0))
    numbers = layout.per_variable("cost.start_up", stated)
    for cell in np.unique(numbers.cells):
        layout.restrict(cell, weight_range("cost.start_up", "start_up", 1.0))
    return numbers


def _dues(layout: Layout, allowances: Numbers) -> Numbers:
    accounts, dues = accounts_of(layout.problem), []
    if all(constraint.due is None for constraint in layout.problem.constraints.values()):
        return constant(np.zeros(0))
    for k, account in enumerate(accounts):
        key, due = f"constraints.{account.constraint_name}", account.constraint.due
        dues.append(layout.terms(f"{key}.due", [due or 0.0]))
        layout.restrict(
            dues[-1].cells[0], Range(0, LONGEST_DUE, f"{key}.due must be from 0 to {LONGEST_DUE:,}")
        )
        if due is not None:
            allowed = Range(0.0, math.inf, f"{key}.at_least cannot be negative with due")
            layout.restrict(allowances.cells[k], allowed)
            if allowances.values[k] < 0.0:
                raise InputError(allowed.rule)
    return joined(dues)


def _bounds(layout: Layout, moving: list[tuple[str, Variable]]) -> list[Numbers]:
    """The lower and the upper bounds of the variables that have a column for either."""
    sides: tuple[list[Numbers], list[Numbers]] = [], []
    for name, (lower, upper, whole) in moving:
        least = -LARGEST_BOUND if isinstance(lower, str) else math.ceil(lower) if whole else lower
        most = LARGEST_BOUND if isinstance(upper, str) else math.floor(upper) if whole else upper
        for side, key, term in zip(sides, ("min", "max"), (lower, upper), strict=True):
            side.append(layout.terms(f"variables.{name}.{key}", [term]))
            rule = f"variables.{name}.{key} must be from {least:g} to {most:g}"
            layout.restrict(side[-1].cells[0], Range(least, most, rule))
    return [joined(side) for side in sides]


def _check_ahead(problem: Problem, row: RowFormat) -> None:
    columns = [field.column for field in row.fields]
    for column in problem.ahead:
        if column not in columns:
            raise InputError(
                f"ahead names {column!r}, which the problem does not read; {hint(column, columns)}"
            )


def _add_forecasts(layout: Layout) -> tuple[RowFormat, Ints]:
    """The forecasts' own row, whose cells end `layout.row`; and for each of those the cell that it forecasts."""
    row, fields, targets = RowFormat(), layout.row.fields, list[int]()
    columns = [field.column for field in fields]
    for column, by in layout.problem.forecast.items():
        if column not in columns:
            raise InputError(
                f"forecast names {column!r}, which the problem does not read; {hint(column, columns)}"
            )
        if by in columns or by in (field.column for field in row.fields):
            raise InputError(
                f"forecast.{column}: {by!r} is already read; a forecast needs a column of its own"
            )
        field = fields[columns.index(column)]
        row.add(by, field.kind, f"forecast.{column}", optional=True, width=field.width)
        start = layout.row.add(by, field.kind, f"forecast.{column}", optional=True, width=field.width)
        targets += range(field.start, field.start + field.width)
        for cell in range(field.width):
            for allowed in layout.ranges.get(field.start + cell, ()):
                layout.restrict(start + cell, allowed)
    return row, np.array(targets, np.int64)


def _accounts(
    layout: Layout, curves: CurveBuilder, name: str, constraint: Constraint, first: int
) -> tuple[Numbers, Entries]:
    """The allowances and affine usage of a constraint's accounts, of which the first is number `first`."""
    key, count = f"constraints.{name}", len(items_of(layout.problem))
    limit = f"{key}.{constraint.key}"
    if isinstance(constraint.usage, Matrix):
        entries = layout.matrix(f"{key}.usage", constraint.usage)
        return layout.per_line(limit, constraint.allowance, len(constraint.usage)), entries
    usage = layout.per_variable(f"{key}.usage", constraint.usage)
    lines = np.arange(count) * constraint.each
    variables = lines if constraint.each else usage.counted()
    for kind, term in (constraint.terms or {}).items():
        curved = curves.add(f"{key}.terms.{kind}", kind, term, first + lines, constraint.sign)
        variables = np.union1d(variables, curved)
    if constraint.each:
        allowances = layout.per_variable(limit, constraint.allowance)
    else:
        allowances = layout.terms(limit, [single(limit, constraint.allowance)])
    return allowances, Entries(lines[variables], variables, usage.at(variables))
