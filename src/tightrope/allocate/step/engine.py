"""The one step, which serves single calls and the fused replay alike."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tightrope.allocate.core.operations import cost_at, project, usage_of
from tightrope.allocate.step.guard import admit, new_guard
from tightrope.allocate.step.model import CellRange, Model
from tightrope.allocate.step.pacing import Pacing, new_pacing, note_time, restore_stated, share_out
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.jit.binding import load, load_all
from tightrope.jit.kernels import Entry, inlined
from tightrope.jit.state import Flags, Floats, Ints, Kept, Records, records
from tightrope.ledger import periods, rewinding, sums
from tightrope.ledger.accounts import Ledger, new_ledger
from tightrope.ledger.entries import close_round, open_round, pay
from tightrope.ledger.extremes import note_extremes
from tightrope.ledger.sizes import flag_if_outsized
from tightrope.ledger.statements import statements
from tightrope.ledger.sums import Sum
from tightrope.numerics.symmetric import copy
from tightrope.persistence.parts import Saved, history_of, stored
from tightrope.problem.derived import accounts_of
from tightrope.runtime import engine as runtime
from tightrope.runtime.registry import PolicyState
from tightrope.types import AccountStatement

PLAYED, NEEDS_PERIOD, OUTSIZED = -1, -2, -3


class OpenDecision(msgspec.Struct, frozen=True):
    id: str
    time: float | None


class Tally:
    """One account's sums over the rounds."""

    hard_violation: float
    backlog: float


@stored("totals")
class AllocateState(NamedTuple):
    current: Round
    policy: PolicyState
    hard_guard: Any
    pacing: Pacing
    tallies: Annotated[Records[Tally], Kept("account")]
    total_cost: Annotated[Sum, Kept()]
    cell_ranges: Records[CellRange]
    forecast_cells: Ints
    known_before: bool
    redrawn: Annotated[Flags, Kept()]
    """Has the domain changed since the last round? The policy's plan may then lie outside it."""
    is_open: Annotated[Flags, Kept(stored=False)]
    """Does a decision wait for its row? The step that ends the round clears it, so the two cannot part."""
    usage: Floats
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


@inlined
def _measure_usage(state: AllocateState, watch: bool) -> bool:
    """With `watch`, flag the accounts in which the round would book an outsized amount, and say if any."""
    current, found = state.current, False
    for k in range(len(state.usage)):
        state.usage[k] = usage = usage_of(current.functions, k, current.allocation)
        if watch:
            earned = current.functions.limits.allowances[k] if current.ledger.rules[k].per_round else 0.0
            found |= flag_if_outsized(current.ledger, k, max(abs(usage), abs(earned)))
    return found


@inlined
def _settle(state: AllocateState) -> None:
    current = state.current
    ledger, limits = current.ledger, current.functions.limits
    open_round(ledger, limits.allowances)
    for k in range(len(current.excess)):
        current.excess[k] = limits.signs[k] * (state.usage[k] - limits.allowances[k])
        pay(ledger.rules[k], ledger.accounts[k], state.usage[k])
    close_round(ledger)
    state.redrawn[0] = state.is_open[0] = False
    for k in range(len(current.excess)):
        rule, account, excess = ledger.rules[k], ledger.accounts[k], current.excess[k]
        current.debt[k] = -account.balance if rule.per_round else 0.0
        state.tallies[k].hard_violation += abs(excess) if rule.exact else max(excess, 0.0)
        state.tallies[k].backlog += account.backlog
    sums.add(state.total_cost, cost_at(current.functions, current.allocation))
    update(state.policy, current)


@inlined
def _play(state: AllocateState, cells: Floats, time: float, watch: bool) -> int:
    """All that happens once a row is seen; or nothing, if Python must act first."""
    current, clock, tempo = state.current, state.current.ledger.clock[0], state.pacing.tempo[0]
    load(current.functions.bound, cells)
    if max(time, clock.time) >= clock.next_boundary:
        return NEEDS_PERIOD
    times_before = clock.time, tempo.rounds, tempo.latest, tempo.gap
    if time > -math.inf:
        clock.time = max(time, clock.time)
        note_time(state.pacing, clock.time)
    if len(state.pacing.whole):
        share_out(state.pacing, current)
    if state.known_before:
        _choose(state)
        admit(state.hard_guard, current)
        if not math.isnan(state.recorded[0]):
            copy(current.allocation, state.recorded)
    outsized = _measure_usage(state, watch)
    if outsized:
        clock.time, tempo.rounds, tempo.latest, tempo.gap = times_before
    else:
        _settle(state)
    restore_stated(state.pacing, current)
    return OUTSIZED if outsized else PLAYED


@Entry
def _choose_blind(state: AllocateState) -> None:
    _choose(state)


