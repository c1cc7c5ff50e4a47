"""Policies x settings x seeds x horizons, on a scenario or a problem, in worlds that all policies share."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, Literal

from tightrope.backtesting.prepared import unwatched
from tightrope.errors import InputError, UnfitError, shown
from tightrope.problem import Problem, checks
from tightrope.sweeps.cache import RunCache
from tightrope.sweeps.candidates import DEFAULT, Candidate, candidates_of, misfit
from tightrope.sweeps.cells import Cell
from tightrope.sweeps.comparison import Comparison, Run, frames
from tightrope.sweeps.problems import ProblemSource, source_of
from tightrope.sweeps.summaries import RunSummary, Yardsticks
from tightrope.sweeps.sweep import Task, sweep

MOST_RUNS, MOST_WORKERS = 100_000, 1024


def compare(
    problem: Problem | str | os.PathLike[str],
    data: Any = None,
    *,
    policies: Sequence[str | type | Mapping[str, Any]] | None = None,
    settings: Mapping[str, Mapping[str, Sequence[Any]]] | None = None,
    seeds: int = 10,
    horizons: Sequence[int] | None = None,
    sizes: Mapping[str, Any] | None = None,
    yardsticks: bool = True,
    folder: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Backtest several policies on the same rows, for each seed and horizon.

    Parameters
    ----------
    problem, data
        As for `backtest`; or the name of a scenario, which simulates its data anew for each seed.
    policies
        Names, classes of your own, `"FILE.py:Class"`, or `[policy]` tables. Differences are from the first.
        By default every built-in policy that fits, from `auto`.
    settings
        By policy and setting, the values to try, in every combination: `{"vqb": {"schedule": [1, 2]}}`.
    seeds
        How many, counting from the problem's own.
    horizons
        The lengths of run. By default the table's or the scenario's own.
    sizes
        A scenario's other arguments.
    yardsticks
        Whether to work out hindsight and the others, which regret needs. They can take longer than the runs.
    folder
        Where finished runs are kept, so that they need not be run again.
    workers
        How many processes; by default one for each core. With 1, all runs in this process.
    scheduler
        The address of a Dask scheduler, whose workers then do the runs.
    progress
        Called now and then with the number of runs done, and their total.

    Returns
    -------
    Comparison
        Tables of means with their intervals, and of each run.

    Examples
    --------
    >>> import tightrope as tr
    >>> problem = tr.Problem("dispatch", actions=["small", "large"], reward="won_{action}")
    >>> jobs = {"won_small": [0, 1, 0, 0], "won_large": [1, 1, 0, 1]}
    >>> comparison = tr.compare(problem, jobs, policies=["auto"], seeds=2, workers=1)
    >>> comparison.table.select("policy", "horizon", "finished").rows()
    [('auto', 4, 2)]
    """
    seeds = checks.whole("seeds", seeds, least=1, most=MOST_RUNS)
    if workers is not None:
        workers = checks.whole("workers", workers, least=1, most=MOST_WORKERS)
    if scheduler is not None and checks.name("scheduler", scheduler) and workers is not None:
        raise InputError("workers counts local processes, and a scheduler has its own: give one or the other")
    source = source_of(problem, data, sizes, sets_horizon=horizons is not None)
    places = list(product(_horizons(source, horizons), range(source.first_seed, source.first_seed + seeds)))
    world = source.world(*reversed(places[0]))
    named = candidates_of(world.problem, policies, settings)
    checks.at_most_so_many("policies x settings x seeds x horizons", len(named) * len(places), MOST_RUNS)
    unfit = {candidate.label: reason for candidate in named if (reason := misfit(world, candidate))}
    candidates = _fitting(named, unfit)

    # The yardsticks of each world are worked out once, beside the run of `auto`, shown or not.
    yardsticks = checks.flag("yardsticks", yardsticks) and not world.problem.data.logged
    played = {DEFAULT.identity: DEFAULT} if yardsticks else {}
    played |= {candidate.identity or candidate.label: candidate for candidate in candidates}
    tasks = {
        (key, *place): _task(source, each, *place, yardsticks)
        for place in places
        for key, each in played.items()
    }
    ran = sweep(source, list(tasks.values()), RunCache(folder), workers, scheduler, progress or unwatched)
    summaries, runs = dict(zip(tasks, ran, strict=True)), list[Run]()

    references = {
        place: summaries.get((DEFAULT.identity, *place), RunSummary("finished")) for place in places
    }
    for candidate in candidates:
        own = {place: summaries[candidate.identity or candidate.label, *place] for place in places}
        if all(summary.status == "unfit" for summary in own.values()):
            unfit[candidate.label] = str(own[places[0]].reason)
        else:
            runs += [
                Run(candidate.label, *at, own[at], references[at].yardsticks or Yardsticks()) for at in own
            ]
    _fitting(named, unfit)
    goal: Literal["reward", "cost"] = "reward" if world.problem.reward is not None else "cost"
    return Comparison(
        name=source.name,
        story=source.story,
        goal=goal,
        unfit=unfit,
        notes=world.replay.notes + _notes(world.problem, list(references.values())),
        **frames(runs, goal),
    )


def _horizons(source: ProblemSource, stated: object) -> list[int]:
    if stated is None:
        return [source.horizon]
    if not isinstance(stated, list | tuple | range) or not stated:
        raise InputError(f"horizons must be a list of at least one number of rounds, not {shown(stated)}")
    checks.at_most_so_many("horizons", len(stated), 100)
    return sorted(set(map(source.checked_horizon, stated)))


def _fitting(candidates: list[Candidate], unfit: Mapping[str, str]) -> list[Candidate]:
    if not (fitting := [candidate for candidate in candidates if candidate.label not in unfit]):
        raise UnfitError(f"none of the policies fits: {next(iter(unfit.values()))}")
    return fitting


def _task(source: ProblemSource, candidate: Candidate, horizon: int, seed: int, yardsticks: bool) -> Task:
    cell = Cell(candidate.keys, seed, horizon, yardsticks and candidate.identity == DEFAULT.identity)
    return Task(
        cell, candidate.identity and f"{source.identity} {cell[1:]} {candidate.identity}", candidate.kernel
    )


def _notes(problem: Problem, references: list[RunSummary]) -> list[str]:
    if problem.data.logged:
        return ["The table is a log that all seeds share, so no interval is narrower than that of one run."]
    notes = [f"Some yardsticks are missing: {each.reason}." for each in references if each.reason][:1]
    pooled = [pair for each in references if each.yardsticks for pair in each.yardsticks.pooled.items()]
    if pooled:
        figures = ", ".join(dict.fromkeys(figure for figure, _ in pooled))
        limits = ", ".join(dict.fromkeys(name for _, names in pooled for name in names))
        notes.append(
            f"These may be too good, as they do not keep {limits} for every key or in every window: {figures}."
        )
    if count := sum(bool(each.yardsticks and each.yardsticks.infeasible) for each in references):
        notes.append(
            f"For {count:,} of the {len(references):,} seeds and horizons, no plan meets all the limits."
        )
    return notes
