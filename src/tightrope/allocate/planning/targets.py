"""What each account should aim at: to be settled by the horizon, and to stay within its backlog."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tightrope.allocate.forecasting.season import Season, cycles_seen, phase
from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Kept, Records, records
from tightrope.ledger.accounts import Rule
from tightrope.persistence.parts import stored

REPAY, _SPEND = 0.25, 0.5
"""The shares of the time left over which a debt is repaid, and a surplus spent."""
REPAY_BESIDE_STOCKS = 0.5
"""A planned stock moves work between hours, which swings the other balances. Those swings need no hurry."""
_RESERVE, _RELEASE = 0.5, 0.25
"""A reserve of this share of the balance's usual swing is kept, and released in this last share of the run."""
_RESTING_BACKLOG = 0.4
"""Where in its range a bounded balance rests, from the top."""
_BACKLOG_TIME = 0.4
"""It is pulled back there in this share of the rounds that it takes to cross the range."""
_SEASONS_REMEMBERED = 6
_SPARE = 2.0
"""The rounds of a hard budget that are kept back for hard floors, times the root of the rounds left."""


class Magnitude:
    excess: float
    """The mean size of a round's excess."""
    debt: float
    """The mean size of the debt."""


@stored("targets", names={"magnitudes.excess": "swings.excess", "magnitudes.debt": "swings.debt"})
class Targets(NamedTuple):
    magnitudes: Annotated[Records[Magnitude], Kept("account")]
    usual: Annotated[Floats, Kept("account")]
    """By phase: how far the excess is above what the prices led to expect."""
    owed: Annotated[Floats, Kept("account")]
    """By phase: the part of the debt that is only the season's, and that the season will take back."""


def new_targets(accounts: int, longest_season: int) -> Targets:
    usual, owed = np.zeros((2, accounts, longest_season))
    return Targets(records(Magnitude, accounts), usual, owed)


@kernel
def note(targets: Targets, season: Season, current: Round, k: int, surprise: float, age: int) -> None:
    rounds, magnitude = current.ledger.clock[0].rounds, targets.magnitudes[k]
    if age == 1:
        magnitude.excess = magnitude.debt = 0.0
    magnitude.excess += (abs(current.excess[k]) - magnitude.excess) / age
    magnitude.debt += (abs(current.debt[k]) - magnitude.debt) / age
    # In its first season the prices still chase the cycle, and hide it.
    seasons = cycles_seen(season, rounds - 1)
    if seasons == 0:
        return
    length, now, usual, owed = (
        season.cycle[0].length,
        phase(season, rounds - 1),
        targets.usual[k],
        targets.owed[k],
    )
    usual[now] += (surprise - usual[now]) / min(seasons, _SEASONS_REMEMBERED)
    if now == length - 1:
        mean = running = level = 0.0
        for at in range(length):
            mean += usual[at] / length
        for at in range(length):
            owed[at] = running
            running, level = running + usual[at] - mean, level + running / length
        for at in range(length):
            owed[at] -= level


@inlined
def rounds_to_settle(current: Round) -> int:
    """Without a horizon, or past it, the run is taken to be half over."""
    rounds, horizon = current.ledger.clock[0].rounds, current.ledger.horizon
    return horizon - rounds if rounds < horizon else rounds


@inlined
def wanted_excess(targets: Targets, season: Season, current: Round, k: int, repay_share: float) -> float:
    """The mean excess that would settle an account per round. A bounded one is left to `backlog_push`."""
    rule, magnitude, ledger = current.ledger.rules[k], targets.magnitudes[k], current.ledger
    if min(rule.carry, rule.capacity) < math.inf:
        return 0.0
    rounds, left, debt = ledger.clock[0].rounds, rounds_to_settle(current), float(current.debt[k])
    ends = rounds < ledger.horizon
    if cycles_seen(season, rounds) >= 2:
        debt += (targets.owed[k, phase(season, ledger.horizon)] if ends else 0.0) - targets.owed[
            k, phase(season, rounds)
        ]
    if not rule.exact:
        reserve = _RESERVE * magnitude.debt
        if rule.hard:
            reserve += max(2.0 * magnitude.excess * math.sqrt(math.sqrt(rounds)) - rule.overdraft, 0.0)
        debt += reserve * (min(left / (_RELEASE * ledger.horizon), 1.0) if ends else 1.0)
    return -debt / max((repay_share if debt > 0.0 or rule.exact else _SPEND) * left, 1.0)


@inlined
def work_waiting(current: Round) -> tuple[float, bool]:
    """The longest debt of a floor per round, in rounds of its allowance; and whether such a floor is hard."""
    ledger, waiting, any_hard = current.ledger, 0.0, False
    for k in range(len(current.debt)):
        rule, allowed = ledger.rules[k], abs(ledger.accounts[k].allowed)
        if rule.per_round and rule.sign < 0.0 and allowed > 0.0:
            waiting = max(waiting, current.debt[k] * ledger.clock[0].rounds / allowed)
            any_hard = any_hard or rule.hard
    return waiting, any_hard


@inlined
def spare_rounds(current: Round, k: int, waiting: float, any_hard: bool) -> float:
    """How many more rounds than are left a budget is spread over, so that the floors can still be met.

    Work that waits must be done by the horizon. A hard floor forces spending in every round, at any price.
    """
    rule, left = current.ledger.rules[k], current.rounds_left[k] - 1.0
    if rule.sign < 0.0 or rule.exact or current.ledger.accounts[k].balance <= 0.0:
        return 0.0
    is_last = left == current.ledger.horizon - current.ledger.clock[0].rounds
    forced = rule.hard and any_hard
    return (waiting if is_last or forced else 0.0) + (_SPARE * math.sqrt(left) if forced else 0.0)


@inlined
def backlog_push(current: Round, k: int, usual: float) -> float:
    """The excess to shed in the next round, as a balance nears the end of its range.

    `usual` is the mean size of a round's excess.
    """
    rule, debt = current.ledger.rules[k], float(current.debt[k])
    highest, allowed = min(rule.carry, rule.capacity), rule.overdraft + current.ledger.accounts[k].not_due
    bounded = highest < math.inf
    if not bounded and allowed == 0.0:
        return 0.0
    # A soft limit without an overdraft still needs some room to learn its price in.
    depth = allowed if rule.hard or allowed > 0.0 else 2.0 * usual
    top, left = highest if bounded else 0.0, rounds_to_settle(current)
    time = max(min(_BACKLOG_TIME * (depth + top) / usual if usual > 0.0 else math.inf, _SPEND * left), 1.0)
    resting = (_RESTING_BACKLOG * (depth + top) - top) * min(left / (3.0 * time), 1.0)
    if bounded:
        return (debt - resting) / time
    return (max(debt - resting, 0.0) + (min(debt + resting, 0.0) if rule.exact else 0.0)) / time


@inlined
def most_debt(targets: Targets, current: Round, k: int) -> float:
    """After the round being planned: the overdraft, or less if there would be no time to repay that."""
    rule: Rule = current.ledger.rules[k]
    rounds, horizon = current.ledger.clock[0].rounds, current.ledger.horizon
    most = rule.overdraft if rule.hard or rule.overdraft > 0.0 else math.inf
    if current.reserves.spans[k].is_watched:
        most = -current.reserves.spans[k].safe_floor
    if rounds < horizon and rounds > 0:
        most = min(most, targets.magnitudes[k].excess * (horizon - rounds - 1))
    return most
