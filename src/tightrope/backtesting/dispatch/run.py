"""A dispatch backtest: replay a table, and set the result beside the yardsticks."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope.backtesting.dispatch import calibration
from tightrope.backtesting.dispatch.allowances import usable_allowances
from tightrope.backtesting.dispatch.leaks import check_leaks
from tightrope.backtesting.dispatch.partitions import partitions_of, pooled_allowances, pooling
from tightrope.backtesting.dispatch.projection import numeric_context
from tightrope.backtesting.dispatch.replay import Feedback, Tape, lay_out_feedback, replay_batches
from tightrope.backtesting.dispatch.rules import as_rule, played_rules
from tightrope.backtesting.dispatch.tally import KeyTally
from tightrope.backtesting.dispatch.unrated import allowing_for_unrated, fill_and_doubt
from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.periods import count_periods, has_periods, periods_of, periods_of_plan
from tightrope.backtesting.prepared import Progress, Replay, unwatched
from tightrope.backtesting.result import Result
from tightrope.backtesting.rounds import round_order
from tightrope.backtesting.rules import Rule
from tightrope.backtesting.trace import Recorder
from tightrope.backtesting.unrated import fill_unrated, gaps_of, interval, note_on_unrated
from tightrope.backtesting.yardsticks import assess
from tightrope.backtesting.yardsticks.assessment import bytes_a_row
from tightrope.backtesting.yardsticks.by_key import refined
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError
from tightrope.jit.binding import load_all
from tightrope.jit.state import Floats, Ints, column
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.problem.dispatch import can_decline
from tightrope.rows.fields import RowFormat
from tightrope.tables.long import LongTable, read_in_batches
from tightrope.tables.reader import Batch, Played, Table, read_table
from tightrope.types import AccountStatement

_ROWS_PROBED, _CELLS_RANKED = 2_000, 2_000_000
_BYTES_A_ROUND, _BYTES_TO_REORDER, _BYTES_A_KEY = 36, 12, 4
_BYTES_A_DECISION = 20
"""What stays of a round while the yardsticks are worked out."""


class DispatchReplay(Replay):
    """A table with every action's outcome."""

    def __init__(self, problem: Problem, source: Any) -> None:
        engine = Engine(calibration.without_bounds(problem))
        row, self.feedback = lay_out_feedback(engine)
        self.problem, self.notes, self.directories = problem, check_leaks(problem), row.directories
        self.table = read_in_batches(source, row, problem) or read_table(source, row, problem)
        self.notes += self.table.notes
        if self.table.lengths:
            engine = engine.with_lengths(self.table.lengths)
            _, self.feedback = lay_out_feedback(engine)
        self._check_is_no_log(engine)

    @staticmethod
    def bind_ahead(problem: Problem) -> None:
        no_rows = np.zeros(0, np.int64)
        for engine in (Engine(problem), Engine(as_rule(problem))):
            row, feedback = lay_out_feedback(engine)
            replay_batches(engine, feedback, [Batch(np.zeros((0, row.width)), no_rows)], no_rows)
            if row.directories:
                engine.calls().read_keys  # noqa: B018

    def _check_is_no_log(self, engine: Engine) -> None:
        """Its empty cells would be taken for a random sample, unless the problem says what they stand for."""
        cells = self.table.gather(np.arange(min(self.table.height, _ROWS_PROBED)))
        offered = load_all(engine.state.job.available, cells)[:, 0] != 0
        known = (offered & ~np.isnan(load_all(self.feedback.objective, cells)[:, 0]))[offered.sum(axis=1) > 1]
        outcomes = known.sum(axis=1)
        if math.isnan(engine.state.default_reward) and outcomes.max(initial=0) == 1 and outcomes.sum() >= 20:
            goal = "reward" if self.feedback.sign > 0 else "cost"
            raise InputError(
                f"{self.table.name} looks like a log: no row has the {goal} of more than one action. Name its "
                f"action and probability columns in data.logged; or, if an empty cell is an outcome, set default_{goal}"
            )

    def engine(self, problem: Problem) -> Engine:
        engine = Engine(problem).with_lengths(self.table.lengths) if self.table.lengths else Engine(problem)
        engine.row.directories = dict(self.directories)
        return engine

    def play(
        self,
        problem: Problem,
        progress: Progress = unwatched,
        *,
        yardsticks: bool = True,
        most_rows: int | None = None,
    ) -> Result:
        table, feedback, notes = self.table, self.feedback, list(self.notes)
        self.require_room(problem, yardsticks or calibration.needs_bounds(problem), most_rows)
        order = round_order(problem, table.height, most_rows)
        if calibration.needs_bounds(problem):
            problem, note = self._with_bounds(problem, order)
            notes.append(note)
        engine, recorder = (
            self.engine(problem),
            Recorder(len(order), len(accounts_of(problem)), len(problem.actions)),
        )
        tally = KeyTally(engine, len(order))
        count_periods(engine)
        batches = tally.watching(table.batches(order))
        tape = replay_batches(engine, feedback, batches, order, table.times, progress, recorder)
        self.learned = engine
        notes += _feedback_notes(engine, tape)
        objective = _fill_defaults(engine, tape.rewards)
        objective *= feedback.sign
        gaps = gaps_of(objective, tape.options, problem.actions)
        doubts = None if gaps is None else fill_and_doubt(objective, tape.options)
        variance = 0.0 if gaps is None or doubts is None else float(doubts @ doubts) + gaps.variance
        notes += [] if gaps is None else gaps.notes
        counts = np.bincount(tape.options, minlength=len(problem.actions) + 1).tolist()
        accounts, keys = engine.key_accounts().overview(None) if self.directories else ({}, {})
        result = Result(
            kind="dispatch",
            policy=problem.policy.name,
            seed=problem.seed,
            rounds=len(order),
            goal="reward" if feedback.sign > 0 else "cost",
            objective=float(objective.sum()) + 0.0,
            hindsight=None,
            yardsticks={},
            constraints=engine.unkeyed_statements() | accounts,
            interval=None if doubts is None else interval(objective.mean(), math.sqrt(variance)),
            rated=None if gaps is None else gaps.rated,
            _uncounted=_uncounted(engine, accounts),
            periods=periods_of(engine),
            keys=keys,
            infeasible=[],
            actions=dict(zip(problem.actions, counts, strict=False)),
            declined=counts[-1],
            notes=notes,
            decisions=pl.DataFrame(),
            _trace=recorder.trace_of_jobs(objective, tape.options, len(problem.actions)),
            _keys=tally.results(engine, objective),
        )
        # In a long run these arrays are most of the memory, so the decisions' names come last.
        options, probabilities = tape.options.astype(np.uint32), tape.probabilities
        del tape, objective, tally, batches
        if yardsticks:
            result = self._assessed(result, engine, order, doubts)
        return replace(result, decisions=decisions_of_jobs(problem, order, options, probabilities))

    def memory_needed(self, rounds: int, rows: int, yardsticks: bool) -> int:
        problem = self.problem
        playing = _BYTES_A_ROUND + _BYTES_A_KEY * sum(bool(rule.by) for rule in problem.constraints.values())
        if isinstance(self.table, LongTable):
            rows = min(rows, self.table.most_sampled)
            playing += _BYTES_TO_REORDER * bool(problem.data.shuffle or problem.data.rounds)
        on_the_way = 8 * min(problem.data.delay, rounds) * (1 + len(problem.constraints))
        outcomes = min(rows, rounds) * bytes_a_row(problem) if yardsticks else 0
        return max(playing * rounds + on_the_way, _BYTES_A_DECISION * rounds + outcomes)

    def simple_rules(self, result: Result) -> dict[str, Rule]:
        rows = result.decisions["row"].to_numpy()
        rows = rows[:: 1 + len(rows) * (self.table.width + len(self.problem.actions)) // _CELLS_RANKED]
        engine = self.engine(calibration.without_bounds(self.problem))
        outcomes = _outcomes(engine, self.feedback, self.table.gather(rows), np.ones(len(rows)))
        means = (outcomes.rewards * outcomes.offered).sum(axis=0) / np.maximum(
            outcomes.offered.sum(axis=0), 1
        )
        return played_rules(self, result, means)

    def row_of(self, problem: Problem) -> RowFormat:
        return self.engine(calibration.without_bounds(problem)).row

    def _played(self, engine: Engine, order: Ints) -> tuple[Played, Outcomes]:
        played = self.table.played(order)
        return played, _outcomes(engine, self.feedback, played.cells, played.plays)

    def _with_bounds(self, problem: Problem, order: Ints) -> tuple[Problem, str]:
        engine = self.engine(calibration.without_bounds(problem))
        played, outcomes = self._played(engine, order)
        allowances = _even_allowances(engine, played.cells, len(order))
        return calibration.with_bounds(
            problem, replace(outcomes, allowances=outcomes.plays @ allowances), allowances
        )

    def _assessed(self, result: Result, engine: Engine, order: Ints, doubts: Floats | None) -> Result:
        played, outcomes = self._played(engine, order)
        # A sample has too few of a key's jobs to say what its limit would do.
        partitions = [] if played.notes else partitions_of(engine, result, played)
        outcomes = replace(outcomes, allowances=pooled_allowances(engine, result, played, partitions))
        stated = load_all(engine.state.job.allowance, played.cells)[:, 0]
        usable = usable_allowances(engine.problem, outcomes, stated, played.times)
        assessment, sign = assess(outcomes, usable.allowances, bool(played.notes)), self.feedback.sign
        late = bool(engine.state.job.late.any())
        assessment, kept = refined(assessment, outcomes, usable.allowances, partitions, late)
        figures = [*assessment.yardsticks, *["hindsight"] * (assessment.hindsight is not None)]
        pooled, notes = pooling(engine.problem, figures, kept, partitions)
        yardsticks = dict(assessment.yardsticks)
        if result.periods and played.times is not None:
            judged = {} if played.notes or partitions else assessment.plans
            for name, plan in judged.items():
                periods = periods_of_plan(engine.problem, outcomes, plan, stated, played.times)
                yardsticks[name] = replace(yardsticks[name], periods=periods)
            limits = [name for name, rule in engine.problem.constraints.items() if has_periods(rule)]
            if max(each.count for each in result.periods.values()) > 1:
                pooled |= {name: pooled.get(name, []) + limits for name in figures if name not in judged}
        result = replace(
            result,
            hindsight=None if assessment.hindsight is None else sign * assessment.hindsight + 0.0,
            yardsticks={
                name: replace(yardstick, objective=sign * yardstick.objective + 0.0)
                for name, yardstick in yardsticks.items()
            },
            infeasible=assessment.infeasible,
            pooled=pooled,
            notes=result.notes + played.notes + usable.notes + assessment.notes + notes,
        )
        if outcomes.rated is None:
            return result
        by_row = None
        if doubts is not None and isinstance(self.table, Table):
            by_row = sign * np.bincount(order, doubts).astype(float)[np.unique(order)]
        return allowing_for_unrated(result, outcomes, by_row)


def decisions_of_jobs(
    problem: Problem, rows: Ints, options: NDArray[Any], probabilities: Floats
) -> pl.DataFrame:
    actions = pl.Series([*problem.actions, None], dtype=pl.String).gather(options)
    return pl.DataFrame({"row": rows, "action": actions, "probability": probabilities})


def _uncounted(engine: Engine, keys: Mapping[str, AccountStatement]) -> tuple[str, ...]:
    statements = engine.unkeyed_statements() | dict(keys)
    lacking = {name.partition("[")[0] for name, account in statements.items() if account.unreported}
    return tuple(
        name for name, rule in engine.problem.constraints.items() if name in lacking and rule.hold is None
    )


def _fill_defaults(engine: Engine, rewards: Floats) -> Floats:
    """In place, since there may be one for every round."""
    np.copyto(rewards, engine.state.default_reward, where=np.isnan(rewards))
    return rewards


def _outcomes(engine: Engine, feedback: Feedback, cells: Floats, plays: Floats) -> Outcomes:
    """What each action would have brought. The allowances are left at 0, as only a run adds them up."""
    job, rules = engine.state.job, engine.state.ledger.rules
    usage = load_all(job.charge, cells)
    if job.late.any():
        reported = load_all(feedback.late_usage, cells)
        usage = np.where(job.late[:, None] & ~np.isnan(reported), reported, usage)
    rewards = _fill_defaults(engine, feedback.sign * load_all(feedback.objective, cells)[:, 0])
    offered, rated = load_all(job.available, cells)[:, 0] != 0, ~np.isnan(rewards)
    if not rated.all():
        rewards = np.where(offered, rewards, np.nan).ravel()
        fill_unrated(rewards, np.arange(len(rewards)) % offered.shape[1])
    return Outcomes(
        plays=plays,
        rewards=rewards.reshape(offered.shape),
        rated=None if (rated | ~offered).all() else rated,
        usage=usage,
        offered=offered,
        decline_reward=job.decline_reward if can_decline(engine.problem) else None,
        unoffered_reward=job.decline_reward,
        account_of=job.account_of,
        names=[account.name for account in accounts_of(engine.problem)],
        allowances=np.zeros(len(rules)),
        signs=column(rules, "sign"),
        exact=column(rules, "exact"),
        numbers=numeric_context(job, cells),
        categories=cells[:, job.numbers : job.numbers + job.categories],
        action_features=load_all(job.action_context, cells),
    )


def _even_allowances(engine: Engine, cells: Floats, rounds: int) -> Floats:
    """(row, account): what each round earns, with a total for the run spread over the horizon."""
    problem = engine.problem
    per_round = column(engine.state.ledger.rules, "per_round")
    return load_all(engine.state.job.allowance, cells)[:, 0] / np.where(
        per_round, 1, problem.horizon or rounds
    )


def _feedback_notes(engine: Engine, tape: Tape) -> list[str]:
    problem, notes = engine.problem, []
    goal = "reward" if problem.cost is None else "cost"
    if (missing := int(np.isnan(tape.rewards).sum())) and math.isnan(engine.state.default_reward):
        notes.append(
            note_on_unrated(goal, missing, int((tape.options < len(problem.actions)).sum()), "decisions")
        )
    elif missing:
        notes.append(
            f"{missing:,} decisions had an empty {goal} cell. Totals count an empty cell as default_{goal}."
        )
    if expired := int(engine.state.pending.counts[0].expired):
        notes.append(
            f"{expired:,} decisions expired before their feedback came "
            f"(timeout = {problem.timeout:g} seconds, max_pending = {problem.max_pending:,})."
        )
    return notes
