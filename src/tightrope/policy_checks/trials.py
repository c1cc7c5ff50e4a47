"""The small problems on which a policy is checked, unless its author brings one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tightrope.backtesting.api import prepare
from tightrope.problem import AtLeast, AtMost, Problem
from tightrope.research.scenarios import catalogue
from tightrope.sweeps.problems import World

_ROUNDS = 80
_SCENARIOS: dict[str, dict[str, dict[str, int]]] = {
    "dispatch": {"four-arms": {}, "limited-stock": {}, "one-budget": {}, "dosing": {"treatments": 5}},
    "allocate": {"production": {}, "job-scheduling": {"regions": 3}},
}


def trials(kind: str) -> Iterator[tuple[str, World]]:
    for name, sizes in _SCENARIOS[kind].items():
        scenario = catalogue.simulate(name, _ROUNDS, stated=sizes)
        yield name, _world(scenario.problem, scenario.table)
        if name in ("four-arms", "dosing", "production"):
            yield f"{name} with hard limits", _world(_hardened(scenario.problem), scenario.table)
    if kind == "dispatch":
        yield "an untidy table", _untidy()


def _world(problem: Problem, table: object) -> World:
    return World(prepare(problem.replace(policy=None), table), problem, _ROUNDS)


def _hardened(problem: Problem) -> Problem:
    limits = {
        name: replace(limit, hard=True, hold=limit.usage if limit.late else None)
        for name, limit in problem.constraints.items()
    }
    return problem.replace(constraints=limits, known="before" if problem.kind == "allocate" else None)


def _untidy() -> World:
    """A cost, a floor, empty cells, actions that are not always offered, and feedback that is long delayed."""
    random = np.random.default_rng(0)
    size, cheap, dear = (
        [None if random.random() < 0.1 else least + random.random() for _ in range(_ROUNDS)]
        for least in (0, 1, 0)
    )
    table = {"size": size, "group": random.integers(3, size=_ROUNDS), "open": random.random(_ROUNDS) < 0.8}
    problem = Problem(
        "dispatch",
        horizon=_ROUNDS,
        actions=["cheap", "dear"],
        context={"size": "number", "group": "category"},
        cost="delay_{action}",
        available={"dear": "open"},
        decline_value=3,
        constraints={
            "spend": AtMost(0.6, usage={"cheap": 0.1, "dear": 1}, hard=True),
            "share": AtLeast(0.2, usage={"dear": 1}),
        },
        data={"delay": 30},
    )
    return _world(problem, table | {"delay_cheap": cheap, "delay_dear": dear})
