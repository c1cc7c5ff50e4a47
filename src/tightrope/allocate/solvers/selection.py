"""One round's own optimum, by whichever compiled method fits the problem."""

from typing import Any

from tightrope.allocate.domains.building import sets_of
from tightrope.allocate.solvers import interior, newton, one_price
from tightrope.allocate.solvers.base import solve_round
from tightrope.allocate.solvers.interior import MOST_ACCOUNTS
from tightrope.allocate.step.model import Model
from tightrope.problem import Simplex

__all__ = ["MOST_ACCOUNTS", "new_solver", "obstacle", "solve_round", "work_per_solve"]


def _method(model: Model) -> Any:
    polyhedral = sets_of(model.problem).keys() <= {Simplex} and not model.functions.curved_limits
    fits = polyhedral and interior.equation_count(model) <= MOST_ACCOUNTS
    if fits and not model.curve_kinds:
        return interior
    if model.account_count <= 1:
        return one_price
    return newton if fits and model.curve_kinds <= {"exponential", "logarithmic"} else None


def obstacle(model: Model) -> str | None:
    """Why a round's optimum cannot be worked out, if it cannot."""
    if _method(model):
        return None
    if (count := interior.equation_count(model)) > MOST_ACCOUNTS:
        return f"the solver takes at most {MOST_ACCOUNTS:,} accounts and simplices, and this problem has {count:,}"
    return "with several accounts, the solver takes only affine limits, no ball, and a smooth separable cost"


def new_solver(model: Model) -> Any:
    """The state that `solve_round` takes, for a model without an `obstacle`."""
    return _method(model).new_solver(model)


def work_per_solve(model: Model) -> float:
    """A rough count of the arithmetic in one solve."""
    return float(_method(model).work_per_solve(model))
