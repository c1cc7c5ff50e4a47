"""Advertising channels with diminishing returns share a budget. The cost is the value, negated."""

import numpy as np

from tightrope.problem import AtMost, Cost, Problem
from tightrope.research.scenarios.scenario import Scenario, columns, drift, wave
from tightrope.research.scenarios.sizes import check_size

_DAY = 24


def generate(rounds: int = 2016, seed: int = 0, channels: int = 12) -> Scenario:
    check_size(rounds, 3, channels=channels)
    random, names = np.random.default_rng(seed), [f"channel_{channel}" for channel in range(channels)]
    sizes = 10 ** random.uniform(2, 3.5, channels)
    mood = 0.4 * wave(rounds, _DAY, random.uniform(-1, 1, channels)) + 0.2 * drift(
        random, rounds, channels, 0.9
    )
    values = random.uniform(1, 3, channels) * np.exp(mood)
    prices = random.uniform(0.5, 1.5, channels) * np.exp(0.3 * random.normal(size=values.shape))
    problem = Problem(
        "allocate",
        horizon=rounds,
        variables={name: (0, size) for name, size in zip(names, sizes, strict=True)},
        cost=Cost(linear="loss_{variable}", quadratic="saturation_{variable}"),
        constraints={"budget": AtMost(0.2 * (prices @ sizes).mean(), usage="price_{variable}")},
    )
    table = columns("loss", names, -values) | columns("saturation", names, values / (2 * sizes))
    return Scenario(problem, table | columns("price", names, prices), _DAY)
