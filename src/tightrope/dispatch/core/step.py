"""The one step that the library and the backtest both run: decide, and later learn, cancel or expire."""

import math
from typing import NamedTuple

from tightrope.dispatch.core import policy
from tightrope.dispatch.core.job import Job, expected_usage, focus, read_job
from tightrope.dispatch.core.options import Options, draw, guard
from tightrope.dispatch.core.pending import (
    NO_SLOT,
    RETIRED,
    TAG_BITS,
    Pending,
    find_slot,
    free_slot,
    needs_resizing,
    overdue_slot,
    take_slot,
)
from tightrope.dispatch.core.traffic import Traffic, count_job
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats
from tightrope.ledger import entries
from tightrope.ledger.accounts import Ledger
from tightrope.ledger.sizes import flag_if_outsized
from tightrope.numerics.random import uniform
from tightrope.numerics.symmetric import copy
from tightrope.runtime.registry import PolicyState

# What `decide` and `propose` return when Python must act first. Nothing has changed then.
NEEDS_ROOM = -1
NEEDS_PERIOD = -2

# What `learn` returns. A negative status is a refusal, and nothing has changed then.
DONE = 0
FLAGGED = 1
NOT_PENDING = -1
SETTLED_BEFORE = -2
USAGE_MISSING = -3

NO_ISSUER = 0
"""Of a replay's decisions."""
ADMITTED = 1
"""The tag in the ticket of a job that was not declined."""


class State(NamedTuple):
    ledger: Ledger
    pending: Pending
    traffic: Traffic
    policy: PolicyState
    job: Job
    options: Options
    cells: Floats
    """Room for one row."""
    reported: Floats
    """The late usage of the feedback being taken, per constraint; NaN if it has none."""
    default_reward: float
    """NaN if there is none."""
    seed: int
    may_grow: bool
    """False once the model has as many levels as memory allows."""


@inlined
def decide(state: State, cells: Floats, time: float) -> tuple[int, int]:
    """Decide one job. Returns its ticket and its option, which is the number of actions for a decline."""
    option = propose(state, cells, time)
    if option < 0:
        return option, 0
    return commit(state, option, NO_ISSUER, ADMITTED), option


@inlined
def model_needs_room(state: State) -> bool:
    return state.may_grow and policy.needs_room(state.policy, state.job)


@inlined
def propose(state: State, cells: Floats, time: float) -> int:
    """The option that the policy would take. Only the clock moves: nothing is charged, counted or learned."""
    ledger, job, options = state.ledger, state.job, state.options
    clock = ledger.clock[0]
    if needs_resizing(state.pending) or model_needs_room(state):
        return NEEDS_ROOM
    read_job(job, cells)
    if max(time, clock.time) >= clock.next_boundary:
        return NEEDS_PERIOD
    clock.time = max(time, clock.time)
    guard(options, job, ledger)
    tie = policy.score(state.policy, job, ledger, options)
    return draw(options, tie, uniform(state.seed, clock.rounds))


@inlined
def books_outsized(state: State, action: int) -> bool:
    """Flag the accounts in which `commit` would book an outsized amount."""
    ledger, job, found = state.ledger, state.job, False
    for i in range(len(job.allowance.sources)):
        k = job.allowance.sources[i, 1]
        found |= ledger.rules[k].per_round and flag_if_outsized(ledger, k, job.allowance.values[0, k])
    for c in range(len(job.late) if action < job.account_of.shape[1] else 0):
        found |= flag_if_outsized(ledger, job.account_of[c, action], job.charge.values[c, action])
    return found


@inlined
def commit(state: State, action: int, issuer: int, tag: int) -> int:
    """Book the job last proposed for, with this option, and return its ticket."""
    ledger, job = state.ledger, state.job
    count_job(state.traffic, ledger, job.account_of)
    entries.open_round(ledger, job.allowance.values[0])
    ticket = (ledger.clock[0].rounds + 1) << TAG_BITS
    if action < job.account_of.shape[1]:
        ticket |= tag
        focus(job, action)
        _book(ledger, state.pending, job, action, ticket, issuer)
    entries.close_round(ledger)
    policy.record(state.policy, job, ledger, state.traffic, action)
    expire(state)
    return ticket


@inlined
def _book(ledger: Ledger, pending: Pending, job: Job, action: int, ticket: int, issuer: int) -> None:
    """Pay or hold an action's usage, and keep what its feedback will need."""
    slot = take_slot(pending, ticket)
    entry = pending.slots[slot]
    entry.issuer, entry.action, entry.time = issuer, action, ledger.clock[0].time
    entry.reward, entry.rewarded = 0.0, False
    copy(pending.context[slot], job.context)
    copy(pending.allowance[slot], job.allowance.values[0])
    for c in range(len(job.late)):
        k, charge = job.account_of[c, action], job.charge.values[c, action]
        if job.late[c]:
            entries.hold(ledger.rules[k], ledger.accounts[k], charge)
        else:
            entries.pay(ledger.rules[k], ledger.accounts[k], charge)
        pending.charged[slot, c], pending.holding[slot, c] = charge, job.late[c]
        pending.expected[slot, c] = expected_usage(job, c, action)


