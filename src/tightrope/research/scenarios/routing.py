"""Sources split their demand over several paths each, which share links. Demand jumps at half time."""

import numpy as np

from tightrope.problem import AtLeast, AtMost, Constraint, Cost, Problem, checks
from tightrope.research.scenarios.scenario import Scenario, columns, drift, wave
from tightrope.research.scenarios.sizes import check_size

_DAY = 96


def generate(rounds: int = 2016, seed: int = 0, sources: int = 6, paths: int = 3, links: int = 8) -> Scenario:
    check_size(rounds, 1 + checks.whole("paths", paths, least=2, most=20), most=200, sources=sources)
    checks.whole("links", links, least=2, most=500)
    random = np.random.default_rng(seed)
    names = [f"path_{source}_{path}" for source in range(sources) for path in range(paths)]
    sizes = 10 ** random.uniform(1, 3, sources)
    prices = random.uniform(5, 50, len(names)) * np.exp(0.3 * drift(random, rounds, len(names), 0.98))
    swing = 0.3 * wave(rounds, _DAY, random.uniform(0, 6, sources)) + 0.1 * drift(
        random, rounds, sources, 0.8
    )
    demand = 0.6 * sizes * (1 + swing)
    demand[rounds // 2 :] *= 1.6
    crossings = np.zeros((links, len(names)))
    for path in range(len(names)):
        crossings[random.choice(links, 2, replace=False), path] = 1
    capacities = 1 + 1.25 * crossings @ np.repeat(demand.mean(axis=0) / paths, paths)
    constraints: dict[str, Constraint] = {
        f"sent_{source}": AtLeast(
            f"demand_{source}", usage={f"path_{source}_{path}": 1 for path in range(paths)}
        )
        for source in range(sources)
    }
    constraints |= {f"link_{link}": AtMost(capacities[link], usage=crossings[link]) for link in range(links)}
    most = np.repeat(sizes, paths)
    problem = Problem(
        "allocate",
        horizon=rounds,
        variables={name: (0, size) for name, size in zip(names, most, strict=True)},
        cost=Cost(linear="price_{variable}", quadratic=20 / most),
        constraints=constraints,
    )
    return Scenario(
        problem, columns("price", names, prices) | columns("demand", range(sources), demand), _DAY
    )
