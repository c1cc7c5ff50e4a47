"""Hindsight where the order of the rounds matters: `hard` and `carry` bind in every round, or period.

One linear program holds every round's allocation, and each account's balance after each of its *stages*: a
round, a period, or the whole run. A quadratic cost is approached from below, by tangents.
"""

import math
from typing import NamedTuple

import highspy
import numpy as np

from tightrope.allocate.core.functions import account_of_entries
from tightrope.allocate.step.model import Model
from tightrope.backtesting.allocate.hindsight import Hindsight
from tightrope.backtesting.rounds import calendar_periods
from tightrope.highs import silent_solver
from tightrope.jit.binding import load_all
from tightrope.jit.state import Floats, Ints
from tightrope.ledger.accounts import carry_of
from tightrope.ledger.calendar import periods_between
from tightrope.problem import Constraint
from tightrope.problem.derived import accounts_of

MOST_TERMS = 2_000_000
_MOST_SECONDS = 60.0
_MOST_REFINEMENTS = 25
_TOLERANCE = 1e-7
_STATUS = highspy.HighsModelStatus


class Stages(NamedTuple):
    of_round: Ints
    allowances: Floats
    carry: Floats
    """The most that is kept after each stage."""


def order_matters(model: Model) -> bool:
    return any(rule.hard or carry_of(rule) < math.inf for rule in model.problem.constraints.values())


def _stages(rule: Constraint, allowances: Floats, times: Floats | None, may_refund: bool) -> Stages:
    rounds, carry = len(allowances), carry_of(rule)
    if rule.per == "round":
        if rule.hard or carry < math.inf:
            return Stages(np.arange(rounds), allowances, np.full(rounds, carry))
        return Stages(np.zeros(rounds, np.int64), allowances.sum(keepdims=True), np.full(1, carry))
    starts, periods = calendar_periods(times, rule) if rule.on_calendar and times is not None else ([0], [])
    of_round, grants, kept = np.zeros(rounds, np.int64), list[float](), list[float]()
    for at, (start, end) in enumerate(zip(starts, [*starts[1:], rounds], strict=True)):
        if at and (idle := periods_between(periods[at - 1].end, periods[at].start, rule.per)):
            grants.append(idle * allowances[starts[at - 1]])
            kept.append(carry)
        # Unless usage can be negative, a period's lowest balance is its last.
        more = end - start - 1 if rule.hard and may_refund else 0
        of_round[start:end] = len(grants) + np.arange(more + 1)
        grants += [allowances[start], *[0.0] * more]
        kept += [*[math.inf] * more, carry]
    return Stages(of_round, np.array(grants), np.array(kept))


