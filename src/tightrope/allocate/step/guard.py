"""The hard guard: whatever a policy chose, play the nearest allocation that keeps every hard limit.

Distance is measured in widths. The nearest point is found through its dual, a weight per hard account, by
conjugate gradients; a step is one pass over the usage terms and one exact step in the domain. Weights that
no point can answer prove that the limits conflict, and by how much. That raises the *level*: the breach
that is put up with, as a share of each account's mean allowance.

An account with a `capacity` is two limits, one for each end of its range.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightrope.allocate.core.domain import argmin_over
from tightrope.allocate.core.functions import add_prices, gross_usage_at, reach, usage_at
from tightrope.allocate.core.quadratic import DiagonalQuadratic
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round
from tightrope.errors import InputError
from tightrope.jit.kernels import inlined, kernel, operation
from tightrope.jit.state import Floats, Ints, Records, records
from tightrope.ledger.accounts import tolerance
from tightrope.ledger.entries import room
from tightrope.numerics.roots import narrowed
from tightrope.numerics.symmetric import copy
from tightrope.problem.derived import accounts_of

_ROUNDING = 2.0**-52
_ACCURACY = 1e-11
_SPARE_BREACH = 1e-7
_DEEPEST_DEBT = 1024.0
"""In rounds of an account's whole range of usage."""
_HEAVIEST = 1e3
"""Weights above this, in reaches, cost the allocation its last digits."""
_MOST_RESTARTS = 20
_MOST_STEPS = 2_000
_MOST_PROBES = 100
_MOST_POLISHES = 12
_MOST_RESCUES = 32


class Limit:
    """One end of a hard account's range in one round. Amounts are of `sign * usage`."""

    account: int
    side: float
    """1 for the overdraft, and -1 for the capacity."""
    sign: float
    """The account's, times `side`."""
    price: float
    room: float
    rounding: float
    """How far above `room` the ledger cannot tell a usage from it."""
    unavoidable: float
    """The breach that it would have even if it were the only limit."""
    unit: float
    reach: float
    breach: float
    """The breach that is put up with."""
    margin: float
    accuracy: float
    over: float
    """Usage above the aim, which is `room + breach - margin`."""
    weight: float
    direction: float
    ascent: float


class NoGuard(NamedTuple):
    """Stands in where no limit is hard, so that nothing is compiled."""

    moved_by: Ints


class HardGuard(NamedTuple):
    moved_by: Ints
    """Per account, 1 if it moved the latest allocation."""
    hard: Records[Limit]
    prices: Floats
    chosen: Floats
    best: Floats
    distance: DiagonalQuadratic
    """Half the squared distance from an origin, in widths, plus the priced usage."""
    plane: DiagonalQuadratic
    """The priced usage alone."""
    corner: Floats


def new_guard(model: Model) -> HardGuard | NoGuard:
    hard = [k for k, account in enumerate(accounts_of(model.problem)) if account.constraint.hard]
    moved_by = np.zeros(model.account_count, np.int64)
    if not hard:
        return NoGuard(moved_by)
    if model.functions.curved_limits:
        name = accounts_of(model.problem)[hard[0]].constraint_name
        raise InputError(f"constraints.{name}.hard cannot be promised where a limit has curved terms")
    chosen, origin, best, slope, curvature, flat, corner = np.zeros((7, model.variable_count))
    distance, plane = DiagonalQuadratic(origin, slope, curvature), DiagonalQuadratic(origin, slope, flat)
    capped = [k for k in hard if accounts_of(model.problem)[k].constraint.capacity is not None]
    accounts, sides = hard + capped, np.repeat([1.0, -1.0], [len(hard), len(capped)])
    signs = sides * model.functions.limits.signs[accounts]
    limits = records(Limit, len(accounts), account=accounts, side=sides, sign=signs)
    prices = np.zeros(model.account_count)
    return HardGuard(moved_by, limits, prices, chosen, best, distance, plane, corner)


@operation
def set_rooms(guard: Any, current: Round, with_reserves: bool) -> None:
    """Work out what each hard limit allows, before the round earns or pays."""


@operation
def holds(guard: Any, current: Round) -> bool:
    """Does the allocation keep every limit?"""
    return True


@operation
def admit(guard: Any, current: Round) -> bool:
    """Move the allocation inside the limits. Returns whether it then keeps them all."""
    return True


