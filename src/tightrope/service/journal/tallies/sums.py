"""Sums over a set of jobs, which can be added to one another."""

import math
from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct

from tightrope.service.overview import Ratings
from tightrope.sweeps.intervals import student_quantile

_Number = TypeVar("_Number", int, float)
_NORMAL_QUANTILE = 1.959964
_FEWEST_FOR_INTERVAL = 10
_MOST_FREEDOM = 30
"""Beyond it, the quantile follows from this one."""


def add_into(totals: dict[str, _Number], amounts: Mapping[str, _Number]) -> None:
    for name, amount in amounts.items():
        if amount:
            totals[name] = totals.get(name, 0) + amount


class Sums(Struct, omit_defaults=True, gc=False):
    jobs: int = 0
    usage: dict[str, float] = {}
    suggested_usage: dict[str, float] = {}
    rated: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """Of the ratings' distances from their mean."""
    is_binary: bool = True

    def rate(self, rating: float) -> None:
        self.rated += 1
        distance = rating - self.mean
        self.mean += distance / self.rated
        self.squares += distance * (rating - self.mean)
        if rating and rating != 1.0:
            self.is_binary = False

    def add(self, other: "Sums") -> None:
        self.jobs += other.jobs
        add_into(self.usage, other.usage)
        add_into(self.suggested_usage, other.suggested_usage)
        if other.rated:
            distance, share = other.mean - self.mean, other.rated / (self.rated + other.rated)
            self.squares += other.squares + distance**2 * self.rated * share
            self.mean += distance * share
            self.rated += other.rated
            self.is_binary &= other.is_binary

    def ratings(self) -> Ratings:
        return Ratings(self.rated, self.mean if self.rated else None, self._interval())

    def _interval(self) -> tuple[float, float] | None:
        """Wilson's for ratings of 0 and 1, and otherwise Student's, which a few or equal ratings would mislead."""
        count, mean = self.rated, self.mean
        if count and self.is_binary:
            added = _NORMAL_QUANTILE**2
            middle = (count * mean + added / 2) / (count + added)
            reach = _NORMAL_QUANTILE * math.sqrt(self.squares + added / 4) / (count + added)
            return max(middle - reach, 0.0), min(middle + reach, 1.0)
        if count < _FEWEST_FOR_INTERVAL or self.squares <= 0.0:
            return None
        # The quantile's excess over the normal one falls as 1 / freedom, and each exact one takes milliseconds.
        freedom = min(count - 1, _MOST_FREEDOM)
        quantile = _NORMAL_QUANTILE + (student_quantile(freedom) - _NORMAL_QUANTILE) * freedom / (count - 1)
        reach = quantile * math.sqrt(self.squares / (count - 1) / count)
        return mean - reach, mean + reach
