"""What is remembered of one run: small, plain, and the same wherever it ran."""

from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from tightrope.backtesting.result import Result, trace_of, unkeyed
from tightrope.backtesting.trace import EACH_OPTIMUM
from tightrope.problem import AtMost, Exactly, Problem
from tightrope.problem.derived import accounts_of

Status = Literal["finished", "diverged", "failed", "unfit"]
_CHECKPOINTS = 100


class Account(msgspec.Struct):
    account: str
    allowance: float
    used: float
    shortfall: float
    worst_shortfall: float
    hard_violation: float | None
    peak_backlog: float
    breaches: int


class Curve(msgspec.Struct):
    """At each checkpoint: the total so far, and the largest shortfall in its own units and as a share."""

    round: list[int] = []
    objective: list[float] = []
    shortfall: list[float] = []
    shortfall_share: list[float] | None = None


class Yardsticks(msgspec.Struct):
    """What holds for a world, whatever the policy."""

    totals: dict[str, float] = {}
    optima: list[float] | None = None
    """Allocate: the cost of each round's own optimum, summed up to each checkpoint."""
    infeasible: list[str] = []
    pooled: dict[str, list[str]] = {}


class RunSummary(msgspec.Struct):
    status: Status
    reason: str | None = None
    curve: Curve = msgspec.field(default_factory=Curve)
    accounts: list[Account] = []
    log_error: float = 0.0
    """On a log: half the width of the interval of the mean a round."""
    yardsticks: Yardsticks | None = None


def summary_of(result: Result, problem: Problem) -> RunSummary:
    trace, measures = trace_of(result), result.measures
    accounts = [
        Account(
            name,
            account.allowance,
            account.used,
            account.shortfall,
            account.worst_shortfall,
            None if measures is None else measures.constraints[name].hard_violation,
            account.peak_backlog,
            account.breaches,
        )
        for name, account in result.constraints.items()
    ]
    finite = np.isfinite(np.column_stack([trace.objective, trace.balances, trace.prices])).all(axis=1)
    if not finite.all():
        return RunSummary(
            "diverged", f"its numbers were no longer finite by round {trace.rounds[~finite][0]:,}"
        )
    kept, shortfalls = _checkpoints(result), _shortfalls(result, problem)
    allowances = np.abs([account.allowance for account in accounts])
    finals = np.array([account.shortfall for account in accounts])

    def largest(units: NDArray[np.float64]) -> list[float]:
        # Keys have no trace, so they count at the last checkpoint alone.
        traced = (shortfalls[kept[:-1]] / units[: shortfalls.shape[1]]).max(axis=1, initial=0)
        return [*traced.tolist(), float((finals / units).max(initial=0))]

    curve = Curve(
        trace.rounds[kept].tolist(),
        [*trace.objective[kept[:-1]].tolist(), result.objective],
        largest(np.ones(len(accounts))),
        largest(allowances) if allowances.all() else None,
    )
    error = 0.0 if result.log is None else result.log.objective.high - result.log.objective.estimate
    return RunSummary("finished", None, curve, accounts, float(error))


def yardsticks_of(result: Result, optimum: float | None) -> Yardsticks:
    totals = {"optimum": optimum, "hindsight": result.hindsight}
    totals |= {name: yardstick.objective for name, yardstick in result.yardsticks.items()}
    optima = trace_of(result).yardsticks.get(EACH_OPTIMUM)
    return Yardsticks(
        {name: float(total) for name, total in totals.items() if total is not None},
        None if optima is None else optima[_checkpoints(result)].tolist(),
        result.infeasible,
        result.pooled,
    )


def _checkpoints(result: Result) -> NDArray[np.int64]:
    count = len(trace_of(result).rounds)
    return np.arange(count - 1, -1, -max(1, count // _CHECKPOINTS))[::-1]


def _shortfalls(result: Result, problem: Problem) -> NDArray[np.float64]:
    """(checkpoint, account). What is due only at a deadline, or when a period ends, is left at 0."""
    shortfalls = np.zeros_like(balances := trace_of(result).balances)
    traced = [terms for terms in accounts_of(problem) if terms.constraint.by is None]
    for k, (terms, account) in enumerate(zip(traced, unkeyed(result).values(), strict=True)):
        rule = terms.constraint
        if account.worst_shortfall and rule.due is None and (rule.per == "round" or isinstance(rule, AtMost)):
            dip = np.abs(balances[:, k]) if isinstance(rule, Exactly) else -balances[:, k]
            shortfalls[:, k] = np.clip(dip - rule.overdraft, 0.0, account.worst_shortfall)
    return shortfalls
