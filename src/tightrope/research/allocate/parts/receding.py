"""The linear programme of a receding-horizon controller. It is built once; each round changes only its numbers."""

import math
from typing import NamedTuple

import highspy
import numpy as np

from tightrope.allocate.core.functions import account_of_entries
from tightrope.allocate.solvers.tangents import curved_cost
from tightrope.allocate.step.kinds import is_direct, mirrors, top_of
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.allocate.step.rounds import Rounds, not_yet_due, rounds_of
from tightrope.highs import add_columns, add_rows, silent_solver
from tightrope.jit.state import Flags, Floats, Ints
from tightrope.ledger.stocks import decayed, rounds_after
from tightrope.problem import Constraint
from tightrope.problem.allocate import cost_of
from tightrope.problem.derived import accounts_of

SEGMENTS = 20
"""A curved cost is replaced by so many straight pieces."""
_BREACH = 1e3
"""What breaking a limit costs, in the dearest variable's cost of the same usage."""
_PRICE_RATE, _REPAY = 0.3, 0.25
"""A long-run price's step, times the root of the rounds so far; the share of the time left that repays a debt."""


class _Account(NamedTuple):
    """A stock has a line and a balance for each round. Any other account has one for the whole window."""

    k: int
    rule: Constraint
    is_stock: bool
    entries: slice
    lines: Ints
    balances: Ints
    short: Ints
    over: Ints
    usage: Floats
    """The matrix's present entries, by round."""


