"""Replay an allocate problem on a table, beside hindsight, re-solving each round and a look-ahead controller."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
import polars as pl

from tightrope.allocate.building import new_policy, settings_from_table
from tightrope.allocate.core.functions import account_of_entries
from tightrope.allocate.policies.vqb import Vqb, starvation
from tightrope.allocate.solvers.per_round_optimum import optima_of, resolving_engine
from tightrope.allocate.solvers.selection import obstacle
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.kinds import ties_rounds
from tightrope.allocate.step.model import Model
from tightrope.backtesting.allocate.hindsight import Hindsight, LowerBound, bound_response, hindsight
from tightrope.backtesting.allocate.measures import has_own_optima, measures, own_measures
from tightrope.backtesting.allocate.notes import on_rounds, uneven_gaps
from tightrope.backtesting.allocate.schedule import bound_curves, hindsight_in_order, order_matters
from tightrope.backtesting.allocate.slater import bound_cut, slater
from tightrope.backtesting.periods import count_periods, periods_of
from tightrope.backtesting.prepared import Progress, Replay, unwatched
from tightrope.backtesting.result import Result, Yardstick, trace_of
from tightrope.backtesting.rounds import round_order
from tightrope.backtesting.rules import Rule, sampled_rounds, scored
from tightrope.backtesting.trace import EACH_OPTIMUM, Recorder, Trace
from tightrope.errors import InputError, UnfitError
from tightrope.jit.binding import load_all
from tightrope.jit.state import Floats, Ints, column
from tightrope.problem import Problem
from tightrope.problem.derived import items_of
from tightrope.research.allocate import mpc
from tightrope.research.allocate.parts.settings import NeedsTableError
from tightrope.rows.fields import RowFormat
from tightrope.tables.reader import Table, read_table

_NUMBERS_PER_CHUNK = 200_000
_GAP_WORTH_A_NOTE = 1e-5
_MOST_MPC_WORK, _MPC_WORK_A_ROUND = 5e7, 500
"""In unknowns solved for, of which a round's overhead is worth so many. It comes to about a minute."""
_TOO_SLOW = "they would take too long at this size"


class AllocateReplay(Replay):
    table: Table

    def __init__(self, problem: Problem, source: Any) -> None:
        if problem.functions:
            raise InputError("a table cannot hold functions: call an Allocator's decide and learn in a loop")
        model = Model(problem)
        with suppress(NeedsTableError):
            new_policy(model)  # A wrong setting is reported before a large table is read.
        self.problem, self.table = problem, read_table(source, model.row, problem)
        self.notes = list(self.table.notes)
        _check_convex(model, self.table)
        model.check_bounds(self.table.cells, f"{self.table.name}, data row {{row}} (counting from 0): ")
        _check_spacing(problem, self.table)

    @staticmethod
    def bind_ahead(problem: Problem) -> None:
        model = Model(problem)
        engine = Engine(model, new_policy(model))
        for each in filter(None, (engine, resolving_engine(model, 1), _controller(problem, 1, []))):
            each.play_rows  # noqa: B018
        (bound_curves if order_matters(model) else bound_response)(model)
        if _rests_on_slater(engine.state.policy):
            bound_cut(model)

    def play(
        self,
        problem: Problem,
        progress: Progress = unwatched,
        *,
        yardsticks: bool = True,
        most_rows: int | None = None,
    ) -> Result:
        model, table, notes = Model(problem), self.table, list(self.notes)
        self.require_room(problem, yardsticks, most_rows)
        whole_run = round_order(problem, len(table.cells))
        order = whole_run[:most_rows]
        rounds = len(order)
        tuned = model
        if settings := settings_from_table(model, table.cells, whole_run):
            tuned = Model(problem.replace(policy=problem.policy.to_keys() | settings))
            stated = ", ".join(f"policy.{name} = {value!r}" for name, value in settings.items())
            notes.append(f"Worked out from the whole table: {stated}. Set that to run the same policy live.")
        engine = Engine(model, new_policy(tuned))
        resolving = resolving_engine(model, rounds) if yardsticks else None
        controller = _controller(problem, rounds, notes) if yardsticks else None
        for each in filter(None, (engine, resolving, controller)):
            count_periods(each)
        allocations, trace = _play(engine, resolving, controller, table, whole_run, rounds, progress)
        notes += on_rounds(engine, table)
        notes += filter(None, [starvation(problem, engine.state.policy, engine.state.current)])
        decisions = pl.from_numpy(allocations, schema=list(items_of(problem)), orient="row")
        result = Result(
            kind="allocate",
            policy=problem.policy.name,
            seed=problem.seed,
            rounds=rounds,
            goal="cost",
            objective=engine.total_cost,
            hindsight=None,
            yardsticks={},
            constraints=engine.statements(),
            periods=periods_of(engine),
            infeasible=[],
            measures=own_measures(engine),
            notes=notes,
            decisions=decisions.insert_column(0, pl.Series("row", order)),
            _trace=trace,
        )
        if not yardsticks:
            return result
        best = _hindsight(engine, table, order, notes)
        rivals = {} if controller is None else {"mpc": _as_yardstick(controller)}
        notes += _on_slater(engine, table, order)
        return replace(
            result,
            hindsight=best.cost,
            yardsticks={} if best.infeasible else rivals | _yardsticks(model, resolving, notes),
            infeasible=best.infeasible,
            measures=measures(engine, resolving, best.cost, table.cells, order),
        )

    def memory_needed(self, rounds: int, rows: int, yardsticks: bool) -> int:
        return 8 * rounds * (1 + len(items_of(self.problem)))

    def simple_rules(self, result: Result) -> dict[str, Rule]:
        """The policy's mean allocation in every round, where sums over the rows are enough to score it."""
        model = Model(self.problem)
        if not model.plain or order_matters(model):
            return {}
        steady, functions = trace_of(result).amounts.sum(axis=0) / result.rounds, model.functions
        rows = result.decisions["row"].to_numpy()[sampled_rounds(result, functions.bound.values.size)]
        linear, quadratic, _, usage = model.split(load_all(functions.bound, self.table.cells[rows])[:, 0])
        parts = usage.mean(axis=0) * steady[functions.limits.variables]
        used = np.bincount(account_of_entries(functions.limits), parts, model.account_count).astype(float)
        gross = np.bincount(account_of_entries(functions.limits), np.abs(parts), model.account_count)
        costs = linear @ steady + quadratic @ steady**2
        return {"Always the policy's mean allocation": scored(self.problem, result, costs, used, gross=gross)}

    def row_of(self, problem: Problem) -> RowFormat:
        return Model(problem).row


