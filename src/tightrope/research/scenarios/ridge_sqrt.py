"""Fit a regression whose samples and true weights drift, with a cap on the length of the weights. The drift
settles slowly: over T rounds the best weights and the cap move by about the square root of T.
"""

from tightrope.research.scenarios.ridge import ridge
from tightrope.research.scenarios.scenario import Scenario


def generate(rounds: int = 2000, seed: int = 0, weights: int = 5, binding: bool = False) -> Scenario:
    """The cap is the true weights' own length, so it costs nothing; with `binding` it is 0.6 of that."""
    return ridge(rounds, seed, weights, binding, decay=0.5)
