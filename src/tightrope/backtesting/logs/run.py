"""A dispatch backtest on a log, by rejection replay, with the doubly robust estimate as a second opinion."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tightrope.backtesting.dispatch import calibration
from tightrope.backtesting.dispatch.leaks import check_leaks
from tightrope.backtesting.dispatch.replay import lay_out_feedback
from tightrope.backtesting.dispatch.rules import as_rule, played_rules
from tightrope.backtesting.dispatch.run import _even_allowances, _outcomes, decisions_of_jobs
from tightrope.backtesting.logs import estimates
from tightrope.backtesting.logs.reading import Log, ask_for_columns, read_log
from tightrope.backtesting.logs.replay import Rounds, replay_log
from tightrope.backtesting.logs.thinning import check_can_be_thinned, thinned
from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.periods import count_periods, periods_of
from tightrope.backtesting.prepared import Progress, Replay, unwatched
from tightrope.backtesting.result import Interval, LogEstimates, Result, Yardstick
from tightrope.backtesting.rounds import round_order
from tightrope.backtesting.rules import Rule, scored
from tightrope.backtesting.trace import Recorder
from tightrope.backtesting.unrated import fill_unrated, gaps_of, interval, mean_interval, note_on_unrated
from tightrope.backtesting.yardsticks import assess, luck
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError
from tightrope.jit.state import Floats, Ints, column
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.rows.fields import RowFormat
from tightrope.tables.reader import Table, read_table
from tightrope.tables.sheet import require_room_for

_REPLAYS, _FEWEST_REPLAYS, _ROWS_REPLAYED = 16, 4, 4_000_000
"""A log too long for the fewest replays gets one, and intervals that take its rounds as independent."""
_REACH = 0.05
"""Where the rows' order may matter, a further replay moves each by up to this share of the log."""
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

    @staticmethod
    def bind_ahead(problem: Problem) -> None:
        check_can_be_thinned(problem)
        no_rows = np.zeros(0, np.int64)
        log = Log(no_rows, np.zeros(0), no_rows, 1.0, [])
        for engine in (Engine(problem), Engine(as_rule(problem))):
            row, feedback = lay_out_feedback(engine)
            replay_log(engine, feedback, np.zeros((0, row.width)), None, log, no_rows, None)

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
        random, times = np.random.default_rng([engine.problem.seed, _ACCEPTANCE_STREAM]), self.table.times
        if times is not None:
            # Rows that have changed places change times too, so that the clock runs as it did.
            times = times.copy()
            times[order] = times[np.sort(order)]
        return replay_log(
            engine, self.feedback, self.table.cells, times, self.log, order, random, watch, extremes
        )

    def memory_needed(self, rounds: int, rows: int, yardsticks: bool) -> int:
        return _BYTES_A_ROW * rounds

    def simple_rules(self, result: Result) -> dict[str, Rule]:
        assert result.log is not None
        objective = np.array([result.log.logged_objective.estimate])
        logged = scored(self.problem, result, objective, np.array([*result.log.logged_usage.values()]))
        means, rules = estimates.ratings_of(self.outcomes, self.log).means(len(self.problem.actions)), {}
        with suppress(InputError):  # A short log may match no choice of some rule.
            rules = played_rules(self, result, means)
        return {"As logged": logged} | rules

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
    sign, outcomes = replay.feedback.sign, replay.outcomes
    runs = min(_REPLAYS, _ROWS_REPLAYED // len(order))
    runs = runs if runs >= _FEWEST_REPLAYS and yardsticks else 1
    replay.learned = engine = replay.thinned_engine(problem)
    recorder = Recorder(replay.log.least_chance * len(order), len(accounts_of(problem)), len(problem.actions))
    replays, work = estimates.Replays(outcomes, replay.log), (1 + runs) * len(order)
    count_periods(engine)

    def watch(done: int) -> None:
        recorder.mark(engine.state.ledger, engine.state.policy.prices, done == len(order))
        progress(done, work)

    rounds = replay.reject(engine, order, watch, recorder.extremes)
    if (count := len(rounds.rows)) < 2:
        raise InputError(
            f"{replay.table.name} cannot support a backtest: the policy's choices never match it"
        )
    gaps = gaps_of(
        estimates.rewards_of(outcomes, rounds.rows, rounds.options), rounds.options, problem.actions
    )
    rewards = sign * replays.add(rounds)
    for done, again in enumerate(_further_replays(replay, problem, order, runs - 1), 2):
        if len(again.rows):
            replays.add(again)
        progress(done * len(order), work)
    pooled = replays.pooled()
    pooled.variances[0] += 0.0 if gaps is None else gaps.variance
    means = np.append(sign * pooled.means[0], pooled.means[1:])
    objective, *usage = map(interval, means, np.sqrt(pooled.variances))
    taken = replay.log.actions[order]
    logged = sign * estimates.rewards_of(outcomes, order, taken)
    logged_usage = estimates.usage_moments(outcomes, order, taken)[0].tolist()
    log = LogEstimates(
        rows=len(order),
        objective=objective,
        usage=dict(zip(outcomes.names, usage, strict=True)),
        doubly_robust=_second_opinion(replay, order) if yardsticks else None,
        logged_objective=mean_interval(logged, fill_unrated(logged, taken)),
        logged_usage=dict(zip(outcomes.names, logged_usage, strict=True)),
    )
    progress(work, work)
    allowances = column(engine.state.ledger.accounts, "allowed").copy()
    average = replace(estimates.average_row(outcomes, replay.log, count), allowances=allowances)
    assessment, rivals = assess(average), {}
    if (mix := assessment.yardsticks.get("best_fixed_mix")) is not None:
        mix = replace(mix, objective=sign * mix.objective + 0.0)
        rivals["best_fixed_mix"] = _allowing_for_luck(replay, mix, average, pooled) if yardsticks else mix
    counts = np.bincount(rounds.options, minlength=len(problem.actions) + 1).tolist()
    return Result(
        kind="dispatch",
        policy=problem.policy.name,
        seed=problem.seed,
        rounds=count,
        goal="reward" if sign > 0 else "cost",
        objective=objective.estimate * count + 0.0,
        hindsight=None,
        interval=objective,
        rated=None if gaps is None else gaps.rated,
        yardsticks=rivals,
        periods=periods_of(engine, is_thinned=True),
        constraints=engine.statements(),
        infeasible=assessment.infeasible,
        actions=dict(zip(problem.actions, counts, strict=False)),
        declined=counts[-1],
        log=log,
        notes=replay.notes + _notes(replay, rounds, log.doubly_robust) + ([] if gaps is None else gaps.notes),
        decisions=decisions_of_jobs(problem, rounds.rows, rounds.options, rounds.probabilities),
        _trace=recorder.trace_of_jobs(rewards, rounds.options, len(problem.actions)),
    )


def _further_replays(replay: LogReplay, problem: Problem, order: Ints, count: int) -> Iterator[Rounds]:
    """What one run learns is partly luck, which another seed and another order of the rows average out."""
    random = np.random.default_rng([problem.seed, _ACCEPTANCE_STREAM, 1])
    for _ in range(count):
        if problem.data.shuffle:
            moved = random.permutation(order)
        else:
            moved = order[np.argsort(np.arange(len(order)) / len(order) + _REACH * random.random(len(order)))]
        yield replay.reject(replay.thinned_engine(problem.replace(seed=int(random.integers(2**62)))), moved)


def _allowing_for_luck(
    replay: LogReplay, mix: Yardstick, average: Outcomes, pooled: estimates.Pooled
) -> Yardstick:
    """The policy and the mix are scored on the same rows, so much of their luck cancels."""
    ratings, sign = estimates.ratings_of(replay.outcomes, replay.log), replay.feedback.sign
    found, difference = luck.luck_of_mix(average, ratings), pooled.influences.copy()
    difference[ratings.rows] -= found.influences
    of_learning = max(float(pooled.variances[0] - pooled.influences @ pooled.influences), 0.0)
    variance = of_learning + float(difference @ difference)
    return luck.allowing_for(found, mix, sign * float(pooled.means[0]), variance, int(average.plays[0]), sign)


def _second_opinion(replay: LogReplay, order: Ints) -> Interval | None:
    """Every row is a round, charged with the policy's own action. That needs every action's usage."""
    if any(constraint.late for constraint in replay.problem.constraints.values()):
        return None
    # A row that the log says nothing about is not feedback that never came.
    engine = replay.engine(replay.problem.replace(default_reward=None, default_cost=None))
    rounds = replay_log(
        engine, replay.feedback, replay.table.cells, replay.table.times, replay.log, order, None
    )
    values = replay.feedback.sign * estimates.doubly_robust(replay.outcomes, replay.log, rounds)
    return mean_interval(values, np.ones(len(values)))


def _notes(replay: LogReplay, rounds: Rounds, second_opinion: Interval | None) -> list[str]:
    problem, log = replay.problem, replay.log
    notes = [
        f"The log's {len(log.usable):,} rows stand for a run of {len(rounds.rows):,} rounds: those in which the "
        "policy chose the logged action, thinned so that every row had the same chance."
    ]
    if any(constraint.per != "round" for constraint in problem.constraints.values()):
        notes.append(f"Totals per period or run were scaled by {log.least_chance:.3g}, as the rounds were.")
        notes.append(
            "Which rows become rounds is partly chance, so a period counts as missed only beyond that noise, "
            "and a small shortfall may be no more than it."
        )
    goal, served = "reward" if replay.feedback.sign > 0 else "cost", log.usable[log.actions[log.usable] >= 0]
    if missing := len(served) - len(estimates.ratings_of(replay.outcomes, log).rows):
        notes.append(note_on_unrated(goal, missing, len(served), "logged actions"))
    seen = replay.feedback.sign * estimates.rewards_of(replay.outcomes, log.usable, log.actions[log.usable])
    low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
    if second_opinion is not None and (second_opinion.estimate < low or second_opinion.estimate > high):
        notes.append(
            f"The doubly robust estimate is outside the range of the logged {goal}s, {low:g} to {high:g}. It corrects "
            "a prediction by errors that are divided by their probabilities, which can overshoot by chance. "
            "Read it as near that end of the range."
        )
    return notes