class Receding:
    def __init__(self, model: Model, window: int) -> None:
        self._model, self._window, self._highs = model, window, silent_solver(presolve="off")
        highs, count, self._leads = self._highs, model.variable_count, np.arange(window)
        self._plan = add_columns(highs, np.zeros((window, count)), 0.0, 0.0)
        edges = np.searchsorted(
            account_of_entries(model.functions.limits), np.arange(model.account_count + 1)
        )
        paired = {k for pair in mirrors(model.problem).items() for k in pair}
        self._accounts = [
            self._add_account(k, account.constraint, slice(edges[k], edges[k + 1]), k in paired)
            for k, account in enumerate(accounts_of(model.problem))
        ]
        every = np.arange(window * count).reshape(window, count)
        if len(model.start_up):
            self._rises = add_columns(highs, np.zeros(every.shape), 0.0, np.inf)
            terms = (every, self._rises, 1.0), (every, self._plan, -1.0), (every[1:], self._plan[:-1], 1.0)
            self._first_rises = add_rows(highs, np.zeros(every.size), np.inf, *terms)[:count]
        self._curved = curved_cost(model) if is_curved(model) else None
        if self._curved:
            self._pieces = add_columns(highs, np.zeros((SEGMENTS, *every.shape)), 0.0, 0.0)
            self._sums = add_rows(
                highs, np.zeros(every.size), 0.0, (every, self._plan, 1.0), (every, self._pieces, -1.0)
            )
        self._columns = np.zeros((3, highs.getNumCol()))
        """Costs, lower bounds and upper bounds."""
        self._rows = np.zeros((2, highs.getNumRow()))
        self._rows[1] = np.inf
        self._in_solver = np.full_like(self._rows, np.nan)
        self._prices, self._priced = np.zeros((2, model.account_count))
        self._sizes = np.zeros((model.account_count, 2))
        """By account, the means of the most that its variables could cost and use in a round."""
        self._every_column = np.arange(highs.getNumCol(), dtype=np.int32)

    def _add_account(self, k: int, rule: Constraint, entries: slice, is_paired: bool) -> _Account:
        has_range = rule.hard or rule.overdraft > 0 or top_of(rule) < math.inf or is_direct(rule) or is_paired
        is_stock = rule.per == "round" and has_range
        every = np.arange(self._window if is_stock else 1)
        balances, short, over = add_columns(self._highs, np.zeros((3, len(every))), 0.0, 0.0)
        terms = [(every, balances, 1.0), (every, short, -1.0), (every, over, 1.0)]
        terms.append((every[1:], balances[:-1], (rule.decay or 0.0) - 1.0))
        lines = add_rows(self._highs, np.zeros(len(every)), 0.0, *terms)
        usage = np.zeros((self._window, entries.stop - entries.start))
        return _Account(k, rule, is_stock, entries, lines, balances, short, over, usage)

    def solve(self, current: Round, table: Floats, allocation: Floats, prices: Floats) -> None:
        """Plan for the rows of `table`, and write the first round's allocation and prices.

        If the solver fails, the last round's stand.
        """
        rounds, (costs, lower, upper) = rounds_of(self._model, table), self._columns
        left = rounds_after(current.ledger)
        # Rounds past the horizon stay in the programme, with nothing to do.
        live = self._leads <= (left if left >= 0 else self._window)
        costs[self._plan], lower[self._plan], upper[self._plan] = rounds.linear, rounds.lower, rounds.upper
        self._slopes = np.abs(rounds.linear)
        if len(self._model.start_up):
            costs[self._rises] = rounds.start_up * live[:, None]
            upper[self._rises] = np.inf
            self._rows[0, self._first_rises] = -current.previous
            self._slopes += rounds.start_up
        if self._curved:
            self._slopes += self._set_pieces(table, rounds)
        for account in self._accounts:
            self._set_account(account, current, rounds, live, float(self._slopes.max()) or 1.0)
        if (solution := self._run()) is not None:
            allocation[:] = solution.col_value[: len(allocation)]
            duals = solution.row_dual
            prices[:] = [0.0 - duals[account.lines[0]] for account in self._accounts]
        np.clip(allocation, rounds.lower[0], rounds.upper[0], out=allocation)

    def _run(self) -> highspy.HighsSolution | None:
        highs, (costs, lower, upper) = self._highs, self._columns
        highs.changeColsCost(len(costs), self._every_column, costs)
        highs.changeColsBounds(len(costs), self._every_column, lower, upper)
        changed = np.flatnonzero((self._rows != self._in_solver).any(axis=0))
        for line, (least, most) in zip(changed.tolist(), self._rows[:, changed].T.tolist(), strict=True):
            highs.changeRowBounds(line, least, most)
        self._in_solver[:] = self._rows
        for _ in range(2):
            highs.run()
            if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
                solution: highspy.HighsSolution = highs.getSolution()
                return solution
            highs.clearSolver()
        return None

    def _set_pieces(self, table: Floats, rounds: Rounds) -> Floats:
        """Returns the mean size of each slope."""
        assert self._curved is not None
        lengths = (rounds.upper - rounds.lower) / SEGMENTS
        middles = rounds.lower + lengths * (np.arange(SEGMENTS)[:, None, None] + 0.5)
        slopes = self._curved(np.tile(table, (SEGMENTS, 1)), middles.reshape(-1, lengths.shape[1]))[1]
        self._columns[0, self._pieces], self._columns[2, self._pieces] = (
            slopes.reshape(middles.shape),
            lengths,
        )
        self._rows[:, self._sums] = rounds.lower.ravel()
        sizes: Floats = np.abs(slopes).reshape(middles.shape).mean(axis=0)
        return sizes

    def _set_account(
        self, account: _Account, current: Round, rounds: Rounds, live: Flags, dearest: float
    ) -> None:
        k, rule, (costs, lower, upper) = account.k, account.rule, self._columns
        ledger, counted = current.ledger, live
        balance, earned = float(ledger.accounts[k].balance), rule.sign * rounds.allowances[:, k] * live
        top = np.inf if rule.capacity is None else rule.capacity
        if account.is_stock:
            earned[0] += balance - decayed(ledger.rules[k], balance)
            lower[account.balances] = self._floors(account, current, rounds, live)
            upper[account.balances] = top_of(rule)
        else:
            earned = earned.sum(keepdims=True) + balance
            if rule.per != "round":
                counted = self._leads < current.rounds_left[k]
                earned[:] = balance * min(self._window / current.rounds_left[k], 1.0)
            upper[account.balances] = np.inf
        if self._model.exact[k]:
            top = upper[account.balances[-1]] = 0.0
        self._rows[:, account.lines] = earned
        usage = rule.sign * rounds.usage[:, account.entries] * counted[:, None]
        variables = self._model.functions.limits.variables[account.entries]
        leads, places = np.nonzero(usage != account.usage)
        if len(leads):
            lines, columns = account.lines[leads * account.is_stock], self._plan[leads, variables[places]]
            for entry in zip(lines.tolist(), columns.tolist(), usage[leads, places].tolist(), strict=True):
                self._highs.changeCoeff(*entry)
            account.usage[:] = usage
        breach = _BREACH * dearest / (float(np.abs(usage).max(initial=0.0)) or 1.0)
        # Of two breaches the later is the better, since it may yet be avoided.
        sooner = 2.0 - self._leads[: len(account.lines)] / self._window
        costs[account.short] = rule.penalty or breach * sooner * (10.0 if rule.hard else 1.0)
        costs[account.over] = breach * sooner if top < np.inf else 0.0
        upper[account.short] = upper[account.over] = np.inf
        if rule.per == "round" and not account.is_stock and not 0 <= rounds_after(ledger) < self._window:
            price = self._long_run_price(account, current, rounds)
            costs[account.short], costs[account.over] = price, -price
            upper[account.balances] = 0.0

    def _long_run_price(self, account: _Account, current: Round, rounds: Rounds) -> float:
        """No window holds a limit on the whole run. It is priced instead, by dual ascent on the last round's excess."""
        k, played = account.k, int(current.ledger.clock[0].rounds)
        if played and played != self._priced[k]:
            self._priced[k], widths = played, rounds.upper - rounds.lower
            variables = self._model.functions.limits.variables[account.entries]
            sizes = (
                (self._slopes * widths)[:, variables].sum(),
                (np.abs(account.usage) * widths[:, variables]).sum(),
            )
            self._sizes[k] += (np.array(sizes) / self._window - self._sizes[k]) / played
            cost, usage = self._sizes[k]
            left = rounds_after(current.ledger) if rounds_after(current.ledger) > 0 else played
            behind = current.excess[k] + current.debt[k] / (_REPAY * left)
            rate = _PRICE_RATE / math.sqrt(played) + 1 / played
            self._prices[k] += rate * (cost or 1.0) * behind / usage**2 if usage else 0.0
            self._prices[k] = self._prices[k] if self._model.exact[k] else max(self._prices[k], 0.0)
        return float(self._prices[k])

    def _floors(self, account: _Account, current: Round, rounds: Rounds, live: Flags) -> Floats:
        k, rule, left = account.k, account.rule, rounds_after(current.ledger)
        floors = np.full(self._window, -rule.overdraft)
        if rule.due is not None:
            waiting = current.ledger.falling_due[k, : current.ledger.accounts[k].deadlines]
            deadlines = np.r_[
                np.arange(len(waiting)), self._leads + np.floor(rounds.dues[:, k] + 0.5 * (self._leads > 0))
            ]
            # What waits is taken to have arrived in the rounds just before the window.
            floors -= not_yet_due(np.r_[waiting, rounds.allowances[:, k] * live], deadlines + len(waiting))[
                len(waiting) :
            ]
        if 0 <= left < self._window:
            floors[left:] = 0.0
        return floors


def is_curved(model: Model) -> bool:
    return bool(model.curve_kinds) or cost_of(model.problem).quadratic is not None
