"""The frozen, validated statement of a problem."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import FrozenInstanceError
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Self

from tightrope.errors import InputError, UnfitError, shown
from tightrope.problem import allocate, checks, dispatch, values
from tightrope.problem.allocate import Cost
from tightrope.problem.constraints import AccountTerms, Constraint, expand_accounts, parse_constraints
from tightrope.problem.data import Data, parse_data
from tightrope.problem.decoding import decoded
from tightrope.problem.domains import Variables, variable_names
from tightrope.problem.policy_index import kinds_of
from tightrope.problem.settings import PolicyChoice, parse_policy
from tightrope.problem.values import PerItem

LARGEST_FILE = 16 * 2**20
_WINDOWS_PATH = re.compile(
    r"""(?m)(^[ \t]*(?:data\.)?path[ \t]*=[ \t]*)"((?:[^"'\\\n]|\\(?![\\"]|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}))+)\""""
)
"""A path as pasted on Windows, whose single backslashes TOML would refuse, or read as tabs and line ends."""

_SHARED_KEYS: dict[str, Callable[[str, Any], Any]] = {
    "horizon": partial(checks.whole, least=1),
    "seed": checks.whole,
    "constraints": lambda key, value: MappingProxyType(parse_constraints(key, value)),
    "policy": parse_policy,
    "data": parse_data,
}
_SHAPES = {"dispatch": dispatch, "allocate": allocate}


def _read_toml(content: bytes) -> dict[str, Any]:
    if (text := decoded(content)) is None:
        raise InputError("a problem file is TOML text; save it with the UTF-8 encoding")
    try:
        return tomllib.loads(_WINDOWS_PATH.sub(r"\1'\2'", text))
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
        if found.isascii():
            raise
        # Word processors and web pages put in curly quotes and spaces that look like plain ones.
        raise ValueError(f"{error}, at a {unicodedata.name(found, 'strange character').lower()}") from None


def _check_placement(keys: Mapping[str, Any]) -> None:
    """In TOML, a key that is added at the end of the file lands in the last table."""
    top_level = {"kind", *_SHARED_KEYS, *dispatch.KEYS, *allocate.KEYS}
    tables = {"data": keys.get("data")}
    if isinstance(constraints := keys.get("constraints"), Mapping):
        tables |= {f"constraints.{name}": table for name, table in constraints.items()}
    for name, table in tables.items():
        for key in table if isinstance(table, Mapping) else ():
            if key in top_level:
                raise InputError(
                    f"{name}.{key}: {key} is a key of the whole problem; move it above the first [table]"
                )


