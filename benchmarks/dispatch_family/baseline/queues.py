"""Prices from virtual queues that scale themselves, and aim at a small reserve."""

import math

from tightrope.dispatch.core.job import Job, expected_usage
from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats, Records
from tightrope.ledger.accounts import Ledger


class Queue:
    length: float
    squares: float
    """Of usage less allowance, summed over the rounds."""
    revision: float
    """What feedback has added to the expected usage since the last round."""


@inlined
def _weight(accounts: int, rounds: int) -> float:
    return math.sqrt(math.sqrt(accounts) * rounds)


@inlined
def set_prices(queues: Records[Queue], past: int, reward_spread: float, prices: Floats) -> None:
    for k in range(len(queues)):
        scale = _weight(len(queues), past + 1) * queues[k].squares
        prices[k] = reward_spread * queues[k].length * past / scale if scale > 0.0 else 0.0


@inlined
def advance(queues: Records[Queue], job: Job, ledger: Ledger, action: int) -> None:
    """For ceilings and floors per round, and for ceilings on the whole run."""
    rounds = ledger.clock[0].rounds
    for c in range(len(job.late)):
        charged = job.account_of[c, action] if action < job.account_of.shape[1] else -1
        for k in range(job.account_of[c, 0], job.account_of[c, -1] + 1):
            queue, rule, balance = queues[k], ledger.rules[k], ledger.accounts[k].balance
            allowance = job.allowance.values[0, k] / (1 if rule.per_round else ledger.horizon)
            usage = expected_usage(job, c, action) if k == charged else 0.0
            excess = rule.sign * (usage - allowance) + queue.revision
            queue.revision = 0.0
            queue.squares += excess * excess
            spread = math.sqrt(queue.squares / rounds)
            if rule.per_round:
                gap = 2.0 * spread * math.sqrt(math.sqrt(rounds)) - balance
                nudge = gap / (2.0 * _weight(len(queues), rounds)) if gap > 0.0 else gap / rounds
            else:
                left = ledger.horizon - rounds
                nudge = (allowance * left - balance) / max(left, 1)
            queue.length = max(queue.length + excess + min(max(nudge, -spread), spread), 0.0)
