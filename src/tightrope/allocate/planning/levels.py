"""Variables that cost money to start, or that must cover a demand before it is seen. Each is a stack of levels.

A level gains in a round what it would save in penalties and priced usage, less its own cost. Its *evidence* is
the running sum of those gains, clipped between 0 and the start-up cost. It starts when the evidence, with the gains
expected next, is full, and stops when that is empty. This is the rent-or-buy rule, one level at a time. With no
start-up cost it covers the newsvendor's quantile of the demand.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.core.curve import slope_along
from tightrope.allocate.core.quadratic import clamp
from tightrope.allocate.planning.window import Window, demand_at, entries_of, gain_at
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.persistence.parts import require, stored

_LEVELS = 512
_FINEST = 2.0**-40
"""Of a range. A level starts as thin as this, or as one whole unit, and doubles until the levels reach high enough."""
_NO_SHORTFALL = 1e9
"""What a hard limit is worth, in a level's own costs."""
_FAR = 15.0
"""In scales of the logistic distribution that a demand's error is taken to have."""


class Stack:
    variable: int
    account: int
    """The account that it must meet in each round, or -1."""
    entry: int
    is_whole: bool
    origin: float
    """Where its lowest level begins; NaN if that is each round's lower bound."""


class Lead:
    """What one stack's levels gain from in one round."""

    slope: float
    gain: float
    """What a unit adds to the account."""
    short: float
    """How far the account is short with the variable at 0."""
    worth: float
    """Of a unit of the account."""
    scale: float
    """Of the error in `short`."""


def _check(levels: "Levels") -> None:
    require((levels.steps >= 0).all(), "levels")


@stored("levels", check=_check)
class Levels(NamedTuple):
    evidence: Annotated[Floats, Kept("variable")]
    steps: Annotated[Floats, Kept("variable")]
    """The thickness of a variable's levels; 0 before its first round."""
    stacks: Records[Stack]
    leads: Records[Lead]
    is_stacked: Floats


def new_levels(stacks: Records[Stack], variables: int, leads: int) -> Levels:
    is_stacked = np.zeros(variables)
    is_stacked[[stack.variable for stack in stacks]] = 1.0
    evidence = np.zeros((variables, _LEVELS if len(stacks) else 0))
    return Levels(evidence, np.zeros(variables), stacks, records(Lead, leads + 1), is_stacked)


@inlined
def _start_up(current: Round, i: int) -> float:
    return float(current.start_up[i]) if len(current.start_up) else 0.0


@kernel
def _describe(levels: Levels, window: Window, current: Round, stack: Stack, h: int, error: float) -> None:
    """Variables that break even lower serve the account first. A dearer one that is free to start caps the worth."""
    lead, limits, k, own = levels.leads[h], current.functions.limits, stack.account, stack.variable
    lead.slope, lead.gain, lead.short, lead.worth = window.slopes[h, own], 0.0, 0.0, 0.0
    lead.scale = error / math.log(4.0)
    if k < 0 or gain_at(window, limits, h, k, stack.entry) == 0.0:
        return
    lead.gain, lead.short = (
        gain_at(window, limits, h, k, stack.entry),
        demand_at(window, current.ledger, h, k),
    )
    lead.slope += window.prices[h, k] * lead.gain
    break_even, lead.worth = lead.slope / lead.gain, current.ledger.rules[k].penalty
    if lead.worth == 0.0:
        lead.worth = _NO_SHORTFALL * (abs(lead.slope) + _start_up(current, own) + 1e-100) / abs(lead.gain)
    first, last = entries_of(limits, k)
    for entry in range(first, last):
        i, gain = limits.variables[entry], gain_at(window, limits, h, k, entry)
        if entry != stack.entry and gain != 0.0:
            other, lower, upper = (
                window.slopes[h, i] / gain + window.prices[h, k],
                window.lower[h, i],
                window.upper[h, i],
            )
            is_first = (other, entry) < (break_even, stack.entry)
            amount = upper if is_first == (gain > 0.0) else lower
            if window.owners[i] >= 0 or (is_first and levels.is_stacked[i]):
                amount = current.allocation[i]
            elif not (is_first or levels.is_stacked[i]) and upper > lower:
                lead.worth = min(lead.worth, other)
            lead.short -= gain * amount


