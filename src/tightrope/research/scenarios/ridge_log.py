"""Fit a regression whose samples and true weights drift, with a cap on the length of the weights. The drift
settles quickly: over T rounds the best weights and the cap move by about ln T.
"""

from tightrope.research.scenarios.ridge import ridge
from tightrope.research.scenarios.scenario import Scenario


def generate(rounds: int = 2000, seed: int = 0, weights: int = 5, binding: bool = False) -> Scenario:
    """The cap is the true weights' own length, so it costs nothing; with `binding` it is 0.6 of that."""
    return ridge(rounds, seed, weights, binding, decay=1.0)
