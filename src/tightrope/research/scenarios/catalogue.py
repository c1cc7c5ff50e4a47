"""Ready-made problems, with their data. A module that has `generate` is a scenario, found by its name."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from tightrope.errors import InputError
from tightrope.problem import checks
from tightrope.research import scenarios
from tightrope.research.scenarios.scenario import Scenario

MOST_ROUNDS = 10_000_000
_CHECKS: dict[type, Callable[[str, Any], Any]] = {
    bool: checks.flag,
    int: partial(checks.whole, most=MOST_ROUNDS),
    float: checks.number,
}


def names() -> list[str]:
    found = (module.name for module in pkgutil.iter_modules(scenarios.__path__))
    return sorted(name.replace("_", "-") for name in found if hasattr(_module(name), "generate"))


def story(name: str) -> str:
    return " ".join(_module(name).__doc__.split("\n\n")[0].split())


def default_rounds(name: str) -> int:
    return int(_defaults(name)["rounds"])


def arguments(name: str, stated: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """All of a scenario's arguments but its rounds and seed: as stated, or else their defaults."""
    defaults = {key: value for key, value in _defaults(name).items() if key not in ("rounds", "seed")}
    given = checks.table("sizes", stated or {}, defaults)
    return defaults | {key: _CHECKS[type(defaults[key])](f"sizes.{key}", given[key]) for key in given}


def simulate(name: str, rounds: int, seed: int = 0, stated: Mapping[str, Any] | None = None) -> Scenario:
    every = {"rounds": checks.whole("rounds", rounds, least=1, most=MOST_ROUNDS), **arguments(name, stated)}
    try:
        scenario: Scenario = _module(name).generate(seed=seed, **every)
    except (ArithmeticError, LookupError, MemoryError, ValueError) as error:
        listed = ", ".join(f"{key} = {value}" for key, value in every.items())
        raise InputError(f"{name} cannot be simulated with {listed}: {error}") from None
    return scenario


def _module(name: str) -> Any:
    return import_module(f"{scenarios.__name__}.{name.replace('-', '_')}")


def _defaults(name: str) -> dict[str, Any]:
    generate = _module(checks.choice("the scenario", name, names())).generate
    return {key: argument.default for key, argument in inspect.signature(generate).parameters.items()}
