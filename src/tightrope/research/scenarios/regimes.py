"""Regions serve a demand at the least carbon, on a budget. Prices have spikes, and their level changes every few
weeks, by up to a factor of four. Both limits bind.
"""

import numpy as np

from tightrope.problem import AtLeast, AtMost, Cost, Problem
from tightrope.research.scenarios.scenario import Scenario, columns, drift, wave
from tightrope.research.scenarios.sizes import check_size

_DAY, _REGIME = 24, 336


def generate(rounds: int = 2016, seed: int = 0, regions: int = 4) -> Scenario:
    check_size(rounds, 2, least=2, regions=regions)
    random, names = np.random.default_rng(seed), [f"region_{region}" for region in range(regions)]
    levels = 2 ** random.uniform(-1, 1, (rounds // _REGIME + 1, 1)).repeat(_REGIME, axis=0)[:rounds]
    swing = 0.3 * wave(rounds, _DAY, random.uniform(-1, 1, regions)) + 0.2 * drift(
        random, rounds, regions, 0.9
    )
    spikes = np.exp(np.clip(0.25 * random.standard_t(2, (rounds, 1)), -4, 4))
    prices = np.linspace(80, 30, regions) * levels * np.exp(swing) * spikes
    carbon = np.linspace(150, 500, regions) * np.exp(0.15 * drift(random, rounds, regions, 0.95))
    demand = 4 * regions * (1 + 0.2 * wave(rounds, _DAY)[:, 0] + random.uniform(-0.1, 0.1, rounds))
    problem = Problem(
        "allocate",
        horizon=rounds,
        known="before",
        variables=dict.fromkeys(names, (0, 10)),
        cost=Cost(linear="carbon_{variable}"),
        constraints={
            "demand": AtLeast("demand", usage=1),
            "budget": AtMost(0.85 * demand.mean() * np.median(prices), usage="price_{variable}"),
        },
    )
    table = columns("carbon", names, carbon) | columns("price", names, prices) | {"demand": demand}
    return Scenario(problem, table, _DAY)
