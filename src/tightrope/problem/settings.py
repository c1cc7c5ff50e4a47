"""The `[policy]` table: a name, and settings that the named policy checks for itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from tightrope.errors import InputError
from tightrope.problem import checks, values
from tightrope.problem.custom import OwnPolicy, checked_class

Checks: TypeAlias = dict[str, Callable[[str, Any], Any]]
"""By setting: takes its key and what was stated, and returns the value or raises an `InputError`."""


@dataclass(frozen=True)
class PolicyChoice:
    name: str = "auto"
    settings: Mapping[str, Any] = field(default_factory=dict)
    own: type[OwnPolicy] | None = None
    """The user's class, which only Python can give: no file can hold one."""

    def to_keys(self) -> dict[str, Any]:
        return {"name": self.own or self.name, **self.settings}

    def unchecked(self) -> Checks:
        """Checks that pass whatever is stated, for a user's class, which checks its own settings."""
        return dict.fromkeys(self.settings, lambda key, value: value)

    def checked(self, known: Checks) -> dict[str, Any]:
        """The settings, each passed through its check in `known`."""
        try:
            stated = checks.table("policy", self.settings, known)
        except InputError as error:
            raise InputError(f"policy {self.name!r}: {error}") from None
        return {name: known[name](f"policy.{name}", value) for name, value in stated.items()}


def parse_policy(key: str, stated: object) -> PolicyChoice:
    if isinstance(stated, str | type):
        stated = {"name": stated}
    settings = checks.table(key, values.plain(stated))
    name = settings.pop("name", "auto")
    if isinstance(name, type):
        return PolicyChoice(name.__name__, MappingProxyType(settings), checked_class(f"{key}.name", name))
    return PolicyChoice(checks.name(f"{key}.name", name), MappingProxyType(settings))


class Schedule(NamedTuple):
    """A setting that moves with the round t, from 1: `steps[t - 1] * t ** power`; the last step repeats."""

    steps: tuple[float, ...]
    power: float = 0.0


def schedule(key: str, stated: object, check: Callable[[str, Any], float] = checks.number) -> Schedule:
    """A constant, a list with one value per round, or `{ scale = s, power = p }` for s t^p."""
    if isinstance(stated, Mapping):
        keys = checks.table(key, stated, ("scale", "power"))
        power = checks.number(f"{key}.power", keys.get("power", 0), least=-4, most=4)
        return Schedule((check(f"{key}.scale", keys.get("scale", 1)),), power)
    if isinstance(stated, list | tuple) and stated:
        return Schedule(tuple(check(f"{key}[{position}]", step) for position, step in enumerate(stated)))
    return Schedule((check(key, stated),))
