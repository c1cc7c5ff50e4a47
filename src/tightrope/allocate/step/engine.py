"""The one step, which serves single calls and the fused replay alike."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tightrope.allocate.core.functions import AffineLimits, Functions, gross_usage_at
from tightrope.allocate.core.operations import cost_at, project, usage_of
from tightrope.allocate.step.ahead import Ahead, new_ahead, read_later_rows
from tightrope.allocate.step.guard import new_guard
from tightrope.allocate.step.model import CellPair, CellRange, Model
from tightrope.allocate.step.outside import Outside
from tightrope.allocate.step.pacing import Pacing, new_pacing, note_time, restore_stated, share_out
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.allocate.step.reserves import Reserves, new_reserves
from tightrope.allocate.step.rules import book, enforce, new_rules, take_in_row
from tightrope.allocate.step.whole import Whole, new_whole
from tightrope.jit.binding import load, load_all
from tightrope.jit.kernels import Entry, inlined, kernel, unit
from tightrope.jit.state import Flags, Floats, Ints, Kept, Records, records
from tightrope.ledger import periods, rewinding, sums
from tightrope.ledger.accounts import Ledger, new_ledger
from tightrope.ledger.entries import close_round, note_gross, open_round, pay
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

PLAYED, NEEDS_PERIOD, OUTSIZED, NO_ROOM, _NEEDS_PLAN = -1, -2, -3, -4, -5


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
    rules: Any
    whole: Whole
    pacing: Pacing
    tallies: Annotated[Records[Tally], Kept("account")]
    total_cost: Annotated[Sum, Kept()]
    cell_ranges: Records[CellRange]
    cell_pairs: Records[CellPair]
    forecast_cells: Ints
    known_before: bool
    reads_ahead: bool
    """Does the problem declare columns that are known ahead?"""
    netting: Ints
    """The accounts whose usage can be a difference of far larger amounts, and so carry their rounding."""
    redrawn: Annotated[Flags, Kept()]
    """Has the domain changed since the last round? The policy's plan may then lie outside it."""
    is_open: Annotated[Flags, Kept(stored=False)]
    """Does a decision wait for its row? The step that ends the round clears it, so the two cannot part."""
    plans_outside: bool
    has_plan: Flags
    """Has the open round's been made? It matters only to a policy that plans outside the step."""
    usage: Floats
    recorded: Floats
    """An allocation that was made before, to be played in place of the policy's; NaN if there is none."""


@unit
def foresee(ahead: Ahead, cells: Ints, forecasts: Floats, foreseen: Floats) -> None:
    for i in range(len(forecasts)):
        if ahead.counts[cells[i]] == 0:
            foreseen[cells[i]] = forecasts[i]


@inlined
def foresee_ahead(current: Round) -> None:
    """With the row coming after, the first value ahead is the open round's own."""
    for cell in range(len(current.foreseen)):
        current.foreseen[cell] = current.ahead.values[cell, 0] if current.ahead.counts[cell] else math.nan


@kernel
def _choose(state: AllocateState) -> None:
    current = state.current
    choose(state.policy, current)
    if state.redrawn[0]:
        project(current.domain, current.allocation, current.allocation)
    for k in range(len(state.hard_guard.moved_by)):
        state.hard_guard.moved_by[k] = 0
    enforce(state.rules, state.hard_guard, state.whole, current)


@unit
def _measure_usage(
    functions: Functions, ledger: Ledger, allocation: Floats, usages: Floats, watch: bool
) -> bool:
    """With `watch`, flag the accounts in which the round would book an outsized amount, and say if any."""
    found = False
    for k in range(len(usages)):
        usages[k] = usage = usage_of(functions, k, allocation)
        if watch:
            earned = functions.limits.allowances[k] if ledger.rules[k].per_round else 0.0
            found |= flag_if_outsized(ledger, k, max(abs(usage), abs(earned)))
    return found


