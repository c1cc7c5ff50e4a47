"""The one step that the library and the backtest both run: decide, and later learn, cancel or expire."""

import math
from typing import NamedTuple

from tightrope.dispatch.core import awaiting, policy, sticky
from tightrope.dispatch.core.awaiting import Folding
from tightrope.dispatch.core.job import Job, expected_usage, focus, read_job, usage_size
from tightrope.dispatch.core.options import ALLOWED, Options, draw, guard, insist
from tightrope.dispatch.core.pending import (
    NO_SLOT,
    RETIRED,
    SPARE_SLOTS,
    TAG_BITS,
    Pending,
    find_slot,
    free_slot,
    needs_resizing,
    overdue_slot,
    take_slot,
)
from tightrope.dispatch.core.sticky import Sticky
from tightrope.dispatch.core.traffic import Traffic, count_job, period_shares
from tightrope.jit.kernels import inlined, kernel, unit
from tightrope.jit.state import Floats
from tightrope.ledger import entries, keys, periods, windows
from tightrope.ledger.accounts import Ledger
from tightrope.ledger.keys import NO_KEY, Keys
from tightrope.ledger.sizes import OUTSIZED, flag_if_outsized, is_outsized, scale_after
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
NO_ROOM_TO_AWAIT = -6

# What feedback does to its decision.
KEEP, END, AWAIT = 0, 1, 2

NO_ISSUER = 0
"""Of a replay's decisions."""
_SIZES_REMEMBERED = 500.0
ADMITTED = 1
"""The tag in the ticket of a job that was not declined."""


class State(NamedTuple):
    ledger: Ledger
    pending: Pending
    awaiting: Pending
    keys: Keys
    sticky: Sticky
    folding: Folding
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
    awaits_rewards: bool
    """Does a decision that expires go on to await its reward?"""
    may_grow: bool
    """False once the model has as many levels as memory allows."""


@unit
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
    if needs_resizing(state.pending, 0) or awaiting_needs_room(state) or model_needs_room(state):
        return NEEDS_ROOM
    status = _take_in(ledger, job, state.keys, state.traffic, options, cells, time)
    if status != DONE:
        return status
    tie = policy.score(state.policy, job, ledger, options)
    state.sticky.code[0] = sticky.code_in(state.sticky, cells)
    kept = sticky.recall(state.sticky, state.sticky.code[0], cells)
    if kept != sticky.NONE and options.barred[kept] == ALLOWED:
        return insist(options, kept)
    return draw(options, tie, uniform(state.seed, ledger.clock[0].rounds))


@unit
def _take_in(
    ledger: Ledger, job: Job, by_key: Keys, traffic: Traffic, options: Options, cells: Floats, time: float
) -> int:
    """Read the job, and bar what it cannot have. Returns DONE, or what Python must do first."""
    clock = ledger.clock[0]
    for s in range(len(job.key_cells)):
        if cells[job.key_cells[s]] >= by_key.seats[s].capacity:
            return NEEDS_ROOM
    read_job(job, cells)
    if max(time, clock.time) >= clock.next_boundary:
        return NEEDS_PERIOD
    clock.time = max(time, clock.time)
    if len(job.by_curve):
        _bring_up_to_date(ledger, job, by_key, traffic, cells)
    guard(options, job, ledger)
    return DONE


@inlined
def awaiting_needs_room(state: State) -> bool:
    """All that is pending may expire at once."""
    return needs_resizing(state.awaiting, state.pending.chain[0].count + 1 if state.awaits_rewards else 0)


@kernel
def _bring_up_to_date(ledger: Ledger, job: Job, by_key: Keys, traffic: Traffic, cells: Floats) -> None:
    """Seat the job's keys, and slide the rolling windows."""
    for c in job.by_curve:
        s, allowances = by_key.seat_of[c], job.allowance.values[0]
        k = job.account_of[c, 0]
        if s == NO_KEY:
            windows.slide(ledger, k)
            periods.grant(ledger, k, allowances[k])
        else:
            allowances[k] = keys.seat_key(by_key, ledger, s, int(cells[job.key_cells[s]]), allowances[k])
        look_ahead(ledger, job, traffic, c)


@inlined
def look_ahead(ledger: Ledger, job: Job, traffic: Traffic, c: int) -> None:
    job.period_seen[c], job.period_left[c] = period_shares(traffic, ledger, c, job.account_of[c, 0])


