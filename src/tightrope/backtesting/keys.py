"""How each key of a constraint with `by` fared in a backtest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tightrope.jit.state import Floats, Ints


@dataclass(frozen=True, kw_only=True)
class KeyResults:
    """One constraint's keys, in the order of first sight."""

    accounts: list[str]
    jobs: Ints
    refused: Ints
    objective: Floats
    """The total reward or cost of its jobs."""
    share_used: Floats
    """Of all its allowance; infinite if it used something of none."""
    over: NDArray[np.bool_]
    """Whether it was ever beyond its limit."""
    nearest: Ints
    """Their positions: first those that ended short, then those that were ever over, then by what is left."""