@unit
def _pay(
    ledger: Ledger, limits: AffineLimits, allocation: Floats, usage: Floats, excess: Floats, netting: Ints
) -> None:
    open_round(ledger, limits.allowances)
    for k in range(len(excess)):
        excess[k] = limits.signs[k] * (usage[k] - limits.allowances[k])
        pay(ledger.rules[k], ledger.accounts[k], usage[k])
    for k in netting:
        note_gross(ledger.accounts[k], usage[k], gross_usage_at(limits, k, allocation))


@unit
def _close(ledger: Ledger, excess: Floats, debt: Floats, tallies: Records[Tally]) -> None:
    close_round(ledger)
    for k in range(len(excess)):
        rule, account = ledger.rules[k], ledger.accounts[k]
        debt[k] = -account.balance if rule.per_round else 0.0
        tallies[k].hard_violation += abs(excess[k]) if rule.exact else max(excess[k], 0.0)
        tallies[k].backlog += account.backlog


@inlined
def _settle(state: AllocateState) -> None:
    current = state.current
    ledger, allocation, excess = current.ledger, current.allocation, current.excess
    _pay(ledger, current.functions.limits, allocation, state.usage, excess, state.netting)
    extra_cost = book(state.rules, state.whole, current)
    _close(ledger, excess, current.debt, state.tallies)
    state.redrawn[0] = state.is_open[0] = state.has_plan[0] = False
    sums.add(state.total_cost, cost_at(current.functions, allocation) + extra_cost)
    update(state.policy, current)
    copy(current.previous, allocation)


@inlined
def _waits_for_plan(state: AllocateState) -> bool:
    return state.plans_outside and not state.has_plan[0]


@kernel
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
    take_in_row(state.rules, current, state.pacing.sure_rounds)
    waits = state.known_before and _waits_for_plan(state)
    if state.known_before and not waits:
        _choose(state)
        if not math.isnan(state.recorded[0]):
            copy(current.allocation, state.recorded)
    outsized = not waits and _measure_usage(
        current.functions, current.ledger, current.allocation, state.usage, watch
    )
    if waits or outsized:
        clock.time, tempo.rounds, tempo.latest, tempo.gap = times_before
    else:
        _settle(state)
    restore_stated(state.pacing, current)
    return _NEEDS_PLAN if waits else OUTSIZED if outsized else PLAYED


@Entry
def _choose_blind(state: AllocateState) -> None:
    _choose(state)


@Entry
def _play_row(state: AllocateState, cells: Floats, time: float, watch: bool) -> int:
    for allowed in state.cell_ranges:
        if cells[allowed.cell] < allowed.least or cells[allowed.cell] > allowed.most:
            return allowed.cell
    for pair in state.cell_pairs:
        if (np.ceil(cells[pair.lower]) if pair.whole else cells[pair.lower]) > cells[pair.upper]:
            return NO_ROOM
    return _play(state, cells, time, watch)


@Entry
def _replay(
    state: AllocateState, table: Floats, times: Floats, order: Ints, allocations: Floats, extremes: Floats
) -> int:
    """Returns how many rounds were played before one needed a period opened, or a plan."""
    count = min(len(order), len(allocations))
    for position in range(count):
        row = order[position]
        if state.reads_ahead:
            read_later_rows(state.current.ahead, table, order[position + (1 if state.known_before else 0) :])
        if not state.known_before:
            if _waits_for_plan(state):
                return position
            if state.reads_ahead:
                foresee_ahead(state.current)
            forecasts = table[row, table.shape[1] - len(state.forecast_cells) :]
            foresee(state.current.ahead, state.forecast_cells, forecasts, state.current.foreseen)
            _choose(state)
        if _play(state, table[row], times[row] if len(times) else -math.inf, False) != PLAYED:
            return position
        copy(allocations[position], state.current.allocation)
        note_extremes(state.current.ledger, extremes)
    return count


class _Learned(NamedTuple):
    """All that a slip would spoil."""

    policy: PolicyState
    reserves: Reserves


