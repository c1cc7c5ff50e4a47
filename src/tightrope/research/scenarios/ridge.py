"""Online ridge regression, as the VQB paper simulates it: the samples and the true weights take a random walk."""

import numpy as np

from tightrope.jit.state import Floats
from tightrope.problem import AtMost, Cost, Problem, checks
from tightrope.research.scenarios.scenario import Scenario, columns
from tightrope.research.scenarios.sizes import check_size

_BOUND, _BINDING_SHARE = 7.0, 0.6


def ridge(rounds: int, seed: int, weights: int, binding: bool, decay: float) -> Scenario:
    """In round t each number moves by up to t^-decay / 2. A shorter run is the start of a longer one."""
    check_size(rounds, checks.whole("weights", weights) + 2, most=64, weights=weights)
    random, names = np.random.default_rng(seed), [f"weight_{i}" for i in range(weights)]
    start = np.vstack([random.uniform(-1, 1, (weights, weights)), random.uniform(-2, 2, weights)])
    walk = random.uniform(-0.5, 0.5, (rounds, *start.shape))
    walk *= np.arange(1.0, rounds + 1)[:, None, None] ** -decay
    walk[0] += start
    np.cumsum(walk, axis=0, out=walk)
    samples, truth = walk[:, :-1], _held_in_box(walk[:, -1])
    table = columns("label", range(weights), np.einsum("tsw,tw->ts", samples, truth))
    table["radius"] = (_BINDING_SHARE if binding else 1.0) * np.linalg.norm(truth, axis=1)
    for sample in range(weights):
        table |= columns(f"sample_{sample}", names, samples[:, sample])
    squares = {
        "matrix": [f"sample_{sample}_{{variable}}" for sample in range(weights)],
        "target": [f"label_{sample}" for sample in range(weights)],
    }
    problem = Problem(
        "allocate",
        horizon=rounds,
        variables=dict.fromkeys(names, (-_BOUND, _BOUND)),
        cost=Cost(squares=squares),
        constraints={"size": AtMost("radius", terms={"norm": {}})},
    )
    return Scenario(problem, table)


def _held_in_box(walk: Floats) -> Floats:
    """The walk as if each step were clipped: what it would have overshot is lost for good."""
    walk = walk - np.maximum.accumulate(np.maximum(walk - _BOUND, 0.0))
    return np.clip(walk + np.maximum.accumulate(np.maximum(-_BOUND - walk, 0.0)), -_BOUND, _BOUND)
