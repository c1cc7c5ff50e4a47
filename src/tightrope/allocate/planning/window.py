"""The open round and those after it, as `auto` expects them: each one's numbers, bounds and prices.

A *lead* counts rounds from the open one, which is lead 0. A variable *breaks even* for an account at the price
at which what it adds to the balance is worth its cost.
"""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.bounds import narrowed
from tightrope.allocate.core.functions import AffineLimits
from tightrope.allocate.core.quadratic import clamp
from tightrope.allocate.forecasting.outlook import Outlook, predict
from tightrope.allocate.step.model import Model, Places
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Flags, Floats, Ints
from tightrope.ledger.accounts import Ledger
from tightrope.numerics.symmetric import copy


class Window(NamedTuple):
    values: Floats
    """By lead, the functions' bound values."""
    lower: Floats
    upper: Floats
    prices: Floats
    """By lead and account; 0 for a planned stock, whose price is what is sought, unless it follows another."""
    slopes: Floats
    """By lead and variable: the linear cost, plus the usage at those prices."""
    rows: Floats
    """By cell, its values after the open round."""
    places: Places
    is_priced: Flags
    """By account: has it a price that is set beforehand?"""
    tight: Ints
    """The accounts that must be met in each round, and share a variable with a planned stock."""
    owners: Ints
    """By variable, the planned stock that decides it, or -1."""


def new_window(model: Model, leads: int, is_priced: Flags, tight: Ints, owners: Ints) -> Window:
    def by_lead(numbers: Floats) -> Floats:
        return np.tile(numbers, (leads + 1, 1))

    values, domain = model.functions.bound.values[0], model.domain
    numbers = (
        values,
        domain.lower,
        domain.upper,
        np.zeros(model.account_count),
        np.zeros(model.variable_count),
    )
    rows = np.zeros((model.row.width, leads))
    return Window(*map(by_lead, numbers), rows, model.places, is_priced, tight, owners)  # type: ignore[call-arg,arg-type]


@inlined
def gain_at(window: Window, limits: AffineLimits, h: int, k: int, entry: int) -> float:
    """What a unit of an entry's variable adds to its account's balance."""
    return float(-limits.signs[k] * window.values[h, window.places.usage + entry])


@inlined
def demand_at(window: Window, ledger: Ledger, h: int, k: int) -> float:
    """What a round's allowance takes from a balance."""
    rule = ledger.rules[k]
    return float(-rule.sign * window.values[h, window.places.allowances + k]) if rule.per_round else 0.0


@inlined
def entries_of(limits: AffineLimits, k: int) -> tuple[int, int]:
    return int(np.int64(limits.starts[k])), int(np.int64(limits.starts[k + 1]))


@kernel
def expect(window: Window, outlook: Outlook, current: Round, cells: Floats, leads: int, skipped: int) -> None:
    """Fill the leads from 1 on. `cells` is the open round's row, which takes up `skipped` of the values ahead."""
    ahead, sources, bounds = current.ahead, current.functions.bound.sources, current.bounds
    for cell in range(len(cells)):
        row = window.rows[cell, :leads]
        predict(outlook, cell, cells[cell], current.ledger.clock[0].rounds + 1, row)
        for h in range(min(ahead.counts[cell] - skipped, leads)):
            given = ahead.values[cell, h + skipped]
            row[h] = row[h] if math.isnan(given) else given
    for source in range(len(sources)):
        for h in range(leads):
            window.values[h + 1, sources[source, 1]] = window.rows[sources[source, 2], h]
    for at in range(len(bounds.variables)):
        i = bounds.variables[at]
        for h in range(1, leads + 1):
            lower, upper = (
                window.values[h, window.places.lower + at],
                window.values[h, window.places.upper + at],
            )
            window.lower[h, i], window.upper[h, i] = narrowed(lower, upper, bounds.whole[at])


@inlined
def take_open_round(window: Window, current: Round) -> None:
    copy(window.values[0], current.functions.bound.values[0])
    copy(window.lower[0], current.domain.lower)
    copy(window.upper[0], current.domain.upper)


@inlined
def _charge(window: Window, limits: AffineLimits, h: int, k: int, price: float) -> None:
    window.prices[h, k] += price
    first, last = entries_of(limits, k)
    for entry in range(first, last):
        window.slopes[h, limits.variables[entry]] -= price * gain_at(window, limits, h, k, entry)


@kernel
def set_prices(window: Window, current: Round, prices: Floats, first: int, last: int) -> None:
    """For the leads from `first` to `last`."""
    limits = current.functions.limits
    for h in range(first, last + 1):
        for i in range(window.slopes.shape[1]):
            window.slopes[h, i] = window.values[h, i]
    for k in range(len(prices)):
        for h in range(first, last + 1):
            window.prices[h, k] = 0.0
            if window.is_priced[k] and prices[k] != 0.0:
                _charge(window, limits, h, k, prices[k])


@kernel
def clear_tight_accounts(window: Window, current: Round, leads: int) -> None:
    """Price each by its marginal variable in each round, with the stocks at rest: a home's load, by the grid.

    They must not have a price yet.
    """
    limits = current.functions.limits
    for k in window.tight:
        first, last = entries_of(limits, k)
        for h in range(leads + 1):
            price, dearest = math.inf, 0.0
            for entry in range(first - 1, last):
                trial = 0.0
                if entry >= first and window.owners[limits.variables[entry]] < 0:
                    trial = window.slopes[h, limits.variables[entry]] / gain_at(window, limits, h, k, entry)
                if 0.0 <= trial < price:
                    dearest = max(dearest, trial)
                    price = trial if _balance_at(window, current, h, k, trial) >= 0.0 else price
            penalty = current.ledger.rules[k].penalty
            _charge(window, limits, h, k, min(price, penalty if penalty > 0.0 else dearest))


@kernel
def _balance_at(window: Window, current: Round, h: int, k: int, price: float) -> float:
    limits, balance = current.functions.limits, -demand_at(window, current.ledger, h, k)
    first, last = entries_of(limits, k)
    for entry in range(first, last):
        i, gain = limits.variables[entry], gain_at(window, limits, h, k, entry)
        amount = clamp(0.0, window.lower[h, i], window.upper[h, i])
        if window.owners[i] < 0:
            is_raised = window.slopes[h, i] / gain <= price
            amount = window.upper[h, i] if is_raised == (gain > 0.0) else window.lower[h, i]
        balance += gain * amount
    return balance
