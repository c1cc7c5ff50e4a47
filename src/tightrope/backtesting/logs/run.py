"""A dispatch backtest on a log, by rejection replay, with the doubly robust estimate as a second opinion."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tightrope.backtesting.dispatch import calibration
from tightrope.backtesting.dispatch.leaks import check_leaks
from tightrope.backtesting.dispatch.replay import lay_out_feedback
from tightrope.backtesting.dispatch.run import _even_allowances, _outcomes, decisions_of_jobs
from tightrope.backtesting.logs import estimates
from tightrope.backtesting.logs.reading import ask_for_columns, read_log
from tightrope.backtesting.logs.replay import Rounds, replay_log
from tightrope.backtesting.logs.thinning import check_can_be_thinned, thinned
from tightrope.backtesting.prepared import Progress, Replay, unwatched
from tightrope.backtesting.result import Interval, LogEstimates, Result
from tightrope.backtesting.rounds import round_order
from tightrope.backtesting.rules import Rule, rules_for_jobs, scored
from tightrope.backtesting.trace import Recorder
from tightrope.backtesting.yardsticks import assess
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError
from tightrope.jit.state import Floats, Ints, column
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.rows.fields import RowFormat
from tightrope.tables.reader import Table, read_table
from tightrope.tables.sheet import require_room_for

_RESAMPLES, _FEWEST_RESAMPLES = 16, 6
_ROWS_RESAMPLED = 500_000
"""In all. A log too long for the fewest resamples gets intervals that take rounds as independent."""
_ACCEPTANCE_STREAM = 2
_BYTES_A_ROW, _BYTES_AN_OUTCOME = 80, 17


class LogReplay(Replay):
    """A log that has been read and checked, ready to be replayed."""

    table: Table

    def __init__(self, problem: Problem, source: Any) -> None:
        if problem.data.rounds is not None:
            raise InputError(
                "data.rounds cannot be used on a log: rows drawn twice would overstate the evidence"
            )
        check_can_be_thinned(problem)
        self.lengths: dict[str, int] = {}
        laid_out = calibration.without_bounds(problem)
        row, _ = lay_out_feedback(Engine(laid_out))
        ask_for_columns(problem, row)
        self.notes = check_leaks(problem)
        self.table = table = read_table(source, row, problem)
        self.lengths = table.lengths
        require_room_for(
            table.name,
            table.height,
            _BYTES_AN_OUTCOME * len(problem.actions) + _BYTES_A_ROW,
            f"with {len(problem.actions):,} actions",
        )
        engine = self.engine(laid_out)
        _, self.feedback = lay_out_feedback(engine)
        self.outcomes = _outcomes(engine, self.feedback, table.cells, np.ones(len(table.cells)))
        self.log = read_log(problem, table, row.with_lengths(table.lengths), self.outcomes.offered)
        self.notes += table.notes + self.log.notes
        self.problem, notes = self._with_bounds(problem)
        self.notes += notes

    def _with_bounds(self, problem: Problem) -> tuple[Problem, list[str]]:
        if not calibration.needs_bounds(problem):
            return problem, []
        engine, cells = self.engine(calibration.without_bounds(problem)), self.table.cells
        allowances = _even_allowances(engine, cells, len(cells))
        totals = replace(self.outcomes, allowances=allowances.sum(axis=0))
        problem, note = calibration.with_bounds(problem, totals, allowances)
        return problem, [note]

    def engine(self, problem: Problem) -> Engine:
        return Engine(problem).with_lengths(self.lengths) if self.lengths else Engine(problem)

    def order(self, problem: Problem) -> Ints:
        return self.log.usable[round_order(problem, len(self.log.usable))]

    def thinned_engine(self, problem: Problem) -> Engine:
        return self.engine(
            thinned(problem, self.log.least_chance * len(self.log.usable) / len(self.table.cells))
        )

    def reject(
        self,
        engine: Engine,
        order: Ints,
        watch: Callable[[int], None] = lambda done: None,
        extremes: Floats | None = None,
    ) -> Rounds:
        random = np.random.default_rng([engine.problem.seed, _ACCEPTANCE_STREAM])
        return replay_log(engine, self.feedback, self.table, self.log, order, random, watch, extremes)

    def rewards(self, rounds: Rounds) -> Floats:
        """In the problem's own sign."""
        return self.feedback.sign * estimates.rewards_of(self.outcomes, rounds.rows, rounds.options)

    def memory_needed(self, rounds: int, rows: int, yardsticks: bool) -> int:
        return _BYTES_A_ROW * rounds

    def simple_rules(self, result: Result) -> dict[str, Rule]:
        assert result.log is not None
        objective, usage = [result.log.logged_objective.estimate], list(result.log.logged_usage.values())
        problem = self.thinned_engine(self.problem).problem
        average = estimates.average_row(self.outcomes, self.log, result.rounds, self.outcomes.allowances)
        logged = scored(problem, result, np.array(objective), np.array(usage))
        # An action's mean says nothing of the rows that do not offer it.
        fixed = rules_for_jobs(problem, result, average) if self.outcomes.offered.all() else {}
        return {"As logged": logged} | fixed

    def row_of(self, problem: Problem) -> RowFormat:
        return self.engine(calibration.without_bounds(problem)).row

    def play(
        self,
        problem: Problem,
        progress: Progress = unwatched,
        *,
        yardsticks: bool = True,
        most_rows: int | None = None,
    ) -> Result:
        self.require_room(problem, yardsticks, most_rows)
        problem, notes = self._with_bounds(problem)
        result = _run(self, problem, self.order(problem)[:most_rows], progress, yardsticks)
        return replace(result, notes=notes + result.notes)


