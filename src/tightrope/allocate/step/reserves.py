"""The range in which each stock must end this round, so that it can still be kept in range in later ones.

Later rows are taken to be no worse than the worst seen: the least that the variables could add to the balance
in a round, and the most that an allowance took from it. No forecast counts here. Where a round can take more
than can be added, nothing can be promised; then the worst stretch of rounds seen lately is kept in reserve.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.core.domain import Domain, argmin_over
from tightrope.allocate.core.functions import AffineLimits, usage_at
from tightrope.allocate.core.quadratic import DiagonalQuadratic, new_quadratic
from tightrope.allocate.domains.building import sets_of
from tightrope.allocate.step.kinds import top_of, watched_accounts
from tightrope.allocate.step.model import Model
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.ledger.accounts import Ledger
from tightrope.ledger.stocks import decayed, not_due_after, rounds_after, schedule
from tightrope.persistence.parts import stored
from tightrope.problem.derived import accounts_of

_DOWN, _UP = 0, 1
_STRETCH_MEMORY = 4096
"""A bad stretch is remembered for between one and two times this many rounds."""


class Seen:
    """The worst that one account's rows have been."""

    rows: int
    least_rise: float
    most_demand: float
    soonest: float
    """The shortest `due`."""


class Stretch:
    """Rounds in a row over which a balance is pushed towards one end, whatever the variables do."""

    drift: float
    """How far the present one has pushed it."""
    peak: float
    worst: float
    earlier_worst: float
    """Of those that have ended, lately and before that. One that overran the whole range does not count."""


class Span:
    """One account in the open round. Levels are of the balance at its end."""

    is_watched: bool
    idle: float
    """Where it ends if nothing is used."""
    rise: float
    fall: float
    """The most and the least that the variables can add to that."""
    sure_rise: float
    """The most that they can add while they take only their share of each limit per round."""
    floor: float
    """Below this is a shortfall."""
    safe_floor: float
    safe_top: float
    """Between these, no later round need have one."""
    standing_floor: float
    standing_top: float
    """What later rounds, too, will have to stay between."""
    settling_floor: float
    """Above this it can still be brought to 0 by the horizon."""
    last_lead: int
    """Of its line of `falling_due`."""


@stored("reserves")
class Reserves(NamedTuple):
    seen: Annotated[Records[Seen], Kept("account")]
    stretches: Annotated[Records[Stretch], Kept("account")]
    seen_now: Records[Seen]
    """One record: an account's, with the open round's row too."""
    spans: Records[Span]
    falling_due: Floats
    """By account, the `schedule` of the open round."""
    accounts: Ints
    ceilings: Ints
    """The hard limits per round that cannot be saved up, such as a feeder that several chargers share."""
    shares: Floats
    plane: DiagonalQuadratic
    corner: Floats
    is_box: bool


def new_reserves(model: Model, ledger: Ledger) -> Reserves:
    accounts, count = watched_accounts(model.problem), model.account_count
    rules = [account.constraint for account in accounts_of(model.problem)] if accounts else []
    ceilings = [
        k
        for k, rule in enumerate(rules)
        if rule.hard and rule.sign > 0 and rule.per == "round" and top_of(rule) < math.inf
    ]
    variables = model.variable_count if accounts else 0
    return Reserves(
        seen=records(Seen, count),
        stretches=records(Stretch, (count, 2)),
        seen_now=records(Seen),
        spans=records(Span, count, is_watched=np.isin(np.arange(count), accounts)),
        falling_due=np.zeros(ledger.falling_due.shape),
        accounts=np.array(accounts, np.int64),
        ceilings=np.array(ceilings, np.int64),
        shares=np.ones(variables),
        plane=new_quadratic(variables),
        corner=np.zeros(variables),
        is_box=not sets_of(model.problem),
    )


@kernel
def _share_ceilings(reserves: Reserves, limits: AffineLimits, domain: Domain) -> None:
    """Set for each variable the share of its range that all can use at once, within every ceiling."""
    for i in range(len(reserves.shares)):
        reserves.shares[i] = 1.0
    for k in reserves.ceilings:
        room, wanted = limits.allowances[k] - usage_at(limits, k, domain.lower), 0.0
        for entry in range(limits.starts[k], limits.starts[k + 1]):
            wanted += max(limits.usage[entry], 0.0) * domain.widths[limits.variables[entry]]
        for entry in range(limits.starts[k], limits.starts[k + 1]):
            if limits.usage[entry] > 0.0 and wanted > max(room, 0.0):
                i = limits.variables[entry]
                reserves.shares[i] = min(reserves.shares[i], max(room, 0.0) / wanted)


