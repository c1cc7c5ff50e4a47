"""The one place where the HiGHS solver is made, so that it never writes to standard output."""

from typing import Any

import highspy


def silent_solver(**options: float | str) -> Any:
    """An empty linear program, with these HiGHS options."""
    # In highspy 1.16.0 the constructor of `Highs` prints a banner, before any option can be set. This is its base.
    solver = highspy._core._Highs()
    for name, value in {"output_flag": False, **options}.items():
        solver.setOptionValue(name, value)
    return solver
