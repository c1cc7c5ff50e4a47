"""The forms that state takes: arrays, tables of records, and the mark on those that are history."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, cast, get_type_hints

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

_Record = TypeVar("_Record")
_FIELD_TYPES = {float: np.float64, int: np.int64, bool: np.bool_}


class Records(Generic[_Record]):
    """The type of a NumPy structured array whose elements have the fields that `_Record` annotates."""

    if TYPE_CHECKING:
        shape: tuple[int, ...]

        def __getitem__(self, position: int | tuple[int, int]) -> _Record: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[_Record]: ...


class Length(int):
    """Makes a record's field an array of so many floats, in `Annotated[Floats, Length(8)]`."""


@cache
def _dtype(record: type) -> np.dtype[Any]:
    fields = [
        (name, _FIELD_TYPES.get(kind) or (np.float64, (int(kind.__metadata__[0]),)))
        for name, kind in get_type_hints(record, include_extras=True).items()
    ]
    for name in (name for name, _ in fields if hasattr(np.record, name)):
        raise TypeError(f"{record.__name__}.{name} would be hidden in Python by NumPy's attribute; rename it")
    return np.dtype((np.record, np.dtype(fields, align=True)))


def records(record: type[_Record], count: int | tuple[int, int] = 1, **values: Any) -> Records[_Record]:
    """`count` records, with fields at 0 unless `values` gives one value for all, or one each."""
    array = np.zeros(count, _dtype(cast("type", record)))
    for name, value in values.items():
        array[name] = value
    return cast("Records[_Record]", array)


def column(table: Records[Any], name: str) -> NDArray[Any]:
    """A view of one field of every record."""
    return cast("NDArray[Any]", table)[name]


class Kept:
    """Marks a field of a state as history, in `Annotated[Floats, Kept("action", "feature")]`.

    History is saved, and outlives a change of problem or of capacity. Other fields are scratch space,
    or follow from the problem. The arguments name the leading axes that can be reordered or grow.
    History that is not `stored` follows from something else that is.
    """

    def __init__(self, *axes: str, stored: bool = True) -> None:
        self.axes, self.stored = axes, stored


@cache
def marks(state_class: type) -> dict[str, Kept]:
    hints = get_type_hints(state_class, include_extras=True)
    notes = ((name, note) for name, hint in hints.items() for note in getattr(hint, "__metadata__", ()))
    return {name: note for name, note in notes if isinstance(note, Kept)}


def history(state: Any, prefix: str = "") -> Iterator[tuple[str, NDArray[Any], tuple[str, ...]]]:
    """Every kept array in a nest of NamedTuples, with its dotted name and its axes."""
    kept = marks(cast("type", type(state)))
    for name, part in zip(state._fields, state, strict=True):
        if name in kept:
            yield prefix + name, part, kept[name].axes
        elif hasattr(part, "_fields"):
            yield from history(part, f"{prefix}{name}.")


def history_bytes(state: Any) -> int:
    return sum(array.nbytes for _, array, _ in history(state))


def reset_along(state: Any, fresh: Any, axis: str, position: int) -> None:
    """Make one position of a leading axis what it is in a `fresh` state of the same size."""
    for (_, target, axes), (_, source, _) in zip(history(state), history(fresh), strict=True):
        if axes[:1] == (axis,):
            target[position] = source[position]


def carry_over(
    old: Any, new: Any, names: Mapping[str, tuple[Sequence[str], Sequence[str]]] | None = None
) -> None:
    """Copy the history of one state into another of the same classes.

    Along an axis in `names` (its old and new labels), entries follow their label. Along any other they
    keep their position. Entries that only the new state has are left as they are.
    """
    moves = {}
    for axis, (old_names, new_names) in (names or {}).items():
        place = {name: position for position, name in enumerate(new_names)}
        staying = [position for position, name in enumerate(old_names) if name in place]
        moves[axis] = (np.array(staying, int), np.array([place[old_names[i]] for i in staying], int))
    for (_, source, axes), (_, target, _) in zip(history(old), history(new), strict=True):
        if moves.keys().isdisjoint(axes):
            shared = tuple(slice(min(sizes)) for sizes in zip(source.shape, target.shape, strict=True))
            target[shared] = source[shared]
            continue
        in_place = [(np.arange(min(sizes)),) * 2 for sizes in zip(source.shape, target.shape, strict=True)]
        pairs = [moves.get(axis, same) for axis, same in zip(axes, in_place, strict=False)] + in_place[
            len(axes) :
        ]
        # A state may have just the first entries of an axis, as a model of the reward alone has of the outcomes.
        there = [
            (was < source.shape[axis]) & (now < target.shape[axis]) for axis, (was, now) in enumerate(pairs)
        ]
        old_places, new_places = (
            [pair[side][kept] for pair, kept in zip(pairs, there, strict=True)] for side in (0, 1)
        )
        target[np.ix_(*new_places)] = source[np.ix_(*old_places)]
