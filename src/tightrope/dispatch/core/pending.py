"""Decisions that wait for feedback: slots that are reused, chained by age, and found by ticket."""

import math
from itertools import count as counting_from
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.jit.kernels import inlined
from tightrope.jit.state import Flags, Floats, Ints, Kept, Records, column, history, records
from tightrope.persistence.parts import added, require, stored

TAG_BITS = 24
"""A ticket is a decision's round, counted from 1, followed by this many bits: 0 if the job was declined."""
NO_SLOT = 0
"""Slot 0 is never used. It closes the chain into a ring."""
RETIRED = -1
"""The action of a decision whose action has since been removed from the problem."""
FEWEST_SLOTS = 16
SPARE_SLOTS = 2
"""Slot 0, and one for the decision that is added before the oldest expires."""
_WORTH_GIVING_BACK = 2**22
"""Bytes."""


class Slot:
    ticket: int
    """0 marks a free slot."""
    issuer: int
    """Tells apart decisions that got the same ticket before and after a restart."""
    action: int
    time: float
    reward: float
    rewarded: bool
    order: int
    """How many had been added to its table when it was."""


class Counts:
    expired: int
    added: int


class Link:
    older: int
    newer: int
    """It also chains the free slots."""
    next_in_bucket: int


class Chain:
    count: int
    first_free: int


def check_tickets(pending: "Pending") -> None:
    tickets = column(pending.slots, "ticket")
    require((tickets % 2**TAG_BITS > 0).all() and (tickets > 0).all(), "pending decisions")
    require(
        (column(pending.slots, "order") <= pending.counts[0].added).all() and (pending.keys >= 0).all(),
        "pending decisions",
    )
    require(len(np.unique(tickets >> TAG_BITS)) == len(tickets), "pending decisions")


@stored(
    "pending",
    required=True,
    migrations=[added("slots.order", "counts.added", "keys")],
    check=check_tickets,
    not_finite=("context",),
)
class Pending(NamedTuple):
    counts: Annotated[Records[Counts], Kept()]
    slots: Annotated[Records[Slot], Kept("slot")]
    context: Annotated[Floats, Kept("slot", "cell")]
    allowance: Annotated[Floats, Kept("slot", "account")]
    charged: Annotated[Floats, Kept("slot", "constraint")]
    expected: Annotated[Floats, Kept("slot", "constraint")]
    holding: Annotated[Flags, Kept("slot", "constraint")]
    keys: Annotated[Ints, Kept("slot", "seat")]
    """For each constraint with `by`: 1 more than the number of the key, or 0 if it has none."""
    chain: Records[Chain]
    links: Records[Link]
    buckets: Ints
    """A hash table by ticket. It and the chains follow from the tickets, by `relink`."""
    timeout: float
    most: int
    fewest: int
    """With fewer decisions than this, room is given back."""


