"""The one step, which serves single calls and the fused replay alike."""

import math
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from tightrope.allocate.guard import admit, new_guard
from tightrope.allocate.model import Guard, Model
from tightrope.allocate.operations import cost_at, project, usage_of
from tightrope.allocate.pacing import Pacing, new_pacing, note_time, restore_stated, share_out
from tightrope.allocate.policy import Round, choose, copy, update
from tightrope.compiled.arrays import Flags, Floats, Ints, Kept, Records, records
from tightrope.compiled.binding import load, load_all
from tightrope.compiled.kernels import Entry, inlined
from tightrope.ledger import periods
from tightrope.ledger.accounts import exact_sum, new_ledger, shortfall
from tightrope.ledger.entries import close_round, earn, pay
from tightrope.ledger.extremes import note_extremes
from tightrope.ledger.statements import statements
from tightrope.types import AccountStatement, Correction

PLAYED, NEEDS_PERIOD = -1, -2


class OpenDecision(msgspec.Struct, frozen=True):
    id: str
    time: float | None


class Tally:
    """One account's sums over the rounds."""

    hard_violation: float
    backlog: float


class AllocateState(NamedTuple):
    current: Round
    policy: Any
    hard_guard: Any
    pacing: Pacing
    tallies: Annotated[Records[Tally], Kept("account")]
    total_cost: Annotated[Floats, Kept()]
    """The sum, and what rounding would have lost of it."""
    guards: Records[Guard]
    forecast_cells: Ints
    known_before: bool
    redrawn: Annotated[Flags, Kept()]
    """Has the domain changed since the last round? The policy's plan may then lie outside it."""
    recorded: Floats
    """An allocation that was made before, to be played in place of the policy's; NaN if there is none."""


@inlined
def foresee(state: AllocateState, forecasts: Floats) -> None:
    for i in range(len(forecasts)):
        state.current.foreseen[state.forecast_cells[i]] = forecasts[i]


@inlined
def _choose(state: AllocateState) -> None:
    current = state.current
    choose(state.policy, current)
    if state.redrawn[0]:
        project(current.domain, current.allocation, current.allocation)
        state.redrawn[0] = False


@inlined
def _settle(state: AllocateState) -> None:
    current, total = state.current, state.total_cost
    ledger, limits = current.ledger, current.functions.limits
    for k in range(len(current.excess)):
        usage = usage_of(current.functions, k, current.allocation)
        current.excess[k] = limits.signs[k] * (usage - limits.allowances[k])
        rule, account = ledger.rules[k], ledger.accounts[k]
        before = account.balance
        if rule.per_round:
            earn(rule, account, limits.allowances[k])
        pay(rule, account, usage)
        if rule.hard and account.balance < before and shortfall(rule, account) > 0.0:
            account.breaches += 1
    close_round(ledger)
    for k in range(len(current.excess)):
        rule, account, excess = ledger.rules[k], ledger.accounts[k], current.excess[k]
        current.debt[k] = -account.balance if rule.per_round else 0.0
        state.tallies[k].hard_violation += abs(excess) if rule.exact else max(excess, 0.0)
        state.tallies[k].backlog += account.backlog
    total[0], total[1] = exact_sum(total[0], total[1], cost_at(current.functions, current.allocation))
    update(state.policy, current)


@inlined
def _play(state: AllocateState, cells: Floats, time: float) -> bool:
    """All that happens once a row is seen; or nothing, and False, if a period must be opened first."""
    current, clock = state.current, state.current.ledger.clock[0]
    load(current.functions.bound, cells)
    if max(time, clock.time) >= clock.next_boundary:
        return False
    if time > -math.inf:
        clock.time = max(time, clock.time)
        note_time(state.pacing, clock.time)
    if len(state.pacing.whole):
        share_out(state.pacing, current)
    if state.known_before:
        _choose(state)
        admit(state.hard_guard, current)
        if not math.isnan(state.recorded[0]):
            copy(state.recorded, current.allocation)
    _settle(state)
    restore_stated(state.pacing, current)
    return True


@Entry
def _choose_blind(state: AllocateState) -> None:
    _choose(state)


@Entry
def _play_row(state: AllocateState, cells: Floats, time: float) -> int:
    for guard in state.guards:
        if cells[guard.cell] < guard.least or cells[guard.cell] > guard.most:
            return guard.cell
    return PLAYED if _play(state, cells, time) else NEEDS_PERIOD


