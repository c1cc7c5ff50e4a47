"""The sets that an allocation stays in, as users state them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tightrope.errors import InputError, looks_like_a_number, shown
from tightrope.problem import checks, values

MOST_VARIABLES = 1_000_000
LARGEST_BOUND = 1e15
"""With bounds up to this size, the square of any cost's gradient stays finite."""


class Variable(NamedTuple):
    """A named variable that takes only whole numbers, or has a column for a bound. Any other is a plain pair."""

    min: values.Term
    max: values.Term
    whole: bool

    def to_keys(self) -> dict[str, Any]:
        return self._asdict()


@dataclass(frozen=True, init=False)
class Box:
    """Variables without names, each between two bounds. One side may be a single number, for all.

    With a box, an allocation is an array, and a column that a per-item value names holds an array with
    one number per variable. Where a variable needs a name, it is its position: "0", "1", ...

    Parameters
    ----------
    lower, upper
        Each variable's least and greatest value.

    Examples
    --------
    >>> Box(0, [10, 20])
    Box(lower=(0.0, 0.0), upper=(10.0, 20.0))
    """

    lower: tuple[float, ...]
    upper: tuple[float, ...]

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        sides = [np.asarray(side, object) for side in (lower, upper)]
        shapes = {side.shape for side in sides} - {()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or shape == (0,):
            raise InputError(
                "a Box needs two lists of bounds of one length, or a list and a number, "
                f"not {shown(lower)} and {shown(upper)}"
            )
        checks.at_most_so_many("a Box", shape[0], MOST_VARIABLES)
        pairs = enumerate(zip(*np.broadcast_arrays(*sides), strict=True))
        lower, upper = zip(*(_bounds(f"Box[{position}]", pair) for position, pair in pairs), strict=True)
        vars(self).update(lower=lower, upper=upper)

    def to_keys(self) -> dict[str, Any]:
        return {"domain": "box", "lower": self.lower, "upper": self.upper}


@dataclass(frozen=True, init=False)
class Simplex:
    """Shares that are never negative and add up to `total`.

    Parameters
    ----------
    variables
        Their number, or their names.
    total
        What the shares add up to; above 0.

    Examples
    --------
    >>> Simplex(["east", "west"], total=100)
    Simplex(variables=('east', 'west'), total=100.0)
    """

    variables: int | tuple[str, ...]
    total: float

    def __init__(self, variables: int | Sequence[str], *, total: float = 1.0) -> None:
        members, total = _members("a simplex's variables", variables), _size("a simplex's total", total)
        vars(self).update(variables=members, total=total)

    @property
    def lower(self) -> tuple[float, ...]:
        count = _count(self.variables)
        return (0.0,) * count if count > 1 else (self.total,)

    @property
    def upper(self) -> tuple[float, ...]:
        return (self.total,) * _count(self.variables)

    def to_keys(self) -> dict[str, Any]:
        return {"domain": "simplex", **vars(self)}


@dataclass(frozen=True, init=False)
class Ball:
    """The points within `radius` of `centre`.

    Parameters
    ----------
    variables
        Their number, or their names.
    radius
        The greatest Euclidean distance from the centre; above 0.
    centre
        One number for each variable, or one for all.

    Examples
    --------
    >>> Ball(2, radius=5)
    Ball(variables=2, radius=5.0, centre=(0.0, 0.0))
    """

    variables: int | tuple[str, ...]
    radius: float
    centre: tuple[float, ...]

    def __init__(
        self, variables: int | Sequence[str], *, radius: float = 1.0, centre: ArrayLike = 0.0
    ) -> None:
        members, stated = _members("a ball's variables", variables), values.plain(centre)
        numbers = stated if isinstance(stated, list) else [stated] * _count(members)
        if len(numbers) != _count(members):
            raise InputError(f"a ball's centre lists {len(numbers)} values for {_count(members)} variables")
        middle = (
            checks.number("a ball's centre", x, least=-LARGEST_BOUND, most=LARGEST_BOUND) for x in numbers
        )
        vars(self).update(variables=members, radius=_size("a ball's radius", radius), centre=tuple(middle))

    @property
    def lower(self) -> tuple[float, ...]:
        return tuple(x - self.radius for x in self.centre)

    @property
    def upper(self) -> tuple[float, ...]:
        return tuple(x + self.radius for x in self.centre)

    def to_keys(self) -> dict[str, Any]:
        return {"domain": "ball", **vars(self)}


Part: TypeAlias = Mapping[str, tuple[float, float] | Variable] | Box | Simplex | Ball


@dataclass(frozen=True, init=False)
class Product:
    """Several domains side by side, such as one simplex for each source. Either all name their variables, or none.

    Parameters
    ----------
    parts
        A list of boxes, simplices, balls, or tables of bounds by name.

    Examples
    --------
    >>> len(Product([Simplex(3)] * 4 + [Box(0, [10])]).parts)
    5
    """

    parts: tuple[Part, ...]

    def __init__(self, parts: Sequence[Any]) -> None:
        if not isinstance(parts, list | tuple) or not parts:
            raise InputError(f"a product's parts must be a list of domains, not {shown(parts)}")
        flat: list[Part] = []
        count = 0
        for position, stated in enumerate(parts):
            key = f"variables.parts[{position}]"
            if isinstance(stated, Mapping) and stated.get("domain") == "product":
                raise InputError(f"{key} is itself a product; list its parts here instead")
            for part in parts_of(parse_variables(key, stated)):
                if not (size := len(bounds_of(part)[0])):
                    raise InputError(f"{key} has no variables")
                checks.at_most_so_many("a product", count := count + size, MOST_VARIABLES)
                flat.append(part)
        if len({_names(part) is None for part in flat}) > 1:
            raise InputError("either every part of a product names its variables, or none does")
        _check_names("variables", [name for part in flat for name in _names(part) or ()])
        vars(self).update(parts=tuple(flat))

    def to_keys(self) -> dict[str, Any]:
        return {"domain": "product", "parts": self.parts}


Variables: TypeAlias = Part | Product


def parts_of(variables: Variables) -> tuple[Part, ...]:
    return variables.parts if isinstance(variables, Product) else (variables,)


def bounds_of(variables: Variables) -> tuple[list[float], list[float]]:
    """The smallest box around a domain. A bound that is a column could be anything."""
    lower: list[float] = []
    upper: list[float] = []
    for part in parts_of(variables):
        pairs = [_widest(pair) for pair in part.values()] if isinstance(part, Mapping) else []
        lower += [pair[0] for pair in pairs] if isinstance(part, Mapping) else part.lower
        upper += [pair[1] for pair in pairs] if isinstance(part, Mapping) else part.upper
    return lower, upper


def _widest(stated: tuple[float, float] | Variable) -> tuple[float, float]:
    if not isinstance(stated, Variable):
        return stated
    lower = -LARGEST_BOUND if isinstance(stated.min, str) else stated.min
    upper = LARGEST_BOUND if isinstance(stated.max, str) else stated.max
    return (float(math.ceil(lower)), float(math.floor(upper))) if stated.whole else (lower, upper)


def special_variables(variables: Variables) -> dict[int, tuple[str, Variable]]:
    """By position, the name and statement of those that are whole or have a column for a bound."""
    found, first = {}, 0
    for part in parts_of(variables):
        for at, (name, stated) in enumerate(part.items() if isinstance(part, Mapping) else ()):
            if isinstance(stated, Variable):
                found[first + at] = name, stated
        first += len(part) if isinstance(part, Mapping) else len(part.lower)
    return found


def has_moving_bound(variable: Variable) -> bool:
    return isinstance(variable.min, str) or isinstance(variable.max, str)


def is_named(variables: Variables) -> bool:
    part = parts_of(variables)[0]
    return isinstance(part, Mapping) or _names(part) is not None


def variable_names(variables: Variables) -> Sequence[str]:
    if is_named(variables):
        return tuple(name for part in parts_of(variables) for name in _names(part) or ())
    return tuple(map(str, range(len(bounds_of(variables)[0]))))


def check_in_sets(key: str, variables: Variables, point: Sequence[float]) -> None:
    """Refuse a point of the box that lies outside a simplex or a ball."""
    first = 0
    for part in parts_of(variables):
        own = point[first : (first := first + len(bounds_of(part)[0]))]
        if isinstance(part, Simplex) and not math.isclose(sum(own), part.total):
            raise InputError(f"{key} must add up to {part.total:g} in a simplex, not to {sum(own):.10g}")
        if isinstance(part, Ball) and math.dist(own, part.centre) > part.radius * (1 + 1e-9):
            raise InputError(f"{key} must be within {part.radius:g} of the ball's centre")


_KEYS = {
    "box": ("lower", "upper"),
    "simplex": ("variables", "total"),
    "ball": ("variables", "radius", "centre"),
    "product": ("parts",),
}


def parse_variables(key: str, stated: object) -> Variables:
    if isinstance(stated, Box | Simplex | Ball | Product):
        return stated
    named = checks.table(key, stated)
    # No variable's bounds are text, so a variable may still be called "domain".
    if not isinstance(named.get("domain"), str):
        _check_names(key, list(named))
        return MappingProxyType(
            {name: _variable(f"{key}.{name}", name, each) for name, each in named.items()}
        )
    domain = checks.choice(f"{key}.domain", named.pop("domain"), _KEYS)
    checks.table(key, named, _KEYS[domain])
    if domain == "box":
        return Box(named.get("lower", 0), named.get("upper", ()))
    if _KEYS[domain][0] not in named:
        raise InputError(f"{key}.{_KEYS[domain][0]} is missing, which a {domain} needs")
    if domain == "product":
        return Product(**named)
    return Simplex(**named) if domain == "simplex" else Ball(**named)


def _names(part: Part) -> tuple[str, ...] | None:
    if isinstance(part, Mapping):
        return tuple(part)
    return None if isinstance(part, Box) or isinstance(part.variables, int) else part.variables


def _check_names(key: str, names: Sequence[str]) -> None:
    checks.at_most_so_many(key, len(names), MOST_VARIABLES)
    seen = set()
    for name in names:
        if name == "row":
            raise InputError(f"{key}.row: the name 'row' is reserved for the first column of the decisions")
        if name in seen:
            raise InputError(f"{key}: the name {name!r} appears twice")
        seen.add(name)


def _members(key: str, stated: object) -> int | tuple[str, ...]:
    listed = values.plain(stated)
    if not isinstance(listed, list):
        return checks.whole(f"{key} (a count, or a list of names)", listed, least=1, most=MOST_VARIABLES)
    if not listed:
        raise InputError(f"{key} cannot be an empty list")
    names = tuple(checks.name(f"each of {key}", name) for name in listed)
    _check_names("variables", names)
    return names


def _count(members: int | tuple[str, ...]) -> int:
    return members if isinstance(members, int) else len(members)


def _size(key: str, stated: object) -> float:
    checks.positive(key, stated)
    return checks.number(key, stated, most=LARGEST_BOUND)


def _variable(key: str, name: str, stated: object) -> tuple[float, float] | Variable:
    pair, whole = values.plain(stated), False
    if isinstance(pair, Mapping):
        keys = checks.table(key, pair, Variable._fields)
        if "max" not in keys:
            raise InputError(f"{key}.max is missing: give the most that it could sensibly be")
        pair, whole = [keys.get("min", 0), keys["max"]], checks.flag(f"{key}.whole", keys.get("whole", False))
    if isinstance(pair, list) and len(pair) == 2 and any(isinstance(side, str) for side in pair):
        return Variable(_bound(f"{key}.min", name, pair[0]), _bound(f"{key}.max", name, pair[1]), whole)
    lower, upper = _bounds(key, pair)
    if whole and math.ceil(lower) > upper:
        raise InputError(f"{key} is whole, but no whole number lies from {lower:g} to {upper:g}")
    return Variable(lower, upper, True) if whole else (lower, upper)


def _bound(key: str, name: str, stated: object) -> values.Term:
    if not isinstance(stated, str):
        return checks.number(key, stated, least=-LARGEST_BOUND, most=LARGEST_BOUND)
    if looks_like_a_number(stated):
        raise InputError(f"{key} must be a number or a column, not {shown(stated)}; remove the quotes")
    return values.single(key, checks.name(key, stated).replace("{variable}", name))


def _bounds(key: str, stated: object) -> tuple[float, float]:
    pair = values.plain(stated)
    if not isinstance(pair, list) or len(pair) != 2:
        raise InputError(f"{key} must be a pair (min, max) or a table with min and max, not {shown(stated)}")
    lower = checks.number(f"{key}.min", pair[0], least=-LARGEST_BOUND, most=LARGEST_BOUND)
    upper = checks.number(f"{key}.max", pair[1], least=-LARGEST_BOUND, most=LARGEST_BOUND)
    if lower > upper:
        raise InputError(f"{key}: min ({pair[0]}) is above max ({pair[1]})")
    return lower, upper