@operation
def step_inside(guard: Any, current: Round, i: int, step: float) -> bool:
    """Would moving a variable by `step` ease a limit that the allocation breaks?"""
    return False


@set_rooms.register(HardGuard)
def _set_rooms(guard: HardGuard, current: Round, with_reserves: bool) -> None:
    ledger, limits = current.ledger, current.functions.limits
    for limit in guard.hard:
        k = limit.account
        rule, account = ledger.rules[k], ledger.accounts[k]
        earned = rule.sign * limits.allowances[k] if rule.per_round else 0.0
        limit.room = account.balance + earned + rule.overdraft
        limit.rounding = max(room(rule, account, limits.allowances[k]) - limit.room, tolerance(account))
        span = current.reserves.spans[k]
        if span.is_watched and limit.side > 0.0:
            reserve = min(span.safe_floor, span.idle + span.rise) if with_reserves else -math.inf
            # A floor that is not due yet is no limit, which here is a room that nothing could fill.
            unreachable = span.idle + span.fall - (span.rise - span.fall)
            limit.room = span.idle - max(span.floor, reserve, unreachable)
        elif span.is_watched:
            reserve = max(span.safe_top, span.idle + span.fall) if with_reserves else math.inf
            limit.room = min(rule.capacity, reserve) - span.idle


@holds.register(HardGuard)
def _holds(guard: HardGuard, current: Round) -> bool:
    for limit in guard.hard:
        limit.breach = 0.0
    return _keeps_limits(guard, current)


@admit.register(HardGuard)
def _admit(guard: HardGuard, current: Round) -> bool:
    if holds(guard, current):
        return True
    _move_inside(guard, current)
    return holds(guard, current)


@step_inside.register(HardGuard)
def _step_inside(guard: HardGuard, current: Round, i: int, step: float) -> bool:
    limits = current.functions.limits
    for limit in guard.hard:
        if _usage(current, limit, current.allocation) > limit.room + limit.rounding:
            for entry in range(limits.starts[limit.account], limits.starts[limit.account + 1]):
                if limits.variables[entry] == i and limit.sign * limits.usage[entry] * step < 0.0:
                    return True
    return False


@inlined
def _usage(current: Round, limit: Limit, point: Floats) -> float:
    return float(limit.sign * usage_at(current.functions.limits, limit.account, point))


@kernel
def _keeps_limits(guard: HardGuard, current: Round) -> bool:
    """Whether each limit holds as the ledger counts. One that must be breached need not be exact."""
    for limit in guard.hard:
        leeway = limit.breach + 2.0 * limit.accuracy if limit.breach > 0.0 else 0.0
        if not _usage(current, limit, current.allocation) <= limit.room + limit.rounding + leeway:
            return False
    return True


@kernel
def _move_inside(guard: HardGuard, current: Round) -> None:
    copy(guard.chosen, current.allocation)
    _scale_limits(guard, current)
    for _ in range(_MOST_RESTARTS):
        if _dual_ascent(guard, current, guard.chosen, True):
            break

    # The level is the worst breach. An account that has no part in the conflict must not share in it.
    rescues, in_conflict = 0, False
    for limit in guard.hard:
        breach = limit.breach
        if breach > limit.unavoidable:
            in_conflict = True
            limit.breach = limit.unavoidable
            if _usage(current, limit, current.allocation) > limit.room + limit.breach:
                rescues += 1
                copy(guard.best, current.allocation)
                if rescues > _MOST_RESCUES or not _dual_ascent(guard, current, guard.best, False):
                    limit.breach = breach
                    copy(current.allocation, guard.best)
    if in_conflict:
        copy(guard.best, current.allocation)
        if not _dual_ascent(guard, current, guard.chosen, False):
            copy(current.allocation, guard.best)
    for limit in guard.hard:
        guard.moved_by[limit.account] |= limit.weight > 0.0
    _polish(guard, current)


