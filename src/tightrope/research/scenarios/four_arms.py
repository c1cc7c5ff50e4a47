"""Four arms pay 0.1, 0.2, 0.4 and 0.7 on average and cost 0, 0.4, 0.5 and 0.2, under one allowance per round.

The arms are those recalled from the first experiment of Liu, Li, Shi and Ying. Its allowance of 0.5 never
binds; at 0.1 the best policy takes the first and last arms equally often. With `late`, a cost is a coin that
is seen only afterwards.
"""

import numpy as np

from tightrope.problem import AtMost, Problem, checks
from tightrope.research.scenarios.jobs import coins, fluid_value
from tightrope.research.scenarios.scenario import Scenario, columns

_ARMS = ["arm_1", "arm_2", "arm_3", "arm_4"]
_REWARDS, _COSTS = np.array([[0.1, 0.2, 0.4, 0.7]]), np.array([[0.0, 0.4, 0.5, 0.2]])


def generate(rounds: int = 10_000, seed: int = 0, allowance: float = 0.1, late: bool = False) -> Scenario:
    random = np.random.default_rng(seed)
    limit = AtMost(
        checks.number("allowance", allowance, least=0),
        usage="cost_{action}" if late else _COSTS[0],
        late=late,
    )
    problem = Problem(
        "dispatch", horizon=rounds, actions=_ARMS, reward="reward_{action}", constraints={"cost": limit}
    )
    table = columns("reward", _ARMS, coins(random, _REWARDS.repeat(rounds, axis=0)))
    if late:
        table |= columns("cost", _ARMS, coins(random, _COSTS.repeat(rounds, axis=0)))
    return Scenario(problem, table, optimum=rounds * fluid_value(problem, _REWARDS, [_COSTS]))
