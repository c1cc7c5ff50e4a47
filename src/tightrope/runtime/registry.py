"""The policies of both shapes, found by name. Each is one module, imported when it is first asked for."""

import pkgutil
from importlib import import_module
from types import ModuleType

from tightrope.problem import checks


def _homes(kind: str) -> dict[str, str]:
    packages = (f"tightrope.{kind}.policies", f"tightrope.research.{kind}")
    return {
        module.name.replace("_", "-"): f"{package}.{module.name}"
        for package in packages
        for module in pkgutil.iter_modules(import_module(package).__path__)
        if not module.ispkg and module.name != "custom"
    }


def names(kind: str) -> list[str]:
    return sorted(_homes(kind))


def find(kind: str, name: str) -> ModuleType:
    return import_module(_homes(kind)[checks.choice("policy.name", name, names(kind))])
