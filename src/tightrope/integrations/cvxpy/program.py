"""A user's CVXPY problem, taken apart into a cost, limits that hold over time, and a domain."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from tightrope.errors import InputError, hint, shown
from tightrope.jit.state import Floats
from tightrope.problem import AtLeast, AtMost, Constraint, Exactly, checks

MOST_VARIABLES = 2_000
"""The domain's extent takes two solves per variable."""
SOLVED = (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
_INFEASIBLE = (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE)
_UNBOUNDED = (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE)
_SETTLED = (*SOLVED, *_INFEASIBLE, *_UNBOUNDED)
_ROUNDING = 1e-7


class Limit(NamedTuple):
    kind: type[Constraint]
    usage: Any
    allowance: Any


def flat(expression: Any) -> Any:
    """In the order in which CVXPY lays out gradients."""
    return cp.vec(expression, order="F")


class Program:
    def __init__(self, problem: Any, over_time: Mapping[str, Any]) -> None:
        if not isinstance(problem, cp.Problem) or not problem.variables():
            raise InputError(f"program must be a cvxpy.Problem with variables, not {shown(problem)}")
        over_time = checks.table("over_time", over_time)
        for name, constraint in over_time.items():
            if not isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality):
                raise InputError(
                    f"over_time.{name} must be a constraint with <=, >= or ==, not {shown(constraint)}"
                )
        lasting = {constraint.id for constraint in over_time.values()}
        self.domain = [constraint for constraint in problem.constraints if constraint.id not in lasting]
        whole = cp.Problem(problem.objective, [*self.domain, *over_time.values()])
        _check_convex(whole)
        self.cost = (
            problem.objective.expr if isinstance(problem.objective, cp.Minimize) else -problem.objective.expr
        )
        self.limits = {name: _limit(constraint) for name, constraint in over_time.items()}
        self.variables, self.parameters = whole.variables(), whole.parameters()
        for leaves, noun in ((self.variables, "variables"), (self.parameters, "parameters")):
            if len({leaf.name() for leaf in leaves}) < len(leaves):
                raise InputError(f"two {noun} have the same name; give each its own")
        self.point = cp.hstack([flat(variable) for variable in self.variables])
        checks.at_most_so_many("the list of variables", self.point.size, MOST_VARIABLES)
        # A variable's own bounds may be parameters too.
        self.domain_parameters = cp.Problem(cp.Minimize(cp.sum(self.point)), self.domain).parameters()
        self._rules = [*self.domain, *(rule for variable in self.variables for rule in variable.domain)]

    def split(self, point: Floats) -> dict[str, Any]:
        """A flat point as each variable's value, by name."""
        parts = np.split(point.copy(), np.cumsum([variable.size for variable in self.variables])[:-1])
        return {
            variable.name(): part.reshape(variable.shape, order="F") if variable.shape else float(part[0])
            for variable, part in zip(self.variables, parts, strict=True)
        }

    def move_to(self, point: Floats) -> None:
        for variable, value in zip(self.variables, self.split(point).values(), strict=True):
            variable.save_value(np.asarray(value))

    def allows(self, point: Floats) -> bool:
        """Is the point in the domain, up to a solver's rounding?"""
        if not np.isfinite(point).all():
            return False
        self.move_to(point)
        with np.errstate(all="ignore"):
            return all(map(_holds, self._rules))

    def jacobian(self, expression: Any) -> Floats:
        """At the point last moved to: a line per entry of the expression."""
        gradients, blocks = expression.grad, []
        for variable in self.variables:
            gradient = gradients.get(variable, 0.0)
            if gradient is None:
                raise InputError(f"{expression} has no gradient at this allocation; bound it away from there")
            dense = gradient.toarray() if hasattr(gradient, "toarray") else gradient
            blocks.append(np.broadcast_to(dense, (variable.size, expression.size)))
        return np.vstack(blocks).T

    def checked_values(self, row: object) -> list[Any]:
        """The row's value for each parameter."""
        if not isinstance(row, Mapping):
            raise InputError(f"a row must map parameter names to values, not be {shown(row)}")
        values = []
        for parameter in self.parameters:
            name = parameter.name()
            if name not in row:
                raise InputError(f"the row has no parameter {name!r}; {hint(name, map(str, row))}")
            try:
                values.append(np.array(row[name], float))
                if not np.isfinite(values[-1]).all():
                    raise ValueError("it must be finite")
                parameter._validate_value(values[-1])  # noqa: SLF001 (the public way would also set it)
            except (TypeError, ValueError) as error:
                raise InputError(f"parameter {name!r} cannot be {shown(row[name])}: {error}") from None
        return values

    def extent(self) -> tuple[Floats, Floats]:
        """The smallest box around the domain, which tells the policy the variables' scales."""
        for parameter in self.domain_parameters:
            if parameter.value is None:
                raise InputError(
                    f"parameter {parameter.name()!r} bounds the variables, so give it a typical value"
                )
        direction = cp.Parameter(self.point.size)
        probe = cp.Problem(cp.Minimize(direction @ self.point), self.domain)
        owners = [variable.name() for variable in self.variables for _ in range(variable.size)]
        ends = np.zeros((2, len(owners)))
        for side, i in np.ndindex(ends.shape):
            direction.value = (1 - 2 * side) * (np.arange(len(owners)) == i)
            status = next((each for each in attempts(probe) if each in _SETTLED), cp.SOLVER_ERROR)
            if status in _INFEASIBLE:
                raise InputError("no allocation meets the constraints that must hold in every round")
            if status in _UNBOUNDED:
                raise InputError(
                    f"variable {owners[i]!r} has no {'upper' if side else 'lower'} bound that holds in every "
                    "round; add a realistic one"
                )
            if status not in SOLVED:
                raise InputError(
                    f"no solver could find the bounds of variable {owners[i]!r}; try other units"
                )
            ends[side, i] = (1 - 2 * side) * probe.value
        return ends.min(axis=0), ends.max(axis=0)