class _Program:
    """Its first columns are the allocations, as shares of their widths."""

    def __init__(self, model: Model, cells: Floats, times: Floats | None) -> None:
        limits, lower, widths = model.functions.limits, model.domain.lower, model.domain.widths
        linear, quadratic, allowances, usage = model.split(load_all(model.functions.bound, cells)[:, 0])
        self._fixed_cost = float(((linear + quadratic * lower) * lower).sum())
        self._linear = ((linear + 2 * quadratic * lower) * widths).ravel()
        self._quadratic = (quadratic * widths**2).ravel()
        self._unit = float(np.mean(np.abs(self._linear) + self._quadratic)) or 1.0
        self._highs = silent_solver(
            time_limit=_MOST_SECONDS,
            small_matrix_value=1e-12,
            primal_feasibility_tolerance=1e-9,
            dual_feasibility_tolerance=1e-9,
        )
        self._add_columns(self._linear / self._unit, 0.0, 1.0)

        self._names: list[str] = []
        """The account of each of the first lines."""
        accounts, first_columns = account_of_entries(limits), len(widths) * np.arange(len(cells))[:, None]
        edges = np.searchsorted(accounts, np.arange(model.account_count + 1))
        for k, terms in enumerate(accounts_of(model.problem)):
            rule, entries = terms.constraint, slice(edges[k], edges[k + 1])
            variables = limits.variables[entries].astype(np.int64)
            amounts = rule.sign * usage[:, entries] * widths[variables]
            at_lower = rule.sign * usage[:, entries] @ lower[variables]
            may_refund = bool((at_lower + np.minimum(amounts, 0.0).sum(axis=1) < 0).any())
            stages = _stages(rule, allowances[:, k], times, may_refund)
            count, unit = len(stages.carry), float(np.abs(amounts).sum(axis=1).mean()) or 1.0
            floor = np.r_[np.full(count - 1, -rule.overdraft if rule.hard else -np.inf), 0.0]
            ceiling = stages.carry
            if model.exact[k]:
                ceiling = np.r_[np.full(count - 1, np.inf), 0.0]
            balances = self._add_columns(np.zeros(count), floor / unit, ceiling / unit)
            left = rule.sign * stages.allowances - np.bincount(stages.of_round, at_lower, count)
            self._add_lines(
                np.r_[np.repeat(stages.of_round, len(variables)), np.arange(count), np.arange(1, count)],
                np.r_[(first_columns + variables).ravel(), balances, balances[:-1]],
                np.r_[amounts.ravel() / unit, np.ones(count), -np.ones(count - 1)],
                left / unit,
                bool(model.exact[k]),
            )
            self._names += [terms.name] * count

    def _add_columns(self, costs: Floats, lower: Floats | float, upper: Floats | float) -> Ints:
        first, zeros, nothing = self._highs.getNumCol(), np.zeros(len(costs)), np.zeros(0, np.int32)
        self._highs.addCols(len(costs), costs, zeros + lower, zeros + upper, 0, nothing, nothing, zeros[:0])
        return np.arange(first, first + len(costs))

    def _add_lines(self, lines: Ints, columns: Ints, amounts: Floats, most: Floats, exact: bool) -> None:
        order = np.argsort(lines, kind="stable")
        starts = np.searchsorted(lines[order], np.arange(len(most))).astype(np.int32)
        least = most if exact else np.full(len(most), -np.inf)
        matrix = len(amounts), starts, columns[order].astype(np.int32), amounts[order]
        self._highs.addRows(len(most), least, most, *matrix)

    def _solve(self) -> Floats | None:
        self._highs.run()
        status = self._highs.getModelStatus()
        if status in (_STATUS.kInfeasible, _STATUS.kUnboundedOrInfeasible):
            return None
        if status != _STATUS.kOptimal:
            raise ArithmeticError(
                f"HiGHS stopped with the status {self._highs.modelStatusToString(status)!r}"
            )
        return np.array(self._highs.getSolution().col_value)

    def least_cost(self) -> Hindsight:
        curved = np.flatnonzero(self._quadratic)
        squares = self._add_columns(self._quadratic[curved] / self._unit, 0.0, 1.0)
        for _ in range(_MOST_REFINEMENTS):
            if (solution := self._solve()) is None:
                return Hindsight(None, 0.0, self._blamed())
            plan = solution[: len(self._linear)]
            cost = self._fixed_cost + self._linear @ plan + self._quadratic @ plan**2
            gaps = self._quadratic[curved] * np.maximum(plan[curved] ** 2 - solution[squares], 0.0)
            if gaps.sum() <= _TOLERANCE * abs(cost):
                break
            worst = np.flatnonzero(gaps >= 0.1 * gaps.mean())
            points, lines = plan[curved[worst]], np.tile(np.arange(len(worst)), 2)
            amounts = np.r_[2 * points, -np.ones(len(worst))]
            self._add_lines(lines, np.r_[curved[worst], squares[worst]], amounts, points**2, False)
        return Hindsight(float(cost), float(gaps.sum()), [])

    def _blamed(self) -> list[str]:
        """The accounts that have a price when every line may be broken, at a cost."""
        highs, lines = self._highs, np.tile(np.arange(len(self._names), dtype=np.int32), 2)
        columns, ones = np.arange(highs.getNumCol(), dtype=np.int32), np.ones(len(lines))
        highs.changeColsCost(len(columns), columns, np.zeros(len(columns)))
        matrix = (
            len(lines),
            np.arange(len(lines), dtype=np.int32),
            lines,
            np.repeat([-1.0, 1.0], len(lines) // 2),
        )
        highs.addCols(len(lines), ones, 0 * ones, np.inf * ones, *matrix)
        self._solve()
        duals = zip(self._names, highs.getSolution().row_dual, strict=False)
        return list(dict.fromkeys(name for name, dual in duals if abs(dual) > _TOLERANCE))


def hindsight_in_order(model: Model, table: Floats, order: Ints, times: Floats | None) -> Hindsight:
    """Solve for the rows in `order`. Raises ArithmeticError if the solver cannot finish."""
    if not model.plain:
        raise ArithmeticError(
            "with hard or carry it needs a box, affine limits and a linear or quadratic cost"
        )
    if len(order) * model.functions.bound.values.size > MOST_TERMS:
        raise ArithmeticError(f"with hard or carry it takes at most {MOST_TERMS:,} terms over all rounds")
    return _Program(model, table[order], times).least_cost()
