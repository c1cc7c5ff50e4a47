"""Remembers answers that Numba would work out again for every line of every kernel.

They hold only while an entry compiles, under Numba's lock, so a program's own use of Numba is left as it is.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import types
from numba.core.registry import cpu_target
from numba.core.types.containers import BaseTuple

_OPERANDS = (types.Number, types.Boolean, types.Array)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}  # A method is its class's.
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


@contextmanager
def remembering() -> Iterator[None]:
    typing, target = cpu_target.typing_context, cpu_target.target_context
    with (
        replaced(typing, "resolve_function_type", _for_operators(typing.resolve_function_type)),
        # To measure a type, Numba writes a module and has LLVM parse it.
        replaced(target, "get_abi_sizeof", cache(target.get_abi_sizeof)),
    ):
        yield


def _for_operators(resolve: Callable[..., Any]) -> Callable[..., Any]:
    """For each `+` or index, Numba tries dozens of templates, and again on each pass of its type inference.

    Other calls are left alone: resolving one may compile it, with its caller's options.
    """
    remembered = cache(lambda function, operands: resolve(function, operands, {}))

    def resolve_quickly(function: Any, arguments: Any, keywords: Any) -> Any:
        is_operator = getattr(getattr(function, "typing_key", function), "__module__", "") == "_operator"
        if is_operator and not keywords and all(map(_is_plain, arguments)):
            return remembered(function, tuple(arguments))
        return resolve(function, arguments, keywords)

    return resolve_quickly


def _is_plain(operand: Any) -> bool:
    if isinstance(operand, BaseTuple):
        return all(map(_is_plain, operand.types))
    return isinstance(operand, _OPERANDS)