class Problem:
    """What is decided, what it is worth, and the limits that must hold.

    Parameters
    ----------
    kind
        "dispatch", for one action per job; or "allocate", for a vector of amounts per round.
    **keys
        The other keys of a problem file. `None` leaves a key at its default.

    Examples
    --------
    >>> problem = Problem(
    ...     kind="dispatch",
    ...     actions=["small", "large"],
    ...     reward="correct_{action}",
    ...     constraints={"spend": {"usage": "cost_{action}", "at_most": 0.5, "hard": True}},
    ... )
    >>> problem.constraints["spend"].hard
    True
    """

    kind: Literal["dispatch", "allocate"]
    horizon: int | None = None
    seed: int = 0
    constraints: Mapping[str, Constraint] = MappingProxyType({})
    policy: PolicyChoice = PolicyChoice()
    data: Data = Data()
    cost: PerItem | Cost | None = None

    actions: tuple[str, ...] = ()
    context: Mapping[str, str] | int = MappingProxyType({})
    action_context: Mapping[str, PerItem] = MappingProxyType({})
    reward: PerItem | None = None
    available: PerItem | None = None
    may_decline: bool = False
    decline_value: float | None = None
    timeout: float = 86_400.0
    reward_timeout: float | None = None
    sticky: str | None = None
    sticky_start: str | None = None
    baseline: str | None = None
    rated: str | None = None
    max_pending: int = 100_000
    default_reward: float | None = None
    default_cost: float | None = None

    variables: Variables = MappingProxyType({})
    known: Literal["after", "before"] = "after"
    functions: tuple[str, ...] = ()
    forecast: Mapping[str, str] = MappingProxyType({})
    ahead: Mapping[str, int] = MappingProxyType({})

    _stated: Mapping[str, Any]

    def __init__(self, /, kind: str | None = None, **keys: Any) -> None:
        _check_placement(keys)
        if kind is None:
            checks.table("", keys, ["kind", *_SHARED_KEYS, *dispatch.KEYS, *allocate.KEYS])
            raise InputError(
                'kind is missing: it is "dispatch" (an action per job) or "allocate" (a vector per round)'
            )
        shape = _SHAPES[checks.choice("kind", kind, _SHAPES)]
        parsers = _SHARED_KEYS | shape.KEYS
        given = {key: value for key, value in keys.items() if value is not None}
        for other_kind, other in _SHAPES.items():
            for key in (given.keys() & other.KEYS.keys()) - parsers.keys():
                raise InputError(f'{key} belongs to kind = "{other_kind}", but this problem is "{kind}"')
        checks.table("", keys, [*parsers, *(key for key in keys if key not in given and hasattr(self, key))])
        stated = {key: parsers[key](key, value) for key, value in given.items()}
        vars(self).update(stated, kind=kind, _stated={"kind": kind, **stated})
        if (served := kinds_of(self.policy.name)) and kind not in served:
            raise UnfitError(
                f'policy.name {self.policy.name!r} is for kind = "{served[0]}", but this problem is "{kind}"'
            )
        for name, constraint in self.constraints.items():
            if constraint.per == "run" and self.horizon is None:
                raise InputError(f'constraints.{name}: per = "run" needs horizon, the number of rounds')
        shape.check(self)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML problem file. `data.path` is taken relative to it.

        Parameters
        ----------
        path
            The file.

        Examples
        --------
        >>> _ = Path("router.toml").write_text("kind = 'dispatch'" + os.linesep + "actions = ['a', 'b']")
        >>> Problem.from_file("router.toml").actions
        ('a', 'b')
        """
        path = Path(path)
        try:
            with path.open("rb") as file:
                content = file.read(LARGEST_FILE + 1)
            if len(content) > LARGEST_FILE:
                raise InputError(f"a problem file can be at most {LARGEST_FILE // 2**20} MB")
            keys = _read_toml(content)
            if isinstance(data := keys.get("data"), dict) and isinstance(data.get("path"), str):
                data["path"] = path.parent / checks.name("data.path", data["path"]).replace("\\", "/")
            return cls(**keys)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except RecursionError:
            raise InputError(f"{path}: its lists or tables are nested too deeply") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML: {error}") from None

    def replace(self, **changes: Any) -> Self:
        """A copy with these keys replaced whole.

        Parameters
        ----------
        **changes
            Keys of a problem file. `None` returns a key to its default.

        Examples
        --------
        >>> Problem("dispatch", actions=["a", "b"]).replace(seed=3).seed
        3
        """
        return type(self)(**{**self._stated, **changes})

    def to_keys(self) -> dict[str, Any]:
        """The keys that were stated, as plain data: `Problem(**problem.to_keys())` is the same problem.

        Examples
        --------
        >>> Problem("dispatch", actions=["a", "b"]).to_keys()
        {'kind': 'dispatch', 'actions': ['a', 'b']}
        """
        keys: dict[str, Any] = values.plain(self._stated)
        return keys

    @cached_property
    def _items(self) -> Sequence[str]:
        """The names of the actions or variables."""
        return self.actions if self.kind == "dispatch" else variable_names(self.variables)

    @cached_property
    def _accounts(self) -> Sequence[AccountTerms]:
        return expand_accounts(
            self.constraints, self._items, "action" if self.kind == "dispatch" else "variable"
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"a Problem cannot be changed; use problem.replace({name}=...)")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"a Problem cannot be changed; use problem.replace({name}=None)")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and self.to_keys() == other.to_keys()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self.to_keys()), ()

    def __repr__(self) -> str:
        return f"Problem({', '.join(f'{key}={value!r}' for key, value in self.to_keys().items())})"


def as_problem(problem: Problem | str | os.PathLike[str]) -> Problem:
    if isinstance(problem, str | os.PathLike):
        return Problem.from_file(problem)
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a Problem or the path of a problem file, not {shown(problem)}")
    return problem
