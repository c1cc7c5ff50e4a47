"""The length of the cycle in the rows: as stated, or found in the autocorrelation of a few of their numbers."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined, kernel, vectorised
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.persistence.parts import require, stored

_WATCHED = 8
_LONGEST_FOUND = 512
_MOST_REMEMBERED = 2**21
"""Numbers. With very many columns, only shorter cycles are looked for."""
_CYCLES_NEEDED = 3
_FIRST_LOOK, _LONGEST_BETWEEN_LOOKS = 32, 4096


class Cycle:
    length: int
    """0 if there is none."""
    since: int
    """The round from which it has been followed."""
    next_look: int


def _check(season: "Season") -> None:
    cycle = season.cycle[0]
    require(0 <= cycle.length <= season.longest and cycle.since >= 0 and cycle.next_look >= 0, "season")


@stored("season", check=_check)
class Season(NamedTuple):
    cycle: Annotated[Records[Cycle], Kept()]
    recent: Annotated[Floats, Kept("watched", "round")]
    """A ring of each watched cell's latest values."""
    watched: Ints
    series: Floats
    correlation: Floats
    longest: int


def new_season(stated: int | None, cells: int, accounts: int) -> Season:
    found = min(_LONGEST_FOUND, _MOST_REMEMBERED // (cells + accounts + 1)) if stated is None and cells else 0
    watched = np.linspace(0, cells - 1, min(cells, _WATCHED) if found else 0).astype(np.int64)
    return Season(
        cycle=records(Cycle, length=stated or 0, next_look=_FIRST_LOOK),
        recent=np.zeros((len(watched), _CYCLES_NEEDED * found)),
        watched=watched,
        series=np.zeros(_CYCLES_NEEDED * found),
        correlation=np.zeros(found + 2),
        longest=stated or found,
    )


@inlined
def phase(season: Season, rounds: int) -> int:
    """Of the round that follows `rounds` rounds."""
    return (rounds - season.cycle[0].since) % season.cycle[0].length


@inlined
def cycles_seen(season: Season, rounds: int) -> int:
    cycle = season.cycle[0]
    return (rounds - cycle.since) // cycle.length if cycle.length else 0


@vectorised
def _mean_product(early: Floats, late: Floats) -> float:
    total = 0.0
    for i in range(len(late)):
        total += early[i] * late[i]
    return total / len(late)


@kernel
def _correlate(season: Season, rounds: int, count: int, lags: int) -> None:
    series, correlation, varying = season.series[:count], season.correlation, 0
    for lag in range(lags):
        correlation[lag] = 0.0
    for ring in season.recent:
        mean = 0.0
        for i in range(count):
            series[i] = ring[(rounds - count + i) % len(ring)] - ring[0]
            mean += series[i] / count
        for i in range(count):
            series[i] -= mean
        variance = _mean_product(series, series)
        if variance > 0.0:
            varying += 1
            for lag in range(lags):
                correlation[lag] += (
                    _mean_product(series, series[lag:]) / variance - correlation[lag]
                ) / varying


@kernel
def watch(season: Season, cells: Floats, rounds: int) -> bool:
    """Note the row that ended round `rounds`. Returns whether the season has changed."""
    cycle, correlation = season.cycle[0], season.correlation
    for i in range(len(season.watched)):
        season.recent[i, (rounds - 1) % season.recent.shape[1]] = cells[season.watched[i]]
    if len(season.watched) == 0 or rounds < cycle.next_look:
        return False
    cycle.next_look = rounds + min(rounds // 3, _LONGEST_BETWEEN_LOOKS)
    count = min(rounds, season.recent.shape[1])
    longest = count // _CYCLES_NEEDED
    _correlate(season, rounds, count, longest + 2)
    # A cycle is a peak that stands clear of the trough before it. A multiple of it must do clearly better.
    trough, best, dip, to_beat = 1.0, 0, 1.0, 0.15 + 2.5 / math.sqrt(count)
    for lag in range(2, longest + 1):
        trough, dip = min(trough, correlation[lag - 1]), min(dip, correlation[lag - 1])
        is_peak = correlation[lag - 1] < correlation[lag] >= correlation[lag + 1]
        lead = 0.1 if correlation[best] - dip > to_beat else 0.0
        if (
            is_peak
            and correlation[lag] - trough > to_beat
            and (best == 0 or correlation[lag] > correlation[best] + lead)
        ):
            best, dip = lag, correlation[lag]
    # Changing costs all that was learned of the old cycle.
    if best == 0 or (0 < cycle.length <= longest and correlation[best] < correlation[cycle.length] + 0.01):
        return False
    cycle.length, cycle.since = best, rounds
    return True
