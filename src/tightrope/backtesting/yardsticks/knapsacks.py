"""Many groups of rows with one limit each: a fractional multiple-choice knapsack for every group, all at once."""

from typing import NamedTuple

import numpy as np

from tightrope.jit.state import Flags, Floats, Ints

_ROUNDING = 1e-9


class Packed(NamedTuple):
    plan: Floats
    """(O, N) the best shares."""
    prices: Floats
    """(G,) the price of each group's limit."""
    missed: Flags
    """(G,) the groups whose limit no plan meets."""


def pack(rewards: Floats, usage: Floats, offered: Flags, group: Ints, limits: Floats) -> Packed:
    """`rewards` and `usage` are (O, N) totals. A group over its limit gives up first what costs least to save."""
    rows, groups = np.arange(len(group)), len(limits)
    best = np.where(offered, rewards, -np.inf).argmax(axis=0)
    plan = np.zeros(offered.shape)
    plan[best, rows] = 1.0
    excess = np.bincount(group, usage[best, rows], groups) - limits
    row, source, target, slope = _savings(rewards, usage, offered, best, rows[excess[group] > 0])
    order = np.lexsort((slope, group[row]))
    row, source, target, slope = row[order], source[order], target[order], slope[order]
    saved, owner = usage[source, row] - usage[target, row], group[row]
    most = np.bincount(owner, saved, groups)
    # As shares of their group, so that a large group does not round away the small ones after it.
    share = saved / most[owner]
    before = np.cumsum(share) - share
    before -= before[np.searchsorted(owner, owner)]
    taken = np.clip((excess[owner] / most[owner] - before) / share, 0.0, 1.0)
    np.add.at(plan, (source, row), -taken)
    np.add.at(plan, (target, row), taken)
    prices = np.zeros(groups)
    np.maximum.at(prices, owner, slope * (taken > 0))
    return Packed(plan, prices, excess - most > _ROUNDING * (most + np.abs(limits)))


def _savings(
    rewards: Floats, usage: Floats, offered: Flags, best: Ints, rows: Ints
) -> tuple[Ints, Ints, Ints, Floats]:
    """The steps down each row's upper concave hull: row, from, to, and the reward lost for each unit saved."""
    at, floor = best[rows], np.zeros(len(rows))
    steps = [(rows[:0], at[:0], at[:0], floor[:0])]
    while len(rows):
        saved, lost = usage[at, rows] - usage[:, rows], rewards[at, rows] - rewards[:, rows]
        slopes = np.divide(
            lost, saved, out=np.full(saved.shape, np.inf), where=offered[:, rows] & (saved > 0)
        )
        # Rounding must not put a row's later step before an earlier one.
        target, slope = slopes.argmin(axis=0), np.maximum(slopes.min(axis=0), floor)
        goes_on = slope < np.inf
        steps.append((rows[goes_on], at[goes_on], target[goes_on], slope[goes_on]))
        rows, _, at, floor = steps[-1]
    row, source, target, slope = map(np.concatenate, zip(*steps, strict=True))
    return row, source, target, slope