@kernel
def _scale_limits(guard: HardGuard, current: Round) -> None:
    ledger, limits, domain = current.ledger, current.functions.limits, current.domain
    for at in range(len(domain.widths)):
        guard.distance.curvature[at] = 0.5 / (domain.widths[at] ** 2 if domain.widths[at] > 0.0 else 1.0)
    for limit in guard.hard:
        k, least = limit.account, 0.0
        for entry in range(limits.starts[k], limits.starts[k + 1]):
            usage, i = limit.sign * limits.usage[entry], limits.variables[entry]
            least += min(usage * domain.lower[i], usage * domain.upper[i])
        limit.reach = reach(limits, k, domain.widths)
        # Beside a wild debt any usage would pass for rounding. Either way, only the least is allowed.
        is_wild = least - limit.room > _DEEPEST_DEBT * (limit.reach + abs(least)) > 0.0
        if is_wild:
            limit.room = least - _DEEPEST_DEBT * (limit.reach + abs(least))
            limit.rounding = _ROUNDING * abs(limit.room)
        limit.unavoidable = least - limit.room if least > limit.room + limit.rounding else 0.0
        limit.breach, limit.margin = limit.unavoidable, 0.0
        mean = ledger.accounts[k].granted
        if ledger.rules[k].per_round:
            mean = (ledger.accounts[k].allowed + limits.allowances[k]) / (ledger.clock[0].rounds + 1)
        limit.unit = abs(mean) if mean != 0.0 else limit.reach
        limit.accuracy = _ACCURACY * (
            _size(current, limit) + abs(least if is_wild else limit.room) + 1e-3 * limit.reach
        )
        limit.accuracy += 2.0 * limit.rounding if is_wild else 0.0


@inlined
def _size(current: Round, limit: Limit) -> float:
    return gross_usage_at(current.functions.limits, limit.account, current.allocation)


@kernel
def _polish(guard: HardGuard, current: Round) -> None:
    """Remove what is left of the solver's error, by aiming ever further inside from where it stopped."""
    for attempt in range(_MOST_POLISHES):
        if _keeps_limits(guard, current):
            return
        for limit in guard.hard:
            if limit.breach == 0.0:
                rounding = _ROUNDING * (_size(current, limit) + abs(limit.room))
                limit.margin = 0.0 if attempt < 3 else rounding * 4.0 ** (attempt - 3)
                limit.accuracy = max(0.5 * limit.rounding, 0.5 * rounding, 0.5 * limit.margin)
            elif attempt == 0:
                limit.margin = -limit.accuracy
        copy(guard.best, current.allocation)
        if not _dual_ascent(guard, current, guard.best, False) and attempt >= 3:
            copy(current.allocation, guard.best)


@kernel
def _dual_ascent(guard: HardGuard, current: Round, origin: Floats, may_relax: bool) -> bool:
    """Make the allocation the nearest to `origin` that meets every aim. Returns whether it got there."""
    copy(guard.distance.origin, origin)
    for limit in guard.hard:
        limit.weight = limit.direction = limit.ascent = 0.0
    _probe(guard, current, 0.0)
    last_square = 0.0
    for _ in range(_MOST_STEPS):
        square = overlap = 0.0
        arrived, same_face = True, True
        for limit in guard.hard:
            free = limit.reach > 0.0 and (limit.weight > 0.0 or limit.over > 0.0)
            ascent = limit.over / limit.reach if free else 0.0
            arrived = arrived and not (free and abs(limit.over) > limit.accuracy)
            same_face = same_face and (limit.weight > 0.0 or limit.direction >= 0.0)
            square, overlap, limit.ascent = square + ascent**2, overlap + ascent * limit.ascent, ascent
        if arrived:
            return True
        momentum = max(square - overlap, 0.0) / last_square if last_square > 0.0 and same_face else 0.0
        rise = 0.0
        for limit in guard.hard:
            if limit.reach > 0.0:
                limit.direction = limit.ascent / limit.reach + momentum * limit.direction
                rise += limit.direction * limit.over
        last_square = square
        if not rise > 0.0:
            last_square = 0.0
            continue
        heaviest = 0.0
        for limit in guard.hard:
            heaviest = max(heaviest, limit.weight * limit.reach)
        for by_direction in (True, False):
            gap = _proven_gap(guard, current, by_direction)
            if gap > 0.0:
                if not may_relax:
                    return False
                _relax_limits(guard, gap)
                last_square = 0.0
                if heaviest > _HEAVIEST:
                    return False
        _line_search(guard, current)
    return False


