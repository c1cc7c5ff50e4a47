"""The constants that a policy's theorem takes as given, worked out from a table.

A policy's file says which it wants, in `from_table`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tightrope.backtesting import yardsticks
from tightrope.backtesting.outcomes import Outcomes
from tightrope.dispatch import building
from tightrope.dispatch.theory.needs import refuse
from tightrope.jit.state import Floats
from tightrope.problem import Problem

_DIGITS = 6


def needs_bounds(problem: Problem) -> bool:
    return bool(building.unstated(problem))


def without_bounds(problem: Problem) -> Problem:
    """A problem with the same rows and ledger, which can be laid out before the table has given its bounds."""
    return problem.replace(policy="random") if needs_bounds(problem) else problem


def with_bounds(problem: Problem, outcomes: Outcomes, allowances: Floats) -> tuple[Problem, str]:
    """The problem with the missing settings filled in, and a note that gives them.

    `allowances` is (row, account): what each row's round earns.
    """
    stats, stated = _TableStats(problem, outcomes, allowances), building.checked_settings(problem)
    found: dict[str, Any] = {}
    for name, finder in building.unstated(problem).items():
        found[name] = _rounded(finder(stats, stated | found))
    listed = ", ".join(f"{name} = {_as_toml(value)}" for name, value in found.items())
    note = f"The policy's constants were worked out from the whole table. To run live, add to [policy]: {listed}."
    return problem.replace(policy={**problem.policy.to_keys(), **found}), note


@dataclass(frozen=True)
class _TableStats:
    """The `TableStats` of a table."""

    problem: Problem
    outcomes: Outcomes
    allowances: Floats

    @property
    def rounds(self) -> int:
        return round(float(self.outcomes.plays.sum()))

    def reward_range(self) -> tuple[float, float]:
        lowest, highest = float(self.outcomes.rewards.min()), float(self.outcomes.rewards.max())
        if self.problem.may_decline and (declining := self.outcomes.decline_reward) is not None:
            lowest, highest = min(lowest, declining), max(highest, declining)
        return lowest + 0.0, highest + 0.0 if highest > lowest else lowest + (abs(lowest) or 1.0)

    def feature_bound(self, intercept: bool) -> float:
        outcomes = self.outcomes
        own = (
            np.nansum(outcomes.numbers**2, axis=1) + np.isfinite(outcomes.categories).sum(axis=1) + intercept
        )
        shared = np.nansum(outcomes.action_features**2, axis=1).max(axis=1)
        return float(np.sqrt((own + shared).max())) or 1.0

    def largest_usage(self) -> dict[str, float]:
        bounds = {}
        for c, name in enumerate(self.problem.constraints):
            usage = self.outcomes.usage[:, c]
            if usage.min() < 0:
                refuse(
                    self.problem,
                    f"needs usage of at least 0, but that of {name} goes down to {usage.min():g}",
                )
            bounds[name] = float(usage.max()) or 1.0
        return bounds

    def largest_excess(self) -> dict[str, float]:
        outcomes, bounds = self.outcomes, {}
        for c, (name, constraint) in enumerate(self.problem.constraints.items()):
            earned = self.allowances[:, outcomes.account_of[c]]
            bound = np.abs(outcomes.usage[:, c] - earned).max()
            if constraint.each or outcomes.decline_reward is not None:
                bound = max(bound, np.abs(earned).max())
            bounds[name] = float(bound) or 1.0
        return bounds

    def mean_usage(self) -> Floats:
        if any(constraint.late for constraint in self.problem.constraints.values()):
            self._needs_every_outcome()
        means: Floats = np.einsum("n,nca->ca", self.outcomes.plays, self.outcomes.usage) / self.rounds
        return means

    def slater_margin(self, bounds: Floats) -> float:
        if any(constraint.late for constraint in self.problem.constraints.values()):
            self._needs_every_outcome()
        return yardsticks.slater_margin(self.outcomes, bounds)

    def best_total(self) -> float | None:
        self._needs_every_outcome()
        return yardsticks.best_total(self.outcomes)

    def linear_fit(self) -> tuple[Floats, Floats, float]:
        self._needs_every_outcome()
        outcomes = self.outcomes
        features = np.nan_to_num(outcomes.action_features).transpose(0, 2, 1)[outcomes.offered]
        targets = np.column_stack(
            [outcomes.rewards[outcomes.offered], outcomes.usage[:, 0][outcomes.offered]]
        )
        reward, usage = np.linalg.lstsq(features, targets)[0].T
        residuals = targets[:, 0] - features @ reward
        return reward, usage, float(np.sqrt(residuals @ residuals / max(len(residuals), 1)))

    def _needs_every_outcome(self) -> None:
        if self.problem.data.logged:
            names = ", ".join(building.unstated(self.problem))
            refuse(self.problem, f"cannot work out its constants from a log; give them in [policy]: {names}")


def _rounded(value: Any) -> Any:
    """Short enough to print, so that the printed settings give the very same run."""
    if isinstance(value, Mapping):
        return {name: _rounded(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_rounded(entry) for entry in value]
    return float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_as_toml(name)} = {entry}" for name, entry in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
