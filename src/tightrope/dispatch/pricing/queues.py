"""The default policy's prices: virtual queues that scale themselves, and aim at a small reserve.

A price is its queue, times the spread of the rewards, over the mean square of a round's excess usage
and the root of the number of rounds. So it has the right units, and steadies as rounds go by.
"""

import math

from tightrope.dispatch.core.job import Job, expected_usage
from tightrope.dispatch.core.traffic import Outlook, Traffic
from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.state import Floats, Records
from tightrope.ledger.accounts import Account, Ledger, Rule, shortfall
from tightrope.ledger.sizes import OUTSIZED

_GAIN = 0.45
"""A lower gain chases noise and cycles less, and lets the balance swing more."""
_RESERVE = 2.0
_BUILD_UP, _SPEND_DOWN = 0.7, 3.0
"""How hard a balance below its reserve is pushed up, and one above it is spent."""
_LUMP_SHARE = 0.03
"""The most of all the allowance that is kept idle so that the largest usage or hold fits."""
_OUTLIER = 5.0


class Queue:
    length: float
    rounds: float
    """The rounds that it remembers: all of them, or at most its memory or one calendar period's."""
    mean_square: float
    """Of usage less allowance."""
    revision: float
    """What feedback has added to the expected usage since the last round."""
    largest_charge: float


@inlined
def _weight(rounds: float, accounts: int) -> float:
    return math.sqrt(math.sqrt(accounts) * rounds)


@inlined
def _price_per_unit(queue: Queue, accounts: int, reward_spread: float, mean_square: float) -> float:
    scale = _weight(queue.rounds + 1.0, accounts) * mean_square
    return _GAIN * reward_spread / scale if scale > 0.0 else 0.0


@inlined
def set_prices(queues: Records[Queue], reward_spread: float, prices: Floats) -> None:
    for k in range(len(queues)):
        prices[k] = queues[k].length * _price_per_unit(
            queues[k], len(queues), reward_spread, queues[k].mean_square
        )


@inlined
def _count(queue: Queue, excess: float, allowance: float, most_rounds: float) -> None:
    """One very dear job must not set the scale, or the price would be too slow for all the others."""
    usual = max(queue.mean_square, allowance * allowance)
    square = min(excess * excess, _OUTLIER**2 * usual) if usual > 0.0 else excess * excess
    queue.rounds = min(queue.rounds + 1.0, most_rounds)
    queue.mean_square += (square - queue.mean_square) / queue.rounds


@inlined
def _nudge(queue: Queue, rule: Rule, account: Account, accounts: int, rounds_left: int) -> float:
    """A push towards the reserve, without which the guard would keep the queue empty and mute the price."""
    spread = math.sqrt(queue.mean_square)
    wanted = _RESERVE * spread * math.sqrt(math.sqrt(queue.rounds))
    if rule.hard:
        wanted += min(queue.largest_charge, _LUMP_SHARE * account.allowed)
    reserve = 0.0 if rule.exact else max(wanted - rule.overdraft, 0.0)
    gap = min(reserve, (rule.carry - rule.overdraft) / 2.0) - account.balance
    nudge = gap * (
        _BUILD_UP / _weight(queue.rounds, accounts) if gap > 0.0 or rule.exact else _SPEND_DOWN / queue.rounds
    )
    if rounds_left > 0 and account.balance < 0.0:
        return max(min(nudge, spread), min(-account.balance / rounds_left, _OUTLIER * spread))
    return min(max(nudge, -spread), spread)


@inlined
def _even_share(queue: Queue, rule: Rule, balance: float, outlook: Outlook) -> float:
    """Of what is left of an allowance that was granted whole. Unless a guard does it, some is kept back."""
    kept_back = (
        0.0
        if rule.hard or rule.exact
        else _RESERVE * math.sqrt(queue.mean_square * math.sqrt(outlook.remaining))
    )
    share, bound = (balance - kept_back) / outlook.remaining, 2.0 * queue.largest_charge
    return min(max(share, -bound), bound) if bound > 0.0 or share > 0.0 else share


@kernel
def advance(
    queues: Records[Queue], job: Job, ledger: Ledger, traffic: Traffic, action: int, memory: float
) -> None:
    """Add the round that the ledger has just booked."""
    rounds_left = ledger.horizon - ledger.clock[0].rounds
    for c in range(len(job.late)):
        charged = job.account_of[c, action] if action < job.account_of.shape[1] else -1
        for k in range(job.account_of[c, 0], job.account_of[c, -1] + 1):
            queue, rule, account = queues[k], ledger.rules[k], ledger.accounts[k]
            revision, queue.revision, usage = queue.revision, 0.0, 0.0
            if rule.keyed or rule.rolling:
                continue  # `curves` prices these.
            if rule.hard and shortfall(rule, account) > 0.0:
                # The guard alone repays a breach. A price that kept rising would outlast the correction.
                continue
            if k == charged:
                usage = rule.sign * expected_usage(job, c, action)
                queue.largest_charge = max(queue.largest_charge, abs(usage), job.charge.values[c, action])
            if rule.per_round:
                allowance, most_rounds = rule.sign * job.allowance.values[0, k], memory
            else:
                allowance = _even_share(queue, rule, account.balance + usage, traffic.outlooks[c])
                most_rounds = min(max(traffic.outlooks[c].whole, 1.0), memory)
            excess = usage + revision - allowance
            # Nor must one row's wild allowance, which `carry` may clip with no correction to follow.
            bound = OUTSIZED * account.scale if abs(allowance) > OUTSIZED * account.scale > 0.0 else math.inf
            _count(queue, min(abs(excess), bound), allowance if bound == math.inf else 0.0, most_rounds)
            queue.length += excess + (
                _nudge(queue, rule, account, len(queues), rounds_left) if rule.per_round else 0.0
            )
            if not rule.exact:
                queue.length = max(queue.length, 0.0)
