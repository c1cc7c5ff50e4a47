"""Fog nodes on a ring run their work, pass it to a neighbour, or send it to a cloud whose delay swings."""

import numpy as np

from tightrope.problem import AtLeast, Problem
from tightrope.research.scenarios.scenario import Scenario, columns, wave
from tightrope.research.scenarios.sizes import check_size

_DAY = 192


def generate(rounds: int = 2016, seed: int = 0, nodes: int = 10) -> Scenario:
    check_size(rounds, 2, least=3, most=200, nodes=nodes)
    random, ring, day = np.random.default_rng(seed), range(nodes), wave(rounds, _DAY)
    rates = random.uniform(0.04, 0.06, nodes) + 0.015 * day
    work = random.uniform(25, 40, nodes) * day + random.uniform(45, 65, nodes)
    work += random.uniform(-4, 4, work.shape)
    most = {"cloud": 100, "local": 50, "left": 10, "right": 10}
    links = [f"{way}_{node}" for way in ("left", "right") for node in ring]
    problem = Problem(
        "allocate",
        horizon=rounds,
        variables={f"{way}_{node}": (0, size) for way, size in most.items() for node in ring},
        cost={
            "linear": dict.fromkeys(links, 0.8),
            "quadratic": dict.fromkeys(links, 0.01) | {f"local_{node}": 0.16 for node in ring},
            "exponential": {
                "weight": {f"cloud_{node}": 1 for node in ring},
                "rate": {f"cloud_{node}": f"rate_{node}" for node in ring},
            },
        },
        constraints={
            f"served_{node}": AtLeast(
                f"work_{node}",
                usage={f"{way}_{node}": 1 for way in most}
                | {f"left_{(node + 1) % nodes}": -1, f"right_{(node - 1) % nodes}": -1},
            )
            for node in ring
        },
    )
    return Scenario(problem, columns("rate", ring, rates) | columns("work", ring, work), _DAY)
