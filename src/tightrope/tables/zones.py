"""Offsets from UTC for whole columns of local times, by the database that live calls use.

Polars has a database of its own, of another age, so it is never asked about a zone.
"""

from bisect import bisect_left
from datetime import datetime, timedelta, tzinfo

import numpy as np

from tightrope.jit.state import Ints

_DAY = 86_400
_JITTER = 60_000_000
"""In microseconds. A log's rows may be this far out of order with no change of the clocks."""
_EPOCH = datetime(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (datetime.min - _EPOCH).days, (datetime.max - _EPOCH).days - 1


def utc_offsets(local: Ints, zone: tzinfo) -> tuple[Ints, Ints]:
    """The seconds ahead of UTC at each reading of a local clock, which is in whole seconds since 1970.

    The two results differ where the clocks change: they are the offsets before and after, Python's two folds.
    """
    days = np.clip(local // _DAY, _FIRST_DAY, _LAST_DAY)
    seen = (np.flatnonzero(np.bincount(days - days.min())) + days.min()).tolist()
    before, after = (_offsets(local, seen, zone, fold) for fold in (0, 1))
    return before, after


def in_second_pass(local: Ints, twins: Ints) -> Ints:
    """Of the rows `twins`, whose times came twice, those that their order puts after the clocks went back."""
    second = []
    for rows in np.split(twins, np.flatnonzero(np.abs(np.diff(local[twins])) > _DAY * 1_000_000) + 1):
        times = local[rows]
        if (steps := np.diff(times, prepend=times[0])).min() < -_JITTER:
            second.append(rows[steps.argmin() :])
            continue
        # Hourly rows never step back. Each time then has twice as many rows as the one beside that night's.
        beside = rows[0] - 1 if rows[0] else rows[-1] + 1
        usual = np.count_nonzero(local == local[beside]) if beside < len(local) else 1
        if (np.unique(times, return_counts=True)[1] == 2 * usual).all():
            second.append(rows[np.arange(len(rows)) // usual % 2 == 1])
    return np.concatenate([twins[:0], *second])


def _offsets(local: Ints, days: list[int], zone: tzinfo, fold: int) -> Ints:
    epoch = _EPOCH.replace(tzinfo=zone)

    def offset(second: int) -> int:
        ahead = (epoch + timedelta(seconds=second)).replace(fold=fold).utcoffset()
        return int((ahead or timedelta()).total_seconds())

    changes, offsets = list[int](), [offset(days[0] * _DAY)]
    for day in days:
        seconds = range(day * _DAY, (day + 1) * _DAY)
        # No zone has changed its clocks and changed them back within a day.
        while (offset(seconds[0]), offset(seconds[-1])) != (offsets[-1], offsets[-1]):
            if offset(seconds[0]) == offsets[-1]:
                seconds = seconds[bisect_left(seconds, True, key=lambda at: offset(at) != offsets[-1]) :]
            changes.append(seconds[0])
            offsets.append(offset(seconds[0]))
    return np.array(offsets)[np.searchsorted(np.array(changes, np.int64), local, side="right")]
