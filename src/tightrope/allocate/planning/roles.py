"""Which accounts `auto` plans as stocks, which it only prices, and which variables it stacks in levels."""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.core.functions import account_of_entries
from tightrope.allocate.planning.levels import Stack
from tightrope.allocate.planning.stocks import Stock
from tightrope.allocate.step.kinds import is_direct, is_tight, mirrors, stocks_of
from tightrope.allocate.step.model import Model
from tightrope.jit.state import Flags, Ints, Records, records
from tightrope.problem.allocate import cost_of, per_variable
from tightrope.problem.derived import accounts_of


class Roles(NamedTuple):
    stocks: Records[Stock]
    stacks: Records[Stack]
    owners: Ints
    is_priced: Flags
    follows: Flags
    tight: Ints
    needs_prices: bool
    """Is there any account whose price must be learned?"""


def roles_of(model: Model, is_trimmed: bool) -> Roles:
    """Each variable is decided by one stock. A stock that is left none is only priced.

    With linear costs, a stock per round may share variables with one that is planned before it, as a tank does with
    the one that it feeds. It then follows: it takes those variables as given, and charges them its price.
    """
    problem, limits = model.problem, model.functions.limits
    rules, paired = [account.constraint for account in accounts_of(problem)], mirrors(problem)
    accounts, variables = account_of_entries(limits), limits.variables.astype(np.int64)
    owners, planned = np.full(model.variable_count, -1), list[int]()
    is_linear = model.plain and not model.functions.cost.quadratic.any() and not _reads_quadratic(model)
    hard_floors = np.array([rule.hard and rule.sign < 0 and rule.per == "round" for rule in rules], bool)
    forced, follows = variables[hard_floors[accounts]], np.zeros(len(rules), bool)
    counts = np.bincount(accounts, minlength=len(rules))
    for k in sorted(
        stocks_of(problem), key=lambda k: (rules[k].per != "round", not is_direct(rules[k]), counts[k])
    ):
        tied, per_round = (
            np.isin(model.blocks, model.blocks[variables[accounts == k]]),
            rules[k].per == "round",
        )
        # A budget must keep something back for what a hard floor may force, which its price rule does.
        is_forced = not per_round and rules[k].sign > 0 and tied[forced].any()
        free, may_follow = tied & (owners < 0), is_linear and per_round and k not in paired
        if free.any() and not is_forced and (may_follow or (free == tied).all()):
            owners[free], follows[k] = len(planned), (free != tied).any()
            planned.append(k)
    is_priced = ~np.isin(np.arange(len(rules)), [*planned, *(paired[k] for k in planned if k in paired)])
    tight = np.array([is_tight(rule) and not rule.terms for rule in rules], bool)
    stacks = _stacks(model, tight, owners, is_trimmed)
    unstacked = ~np.isin(variables, [stack.variable for stack in stacks])
    is_met_by_stacks = tight & (np.bincount(accounts, unstacked, len(rules)) == 0)
    beside_stocks = np.flatnonzero(tight & (np.bincount(accounts, owners[variables] >= 0, len(rules)) > 0))
    stocks = records(
        Stock,
        len(planned),
        account=planned,
        mirror=[paired.get(k, -1) for k in planned],
        is_linear=is_linear,
        least_price=[-math.inf if rules[k].capacity is not None or k in paired else 0.0 for k in planned],
        most_price=[rules[k].penalty or math.inf for k in planned],
        kept=[1.0 - (rules[k].decay or 0.0) * (rules[k].capacity != 0) for k in planned],
    )
    return Roles(
        stocks, stacks, owners, is_priced, follows, beside_stocks, bool((is_priced & ~is_met_by_stacks).any())
    )


def _reads_quadratic(model: Model) -> bool:
    positions = model.functions.bound.sources[:, 1]
    return bool(((model.places.quadratic <= positions) & (positions < model.places.allowances)).any())


def _stacks(model: Model, tight: Flags, owners: Ints, is_trimmed: bool) -> Records[Stack]:
    problem, limits = model.problem, model.functions.limits
    accounts, variables = account_of_entries(limits), limits.variables.astype(np.int64)
    is_stacked = np.array(
        [cost != 0 for cost in per_variable(problem, "start_up", cost_of(problem).start_up)]
    )
    # A variable's account is the first floor that it must meet in each round; or, without one, the first ceiling.
    entry_of = np.full(model.variable_count, -1)
    for entry in sorted(
        np.flatnonzero(tight[accounts]), key=lambda e: (limits.signs[accounts[e]], e), reverse=True
    ):
        entry_of[variables[entry]] = entry
    if model.plain and not (problem.known == "before" and is_trimmed):
        penalised = np.array(
            [account.constraint.penalty is not None for account in accounts_of(problem)], bool
        )
        is_stacked[variables[(tight & penalised)[accounts] & (owners[variables] < 0)]] = True
    stacked = np.flatnonzero(is_stacked)
    entries = entry_of[stacked]
    moves = np.isin(
        model.places.lower + np.arange(len(model.bounds.variables)), model.functions.bound.sources[:, 1]
    )
    return records(
        Stack,
        len(stacked),
        variable=stacked,
        account=np.r_[accounts, -1][entries],
        entry=entries,
        is_whole=np.isin(stacked, model.whole),
        origin=np.where(
            np.isin(stacked, model.bounds.variables[moves]), math.nan, model.domain.lower[stacked]
        ),
    )
