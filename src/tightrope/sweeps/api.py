"""Policies x settings x seeds x horizons, on a scenario or a problem, in worlds that all policies share."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, Literal

from tightrope.backtesting.prepared import unwatched
from tightrope.errors import InputError, UnfitError, shown
from tightrope.problem import Problem, checks
from tightrope.sweeps.cache import Kept
from tightrope.sweeps.candidates import DEFAULT, Entrant, entrants_of, misfit
from tightrope.sweeps.cells import Cell
from tightrope.sweeps.comparison import Comparison, Run, frames
from tightrope.sweeps.outcomes import Outcome, Yardsticks
from tightrope.sweeps.problems import Subject, subject_of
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
    """
    seeds = checks.whole("seeds", seeds, least=1, most=MOST_RUNS)
    if workers is not None:
        workers = checks.whole("workers", workers, least=1, most=MOST_WORKERS)
    if scheduler is not None and checks.name("scheduler", scheduler) and workers is not None:
        raise InputError("workers counts local processes, and a scheduler has its own: give one or the other")
    subject = subject_of(problem, data, sizes, sets_horizon=horizons is not None)
    places = list(
        product(_horizons(subject, horizons), range(subject.first_seed, subject.first_seed + seeds))
    )
    world = subject.world(*reversed(places[0]))
    named = entrants_of(world.problem, policies, settings)
    checks.at_most_so_many("policies x settings x seeds x horizons", len(named) * len(places), MOST_RUNS)
    unfit = {entrant.label: reason for entrant in named if (reason := misfit(world, entrant))}
    entrants = _fitting(named, unfit)

    # The yardsticks of each world are worked out once, beside the run of `auto`, shown or not.
    yardsticks = checks.flag("yardsticks", yardsticks) and not world.problem.data.logged
    played = {DEFAULT.identity: DEFAULT} if yardsticks else {}
    played |= {entrant.identity or entrant.label: entrant for entrant in entrants}
    tasks = {
        (key, *place): _task(subject, each, *place, yardsticks)
        for place in places
        for key, each in played.items()
    }
    ran = sweep(subject, list(tasks.values()), Kept(folder), workers, scheduler, progress or unwatched)
    outcomes, runs = dict(zip(tasks, ran, strict=True)), list[Run]()

    references = {place: outcomes.get((DEFAULT.identity, *place), Outcome("finished")) for place in places}
    for entrant in entrants:
        own = {place: outcomes[entrant.identity or entrant.label, *place] for place in places}
        if all(outcome.status == "unfit" for outcome in own.values()):
            unfit[entrant.label] = str(own[places[0]].reason)
        else:
            runs += [
                Run(entrant.label, *at, own[at], references[at].yardsticks or Yardsticks()) for at in own
            ]
    _fitting(named, unfit)
    goal: Literal["reward", "cost"] = "reward" if world.problem.reward is not None else "cost"
    return Comparison(
        name=subject.name,
        story=subject.story,
        goal=goal,
        unfit=unfit,
        notes=world.replay.notes + _notes(world.problem, list(references.values())),
        **frames(runs, goal),
    )


def _horizons(subject: Subject, stated: object) -> list[int]:
    if stated is None:
        return [subject.horizon]
    if not isinstance(stated, list | tuple | range) or not stated:
        raise InputError(f"horizons must be a list of at least one number of rounds, not {shown(stated)}")
    checks.at_most_so_many("horizons", len(stated), 100)
    return sorted(set(map(subject.checked_horizon, stated)))


def _fitting(entrants: list[Entrant], unfit: Mapping[str, str]) -> list[Entrant]:
    if not (fitting := [entrant for entrant in entrants if entrant.label not in unfit]):
        raise UnfitError(f"none of the policies fits: {next(iter(unfit.values()))}")
    return fitting


def _task(subject: Subject, entrant: Entrant, horizon: int, seed: int, yardsticks: bool) -> Task:
    cell = Cell(entrant.keys, seed, horizon, yardsticks and entrant.identity == DEFAULT.identity)
    return Task(
        cell, entrant.identity and f"{subject.identity} {cell[1:]} {entrant.identity}", entrant.kernel
    )


def _notes(problem: Problem, references: list[Outcome]) -> list[str]:
    if problem.data.logged:
        return ["The table is a log that all seeds share, so no interval is narrower than that of one run."]
    notes = [f"Some yardsticks are missing: {each.reason}." for each in references if each.reason][:1]
    if count := sum(bool(each.yardsticks and each.yardsticks.infeasible) for each in references):
        notes.append(
            f"For {count:,} of the {len(references):,} seeds and horizons, no plan meets all the limits."
        )
    return notes
