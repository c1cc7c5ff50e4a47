"""Live feedback, from the caller's arguments to the step, without a return to the interpreter.

Only plain, sound feedback is read here. `dispatch.feedback` reads the rest, and says what is wrong with it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tightrope.dispatch.core import policy, step
from tightrope.dispatch.core.deciding import OUTSIZED, UNREAD
from tightrope.dispatch.core.pending import NO_SLOT, TAG_BITS, find_slot
from tightrope.jit.kernels import Entry, inlined, kernel
from tightrope.jit.numba_internals.objects import (
    Characters,
    Objects,
    element,
    is_dict,
    is_missing,
    is_none,
    item,
    length,
    number,
    objects,
)
from tightrope.jit.state import Flags, Floats, Ints
from tightrope.ledger.sizes import known_scale
from tightrope.problem import Problem
from tightrope.problem.checks import LARGEST_NUMBER
from tightrope.reading import ids

HAS_NEWS = 2
"""The feedback was taken, and the policy has something to log."""
_ALONE = -1
"""The position of feedback that is not in lists."""


class Terms(NamedTuple):
    minimises: bool
    constraints: Objects
    late: Flags
    id_room: Characters
    least_scales: Floats
    batches: Ints
    """One number."""
    named_in: Ints
    """By slot, pending and then awaiting: the latest batch that had its decision."""


def new_terms(problem: Problem, state: step.State) -> Terms:
    names, accounts = objects(problem.constraints), len(state.ledger.accounts)
    marks = np.zeros(1, np.int64), np.zeros(len(state.pending.slots) + len(state.awaiting.slots), np.int64)
    return Terms(problem.cost is not None, names, state.job.late, ids.new_room(), np.zeros(accounts), *marks)


@inlined
def _at(values: Any, position: int) -> Any:
    return values if position == _ALONE or is_none(values) else element(values, position)


@inlined
def _amount(value: Any) -> float:
    """NaN for None, and infinity for all that is not a sound number."""
    if is_none(value):
        return math.nan
    amount = number(value)
    return amount if abs(amount) <= LARGEST_NUMBER else math.inf


@inlined
def _clear(reported: Floats) -> None:
    for c in range(len(reported)):
        reported[c] = math.nan


@kernel
def _read(terms: Terms, reported: Floats, reward: Any, cost: Any, usage: Any, position: int) -> float:
    """Fill `reported`, and return what the policy is to maximise: infinity if anything is left unread."""
    goal, other = (cost, reward) if terms.minimises else (reward, cost)
    is_read = is_none(_at(other, position)) and (is_none(usage) or is_dict(usage))
    _clear(reported)
    if is_read and not is_none(usage):
        found = 0
        for c in range(len(reported)):
            given = item(usage, terms.constraints[c])
            if terms.late[c] and not is_missing(given):
                reported[c] = _amount(_at(given, position))
                found += reported[c] != math.inf
        is_read = found == length(usage)
    amount = _amount(_at(goal, position))
    if not is_read or amount == math.inf:
        return math.inf
    return -amount if terms.minimises else amount


@Entry
def learn(
    state: step.State, terms: Terms, id: Any, reward: Any, cost: Any, usage: Any, then: int, watch: bool
) -> int:
    ticket, issuer = ids.read_id(terms.id_room, id)
    signed = _read(terms, state.reported, reward, cost, usage, _ALONE)
    if ticket == ids.NO_TICKET or signed == math.inf:
        _clear(state.reported)
        return UNREAD
    if (
        watch
        and not is_none(usage)
        and step.settles_outsized(state, find_slot(state.pending, ticket, issuer))
    ):
        _clear(state.reported)
        return OUTSIZED
    status = step.learn(state, ticket, issuer, signed, then)
    return HAS_NEWS if status == step.DONE and policy.has_news(state.policy) else status


@inlined
def _is_moot(reported: Floats, ticket: int) -> bool:
    is_moot = ticket % 2**TAG_BITS == 0
    for c in range(len(reported)):
        is_moot = is_moot and math.isnan(reported[c])
    return bool(is_moot)


@Entry
def learn_all(
    state: step.State,
    terms: Terms,
    names: Any,
    rewards: Any,
    costs: Any,
    usage: Any,
    then: int,
    statuses: Ints,
) -> int:
    """All of it, or none if any needs Python. The lists must be as long as `statuses`."""
    terms.batches[0] += 1
    for k in range(len(terms.least_scales)):
        terms.least_scales[k] = known_scale(state.ledger.accounts[k])
    for i in range(len(statuses)):
        ticket, issuer = ids.read_id(terms.id_room, element(names, i))
        is_read = _read(terms, state.reported, rewards, costs, usage, i) != math.inf
        if (
            ticket == ids.NO_TICKET
            or not is_read
            or not (_is_moot(state.reported, ticket) or _is_ordinary(state, terms, ticket, issuer, then))
        ):
            _clear(state.reported)
            return UNREAD
    for i in range(len(statuses)):
        ticket, issuer = ids.read_id(terms.id_room, element(names, i))
        signed = _read(terms, state.reported, rewards, costs, usage, i)
        statuses[i] = step.learn(state, ticket, issuer, signed, then)
    return HAS_NEWS if policy.has_news(state.policy) else step.DONE


@inlined
def _is_ordinary(state: step.State, terms: Terms, ticket: int, issuer: int, then: int) -> bool:
    if step.check_feedback(state, ticket, issuer, then) != step.DONE:
        return False
    slot = find_slot(state.pending, ticket, issuer)
    mark = slot if slot != NO_SLOT else len(state.pending.slots) + find_slot(state.awaiting, ticket, issuer)
    is_repeated, terms.named_in[mark] = terms.named_in[mark] == terms.batches[0], terms.batches[0]
    return not is_repeated and not step.may_settle_outsized(state, slot, terms.least_scales)
