"""Writes shorter intermediate code than Numba does for what kernels are mostly made of: indexing and counted loops.

For each index, Numba copies the array's description to the stack and reads all of it back. Every later stage takes time
by the instruction, only to delete those again. Anything unusual is still left to Numba.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.core.types.containers import BaseTuple
from numba.np.arrayobj import load_item, store_item

_WORD = ir.IntType(64)


def new_array(context: Any, builder: Any, array_type: Any, data: Any, shape: list[Any]) -> Any:
    """The description of a C-contiguous array that nothing owns."""
    model = context.data_model_manager[array_type]
    size = _WORD(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    count, strides = shape[-1], [size]
    for length in reversed(shape[:-1]):
        strides.insert(0, builder.mul(size, count))
        count = builder.mul(count, length)
    array = model.get_value_type()(None)
    for field, value in (("nitems", count), ("itemsize", size), ("data", data)):
        array = builder.insert_value(array, value, model.get_field_position(field))
    for field, values in (("shape", shape), ("strides", strides)):
        for axis, value in enumerate(values):
            array = builder.insert_value(array, value, [model.get_field_position(field), axis])
    return array


def _is_plain(array_type: Any) -> bool:
    return type(array_type) is types.Array and array_type.layout == "C" and array_type.ndim > 0


class _Lower(Lower):  # type: ignore[misc]
    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (located := self._locate(array, index)) is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        if located[1]:
            value = new_array(self.context, self.builder, signature.return_type, *located)
        else:
            value = load_item(self.context, self.builder, self.typeof(array.name), located[0])
        return self.context.cast(self.builder, value, signature.return_type, result_type)

    def lower_setitem(self, array: Any, index: Any, source: Any, signature: Any) -> Any:
        is_number = isinstance(self.typeof(source.name), types.Number | types.Boolean)
        if not is_number or (located := self._locate(array, index)) is None or located[1]:
            return super().lower_setitem(array, index, source, signature)
        array_type = self.typeof(array.name)
        value = self.context.cast(
            self.builder, self._cast_var(source, signature.args[2]), signature.args[2], array_type.dtype
        )
        return store_item(self.context, self.builder, array_type, value, located[0])

    def _locate(self, array: Any, index: Any) -> tuple[Any, list[Any]] | None:
        """The address that whole numbers index, and the shape of what is there. None for any other indexing."""
        array_type, index_type, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_tuple = isinstance(index_type, BaseTuple)
        kinds = list(index_type) if is_tuple else [index_type]
        is_simple = _is_plain(array_type) and kinds and all(isinstance(each, types.Integer) for each in kinds)
        if not is_simple or self.context.enable_boundscheck:
            return None
        indices = self.loadvar(index.name)
        indices = cgutils.unpack_tuple(builder, indices) if is_tuple else [indices]
        value, field = (
            self.loadvar(array.name),
            self.context.data_model_manager[array_type].get_field_position,
        )
        shape = [builder.extract_value(value, [field("shape"), axis]) for axis in range(array_type.ndim)]
        offset = None
        for axis, length in enumerate(shape):
            offset = offset and builder.mul(offset, length)
            if axis < len(kinds):
                position = self._from_start(indices[axis], kinds[axis], length)
                offset = builder.add(offset, position) if offset else position
        return builder.gep(builder.extract_value(value, field("data")), [offset]), shape[len(kinds) :]

    def _from_start(self, index: Any, kind: Any, length: Any) -> Any:
        """A negative index counts from the end."""
        builder = self.builder
        index = self.context.cast(builder, index, kind, types.intp if kind.signed else types.uintp)
        if not kind.signed or getattr(kind, "literal_value", -1) >= 0:
            return index
        return builder.select(builder.icmp_signed("<", index, _WORD(0)), builder.add(index, length), index)

    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Any:
        """Numba would first search for special code for each constant operand. Only powers have any."""
        if function in (operator.pow, operator.ipow):
            return super().lower_binop(result_type, expression, function)
        signature, typing = self.fndesc.calltypes[expression], self.context.typing_context
        operands = list(map(self._cast_var, (expression.lhs, expression.rhs), signature.args))
        function = typing.resolve_value_type(function)
        write = self.context.get_function(
            function, typing.resolve_function_type(function, signature.args, {})
        )
        return self.context.cast(
            self.builder, write(self.builder, operands), signature.return_type, result_type
        )

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        if expression.op == "getiter" and self._counts_by_one(expression.value):
            return self._start_counting(self.loadvar(expression.value.name), result_type)
        return super().lower_expr(result_type, expression)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        """Numba would first load the old value, to drop its reference."""
        if name in self._singly_assigned_vars or self._disable_sroa_like_opt:
            super().storevar(value, name, argidx)
        else:
            self.builder.store(value, self.getvar(name))

    def _counts_by_one(self, iterable: Any) -> bool:
        if self.typeof(iterable.name) != types.range_state64_type:
            return False
        made = self._cur_ir_block.find_variable_assignment(iterable.name)
        if getattr(made and made.value, "op", None) != "call" or made.value.vararg:
            return False
        return (
            len(made.value.args) < 3
            and getattr(self.typeof(made.value.func.name), "typing_key", None) is range
        )

    def _start_counting(self, span: Any, iterator_type: Any) -> Any:
        """Numba's iterator, without the division and the check that another step would need."""
        builder = self.builder
        start, stop = builder.extract_value(span, 0), builder.extract_value(span, 1)
        count = builder.sub(stop, start)
        count = builder.select(builder.icmp_signed(">", count, _WORD(0)), count, _WORD(0))
        position, left = (cgutils.alloca_once_value(builder, value) for value in (start, count))
        return cgutils.make_anonymous_struct(
            builder, [position, stop, _WORD(1), left], self.context.get_value_type(iterator_type)
        )


@register_pass(mutates_CFG=True, analysis_only=False)
class ShortLowering(NativeLowering):  # type: ignore[misc]
    _name = "tightrope_lowering"
    lowering_class = _Lower
