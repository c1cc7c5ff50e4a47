"""The least total cost with every row known, and every account settled at the end.

Only the accounts tie the rounds together, so the problem is solved by column generation (Dantzig and
Wolfe). Given prices, one compiled pass over the rows finds the best plan of each block of variables. A
small linear program mixes the plans found so far, and its duals are the next prices. The mix bounds the
optimum from above and the pass from below. Time is linear in the rows, and memory does not grow with them.
"""

from collections.abc import Callable
from typing import NamedTuple

import highspy
import numpy as np

from tightrope.allocate.core.functions import Functions, account_of_entries
from tightrope.allocate.core.operations import add_parts, minimise
from tightrope.allocate.domains.building import Domain
from tightrope.allocate.step.model import Model
from tightrope.highs import silent_solver
from tightrope.jit.binding import load, load_all
from tightrope.jit.kernels import Entry
from tightrope.jit.state import Flags, Floats, Ints
from tightrope.problem.derived import accounts_of

_TOLERANCE = 1e-9
_MOST_PASSES = 300


class Hindsight(NamedTuple):
    cost: float | None
    """The cost of the best plan found; None if there is none."""
    gap: float
    """How much lower the optimum may be."""
    infeasible: list[str]


class LowerBound(Hindsight):
    """Its cost is that of a plan that need not be whole."""


class BestPlans(NamedTuple):
    domain: Domain
    functions: Functions
    point: Floats
    costs: Floats
    """Per variable, its plan's mean cost."""
    usage: Floats
    """Per entry of the limits, the mean usage by that variable's plan."""


@Entry
def _respond(plans: BestPlans, table: Floats, shares: Floats, prices: Floats, weight: float) -> None:
    """Find the plans that minimise `weight * cost + prices . excess`."""
    for row in range(len(table)):
        share = shares[row]
        if share == 0.0:
            continue
        load(plans.functions.bound, table[row])
        minimise(plans.functions, plans.domain, weight, prices, plans.point)
        add_parts(plans.functions, plans.point, share, plans.costs, plans.usage)


def bound_response(model: Model) -> tuple[BestPlans, Callable[[Floats, Floats, Floats, float], None]]:
    point, costs = np.zeros((2, model.variable_count))
    plans = BestPlans(
        model.domain, model.functions, point, costs, np.zeros(len(model.functions.limits.usage))
    )
    return plans, _respond.bind(plans, np.zeros((2, 2)), point, point, 1.0)


