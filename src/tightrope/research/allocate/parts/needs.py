"""What a policy can need of a problem. Each returns what is lacking, to follow "needs", or else None."""

from collections.abc import Callable

from tightrope.allocate.solvers import selection
from tightrope.allocate.step.model import Model
from tightrope.errors import UnfitError


def all_of(*needs: Callable[[Model], str | None]) -> Callable[[Model], None]:
    """A `check_fit` that refuses a problem for the first of these that it lacks."""

    def check_fit(model: Model) -> None:
        for need in needs:
            if lacking := need(model):
                raise UnfitError(f"policy {model.problem.policy.name!r} needs {lacking}")

    return check_fit


def fixed_limits(model: Model) -> str | None:
    need, problem = "limits that are the same in every round", model.problem
    for name, constraint in problem.constraints.items():
        if constraint.per != "round":
            return f'{need}, but constraints.{name} has per = "{constraint.per}", so its share of what is left moves'
    for field in Model(problem.replace(cost=None, functions=None, ahead=None)).row.fields:
        return f"{need}, but they read the column {field.column!r}"
    return None


def affine_limits(model: Model) -> str | None:
    curved = [name for name, constraint in model.problem.constraints.items() if constraint.terms]
    return f"affine limits, but constraints.{curved[0]} has terms" if curved else None


def smooth_functions(model: Model) -> str | None:
    kinks = sorted(model.curve_kinds & {"absolute", "norm"})
    return f"smooth functions, but the term {kinks[0]} has a kink" if kinks else None


def stated_functions(model: Model) -> str | None:
    if not model.problem.functions:
        return None
    return "costs and limits that are stated by numbers: it evaluates them at points that it did not play"


def solvable_rounds(model: Model) -> str | None:
    obstacle = selection.obstacle(model)
    return obstacle and f"each round's own optimum: {obstacle}"
