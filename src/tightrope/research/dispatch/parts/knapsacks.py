"""Bandits with knapsacks: each limit is one total for the run, and play stops when any is gone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job, expected_usage
from tightrope.dispatch.core.options import Options
from tightrope.dispatch.core.table_stats import Finder, horizon_finder
from tightrope.dispatch.theory import needs, units
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger, tolerance
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.problem.settings import Checks

SETTINGS: Checks = units.SETTINGS | {"horizon": units.at_least_one}


def finders(problem: Problem) -> dict[str, Finder]:
    return units.FINDERS | horizon_finder(problem)


class Knapsacks(NamedTuple):
    totals: Floats
    """By account, in the problem's own units."""
    scales: Floats
    """By account: turns a usage into one of at most 1, against a total of `budget`."""
    budget: float
    horizon: int


def new_knapsacks(problem: Problem, settings: Mapping[str, Any]) -> Knapsacks:
    horizon = needs.horizon(problem, settings)
    totals = np.array(
        [
            float(account.allowance) * (horizon if account.constraint.per == "round" else 1)
            for account in accounts_of(problem)
        ]
    )
    budget = min(float((totals / units.usage_bounds(problem, settings)).min()), float(horizon))
    return Knapsacks(totals, budget / totals, budget, horizon)


@inlined
def spent(ledger: Ledger, k: int) -> float:
    return ledger.accounts[k].used + ledger.accounts[k].held


@inlined
def _is_gone(knapsacks: Knapsacks, ledger: Ledger, k: int) -> bool:
    return bool(spent(ledger, k) + tolerance(ledger.accounts[k]) >= knapsacks.totals[k])


@kernel
def is_over(knapsacks: Knapsacks, ledger: Ledger) -> bool:
    over = False
    for k in range(len(knapsacks.totals)):
        over = over or _is_gone(knapsacks, ledger, k)
    return over


@kernel
def stop(knapsacks: Knapsacks, job: Job, ledger: Ledger, options: Options) -> float:
    """Score declining first or, where that is no choice, the action that uses least of what is gone."""
    actions = len(options.score) - 1
    options.score[actions] = np.inf
    for action in range(actions):
        options.score[action] = 0.0
        for c in range(len(job.late)):
            k = job.account_of[c, action]
            if _is_gone(knapsacks, ledger, k):
                options.score[action] -= knapsacks.scales[k] * expected_usage(job, c, action)
    return 1e-13