class Engine(runtime.Engine):
    """A policy and its ledger. Each entry compiles on first use."""

    state: AllocateState

    def __init__(self, model: Model, policy: PolicyState) -> None:
        super().__init__(problem := model.problem)
        self.model, self.row = model, model.row
        self.allocation = np.zeros(model.variable_count)
        self._outside = policy if isinstance(policy, Outside) else None
        ledger = new_ledger(accounts_of(problem), problem.horizon)
        periods.grant_stated(ledger, accounts_of(problem))
        excess, debt = np.zeros((2, model.account_count))
        rounds_left, foreseen = np.ones(model.account_count), np.full(model.row.width, math.nan)
        self.state = AllocateState(
            current=Round(
                *(
                    model.domain,
                    model.functions,
                    ledger,
                    self.allocation,
                    excess,
                    rounds_left,
                    debt,
                    foreseen,
                ),
                previous=np.zeros(model.variable_count),
                start_up=model.start_up,
                dues=model.dues,
                bounds=model.bounds,
                reserves=new_reserves(model, ledger),
                ahead=new_ahead(model),
            ),
            policy=policy if self._outside is None else self._outside.given,
            hard_guard=new_guard(model),
            rules=new_rules(model),
            whole=new_whole(model),
            pacing=new_pacing(problem),
            tallies=records(Tally, model.account_count),
            total_cost=np.zeros(sums.LENGTH),
            cell_ranges=model.cell_ranges,
            cell_pairs=model.cell_pairs,
            forecast_cells=model.forecast_cells,
            known_before=problem.known == "before",
            reads_ahead=bool(problem.ahead),
            netting=model.netting_accounts(),
            redrawn=np.zeros(1, bool),
            is_open=np.zeros(1, bool),
            plans_outside=self._outside is not None,
            has_plan=np.zeros(1, bool),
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
        choose_blind = _choose_blind.bind(self.state)

        def plan_and_choose() -> None:
            self._plan()
            choose_blind()

        return choose_blind if self._outside is None else plan_and_choose

    def _plan(self) -> None:
        assert self._outside is not None
        self._outside.plan(self.state.current, self._outside.given)
        self.state.has_plan[0] = True

    @cached_property
    def play_row(self) -> Any:
        """`play_row(cells, time, watch)` ends a round, and returns PLAYED.

        Or else it changes nothing, and returns NEEDS_PERIOD, OUTSIZED, NO_ROOM or a cell that is not convex.
        """
        play_row = _play_row.bind(self.state, np.zeros(1), 0.0, True)

        def plan_and_play(cells: Floats, time: float, watch: bool) -> int:
            self.state.has_plan[0] = False
            if (status := play_row(cells, time, watch)) == _NEEDS_PLAN:
                self._plan()
                status = play_row(cells, time, watch)
            return int(status)

        return play_row if self._outside is None else plan_and_play

    def open_periods(self, time: float) -> None:
        """Answer NEEDS_PERIOD, with the allowances of the row that met it."""
        current = self.state.current
        terms, allowances = accounts_of(self.model.problem), current.functions.limits.allowances
        periods.open_periods(current.ledger, terms, time, allowances)
        if self.on_new_period:
            self.on_new_period(self)

    @cached_property
    def play_rows(self) -> Any:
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
        """Play the rows `order` of a checked table of cells, writing a line of `allocations` for each.

        If `order` has more rows than that has lines, the rest are only there to be read ahead.
        """
        table, order = np.ascontiguousarray(table, float), np.ascontiguousarray(order, np.int64)
        times, done = np.zeros(0) if times is None else np.ascontiguousarray(times, float), 0
        extremes = np.zeros((0, 2)) if extremes is None else extremes
        count = min(len(order), len(allocations))
        while (
            done := done + self.play_rows(table, times, order[done:], allocations[done:], extremes)
        ) < count:
            time = times[order[done]] if len(times) else -math.inf
            opens_first = self.state.known_before and periods.is_due(
                self.ledger, max(time, self.latest_time())
            )
            if _waits_for_plan(self.state) and not opens_first:
                self._plan()
            else:
                self.open_periods(time)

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
        return history_of(_Learned(self.state.policy, self.state.current.reserves))

    def undoable(self) -> Iterator[tuple[str, NDArray[Any], tuple[str, ...]]]:
        yield from super().undoable()
        yield "current.functions", self.state.current.functions.bound.values, ()

    def after_undoing(self) -> None:
        self._is_open = self.state.is_open.data
