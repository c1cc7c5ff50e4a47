"""Replay a table through a policy, and measure the outcome."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tightrope.errors import InputError
from tightrope.problem import Problem
from tightrope.problem.statement import as_problem

if TYPE_CHECKING:
    from tightrope.backtesting.prepared import Replay
    from tightrope.backtesting.result import Result

_REPLAYS = {"dispatch": "DispatchReplay", "allocate": "AllocateReplay", "logs": "LogReplay"}


def backtest(
    problem: Problem | str | os.PathLike[str],
    data: Any = None,
    *,
    progress: Callable[[int, int], None] | None = None,
) -> Result:
    """Decide a table's rows one by one with the problem's policy, as it would in production.

    Parameters
    ----------
    problem
        A `Problem`, or the path of a problem file.
    data
        The path of a CSV, TSV, xlsx, JSON Lines or Parquet file; a Polars, pandas or Arrow frame; or a
        dict of columns. By default, the problem's `data.path`.
    progress
        Called now and then with the number of rounds done, and their total.

    Returns
    -------
    Result
        The totals, the accounts, the yardsticks and each decision.

    Examples
    --------
    >>> import tightrope as tr
    >>> problem = tr.Problem("dispatch", actions=["small", "large"], reward="won_{action}")
    >>> jobs = {"won_small": [0, 1, 0, 0], "won_large": [1, 1, 0, 1]}
    >>> result = tr.backtest(problem, jobs)
    >>> result.rounds, round(result.hindsight)
    (4, 3)
    """
    replay = prepare(problem, data)
    result = play_in_full(replay, progress)
    return replace(result, decisions=replay.table.with_source_rows(result.decisions))


def prepare(problem: Problem | str | os.PathLike[str], data: Any = None) -> Replay:
    """Read and check the table, once for any number of runs."""
    problem = as_problem(problem)
    source = problem.data.path if data is None else data
    if source is None:
        raise InputError("there is no table to replay: set data.path in the problem, or give the data")
    return replay_class(problem)(problem, source)


def replay_class(problem: Problem) -> type[Replay]:
    for name, constraint in problem.constraints.items():
        if constraint.on_calendar and problem.data.time is None:
            raise InputError(f'constraints.{name} is per = "{constraint.per}", so a backtest needs data.time')
    # Each kind has its own kernels, and loading the other's would slow the start.
    kind = "logs" if problem.data.logged else problem.kind
    module = import_module(f"tightrope.backtesting.{kind}.run")
    chosen: type[Replay] = getattr(module, _REPLAYS[kind])
    return chosen


def play_in_full(replay: Replay, progress: Callable[[int, int], None] | None = None) -> Result:
    """The run that the problem states, with its yardsticks."""
    from tightrope.backtesting.rounds import part_periods

    problem = replay.problem
    result = replay.play(problem, progress or (lambda done, total: None))
    if problem.kind == "dispatch":
        result = replace(result, rules=dict(replay.simple_rules(result)))
    played = result.rounds if result.log is None else result.log.rows
    if problem.horizon not in (None, played):
        result.notes.append(
            f"horizon is {problem.horizon:,}, but {played:,} rounds were played: "
            "the policy planned for a run of another length."
        )
    result.notes.extend(part_periods(problem, replay.table.times))
    return result
