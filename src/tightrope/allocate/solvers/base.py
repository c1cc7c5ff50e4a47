"""What a solver of single rounds implements."""

from typing import Any

from tightrope.allocate.step.policy import Round
from tightrope.jit.kernels import operation
from tightrope.jit.state import Floats


@operation
def solve_round(solver: Any, current: Round, out: Floats) -> bool:
    """Write the best allocation for the loaded row alone. Returns whether it meets every limit.

    If none does, write the cheapest of those that break the limits least.
    """
    raise NotImplementedError
