"""An allocator's round beside a parametrised CVXPY re-solve, with 110 variables and 20 constraints.

Ten front ends route work to ten data centres. Each front end must forward its arrivals, and each centre
must serve what it is sent. Routing and serving have quadratic costs; prices and arrivals follow a cycle.

A second problem, with a sparse matrix of limits, grows from 1,000 to 100,000 variables. A third is a
battery, beside the policy `mpc`.
"""

from collections.abc import Callable

import cvxpy as cp
import numpy as np
import scipy.sparse

import tightrope as tr
from benchmarks.look_ahead import speed_beside_mpc
from benchmarks.timing import Comparison, best_of
from tightrope.allocate.building import new_policy
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.research.scenarios import battery

SITES = 10
ROUNDS = 2016
PEER_ROUNDS = 48
EARLY_ROUNDS = 1_200
"""These solve harder for their prices, at any size, so sizes are compared after them."""
PEER = "CVXPY re-solve"


def measure() -> list[Comparison]:
    random = np.random.default_rng(0)
    links, capacities = random.uniform(10, 100, (SITES, SITES)), random.uniform(150, 250, SITES)
    waves = np.sin(2 * np.pi * np.arange(ROUNDS)[:, None] / 24 + random.uniform(-1, 1, (2, 1, SITES)))
    prices = 2 + waves[0] + random.uniform(-0.15, 0.15, (ROUNDS, SITES))
    arrivals = 100 + 50 * waves[1] + random.uniform(-5, 5, (ROUNDS, SITES))

    problem = _problem(links, capacities)
    columns = [f"{name}_{site}" for name in ("price", "arrivals") for site in range(SITES)]
    rows = [dict(zip(columns, line, strict=True)) for line in np.hstack([prices, arrivals]).tolist()]
    allocator, model = tr.Allocator.from_problem(problem), Model(problem)
    engine = Engine(model, new_policy(model))
    table = np.array([[row[field.column] for field in model.row.fields] for row in rows])
    order, allocations = np.arange(ROUNDS), np.zeros((ROUNDS, model.variable_count))

    flows, work = cp.Variable((SITES, SITES), nonneg=True), cp.Variable(SITES, nonneg=True)
    price, arrived = cp.Parameter(SITES, nonneg=True), cp.Parameter(SITES)
    program = cp.Problem(
        cp.Minimize(price @ work**2 + cp.sum(cp.multiply(40 / links, flows**2))),
        [flows <= links, work <= capacities, flows.sum(axis=1) >= arrived, flows.sum(axis=0) <= work],
    )

    def call_by_call() -> int:
        for row in rows:
            allocator.learn(allocator.decide().id, row)
        return ROUNDS

    def fused() -> int:
        engine.replay(table, order, allocations)
        return ROUNDS

    def resolve() -> int:
        for t in range(PEER_ROUNDS):
            price.value, arrived.value = prices[t], arrivals[t]
            program.solve(cp.CLARABEL)
        return PEER_ROUNDS

    comparisons = []
    for name, ours, target in (("decide + learn", call_by_call, 100), ("fused replay", fused, 300)):
        ours_us, peer_us = best_of(ours, resolve)
        comparisons.append(Comparison(f"allocate (110, 20), {name}", ours_us, PEER, peer_us, target))
    return [*comparisons, *measure_battery(), *measure_growth()]


def measure_battery() -> list[Comparison]:
    scenario = battery.generate(rounds=2_400)
    return speed_beside_mpc("battery", scenario.problem, scenario.table)


def measure_growth() -> list[Comparison]:
    small, resolve = _sparse(1_000)
    ours_us, peer_us = best_of(small, resolve)
    comparisons = [Comparison("allocate, 1,000 sparse, decide + learn", ours_us, PEER, peer_us, 100)]
    for times in (10, 100):
        large_us, small_us = best_of(_sparse(1_000 * times)[0], small, repeats=5)
        # Linear growth gives 1; the target leaves room for arrays that no longer fit the processor's cache.
        work = f"allocate, {1_000 * times:,} sparse, decide + learn"
        comparisons.append(Comparison(work, large_us, f"{times} x ours at 1,000", times * small_us, 0.5))
    return comparisons


def _sparse(count: int) -> tuple[Callable[[], int], Callable[[], int]]:
    """Our rounds and CVXPY's, where each variable serves three of `count / 10` demands."""
    random, demands = np.random.default_rng(0), count // 10
    places = random.integers(demands, size=3 * count), np.repeat(np.arange(count), 3)
    usage = scipy.sparse.csr_array((random.uniform(0.5, 1.5, 3 * count), places), (demands, count))
    rows = [
        {"price": random.uniform(1, 3, count), "demand": usage @ random.uniform(0.2, 0.6, count)}
        for _ in range(10)
    ]
    allocator = tr.Allocator(
        tr.Box(0, np.ones(count)),
        cost=tr.Cost(linear="price", quadratic=1),
        constraints={"demand": tr.AtLeast("demand", usage=usage)},
    )
    x, price, demand = cp.Variable(count), cp.Parameter(count), cp.Parameter(demands)
    program = cp.Problem(cp.Minimize(price @ x + cp.sum_squares(x)), [x >= 0, x <= 1, usage @ x >= demand])
    repeats = max(100_000 // count, 8)
    for row in rows * (EARLY_ROUNDS // len(rows)):
        allocator.learn(allocator.decide().id, row)

    def ours() -> int:
        for row in rows * repeats:
            allocator.learn(allocator.decide().id, row)
        return len(rows) * repeats

    def resolve() -> int:
        for row in rows:
            price.value, demand.value = row["price"], row["demand"]
            program.solve(cp.CLARABEL)
        return len(rows)

    return ours, resolve


def _problem(links: np.ndarray, capacities: np.ndarray) -> tr.Problem:
    sites = range(SITES)
    flows = {f"flow_{j}_{k}": links[j, k] for j in sites for k in sites}
    upper = flows | {f"work_{k}": capacities[k] for k in sites}
    quadratic = {name: 40 / most for name, most in flows.items()} | {f"work_{k}": f"price_{k}" for k in sites}
    forward = {
        f"forward_{j}": tr.AtLeast(f"arrivals_{j}", usage={f"flow_{j}_{k}": 1 for k in sites}) for j in sites
    }
    serve = {
        f"serve_{k}": tr.AtMost(0, usage={f"flow_{j}_{k}": 1 for j in sites} | {f"work_{k}": -1})
        for k in sites
    }
    return tr.Problem(
        kind="allocate",
        variables={name: (0, most) for name, most in upper.items()},
        cost=tr.Cost(quadratic=quadratic),
        constraints=forward | serve,
    )
