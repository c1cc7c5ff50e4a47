"""A policy that a user writes as a Python class: what both kinds share, and how one is read from a file."""

import inspect
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightrope.errors import DivergedError, InputError, UnfitError, hint, shown
from tightrope.problem import checks

if TYPE_CHECKING:
    from tightrope.problem import Problem

_POLICY_STREAM = 3
"""Keeps a policy's draws independent of the order of the rows, and of a scenario with the same seed."""


class OwnPolicy:
    kind: ClassVar[str]
    prices: ArrayLike = 0.0
    """One for each account, if the policy has any. They are only reported."""

    def __init__(self, problem: "Problem", random: np.random.Generator) -> None:
        """`random` follows the problem's seed. Any further arguments of a subclass are its settings."""


class PolicyFile(NamedTuple):
    """`FILE.py:Class`, as a user names a policy on the command line."""

    path: Path
    name: str

    def load(self) -> type[OwnPolicy]:
        """Run the file. Like a script, it can import the modules beside it."""
        if not self.path.is_file():
            raise InputError(f"there is no policy file {self.path}")
        if (folder := str(self.path.resolve().parent)) not in sys.path:
            sys.path.append(folder)
        defined = runpy.run_path(str(self.path), run_name="tightrope_policy")
        classes = [name for name, value in defined.items() if isinstance(value, type)]
        if self.name not in classes:
            raise InputError(f"{self.path} has no class {self.name!r}; {hint(self.name, classes)}")
        return checked_class(str(self.path), defined[self.name])


def policy_file(stated: object) -> PolicyFile | None:
    """None for anything else, such as the name of a built-in policy."""
    if not isinstance(stated, str):
        return None
    if stated.endswith(".py"):
        raise InputError(f"name the policy's class too, as in {stated}:MyPolicy")
    path, _, name = stated.rpartition(":")
    return PolicyFile(Path(path), name) if path.endswith(".py") else None


def checked_class(key: str, stated: type) -> type[OwnPolicy]:
    name = stated.__name__
    if not issubclass(stated, OwnPolicy):
        raise InputError(f"{key}: {name} must be a subclass of tr.DispatchPolicy or tr.AllocatePolicy")
    if inspect.isabstract(stated):
        raise InputError(f"{key}: {name} must define {', '.join(vars(stated)['__abstractmethods__'])}")
    if name == name.lower():
        raise InputError(f"{key}: give {name} a capital letter, since lower case is for built-in policies")
    return stated


def start(problem: "Problem", settings: Mapping[str, Any]) -> Any:
    """A new instance of the problem's own policy."""
    own, name = problem.policy.own, problem.policy.name
    assert own is not None
    if own.kind != problem.kind:
        raise UnfitError(f'{name} is for kind = "{own.kind}", but this problem is "{problem.kind}"')
    arguments = (problem, np.random.default_rng([problem.seed, _POLICY_STREAM]))
    signature = inspect.signature(own)
    try:
        if all(each.kind != each.VAR_KEYWORD for each in signature.parameters.values()):
            checks.table("policy", settings, list(signature.parameters)[len(arguments) :])
        signature.bind(*arguments, **settings)
    except (InputError, TypeError) as error:
        raise InputError(f"policy {name!r} starts as {name}(problem, random, **settings): {error}") from None
    return own(*arguments, **settings)


def numbers_from(source: str, given: Any, count: int, noun: str) -> NDArray[np.float64]:
    """What a policy gave, as one number for each action, variable or account."""
    try:
        numbers = np.asarray(given)
    except ValueError:
        numbers = np.array(None)
    if numbers.shape != (count,) or numbers.dtype.kind not in "fiub":
        raise InputError(
            f"{source} must give one number for each {noun}, {count:,} in all, not {shown(given)}"
        )
    if np.isnan(numbers).any():
        raise DivergedError(f"{source} gave NaN")
    return numbers.astype(float)


def prices_of(policy: OwnPolicy, accounts: int) -> NDArray[np.float64]:
    prices = np.full(accounts, policy.prices) if np.ndim(policy.prices) == 0 else policy.prices
    return numbers_from(f"{type(policy).__name__}.prices", prices, accounts, "account")