def new_pending(
    slots: int,
    context: int,
    accounts: int,
    constraints: int,
    timeout: float,
    most: int,
    kind: type[Pending] = Pending,
    seats: int = 0,
) -> Pending:
    prime = next(n for n in counting_from(slots | 1, 2) if all(n % d for d in range(3, math.isqrt(n) + 1, 2)))
    pending = kind(
        counts=records(Counts),
        slots=records(Slot, slots),
        context=np.zeros((slots, context)),
        allowance=np.zeros((slots, accounts)),
        charged=np.zeros((slots, constraints)),
        expected=np.zeros((slots, constraints)),
        holding=np.zeros((slots, constraints), np.bool_),
        keys=np.zeros((slots, seats), np.int64),
        chain=records(Chain),
        links=records(Link, slots),
        buckets=np.zeros(prime, np.int64),
        timeout=timeout,
        most=most,
        fewest=0,
    )
    relink(pending)
    is_large = slots > 8 * FEWEST_SLOTS and slots * slot_bytes(pending) > _WORTH_GIVING_BACK
    return pending._replace(fewest=slots // 8 if is_large else 0)


def _by_slot(pending: Pending) -> dict[str, Any]:
    return {name: array for name, array, axes in history(pending) if axes}


def slot_bytes(pending: Pending) -> int:
    return 32 + sum(array[:1].nbytes for array in _by_slot(pending).values())


def in_use(pending: Pending) -> Ints:
    """The slots of the waiting decisions, oldest first."""
    tickets = column(pending.slots, "ticket")
    slots = np.flatnonzero(tickets)
    return slots[np.lexsort((tickets[slots], column(pending.slots, "order")[slots]))]


def relink(pending: Pending) -> None:
    tickets, used = column(pending.slots, "ticket"), in_use(pending)
    older, newer, following = (column(pending.links, name) for name in ("older", "newer", "next_in_bucket"))
    ring, free = np.append(NO_SLOT, used), np.append(np.flatnonzero(tickets == 0)[1:], NO_SLOT)
    older[ring], newer[ring], newer[free[:-1]] = np.roll(ring, 1), np.roll(ring, -1), free[1:]
    pending.chain[0].count, pending.chain[0].first_free = len(used), free[0]
    used = used[np.argsort(tickets[used] % len(pending.buckets), kind="stable")]
    buckets = tickets[used] % len(pending.buckets)
    is_first = np.diff(buckets, prepend=-1) != 0
    pending.buckets[:] = NO_SLOT
    pending.buckets[buckets[is_first]] = used[is_first]
    following[used] = np.where(np.roll(is_first, -1), NO_SLOT, np.roll(used, -1))


def moved(pending: Pending, slots: int, most: int) -> Pending:
    """The same decisions, in a table of another size."""
    shape = pending.context.shape[1], pending.allowance.shape[1], pending.charged.shape[1]
    new, used = (
        new_pending(slots, *shape, pending.timeout, most, type(pending), pending.keys.shape[1]),
        in_use(pending),
    )
    for source, target in zip(_by_slot(pending).values(), _by_slot(new).values(), strict=True):
        np.take(source, used, axis=0, out=target[1 : 1 + len(used)], mode="clip")
    new.counts[0].expired, new.counts[0].added = pending.counts[0].expired, pending.counts[0].added
    relink(new)
    return new


def packed(pending: Pending) -> Pending:
    """For storing: only the decisions that wait, oldest first."""
    used = in_use(pending)
    return pending._replace(**{name: array[used] for name, array in _by_slot(pending).items()})


def first_slots(pending: Pending, count: int) -> Pending:
    """For loading: a view of the slots that `packed` decisions go into."""
    return pending._replace(**{name: array[1 : 1 + count] for name, array in _by_slot(pending).items()})


def drop_added_since(pending: Pending) -> None:
    """After its counts and the slots at stake have been put back."""
    tickets = column(pending.slots, "ticket")
    tickets[column(pending.slots, "order") > pending.counts[0].added] = 0
    relink(pending)


def expiring(pending: Pending, time: float, arriving: int = 0) -> Ints:
    """The slots whose decisions may end, by `time` or to make room for so many more."""
    count = column(pending.chain, "count").item()
    crowded_out = count + arriving - min(pending.most, len(pending.slots) - SPARE_SLOTS)
    if not count or (
        crowded_out <= 0 and not time - pending.slots[pending.links[NO_SLOT].newer].time > pending.timeout
    ):
        return np.zeros(0, np.int64)
    tickets = column(pending.slots, "ticket")
    used = np.flatnonzero(tickets)
    ending = time - column(pending.slots, "time")[used] > pending.timeout
    if crowded_out > 0 and len(used):
        # Those of a file of release 1 have no order, and are the oldest.
        order = column(pending.slots, "order")[used]
        ending |= order <= np.partition(order, last := min(crowded_out, len(used)) - 1)[last]
    slots: Ints = used[ending]
    return slots


@inlined
def needs_resizing(pending: Pending, arriving: int) -> bool:
    """`arriving` is how many must fit beside the next one."""
    count, room = pending.chain[0].count + arriving, len(pending.slots) - SPARE_SLOTS
    return (count >= room and pending.most > room) or count < pending.fewest


@inlined
def take_slot(pending: Pending, ticket: int) -> int:
    chain, links = pending.chain[0], pending.links
    slot, newest, bucket = chain.first_free, links[NO_SLOT].older, ticket % len(pending.buckets)
    link = links[slot]
    chain.first_free = link.newer
    link.older, link.newer, link.next_in_bucket = newest, NO_SLOT, pending.buckets[bucket]
    links[newest].newer = links[NO_SLOT].older = pending.buckets[bucket] = slot
    pending.counts[0].added += 1
    # The order comes first, since an undone call finds by it the slots to free.
    pending.slots[slot].order = pending.counts[0].added
    pending.slots[slot].ticket = ticket
    chain.count += 1
    return slot


@inlined
def free_slot(pending: Pending, slot: int) -> None:
    chain, links = pending.chain[0], pending.links
    link, bucket = links[slot], pending.slots[slot].ticket % len(pending.buckets)
    before = pending.buckets[bucket]
    if before == slot:
        pending.buckets[bucket] = link.next_in_bucket
    else:
        while links[before].next_in_bucket != slot:
            before = links[before].next_in_bucket
        links[before].next_in_bucket = link.next_in_bucket
    links[link.older].newer, links[link.newer].older = link.newer, link.older
    pending.slots[slot].ticket, link.newer = 0, chain.first_free
    chain.first_free = slot
    chain.count -= 1


@inlined
def overdue_slot(pending: Pending, time: float) -> int:
    """The oldest decision, if it has waited too long or too many wait; else NO_SLOT."""
    oldest = pending.links[NO_SLOT].newer
    overdue = pending.chain[0].count > pending.most or time - pending.slots[oldest].time > pending.timeout
    return oldest if overdue else NO_SLOT


@inlined
def find_slot(pending: Pending, ticket: int, issuer: int) -> int:
    """The slot of a decision that is still pending; else NO_SLOT."""
    slot: int = pending.buckets[ticket % len(pending.buckets)]
    while slot != NO_SLOT and pending.slots[slot].ticket != ticket:
        slot = pending.links[slot].next_in_bucket
    return slot if pending.slots[slot].issuer == issuer else NO_SLOT
