"""Python's own objects inside kernels, through CPython's C API.

A kernel that reads a dict, or makes its result, spares the interpreter work that costs more than a step does. None of
the reading runs Python code, so nothing can interrupt it. Each function's body is what it does when called from Python.

An object is borrowed unless its function says *new*. A new one must be returned by the entry, or given to `made` or
`append`, exactly once. It is MISSING if memory ran out, and an entry that returns that raises `MemoryError`.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.misc import VarArg
from numba.extending import (
    NativeValue,
    box,
    lower_builtin,
    models,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)
from numpy.typing import NDArray

from tightrope.jit.state import Floats

Objects: TypeAlias = NDArray[np.object_]
Characters: TypeAlias = NDArray[np.uint32]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_INT, _WORD, _DOUBLE, _POINTER = ir.IntType(32), ir.IntType(64), ir.DoubleType(), ir.IntType(8).as_pointer()
_HEADER = object.__basicsize__ // 8
"""Words. The last is an object's class."""
# In words, by NumPy's binary interface.
_DATA, _AXES, _SHAPE, _STRIDES, _BASE, _DTYPE = range(_HEADER, _HEADER + 6)


class ObjectType(types.Type):
    pass


class _AnyObject:
    pass


OBJECT = ObjectType("object_reference")
ANY = _AnyObject()
"""Given to `Entry.bind`, it stands for an argument of any class."""
MISSING = _AnyObject()
register_model(ObjectType)(models.OpaqueModel)
typeof_impl.register(_AnyObject)(lambda value, context: OBJECT)
unbox(ObjectType)(lambda kind, value, unboxer: NativeValue(value))
box(ObjectType)(lambda kind, value, boxer: value)


def objects(values: Iterable[object]) -> Objects:
    """An array that a state may hold."""
    return np.fromiter(values, object)


