"""Front ends forward their arrivals to as many data centres, whose prices move. Both have quadratic costs."""

import numpy as np

from tightrope.problem import AtLeast, AtMost, Cost, Problem, checks
from tightrope.research.scenarios.scenario import Scenario, columns, wave
from tightrope.research.scenarios.sizes import check_size


def generate(
    rounds: int = 2016, seed: int = 0, season: int = 24, looseness: float = 1.0, sites: int = 10
) -> Scenario:
    """With `season` 0, rounds are independent. `looseness` widens every bound, and changes nothing else."""
    check_size(rounds, 2, most=50, sites=sites)
    checks.whole("season", season)
    checks.number("looseness", looseness, least=1, most=1e6)
    random, places = np.random.default_rng(seed), range(sites)
    links, capacities = random.uniform(10, 100, (sites, sites)), random.uniform(150, 250, sites)
    links *= 10 / sites  # A front end can forward as much, however many links it has.
    noise = random.uniform(-1, 1, (2, rounds, sites))
    prices, arrivals = 2 + noise[0], 100 + 50 * noise[1]
    if season:
        prices = 2 + wave(rounds, season, random.uniform(-1, 1, sites)) + 0.15 * noise[0]
        arrivals = 100 + 50 * wave(rounds, season, random.uniform(-1, 1, sites)) + 5 * noise[1]
    flows = {f"flow_{j}_{k}": links[j, k] for j in places for k in places}
    most = flows | {f"work_{k}": capacities[k] for k in places}
    weights: dict[str, float | str] = {name: 40 / size for name, size in flows.items()}
    forwarded = {
        f"forwarded_{j}": AtLeast(f"arrivals_{j}", usage={f"flow_{j}_{k}": 1 for k in places}) for j in places
    }
    unserved = {
        f"unserved_{k}": AtMost(0, usage={f"flow_{j}_{k}": 1 for j in places} | {f"work_{k}": -1})
        for k in places
    }
    problem = Problem(
        "allocate",
        horizon=rounds,
        variables={name: (0, looseness * size) for name, size in most.items()},
        cost=Cost(quadratic=weights | {f"work_{k}": f"price_{k}" for k in places}),
        constraints={**forwarded, **unserved},
    )
    return Scenario(problem, columns("price", places, prices) | columns("arrivals", places, arrivals), season)