def _controller(problem: Problem, rounds: int, notes: list[str]) -> Engine | None:
    """`mpc` as a yardstick, where there is anything to look ahead for."""
    if not ties_rounds(problem) or problem.policy.to_keys() == {"name": "mpc"}:
        return None
    model = Model(problem.replace(policy="mpc", forecast=None))
    try:
        if rounds * (mpc.columns_of(model) + _MPC_WORK_A_ROUND) > _MOST_MPC_WORK:
            raise UnfitError("it would take too long at this size")
        mpc.POLICY.check_fit(model)
        return Engine(model, mpc.build(model, {}))
    except UnfitError as error:
        notes.append(f"The look-ahead controller is left out: {error}.")
        return None


def _play(
    engine: Engine,
    resolving: Engine | None,
    controller: Engine | None,
    table: Table,
    order: Ints,
    rounds: int,
    progress: Progress,
) -> tuple[Floats, Trace]:
    """The first `rounds` of `order`. The rest can still be read ahead."""
    model = engine.model
    # By column, as a frame keeps them, so that the decisions need no second copy.
    allocations = np.empty((rounds, model.variable_count), order="F")
    recorder, costs = Recorder(rounds, model.account_count, model.variable_count), []
    chunk = min(recorder.stride, max(1, _NUMBERS_PER_CHUNK // model.functions.bound.values.size))
    for start in range(0, rounds, chunk):
        part = slice(start, start + chunk)
        played = np.empty(allocations[part].shape)
        for rival in filter(None, (resolving, controller)):
            rival.replay(table.cells, order[start:], played, table.times)
        # The policy goes last, so that its allocations are the ones that stay.
        engine.replay(table.cells, order[start:], played, table.times, recorder.extremes)
        allocations[part] = played
        if recorder.mark(engine.state.current.ledger, engine.state.policy.prices, part.stop >= rounds):
            optima = optima_of(resolving).cost if resolving else 0.0
            costs.append(
                (
                    engine.total_cost,
                    (resolving or engine).total_cost,
                    optima,
                    (controller or engine).total_cost,
                )
            )
        progress(min(part.stop, rounds), rounds)
    own, resolved, least, controlled = np.transpose(costs)
    amounts = np.add.reduceat(allocations, [0, *recorder.rounds[:-1]])
    yardsticks = {_resolving_key(resolving): resolved} if resolving else {}
    yardsticks |= {EACH_OPTIMUM: least} if resolving and has_own_optima(model) else {}
    yardsticks |= {"mpc": controlled} if controller else {}
    return allocations, recorder.trace(own, amounts, yardsticks)


def _resolving_key(resolving: Engine) -> str:
    return "resolve_this_round" if resolving.state.known_before else "resolve_last_round"


def _check_convex(model: Model, table: Table) -> None:
    for allowed in model.cell_ranges:
        cell, numbers = allowed.cell, table.cells[:, allowed.cell]
        if len(rows := np.flatnonzero((numbers < allowed.least) | (numbers > allowed.most))):
            where = f"{table.name}, data row {rows[0]} (counting from 0): "
            raise model.not_convex(cell, table.cells[rows[0], cell], where)


def _check_spacing(problem: Problem, table: Table) -> None:
    """A hard floor for a period counts on the rounds that are left in it."""
    floors = [
        name for name, rule in problem.constraints.items() if rule.hard and rule.sign < 0 and rule.on_calendar
    ]
    if floors and table.times is not None and table.height > 2:
        gaps, (rows, usual) = np.diff(table.times), uneven_gaps(table.times)
        for row in rows[:1]:
            raise InputError(
                f"constraints.{floors[0]}.hard cannot be promised unless the rounds are evenly spaced, but in "
                f"{table.name}, data row {row + 1} (counting from 0) comes {gaps[row]:g} seconds after the one "
                f"before, and most come after {usual:g}; mend the times, or drop hard"
            )


def _rests_on_slater(policy: object) -> TypeGuard[Vqb]:
    return isinstance(policy, Vqb) and policy.schedule == 3


def _on_slater(engine: Engine, table: Table, order: Ints) -> list[str]:
    policy = engine.state.policy
    if not _rests_on_slater(policy):
        return []
    units = np.where(policy.units.limits > 0, policy.units.limits, 1.0)
    if (found := slater(engine.model, table.cells, order, units)) is None:
        return []
    verdict = "holds" if found.margin > found.largest_change else "fails, so that bound does not apply"
    return [
        f"VQB's constant bound on violation needs a Slater margin above the largest change of a limit in one round. "
        f"They are {found.margin:.3g} and {found.largest_change:.3g}{' after rescaling' * policy.rescales}: "
        f"the condition {verdict}."
    ]


def _hindsight(engine: Engine, table: Table, order: Ints, notes: list[str]) -> Hindsight:
    model, ledger = engine.model, engine.state.current.ledger
    granted = np.where(column(ledger.rules, "per_round"), np.nan, column(ledger.accounts, "allowed"))
    try:
        if order_matters(model):
            best = hindsight_in_order(model, table.cells, order, table.times)
        else:
            best = hindsight(model, table.cells, np.bincount(order, minlength=len(table.cells)), granted)
    except ArithmeticError as error:
        notes.append(f"Hindsight could not be worked out: {error}.")
        return Hindsight(None, 0.0, [])
    if isinstance(best, LowerBound):
        notes.append(
            "Hindsight is only a lower bound: the exact problem, in whole numbers, is too hard to solve."
        )
    if best.cost is not None and best.gap > _GAP_WORTH_A_NOTE * abs(best.cost) > 0:
        notes.append(f"Hindsight is the best plan found; the optimum may be up to {best.gap:.3g} lower.")
    return best


def _yardsticks(model: Model, resolving: Engine | None, notes: list[str]) -> dict[str, Yardstick]:
    if resolving is None:
        notes.append(
            f"Re-solving, dynamic regret and path length are left out: {obstacle(model) or _TOO_SLOW}."
        )
        return {}
    if (impossible := optima_of(resolving).impossible_rounds) and not ties_rounds(model.problem):
        notes.append(
            f"In {impossible:,} of the {resolving.rounds:,} rounds no allocation meets that round's limits "
            "alone; re-solving then takes the one that breaks them least."
        )
    return {_resolving_key(resolving): _as_yardstick(resolving)}


def _as_yardstick(engine: Engine) -> Yardstick:
    # A solver's rounding goes with all that the variables could have used, even where the allowance is 0.
    limits, domain = engine.state.current.functions.limits, engine.model.domain
    reaches = np.abs(limits.usage) * np.maximum(-domain.lower, domain.upper)[limits.variables]
    ranges = engine.rounds * np.bincount(account_of_entries(limits), reaches, len(limits.signs))
    behind = {
        name: account.shortfall
        for (name, account), size in zip(engine.statements().items(), ranges, strict=True)
        if account.shortfall > max(1e-8 * abs(account.allowance), 1e-12 * size)
    }
    return Yardstick(objective=engine.total_cost, shortfall=behind, periods=periods_of(engine))
