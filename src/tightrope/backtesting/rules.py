"""Simple rules that someone might follow instead of the policy."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightrope.backtesting.result import Result, Yardstick, allowance_of, trace_of
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Exactly, Problem
from tightrope.problem.derived import accounts_of

_MOST_NUMBERS, _FEWEST_ROUNDS = 4_000_000, 500


@dataclass(frozen=True, kw_only=True)
class Rule(Yardstick):
    so_far: Floats | None = field(default=None, repr=False, compare=False)
    """The objective at the checkpoints of the run's trace, where that is known."""
    sampled: bool = False
    action: str | None = None
    """The one that it always takes."""

    @property
    def keeps_limits(self) -> bool:
        return not self.shortfall and not any(each.missed for each in self.periods.values())


def sampled_rounds(result: Result, numbers_per_round: int) -> Ints:
    """All the rounds; or, of a long run, a random sample in order."""
    size = max(_FEWEST_ROUNDS, _MOST_NUMBERS // numbers_per_round)
    if result.rounds <= size:
        return np.arange(result.rounds)
    return np.sort(np.random.default_rng(0).choice(result.rounds, size, replace=False))


def scored(
    problem: Problem, result: Result, objective: Floats, mean_usage: Floats, gross: NDArray[Any] | None = None
) -> Rule:
    """From the objective in each of `sampled_rounds`, or its mean alone, and each account's usage a round.

    `gross` has the sizes of the amounts that each usage is the net of, whose rounding is no shortfall.
    """
    shortfall = {}
    for k, (terms, usage) in enumerate(zip(accounts_of(problem), mean_usage.tolist(), strict=True)):
        rule, allowance = terms.constraint, allowance_of(result, terms.name)
        excess = rule.sign * (usage * result.rounds - allowance)
        behind = (abs(excess) if isinstance(rule, Exactly) else excess) - rule.overdraft
        if behind > 1e-8 * max(abs(allowance), 0.0 if gross is None else gross[k] * result.rounds):
            shortfall[terms.name] = behind
    total, count = float(objective.mean()) * result.rounds + 0.0, len(objective)
    if count == 1:
        return Rule(objective=total, shortfall=shortfall)
    rounds = trace_of(result).rounds
    seen = np.ceil(rounds * count / result.rounds).astype(np.int64)
    so_far = objective.cumsum()[seen - 1] / seen * rounds
    return Rule(objective=total, shortfall=shortfall, so_far=so_far, sampled=count < result.rounds)
