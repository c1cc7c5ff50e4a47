"""Settings that move with the round, in the form that kernels read."""

import numpy as np

from tightrope.jit.kernels import inlined
from tightrope.jit.state import Floats
from tightrope.problem.settings import Schedule


def packed_schedule(schedule: Schedule | None) -> Floats:
    """The power followed by the steps; empty for a schedule that was not given."""
    return np.array([] if schedule is None else [schedule.power, *schedule.steps], np.float64)


@inlined
def scheduled(packed: Floats, t: int) -> float:
    """The value in round t = 1, 2, ..."""
    value: float = packed[min(t, len(packed) - 1)] * float(t) ** packed[0]
    return value
