"""A simulated problem with its table, and the signals that such worlds are made of."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tightrope.jit.state import Floats
from tightrope.problem import Problem


@dataclass(frozen=True)
class Scenario:
    problem: Problem
    table: dict[str, Floats]
    season: int = 0
    """The length of its cycle in rounds; 0 if it has none."""
    optimum: float | None = None
    """Dispatch: the expected total of the best policy, from the true means. Allocate's optimum is hindsight."""


def columns(prefix: str, names: Sequence[object], values: Floats) -> dict[str, Floats]:
    return {f"{prefix}_{name}": series.copy() for name, series in zip(names, values.T, strict=True)}


def wave(rounds: int, length: int, phases: Floats | float = 0.0) -> Floats:
    """(round, phase) a sine of this length."""
    result: Floats = np.sin(2 * np.pi * np.arange(1, rounds + 1)[:, None] / length + phases)
    return result


def drift(random: np.random.Generator, rounds: int, count: int, persistence: float) -> Floats:
    """(round, count) Gaussian autoregressions of variance 1."""
    values = random.normal(size=(rounds, count))
    for t in range(1, rounds):
        values[t] = persistence * values[t - 1] + np.sqrt(1 - persistence**2) * values[t]
    return values
