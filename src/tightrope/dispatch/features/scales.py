"""Numbers in any units, with empty cells and wild values, made fit for a regression.

A number is ignored until a few values have been seen, whose median becomes its origin. After that it
is clipped to a wide band around its mean. The regression keeps sums of these raw values, so that it can
standardise its whole history afresh whenever the means and deviations move.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept
from tightrope.numerics.symmetric import vectors
from tightrope.persistence.parts import require, stored

FIRST_VALUES = 16
_BAND = 6.0
"""In deviations, not counting the values at the origin, so that a rare flag is not taken for a wild value."""
_UNBOUNDED = 1e101


def _check(scales: "Scales") -> None:
    require(np.isin(scales.first_count, range(FIRST_VALUES + 1)).all(), "scales")


@stored("scales", check=_check)
class Scales(NamedTuple):
    first_values: Annotated[Floats, Kept()]
    """In rising order."""
    first_count: Annotated[Floats, Kept()]
    origin: Annotated[Floats, Kept()]
    unit: Annotated[Floats, Kept()]
    """One over the robust spread of the first values, or 0 if they had none."""
    low: Annotated[Floats, Kept()]
    high: Annotated[Floats, Kept()]
    weight: Annotated[Floats, Kept()]
    departures: Annotated[Floats, Kept()]
    """The weight of the values other than the origin."""
    sums: Annotated[Floats, Kept()]
    squares: Annotated[Floats, Kept()]
    centre: Annotated[Floats, Kept()]
    scale: Annotated[Floats, Kept()]
    """A standard value is `(raw - centre) * scale`."""


def new_scales(numbers: int, size: int) -> Scales:
    """For `numbers` positions, the first of which is the intercept. Positions up to `size` stay as they are."""
    centre, scale = vectors(2, size)
    scale[0] = scale[numbers:] = 1.0
    first_count, *rest = np.zeros((9, numbers))
    first_count[0] = FIRST_VALUES
    return Scales(np.zeros((numbers, FIRST_VALUES)), first_count, *rest, centre, scale)  # type: ignore[call-arg]


@inlined
def raw_value(scales: Scales, i: int, value: float) -> float:
    """An empty cell is the mean."""
    clipped = min(max(value - scales.origin[i], scales.low[i]), scales.high[i])
    return float(scales.centre[i] if math.isnan(value) else clipped)


@inlined
def is_ready(scales: Scales, i: int) -> bool:
    return bool(scales.first_count[i] == FIRST_VALUES)


@inlined
def _count(scales: Scales, i: int, raw: float) -> None:
    scales.weight[i] += 1.0
    scales.departures[i] += raw != 0.0
    scales.sums[i] += raw
    scales.squares[i] += raw * raw


@inlined
def _bound_by(scales: Scales, i: int, change: float) -> None:
    """A column that has hardly varied takes its band from its smallest change."""
    centre = scales.centre[i]
    if change > 1e-6 * abs(centre) and centre + _BAND * change < scales.high[i]:
        scales.low[i], scales.high[i] = centre - _BAND * change, centre + _BAND * change


@inlined
def observe(scales: Scales, i: int, value: float) -> None:
    if not math.isnan(value):
        if is_ready(scales, i):
            raw = raw_value(scales, i, value)
            _count(scales, i, raw)
            if scales.high[i] > _UNBOUNDED / 2.0:
                _bound_by(scales, i, abs(raw - scales.centre[i]))
        else:
            _keep_first_value(scales, i, value)


@kernel
def _keep_first_value(scales: Scales, i: int, value: float) -> None:
    values, place = scales.first_values[i], int(scales.first_count[i])
    while place > 0 and values[place - 1] > value:
        values[place] = values[place - 1]
        place -= 1
    values[place] = value
    scales.first_count[i] += 1.0
    if is_ready(scales, i):
        # The third value from each end is about one deviation from the middle, whatever lies beyond it.
        spread = (values[FIRST_VALUES - 3] - values[2]) / 2.0
        scales.origin[i] = (values[FIRST_VALUES // 2 - 1] + values[FIRST_VALUES // 2]) / 2.0
        scales.unit[i] = 1.0 / spread if spread > 1e-300 else 0.0
        scales.high[i] = _BAND * spread if spread > 0.0 else _UNBOUNDED
        scales.low[i] = -scales.high[i]
        for first in range(0 if spread > 0.0 else FIRST_VALUES):
            _bound_by(scales, i, abs(values[first] - scales.origin[i]))
        for first in range(FIRST_VALUES):
            _count(scales, i, raw_value(scales, i, values[first]))


@kernel
def refresh(scales: Scales, kept_share: float) -> None:
    """Move the centres, scales and bands to the latest sums, of which `kept_share` is remembered."""
    for i in range(1, len(scales.origin)):
        if scales.weight[i] > 0.0:
            centre = scales.sums[i] / scales.weight[i]
            variance = scales.squares[i] / scales.weight[i] - centre * centre
            varies = variance > 1e-12 * centre * centre and variance > 1e-290
            scales.centre[i], scales.scale[i] = centre, 1.0 / math.sqrt(variance) if varies else 0.0
            rarity = scales.weight[i] / max(scales.departures[i], 1e-12 * scales.weight[i])
            band = _BAND * math.sqrt(variance * rarity) if varies else _UNBOUNDED
            scales.low[i], scales.high[i] = centre - band, centre + band
            if scales.weight[i] > FIRST_VALUES:
                scales.weight[i] *= kept_share
                scales.departures[i] *= kept_share
                scales.sums[i] *= kept_share
                scales.squares[i] *= kept_share