@inlined
def settles_outsized(state: State, slot: int) -> bool:
    """Flag the accounts in which the feedback in `state.reported` would book or release an outsized amount."""
    pending, found = state.pending, False
    for c in range(len(state.reported) if slot != NO_SLOT else 0):
        k = _account_charged(state.job, c, pending.slots[slot].action)
        if k != RETIRED and not math.isnan(state.reported[c]):
            found |= flag_if_outsized(state.ledger, k, max(abs(state.reported[c]), pending.charged[slot, c]))
    return found


@inlined
def check_feedback(state: State, slot: int, final: bool) -> int:
    """Why the feedback in `state.reported` must be refused, or DONE."""
    if slot == NO_SLOT:
        return NOT_PENDING
    for c in range(len(state.reported)):
        holding = state.pending.holding[slot, c]
        if not math.isnan(state.reported[c]):
            if not holding:
                return SETTLED_BEFORE
        elif final and holding and not state.job.has_hold[c]:
            return USAGE_MISSING
    return DONE


@inlined
def learn(state: State, ticket: int, issuer: int, reward: float, final: bool) -> int:
    """Take feedback: a reward (NaN if there is none) and the usage in `state.reported`, which is cleared."""
    slot = find_slot(state.pending, ticket, issuer)
    status = check_feedback(state, slot, final)
    if status == DONE:
        if not math.isnan(reward):
            state.pending.slots[slot].reward += reward
            state.pending.slots[slot].rewarded = True
        status = _absorb(state, slot, final)
    for c in range(len(state.reported)):
        state.reported[c] = math.nan
    return status


@inlined
def _account_charged(job: Job, c: int, action: int) -> int:
    """RETIRED if the account was the action's own, and has gone with it."""
    return RETIRED if action == RETIRED and job.each[c] else int(job.account_of[c, max(action, 0)])


@kernel
def _absorb(state: State, slot: int, final: bool) -> int:
    """Settle the holds that have a reported usage; if `final`, settle the rest and end the decision."""
    ledger, pending, job = state.ledger, state.pending, state.job
    entry, context, status = pending.slots[slot], pending.context[slot], DONE
    for c in range(len(job.late)):
        reported = not math.isnan(state.reported[c])
        if not pending.holding[slot, c] or not (reported or final):
            continue
        k, held = _account_charged(job, c, entry.action), pending.charged[slot, c]
        pending.holding[slot, c] = False
        if k == RETIRED:
            continue
        account, usage = ledger.accounts[k], state.reported[c] if reported else held
        entries.settle(ledger, k, held, usage, entry.time)
        if not reported:
            account.unreported += 1
        elif job.has_hold[c] and usage > held * (1.0 + 2.0**-50):
            account.overruns += 1
            status = FLAGGED
        expected = pending.expected[slot, c]
        outcome = policy.Settlement(c, k, usage, expected, held if job.has_hold[c] else math.nan, reported)
        policy.learn_usage(state.policy, job, ledger, context, entry.action, outcome)
        pending.charged[slot, c] = pending.expected[slot, c] = usage
    if final:
        _end(state, slot, entry.reward if entry.rewarded else state.default_reward)
    return status


@inlined
def _end(state: State, slot: int, reward: float) -> None:
    action = state.pending.slots[slot].action
    if action != RETIRED:
        policy.learn_reward(state.policy, state.job, state.pending.context[slot], action, reward)
    free_slot(state.pending, slot)


@inlined
def expire(state: State) -> None:
    """End the decisions that have waited too long, as if empty final feedback had come."""
    while True:
        slot = overdue_slot(state.pending, state.ledger.clock[0].time)
        if slot == NO_SLOT:
            return
        _absorb(state, slot, True)
        state.pending.counts[0].expired += 1


@inlined
def cancel(state: State, ticket: int, issuer: int) -> int:
    """Undo a decision that was never carried out."""
    ledger, pending, job = state.ledger, state.pending, state.job
    slot = find_slot(pending, ticket, issuer)
    if slot == NO_SLOT:
        return NOT_PENDING
    entry = pending.slots[slot]
    for c in range(len(job.late)):
        for k in range(job.account_of[c, 0], job.account_of[c, -1] + 1):
            used = k == _account_charged(job, c, entry.action)
            charged = pending.charged[slot, c] if used else 0.0
            held = charged if used and pending.holding[slot, c] else math.nan
            taken = entries.undo(ledger, k, held, charged, pending.allowance[slot, k], entry.time)
            policy.refund(state.policy, ledger, k, (pending.expected[slot, c] if used else 0.0) - taken)
    _end(state, slot, math.nan)
    return DONE