@inlined
def _expected_shortfall(short: float, scale: float) -> float:
    if abs(short) >= _FAR * scale:
        return max(short, 0.0)
    return scale * math.log1p(math.exp(short / scale))


@kernel
def _gain(
    levels: Levels, window: Window, current: Round, i: int, h: int, bottom: float, step: float
) -> float:
    """Of a unit of the level that begins at `bottom`."""
    lead, middle = levels.leads[h], bottom + step / 2.0
    cost = lead.slope + 2.0 * window.values[h, window.places.quadratic + i] * middle
    cost += slope_along(current.functions.curves, i, middle)
    without, within = lead.short - lead.gain * bottom, lead.short - lead.gain * (bottom + step)
    saved = _expected_shortfall(without, lead.scale) - _expected_shortfall(within, lead.scale)
    return float(lead.worth * saved / step - cost)


@inlined
def _base(stack: Stack, current: Round) -> float:
    return float(current.domain.lower[stack.variable] if math.isnan(stack.origin) else stack.origin)


@kernel
def _step_needed(levels: Levels, window: Window, current: Round, stack: Stack, step: float) -> float:
    """The thickness at which the top level is out of bounds, or is neither on nor wanted in the open round."""
    i, base = stack.variable, _base(stack, current)
    upper = current.domain.upper[i]
    if step == 0.0:
        step = 1.0 if stack.is_whole else max(_FINEST * (upper - base), 1e-100)
    while base + _LEVELS * step < upper:
        bottom = base + (_LEVELS - 1) * step
        if current.previous[i] < bottom and _gain(levels, window, current, i, 0, bottom, step) <= 0.0:
            break
        step *= 2.0
    return step


@kernel
def choose_level(
    levels: Levels, window: Window, current: Round, stack: Stack, leads: int, error: float
) -> float:
    """The variable's amount, given so many leads that can be relied on."""
    for h in range(leads + 1):
        _describe(levels, window, current, stack, h, error if h == 0 else 0.0)
    i, base = stack.variable, _base(stack, current)
    step = _step_needed(levels, window, current, stack, levels.steps[i])
    full, merged = _start_up(current, i), step / levels.steps[i] if levels.steps[i] else math.inf
    # Higher levels never have more evidence or gain, so those that should be on can be found by bisection.
    on, off = 0, _LEVELS
    while on < off:
        level = (on + off) // 2
        bottom = base + level * step
        gain = (
            _gain(levels, window, current, i, 0, bottom, step)
            if bottom < current.domain.upper[i]
            else -math.inf
        )
        evidence = gain + (levels.evidence[i, int(level * merged)] if level * merged < _LEVELS else 0.0)
        for h in range(1, leads + 1):
            if not 0.0 < evidence < full:
                break
            evidence += _gain(levels, window, current, i, h, bottom, step)
        if current.previous[i] > bottom + step / 2.0:
            is_on = gain >= 0.0 or evidence > 0.0
        else:
            is_on = gain > 0.0 and evidence >= full
        on, off = (level + 1, off) if is_on else (on, level)
    return clamp(base + on * step, current.domain.lower[i], current.domain.upper[i])


@kernel
def learn_levels(levels: Levels, window: Window, current: Round, stack: Stack) -> None:
    """Add the gains of the round that has been played, which is the window's lead 0."""
    _describe(levels, window, current, stack, 0, 0.0)
    i, base = stack.variable, _base(stack, current)
    evidence, full = levels.evidence[i], _start_up(current, i)
    step = _step_needed(levels, window, current, stack, levels.steps[i])
    merged = step / levels.steps[i] if levels.steps[i] else math.inf
    for level in range(_LEVELS if merged > 1.0 else 0):
        evidence[level] = evidence[int(level * merged)] if level * merged < _LEVELS else 0.0
    levels.steps[i] = step
    for level in range(_LEVELS):
        was = evidence[level]
        evidence[level] = clamp(
            was + _gain(levels, window, current, i, 0, base + level * step, step), 0.0, full
        )
        if was == 0.0 and evidence[level] == 0.0:
            break
