"""Each pull of an arm has a random reward and a random cost, and play goes on until one budget is gone.

The budget runs out before the rounds do, even on the cheapest arm. So the best policy takes the one arm with
the most reward per cost: the problem of Cayci, Eryilmaz and Srikant. `world` draws the arms.
"""

import numpy as np

from tightrope.problem import AtMost, Problem
from tightrope.research.scenarios.jobs import coins, fluid_value, nature_of
from tightrope.research.scenarios.scenario import Scenario, columns
from tightrope.research.scenarios.sizes import check_size

_NOISE = 0.2
_BUDGET = 0.9
"""Of what the cheapest arm would use in all the rounds."""


def generate(rounds: int = 20_000, seed: int = 0, arms: int = 4, world: int = 0) -> Scenario:
    check_size(rounds, 2, most=200, arms=arms)
    names, nature = (
        [f"arm_{arm + 1}" for arm in range(arms)],
        nature_of(world),
    )
    rewards, costs = nature.uniform(0.1, 0.9, (1, arms)), nature.uniform(0.4, 0.8, (1, arms))
    budget = AtMost(
        _BUDGET * costs.min() * rounds, usage="cost_{action}", per="run", late=True, hard=True, hold=1
    )
    problem = Problem(
        "dispatch",
        horizon=rounds,
        actions=names,
        reward="reward_{action}",
        may_decline=True,
        constraints={"budget": budget},
    )
    random = np.random.default_rng(seed)
    table = columns("reward", names, coins(random, rewards.repeat(rounds, axis=0)))
    table |= columns("cost", names, costs + random.uniform(-_NOISE, _NOISE, (rounds, arms)))
    return Scenario(problem, table, optimum=rounds * fluid_value(problem, rewards, [costs]))
