"""Random problems of each kind of domain and function, stated once for tightrope and once for CVXPY."""

import cvxpy as cp
import numpy as np

import tightrope as tr
from tightrope.allocate.step.model import Model

COUNT = 6
DOMAINS = {
    "box": tr.Box([-0.4, 0, 0, 0.2, -0.1, 0.5], [1, 2, 0.5, 1.5, 1, 0.5]),
    "simplex": tr.Simplex(COUNT, total=2),
    "ball": tr.Ball(COUNT, radius=0.6, centre=[0.2, 0.3, 0.4, 0.2, 0.5, 0.3]),
    "product": tr.Product([tr.Simplex(2), tr.Ball(2, radius=0.4, centre=0.1), tr.Simplex(1), tr.Box(0, [2])]),
}
SEPARABLE = ("quadratic", "exponential", "logarithmic", "absolute")


def inside(domain, x):
    limits, first = [], 0
    for part in getattr(domain, "parts", [domain]):
        own = x[first : (first := first + len(part.lower))]
        if isinstance(part, tr.Simplex):
            limits += [own >= 0, cp.sum(own) == part.total]
        elif isinstance(part, tr.Ball):
            limits += [cp.norm(own - np.array(part.centre)) <= part.radius]
        else:
            limits += [own >= np.array(part.lower), own <= np.array(part.upper)]
    return limits


def random_term(random, kind, prefix, sign):
    """The key and value that state a term, the columns that it reads, and the convex function it stands for."""
    weight, rate = random.uniform(0.2, 1.5, COUNT), random.uniform(0.3, 1.5, COUNT)
    centre, matrix = random.uniform(0.1, 0.4, COUNT), random.normal(0, 0.7, (4, COUNT))
    if kind == "full":
        return "quadratic", FULL, {}, lambda x: cp.quad_form(x, cp.psd_wrap(FULL))
    if kind == "squares":
        lines = {f"{prefix}{k}": line for k, line in enumerate(matrix)}
        term = {"matrix": list(lines), "target": f"{prefix}b"}
        return kind, term, lines | {f"{prefix}b": rate[:4]}, lambda x: cp.sum_squares(matrix @ x - rate[:4])
    function = {
        "quadratic": lambda x: weight @ x**2,
        "exponential": lambda x: weight @ cp.exp(cp.multiply(rate, x)),
        "logarithmic": lambda x: -weight @ cp.log1p(cp.multiply(rate, x)),
        "absolute": lambda x: weight @ cp.abs(x - centre),
        "norm": lambda x: cp.norm(cp.multiply(weight, x - centre)),
    }[kind]
    shape, numbers = ("centre", centre) if kind in ("absolute", "norm") else ("rate", rate)
    term = f"{prefix}w" if kind == "quadratic" else {"weight": f"{prefix}w", shape: f"{prefix}s"}
    row = {f"{prefix}w": sign * weight * (-1 if kind == "logarithmic" else 1), f"{prefix}s": numbers}
    return kind, term, row, function


FULL = np.cov(np.random.default_rng(0).normal(size=(COUNT, 5)))


class ConvexRound:
    """A cost and accounts, each linear plus the named kinds of term. The domain's centre meets the limits."""

    def __init__(self, seed, domain, cost_kinds, account_kinds):
        self.random, self.domain, self.row = np.random.default_rng(seed), DOMAINS[domain], {}
        centre = Model(tr.Problem("allocate", variables=self.domain)).domain.centre
        cost, self.cost = self._function("cost", cost_kinds, 1)
        constraints, self.excesses = {}, []
        for k, kinds in enumerate(account_kinds):
            sign = -1 if k % 2 and set(kinds) <= set(SEPARABLE) else 1
            terms, function = self._function(f"c{k}", kinds, sign)
            level = function(cp.Constant(centre)).value + self.random.uniform(0.01, 0.1)
            self.row[f"level{k}"] = sign * level
            limit = tr.AtMost if sign > 0 else tr.AtLeast
            constraints[f"c{k}"] = limit(f"level{k}", usage=f"c{k}", terms=terms or None)
            self.excesses.append(lambda x, function=function, level=level: function(x) - level)
        self.problem = tr.Problem(
            "allocate", variables=self.domain, cost={"linear": "cost"} | cost, constraints=constraints
        )

    def _function(self, name, kinds, sign):
        linear = self.random.normal(0, 1.5, COUNT)
        self.row[name], terms, functions = sign * linear, {}, []
        for kind in kinds:
            key, terms[key], row, function = random_term(self.random, kind, f"{name}_{kind}_", sign)
            self.row |= row
            functions.append(function)
        return terms, lambda x: linear @ x + sum(function(x) for function in functions)

    def cells(self, model):
        cells = np.zeros(model.row.width)
        model.row.read(self.row, cells)
        return cells


def least(objective, limits):
    program = cp.Problem(cp.Minimize(objective), limits)
    program.solve(cp.CLARABEL)
    return program.value
