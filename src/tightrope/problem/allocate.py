"""The keys of an allocate problem, and the checks that span several of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from tightrope.errors import InputError, shown
from tightrope.problem import checks, terms, values
from tightrope.problem.constraints import Constraint, Exactly, stock_keys
from tightrope.problem.derived import accounts_of, items_of
from tightrope.problem.domains import (
    LARGEST_BOUND,
    MOST_VARIABLES,
    Ball,
    Simplex,
    bounds_of,
    has_moving_bound,
    is_named,
    parse_variables,
    parts_of,
    special_variables,
)
from tightrope.problem.matrices import Lines, Matrix
from tightrope.problem.stocks import check_stock
from tightrope.problem.values import PerItem, Term

if TYPE_CHECKING:
    from tightrope.problem.statement import Problem

MOST_USAGE_TERMS = 20_000_000
MOST_AHEAD = 2_000


@dataclass(frozen=True)
class Cost:
    """The cost of a round: the sum over the variables of `linear * x + quadratic * x**2`.

    Both are per-item values, and `quadratic` is never negative. `quadratic` may instead be a positive
    semidefinite matrix Q, for `x' Q x`. The other terms are added to that sum.

    Parameters
    ----------
    linear
        The cost of one unit of each variable.
    quadratic
        The weight of each variable's square, or the matrix Q.
    exponential
        `{"weight": w, "rate": r}`, for the sum of `w * exp(r * x)`.
    logarithmic
        `{"weight": w, "rate": r}`, for the sum of `w * log(1 + r * x)`. A cost's `w` is never positive.
    absolute
        `{"weight": w, "centre": c}`, for the sum of `w * abs(x - c)`: the 1-norm.
    norm
        `{"weight": w, "centre": c}`, for the Euclidean length of `w * (x - c)`.
    squares
        `{"matrix": A, "target": b}`, for the sum of `(A @ x - b)**2`.
    start_up
        The cost of each unit by which a variable rises over the last round. The first round rises from 0.

    Examples
    --------
    >>> Cost("price_{variable}", quadratic=0.1).to_keys()
    {'linear': 'price_{variable}', 'quadratic': 0.1}
    """

    linear: PerItem | None = None
    quadratic: Any = None
    _: KW_ONLY
    exponential: Mapping[str, PerItem] | None = None
    logarithmic: Mapping[str, PerItem] | None = None
    absolute: Mapping[str, PerItem] | None = None
    norm: Mapping[str, PerItem] | None = None
    squares: Mapping[str, Any] | None = None
    start_up: PerItem | None = None

    def to_keys(self) -> dict[str, Any]:
        return {part: value for part, value in vars(self).items() if value is not None}


def _cost(key: str, stated: object) -> Cost:
    if isinstance(stated, str):
        stated = {"linear": stated}
    if not isinstance(stated, Cost | Mapping):
        raise InputError(f"{key} must be a table with linear, quadratic or other terms, not {shown(stated)}")
    parts = checks.table(key, stated.to_keys() if isinstance(stated, Cost) else stated, vars(Cost()))
    return Cost(**{part: terms.parse_term(f"{key}.{part}", part, value) for part, value in parts.items()})


def _functions(key: str, stated: object) -> tuple[str, ...]:
    if not isinstance(stated, list | tuple):
        raise InputError(f"{key} must be a list of the columns that hold functions, not {shown(stated)}")
    return tuple(dict.fromkeys(checks.name(f"each of {key}", column) for column in stated))


def _forecast(key: str, stated: object) -> Mapping[str, str]:
    columns = checks.table(key, stated)
    return MappingProxyType({column: checks.name(f"{key}.{column}", by) for column, by in columns.items()})


def _ahead(key: str, stated: object) -> Mapping[str, int]:
    counts = checks.table(key, stated).items()
    return MappingProxyType(
        {column: checks.whole(f"{key}.{column}", count, least=1, most=MOST_AHEAD) for column, count in counts}
    )


KEYS: dict[str, Callable[[str, Any], Any]] = {
    "ahead": _ahead,
    "functions": _functions,
    "forecast": _forecast,
    "variables": parse_variables,
    "cost": _cost,
    "known": partial(checks.choice, choices=("after", "before")),
}


def in_arrays(problem: Problem) -> bool:
    """Are the variables without names, so that an allocation and a per-item column are arrays?"""
    return not is_named(problem.variables)


def per_variable(
    problem: Problem, key: str, value: PerItem | None, left_out: float | None = 0.0
) -> tuple[Term, ...]:
    return values.spread(key, 0.0 if value is None else value, items_of(problem), "variable", left_out)


def curves_of(cost: Cost) -> dict[str, Any]:
    """The terms other than `linear`, a diagonal `quadratic` and `start_up`."""
    stated, plain = cost.to_keys().items(), ("linear", "quadratic", "start_up")
    return {kind: term for kind, term in stated if kind not in plain or isinstance(term, Matrix)}


def cost_of(problem: Problem) -> Cost:
    return problem.cost if isinstance(problem.cost, Cost) else Cost()


def check(problem: Problem) -> None:
    if not problem.variables:
        raise InputError("variables is missing: name each one, with its min and max")
    lines = sum(len(c.usage) if isinstance(c.usage, Lines) else 1 for c in problem.constraints.values())
    checks.at_most_so_many(
        "the table of constraints by variables", lines * len(items_of(problem)), MOST_USAGE_TERMS
    )
    per_variable(problem, "cost.linear", cost_of(problem).linear)
    for kind, term in cost_of(problem).to_keys().items():
        if kind == "start_up":
            _check_start_up(problem, term)
        elif kind != "linear":
            _check_term(problem, f"cost.{kind}", kind, term, 1.0)
    for name, constraint in problem.constraints.items():
        _check_supported(f"constraints.{name}", constraint, problem)
        _check_usage(problem, f"constraints.{name}", constraint)
    checks.at_most_so_many("the list of accounts", len(accounts_of(problem)), MOST_VARIABLES)
    if problem.functions and not (in_arrays(problem) and problem.known == "after"):
        raise InputError(
            "functions take an array, so they need variables without names, such as tr.Box(0, [10, 10]); "
            'and known = "after"'
        )
    if problem.forecast and (problem.known != "after" or problem.policy.name != "auto" or problem.functions):
        raise InputError('forecast needs known = "after" and the policy "auto", and cannot go with functions')
    _check_needs_of_rows(problem)
    if problem.data.logged:
        raise InputError(
            'data.logged belongs to kind = "dispatch": a row shows what any allocation would cost'
        )
    if problem.data.delay:
        raise InputError('data.delay belongs to kind = "dispatch": an allocator learns each row in its round')


def stated_directly(problem: Problem) -> list[str]:
    """The keys that state a stock, a deadline, a penalty or a start-up cost."""
    keys = [
        f"constraints.{name}.{key}" for name, each in problem.constraints.items() for key in stock_keys(each)
    ]
    return keys + ["cost.start_up"] * (cost_of(problem).start_up is not None)


def _check_needs_of_rows(problem: Problem) -> None:
    for name, variable in special_variables(problem.variables).values():
        if has_moving_bound(variable) and problem.known != "before":
            raise InputError(
                f"variables.{name} has a column for a bound, which cannot be kept when the row comes after the "
                'decision: set known = "before"'
            )
    if problem.functions:
        for key in stated_directly(problem) + ["ahead"] * bool(problem.ahead):
            raise InputError(f"{key} cannot go with functions, which give no numbers to look ahead with")
    for column in problem.ahead.keys() & problem.forecast.keys():
        raise InputError(f"{column!r} is in both ahead and forecast; what is known needs no forecast")


def _check_start_up(problem: Problem, term: PerItem) -> None:
    for number in dict.fromkeys(per_variable(problem, "cost.start_up", term)):
        terms.check_in_range(number, terms.weight_range("cost.start_up", "start_up", 1.0))
    tied = curves_of(cost_of(problem)).keys() & {"norm", "squares", "quadratic"}
    if tied or any(isinstance(part, Simplex | Ball) for part in parts_of(problem.variables)):
        raise InputError(
            "cost.start_up needs variables that are each between two bounds, and a cost that is a sum over them"
        )


def _check_usage(problem: Problem, key: str, constraint: Constraint) -> None:
    if not isinstance(constraint.usage, Matrix):
        per_variable(problem, f"{key}.usage", constraint.usage)
    elif constraint.each or constraint.terms:
        raise InputError(f"{key}: a matrix as usage has an account per row, and takes neither each nor terms")
    else:
        _check_matrix(problem, f"{key}.usage", constraint.usage)
    for kind, term in (constraint.terms or {}).items():
        where, coupled = f"{key}.terms.{kind}", kind in ("norm", "squares") or isinstance(term, Matrix)
        if isinstance(constraint, Exactly):
            raise InputError(f"{where} is not convex with exactly, which takes only usage")
        if coupled and constraint.sign < 0:
            raise InputError(f"{where} is not convex with at_least; it can only be held at_most")
        if coupled and constraint.each:
            raise InputError(f"{where} ties the variables together, so it cannot go with each")
        _check_term(problem, where, kind, term, constraint.sign)


def _check_matrix(problem: Problem, key: str, matrix: Matrix) -> None:
    if isinstance(matrix, Lines):
        checks.at_most_so_many(key, len(matrix) * len(items_of(problem)), MOST_USAGE_TERMS)
        for k, line in enumerate(matrix.lines):
            per_variable(problem, f"{key}[{k}]", line)
    elif matrix.shape[1] != len(items_of(problem)):
        raise InputError(f"{key} has {matrix.shape[1]} columns for {len(items_of(problem))} variables")


def _check_term(problem: Problem, key: str, kind: str, term: Any, sign: float) -> None:
    if kind == "squares":
        _check_matrix(problem, f"{key}.matrix", term["matrix"])
        return
    if isinstance(term, Matrix):
        _check_matrix(problem, key, term)
        terms.square_root(key, term, items_of(problem))
        return
    (weight_key, weight), (shape_key, shape) = terms.parts_of(key, kind, term)
    weights, shapes = per_variable(problem, weight_key, weight), per_variable(problem, shape_key, shape)
    allowed = terms.weight_range(weight_key, kind, sign)
    for number in dict.fromkeys(weights):
        terms.check_in_range(number, allowed)
    pairs = zip(*bounds_of(problem.variables), strict=True)
    counted = ((number, pair) for size, number, pair in zip(weights, shapes, pairs, strict=True) if size != 0)
    for number, pair in dict.fromkeys(counted):
        side = {"exponential": "max", "logarithmic": "min"}.get(kind)
        if side and abs(pair[side == "max"]) == LARGEST_BOUND and special_variables(problem.variables):
            raise InputError(f"{key} needs a number, not a column, for its variables' {side}, to stay finite")
        terms.check_in_range(number, terms.shape_range(shape_key, kind, *pair))


def _check_supported(key: str, constraint: Constraint, problem: Problem) -> None:
    if constraint.by is not None or constraint.rolling:
        raise InputError(f'{key}.{"rolling" if constraint.rolling else "by"} belongs to kind = "dispatch"')
    if constraint.late:
        raise InputError(f'{key}.late and hold belong to kind = "dispatch"; here, see the key known')
    if constraint.hard and problem.known != "before":
        raise InputError(
            f'{key}.hard cannot be promised when the row comes after the decision: set known = "before", '
            "or drop hard, and overdraft and carry will still steer the policy"
        )
    check_stock(key, constraint)
