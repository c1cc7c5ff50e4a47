"""Every patient must get a ward, and the reward is not being readmitted. Each ward has a ceiling on nursing
hours, a ceiling on its share of patients and a floor under it.

A patient has a kind and three scores between -1 and 1, and is drawn from a pool. `world` draws the pool and the
wards, and `seed` the arrivals. No record of a real patient is used.
"""

import numpy as np

from tightrope.problem import AtLeast, AtMost, Problem
from tightrope.research.scenarios.jobs import coins, fluid_value, nature_of
from tightrope.research.scenarios.scenario import Scenario, columns
from tightrope.research.scenarios.sizes import check_size

_SCORES = ("age", "severity", "frailty")
_LEAST_SHARE, _MOST_SHARE = 0.6, 1.3
"""Of an equal share of the patients."""
_HOURS = 1.1
"""Of what an equal share of the patients would need."""


def generate(
    rounds: int = 10_000, seed: int = 0, wards: int = 6, kinds: int = 5, patients: int = 600, world: int = 0
) -> Scenario:
    check_size(rounds, 2, most=50, wards=wards)
    check_size(rounds, 0, most=50, kinds=kinds)
    check_size(rounds, 0, most=5_000, patients=patients)
    names, nature = (
        [f"ward_{w}" for w in range(wards)],
        nature_of(world),
    )
    kind, scores = nature.integers(kinds, size=patients), nature.uniform(-1, 1, (patients, len(_SCORES)))
    quality = nature.uniform(0.3, 0.6, (kinds, wards)) + nature.uniform(0, 0.16, wards)
    chances = quality[kind] + scores @ nature.uniform(-0.08, 0.08, (len(_SCORES), wards))
    hours = np.round(nature.uniform(4, 12, (kinds, wards))[kind] * (1 + 0.4 * scores[:, 1:2]), 1)
    problem = Problem(
        "dispatch",
        horizon=rounds,
        actions=names,
        context={"kind": "category"} | dict.fromkeys(_SCORES, "number"),
        reward="well_{action}",
        constraints={
            "nursing": AtMost(_HOURS * hours.mean(axis=0) / wards, usage="hours_{action}", each=True),
            "capacity": AtMost(_MOST_SHARE / wards, usage=1, each=True),
            "fairness": AtLeast(_LEAST_SHARE / wards, usage=1, each=True),
        },
    )
    random = np.random.default_rng(seed)
    arrivals = random.integers(patients, size=rounds)
    table = {"kind": kind[arrivals].astype(float)} | {
        name: scores[arrivals, i] for i, name in enumerate(_SCORES)
    }
    table |= columns("well", names, coins(random, chances[arrivals])) | columns(
        "hours", names, hours[arrivals]
    )
    return Scenario(
        problem, table, optimum=rounds * fluid_value(problem, chances, [hours, np.ones(1), np.ones(1)])
    )