@unit
def _count_and_unseat(ledger: Ledger, job: Job, by_key: Keys, options: Options, action: int) -> None:
    refused = action == job.account_of.shape[1]
    for option in range(job.account_of.shape[1]):
        refused = refused and options.barred[option] != ALLOWED
    for c in job.by_curve:
        account, s = ledger.accounts[job.account_of[c, 0]], by_key.seat_of[c]
        most = OUTSIZED * account.scale if account.scale else math.inf
        chosen = abs(expected_usage(job, c, action)) if action < job.account_of.shape[1] else 0.0
        account.jobs += 1.0
        weight = 1.0 / min(account.jobs + account.earlier_jobs, _SIZES_REMEMBERED)
        account.job_size += weight * (min(usage_size(job, c), most) - account.job_size)
        account.planned_usage += weight * (abs(job.planned[c]) - account.planned_usage)
        account.chosen_usage += weight * (min(chosen, most) - account.chosen_usage)
        if s != NO_KEY:
            by_key.store.accounts[by_key.seats[s].line].refused += refused
            keys.unseat_key(by_key, ledger, s)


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
    ticket = _book_round(ledger, job, state.keys, state.traffic, state.pending, action, issuer, tag)
    if action < job.account_of.shape[1] and state.sticky.code[0]:
        sticky.remember(state.sticky, state.sticky.code[0], action, ticket >> TAG_BITS)
    policy.record(state.policy, job, ledger, state.traffic, action)
    if len(job.by_curve):
        _count_and_unseat(ledger, job, state.keys, state.options, action)
    expire(state)
    return ticket


@unit
def _book_round(
    ledger: Ledger,
    job: Job,
    by_key: Keys,
    traffic: Traffic,
    pending: Pending,
    action: int,
    issuer: int,
    tag: int,
) -> int:
    count_job(traffic, ledger, job.account_of)
    entries.open_round(ledger, job.allowance.values[0])
    ticket = (ledger.clock[0].rounds + 1) << TAG_BITS
    if action < job.account_of.shape[1]:
        ticket |= tag
        focus(job, action)
        _book(ledger, job, by_key, pending, action, ticket, issuer)
    entries.close_round(ledger)
    return ticket


@inlined
def _book(
    ledger: Ledger, job: Job, by_key: Keys, pending: Pending, action: int, ticket: int, issuer: int
) -> None:
    """Pay or hold an action's usage, and keep what its feedback will need."""
    slot = take_slot(pending, ticket)
    for s in range(len(job.key_cells)):
        pending.keys[slot, s] = by_key.seats[s].line - by_key.seats[s].first + 1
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
        if ledger.rules[k].rolling:
            windows.book(ledger, k, charge, entry.time)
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
def may_settle_outsized(state: State, slot: int, least_scales: Floats) -> bool:
    """Asked of each feedback of a batch before any is taken. `least_scales` follow the accounts' from below."""
    pending, found = state.pending, False
    for c in range(len(state.reported) if slot != NO_SLOT else 0):
        k = _account_charged(state.job, c, pending.slots[slot].action)
        if k != RETIRED and pending.holding[slot, c]:
            usage = 0.0 if math.isnan(state.reported[c]) else abs(state.reported[c])
            is_reported, size = not math.isnan(state.reported[c]), max(usage, pending.charged[slot, c])
            found |= is_reported and is_outsized(state.ledger, k, size, least_scales[k])
            least_scales[k] = scale_after(least_scales[k], usage)
    return found


@inlined
def check_feedback(state: State, ticket: int, issuer: int, then: int) -> int:
    """Why the feedback in `state.reported` must be refused, or DONE."""
    slot = find_slot(state.pending, ticket, issuer)
    if slot == NO_SLOT and find_slot(state.awaiting, ticket, issuer) == NO_SLOT:
        return NOT_PENDING
    for c in range(len(state.reported)):
        holding = slot != NO_SLOT and state.pending.holding[slot, c]
        if not math.isnan(state.reported[c]):
            if not holding:
                return SETTLED_BEFORE
        elif then != KEEP and holding and not state.job.has_hold[c]:
            return USAGE_MISSING
    if then == AWAIT and slot != NO_SLOT and needs_resizing(state.awaiting, 0):
        return NO_ROOM_TO_AWAIT
    return DONE


@inlined
def learn(state: State, ticket: int, issuer: int, reward: float, then: int) -> int:
    """Take feedback: a reward (NaN if there is none) and the usage in `state.reported`, which is cleared."""
    status = check_feedback(state, ticket, issuer, then)
    if status == DONE:
        slot = find_slot(state.pending, ticket, issuer)
        if slot != NO_SLOT:
            _add_reward(state.pending, slot, reward)
            status = _absorb(state, slot, then)
        else:
            _reward_awaited(state, find_slot(state.awaiting, ticket, issuer), reward, then == END)
    clear_reported(state)
    return status


@inlined
def clear_reported(state: State) -> None:
    for c in range(len(state.reported)):
        state.reported[c] = math.nan


@inlined
def _add_reward(table: Pending, slot: int, reward: float) -> None:
    if not math.isnan(reward):
        table.slots[slot].reward += reward
        table.slots[slot].rewarded = True


