"""A treatment mixes a few ingredients, each with an unknown benefit and a harm. Every single treatment must be
safe: allowance that one round leaves is lost.

Benefit and harm are both linear in the amounts, as Amani, Alizadeh and Thrampoulidis assume. The optimum is the
best safe treatment, so a policy can beat it only with a shortfall. `world` draws the ingredients and treatments.
"""

import numpy as np

from tightrope.problem import AtMost, Problem
from tightrope.research.scenarios.jobs import nature_of
from tightrope.research.scenarios.scenario import Scenario, columns
from tightrope.research.scenarios.sizes import check_size

_NOISE = 0.1
_LIMIT = 0.5
"""Of the greatest harm."""


def generate(
    rounds: int = 10_000, seed: int = 0, treatments: int = 20, ingredients: int = 3, world: int = 0
) -> Scenario:
    check_size(rounds, 1, most=200, treatments=treatments)
    check_size(rounds, 0, most=50, ingredients=ingredients)
    names, nature = (
        [f"treatment_{t}" for t in range(treatments)],
        nature_of(world),
    )
    benefit, harm = nature.uniform(0.3, 1, (2, ingredients))
    amounts = nature.dirichlet(np.ones(ingredients), treatments) * np.linspace(0.1, 1, treatments)[:, None]
    benefits, harms = amounts @ benefit, amounts @ harm
    limit = max(_LIMIT * harms.max(), harms.min())
    problem = Problem(
        "dispatch",
        horizon=rounds,
        actions=names,
        action_context={f"ingredient_{i}": amounts[:, i] for i in range(ingredients)},
        reward="benefit_{action}",
        # The harm is charged after its round has closed, so exactly one allowance is carried to meet it.
        constraints={"harm": AtMost(limit, usage=harms, late=True, carry=limit)},
    )
    noise = np.random.default_rng(seed).normal(0, _NOISE, (rounds, treatments))
    return Scenario(
        problem,
        columns("benefit", names, benefits + noise),
        optimum=rounds * float(benefits[harms <= limit].max()),
    )
