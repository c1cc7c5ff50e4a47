"""Eight floats at a time, for the loops that decide the speed of a step.

Their rows are too short for the compiler's own vectoriser, and writing the order of a sum down makes it
the same in every kernel that uses it. Each function's body is what it does when called from Python.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from tightrope.jit.state import Floats, Ints

WIDTH = 8
Lanes: TypeAlias = Floats

_Function = TypeVar("_Function", bound=Callable[..., Any])
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):
    pass


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES, _ARRAY = _LanesType("Lanes"), types.Array(types.float64, 1, "C")


def _compiled_as(signature: Any, emit: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Give a function the LLVM instructions that `emit(builder, *arguments)` writes; arrays are pointers."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = emit(builder, *arguments)
        return context.get_dummy_value() if signature.return_type == types.none else result

    def register(function: _Function) -> _Function:
        type_callable(function)(lambda context: lambda first, second=None, third=None: signature)
        lower_builtin(function, *signature.args)(lower)
        return function

    return register


def _pointer(builder: Any, data: Any, start: Any) -> Any:
    return builder.bitcast(builder.gep(data, [start], inbounds=True), _VECTOR.as_pointer())


def _shuffled(builder: Any, lanes: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


def _emit_splat(builder: Any, value: Any) -> Any:
    return _shuffled(builder, builder.insert_element(_VECTOR(None), value, _INDEX(0)), [0] * WIDTH)


def _intrinsic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *lanes: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(lanes))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), lanes
        )

    return emit


def _emit_total(builder: Any, lanes: Any) -> Any:
    for half in (4, 2, 1):
        low, high = (_shuffled(builder, lanes, list(range(start, start + half))) for start in (0, half))
        lanes = builder.fadd(low, high)
    return builder.extract_element(lanes, _INDEX(0))


@_compiled_as(_LANES(_ARRAY, types.int64), lambda builder, *at: builder.load(_pointer(builder, *at), align=8))
def load(array: Floats, start: int) -> Lanes:
    return array[start : start + WIDTH].copy()


@_compiled_as(
    types.none(_ARRAY, types.int64, _LANES),
    lambda builder, data, start, lanes: builder.store(lanes, _pointer(builder, data, start), align=8),
)
def store(array: Floats, start: int, lanes: Lanes) -> None:
    array[start : start + WIDTH] = lanes


@_compiled_as(_LANES(types.float64), _emit_splat)
def splat(value: float) -> Lanes:
    return np.full(WIDTH, value)


@_compiled_as(_LANES(_LANES, _LANES), lambda builder, left, right: builder.fadd(left, right))
def add(left: Lanes, right: Lanes) -> Lanes:
    return left + right


@_compiled_as(_LANES(_LANES, _LANES), lambda builder, left, right: builder.fmul(left, right))
def times(left: Lanes, right: Lanes) -> Lanes:
    return left * right


@_compiled_as(_LANES(_LANES, _LANES), lambda builder, left, right: builder.fdiv(left, right))
def over(left: Lanes, right: Lanes) -> Lanes:
    return left / right


@_compiled_as(_LANES(_LANES, _LANES, _LANES), _intrinsic("fmuladd"))
def multiply_add(left: Lanes, right: Lanes, onto: Lanes) -> Lanes:
    return left * right + onto


@_compiled_as(types.float64(_LANES), _emit_total)
def total(lanes: Lanes) -> float:
    return float(lanes.sum())


@_compiled_as(_LANES(_LANES), _intrinsic("fabs"))
def absolute(lanes: Lanes) -> Lanes:
    return np.abs(lanes)


def _emit_gather(builder: Any, data: Any, positions: Any) -> Any:
    lanes = _VECTOR(None)
    for lane in map(_INDEX, range(WIDTH)):
        position = builder.load(builder.gep(positions, [lane], inbounds=True))
        lanes = builder.insert_element(
            lanes, builder.load(builder.gep(data, [position], inbounds=True)), lane
        )
    return lanes


@_compiled_as(_LANES(_ARRAY, types.Array(types.int64, 1, "C")), _emit_gather)
def gather(array: Floats, positions: Ints) -> Lanes:
    return array[positions[:WIDTH]]


def _emit_between(builder: Any, lanes: Any, low: Any, high: Any) -> Any:
    inside = builder.and_(builder.fcmp_ordered("<=", low, lanes), builder.fcmp_ordered("<=", lanes, high))
    return builder.select(inside, _VECTOR([1.0] * WIDTH), _VECTOR([0.0] * WIDTH))


@_compiled_as(_LANES(_LANES, _LANES, _LANES), _emit_between)
def between(lanes: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """1 or 0; for NaN, 0."""
    return ((low <= lanes) & (lanes <= high)).astype(np.float64)