@kernel
def _await(state: State, slot: int) -> None:
    """Move a pending decision, whose holds have ended, to those that await a reward."""
    entry, table = state.pending.slots[slot], state.awaiting
    at = take_slot(table, entry.ticket)
    moved = table.slots[at]
    moved.issuer, moved.action, moved.time = entry.issuer, entry.action, entry.time
    moved.reward, moved.rewarded = entry.reward, entry.rewarded
    awaiting.fold(state.folding, state.job, state.pending.context[slot], table.context[at])
    if entry.action != RETIRED:
        policy.count_waiting(state.policy, entry.action, -1.0)
    free_slot(state.pending, slot)
    if table.chain[0].count > table.most:
        _reward_awaited(state, table.links[NO_SLOT].newer, math.nan, True)


@kernel
def _reward_awaited(state: State, slot: int, reward: float, final: bool) -> None:
    entry = state.awaiting.slots[slot]
    _add_reward(state.awaiting, slot, reward)
    if not final:
        return
    total = entry.reward if entry.rewarded else state.default_reward
    if entry.action != RETIRED:
        if not math.isnan(total):
            awaiting.unfold(state.folding, state.job, state.awaiting.context[slot])
            policy.complete_context(state.policy, state.job, state.folding.context)
        policy.count_waiting(state.policy, entry.action, 1.0)
        policy.learn_reward(state.policy, state.job, state.folding.context, entry.action, total)
    free_slot(state.awaiting, slot)


@kernel
def _seat_key_of(state: State, slot: int, c: int) -> bool:
    """Seat a pending decision's key, if the constraint has `by`. Returns False if that key has been deleted."""
    s = state.keys.seat_of[c]
    if s != NO_KEY and state.pending.keys[slot, s] > 0:
        keys.seat_key(state.keys, state.ledger, s, state.pending.keys[slot, s] - 1, math.nan)
    return bool(s == NO_KEY or state.pending.keys[slot, s] > 0)


@inlined
def _unseat(state: State, c: int) -> None:
    if state.keys.seat_of[c] != NO_KEY:
        keys.unseat_key(state.keys, state.ledger, state.keys.seat_of[c])


@inlined
def _account_charged(job: Job, c: int, action: int) -> int:
    """RETIRED if the account was the action's own, and has gone with it."""
    return RETIRED if action == RETIRED and job.each[c] else int(job.account_of[c, max(action, 0)])


@kernel
def _absorb(state: State, slot: int, then: int) -> int:
    """Settle the holds that have a reported usage; and, unless the decision is to be kept, the rest."""
    ledger, pending, job = state.ledger, state.pending, state.job
    entry, context, status = pending.slots[slot], pending.context[slot], DONE
    for c in range(len(job.late)):
        reported = not math.isnan(state.reported[c])
        if not pending.holding[slot, c] or not (reported or then != KEEP):
            continue
        k, held = _account_charged(job, c, entry.action), pending.charged[slot, c]
        pending.holding[slot, c] = False
        if k == RETIRED or (len(job.key_cells) and not _seat_key_of(state, slot, c)):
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
        _unseat(state, c)
    # A decision that expires while memory has no room for it to wait ends instead.
    if then == AWAIT and state.awaiting.chain[0].count <= len(state.awaiting.slots) - SPARE_SLOTS:
        _await(state, slot)
    elif then != KEEP:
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
    now = state.ledger.clock[0].time
    while True:
        slot = overdue_slot(state.pending, now)
        if slot == NO_SLOT:
            break
        clear_reported(state)  # A call that was interrupted may have left its bill there.
        _absorb(state, slot, AWAIT if state.awaits_rewards else END)
        state.pending.counts[0].expired += 1
    while True:
        slot = overdue_slot(state.awaiting, now)
        if slot == NO_SLOT:
            break
        _reward_awaited(state, slot, math.nan, True)


@inlined
def cancel(state: State, ticket: int, issuer: int) -> int:
    """Undo a decision that was never carried out."""
    ledger, pending, job = state.ledger, state.pending, state.job
    slot = find_slot(pending, ticket, issuer)
    if slot == NO_SLOT:
        return NOT_PENDING
    entry = pending.slots[slot]
    for c in range(len(job.late)):
        if not _seat_key_of(state, slot, c):
            continue
        for k in range(job.account_of[c, 0], job.account_of[c, -1] + 1):
            used = k == _account_charged(job, c, entry.action)
            charged = pending.charged[slot, c] if used else 0.0
            held = charged if used and pending.holding[slot, c] else math.nan
            taken = entries.undo(ledger, k, held, charged, pending.allowance[slot, k], entry.time)
            policy.refund(state.policy, ledger, k, (pending.expected[slot, c] if used else 0.0) - taken)
        _unseat(state, c)
    _end(state, slot, math.nan)
    return DONE
