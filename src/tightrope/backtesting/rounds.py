"""Which row of the table each round plays."""

from string import ascii_lowercase, digits

import numpy as np

from tightrope.jit.state import Floats, Ints
from tightrope.ledger.calendar import Period, period_of
from tightrope.problem import Constraint, Problem

_ROW_STREAM = 1
"""Keeps the order of the rows independent of any other draws from the same seed."""
_WELL_COVERED = 0.9
_UNITS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week"}


def round_order(problem: Problem, row_count: int, most: int | None = None) -> Ints:
    """The rows in their own order, shuffled (`data.shuffle`), or drawn with replacement (`data.rounds`).

    With `most`, only the first so many.
    """
    random = np.random.default_rng([problem.seed, _ROW_STREAM])
    if problem.data.rounds is not None:
        return random.integers(
            row_count, size=min(problem.data.rounds, most or problem.data.rounds), dtype=np.int64
        )
    order = np.arange(row_count, dtype=np.int64)
    if problem.data.shuffle:
        random.shuffle(order)
    return order[:most]


def length_in_words(per: str) -> str:
    """ "30d" as "30 days", and "1h" as "hour". A name stays as it is."""
    if per.isalpha():
        return per
    count, unit = int(per.rstrip(ascii_lowercase)), _UNITS[per.lstrip(digits)]
    return unit if count == 1 else f"{count:,} {unit}s"


def part_periods(problem: Problem, times: Floats | None) -> list[str]:
    """Notes on calendar limits that get whole allowances for periods of which the table covers little."""
    notes = []
    for name, rule in problem.constraints.items():
        if rule.on_calendar and not rule.rolling and times is not None and len(times) > 1:
            first, last = float(times[0]), float(times.max())
            span = period_of(last, rule).end - period_of(first, rule).start
            covered = (last - first) * len(times) / (len(times) - 1) / span
            if covered < _WELL_COVERED:
                periods = f"{rule.per}s" if rule.per.isalpha() else f"periods of {length_in_words(rule.per)}"
                notes.append(
                    f"The table covers {covered:.0%} of the {periods} that it touches, but {name} has the whole "
                    f"allowance of each. Figures for whole {periods} would differ."
                )
    return notes


def calendar_periods(times: Floats, rule: Constraint) -> tuple[list[int], list[Period]]:
    """The periods that have rows, and the first row of each."""
    clock, row = np.maximum.accumulate(times), 0
    starts, periods = [], []
    while row < len(clock):
        starts.append(row)
        periods.append(period_of(clock[row], rule))
        row = max(row + 1, int(np.searchsorted(clock, periods[-1].end)))
    return starts, periods