@kernel
def _furthest(reserves: Reserves, limits: AffineLimits, domain: Domain, k: int, direction: float) -> float:
    """The most, or with a `direction` of -1 the least, that any point of the domain adds to a balance."""
    slope = reserves.plane.slope
    for i in range(len(slope)):
        slope[i] = 0.0
    for entry in range(limits.starts[k], limits.starts[k + 1]):
        slope[limits.variables[entry]] = direction * limits.signs[k] * limits.usage[entry]
    argmin_over(domain, domain, reserves.plane, reserves.corner)
    return float(-limits.signs[k] * usage_at(limits, k, reserves.corner))


@inlined
def _measure_reach(reserves: Reserves, limits: AffineLimits, domain: Domain, k: int) -> None:
    span, withheld = reserves.spans[k], 0.0
    span.rise = span.fall = 0.0
    for entry in range(limits.starts[k], limits.starts[k + 1]):
        i, gain = limits.variables[entry], -limits.signs[k] * limits.usage[entry]
        span.rise += max(gain * domain.lower[i], gain * domain.upper[i])
        span.fall += min(gain * domain.lower[i], gain * domain.upper[i])
        withheld += max(gain, 0.0) * domain.widths[i] * (1.0 - reserves.shares[i])
    span.sure_rise = span.rise - withheld
    if not reserves.is_box:
        span.rise = _furthest(reserves, limits, domain, k, 1.0)
        span.fall = _furthest(reserves, limits, domain, k, -1.0)
        span.sure_rise = max(span.rise - withheld, span.fall)


@kernel
def _see(then: Seen, now: Seen, span: Span, demand: float, due: float, is_waiting: bool) -> None:
    """Write into `now`, which may be `then`, what has been seen once the open round's row is counted."""
    # A car that is away while it needs nothing says nothing of how fast it charges.
    counts, first = is_waiting or span.sure_rise != 0.0, then.rows == 0
    now.least_rise = then.least_rise
    if counts:
        now.least_rise = span.sure_rise if first else min(then.least_rise, span.sure_rise)
    now.soonest = then.soonest
    if demand > 0.0:
        now.soonest = due if first or then.most_demand <= 0.0 else min(then.soonest, due)
    now.most_demand = demand if first else max(then.most_demand, demand)
    now.rows = then.rows + (1 if counts else 0)


@inlined
def _worst(stretch: Stretch) -> float:
    return max(stretch.worst, stretch.earlier_worst)


@inlined
def _demand(ledger: Ledger, limits: AffineLimits, k: int) -> float:
    """What the round's allowance takes from the balance."""
    return float(-limits.signs[k] * limits.allowances[k]) if ledger.rules[k].per_round else 0.0


@inlined
def _is_waiting(ledger: Ledger, k: int, demand: float) -> bool:
    return not ledger.rules[k].has_deadlines or demand > 0.0 or ledger.accounts[k].deadlines > 0


@kernel
def _reserve_for_deadlines(reserves: Reserves, ledger: Ledger, k: int, demand: float, due: float) -> None:
    span, seen, falling_due = reserves.spans[k], reserves.seen_now[0], reserves.falling_due[k]
    overdraft, rise = ledger.rules[k].overdraft, max(seen.least_rise, 0.0)
    span.last_lead = schedule(ledger, k, demand, due, falling_due)
    span.safe_floor = span.floor = -overdraft - not_due_after(falling_due, span.last_lead)
    if not (ledger.rules[k].hard or rise > 0.0):
        span.standing_floor = -math.inf
        return
    later = 0.0
    for lead in range(span.last_lead, 0, -1):
        span.safe_floor = max(span.safe_floor, -overdraft - later - rise * lead)
        later += falling_due[lead]
    # Work that is yet to come must wait behind all that waits now.
    spare = max(rise - seen.most_demand, 0.0) - _worst(reserves.stretches[k, _DOWN])
    span.standing_floor = -overdraft - max(rise * seen.soonest + spare, 0.0)
    left = rounds_after(ledger)
    if left >= 0 and (rise >= seen.most_demand or left <= seen.soonest):
        span.safe_floor = max(span.safe_floor, -overdraft - max(left * (rise - seen.most_demand), 0.0))


