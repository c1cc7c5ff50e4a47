"""From a problem's `[policy]` table to the state of an allocate policy."""

from tightrope.allocate.policies import custom
from tightrope.allocate.step.model import Model
from tightrope.errors import UnfitError
from tightrope.jit.state import Floats, Ints
from tightrope.problem.derived import items_of
from tightrope.runtime.registry import PolicyState, Registry

POLICIES = Registry("allocate", custom.POLICY)


def new_policy(model: Model) -> PolicyState:
    spec = POLICIES.chosen(model.problem.policy)
    if len(model.bounds.variables) and not spec.takes_moving_bounds:
        name = items_of(model.problem)[model.bounds.variables[0]]
        raise UnfitError(
            f"policy {model.problem.policy.name!r} needs fixed bounds, but variables.{name} has a column for one"
        )
    spec.check_fit(model)
    return spec.build(model, model.problem.policy.checked(spec.setting_checks(model)))


def settings_from_table(model: Model, table: Floats, order: Ints) -> dict[str, float]:
    calibrate = POLICIES.chosen(model.problem.policy).calibrate
    return calibrate(model, table, order) if calibrate else {}
