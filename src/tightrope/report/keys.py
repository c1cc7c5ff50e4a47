"""Constraints with `by`: their keys as a distribution, with the worst few by name."""

from typing import NamedTuple

import numpy as np

from tightrope.backtesting.keys import KeyResults
from tightrope.backtesting.result import Result
from tightrope.jit.state import Floats
from tightrope.problem import Constraint
from tightrope.report.limit_wording import limit_in_words
from tightrope.report.wording import figure, percent

QUANTILES = {"lowest": 0.0, "10%": 0.1, "median": 0.5, "90%": 0.9, "highest": 1.0}
_NAMED_FOR_EACH = 3


class Spread(NamedTuple):
    """One figure of every key."""

    title: str
    values: Floats
    is_share: bool

    def spelled(self, value: float) -> str:
        return "no allowance" if np.isinf(value) else percent(value) if self.is_share else figure(value, 3)

    def quantiles(self) -> tuple[str, ...]:
        return tuple(map(self.spelled, np.quantile(self.values, list(QUANTILES.values()), method="nearest")))


def spreads(keys: KeyResults, rule: Constraint, goal: str) -> list[Spread]:
    used = Spread("budget used" if rule.sign > 0 else "floor reached", keys.share_used, True)
    others = [
        Spread("jobs refused", keys.refused / keys.jobs, True),
        Spread(f"{goal} a job", keys.objective / keys.jobs, False),
    ]
    # A rolling limit has no total of which a share could be used.
    return others if rule.rolling else [used, *others]


def overview(result: Result, name: str, rule: Constraint) -> str:
    keys = result.keys[name]
    total = "" if rule.rolling else f" of {figure(keys.allowance)}"
    total += f" ({percent(keys.used / keys.allowance)})" if keys.allowance > 0 and not rule.rolling else ""
    return (
        f"{keys.keys:,} key{'s' * (keys.keys != 1)} by {rule.by}, each {limit_in_words(rule)}{' (hard)' * rule.hard}. "
        f"In all, {figure(keys.used)}{total} was used, and {keys.refused:,} of {result.rounds:,} jobs were refused."
    )


def worst(
    result: Result, keys: KeyResults, rule: Constraint
) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """Headers and rows: the keys nearest their limits, those refused most, and those with the worst mean."""
    figures, sign = spreads(keys, rule, result.goal), 1 if result.goal == "reward" else -1
    most_refused = np.argsort(-keys.refused, kind="stable")[:_NAMED_FOR_EACH]
    chosen = [
        *keys.nearest[:_NAMED_FOR_EACH],
        *most_refused[keys.refused[most_refused] > 0],
        *np.argsort(sign * figures[-1].values, kind="stable")[:_NAMED_FOR_EACH],
    ]
    rows = [
        (
            keys.accounts[at],
            f"{keys.jobs[at]:,}",
            *(each.spelled(each.values[at]) for each in figures),
            figure(result.constraints[keys.accounts[at]].worst_shortfall, 3),
        )
        for at in dict.fromkeys(chosen)
    ]
    return ("worst keys", "jobs", *(each.title for each in figures), "worst shortfall"), rows
