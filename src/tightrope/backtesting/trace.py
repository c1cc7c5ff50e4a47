"""A run as it went, at a bounded number of checkpoints taken between fused calls."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tightrope.jit.state import Flags, Floats, Ints, column
from tightrope.ledger.accounts import Ledger

EACH_OPTIMUM = "each_optimum"
"""Among a trace's yardsticks: the cost of each round's own optimum, against which regret is dynamic."""
_MOST_CHECKPOINTS, _FEWEST_CHECKPOINTS = 300, 20
_MOST_NUMBERS = 1_000_000
"""Checkpoints x (accounts + items). A wider problem gets fewer checkpoints."""


@dataclass(frozen=True, kw_only=True)
class Trace:
    """T checkpoints of the K accounts that are not keys. A *stretch* is the rounds since the checkpoint before."""

    rounds: Ints
    """(T,) the rounds played so far."""
    objective: Floats
    """(T,) the reward or cost so far."""
    balances: Floats
    lowest: Floats
    highest: Floats
    """(T, K) the balances at the checkpoint, and their range over its stretch."""
    prices: Floats
    amounts: Floats
    """(T, items) sums over the stretch: each action's jobs and then the declines, or each variable."""
    yardsticks: dict[str, Floats] = field(default_factory=dict)
    """(T,) the objective so far, for the yardsticks that are played round by round."""


class Recorder:
    """Kernels widen `extremes` in every round, and Python calls `mark` about every `stride` rounds."""

    def __init__(self, rounds: float, accounts: int, items: int) -> None:
        count = min(_MOST_CHECKPOINTS, max(_FEWEST_CHECKPOINTS, _MOST_NUMBERS // (accounts + items)))
        self.stride = max(1, math.ceil(rounds / count))
        self.extremes = np.tile([np.inf, -np.inf], (accounts, 1))
        self.rounds: list[int] = []
        self._marks: list[Floats] = []
        self._shown: Flags | slice = slice(None)

    def mark(self, ledger: Ledger, prices: Floats, final: bool = False) -> bool:
        """Take a checkpoint if one is due, and say so. The `final` one replaces any of the same round."""
        now, last = int(ledger.clock[0].rounds), self.rounds[-1] if self.rounds else 0
        if not final and now // self.stride == last // self.stride:
            return False
        if not self.rounds:
            # A constraint with `by` has a seat in the ledger, which is empty between jobs.
            self._shown = ~column(ledger.rules, "keyed")
        balances = column(ledger.accounts, "balance")
        lowest, highest = np.minimum(self.extremes[:, 0], balances), np.maximum(self.extremes[:, 1], balances)
        if self.rounds and now == last:
            _, low, high, _ = self._marks.pop()
            lowest, highest = np.minimum(lowest, low), np.maximum(highest, high)
        self.rounds[len(self._marks) :] = [now]
        self._marks.append(np.array([balances, lowest, highest, prices]))
        self.extremes[:] = np.inf, -np.inf
        return True

    def trace(self, objective: Floats, amounts: Floats, yardsticks: dict[str, Floats] | None = None) -> Trace:
        balances, lowest, highest, prices = np.stack(self._marks, axis=1)[:, :, self._shown]
        return Trace(
            rounds=np.array(self.rounds),
            objective=objective,
            balances=balances,
            lowest=lowest,
            highest=highest,
            prices=prices,
            amounts=amounts,
            yardsticks=yardsticks or {},
        )

    def trace_of_jobs(self, objective: Floats, options: Ints, actions: int) -> Trace:
        """From each round's reward or cost, and its option."""
        stretches = pairwise([0, *self.rounds])
        counts = [np.bincount(options[start:end], minlength=actions + 1) for start, end in stretches]
        return self.trace(so_far(objective, self.rounds), np.array(counts, float))


def so_far(per_round: Floats, checkpoints: Ints | list[int]) -> Floats:
    """The sum up to each checkpoint, of which the last is the end."""
    return np.add.reduceat(per_round, np.r_[0, checkpoints[:-1]].astype(np.int64)).cumsum(axis=0)
