"""Hindsight where the order of the rounds matters, as it does with hard limits, stocks, deadlines and start-ups.

One linear program holds every round's allocation, and each account's balance after each of its stages. A curved
cost is approached from below, by tangents. If the answer is not whole where it must be, branch and bound follows.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import highspy
import numpy as np

from tightrope.allocate.core.functions import account_of_entries
from tightrope.allocate.domains.building import sets_of
from tightrope.allocate.solvers.tangents import curved_cost
from tightrope.allocate.step.kinds import is_tight
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.rounds import rounds_of
from tightrope.backtesting.allocate.hindsight import Hindsight, LowerBound
from tightrope.backtesting.allocate.stages import binds_on_the_way, floors_of, stages_of
from tightrope.highs import add_columns, add_rows, silent_solver
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Ball, Constraint, Simplex
from tightrope.problem.allocate import cost_of, stated_directly
from tightrope.problem.derived import accounts_of

MOST_TERMS = 2_000_000
_MOST_SECONDS, _MOST_SECONDS_BRANCHING = 60.0, 10.0
_MOST_WHOLE_NUMBERS = 20_000
_MOST_REFINEMENTS = 80
_TOLERANCE, _WHOLE_TOLERANCE = 1e-7, 1e-6
_STATUS = highspy.HighsModelStatus


def order_matters(model: Model) -> bool:
    is_special = len(model.whole) or len(model.bounds.variables) or stated_directly(model.problem)
    return bool(is_special) or any(map(binds_on_the_way, model.problem.constraints.values()))


def bound_curves(model: Model) -> Callable[[Floats, Floats], tuple[Floats, Floats]] | None:
    is_curved = model.curve_kinds or cost_of(model.problem).quadratic is not None
    return curved_cost(model) if is_curved else None


class _Program:
    """An allocation is `lower + scales * column`. A scale is a variable's width, or 1 if it is whole."""

    def __init__(self, model: Model, cells: Floats, times: Floats | None) -> None:
        self._model, self._cells, self._times = model, cells, times
        self._rounds = rounds = rounds_of(model, cells)
        widths, is_whole = rounds.upper - rounds.lower, np.isin(np.arange(model.variable_count), model.whole)
        self._scales = scales = np.where(is_whole | (widths == 0), 1.0, widths)
        self._curved = bound_curves(model)
        slopes = np.abs(rounds.linear) + (rounds.start_up if rounds.start_up.size else 0.0)
        if self._curved:
            slopes += np.abs(self._curved(cells, rounds.lower + widths / 2)[1])
        self._unit = float(np.mean(slopes * scales)) or 1.0
        self._highs = silent_solver(
            time_limit=_MOST_SECONDS,
            small_matrix_value=1e-12,
            primal_feasibility_tolerance=1e-9,
            dual_feasibility_tolerance=1e-9,
            mip_rel_gap=_TOLERANCE,
            mip_abs_gap=0.0,
        )
        self._plan = add_columns(self._highs, rounds.linear * scales / self._unit, 0.0, widths / scales)
        self._switches: list[tuple[Ints, Ints, Ints]] = []
        """Where a balance that decays may be negative: it, its positive part, and the whole number that picks."""
        self._lines: dict[str, Ints] = {}
        edges = np.searchsorted(
            account_of_entries(model.functions.limits), np.arange(model.account_count + 1)
        )
        for k, terms in enumerate(accounts_of(model.problem)):
            self._lines[terms.name] = self._add_account(k, terms.constraint, slice(edges[k], edges[k + 1]))
        self._add_start_ups()
        self._add_simplices()
        if self._curved:
            blocks = (
                model.blocks if model.curve_kinds & {"norm", "squares"} else np.arange(model.variable_count)
            )
            self._blocks = np.arange(len(cells))[:, None] * (blocks.max() + 1) + blocks
            self._curves = add_columns(self._highs, np.ones(self._blocks.max() + 1), -np.inf, np.inf)
            for share in (0.0, 0.5, 1.0):
                self._add_tangents(rounds.lower + share * widths, np.arange(len(self._curves)))

    def _add_account(self, k: int, rule: Constraint, entries: slice) -> Ints:
        highs, rounds, exact = self._highs, self._rounds, bool(self._model.exact[k])
        variables = self._model.functions.limits.variables[entries].astype(np.int64)
        usage, lower = rule.sign * rounds.usage[:, entries], rounds.lower[:, variables]
        spans, at_lower = usage * (rounds.upper[:, variables] - lower), (usage * lower).sum(axis=1)
        may_refund = bool((at_lower + np.minimum(spans, 0.0).sum(axis=1) < 0).any())
        stages = stages_of(rule, rounds.allowances[:, k], self._times, may_refund)
        amounts, every = usage * self._scales[:, variables], np.arange(len(stages.top))
        unit = float(np.abs(amounts).sum(axis=1).mean()) or 1.0
        dues = None if rule.due is None else rounds.dues[:, k]
        floors = floors_of(rule, stages, dues, self._model.problem.horizon) / unit
        tops = np.where(every == every[-1], 0.0, np.inf) if exact else stages.top / unit
        balances = add_columns(highs, np.zeros(len(every)), floors, tops)
        left = rule.sign * stages.allowances - np.bincount(stages.of_round, at_lower, len(every))
        opening, decay = rule.opening or 0.0, rule.decay or 0.0
        left[0] += opening - decay * max(opening, 0.0)
        terms = [(stages.of_round[:, None], self._plan[:, variables], amounts / unit), (every, balances, 1.0)]
        if decay and floors.min() < 0:
            kept = self._positive_part(balances[:-1], floors[:-1], tops[:-1], rule.capacity is not None)
            terms += [(every[1:], balances[:-1], -1.0), (every[1:], kept, decay)]
        else:
            terms.append((every[1:], balances[:-1], decay - 1.0))
        if rule.penalty is not None:
            lost = add_columns(highs, np.full(len(every), rule.penalty * unit / self._unit), 0.0, np.inf)
            terms.append((every, lost, -1.0))
            if is_tight(rule) and len(variables) == 1 and variables[0] in self._model.whole:
                self._round_shortfalls(self._plan[:, variables[0]], lost, -amounts[:, 0] / unit, -left / unit)
        least = left / unit if exact or rule.capacity is not None else -np.inf
        return add_rows(highs, least, left / unit, *terms)

    def _positive_part(self, balances: Ints, floors: Floats, tops: Floats, is_capped: bool) -> Ints:
        """Left alone it could be overstated, to throw stock away. That pays only under a capacity."""
        highs, every = self._highs, np.arange(len(balances))
        kept = add_columns(highs, np.zeros(len(every)), 0.0, tops)
        add_rows(highs, np.zeros(len(every)), np.inf, (every, kept, 1.0), (every, balances, -1.0))
        if is_capped:
            is_positive = add_columns(highs, np.zeros(len(every)), 0.0, 1.0)
            add_rows(highs, -np.inf, np.zeros(len(every)), (every, kept, 1.0), (every, is_positive, -tops))
            debt = (every, kept, 1.0), (every, balances, -1.0), (every, is_positive, -floors)
            add_rows(highs, -np.inf, -floors, *debt)
            self._switches.append((balances, kept, is_positive))
        return kept

    def _round_shortfalls(self, amounts: Ints, lost: Ints, gains: Floats, demands: Floats) -> None:
        """The line between the shortfalls at the two whole amounts around each demand, which makes the answer whole."""
        rounds = np.flatnonzero(gains > 0)
        needed, every = demands[rounds] / gains[rounds], np.arange(len(rounds))
        slopes = gains[rounds] * (needed - np.floor(needed))
        terms = (every, lost[rounds], 1.0), (every, amounts[rounds], slopes)
        add_rows(self._highs, slopes * np.ceil(needed), np.inf, *terms)

    def _add_start_ups(self) -> None:
        rounds = self._rounds
        for i in np.flatnonzero(rounds.start_up.any(axis=0)):
            scales, plan, every = self._scales[:, i], self._plan[:, i], np.arange(len(self._plan))
            size = float(scales.mean())
            rises = add_columns(self._highs, rounds.start_up[:, i] * size / self._unit, 0.0, np.inf)
            terms = (
                (every, rises, 1.0),
                (every, plan, -scales / size),
                (every[1:], plan[:-1], scales[:-1] / size),
            )
            add_rows(self._highs, np.diff(rounds.lower[:, i], prepend=0.0) / size, np.inf, *terms)

    def _add_simplices(self) -> None:
        _, spans = sets_of(self._model.problem).get(Simplex, ([], np.zeros((0, 2), np.int64)))
        every = np.arange(len(self._plan))[:, None]
        for first, last in spans:
            if last - first > 1:
                add_rows(self._highs, 1.0, np.ones(len(every)), (every, self._plan[:, first:last], 1.0))

    def _by_block(self, amounts: Floats) -> Floats:
        return np.bincount(self._blocks.ravel(), amounts.ravel()) / self._unit

    def _add_tangents(self, points: Floats, chosen: Ints) -> None:
        assert self._curved is not None
        values, gradients = self._curved(self._cells, points)
        at_lower = self._by_block(values + gradients * (self._rounds.lower - points))
        inside, slopes = np.isin(self._blocks, chosen), gradients * self._scales / self._unit
        plan = np.searchsorted(chosen, self._blocks[inside]), self._plan[inside], -slopes[inside]
        add_rows(
            self._highs, at_lower[chosen], np.inf, (np.arange(len(chosen)), self._curves[chosen], 1.0), plan
        )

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

    def _refined(self, seconds: float) -> tuple[Floats, Hindsight] | None:
        """Solve, and add tangents until they meet the curves. None if there is no plan."""
        deadline, fixed = (
            time.process_time() + seconds / 2,
            float((self._rounds.linear * self._rounds.lower).sum()),
        )
        for _ in range(_MOST_REFINEMENTS):
            if (solution := self._solve()) is None:
                return None
            cost = fixed + self._unit * self._highs.getObjectiveValue()
            if self._curved is None:
                return solution, Hindsight(cost, 0.0, [])
            points = self._rounds.lower + self._scales * solution[self._plan]
            gaps = np.maximum(
                self._by_block(self._curved(self._cells, points)[0]) - solution[self._curves], 0.0
            )
            gap = self._unit * float(gaps.sum())
            if gap <= _TOLERANCE * abs(cost) or gaps.max() < 1e-9 or time.process_time() > deadline:
                break
            self._add_tangents(points, np.flatnonzero(gaps >= 0.1 * gaps.mean()))
        assert solution is not None
        return solution, Hindsight(cost + gap, gap, [])

    def _is_whole(self, solution: Floats) -> bool:
        amounts = solution[self._plan[:, self._model.whole]]
        wasted = (
            solution[kept] - np.maximum(solution[balances], 0.0) for balances, kept, _ in self._switches
        )
        return all(
            (np.abs(each) <= _WHOLE_TOLERANCE).all() for each in (amounts - np.round(amounts), *wasted)
        )

    def least_cost(self) -> Hindsight:
        if (found := self._refined(_MOST_SECONDS)) is None:
            return Hindsight(None, 0.0, self._blamed())
        solution, relaxed = found
        if self._is_whole(solution):
            return relaxed
        whole = np.concatenate(
            [self._plan[:, self._model.whole].ravel(), *(each[2] for each in self._switches)]
        )
        if len(whole) <= _MOST_WHOLE_NUMBERS:
            self._highs.changeColsIntegrality(
                len(whole), whole.astype(np.int32), np.ones(len(whole), np.uint8)
            )
            self._highs.setOptionValue("time_limit", _MOST_SECONDS_BRANCHING)
            with suppress(ArithmeticError):
                found = self._refined(_MOST_SECONDS_BRANCHING)
                return found[1] if found else Hindsight(None, 0.0, self._blamed_for_whole())
        assert relaxed.cost is not None
        return LowerBound(relaxed.cost - relaxed.gap, 0.0, [])

    def _blamed_for_whole(self) -> list[str]:
        limits = self._model.functions.limits
        accounts = np.unique(account_of_entries(limits)[np.isin(limits.variables, self._model.whole)])
        return [accounts_of(self._model.problem)[k].name for k in accounts] or list(self._lines)

    def _blamed(self) -> list[str]:
        """The accounts that have a price when each of their lines may be broken, at a cost."""
        highs, lines = self._highs, np.tile(np.concatenate(list(self._lines.values())), 2).astype(np.int32)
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
        duals = np.abs(highs.getSolution().row_dual)
        return [name for name, own in self._lines.items() if duals[own].max() > _TOLERANCE]


def hindsight_in_order(model: Model, table: Floats, order: Ints, times: Floats | None) -> Hindsight:
    """Solve for the rows in `order`. Raises ArithmeticError if the solver cannot finish."""
    if model.functions.curved_limits or Ball in sets_of(model.problem):
        raise ArithmeticError("where the order of the rounds matters, it needs affine limits and no ball")
    if len(order) * model.functions.bound.values.size > MOST_TERMS:
        raise ArithmeticError(
            f"where the order of the rounds matters, it takes at most {MOST_TERMS:,} terms over all rounds"
        )
    return _Program(model, table[order], times).least_cost()
