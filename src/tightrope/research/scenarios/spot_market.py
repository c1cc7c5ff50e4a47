"""A buyer spends a budget on a spot market whose prices are heavy-tailed: now and then an hour costs fifty times
the usual, or next to nothing. The cost is the value of what was bought, negated.
"""

import numpy as np

from tightrope.problem import AtMost, Cost, Problem
from tightrope.research.scenarios.scenario import Scenario, columns, drift, wave
from tightrope.research.scenarios.sizes import check_size

_DAY = 24
_ODD_HOURS = 0.01


def generate(rounds: int = 2016, seed: int = 0, markets: int = 2) -> Scenario:
    check_size(rounds, 2, markets=markets)
    random, names = np.random.default_rng(seed), [f"market_{market}" for market in range(markets)]
    swing = 0.3 * wave(rounds, _DAY, random.uniform(-1, 1, markets)) + 0.3 * drift(
        random, rounds, markets, 0.9
    )
    shocks = random.choice([1 / 50, 1, 50], (rounds, 1), p=[_ODD_HOURS, 1 - 2 * _ODD_HOURS, _ODD_HOURS])
    prices = 40 * np.exp(swing) * shocks
    values = 16 * np.exp(0.1 * drift(random, rounds, markets, 0.8))
    problem = Problem(
        "allocate",
        horizon=rounds,
        known="before",
        variables=dict.fromkeys(names, (0, 10)),
        cost=Cost(linear="loss_{variable}", quadratic=0.6),
        constraints={"budget": AtMost(150 * markets, usage="price_{variable}")},
    )
    return Scenario(problem, columns("loss", names, -values) | columns("price", names, prices), _DAY)
