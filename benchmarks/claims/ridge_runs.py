"""Policies on one long draw of a ridge scenario. Shorter horizons play its first rows."""

from typing import NamedTuple

import numpy as np

from tightrope.allocate.building import new_policy
from tightrope.allocate.policies.vqb import OptimaPath
from tightrope.allocate.solvers.selection import solve_round
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.numerics.symmetric import copy
from tightrope.tables.reader import read_table

MARKS = 60


class KnownOptima(NamedTuple):
    """Hands VQB the optima that it would work out, so that a round is solved once and not once per run."""

    optima: np.ndarray


@solve_round.register(KnownOptima)
def _look_up(solver, current, out):
    copy(out, solver.optima[current.ledger.clock[0].rounds - 1])
    return True


class Run(NamedTuple):
    """Sums up to each of `marks(horizon)`, and the real queue Q <- [Q + g]+."""

    regret: np.ndarray
    violation: np.ndarray
    mean_queue: float
    last_queue: float
    overstep: float
    """VQB's last step over 2 / L, past which gradient descent on that round's cost diverges."""


def marks(horizon: int) -> np.ndarray:
    return np.unique(np.geomspace(1, horizon, MARKS).round().astype(int))


class Draw:
    def __init__(self, scenario) -> None:
        self.problem, table = scenario.problem, scenario.table
        names = list(self.problem.variables)
        self.cells = read_table(table, Model(self.problem).row, self.problem).cells
        self.radius, self.labels = table["radius"], [table[f"label_{s}"] for s in range(len(names))]
        self.samples = [[table[f"sample_{s}_{name}"] for name in names] for s in range(len(names))]
        model = Model(self.problem.replace(policy="resolve", known="before"))
        self.optima = self._play(model, new_policy(model), len(self.cells))
        self.least_costs = self._costs(self.optima)
        self.moves = np.linalg.norm(np.diff(self.optima, axis=0), axis=1)

    def path_length(self, horizon: int) -> float:
        return float(self.moves[: horizon - 1].sum())

    def variation(self, horizon: int) -> float:
        return float(np.abs(np.diff(self.radius[:horizon])).sum())

    def run(self, policy: dict, horizon: int) -> Run:
        if policy["name"] == "cao-liu":
            policy = policy | {"path_length": self.path_length(horizon)}
        model = Model(self.problem.replace(policy=policy, horizon=horizon))
        state, reach = new_policy(model), 1.0
        if isinstance(path := getattr(state, "path", None), OptimaPath):
            state = state._replace(path=path._replace(solver=KnownOptima(self.optima)))
            reach = model.domain.diameter + self.path_length(horizon)
        played, at = self._play(model, state, horizon), marks(horizon) - 1
        regret = np.cumsum(self._costs(played) - self.least_costs[:horizon])
        violation = np.cumsum(np.linalg.norm(played, axis=1) - self.radius[:horizon])
        queue = violation - np.minimum(np.minimum.accumulate(violation), 0.0)
        last = np.array([[column[horizon - 1] for column in sample] for sample in self.samples])
        overstep = 0.5 * np.sqrt(reach / horizon) * np.linalg.norm(last, 2) ** 2
        return Run(regret[at], violation[at], queue.mean(), queue[-1], overstep)

    def _play(self, model: Model, state, rounds: int) -> np.ndarray:
        played = np.empty((rounds, model.variable_count))
        Engine(model, state).replay(self.cells, np.arange(rounds), played)
        return played

    def _costs(self, played: np.ndarray) -> np.ndarray:
        rounds = len(played)
        return sum(
            (
                sum(column[:rounds] * weight for column, weight in zip(sample, played.T, strict=True))
                - label[:rounds]
            )
            ** 2
            for sample, label in zip(self.samples, self.labels, strict=True)
        )