@Entry
def _replay(
    state: AllocateState, table: Floats, times: Floats, order: Ints, allocations: Floats, extremes: Floats
) -> int:
    """Returns how many rounds were played before one needed a period opened."""
    for position in range(len(order)):
        row = order[position]
        if not state.known_before:
            foresee(state, table[row, table.shape[1] - len(state.forecast_cells) :])
            _choose(state)
        if not _play(state, table[row], times[row] if len(times) else -math.inf):
            return position
        copy(state.current.allocation, allocations[position])
        note_extremes(state.current.ledger, extremes)
    return len(order)


class Engine:
    """A policy and its ledger. Each entry compiles on first use."""

    def __init__(self, model: Model, policy: Any) -> None:
        problem = model.problem
        self.model = model
        self.allocation = np.zeros(model.variable_count)
        ledger = new_ledger(problem._accounts, problem.horizon)
        periods.grant_stated(ledger, problem._accounts)
        excess, debt = np.zeros((2, model.account_count))
        rounds_left, foreseen = np.ones(model.account_count), np.full(model.row.width, math.nan)
        self.state = AllocateState(
            current=Round(
                model.domain, model.functions, ledger, self.allocation, excess, rounds_left, debt, foreseen
            ),
            policy=policy,
            hard_guard=new_guard(model),
            pacing=new_pacing(problem),
            tallies=records(Tally, model.account_count),
            total_cost=np.zeros(2),
            guards=model.guards,
            forecast_cells=model.forecast_cells,
            known_before=problem.known == "before",
            redrawn=np.zeros(1, bool),
            recorded=np.full(model.variable_count, math.nan),
        )
        self.on_calendar = any(constraint.on_calendar for constraint in problem.constraints.values())
        self.on_wall_clock = False
        """Did the latest decision take its time from the clock? Then time passes between decisions too."""
        self.open_decision: OpenDecision | None = None
        self.corrections: list[Correction] = []

    @cached_property
    def choose_blind(self) -> Any:
        """`choose_blind()` sets `allocation` for a round whose row comes after."""
        return _choose_blind.bind(self.state)

    @cached_property
    def play_row(self) -> Any:
        """`play_row(cells, time)` ends a round, and returns PLAYED.

        Or else it changes nothing, and returns NEEDS_PERIOD or a cell that is not convex.
        """
        return _play_row.bind(self.state, np.zeros(1), 0.0)

    def open_periods(self, time: float) -> None:
        """Answer NEEDS_PERIOD, with the allowances of the row that met it."""
        current = self.state.current
        terms, allowances = self.model.problem._accounts, current.functions.limits.allowances
        periods.open_periods(current.ledger, terms, time, allowances)

    @cached_property
    def _replay(self) -> Any:
        table = np.zeros((2, 2))
        return _replay.bind(self.state, table, np.zeros(1), np.zeros(1, np.int64), table, table)

    def replay(
        self,
        table: Floats,
        order: Ints,
        allocations: Floats,
        times: Floats | None = None,
        extremes: Floats | None = None,
    ) -> None:
        """Play the rows `order` of a checked table of cells, writing a line of `allocations` for each."""
        table, order = np.ascontiguousarray(table, float), np.ascontiguousarray(order, np.int64)
        times, done = np.zeros(0) if times is None else np.ascontiguousarray(times, float), 0
        extremes = np.zeros((0, 2)) if extremes is None else extremes
        while (done := done + self._replay(table, times, order[done:], allocations[done:], extremes)) < len(
            order
        ):
            self.open_periods(times[order[done]] if len(times) else -math.inf)

    def latest_row(self) -> Floats:
        """The cells that the functions were last loaded with."""
        bound, cells = self.model.functions.bound, np.zeros(self.model.row.width)
        lines, positions, sources = bound.sources.T
        cells[sources] = bound.values[lines, positions]
        return cells

    def recall_row(self, cells: Floats) -> None:
        bound = self.model.functions.bound
        bound.values[:] = load_all(bound, cells[None])[0]

    @property
    def rounds(self) -> int:
        return int(self.state.current.ledger.clock[0].rounds)

    @property
    def total_cost(self) -> float:
        return float(self.state.total_cost[0])

    def accounts(self) -> dict[str, AccountStatement]:
        return statements(self.state.current.ledger, self.model.problem._accounts, self.state.policy.prices)
