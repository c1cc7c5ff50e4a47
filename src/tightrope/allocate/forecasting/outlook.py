"""Forecasts each number of the row many rounds ahead: its usual value in that phase of the cycle, plus a ridge
regression of what is unusual then on what is unusual now.

    z = asinh(value / scale)        which tames spikes, and allows either sign
    r = z - its mean in this phase
    forecast = scale * (sinh(mean z + weights . x) + lift)

x is the latest r, a mean of the recent ones, and the latest in the phase being forecast. Each lead has its own
weights. The lift makes the forecast a mean, not a median, when nothing is unusual.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.core.quadratic import clamp
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.persistence.parts import require, stored

_FITTED_LEADS = np.r_[1:49, 64, 96, 128, 192, 256, 384, 512]
"""Any other lead takes the weights of the next of these, or of the last."""
_CYCLES_REMEMBERED, _ROUNDS_REMEMBERED = 14, 336
"""A phase's mean remembers whichever is longer."""
_RIDGE = 2.0 / 3.0
_PRIOR_PERSISTENCE = 0.9
_FIT_MEMORY, _BETWEEN_FITS = 20_000, 24
_SUMS = 9
"""The upper triangle of x x', and then x r."""


class Fit:
    age: int
    """The rows seen."""
    length: int
    """The cycle that the model was learned under; 1 for none."""
    learned: int
    """The rows that the model has learned."""


class Column:
    scale: float
    lowest: float
    highest: float


def _check(outlook: "Outlook") -> None:
    fit = outlook.fit[0]
    require(0 <= fit.learned <= fit.age < 2**62 and 1 <= fit.length <= outlook.usual.shape[1], "outlook")


@stored("outlook", check=_check)
class Outlook(NamedTuple):
    fit: Annotated[Records[Fit], Kept()]
    columns: Annotated[Records[Column], Kept("cell")]
    recent: Annotated[Floats, Kept("cell")]
    """A ring of the latest values, from which the model is learned anew when a cycle is found."""
    unusual: Annotated[Floats, Kept("cell")]
    drift: Annotated[Floats, Kept("cell")]
    """Rings of r, and of its recent mean."""
    usual: Annotated[Floats, Kept("cell")]
    lift: Annotated[Floats, Kept("cell")]
    sums: Annotated[Floats, Kept("cell")]
    weights: Annotated[Floats, Kept("cell")]
    leads: Ints


def new_outlook(cells: int, longest_season: int) -> Outlook:
    longest = max(longest_season, 1)
    ring = 1 << (longest + int(_FITTED_LEADS[-1]) - 1).bit_length()
    recent, unusual, drift = np.zeros((3, cells, ring))
    usual, lift = np.zeros((2, cells, longest))
    sums, weights = np.zeros((cells, len(_FITTED_LEADS), _SUMS)), np.zeros((cells, len(_FITTED_LEADS), 3))
    fit, columns = records(Fit, length=1), records(Column, cells)
    return Outlook(fit, columns, recent, unusual, drift, usual, lift, sums, weights, _FITTED_LEADS.copy())


@inlined
def _sinh(z: float) -> float:
    """Several times as fast as the library's, whose last digits near 0 are of no use here."""
    grown = math.exp(z)
    return 0.5 * (grown - 1.0 / grown)


@inlined
def _drift_after(drift: float, unusual: float, length: int) -> float:
    return drift + (unusual - drift) * 2.0 / (max(length, _BETWEEN_FITS) + 1)