class _Code:
    """Writes the instructions of one call."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def word(self, address: Any, position: int, kind: Any = _POINTER) -> Any:
        at = self.builder.gep(address, [_WORD(8 * position)])
        return self.builder.load(self.builder.bitcast(at, kind.as_pointer()))

    def equal(self, left: Any, right: Any) -> Any:
        return self.builder.icmp_unsigned("==", left, right)

    def builtin(self, symbol: str) -> Any:
        return self.context.get_python_api(self.builder).get_c_object(symbol)

    def is_a(self, value: Any, symbol: str) -> Any:
        return self.equal(self.word(value, _HEADER - 1), self.builtin(symbol))

    def release(self, value: Any) -> None:
        self.call("Py_DecRef", ir.VoidType(), value)

    def data(self, array: Any) -> Any:
        return self.builder.bitcast(array.data, _POINTER)


def _compiled_as(result: Any, emit: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Give a function the instructions that `emit(code, *arguments)` writes. Arrays must be contiguous."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(_Code(context, builder), *arguments)

    def register(function: _Function) -> _Function:
        type_callable(function)(lambda context: lambda first, second=None, third=None: result)
        lower_builtin(function, VarArg(types.Any))(lower)
        return function

    return register


def _c_function(name: str, result: Any) -> Callable[[_Function], _Function]:
    return _compiled_as(
        result, lambda code, *arguments: code.call(name, code.context.get_value_type(result), *arguments)
    )


@_compiled_as(types.boolean, lambda code, value: cgutils.is_null(code.builder, value))
def is_missing(value: Any) -> bool:
    return value is MISSING


@_compiled_as(types.boolean, lambda code, value: code.equal(value, code.builtin("_Py_NoneStruct")))
def is_none(value: Any) -> bool:
    return value is None


@_compiled_as(types.boolean, lambda code, value: code.is_a(value, "PyDict_Type"))
def is_dict(value: Any) -> bool:
    return type(value) is dict


@_compiled_as(types.boolean, lambda code, value: code.is_a(value, "PyList_Type"))
def is_list(value: Any) -> bool:
    return type(value) is list


@_compiled_as(types.boolean, lambda code, value: code.is_a(value, "PyUnicode_Type"))
def is_text(value: Any) -> bool:
    return type(value) is str


@_compiled_as(OBJECT, lambda code, value: code.word(value, _HEADER - 1))
def class_of(value: Any) -> Any:
    return type(value)


@_c_function("PyObject_Size", types.int64)
def length(collection: Any) -> int:
    """Of a dict, a list or a text."""
    return len(collection)


@_c_function("PyDict_GetItem", OBJECT)
def item(table: Any, key: Any) -> Any:
    return table.get(key, MISSING)


@_c_function("PyList_GetItem", OBJECT)
def element(values: Any, position: int) -> Any:
    """Of a list that is long enough."""
    return values[position]


@_c_function("PyLong_AsLongLong", types.int64)
def integer(value: Any) -> int:
    """Of an int that is known to fit."""
    return int(value)


def _emit_number(code: _Code, value: Any) -> Any:
    builder = code.builder
    result, overflow = (
        cgutils.alloca_once_value(builder, _DOUBLE(math.inf)),
        cgutils.alloca_once(builder, _INT),
    )
    is_whole = builder.or_(code.is_a(value, "PyLong_Type"), code.is_a(value, "PyBool_Type"))
    with builder.if_else(is_whole) as (whole, other):
        with whole:
            digits = code.call("PyLong_AsLongLongAndOverflow", _WORD, value, overflow)
            with builder.if_then(code.equal(builder.load(overflow), _INT(0))):
                builder.store(builder.sitofp(digits, _DOUBLE), result)
        with other:
            is_float = cgutils.alloca_once_value(builder, code.is_a(value, "PyFloat_Type"))
            with builder.if_then(builder.not_(builder.load(is_float))):
                classes = code.word(value, _HEADER - 1), code.builtin("PyFloat_Type")
                builder.store(code.equal(code.call("PyType_IsSubtype", _INT, *classes), _INT(1)), is_float)
            with builder.if_then(builder.load(is_float)):
                builder.store(code.word(value, _HEADER, _DOUBLE), result)
    return builder.load(result)


@_compiled_as(types.float64, _emit_number)
def number(value: Any) -> float:
    """A float, a bool or an int of 64 bits. Anything else is infinity."""
    is_plain = isinstance(value, float) or (type(value) in (int, bool) and -(2**63) <= value < 2**63)
    return float(value) if is_plain else math.inf


@_c_function("PyFloat_AsDouble", types.float64)
def converted(value: Any) -> float:
    """Of a class that is written in C, and whose conversion cannot fail."""
    return float(value)


def _emit_copy_array(kind: Any, code: _Code, value: Any, example: Any, cells: Any) -> Any:
    builder = code.builder
    copied = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with builder.if_then(code.equal(code.word(value, _HEADER - 1), code.word(example, _HEADER - 1))):
        is_flat = code.equal(code.word(value, _AXES, _INT), _INT(1))
        is_alike = builder.and_(is_flat, code.equal(code.word(value, _DTYPE), code.word(example, _DTYPE)))
        with (
            builder.if_then(is_alike),
            builder.if_then(code.equal(code.word(code.word(value, _SHAPE), 0, _WORD), cells.nitems)),
        ):
            data, stride = code.word(value, _DATA), code.word(code.word(value, _STRIDES), 0, _WORD)
            with cgutils.for_range(builder, cells.nitems) as loop:
                source = builder.gep(data, [builder.mul(loop.index, stride)])
                entry = builder.load(builder.bitcast(source, kind.as_pointer()), align=1)
                builder.store(builder.fpext(entry, _DOUBLE), builder.gep(cells.data, [loop.index]))
            builder.store(cgutils.true_bit, copied)
    return builder.load(copied)


@_compiled_as(types.boolean, partial(_emit_copy_array, _DOUBLE))
def copy_array(value: Any, example: Any, cells: Floats) -> bool:
    """Only if it has the shape of `cells`, and the class and dtype of `example`, an array of 64-bit floats."""
    if fits := type(value) is type(example) and value.dtype is example.dtype and value.shape == cells.shape:
        cells[:] = value
    return bool(fits)


@_compiled_as(types.boolean, partial(_emit_copy_array, ir.FloatType()))
def copy_narrow_array(value: Any, example: Any, cells: Floats) -> bool:
    """The same, for 32-bit floats."""
    return copy_array(value, example, cells)


def _emit_copy_characters(code: _Code, text: Any, characters: Any) -> Any:
    builder = code.builder
    count = cgutils.alloca_once_value(builder, _WORD(-1))
    head = code.call("PyUnicode_Substring", _POINTER, text, _WORD(0), characters.nitems)
    with builder.if_else(cgutils.is_null(builder, head), likely=False) as (failed, made):
        with failed:
            code.call("PyErr_Clear", ir.VoidType())
        with made:
            code.call("PyUnicode_AsUCS4", _POINTER, head, code.data(characters), characters.nitems, _INT(0))
            builder.store(code.call("PyUnicode_GetLength", _WORD, head), count)
            code.release(head)
    return builder.load(count)


@_compiled_as(types.int64, _emit_copy_characters)
def copy_characters(text: Any, characters: Characters) -> int:
    """As many as there is room for. Returns their number, or -1 if memory ran out."""
    head = text[: len(characters)]
    characters[: len(head)] = list(map(ord, head))
    return len(head)


@_compiled_as(
    OBJECT,
    lambda code, array: code.call(
        "PyUnicode_FromKindAndData", _POINTER, _INT(4), code.data(array), array.nitems
    ),
)
def new_text(characters: Characters) -> Any:
    return "".join(map(chr, characters.tolist()))


@_compiled_as(
    OBJECT,
    lambda code, array: code.call(
        "PyBytes_FromStringAndSize",
        _POINTER,
        code.data(array),
        code.builder.mul(array.nitems, array.itemsize),
    ),
)
def new_bytes(numbers: Floats) -> Any:
    return numbers.tobytes()


@_compiled_as(OBJECT, lambda code, value: (code.call("Py_IncRef", ir.VoidType(), value), value)[1])
def new_reference(value: Any) -> Any:
    return value


@_c_function("PyFloat_FromDouble", OBJECT)
def new_float(value: float) -> Any:
    return float(value)


@_c_function("PyLong_FromLongLong", OBJECT)
def new_integer(value: int) -> Any:
    return int(value)


def _emit_made(code: _Code, kind: Any, new: Any, arguments: Any) -> Any:
    builder = code.builder
    owned, values = cgutils.unpack_tuple(builder, new), cgutils.unpack_tuple(builder, arguments)
    is_whole, result = cgutils.true_bit, cgutils.alloca_once_value(builder, _POINTER(None))
    for value in owned:
        is_whole = builder.and_(is_whole, cgutils.is_not_null(builder, value))
    with builder.if_then(is_whole, likely=True):
        vector = builder.bitcast(cgutils.alloca_once_value(builder, arguments), _POINTER)
        call = code.call("PyObject_Vectorcall", _POINTER, kind, vector, _WORD(len(values)), _POINTER(None))
        builder.store(call, result)
    for value in owned:
        code.release(value)
    return builder.load(result)


@_compiled_as(OBJECT, _emit_made)
def made(kind: Any, new: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    """The *new* result of a class or function that is written in C. `new` are those arguments that are new."""
    return kind(*arguments)


def _emit_append(code: _Code, values: Any, new: Any) -> Any:
    builder = code.builder
    added = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with builder.if_then(cgutils.is_not_null(builder, new), likely=True):
        builder.store(code.equal(code.call("PyList_Append", _INT, values, new), _INT(0)), added)
        code.release(new)
    return builder.load(added)


@_compiled_as(types.boolean, _emit_append)
def append(values: Any, new: Any) -> bool:
    """False if memory ran out. The entry must then return `failure`."""
    values.append(new)
    return True


@_compiled_as(OBJECT, lambda code, example: _POINTER(None))
def failure(example: Any) -> Any:
    raise MemoryError
