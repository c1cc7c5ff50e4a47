"""A plant makes several products, whose margins move, on machines whose hours never change. Such fixed limits
are what yu-neely and qiu-wei are for. The cost is the profit, negated.
"""

import numpy as np

from tightrope.problem import AtMost, Cost, Problem, checks
from tightrope.research.scenarios.scenario import Scenario, columns, drift
from tightrope.research.scenarios.sizes import check_size


def generate(rounds: int = 2016, seed: int = 0, products: int = 6, machines: int = 3) -> Scenario:
    """Every number is near 1, as the published steps assume."""
    check_size(rounds, 1, products=products)
    checks.whole("machines", machines, least=1, most=100)
    random, names = np.random.default_rng(seed), [f"product_{product}" for product in range(products)]
    hours = random.uniform(0, 1, (machines, products))
    capacities = random.uniform(0.2, 0.4, machines) * hours.sum(axis=1)
    margins = random.uniform(0.5, 1.5, products) + 0.2 * drift(random, rounds, products, 0.99)
    margins += random.uniform(-0.3, 0.3, margins.shape)
    problem = Problem(
        "allocate",
        horizon=rounds,
        variables=dict.fromkeys(names, (0, 1)),
        cost=Cost(linear="loss_{variable}", quadratic=0.5),
        constraints={f"machine_{k}": AtMost(capacities[k], usage=hours[k]) for k in range(machines)},
    )
    return Scenario(problem, columns("loss", names, -margins))