def attempts(problem: Any) -> Iterator[str]:
    """The status that each solver ends with, for as long as the caller asks for another."""
    for solver in (cp.CLARABEL, cp.SCS):
        with warnings.catch_warnings(action="ignore"):
            try:
                problem.solve(solver)
                status = problem.status
            except (cp.SolverError, ValueError):  # The latter is for numbers that have overflowed.
                status = cp.SOLVER_ERROR
        yield status


def _holds(rule: Any) -> bool:
    sides = [np.abs(side.value) for side in rule.args]
    if not all(np.isfinite(side).all() for side in sides):
        return False
    # Entry by entry where that has a meaning, so that a large bound does not loosen a small one beside it.
    by_entry = isinstance(rule, cp.constraints.Inequality | cp.constraints.Equality)
    size = np.maximum(*sides) if by_entry else max(map(np.max, sides))
    return bool(np.all(np.abs(rule.residual) <= _ROUNDING * np.maximum(size, 1.0)))


def _check_convex(problem: Any) -> None:
    if problem.is_mixed_integer():
        raise InputError("the problem is not convex: it has integer or boolean variables")
    for part in (problem.objective, *problem.constraints):
        if not part.is_dcp():
            raise InputError(f"the problem is not convex by CVXPY's rules: {_first_offence(part)}")


def _first_offence(part: Any) -> str:
    """The smallest expression that breaks the rules, or else the whole of what has the wrong curvature."""
    for argument in part.args:
        if not argument.is_dcp():
            return _first_offence(argument)
    return str(part)


def _limit(constraint: Any) -> Limit:
    """CVXPY keeps `a >= b` as `b <= a`. Whichever side has no variables is the allowance."""
    (left, right), exact = constraint.args, isinstance(constraint, cp.constraints.Equality)
    nothing = np.zeros(constraint.shape)
    if not right.variables():
        return Limit(Exactly if exact else AtMost, flat(left + nothing), flat(right + nothing))
    if not left.variables():
        return Limit(Exactly if exact else AtLeast, flat(right + nothing), flat(left + nothing))
    return Limit(Exactly if exact else AtMost, flat(left - right), flat(cp.Constant(nothing)))
