"""Live feedback, from the caller's arguments to the step, without a return to the interpreter.

Only plain, sound feedback is read here. `dispatch.feedback` reads the rest, and says what is wrong with it.
"""

import math
from typing import Any

from tightrope.dispatch.core import policy, step
from tightrope.dispatch.core.live import CLOSED, MODE, OUTSIZED, UNREAD, Live, Terms
from tightrope.dispatch.core.pending import NO_SLOT, TAG_BITS, find_slot
from tightrope.jit.kernels import Entry, inlined, kernel
from tightrope.jit.numba_internals.objects import (
    element,
    is_dict,
    is_missing,
    is_none,
    item,
    length,
)
from tightrope.jit.state import Flags, Floats, Ints
from tightrope.ledger.sizes import known_scale
from tightrope.numerics.symmetric import copy
from tightrope.problem.checks import LARGEST_NUMBER
from tightrope.reading import ids
from tightrope.reading.fields import Fields, plain_number, take_turn

HAS_NEWS = 2
"""The feedback was taken, and the policy has something to log."""
SHORTCUT, WATCHED, UNWATCHED = range(3)
"""How feedback comes: without the lock; with it; or with it, after its outsized amounts have been noted."""
_ALONE = -1
"""The position of feedback that is not in lists."""


@inlined
def _at(values: Any, position: int) -> Any:
    return values if position == _ALONE or is_none(values) else element(values, position)


@inlined
def _amount(fields: Fields, value: Any) -> float:
    """NaN for None, and infinity for all that is not a sound number."""
    if is_none(value):
        return math.nan
    amount = plain_number(fields, value)
    return amount if abs(amount) <= LARGEST_NUMBER else math.inf


@kernel
def _read(
    terms: Terms, fields: Fields, late: Flags, reward: Any, cost: Any, usage: Any, position: int
) -> float:
    """Fill `terms.amounts`, and return what the policy is to maximise: infinity if anything is left unread."""
    goal, other = (cost, reward) if terms.minimises else (reward, cost)
    amounts, found, has_usage, turn = terms.amounts, 0, is_dict(usage), fields.turn[0]
    for c in range(len(amounts)):
        amounts[c] = math.nan
        if has_usage and late[c]:
            given = item(usage, terms.constraints[c])
            if fields.turn[0] != turn:
                return math.inf
            if not is_missing(given):
                amounts[c] = _amount(fields, _at(given, position))
                found += amounts[c] != math.inf
    amount = _amount(fields, _at(goal, position))
    is_read = is_none(_at(other, position)) and (found == length(usage) if has_usage else is_none(usage))
    if not is_read or amount == math.inf:
        return math.inf
    return -amount if terms.minimises else amount


@Entry
def learn(live: Live, id: Any, reward: Any, cost: Any, usage: Any, then: int, how: int) -> int:
    state, terms, shortcut = live.state, live.terms, live.shortcut
    if how == SHORTCUT and shortcut[MODE] == CLOSED:
        return UNREAD
    take_turn(live.fields)
    ticket, issuer = ids.read_id(terms.id_room, id)
    signed = _read(terms, live.fields, state.job.late, reward, cost, usage, _ALONE)
    has_closed = how == SHORTCUT and shortcut[MODE] == CLOSED
    if ticket == ids.NO_TICKET or signed == math.inf or has_closed:
        return UNREAD
    copy(state.reported, terms.amounts)
    if (
        how != UNWATCHED
        and is_dict(usage)
        and step.settles_outsized(state, find_slot(state.pending, ticket, issuer))
    ):
        step.clear_reported(state)
        return OUTSIZED
    status = step.learn(state, ticket, issuer, signed, then)
    return HAS_NEWS if status == step.DONE and policy.has_news(state.policy) else status


@inlined
def _is_moot(amounts: Floats, ticket: int) -> bool:
    is_moot = ticket % 2**TAG_BITS == 0
    for c in range(len(amounts)):
        is_moot = is_moot and math.isnan(amounts[c])
    return bool(is_moot)


@inlined
def _is_ordinary(live: Live, ticket: int, issuer: int, then: int) -> bool:
    state, named_in, turn = live.state, live.terms.named_in, live.fields.turn[0]
    if step.check_feedback(state, ticket, issuer, then) != step.DONE:
        return False
    slot = find_slot(state.pending, ticket, issuer)
    mark = slot if slot != NO_SLOT else len(state.pending.slots) + find_slot(state.awaiting, ticket, issuer)
    is_repeated, named_in[mark] = named_in[mark] == turn, turn
    return not is_repeated and not step.may_settle_outsized(state, slot, live.terms.least_scales)


@Entry
def learn_all(live: Live, names: Any, rewards: Any, costs: Any, usage: Any, then: int, statuses: Ints) -> int:
    """All of it, or none if any needs Python. The lists must be as long as `statuses`."""
    state, terms = live.state, live.terms
    take_turn(live.fields)
    for k in range(len(terms.least_scales)):
        terms.least_scales[k] = known_scale(state.ledger.accounts[k])
    for i in range(len(statuses)):
        ticket, issuer = ids.read_id(terms.id_room, element(names, i))
        is_read = (
            _read(terms, live.fields, state.job.late, rewards, costs, usage, i) != math.inf
            and ticket != ids.NO_TICKET
        )
        copy(state.reported, terms.amounts)
        is_taken = is_read and (_is_moot(terms.amounts, ticket) or _is_ordinary(live, ticket, issuer, then))
        step.clear_reported(state)
        if not is_taken:
            return UNREAD
    for i in range(len(statuses)):
        ticket, issuer = ids.read_id(terms.id_room, element(names, i))
        signed = _read(terms, live.fields, state.job.late, rewards, costs, usage, i)
        copy(state.reported, terms.amounts)
        statuses[i] = step.learn(state, ticket, issuer, signed, then)
    return HAS_NEWS if policy.has_news(state.policy) else step.DONE
