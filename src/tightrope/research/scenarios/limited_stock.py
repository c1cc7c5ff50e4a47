"""A seller offers each customer one product at one price, and has a fixed stock of each product for the whole run.

These are bandits with knapsacks: a sale, which uses stock, is seen only afterwards, and only the totals are
limited. A customer's value for a product is uniform up to a ceiling that depends on their segment. `stock` is
per round of the run.
"""

import numpy as np

from tightrope.problem import AtMost, Problem, checks
from tightrope.research.scenarios.jobs import fluid_value, nature_of
from tightrope.research.scenarios.scenario import Scenario, columns
from tightrope.research.scenarios.sizes import check_size

_PRICES = np.array([0.2, 0.4, 0.6, 0.8])


def generate(
    rounds: int = 10_000,
    seed: int = 0,
    products: int = 2,
    segments: int = 3,
    stock: float = 0.15,
    world: int = 0,
) -> Scenario:
    check_size(rounds, 2 * len(_PRICES), most=50, products=products)
    check_size(rounds, 0, most=50, segments=segments)
    names = [f"product_{product}_at_{round(100 * price)}" for product in range(products) for price in _PRICES]
    product, prices = np.arange(products).repeat(len(_PRICES)), np.tile(_PRICES, products)
    ceilings = nature_of(world).uniform(0.5, 1.5, (segments, products))
    total, constraints = checks.positive("stock", stock) * rounds, {}
    for p in range(products):
        offers = [name for name, sold in zip(names, product == p, strict=True) if sold]
        constraints[f"stock_{p}"] = AtMost(
            total,
            usage={name: f"sold_{name}" for name in offers},
            per="run",
            late=True,
            hard=True,
            hold={name: float(name in offers) for name in names},
        )
    problem = Problem(
        "dispatch",
        horizon=rounds,
        actions=names,
        context={"segment": "category"},
        reward="paid_{action}",
        may_decline=True,
        constraints=constraints,
    )
    random = np.random.default_rng(seed)
    customers = random.integers(segments, size=rounds)
    sold = (random.uniform(0, ceilings[customers])[:, product] > prices).astype(float)
    table = (
        {"segment": customers.astype(float)}
        | columns("sold", names, sold)
        | columns("paid", names, sold * prices)
    )
    chances = np.maximum(1 - prices / ceilings[:, product], 0)
    usage = [chances * (product == p) for p in range(products)]
    return Scenario(problem, table, optimum=rounds * fluid_value(problem, chances * prices, usage))