def _run(replay: LogReplay, problem: Problem, order: Ints, progress: Progress, yardsticks: bool) -> Result:
    sign = replay.feedback.sign
    resamples = min(_RESAMPLES, _ROWS_RESAMPLED // len(order))
    resamples = resamples if resamples >= _FEWEST_RESAMPLES and yardsticks else 0
    replay.learned = engine = replay.thinned_engine(problem)
    recorder = Recorder(replay.log.least_chance * len(order), len(accounts_of(problem)), len(problem.actions))

    def watch(done: int) -> None:
        recorder.mark(engine.state.ledger, engine.state.policy.prices, done == len(order))
        progress(done, (2 + resamples) * len(order))

    rounds = replay.reject(engine, order, watch, recorder.extremes)
    count, rewards = len(rounds.rows), replay.rewards(rounds)
    if count < 2:
        raise InputError(
            f"{replay.table.name} cannot support a backtest: the policy's choices never match it"
        )
    objective, usage = _intervals(
        replay,
        problem,
        rounds,
        order,
        resamples,
        lambda runs: progress((1 + runs) * len(order), (2 + resamples) * len(order)),
    )
    logged = Rounds(order, replay.log.actions[order], *rounds[2:])
    log = LogEstimates(
        rows=len(order),
        objective=objective,
        usage=usage,
        doubly_robust=_second_opinion(replay, order) if yardsticks else None,
        logged_objective=estimates.mean_interval(replay.rewards(logged)),
        logged_usage=dict(
            zip(usage, estimates.usage_moments(replay.outcomes, *logged[:2])[0].tolist(), strict=True)
        ),
    )
    progress((2 + resamples) * len(order), (2 + resamples) * len(order))
    allowances = column(engine.state.ledger.accounts, "allowed").copy()
    assessment = assess(estimates.average_row(replay.outcomes, replay.log, count, allowances))
    mix = assessment.yardsticks.get("best_fixed_mix")
    counts = np.bincount(rounds.options, minlength=len(problem.actions) + 1).tolist()
    return Result(
        kind="dispatch",
        policy=problem.policy.name,
        seed=problem.seed,
        rounds=count,
        goal="reward" if sign > 0 else "cost",
        objective=float(rewards.sum()) + 0.0,
        hindsight=None,
        yardsticks={}
        if mix is None
        else {"best_fixed_mix": replace(mix, objective=sign * mix.objective + 0.0)},
        constraints=engine.statements(),
        infeasible=assessment.infeasible,
        actions=dict(zip(problem.actions, counts, strict=False)),
        declined=counts[-1],
        log=log,
        notes=replay.notes + _notes(replay, rounds),
        decisions=decisions_of_jobs(problem, rounds.rows, rounds.options, rounds.probabilities),
        _trace=recorder.trace_of_jobs(rewards, rounds.options, len(problem.actions)),
    )


def _intervals(
    replay: LogReplay,
    problem: Problem,
    rounds: Rounds,
    order: Ints,
    resamples: int,
    progress: Callable[[int], None],
) -> tuple[Interval, dict[str, Interval]]:
    """Rounds are not independent: a policy steers its usage, and learns by luck. Resampling shows both."""
    rewards = replay.rewards(rounds)
    error = estimates.standard_error(rewards)
    means, errors = estimates.usage_moments(replay.outcomes, rounds.rows, rounds.options)
    random, again = np.random.default_rng([problem.seed, _ACCEPTANCE_STREAM, 1]), []
    for done in range(resamples):
        drawn = random.integers(len(order), size=len(order))
        engine = replay.thinned_engine(problem.replace(seed=int(random.integers(2**62))))
        run = replay.reject(engine, order[drawn if replay.table.times is None else np.sort(drawn)])
        usage = estimates.usage_moments(replay.outcomes, run.rows, run.options)[0]
        again.append([replay.rewards(run).mean(), *usage])
        progress(done + 1)
    if resamples:
        spreads = estimates.resampled_errors(np.array(again))
        error, errors = max(error, spreads[0]), spreads[1:]
    accounts = zip(replay.outcomes.names, means, errors, strict=True)
    return estimates.interval(rewards.mean(), error), {
        name: estimates.interval(*pair) for name, *pair in accounts
    }


def _second_opinion(replay: LogReplay, order: Ints) -> Interval | None:
    """Every row is a round, charged with the policy's own action. That needs every action's usage."""
    if any(constraint.late for constraint in replay.problem.constraints.values()):
        return None
    # A row that the log says nothing about is not feedback that never came.
    engine = replay.engine(replay.problem.replace(default_reward=None, default_cost=None))
    rounds = replay_log(engine, replay.feedback, replay.table, replay.log, order, None)
    return estimates.mean_interval(
        replay.feedback.sign * estimates.doubly_robust(replay.outcomes, replay.log, rounds)
    )


def _notes(replay: LogReplay, rounds: Rounds) -> list[str]:
    problem, log = replay.problem, replay.log
    notes = [
        f"The log's {len(log.usable):,} rows stand for a run of {len(rounds.rows):,} rounds: those in which the "
        "policy chose the logged action, thinned so that every row had the same chance."
    ]
    if any(constraint.per != "round" for constraint in problem.constraints.values()):
        notes.append(f"Totals per period or run were scaled by {log.least_chance:.3g}, as the rounds were.")
    sources = replay.feedback.objective.sources
    cell_of = dict(zip(sources[:, 1].tolist(), sources[:, 2].tolist(), strict=True))
    missing = sum(
        int(np.isnan(replay.table.cells[rounds.rows[rounds.options == action], cell]).sum())
        for action, cell in cell_of.items()
    )
    if missing:
        notes.append(
            f"{missing:,} rounds had an empty outcome, which totals count as the default, or else as 0."
        )
    return notes
