"""Random problems held as plain arrays, from which both an allocator and its independent twin are built."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import tightrope as tr
from tightrope.allocate.step.model import Model

LIMITS = {"at_most": tr.AtMost, "at_least": tr.AtLeast, "exactly": tr.Exactly}


@dataclass
class Case:
    lower: np.ndarray
    upper: np.ndarray
    linear: np.ndarray  # (round, variable)
    quadratic: np.ndarray
    usage: np.ndarray  # (round, account, variable)
    allowances: np.ndarray  # (round, account)
    kinds: tuple

    @property
    def exact(self):
        return np.array([kind == "exactly" for kind in self.kinds], bool)

    @property
    def signs(self):
        return np.array([-1.0 if kind == "at_least" else 1.0 for kind in self.kinds])

    def problem(self, **keys):
        limits = {f"c{k}": LIMITS[kind](f"b{k}", usage=f"a{k}") for k, kind in enumerate(self.kinds)}
        box, cost = tr.Box(self.lower, self.upper), tr.Cost("linear", "quadratic")
        return tr.Problem(kind="allocate", variables=box, cost=cost, constraints=limits, **keys)

    def rows(self):
        return [
            {"linear": self.linear[t], "quadratic": self.quadratic[t]}
            | {f"a{k}": usage for k, usage in enumerate(self.usage[t])}
            | {f"b{k}": allowance for k, allowance in enumerate(self.allowances[t])}
            for t in range(len(self.linear))
        ]

    def model_and_table(self, **keys):
        model = Model(self.problem(**keys))
        table = np.zeros((len(self.linear), model.row.width))
        for row, cells in zip(self.rows(), table, strict=True):
            model.row.read(row, cells)
        return model, table

    def play(self, **keys):
        """The allocations that an allocator makes call by call, and the allocator."""
        allocator = tr.Allocator.from_problem(self.problem(**keys))
        return np.array([play_round(allocator, row) for row in self.rows()]), allocator

    def excess(self, t, point):
        return self.signs * (self.usage[t] @ point - self.allowances[t])

    def jacobian(self, t):
        return self.signs[:, None] * self.usage[t]

    def gradient(self, t, point):
        return self.linear[t] + 2 * self.quadratic[t] * point

    def optimum(self, rounds):
        """CVXPY's least cost and plan for these rounds together; None if there is no plan."""
        plan = cp.Variable((len(rounds), len(self.lower)))
        cost = cp.sum(cp.multiply(self.linear[rounds], plan) + cp.multiply(self.quadratic[rounds], plan**2))
        limits = [plan >= self.lower[None], plan <= self.upper[None]]
        for k, kind in enumerate(self.kinds):
            excess = cp.sum(cp.multiply(self.usage[rounds, k], plan)) - self.allowances[rounds, k].sum()
            limits.append(excess == 0 if kind == "exactly" else self.signs[k] * excess <= 0)
        program = cp.Problem(cp.Minimize(cost), limits)
        program.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        return None if program.status == cp.INFEASIBLE else (program.value, plan.value)


def play_round(allocator, row):
    if allocator.problem.known == "before":
        return allocator.decide(row).allocation
    decision = allocator.decide()
    allocator.learn(decision.id, row)
    return decision.allocation


def random_case(seed, rounds=60, variables=5, kinds=tuple(LIMITS), curved=1.0, noise=0.5):
    """Limits that some plan meets over the run. A share `curved` of the variables has a quadratic cost."""
    random = np.random.default_rng(seed)
    lower = random.uniform(-1, 0.5, variables)
    upper = lower + random.uniform(0.5, 3, variables)
    usage = random.uniform(-0.5, 2, (len(kinds), variables)) * (random.random((len(kinds), variables)) < 0.8)
    usage = usage * random.uniform(0.7, 1.3, (rounds, *usage.shape))
    wobble = random.normal(0, noise, (rounds, len(kinds)))
    return Case(
        lower,
        upper,
        linear=random.normal(0, 1, variables) + random.normal(0, 0.5, (rounds, variables)),
        quadratic=random.uniform(0.2, 1, (rounds, variables)) * (random.random(variables) < curved),
        usage=usage,
        allowances=usage @ random.uniform(lower, upper) + wobble - wobble.mean(axis=0),
        kinds=kinds,
    )