@Entry
def _play_row(state: AllocateState, cells: Floats, time: float, watch: bool) -> int:
    for allowed in state.cell_ranges:
        if cells[allowed.cell] < allowed.least or cells[allowed.cell] > allowed.most:
            return allowed.cell
    return _play(state, cells, time, watch)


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
        if _play(state, table[row], times[row] if len(times) else -math.inf, False) != PLAYED:
            return position
        copy(allocations[position], state.current.allocation)
        note_extremes(state.current.ledger, extremes)
    return len(order)


class Engine(runtime.Engine):
    """A policy and its ledger. Each entry compiles on first use."""

    state: AllocateState

    def __init__(self, model: Model, policy: PolicyState) -> None:
        super().__init__(problem := model.problem)
        self.model, self.row = model, model.row
        self.allocation = np.zeros(model.variable_count)
        ledger = new_ledger(accounts_of(problem), problem.horizon)
        periods.grant_stated(ledger, accounts_of(problem))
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
            total_cost=np.zeros(sums.LENGTH),
            cell_ranges=model.cell_ranges,
            forecast_cells=model.forecast_cells,
            known_before=problem.known == "before",
            redrawn=np.zeros(1, bool),
            is_open=np.zeros(1, bool),
            usage=np.zeros(model.account_count),
            recorded=np.full(model.variable_count, math.nan),
        )
        self.on_calendar = any(constraint.on_calendar for constraint in problem.constraints.values())
        self._decision: OpenDecision | None = None
        self._is_open = self.state.is_open.data

    @property
    def open_decision(self) -> OpenDecision | None:
        return self._decision if self._is_open[0] else None

    def open(self, decision: OpenDecision) -> None:
        self._decision = decision
        self._is_open[0] = True

    @cached_property
    def choose_blind(self) -> Any:
        """`choose_blind()` sets `allocation` for a round whose row comes after."""
        return _choose_blind.bind(self.state)

    @cached_property
    def play_row(self) -> Any:
        """`play_row(cells, time, watch)` ends a round, and returns PLAYED.

        Or else it changes nothing, and returns NEEDS_PERIOD, OUTSIZED or a cell that is not convex.
        """
        return _play_row.bind(self.state, np.zeros(1), 0.0, True)

    def open_periods(self, time: float) -> None:
        """Answer NEEDS_PERIOD, with the allowances of the row that met it."""
        current = self.state.current
        terms, allowances = accounts_of(self.model.problem), current.functions.limits.allowances
        periods.open_periods(current.ledger, terms, time, allowances)
        if self.on_new_period:
            self.on_new_period(self)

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
        bound, cells = self.state.current.functions.bound, np.zeros(self.model.row.width)
        lines, positions, sources = bound.sources.T
        cells[sources] = bound.values[lines, positions]
        return cells

    def recall_row(self, cells: Floats) -> None:
        bound = self.state.current.functions.bound
        bound.values[:] = load_all(bound, cells[None])[0]

    @property
    def total_cost(self) -> float:
        return float(self.state.total_cost[0])

    def statements(self) -> dict[str, AccountStatement]:
        return statements(self.ledger, accounts_of(self.problem), self.state.policy.prices)

    @property
    def ledger(self) -> Ledger:
        return self.state.current.ledger

    @property
    def waiting(self) -> int:
        return int(self.open_decision is not None)

    def latest_time(self) -> float:
        held = self._time_held(None)
        return max(float(self.ledger.clock[0].time), -math.inf if held is None else held)

    def _time_held(self, now: float | None) -> float | None:
        """An open decision holds the clock, since it belongs to its own period."""
        return now if self.open_decision is None else self.open_decision.time

    def is_behind(self, now: float | None) -> bool:
        now = self._time_held(now)
        return self.on_calendar and now is not None and periods.is_due(self.ledger, now)

    def catch_up(self, now: float | None) -> None:
        if self.on_calendar and (now := self._time_held(now)) is not None:
            periods.open_periods(self.ledger, accounts_of(self.problem), now)

    def rewind(self, time: float) -> None:
        if time < self.ledger.clock[0].time:
            rewinding.rewind(self.ledger, accounts_of(self.problem), time)
            # The next two rounds measure the time between rounds afresh.
            self.state.pacing.tempo[0].rounds, self.state.pacing.tempo[0].gap = 0, 0.0
        if (decision := self.open_decision) is not None and decision.time is not None:
            self.open(OpenDecision(decision.id, min(decision.time, time)))

    def price_history(self) -> Saved:
        return history_of(self.state.policy)

    def undoable(self, stake: runtime.Stake) -> Iterator[tuple[NDArray[Any], Any]]:
        yield from super().undoable(stake)
        yield self.state.current.functions.bound.values, ...

    def after_undoing(self) -> None:
        self._is_open = self.state.is_open.data
