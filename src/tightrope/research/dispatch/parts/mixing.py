"""The best mix of one round's options within its limits: a small linear programme, by the simplex method.

The weights may add up to less than 1. Their sum is maximised first, and their value second. So if no mix
is within the limits, the weights in proportion are the mix that exceeds them by the smallest factor.
"""

from typing import NamedTuple

import numpy as np

from tightrope.dispatch.core.job import Job
from tightrope.dispatch.core.options import ALLOWED, MIX, Options
from tightrope.dispatch.theory import needs
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of

MOST_ENTRIES = 250_000
"""Accounts x (accounts + actions). The programme is solved afresh in every round."""
_SMALL = 1e-11
_LEAST_LIMIT = 1e-7
_PIVOTS_PER_COLUMN = 50


class Mixer(NamedTuple):
    tableau: Floats
    """Rows: accounts, the sum of the weights, then the two objectives. Columns: options, slacks, the limits."""
    basis: Ints
    limits: Floats
    """By account, in the problem's own units."""
    scales: Floats
    """By account: brings its usage to about 1."""


def check_size(problem: Problem) -> None:
    accounts, actions = len(accounts_of(problem)), len(problem.actions)
    if accounts * (accounts + actions) > MOST_ENTRIES:
        needs.refuse(
            problem,
            f"solves a linear programme in each round, and {accounts:,} accounts with {actions:,} actions are "
            f"too many: accounts x (accounts + actions) can be at most {MOST_ENTRIES:,}",
        )


def new_mixer(actions: int, limits: Floats, scales: Floats) -> Mixer:
    rows = len(limits) + 1
    return Mixer(np.zeros((rows + 2, actions + 1 + rows + 1)), np.zeros(rows, np.int64), limits, scales)


@kernel
def mix(mixer: Mixer, job: Job, options: Options, reward_spread: float, prices: Floats) -> float:
    """Weigh the options for the most estimate plus bonus, with every usage as in `job.expected`."""
    tableau, count, accounts = mixer.tableau, len(options.score), len(mixer.limits)
    _lay_out(mixer, job, options, reward_spread)
    for _ in range(_PIVOTS_PER_COLUMN * tableau.shape[1]):
        column = _entering(tableau)
        row = -1 if column < 0 else _leaving(mixer, column)
        if row < 0:
            break
        _pivot(mixer, row, column)
    for k in range(accounts):
        prices[k] = max(-tableau[accounts + 2, count + k], 0.0) * mixer.scales[k] * reward_spread
    for option in range(count):
        options.score[option] = options.priced_usage[option] = 0.0
        for c in range(len(job.late) if option < count - 1 else 0):
            options.priced_usage[option] += prices[job.account_of[c, option]] * job.expected[c, option]
    for row in range(accounts + 1):
        if mixer.basis[row] < count and tableau[row, -1] > 1e-14:
            options.score[mixer.basis[row]] = tableau[row, -1]
    return MIX


@inlined
def _lay_out(mixer: Mixer, job: Job, options: Options, reward_spread: float) -> None:
    tableau, count, accounts = mixer.tableau, len(options.score), len(mixer.limits)
    for row in range(tableau.shape[0]):
        for column in range(tableau.shape[1]):
            tableau[row, column] = 0.0
    for row in range(accounts + 1):
        mixer.basis[row], tableau[row, count + row] = count + row, 1.0
        tableau[row, -1] = max(mixer.limits[row] * mixer.scales[row], _LEAST_LIMIT) if row < accounts else 1.0
    for option in range(count):
        if options.barred[option] == ALLOWED:
            tableau[accounts, option] = tableau[accounts + 1, option] = 1.0
            tableau[accounts + 2, option] = (options.estimate[option] + options.bonus[option]) / reward_spread
            for c in range(len(job.late) if option < count - 1 else 0):
                k = job.account_of[c, option]
                tableau[k, option] = job.expected[c, option] * mixer.scales[k]


@inlined
def _entering(tableau: Floats) -> int:
    """The first column that gains. With the tie rule of `_leaving`, this is Bland's rule, which cannot cycle."""
    for column in range(tableau.shape[1] - 1):
        weight, value = tableau[-2, column], tableau[-1, column]
        if weight > _SMALL or (weight >= -_SMALL and value > _SMALL):
            return column
    return -1


@inlined
def _leaving(mixer: Mixer, column: int) -> int:
    tableau, leaving, least = mixer.tableau, -1, np.inf
    for row in range(len(mixer.basis)):
        if tableau[row, column] > _SMALL:
            ratio = max(tableau[row, -1], 0.0) / tableau[row, column]
            if ratio < least or (ratio == least and mixer.basis[row] < mixer.basis[leaving]):
                leaving, least = row, ratio
    return leaving


@inlined
def _pivot(mixer: Mixer, row: int, column: int) -> None:
    tableau, pivot = mixer.tableau, mixer.tableau[row, column]
    for j in range(tableau.shape[1]):
        tableau[row, j] /= pivot
    for other in range(tableau.shape[0]):
        factor = tableau[other, column]
        if other != row and factor != 0.0:
            for j in range(tableau.shape[1]):
                tableau[other, j] -= factor * tableau[row, j]
    mixer.basis[row] = column
