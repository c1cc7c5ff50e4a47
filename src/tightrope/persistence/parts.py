"""Stored state is a set of named parts. Each has a version, checks itself, and migrates.

A state class that is marked `@stored("name")` stores its `Kept` arrays as `name.field`, wherever it is
nested and whatever the class is called. docs/contributing/stored-state.md says how to change what a part stores.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tightrope.errors import InputError
from tightrope.jit.state import marks

Arrays: TypeAlias = dict[str, NDArray[Any]]
Migration: TypeAlias = Callable[[Arrays, Arrays], None]
"""Edits a part's saved arrays into its next version. It also gets those of an empty part of today."""

_Class = TypeVar("_Class", bound=type)


class Part(NamedTuple):
    name: str
    migrations: Sequence[Migration] = ()
    check: Callable[[Any], None] | None = None
    """Kernels check no bounds, so this must refuse whatever they could not safely index by."""
    not_finite: Sequence[str] = ()
    """The arrays that may hold infinity or NaN."""
    required: bool = False
    """Any other part starts empty if a file lacks it."""
    names: Mapping[str, str] = {}
    """The stored name of each field that has since been renamed."""

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)


class Saved(NamedTuple):
    versions: dict[str, int]
    """By part."""
    arrays: Arrays
    """By `part.field`."""


PARTS: dict[type, Part] = {}


def stored(name: str, **options: Any) -> Callable[[_Class], _Class]:
    """Make a state class a part. `options` are the other fields of `Part`."""

    def register(state_class: _Class) -> _Class:
        PARTS[state_class] = Part(name, **options)
        return state_class

    return register


def added(*fields: str) -> Migration:
    """These fields start empty."""
    return lambda arrays, empty: arrays.update({field: empty[field] for field in fields})


def renamed(old: str, new: str) -> Migration:
    return lambda arrays, empty: arrays.update({new: arrays.pop(old)})


def require(sound: bool | np.bool_, what: str) -> None:
    if not sound:
        raise InputError(f"it is damaged: its {what} cannot be right")


def _parts(state: Any, axis: str | None, path: str = "") -> Iterator[tuple[Part, Any, Arrays]]:
    """Each part of a nest, with views of its history: one array for each field of a table of records."""
    state_class: Any = type(state)
    part, kept, arrays = PARTS.get(state_class) or Part(path), marks(state_class), Arrays()
    for field, value in zip(state._fields, state, strict=True):
        if field in kept and kept[field].stored and axis in (None, *kept[field].axes[:1]):
            columns = {f"{field}.{column}": value[column] for column in value.dtype.names or ()}
            arrays |= columns or {field: value}
        elif hasattr(value, "_fields"):
            yield from _parts(value, axis, f"{path}/{field}")
    if arrays:
        yield part, state, {part.names.get(name, name): array for name, array in arrays.items()}


def history_of(state: Any, axis: str | None = None) -> Saved:
    """Views of all that a state stores; or, with `axis`, of the arrays that run along it."""
    saved = Saved({}, {})
    for part, _, arrays in _parts(state, axis):
        saved.versions[part.name] = part.version
        saved.arrays.update({f"{part.name}.{name}": array for name, array in arrays.items()})
    return saved


def restore(state: Any, saved: Saved) -> None:
    """Fill a new state with saved history, which is migrated and checked on the way."""
    parts = list(_parts(state, None))
    for name in saved.versions.keys() - {part.name for part, _, _ in parts}:
        raise InputError(f"this release knows no part {name!r} for its problem; upgrade tightrope")
    by_part = {name: Arrays() for name in saved.versions}
    for name, array in saved.arrays.items():
        owner, _, field = name.partition(".")
        require(owner in by_part, f"array {name}")
        by_part[owner][field] = array
    for part, _, targets in parts:
        require(part.name in saved.versions or not part.required, part.name)
        if part.name in saved.versions:
            _fill(part, targets, _migrated(part, saved.versions[part.name], by_part[part.name], targets))
    _check(parts)


def check(state: Any) -> None:
    _check(_parts(state, None))


def _check(parts: Iterable[tuple[Part, Any, Arrays]]) -> None:
    for part, instance, _ in parts:
        if part.check is not None:
            part.check(instance)


def _migrated(part: Part, version: int, arrays: Arrays, empty: Arrays) -> Arrays:
    require(version >= 1, part.name)
    if version > part.version:
        raise InputError(
            f"its part {part.name!r} has version {version}, and this release reads up to {part.version}; "
            "upgrade tightrope"
        )
    try:
        for migrate in part.migrations[version - 1 :]:
            migrate(arrays, empty)
    except (LookupError, ValueError):
        require(False, part.name)
    return arrays


@cache
def type_name(element: np.dtype[Any]) -> str:
    """NumPy would work it out again for each of a state's hundreds of arrays."""
    return element.name


def _fill(part: Part, targets: Arrays, arrays: Arrays) -> None:
    for name in sorted(targets.keys() | arrays.keys()):
        target, array = targets.get(name), arrays.get(name)
        if (
            target is None
            or array is None
            or (target.shape, type_name(target.dtype)) != (array.shape, type_name(array.dtype))
        ):
            raise InputError(f"its array {part.name}.{name} does not fit its problem")
        if array.dtype.kind == "f":
            require(name in part.not_finite or np.isfinite(array).all(), f"{part.name}.{name}")
        target[...] = array
