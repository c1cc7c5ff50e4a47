"""A battery of 1 MW and 4 MWh trades on hourly prices with a midday dip, an evening peak and the odd spike. Its
balance is its charge. The cost is the profit, negated.
"""

import numpy as np

from tightrope.problem import AtLeast, Cost, Problem, checks
from tightrope.research.scenarios.scenario import Scenario, drift

_DAY, _EFFICIENCY = 24, 0.93


def generate(rounds: int = 2016, seed: int = 0, hours: int = 4, ahead: int = 0) -> Scenario:
    """`hours` is the capacity, in hours at full power. The next `ahead` prices are published."""
    checks.whole("rounds", rounds, least=1)
    checks.whole("hours", hours, least=1, most=1_000)
    random, hour = np.random.default_rng(seed), np.arange(rounds) % _DAY
    sun, demand, level = drift(random, rounds, 3, 0.98).T
    dip = np.exp(-(((hour - 13) / 3) ** 2)) * (0.45 + 0.2 * sun)
    peak = np.exp(-(((hour - 19) / 2) ** 2)) * (0.6 + 0.25 * demand)
    spikes = (random.random(rounds) < 0.02 * peak) * random.exponential(3, rounds)
    prices = np.round(
        60 * np.exp(0.2 * level + peak - dip + 0.08 * random.normal(size=rounds)) * (1 + spikes), 2
    )
    stored = AtLeast(
        0, usage={"charge": _EFFICIENCY, "discharge": -1 / _EFFICIENCY}, capacity=hours, hard=True
    )
    problem = Problem(
        "allocate",
        horizon=rounds,
        known="before",
        ahead={"buy": ahead, "sell": ahead} if ahead else None,
        variables={"charge": (0, 1), "discharge": (0, 1)},
        cost=Cost(linear={"charge": "buy", "discharge": "sell"}),
        constraints={"stored": stored},
    )
    return Scenario(problem, {"buy": prices, "sell": -prices}, _DAY)