@kernel
def _absorb(outlook: Outlook, cell: int, now: int, learned: int) -> None:
    """Learn the value of round `now`, which is in the ring, after `learned` others."""
    length, mask = outlook.fit[0].length, outlook.recent.shape[1] - 1
    unusual, drift, sums = outlook.unusual[cell], outlook.drift[cell], outlook.sums[cell]
    value, phase, cycles = (
        outlook.recent[cell, now & mask] / outlook.columns[cell].scale,
        now % length,
        learned // length,
    )
    z, usual = math.asinh(value), outlook.usual[cell, phase]
    r, lag = z - usual if cycles else 0.0, length
    for at in range(len(outlook.leads)):
        lead = outlook.leads[at]
        if lead > learned - length:
            break
        while lag < lead:
            lag += length
        a, b, c = unusual[(now - lead) & mask], drift[(now - lead) & mask], unusual[(now - lag) & mask]
        for i, product in enumerate((a * a, a * b, a * c, b * b, b * c, c * c, a * r, b * r, c * r)):
            sums[at, i] += product
    unusual[now & mask] = r
    drift[now & mask] = _drift_after(drift[(now - 1) & mask], r, length) if learned else 0.0
    weight = 1.0 / min(cycles + 1, max(_CYCLES_REMEMBERED, _ROUNDS_REMEMBERED // length))
    mean = outlook.lift[cell, phase] + _sinh(usual) if cycles else value
    outlook.usual[cell, phase] = usual = usual + weight * r if cycles else z
    outlook.lift[cell, phase] = mean + weight * (value - mean) - _sinh(usual)


@kernel
def _fit(outlook: Outlook, cell: int, kept: float) -> None:
    """Solve each lead's three equations by Cramer's rule, and let its sums fade to the share `kept`."""
    fit, prior = outlook.fit[0], 1.0
    for at in range(len(outlook.leads)):
        s, weights, prior = outlook.sums[cell, at], outlook.weights[cell, at], prior * _PRIOR_PERSISTENCE
        count, size = min(fit.learned - fit.length - outlook.leads[at], _FIT_MEMORY), s[0] + s[3] + s[5]
        weights[0], weights[1], weights[2] = prior, 0.0, 0.0
        if count > 0 and size > 1e-20:
            ridge = _RIDGE * size / count
            aa, ab, ac, bb, bc, cc = s[0] + ridge, s[1], s[2], s[3] + ridge, s[4], s[5] + ridge
            ar, br, cr = s[6] + ridge * prior, s[7], s[8]
            first, second, third = bb * cc - bc * bc, ac * bc - ab * cc, ab * bc - ac * bb
            share, cross = 1.0 / (aa * first + ab * second + ac * third), ab * ac - aa * bc
            weights[0] = share * (first * ar + second * br + third * cr)
            weights[1] = share * (second * ar + (aa * cc - ac * ac) * br + cross * cr)
            weights[2] = share * (third * ar + cross * br + (aa * bb - ab * ab) * cr)
        for i in range(_SUMS):
            s[i] *= kept


@kernel
def _learn_anew(outlook: Outlook, cell: int, rounds: int) -> None:
    recent, count, logs, sized = outlook.recent[cell], outlook.fit[0].learned, 0.0, 0
    for now in range(rounds - count + 1, rounds + 1):
        size = abs(recent[now & (len(recent) - 1)])
        if size > 0.0:
            logs, sized = logs + math.log(size), sized + 1
    outlook.columns[cell].scale = max(math.exp(logs / sized), 1e-100) if sized else 0.0
    for at in range(len(outlook.leads)):
        for i in range(_SUMS):
            outlook.sums[cell, at, i] = 0.0
    for learned in range(count if sized else 0):
        _absorb(outlook, cell, rounds - count + 1 + learned, learned)


@kernel
def learn(outlook: Outlook, cells: Floats, season: int, rounds: int) -> None:
    """Learn from the row that ended round `rounds`. `season` is the length of the cycle, or 0."""
    fit, ring = outlook.fit[0], outlook.recent.shape[1]
    fit.age += 1
    length = season if 0 < season < fit.age else 1
    # The first few rows give only a rough scale.
    anew = length != fit.length or (fit.age <= 64 and fit.age & (fit.age - 1) == 0)
    fit.length, fit.learned = length, min(fit.age, ring) if anew else fit.learned + 1
    for cell in range(len(cells)):
        column, value = outlook.columns[cell], cells[cell]
        outlook.recent[cell, rounds & (ring - 1)] = value
        column.lowest = min(column.lowest, value) if fit.age > 1 else value
        column.highest = max(column.highest, value) if fit.age > 1 else value
        if anew:
            _learn_anew(outlook, cell, rounds)
        elif column.scale > 0.0 or value != 0.0:
            # A column that has been 0 so far has learned zeros, at any scale.
            column.scale = column.scale if column.scale > 0.0 else max(abs(value), 1e-100)
            _absorb(outlook, cell, rounds, fit.learned - 1)
        if anew or (fit.learned + cell) % _BETWEEN_FITS == 0:
            _fit(outlook, cell, 1.0 - _BETWEEN_FITS / _FIT_MEMORY)


@kernel
def predict(outlook: Outlook, cell: int, value: float, now: int, out: Floats) -> None:
    """Fill `out` with the cell's values after round `now`, which has `value` and has not been learned.

    They stay within the values seen, so that a convex cost stays convex.
    """
    column, length, mask = outlook.columns[cell], outlook.fit[0].length, outlook.recent.shape[1] - 1
    lowest, highest = min(column.lowest, value), max(column.highest, value)
    if column.scale == 0.0 or lowest == highest:
        for h in range(len(out)):
            out[h] = value
        return
    unusual, usual, lift, weights = (
        outlook.unusual[cell],
        outlook.usual[cell],
        outlook.lift[cell],
        outlook.weights[cell],
    )
    phase, at, back = now % length, 0, 0
    latest = math.asinh(value / column.scale) - usual[phase]
    drift = _drift_after(outlook.drift[cell, (now - 1) & mask], latest, length)
    for h in range(len(out)):
        phase, back = phase + 1 if phase + 1 < length else 0, back - 1 if back else length - 1
        at += 1 if outlook.leads[at] <= h and at + 1 < len(outlook.leads) else 0
        same_phase = unusual[(now - back) & mask] if back else latest
        z = usual[phase] + weights[at, 0] * latest + weights[at, 1] * drift + weights[at, 2] * same_phase
        out[h] = clamp(column.scale * (_sinh(z) + lift[phase]), lowest, highest)