@kernel
def _set_slope(guard: HardGuard, current: Round) -> None:
    slope = guard.distance.slope
    for i in range(len(slope)):
        slope[i] = 0.0
    for limit in guard.hard:
        # An account's overdraft comes before its capacity.
        earlier = 0.0 if limit.side > 0.0 else guard.prices[limit.account]
        guard.prices[limit.account] = earlier + limit.side * limit.price
    add_prices(current.functions.limits, guard.prices, slope)


@kernel
def _probe(guard: HardGuard, current: Round, length: float) -> float:
    """Set the allocation for the weights `length` along the direction. Returns the dual's slope there."""
    for limit in guard.hard:
        limit.price = max(limit.weight + length * limit.direction, 0.0)
    _set_slope(guard, current)
    argmin_over(current.domain, current.domain, guard.distance, current.allocation)
    rise = 0.0
    for limit in guard.hard:
        limit.over = _usage(current, limit, current.allocation) - (limit.room + limit.breach - limit.margin)
        if limit.direction > 0.0 or limit.weight > 0.0:
            rise += limit.direction * limit.over
    return rise


@kernel
def _line_search(guard: HardGuard, current: Round) -> None:
    """Move the weights to where the dual stops rising: bracket it, then close in by false position."""
    at_start = _probe(guard, current, 0.0)
    square, enough, longest = 0.0, 0.0, math.inf
    for limit in guard.hard:
        # Past the first weight to reach 0 the path bends, and a level spot on it may be lower than the start.
        if limit.direction < 0.0 < limit.weight:
            longest = min(longest, -limit.weight / limit.direction * (1.0 + 4.0 * _ROUNDING))
        square += (limit.direction * limit.reach) ** 2
        enough += 0.1 * abs(limit.direction) * limit.accuracy
    if not at_start > 0.0:
        return
    enough = max(min(enough, 0.1 * at_start), 1e-9 * at_start)
    length, bracket = min(at_start / square, longest), (0.0, at_start, math.inf, 0.0, 0.0)
    for _ in range(_MOST_PROBES):
        rise = _probe(guard, current, length)
        if abs(rise) <= enough or (rise > 0.0 and length == longest):
            break
        bracket = narrowed(bracket, length, rise)
        low, at_low, high, at_high, _side = bracket
        if high == math.inf:
            length = min(4.0 * length, longest)
            if length > 1e15:
                _probe(guard, current, 0.0)
                return
        elif high - low <= 1e-13 * high:
            _probe(guard, current, high)
            break
        else:
            length = low + (high - low) * at_low / (at_low - at_high)
    for limit in guard.hard:
        limit.weight = limit.price


@kernel
def _proven_gap(guard: HardGuard, current: Round, by_direction: bool) -> float:
    """The least weighted usage above the aims that any allocation has; 0 if rounding could explain it."""
    for limit in guard.hard:
        limit.price = max(limit.direction if by_direction else limit.weight, 0.0)
    _set_slope(guard, current)
    argmin_over(current.domain, current.domain, guard.plane, guard.corner)
    gap = doubt = 0.0
    for limit in guard.hard:
        usage, price = _usage(current, limit, guard.corner), limit.price
        gap += price * (usage - (limit.room + limit.breach - limit.margin))
        doubt += price * (0.1 * limit.accuracy + 8.0 * _ROUNDING * abs(usage))
    return gap if gap > doubt else 0.0


@kernel
def _relax_limits(guard: HardGuard, gap: float) -> None:
    """Raise the level just enough to close a gap that was proven with `prices`."""
    level = np.inf
    for limit in guard.hard:
        if limit.price > 0.0:
            level = min(level, (limit.breach + gap / limit.price) / limit.unit)
    # The room gained is convex in the level, so Newton's steps from above never pass the answer.
    for _ in range(_MOST_PROBES):
        gained = rate = 0.0
        for limit in guard.hard:
            if level * limit.unit >= limit.breach:
                gained += limit.price * (level * limit.unit - limit.breach)
                rate += limit.price * limit.unit
        if not (rate > 0.0 and gained > gap * (1.0 + 1e-9)):
            break
        level -= (gained - gap) / rate
    for limit in guard.hard:
        # With no room to spare at all, the weights would have to be endless.
        if level * limit.unit > limit.breach:
            limit.breach = level * limit.unit * (1.0 + _SPARE_BREACH) + 10.0 * limit.accuracy
