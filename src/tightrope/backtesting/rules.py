"""Simple rules that someone might follow instead of the policy. They take no notice of the limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.result import Result, Yardstick, allowance_of, trace_of
from tightrope.backtesting.yardsticks.grouped import Partition
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Constraint, Exactly, Problem
from tightrope.problem.derived import accounts_of

_MOST_NUMBERS, _FEWEST_ROUNDS = 4_000_000, 500
_ALL_SHOWN, _MOST_TRIED = 3, 50


@dataclass(frozen=True, kw_only=True)
class Rule(Yardstick):
    so_far: Floats | None = None
    """The objective at the checkpoints of the run's trace, where that is known."""
    sampled: bool = False
    action: str | None = None
    """The one that it always takes."""


def sampled_rounds(result: Result, numbers_per_round: int) -> Ints:
    """All the rounds; or, of a long run, a random sample in order."""
    size = max(_FEWEST_ROUNDS, _MOST_NUMBERS // numbers_per_round)
    if result.rounds <= size:
        return np.arange(result.rounds)
    return np.sort(np.random.default_rng(0).choice(result.rounds, size, replace=False))


def scored(
    problem: Problem,
    result: Result,
    objective: Floats,
    mean_usage: Floats,
    allowances: Floats | None = None,
    gross: NDArray[Any] | None = None,
) -> Rule:
    """From the objective in each of `sampled_rounds`, or its mean alone, and each account's usage a round.

    `allowances` has the totals of the constraints with `by` or `rolling`. `gross` has the sizes of the amounts that
    each usage is the net of, whose rounding is no shortfall.
    """
    shortfall = {}
    for k, (terms, usage) in enumerate(zip(accounts_of(problem), mean_usage.tolist(), strict=True)):
        rule = terms.constraint
        allowance = (
            float(allowances[k])
            if allowances is not None and (rule.by or rule.rolling)
            else allowance_of(result, terms.name)
        )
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


def _shortfalls(partition: Partition, rule: Constraint, usage: Floats) -> dict[str, float]:
    """By account, from each round's usage: the sum of what its periods or windows were over."""
    excess = np.bincount(partition.group, rule.sign * usage) - partition.limits
    excess -= 0.0 if rule.rolling else rule.overdraft
    behind = np.bincount(partition.owner, np.where(excess > 1e-8 * np.abs(partition.limits), excess, 0.0))
    return {partition.names[at]: float(behind[at]) for at in np.flatnonzero(behind).tolist()}


def rules_for_jobs(
    problem: Problem, result: Result, outcomes: Outcomes, partitions: Sequence[Partition] = ()
) -> dict[str, Rule]:
    """Choosing at random, and always one action: each of a few, or the best and the best within the limits."""
    offered, sign = outcomes.offered, 1.0 if result.goal == "reward" else -1.0
    at_random = offered / np.maximum(offered.sum(axis=1, keepdims=True), 1)

    def rewards(plan: Floats) -> Floats:
        return np.where(offered.any(axis=1), (plan * outcomes.rewards).sum(axis=1), outcomes.unoffered_reward)

    def score(plan: Floats) -> Rule:
        usage = np.einsum("nca,na->ca", outcomes.usage, plan) / len(plan)
        by_account = np.bincount(outcomes.account_of.ravel(), usage.ravel(), len(outcomes.names))
        rule = scored(problem, result, sign * rewards(plan), by_account.astype(float), outcomes.allowances)
        for partition in partitions:
            rule.shortfall.pop(outcomes.names[partition.account], None)
            terms = problem.constraints[outcomes.names[partition.account]]
            rule.shortfall.update(
                _shortfalls(partition, terms, (outcomes.usage[:, partition.constraint] * plan).sum(axis=1))
            )
        return rule

    totals = np.where(offered, outcomes.rewards, rewards(at_random)[:, None]).sum(axis=0)
    rules, few = dict[str, Rule](), len(totals) <= _ALL_SHOWN
    for action in np.argsort(-totals, kind="stable")[:_MOST_TRIED].tolist():
        rule = score(np.where(offered[:, [action]], np.arange(len(totals)) == action, at_random))
        if few or not rules or not rule.shortfall:
            where = "" if offered[:, action].all() else " where offered"
            rules[f"Always {problem.actions[action]}{where}"] = replace(rule, action=problem.actions[action])
        if not few and not rule.shortfall:
            break
    return rules | {"At random": score(at_random)}
