"""The policies, one module each, found by the module's name.

A module has `build(model)`, which checks the settings and returns the policy's state. It may have `NEEDS`,
from `published.needs`, and `calibrate(model, table, order)`, which returns the settings that a backtest works
out from its table of cells and the order in which it plays them.
"""

from types import ModuleType
from typing import Any

from tightrope.allocate.policies import custom
from tightrope.allocate.step.model import Model
from tightrope.errors import UnfitError
from tightrope.jit.state import Floats, Ints
from tightrope.runtime import registry


def policy_names() -> list[str]:
    return registry.names("allocate")


def _module(model: Model) -> ModuleType:
    if model.problem.policy.own:
        return custom
    return registry.find("allocate", model.problem.policy.name)


def new_policy(model: Model) -> Any:
    module = _module(model)
    for need in getattr(module, "NEEDS", ()):
        if lacking := need(model):
            raise UnfitError(f"policy {model.problem.policy.name!r} needs {lacking}")
    return module.build(model)


def settings_from_table(model: Model, table: Floats, order: Ints) -> dict[str, float]:
    calibrate = getattr(_module(model), "calibrate", None)
    return calibrate(model, table, order) if calibrate else {}
