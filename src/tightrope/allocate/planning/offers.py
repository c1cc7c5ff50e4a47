"""With linear costs, what a round can add to a stock is a list of *offers*, each with a size and a break-even price.

A variable makes one offer. If it also counts in an account that must be met in each round, it makes one for each
variable that it can displace there. So a home's battery offers to replace the grid only as far as there is load.
"""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.functions import AffineLimits, account_of_entries
from tightrope.allocate.core.quadratic import clamp
from tightrope.allocate.planning.window import Window, demand_at, entries_of, gain_at
from tightrope.allocate.step.model import Model
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints
from tightrope.ledger.accounts import Ledger

_MOST_DISPLACED = 16
"""An account with more variables than this counts only through its price."""
_OUT_OF_REACH = 1e6
"""The price of what would break such an account, in the sizes of the other prices."""


class Offers(NamedTuple):
    break_evens: Floats
    sizes: Floats
    """By lead and offer."""
    starts: Ints
    """By entry of the limits, its first offer."""
    linked_entries: Ints
    linked_accounts: Ints
    """By entry: where its variable is in an account that must be met in each round; or -1."""


def new_offers(model: Model, window: Window, planned: Ints) -> Offers:
    limits = model.functions.limits
    accounts, variables = account_of_entries(limits), limits.variables.astype(np.int64)
    free = np.bincount(accounts, window.owners[variables] < 0, model.account_count).astype(np.int64)
    by_variable = np.full(model.variable_count, -1)
    tight = np.flatnonzero(np.isin(accounts, window.tight) & (free[accounts] <= _MOST_DISPLACED))[::-1]
    by_variable[variables[tight]] = tight
    is_planned = np.isin(accounts, planned)
    links = np.where(is_planned, by_variable[variables], -1)
    starts = np.r_[0, np.cumsum(np.where(links >= 0, free[accounts[links]] + 2, is_planned))]
    break_evens, sizes = np.zeros((2, len(window.values), starts[-1]))
    return Offers(break_evens, sizes, starts, links, accounts[links])


@kernel
def lay_out(
    offers: Offers,
    window: Window,
    ledger: Ledger,
    limits: AffineLimits,
    s: int,
    k: int,
    h: int,
    given: Floats,
) -> float:
    """Work out the offers of stock s, which is account k, in one lead. Returns its flow if none is taken.

    `given` has the amounts of the variables that earlier stocks decide.
    """
    least = -demand_at(window, ledger, h, k)
    first, last = entries_of(limits, k)
    for entry in range(first, last):
        i, gain, offer = limits.variables[entry], gain_at(window, limits, h, k, entry), offers.starts[entry]
        if window.owners[i] != s:
            least += gain * given[i]
            continue
        least += min(gain * window.lower[h, i], gain * window.upper[h, i])
        offers.sizes[h, offer] = abs(gain) * (window.upper[h, i] - window.lower[h, i])
        offers.break_evens[h, offer] = window.slopes[h, i] / gain if gain != 0.0 else 0.0
        if offers.linked_entries[entry] >= 0:
            _split(offers, window, ledger, limits, h, entry, gain, given)
        for offer in range(offers.starts[entry], offers.starts[entry + 1]):
            offers.break_evens[h, offer] += window.prices[h, k]
    return least


@inlined
def _offer_to(window: Window, limits: AffineLimits, h: int, k: int, entry: int) -> tuple[float, float]:
    """The break-even and size of what a variable that is in no stock can add to account k."""
    i, gain = limits.variables[entry], gain_at(window, limits, h, k, entry)
    price = max(window.slopes[h, i] / gain + window.prices[h, k], 0.0) if gain != 0.0 else 0.0
    return price, abs(gain) * (window.upper[h, i] - window.lower[h, i])


@kernel
def _split(
    offers: Offers,
    window: Window,
    ledger: Ledger,
    limits: AffineLimits,
    h: int,
    entry: int,
    gain: float,
    allocation: Floats,
) -> None:
    """Along the merit order of the linked account. In the open round, the stocks planned so far have taken theirs."""
    k, link, own = offers.linked_accounts[entry], offers.linked_entries[entry], limits.variables[entry]
    share, need, dearest = gain_at(window, limits, h, k, link), demand_at(window, ledger, h, k), 0.0
    slope, offer = window.slopes[h, own] + window.prices[h, k] * share, offers.starts[entry]
    if share == 0.0 or gain == 0.0:
        for spare in range(offer + 1, offers.starts[entry + 1]):
            offers.sizes[h, spare] = offers.break_evens[h, spare] = 0.0
        return
    first, last = entries_of(limits, k)
    for other in range(first, last):
        i, adds = limits.variables[other], gain_at(window, limits, h, k, other)
        if window.owners[i] < 0:
            need -= min(adds * window.lower[h, i], adds * window.upper[h, i])
            dearest = max(dearest, _offer_to(window, limits, h, k, other)[0])
        elif other != link:
            is_planned = h == 0 and window.owners[i] < window.owners[own]
            need -= adds * (
                allocation[i] if is_planned else clamp(0.0, window.lower[h, i], window.upper[h, i])
            )
    ends = need - share * window.lower[h, own], need - share * window.upper[h, own]
    least, most, supply = min(ends), max(ends), 0.0
    # The first offer is where nothing is needed, and the last where more is needed than can be had.
    for other in range(first - 1, last + 1):
        price, start, end = 0.0, -math.inf, 0.0
        if other == last:
            price, start, end = ledger.rules[k].penalty, supply, math.inf
            price = price if price > 0.0 else _OUT_OF_REACH * (dearest + abs(slope / share)) + 1e-100
        elif other >= first:
            if window.owners[limits.variables[other]] >= 0:
                continue
            price, size = _offer_to(window, limits, h, k, other)
            start, supply = 0.0, supply + size
            for rival in range(first, last):
                its_price, its_size = _offer_to(window, limits, h, k, rival)
                if window.owners[limits.variables[rival]] < 0 and (its_price, rival) < (price, other):
                    start += its_size
            end = start + size
        offers.sizes[h, offer] = max(min(end, most) - max(start, least), 0.0) * abs(gain / share)
        offers.break_evens[h, offer] = (slope - share * price) / gain
        offer += 1
