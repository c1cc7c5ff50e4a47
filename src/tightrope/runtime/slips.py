"""A slip that is taken back must leave no trace in the policy's prices and running scales.

No rule can tell a slip from an honest large amount when it comes, so every amount counts. But before an
outsized one does, the policy's price history is copied to a restore point. If a correction, a cancellation,
a refund or a new limit later takes the amount back, the policy goes on from that copy.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from tightrope.ledger.accounts import Ledger
from tightrope.ledger.sizes import OUTSIZED, SETTLED_AFTER
from tightrope.persistence.parts import Saved
from tightrope.problem.constraints import AccountTerms

MOST_POINTS = 4


class Suspect(msgspec.Struct, frozen=True):
    """An account as it stood just before an outsized amount."""

    account: int
    rounds: int
    position: float
    allowance: float
    scale: float
    settled: bool
    """Could the scale be relied on yet?"""


class RestorePoint(NamedTuple):
    suspects: tuple[Suspect, ...]
    prices: Saved


class Books(NamedTuple):
    ledger: Ledger
    terms: Sequence[AccountTerms]

    def suspect(self, k: int) -> Suspect:
        account, allowance = self.ledger.accounts[k], self.terms[k].allowance
        # A period's balance jumps with each grant, so there a slip shows in the usage.
        position = account.balance if self.ledger.rules[k].per_round else account.used + account.held
        return Suspect(
            k,
            int(self.ledger.clock[0].rounds),
            float(position),
            0.0 if isinstance(allowance, str) else allowance,
            float(account.scale) if account.sized >= 2 else 0.0,
            bool(account.sized >= SETTLED_AFTER),
        )

    def ordinary_size(self, then: Suspect) -> float:
        if then.settled:
            return then.scale
        # What came later must tell, though a slip that was repeated has raised the scale too.
        return max(
            then.scale, min(self.suspect(then.account).scale, OUTSIZED * abs(then.allowance) or math.inf)
        )

    def drift(self, then: Suspect) -> float:
        """How far the account is from where it stood."""
        now = self.suspect(then.account)
        raised = abs(now.allowance) > OUTSIZED * abs(then.allowance)
        return abs(now.position - then.position) + (abs(now.allowance) if raised else 0.0)

    def is_astray(self, then: Suspect) -> bool:
        """Further than ordinary rounds could have taken it."""
        rounds = int(self.ledger.clock[0].rounds) - then.rounds
        return self.drift(then) > self.ordinary_size(then) * (OUTSIZED + rounds)


def still_needed(points: Sequence[RestorePoint], books: Books) -> tuple[RestorePoint, ...]:
    kept = (point._replace(suspects=tuple(filter(books.is_astray, point.suspects))) for point in points)
    return tuple(point for point in kept if point.suspects)


def with_new_point(points: Sequence[RestorePoint], books: Books, prices: Saved) -> tuple[RestorePoint, ...]:
    """For the accounts that the ledger has flagged, unless an earlier slip of theirs still stands."""
    flagged = np.flatnonzero(books.ledger.outsized).tolist()
    books.ledger.outsized[:] = False
    points = still_needed(points, books)
    covered = {each.account for point in points for each in point.suspects}
    if not (suspects := tuple(books.suspect(k) for k in flagged if k not in covered)):
        return points
    # Points from before there was a scale are nearly always needless, so they make way first.
    spare = min(points, key=lambda point: any(each.settled for each in point.suspects), default=None)
    kept = [point for point in points if len(points) < MOST_POINTS or point is not spare]
    return (*kept, RestorePoint(suspects, copied(prices)))


def drifts(points: Sequence[RestorePoint], books: Books) -> dict[Suspect, float]:
    return {each: books.drift(each) for point in points for each in point.suspects if books.is_astray(each)}


def restore_if_taken_back(
    points: Sequence[RestorePoint], books: Books, before: dict[Suspect, float], prices: Saved, least: float
) -> tuple[tuple[RestorePoint, ...], list[Suspect]]:
    """After an entry, given the `drifts` before it. It must have undone at least `least` ordinary amounts.

    Returns the points that remain, and the accounts whose slip was taken back.
    """

    def taken_back(then: Suspect) -> bool:
        ordinary, latest = books.ordinary_size(then), books.suspect(then.account).scale
        was, now = before.get(then, 0.0), books.drift(then)
        outsized = was - now > max(least * ordinary, 2.0 * latest) and (ordinary > 0.0 or least == OUTSIZED)
        return outsized and (now < was / 4.0 or not books.is_astray(then))

    mended = [each for point in points for each in point.suspects if taken_back(each)]
    for position, point in enumerate(points):
        if not set(mended).isdisjoint(point.suspects) and fits(point.prices, prices):
            overwrite(prices, point.prices)
            # The later points were copied from prices that this slip had spoiled.
            points = [
                *points[:position],
                *(later._replace(prices=point.prices) for later in points[position:]),
            ]
            break
    for then in mended:
        account = books.ledger.accounts[then.account]
        account.scale = books.ordinary_size(then)
        account.sized = account.sized if account.scale else 0
    return still_needed(points, books), mended


def fits(copy: Saved, prices: Saved) -> bool:
    """It does not if the problem, or the release, has changed the policy's layout since."""

    def layout(saved: Saved) -> object:
        return saved.versions, {name: (array.shape, array.dtype) for name, array in saved.arrays.items()}

    return layout(copy) == layout(prices)


def copied(prices: Saved) -> Saved:
    return Saved(prices.versions, {name: array.copy() for name, array in prices.arrays.items()})


def overwrite(prices: Saved, source: Saved) -> None:
    for name, array in prices.arrays.items():
        array[...] = source.arrays[name]
