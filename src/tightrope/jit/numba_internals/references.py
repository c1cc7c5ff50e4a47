"""Passes a state to compiled code as one pointer.

Numba would copy a nest of NamedTuples into every call, seven words and more for each array, which
costs more to compile and to run than the work itself. Here the nest is described once, in a block of
words: a number is one word, an array is its address and shape, and a nested state follows in line.
"""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from hashlib import sha256
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic
from numba.core.types.containers import BaseNamedTuple, BaseTuple
from numba.core.types.misc import NoneType, Omitted
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox

from tightrope.jit.numba_internals.lowering import new_array
from tightrope.jit.numba_internals.objects import OBJECT, ObjectType

_WORD = ir.IntType(64)
_PLAIN_TYPES = (types.Number, types.Boolean, NoneType, types.Array, types.Record, Omitted, ObjectType)


class StateType(types.Type):
    """The compiled type of a NamedTuple. `places` has each field's type and its first word."""

    def __init__(self, instance_class: type, places: dict[str, tuple[Any, int]]) -> None:
        self.instance_class, self.places = instance_class, places
        # Classes that are spelled alike must not share their code. Ours need a name that the disk cache
        # knows again; one from outside is never cached, and may be redefined, as in a notebook.
        module = instance_class.__module__
        origin = module if module.startswith("tightrope.") else id(instance_class)
        digest = sha256(f"{origin} {places}".encode()).hexdigest()[:12]
        super().__init__(f"{instance_class.__name__}_{digest}")

    @property
    def key(self) -> tuple[str, type]:
        """Numba keeps one type for each key. A class that was reloaded has the old one's name, but not its code."""
        return self.name, self.instance_class


_state_types: dict[tuple[Any, ...], tuple[StateType, list[Any]]] = {}
"""With each, the types whose identities are its key, which must live as long."""


class Reference(bytes):
    """The block that describes a state. It keeps the state's arrays alive."""

    state: Any
    state_type: StateType


def refer_to(state: Any) -> Reference:
    state_type = _describe(state, words := list[int]())
    reference = Reference(struct.pack(f"={len(words)}q", *words))
    reference.state, reference.state_type = state, state_type
    return reference


def type_of(argument: Any) -> Any:
    """The compiled type of an argument that is passed as it is."""
    return numba.typeof(argument)


def classes_in(compiled_types: Iterable[Any]) -> Iterator[type]:
    """The classes that these types stand for. It is `object` where a name says too little, as of a function."""
    for each in compiled_types:
        if isinstance(each, StateType):
            yield each.instance_class
            yield from classes_in(field_type for field_type, _ in each.places.values())
        elif isinstance(each, BaseTuple):
            if isinstance(each, BaseNamedTuple):
                yield each.instance_class
            yield from classes_in(each.types)
        elif not isinstance(each, _PLAIN_TYPES):
            yield object


def _describe(part: Any, words: list[int]) -> Any:
    """Add its words, and return its type."""
    if isinstance(part, np.ndarray):
        flags = part.flags
        if not flags.c_contiguous:
            raise TypeError("the arrays of a state must be C-contiguous")
        words += part.ctypes.data, *part.shape
        return _array_type(part.dtype, part.ndim, flags.writeable)
    if isinstance(part, tuple):
        start, kinds, starts = len(words), [], []
        for field in part:
            starts.append(len(words) - start)
            kinds.append(_describe(field, words))
        return _state_type(type(part), kinds, starts)
    if isinstance(part, float):
        words += struct.unpack("=q", struct.pack("=d", part))
        return types.float64
    words.append(int(part))
    return types.boolean if isinstance(part, bool | np.bool_) else types.int64


# Making a Numba type takes far longer than finding it again, and a state is described whenever it grows.
@lru_cache(1024)
def _array_type(element: np.dtype[Any], axes: int, writeable: bool) -> Any:
    kind = OBJECT if element.hasobject else numba.from_dtype(element)
    return types.Array(kind, axes, "C", readonly=not writeable)


def _state_type(instance_class: Any, kinds: list[Any], starts: list[int]) -> StateType:
    """Numba's types are slow to hash, but there is only one of each."""
    if (key := (instance_class, *map(id, kinds))) not in _state_types:
        places = zip(instance_class._fields, zip(kinds, starts, strict=True), strict=True)
        _state_types[key] = StateType(instance_class, dict(places)), kinds
    return _state_types[key][0]


register_model(StateType)(models.OpaqueModel)


@unbox(StateType)  # type: ignore[untyped-decorator]
def _unbox(state_type: StateType, reference: Any, unboxer: Any) -> Any:
    return NativeValue(unboxer.pyapi.bytes_as_string(reference))


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = StateType

    def generic_resolve(self, state_type: StateType, name: str) -> Any:
        return state_type.places[name][0] if name in state_type.places else None


@lower_getattr_generic(StateType)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, state_type: StateType, block: Any, name: str) -> Any:
    field_type, start = state_type.places[name]

    def address(word: int) -> Any:
        return builder.gep(block, [_WORD(8 * (start + word))], inbounds=True)

    def read(word: int, kind: Any = _WORD) -> Any:
        value = builder.load(builder.bitcast(address(word), kind.as_pointer()))
        # The block never changes, so the optimiser need not read it again after each write to an array.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(field_type, StateType):
        return address(0)
    if field_type == types.boolean:
        return cgutils.as_bool_bit(builder, read(0))
    if not isinstance(field_type, types.Array):
        return read(0, context.get_value_type(field_type))
    data = read(0, context.get_data_type(field_type.dtype).as_pointer())
    return new_array(context, builder, field_type, data, [read(1 + axis) for axis in range(field_type.ndim)])
