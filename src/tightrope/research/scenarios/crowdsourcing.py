"""Jobs of several kinds go to workers of unknown skill, or are declined. Pay comes from a random income, and
each worker must get neither too few jobs nor too many.

`world` draws the skills and the rates of pay, and `seed` the jobs. Better workers tend to ask more.
"""

import numpy as np

from tightrope.problem import AtLeast, AtMost, Problem
from tightrope.problem.derived import accounts_of
from tightrope.research.scenarios.jobs import coins, fluid_value, nature_of
from tightrope.research.scenarios.scenario import Scenario, columns
from tightrope.research.scenarios.sizes import check_size

_LEAST_SHARE, _MOST_SHARE = 0.3, 1.32
"""Of an equal share of the rounds."""
_INCOME = 0.42
"""Of the mean pay."""


def generate(
    rounds: int = 10_000, seed: int = 0, workers: int = 6, kinds: int = 5, world: int = 0
) -> Scenario:
    check_size(rounds, 2, most=200, workers=workers)
    check_size(rounds, 0, most=200, kinds=kinds)
    names, nature = (
        [f"worker_{w}" for w in range(workers)],
        nature_of(world),
    )
    skills = nature.uniform(0.1, 0.9, (kinds, workers))
    pay = np.round((5 + 50 * skills) * nature.uniform(0.6, 1.4, skills.shape))
    problem = Problem(
        "dispatch",
        horizon=rounds,
        actions=names,
        context={"kind": "category"},
        reward="done_{action}",
        may_decline=True,
        constraints={
            "pay": AtMost("income", usage="pay_{action}"),
            "capacity": AtMost(_MOST_SHARE / workers, usage=1, each=True),
            "fairness": AtLeast(_LEAST_SHARE / workers, usage=1, each=True),
        },
    )
    random, income = np.random.default_rng(seed), _INCOME * pay.mean()
    jobs = random.integers(kinds, size=rounds)
    table = {"kind": jobs.astype(float), "income": random.uniform(0, 2 * income, rounds)}
    table |= columns("done", names, coins(random, skills[jobs])) | columns("pay", names, pay[jobs])
    allowances = np.array([income, *(account.allowance for account in accounts_of(problem)[1:])])
    return Scenario(
        problem,
        table,
        optimum=rounds * fluid_value(problem, skills, [pay, np.ones(1), np.ones(1)], allowances),
    )