class _Mixer:
    """The linear program: a line per account, a line per block, and a column per breach or plan."""

    def __init__(self, model: Model, table: Floats, shares: Floats, granted: Floats) -> None:
        limits, domain, count = model.functions.limits, model.domain, model.account_count
        self._table, self._shares = table, shares
        self._accounts, self._variables = account_of_entries(limits), limits.variables.astype(np.int64)
        self._blocks, blocks = model.blocks, int(model.blocks.max()) + 1
        # A plan has one amount for each account that its block touches.
        pairs, self._pair_of_entry = np.unique(
            model.blocks[self._variables] * max(count, 1) + self._accounts, return_inverse=True
        )
        self._pair_blocks, self._pair_accounts = np.divmod(pairs, max(count, 1))
        self._plans, self._respond = bound_response(model)

        means = load_all(model.functions.bound, np.array([shares @ table, shares @ np.abs(table)]))[:, 0]
        _, _, allowances, usage = model.split(means)
        allowances = np.where(np.isnan(granted), allowances, granted)
        furthest = np.maximum(-domain.lower, domain.upper)[self._variables]
        spans = np.bincount(self._accounts, np.abs(usage[1]) * furthest, count)
        # The solver's tolerances are absolute, so each account is measured in its own allowance.
        units = np.maximum(np.abs(allowances[1]), np.where(allowances[1] == 0, 1e-3, 1e-7) * spans)
        self._units = np.where(units > 0, units, 1.0)
        self._factors = limits.signs / self._units
        upper = self._factors * allowances[0]

        self._highs = highs = silent_solver(
            presolve="off",
            small_matrix_value=1e-12,
            primal_feasibility_tolerance=_TOLERANCE,
            dual_feasibility_tolerance=_TOLERANCE / 10,
        )
        ones, nothing = np.ones(blocks), np.zeros(0, np.int32)
        lower = np.where(model.exact, upper, -np.inf)
        highs.addRows(
            count + len(ones), np.r_[lower, ones], np.r_[upper, ones], 0, nothing, nothing, ones[:0]
        )
        lines = np.r_[np.arange(count), np.flatnonzero(model.exact)]
        self._costs = np.zeros(0)
        self._breaches = breaches = len(lines)
        directions = np.where(np.arange(breaches) < count, -1.0, 1.0)
        self._add_columns(np.zeros(breaches), np.arange(breaches), lines, directions)
        self._mix = np.zeros(0)
        self.duals = np.zeros(count)
        for weight in (0.0, 1.0):
            self._price_plans(weight)
            self._add_plans(np.ones(blocks, bool))

    def least_breach(self) -> float:
        """Mix plans to meet the limits, whatever they cost. Returns a lower bound on the breach left."""
        for _ in range(_MOST_PASSES):
            breach, worth = self._solve((np.arange(len(self._costs)) < self._breaches).astype(float))
            if breach <= _TOLERANCE:
                return 0.0
            if (gain := self._improve(0.0, worth)) <= _TOLERANCE:
                break
        if breach - gain <= _TOLERANCE < 1e-3 * breach:
            raise ArithmeticError("no plan that meets the limits was found, nor proof that there is none")
        return breach - gain

    def least_cost(self) -> tuple[float, float]:
        """The mean cost of the best mix that breaches no more, and how far below it the optimum may be."""
        count = self._breaches
        allowed = np.maximum(self._mix[:count], 0.0)
        self._highs.changeColsBounds(count, np.arange(count, dtype=np.int32), np.zeros(count), allowed)
        bound = -np.inf
        for _ in range(_MOST_PASSES):
            unit = self._cost_unit()
            cost, worth = self._solve(self._costs / unit)
            columns = len(self._costs)
            bound = max(bound, unit * (cost - self._improve(1.0 / unit, worth)))
            closed = cost - bound / unit <= 10 * _TOLERANCE or len(self._costs) == columns
            if closed and self._cost_unit() >= 0.1 * unit:
                break
        return float(unit * cost), float(max(unit * cost - bound, 0.0))

    def _cost_unit(self) -> float:
        """The size of the last mix's cost, which in a loose box is far below that of the worst plans."""
        sizes = np.abs(self._costs)
        return float(max(sizes[: len(self._mix)] @ self._mix, 1e-9 * sizes.max())) or 1.0

    def _solve(self, objective: Floats) -> tuple[float, Floats]:
        """The optimum, and what a new plan for each block must beat."""
        highs = self._highs
        highs.changeColsCost(len(objective), np.arange(len(objective), dtype=np.int32), objective)
        highs.run()
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            highs.clearSolver()  # A basis kept from nearly equal plans can be too ill-conditioned to go on.
            highs.run()
        if (status := highs.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
            raise ArithmeticError(f"HiGHS stopped with the status {highs.modelStatusToString(status)!r}")
        solution = highs.getSolution()
        duals, self._mix = np.array(solution.row_dual), np.array(solution.col_value)
        self.duals = -duals[: len(self.duals)]
        return float(objective @ self._mix), duals[len(self.duals) :]

    def _price_plans(self, weight: float) -> Floats:
        """Find each block's best plan at the duals, and return its weighted cost plus priced usage."""
        plans = self._plans
        plans.costs[:], plans.usage[:] = 0.0, 0.0
        self._respond(self._table, self._shares, self.duals / self._units, weight)
        priced = (self.duals * self._factors)[self._accounts] * plans.usage
        return self._by_block(weight * plans.costs + np.bincount(self._variables, priced, len(plans.costs)))

    def _by_block(self, amounts: Floats) -> Floats:
        return np.bincount(self._blocks, amounts).astype(float)

    def _improve(self, weight: float, worth: Floats) -> float:
        """Add the plans that beat the mix. Returns the most that any plans could gain."""
        gains = np.maximum(worth - self._price_plans(weight), 0.0)
        self._add_plans(gains > _TOLERANCE / 5)
        return float(gains.sum())

    def _add_plans(self, chosen: Flags) -> None:
        plans, blocks, pairs = self._plans, np.flatnonzero(chosen), chosen[self._pair_blocks]
        usage = np.bincount(self._pair_of_entry, self._factors[self._accounts] * plans.usage)
        owners = np.r_[self._pair_blocks[pairs], blocks]
        lines = np.r_[self._pair_accounts[pairs], len(self.duals) + blocks]
        amounts = np.r_[usage[pairs], np.ones(len(blocks))]
        order = np.argsort(owners, kind="stable")
        starts = np.searchsorted(owners[order], blocks)
        self._add_columns(self._by_block(plans.costs)[chosen], starts, lines[order], amounts[order])

    def _add_columns(self, costs: Floats, starts: Ints, lines: Ints, amounts: Floats) -> None:
        zeros = np.zeros(len(costs))
        matrix = len(amounts), starts.astype(np.int32), lines.astype(np.int32), amounts
        self._highs.addCols(len(costs), zeros, zeros, zeros + np.inf, *matrix)
        self._costs = np.r_[self._costs, costs]


def hindsight(model: Model, table: Floats, plays: Ints, granted: Floats | None = None) -> Hindsight:
    """Solve for rows played `plays` times each. Raises ArithmeticError if the solver cannot finish.

    `granted` has the totals of the allowances that are granted whole, and NaN for the others.
    """
    rounds = int(plays.sum())
    granted = np.full(model.account_count, np.nan) if granted is None else granted
    mixer = _Mixer(model, np.ascontiguousarray(table), plays / rounds, granted / rounds)
    if mixer.least_breach() > _TOLERANCE:
        blamed = np.flatnonzero(np.abs(mixer.duals) > _TOLERANCE).tolist()
        return Hindsight(None, 0.0, [accounts_of(model.problem)[k].name for k in blamed])
    cost, gap = mixer.least_cost()
    return Hindsight(rounds * cost, rounds * gap, [])
