"""Figures for each account that the ledger does not keep: its pace, its refusals, and its jobs in shadow mode."""

import math
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tightrope.rows.keys import Directory

Floats: TypeAlias = NDArray[np.float64]

# The columns of a sheet. It is stored, so they may only be added to.
OLD_TIME, OLD_USED, NEW_TIME, NEW_USED, REFUSED, LAST_REFUSED, SHADOW_JOBS, USAGE, SUGGESTED_USAGE = range(9)
_WIDTH = 9
_MARKS_PER_PERIOD = 30
_SHORTEST_STRETCH, _LONGEST_STRETCH = 10.0, 86_400.0


class ByName:
    """A line of numbers for each name of a directory. A line stays with its name when the directory is replaced."""

    def __init__(self, directory: Directory, width: int) -> None:
        self.directory, self.table = directory, np.zeros((0, width))

    def lines(self) -> Floats:
        if (count := len(self.directory.names)) > len(self.table):
            self.table = np.pad(self.table, ((0, count * 3 // 2 - len(self.table)), (0, 0)))
        return self.table[:count]

    def follow(self, directory: Directory) -> None:
        """Lines whose names it lacks are dropped."""
        if directory is not self.directory:
            old, names = self.lines(), self.directory.names
            self.directory, self.table = directory, np.zeros((0, old.shape[1]))
            self._take(names, old)

    def _take(self, names: list[str], lines: Floats) -> None:
        numbers = np.array([self.directory.numbers.get(name, -1) for name in names], np.int64)
        self.lines()[numbers[numbers >= 0]] = lines[numbers >= 0]


class StoredSheet(Struct):
    column: str
    names: list[str]
    width: int
    lines: bytes
    chosen: dict[str, dict[str, int]]
    suggested: dict[str, dict[str, int]]


def stretches(rules: Any) -> Floats:
    """The seconds between two marks of an account's usage."""
    length = np.where(rules["on_calendar"], rules["length"], math.inf)
    clipped: Floats = np.clip(length / _MARKS_PER_PERIOD, _SHORTEST_STRETCH, _LONGEST_STRETCH)
    return clipped


def pace(lines: Floats, stretch: Floats, used: Floats, now: float) -> Floats:
    """Usage a second, since the start of the stretch before this one, or since the first job after that."""
    behind = now // stretch - lines[:, NEW_TIME] // stretch
    since = np.where(behind == 0, lines[:, OLD_TIME], lines[:, NEW_TIME])
    before = np.where(behind == 0, lines[:, OLD_USED], lines[:, NEW_USED])
    is_recent = (behind == 0) | (behind == 1)
    return np.where(is_recent, (used - before) / np.maximum(now - since, _SHORTEST_STRETCH), 0.0)


class Sheet(ByName):
    """Of one constraint's keys, or of all the accounts that are not keys."""

    def __init__(self, directory: Directory, stored: StoredSheet | None = None) -> None:
        super().__init__(directory, _WIDTH)
        self.chosen: dict[str, dict[str, int]] = {}
        self.suggested: dict[str, dict[str, int]] = {}
        """Jobs in shadow mode, by action and then by key."""
        if stored is not None and stored.column == directory.column:
            lines = np.frombuffer(stored.lines, "<f8").reshape(-1, stored.width)
            self._take(stored.names, np.pad(lines, ((0, 0), (0, _WIDTH - stored.width))))
            self.chosen, self.suggested = stored.chosen, stored.suggested

    def stored(self) -> StoredSheet:
        """Without the blank lines, whose keys may have come only in requests that were refused."""
        numbers = np.flatnonzero(self.lines().any(axis=1))
        names = list(map(self.directory.names.__getitem__, numbers.tolist()))
        lines = self.table[numbers].astype("<f8").tobytes()
        return StoredSheet(self.directory.column, names, _WIDTH, lines, self.chosen, self.suggested)

    def follow(self, directory: Directory) -> None:
        if directory is not self.directory:
            super().follow(directory)
            for counts in (*self.chosen.values(), *self.suggested.values()):
                for key in counts.keys() - directory.numbers.keys():
                    del counts[key]

    def number_of(self, name: object) -> int:
        """Of a name that the directory has, with room made for its line."""
        if (number := self.directory.number_of(name)) >= len(self.table):
            self.lines()
        return number

    def mark(self, stretch: Floats, used: Floats, now: float, are_keys: bool) -> None:
        """Note the usage so far of each account whose stretch has ended. A key begins with its first job."""
        lines = self.lines()[: len(used)]
        used = used[: len(lines)]
        behind = now // stretch - lines[:, NEW_TIME] // stretch
        is_due = (behind != 0) & ((lines[:, NEW_TIME] > 0) | (not are_keys))
        follows, resumes = is_due & (behind == 1), is_due & (behind != 1)
        for old, new, present in ((OLD_TIME, NEW_TIME, now), (OLD_USED, NEW_USED, used)):
            lines[:, old] = np.where(follows, lines[:, new], np.where(resumes, present, lines[:, old]))
            lines[:, new] = np.where(is_due, present, lines[:, new])
        np.minimum(lines[:, LAST_REFUSED], now, out=lines[:, LAST_REFUSED])  # The clock may have been wrong.

    def begin(self, number: int, used: float, now: float) -> None:
        self.table[number, [OLD_TIME, OLD_USED, NEW_TIME, NEW_USED]] = now, used, now, used

    def leave_out(self, number: int, amount: float) -> None:
        """A correction is no part of the pace."""
        self.table[number, [OLD_USED, NEW_USED]] += amount

    def refuse(self, number: int, now: float) -> None:
        self.table[number, REFUSED] += 1
        self.table[number, LAST_REFUSED] = now

    def count_shadow(self, number: int, action: str, suggested: str, jobs: int) -> None:
        key = self.directory.names[number]
        self.table[number, SHADOW_JOBS] += jobs
        for counts in (self.chosen.setdefault(action, {}), self.suggested.setdefault(suggested, {})):
            counts[key] = counts.get(key, 0) + jobs
