"""Regions serve a daily demand at the least carbon, on a budget: the clean regions are the dear ones."""

import numpy as np

from tightrope.problem import AtLeast, AtMost, Cost, Problem
from tightrope.research.scenarios.scenario import Scenario, columns, drift, wave
from tightrope.research.scenarios.sizes import check_size

_DAY = 48


def generate(rounds: int = 2016, seed: int = 0, regions: int = 8) -> Scenario:
    check_size(rounds, 2, least=2, regions=regions)
    random, names = np.random.default_rng(seed), [f"region_{region}" for region in range(regions)]
    capacities = random.uniform(50, 150, regions)
    sun, market = (wave(rounds, _DAY, random.uniform(-1, 1, regions)) for _ in range(2))
    weather = 0.15 * drift(random, rounds, regions, 0.95)
    carbon = np.linspace(150, 500, regions) * np.maximum(0.1, 1 + 0.4 * sun + weather)
    prices = np.linspace(0.14, 0.07, regions) * np.exp(0.2 * market + 0.2 * random.normal(size=market.shape))
    demand = (
        0.4 * capacities.sum() * (1 + 0.4 * wave(rounds, _DAY, 0.5)[:, 0] + random.uniform(-0.1, 0.1, rounds))
    )
    problem = Problem(
        "allocate",
        horizon=rounds,
        variables={name: (0, most) for name, most in zip(names, capacities, strict=True)},
        cost=Cost(linear="carbon_{variable}"),
        constraints={
            "demand": AtLeast("demand", usage=1),
            "budget": AtMost(0.112 * demand.mean(), usage="price_{variable}"),
        },
    )
    return Scenario(
        problem, columns("carbon", names, carbon) | columns("price", names, prices) | {"demand": demand}, _DAY
    )