@kernel
def _reserve_for_rounds(reserves: Reserves, ledger: Ledger, k: int, demand: float, due: float) -> None:
    rule, span, seen, left = ledger.rules[k], reserves.spans[k], reserves.seen_now[0], rounds_after(ledger)
    if rule.has_deadlines:
        _reserve_for_deadlines(reserves, ledger, k, demand, due)
    elif rule.penalty == 0.0 and min(rule.carry, rule.capacity) < math.inf:
        span.standing_floor += _worst(reserves.stretches[k, _DOWN])
        span.standing_floor = min(span.standing_floor, rule.carry, rule.capacity)
    span.standing_top -= _worst(reserves.stretches[k, _UP])
    span.standing_top = max(span.standing_top, min(span.standing_floor, rule.capacity), -rule.overdraft)
    if left != 0:
        span.safe_floor, span.safe_top = max(span.safe_floor, span.standing_floor), span.standing_top
    if left == 0 or (left > 0 and seen.least_rise > seen.most_demand):
        span.settling_floor = -left * (seen.least_rise - seen.most_demand)


@kernel
def work_out(
    reserves: Reserves,
    ledger: Ledger,
    limits: AffineLimits,
    domain: Domain,
    dues: Floats,
    rounds_left: Floats,
) -> None:
    """Fill `spans` for the row that is loaded. A period's `rounds_left` is 0 if it cannot be told yet."""
    if len(reserves.ceilings):
        _share_ceilings(reserves, limits, domain)
    for k in reserves.accounts:
        rule, balance, span = ledger.rules[k], ledger.accounts[k].balance, reserves.spans[k]
        demand, due = _demand(ledger, limits, k), np.floor(dues[k]) if len(dues) else 0.0
        _measure_reach(reserves, limits, domain, k)
        if rule.sign > 0.0:
            span.sure_rise = span.rise
        _see(reserves.seen[k], reserves.seen_now[0], span, demand, due, _is_waiting(ledger, k, demand))
        span.idle = balance - decayed(rule, balance) - demand
        span.floor = span.safe_floor = span.standing_floor = -rule.overdraft
        span.safe_top = span.standing_top = rule.capacity
        span.settling_floor = -math.inf
        if rule.per_round:
            _reserve_for_rounds(reserves, ledger, k, demand, due)
        elif rule.sign < 0.0:
            rise = max(reserves.seen_now[0].least_rise, 0.0)
            span.standing_floor = -math.inf
            span.floor = span.floor if rounds_left[k] == 1.0 else -math.inf
            span.safe_floor -= rise * max(rounds_left[k] - 1.0, 0.0)
            if not rule.hard and (rise == 0.0 or rounds_left[k] == 0.0):
                span.safe_floor = span.floor


@kernel
def remember(reserves: Reserves, ledger: Ledger, limits: AffineLimits, dues: Floats) -> None:
    """Count the open round's row, after `work_out` and before its deadlines move on."""
    for k in reserves.accounts:
        rule, seen, span, demand = (
            ledger.rules[k],
            reserves.seen[k],
            reserves.spans[k],
            _demand(ledger, limits, k),
        )
        _see(
            seen, seen, span, demand, np.floor(dues[k]) if len(dues) else 0.0, _is_waiting(ledger, k, demand)
        )
        rise = max(span.sure_rise, seen.least_rise, 0.0) if rule.has_deadlines else 0.0
        extent = rule.overdraft + rise * seen.soonest + min(rule.carry, rule.capacity)
        forgets = (ledger.clock[0].rounds + 1) % _STRETCH_MEMORY == 0
        _stretch(reserves.stretches[k, _DOWN], demand - span.sure_rise, extent, forgets)
        _stretch(reserves.stretches[k, _UP], span.fall - demand, extent, forgets)


@kernel
def _stretch(stretch: Stretch, push: float, extent: float, forgets: bool) -> None:
    stretch.peak = max(stretch.peak, stretch.drift + push)
    stretch.drift = min(max(stretch.drift + push, 0.0), extent)
    if stretch.drift == 0.0:
        stretch.worst, stretch.peak = max(stretch.worst, stretch.peak if stretch.peak <= extent else 0.0), 0.0
    if forgets:
        stretch.earlier_worst, stretch.worst = stretch.worst, 0.0
