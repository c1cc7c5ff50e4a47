"""Forecasts each number of the next row, by a small regression on its own past.

The regressors are its last two values, a short average and, once a season has been seen, its usual values
in this phase and in the one before. So noise is forecast by its mean, and a drift by its latest value.

Where every number wanders, the regressions add only the errors of their fits, and pull apart numbers that move
together. So the forecast goes only that share of the way from the latest row to theirs which has lately paid.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.forecasting.season import Season, cycles_seen, phase
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.numerics.symmetric import (
    add_outer,
    add_scaled,
    clear,
    clear_row_and_column,
    dot,
    invert,
    matrices,
    multiply,
    row_start,
    set_scaled,
    vectors,
)
from tightrope.persistence.parts import require, stored

_REGRESSORS, _FIRST_SEASONAL = 5, 3
_OUTLIER = 5.0
"""In deviations."""
_WILD = 1e4
_MEAN_MEMORY, _SEASONS_REMEMBERED, _SHORT_MEMORY = 1000, 8, 10
_LONGEST_BETWEEN_FITS = 64
_TRUST_MEMORY, _UNTRUSTED_ROUNDS = 200, 2 * _REGRESSORS
_PRIOR_ROUNDS, _PRIOR_PERSISTENCE = 2.0, 0.5


class Series:
    average: float
    variance: float
    lowest: float
    highest: float
    latest: float
    previous: float
    short_average: float
    usual_before: float
    """What was usual, until it came, in the phase of the latest value."""
    lead: float
    """How far from the latest value the regression puts the next."""


class Trust:
    """Fading sums over all numbers, each in its own variance, that regress the moves on the leads."""

    agreement: float
    leads: float


def _check(forecast: "Forecast") -> None:
    require(0 <= forecast.age[0] < 2**62, "forecast")


@stored("forecast", check=_check)
class Forecast(NamedTuple):
    age: Annotated[Ints, Kept()]
    """One number: the rows learned from. They are fewer than the rounds if a slip has been taken back."""
    trust: Annotated[Records[Trust], Kept()]
    series: Annotated[Records[Series], Kept("cell")]
    regressors: Annotated[Floats, Kept("cell")]
    gram: Annotated[Floats, Kept("cell")]
    moments: Annotated[Floats, Kept("cell")]
    weights: Annotated[Floats, Kept("cell")]
    usual: Annotated[Floats, Kept("phase", "cell")]
    """A round reads one phase of every cell, so those lie together."""
    next_row: Annotated[Floats, Kept("cell")]
    matrix: Floats
    scratch: Floats


def new_forecast(cells: int, longest_season: int) -> Forecast:
    regressors, moments, weights = vectors(3, cells, _REGRESSORS)
    weights[:, 0] = _PRIOR_PERSISTENCE
    return Forecast(
        age=np.zeros(1, np.int64),
        trust=records(Trust),
        series=records(Series, cells),
        regressors=regressors,
        gram=matrices(cells, _REGRESSORS),
        moments=moments,
        weights=weights,
        usual=np.zeros((longest_season, cells)),
        next_row=np.zeros(cells),
        matrix=matrices(_REGRESSORS),
        scratch=vectors(3, _REGRESSORS),
    )


@kernel
def _fit(forecast: Forecast, cell: int) -> None:
    matrix, target, variance = forecast.matrix, forecast.scratch[2], forecast.series[cell].variance
    set_scaled(matrix, 1.0 / variance, forecast.gram[cell], len(matrix))
    set_scaled(target, 1.0 / variance, forecast.moments[cell], _REGRESSORS)
    for i in range(_REGRESSORS):
        matrix[row_start(i) + i] += _PRIOR_ROUNDS
    target[0] += _PRIOR_ROUNDS * _PRIOR_PERSISTENCE
    invert(matrix, _REGRESSORS, forecast.scratch)
    multiply(matrix, target, forecast.weights[cell], _REGRESSORS)


@kernel
def forget_season(forecast: Forecast) -> None:
    for cell in range(len(forecast.series)):
        for i in range(_FIRST_SEASONAL, _REGRESSORS):
            clear_row_and_column(forecast.gram[cell], i, _REGRESSORS)
            forecast.moments[cell, i] = forecast.regressors[cell, i] = 0.0
        if forecast.series[cell].variance > 1e-290:
            _fit(forecast, cell)


@kernel
def _forget_first(forecast: Forecast, cell: int, value: float) -> None:
    """Nothing could tame the first value, and the next two have shown it to be wild."""
    series = forecast.series[cell]
    series.average = series.short_average = series.previous = series.latest
    series.variance = series.lead = 0.0
    series.lowest, series.highest = min(series.latest, value), max(series.latest, value)
    clear(forecast.regressors[cell], _REGRESSORS)


@inlined
def _wild_size(series: Series) -> float:
    largest = max(abs(series.lowest), abs(series.highest))
    return _WILD * largest if largest > 0.0 else math.inf


@inlined
def is_wild(forecast: Forecast, cells: Floats) -> bool:
    """Is a number far beyond all that its column has had? If that lasts, it soon is not."""
    wild = False
    for cell in range(len(cells)):
        wild |= abs(cells[cell]) > _wild_size(forecast.series[cell])
    return wild


@inlined
def _tamed(series: Series, value: float, count: int) -> float:
    """The value that the regression learns from. A lasting jump gets through within a few rounds."""
    reach = _OUTLIER * math.sqrt(series.variance) + (0.0 if count > 8 else 10.0 * abs(series.average))
    if count == 1 or series.variance == 0.0:
        reach = 10.0 * abs(series.average) if series.average != 0.0 else math.inf
    return min(max(value, series.average - reach), series.average + reach)


@kernel
def learn(forecast: Forecast, season: Season, cells: Floats, rounds: int) -> bool:
    """Learn from the row that ended round `rounds`, and leave it tamed in `cells`.

    Returns whether it has shown the first row to be wild.
    """
    forecast.age[0] += 1
    count, began_wild = forecast.age[0], False
    seasons = cycles_seen(season, rounds - 1)
    now = phase(season, rounds - 1) if season.cycle[0].length else -1
    between_fits = min(1 + count // 10, _LONGEST_BETWEEN_FITS)
    trust, kept = forecast.trust[0], 1.0 - max(2.0 / (count + 1.0), 1.0 / _TRUST_MEMORY)
    trust.agreement, trust.leads = kept * trust.agreement, kept * trust.leads
    # Divisions would take most of the loop's time.
    for_variance, for_mean = 1.0 / min(max(count - 1, 1), _MEAN_MEMORY // 2), 1.0 / min(count, _MEAN_MEMORY)
    for_usual, next_fit = 1.0 / min(seasons + 1, _SEASONS_REMEMBERED), -count % between_fits
    for cell in range(len(cells)):
        series = forecast.series[cell]
        if abs(cells[cell]) > _wild_size(series):
            cells[cell] = math.copysign(_wild_size(series) / math.sqrt(_WILD), cells[cell])
        series.lowest = min(series.lowest, cells[cell]) if count > 1 else cells[cell]
        series.highest = max(series.highest, cells[cell]) if count > 1 else cells[cell]
        if count == 3 and abs(series.previous) > 100.0 * max(abs(series.latest), abs(cells[cell])) > 0.0:
            began_wild |= abs(series.previous) > _WILD * max(abs(series.latest), abs(cells[cell]))
            _forget_first(forecast, cell, cells[cell])
        cells[cell] = value = _tamed(series, cells[cell], count)
        if count == 1:
            series.average = series.latest = series.short_average = value
        change = value - series.average
        series.variance += (change * change - series.variance) * for_variance
        if series.variance > 1e-290:
            weighed = series.lead / series.variance
            trust.agreement += weighed * (value - series.latest)
            trust.leads += weighed * series.lead
        add_outer(forecast.gram[cell], 1.0, forecast.regressors[cell], _REGRESSORS)
        add_scaled(forecast.moments[cell], change, forecast.regressors[cell], _REGRESSORS)
        if cell == next_fit:
            next_fit += between_fits
            if series.variance > 1e-290:
                _fit(forecast, cell)
        series.average += change * for_mean
        series.previous, series.latest = series.latest, value
        series.short_average += (value - series.short_average) * (1.0 / _SHORT_MEMORY)
        if now >= 0:
            series.usual_before = forecast.usual[now, cell] if seasons else value
            forecast.usual[now, cell] = series.usual_before + (value - series.usual_before) * for_usual
    return began_wild


@inlined
def mean_with(forecast: Forecast, cells: Floats, out: Floats) -> None:
    """The mean row, with one more that has not been learned yet."""
    weight = 1.0 / min(forecast.age[0] + 1, _MEAN_MEMORY)
    for cell in range(len(cells)):
        average = forecast.series[cell].average
        out[cell] = average + weight * (cells[cell] - average)


@inlined
def _trusted_share(trust: Trust) -> float:
    agreement = max(trust.agreement, 0.0)
    return agreement / trust.leads if trust.leads > agreement else 1.0


@kernel
def predict(forecast: Forecast, season: Season, rounds: int) -> None:
    """Fill `next_row`. It stays within the values seen, so that a convex cost stays convex."""
    coming = phase(season, rounds) if cycles_seen(season, rounds) else -1
    share = _trusted_share(forecast.trust[0]) if forecast.age[0] > _UNTRUSTED_ROUNDS else 0.0
    for cell in range(len(forecast.series)):
        series, regressors = forecast.series[cell], forecast.regressors[cell]
        regressors[0], regressors[1] = series.latest - series.average, series.previous - series.average
        regressors[2] = series.short_average - series.average
        if coming >= 0:
            regressors[3] = forecast.usual[coming, cell] - series.average
            regressors[4] = series.usual_before - series.average
    # A second loop, since a processor stalls on reading as one vector what it has just written singly.
    for cell in range(len(forecast.series)):
        series = forecast.series[cell]
        value = series.average + dot(forecast.regressors[cell], forecast.weights[cell], _REGRESSORS)
        series.lead = min(max(value, series.lowest), series.highest) - series.latest
        forecast.next_row[cell] = min(max(series.latest + share * series.lead, series.lowest), series.highest)
