"""Accounts whose constraint was removed. They are kept, so that putting it back does not refill a budget."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tightrope.jit.state import carry_over, column
from tightrope.ledger import sums
from tightrope.ledger.accounts import Ledger, ledger_for
from tightrope.problem.constraints import AccountTerms, AtLeast, AtMost, Constraint, Exactly, zone_name


class Identity(msgspec.Struct, frozen=True):
    """An account's name, and the terms that its history was kept under."""

    name: str
    key: str
    per: str
    timezone: str
    late: bool
    by: str | None = None
    starts: str | None = None
    rolling: bool = False


class Dormant(NamedTuple):
    identities: tuple[Identity, ...]
    ledger: Ledger


def identity_of(account: AccountTerms) -> Identity:
    constraint = account.constraint
    starts = None if constraint.starts is None else str(constraint.starts)
    return Identity(
        account.name,
        constraint.key,
        constraint.per,
        zone_name(constraint),
        constraint.late,
        constraint.by,
        starts,
        constraint.rolling,
    )


def new_dormant(identities: Sequence[Identity] = ()) -> Dormant:
    kinds: dict[str, type[Constraint]] = {"at_least": AtLeast, "exactly": Exactly}
    constraints = [
        kinds.get(each.key, AtMost)(0.0, per=each.per, by=each.by, rolling=each.rolling)
        for each in identities
    ]
    return Dormant(tuple(identities), ledger_for(constraints, None))


def exchanged(
    dormant: Dormant, before: Ledger, old: Sequence[AccountTerms], ledger: Ledger, new: Sequence[AccountTerms]
) -> Dormant:
    """Wake in `ledger` the accounts that `new` brings back, and put away those of `before` that it lacks."""
    was, now = [identity_of(account) for account in old], [identity_of(account) for account in new]
    time, live = before.clock[0].time, set(now)
    asleep = [
        each if _still_matters(dormant.ledger, k, time) else None for k, each in enumerate(dormant.identities)
    ]
    result = new_dormant([each for each in (*asleep, *was) if each is not None and each not in live])
    # A ceiling wakes even after its period, in case the time that ended that was wrong.
    waking = [each if each.key == "at_most" else asleep[k] for k, each in enumerate(dormant.identities)]
    _move(dormant.ledger, waking, ledger, now)
    _move(dormant.ledger, asleep, result.ledger, result.identities)
    _move(before, was, result.ledger, result.identities)
    for clock in (ledger.clock[0], result.ledger.clock[0]):
        clock.rounds, clock.time, clock.next_boundary = before.clock[0].rounds, time, -math.inf
    column(result.ledger.accounts, "deadlines")[:] = column(result.ledger.accounts, "not_due")[:] = 0
    for k in np.flatnonzero(column(result.ledger.accounts, "holds")).tolist():
        # Their bills can no longer be given, so they count in full.
        account = result.ledger.accounts[k]
        account.used = sums.add_sum(account.used_sum, account.held_sum, 1.0)
        account.held = sums.reset(account.held_sum, 0.0)
        account.unreported, account.holds = account.unreported + account.holds, 0
    return result


def _still_matters(ledger: Ledger, k: int, time: float) -> bool:
    """Until its period ends; or for as long as a ceiling has a debt that later periods would inherit."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    owes = rule.sign > 0 and not rule.exact and account.balance < 0.0
    return bool(not rule.on_calendar or not -math.inf < account.period_end <= time or owes)


def _move(source: Ledger, old: Sequence[Any], target: Ledger, new: Sequence[Any]) -> None:
    carry_over(source, target, {"account": (old, new)})
