"""The checks that every policy must pass, built in or not."""

import os
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tightrope.backtesting.result import Result
from tightrope.errors import InputError, UnfitError
from tightrope.policy_checks.echo import echo_of
from tightrope.policy_checks.trials import trials
from tightrope.problem import Problem
from tightrope.problem.policy_index import kinds_of
from tightrope.sweeps.candidates import chosen_policy
from tightrope.sweeps.cells import failure
from tightrope.sweeps.problems import World, digest_of, source_of
from tightrope.sweeps.summaries import summary_of

_MOST_ROUNDS = 200
_TOLERANCE = 1e-5
"""Of the largest amount. The hard guard of allocate is iterative, so a second pass may move a point a little."""


def check_policy(
    policy: str | type | Mapping[str, Any],
    problem: Problem | str | os.PathLike[str] | None = None,
    data: Any = None,
) -> list[str]:
    """Check that a policy finishes, follows its seed, and leaves its inputs, the ledger and hard limits alone.

    Returns the names of the problems that it fits and was checked on. Raises an `AssertionError` that names
    each check that failed, or an `UnfitError` if it fits none.

    Parameters
    ----------
    policy
        As for `compare`: a class of your own, a name, or a `[policy]` table.
    problem, data
        As for `compare`, to check it on the first 200 rounds of that. By default, on a few small problems.

    Examples
    --------
    >>> import tightrope as tr
    >>> problem = tr.Problem("dispatch", actions=["small", "large"], reward="won_{action}")
    >>> jobs = {"won_small": [0, 1, 0, 0], "won_large": [1, 1, 0, 1]}
    >>> len(tr.check_policy("auto", problem, jobs))
    1
    """
    choice = chosen_policy(policy)[0]
    kinds = [choice.own.kind] if choice.own else kinds_of(choice.name)
    worlds = (
        [trial for kind in kinds for trial in trials(kind)] if problem is None else [_given(problem, data)]
    )
    checked, faults, misfits = [], list[str](), []
    for name, world in worlds:
        try:
            found = list(_faults(world, world.problem.replace(policy=choice.to_keys())))
        except UnfitError as error:
            misfits.append(f"{name}: {error}")
        else:
            checked.append(name)
            faults += [f"{check}, on {name}: {fault}" for check, fault in found]
    if faults:
        raise AssertionError("\n- ".join([f"{choice.name} fails these checks:", *faults]))
    if not checked:
        raise UnfitError(
            f"{choice.name} fits none of the problems, so give it one that it does. {misfits[0]}"
        )
    return checked


def _given(problem: Any, data: Any) -> tuple[str, World]:
    source = source_of(problem, data, None)
    world = source.world(source.first_seed, min(source.horizon, _MOST_ROUNDS))
    if world.problem.data.logged:
        raise InputError("a policy is checked on a table of every action's outcome, which a log is not")
    return source.name, world


def _faults(world: World, problem: Problem) -> Iterator[tuple[str, str]]:
    def play(variant: Problem) -> Result:
        return world.replay.play(variant, yardsticks=False, most_rows=world.rows)

    stated, table, shared = repr(problem), digest_of(world.replay.table), _shared_random_state()
    untouched = problem.replace()
    try:
        first = play(problem)
        play(untouched.replace(seed=problem.seed + 1))
        again = play(untouched)
        summary = summary_of(first, problem)
    except UnfitError:
        raise
    except Exception as error:
        summary = failure(error)
    if summary.status != "finished":
        yield "finishing", str(summary.reason)
        return
    if _shared_random_state() != shared:
        yield (
            "seeding",
            "it uses the process's shared random numbers; draw from the generator that it is given",
        )
    elif not first.decisions.equals(again.decisions):
        yield "seeding", "two runs with one seed differ; does it keep something outside its instance?"
    if repr(problem) != stated or digest_of(world.replay.table) != table:
        yield "inputs untouched", "it changed its settings or the table"
        return
    echo = play(problem.replace(policy=echo_of(first, problem)))
    if (at := _first_difference(first, echo)) is not None:
        yield "hard limits", f"in round {at + 1:,} it took what was not on offer, or beyond a hard limit"
    elif not _close(_books(first), _books(echo)):
        yield "ledger untouched", "its accounts or its total are not what its decisions add up to"


def _shared_random_state() -> str:
    return f"{random.getstate()} {np.random.get_state()}"  # noqa: NPY002


def _first_difference(run: Result, echo: Result) -> int | None:
    if run.kind == "dispatch":
        differs = run.decisions["action"].ne_missing(echo.decisions["action"]).to_numpy()
    else:
        chosen, admitted = (each.decisions.drop("row").to_numpy() for each in (run, echo))
        differs = (np.abs(chosen - admitted) > _TOLERANCE * np.abs(chosen).max()).any(axis=1)
    return int(differs.argmax()) if differs.any() else None


def _books(result: Result) -> list[list[float]]:
    accounts = result.constraints.values()
    return [
        [result.objective],
        *([a.allowance, a.used, a.held, a.balance, a.worst_shortfall] for a in accounts),
    ]


def _close(books: list[list[float]], truth: list[list[float]]) -> bool:
    return all(
        np.allclose(line, true, rtol=0, atol=_TOLERANCE * np.abs(true).max())
        for line, true in zip(books, truth, strict=True)
    )
