"""The contract that the policies of both shapes keep, and the registry that finds one by its name.

A policy's module ends with `POLICY = DispatchSpec(...)` or `POLICY = AllocateSpec(...)`. It is imported
when it is first asked for. `problem/policy_index.py` says in which folders it may be.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Generic, Protocol, TypeVar

from tightrope.jit.state import Floats
from tightrope.problem import checks
from tightrope.problem.policy_index import policies_of
from tightrope.problem.settings import Checks, PolicyChoice

_Problem = TypeVar("_Problem")
_Build = TypeVar("_Build")
_Calibrate = TypeVar("_Calibrate")
_Spec = TypeVar("_Spec")


class PolicyState(Protocol):
    """A NamedTuple whose class implements its shape's operations. An engine reads nothing else of it."""

    @property
    def prices(self) -> Floats:
        """One for each account."""


def _fits_any(problem: Any) -> None:
    """A policy that assumes nothing refuses nothing."""


@dataclass(frozen=True)
class PolicySpec(Generic[_Problem, _Build, _Calibrate]):
    """All that an engine knows of a policy. Each shape says what form its problem and functions take."""

    build: _Build
    """Makes the `PolicyState`, from the problem and the checked settings."""
    settings: Checks | Callable[[_Problem], Checks] = field(default_factory=dict)
    """The check of each setting; or a function that gives them, if they depend on the problem."""
    check_fit: Callable[[_Problem], None] = _fits_any
    """Raises an `UnfitError` for a problem that the algorithm does not cover."""
    calibrate: _Calibrate | None = None
    """How a backtest works out, from its table, the settings that the algorithm must be told in advance."""
    takes_keys: bool = False
    """Can it run with `by` and `rolling`? One that keeps a queue for each account cannot."""
    takes_moving_bounds: bool = False
    """Can it run with bounds that are columns? One whose steps follow from the domain's size cannot."""

    def setting_checks(self, problem: _Problem) -> Checks:
        return self.settings(problem) if callable(self.settings) else self.settings


@dataclass(frozen=True)
class Registry(Generic[_Spec]):
    kind: str
    custom: _Spec
    """Runs a user's class."""

    def names(self) -> list[str]:
        return list(policies_of(self.kind))

    def find(self, name: str) -> _Spec:
        listing = policies_of(self.kind)[checks.choice("policy.name", name, self.names())]
        spec: _Spec = import_module(listing.module).POLICY
        return spec

    def chosen(self, choice: PolicyChoice) -> _Spec:
        return self.custom if choice.own else self.find(choice.name)
