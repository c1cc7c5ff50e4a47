"""How Python functions become compiled code.

State is a nest of NamedTuples of arrays, allocated in Python. A `kernel` works on it in place and
allocates nothing. An `operation` picks a kernel by the class of its first argument, which is how one
step serves every policy. An `Entry` is a kernel that Python calls; only entries are cached on disk.
"""

from collections.abc import Callable, Iterator
from functools import partial, singledispatch
from itertools import takewhile
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import numpy as np

from tightrope.jit import cache, shelter
from tightrope.jit.fingerprint import fingerprint
from tightrope.jit.numba_internals.compiler import (
    LEAN,
    LINK_ONLY,
    MachineCode,
    compile_entry,
    is_switched_on,
    make_callable,
)
from tightrope.jit.numba_internals.references import refer_to, type_of

_P = ParamSpec("_P")
_R = TypeVar("_R")
_R_co = TypeVar("_R_co", covariant=True)

# Numba would inherit fastmath and forceinline from a caller: the ledger's exact sums do not survive the one,
# and with the other, nested searches multiply into minutes of compiling.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": False, "forceinline": False} | LEAN
_INNER_OPTIONS = _OPTIONS | LINK_ONLY
_INLINED_OPTIONS = _INNER_OPTIONS | {"forceinline": True}


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile `function` into the kernels that call it. Called from Python, it stays plain Python."""
    return make_callable(function, lambda *types: function, _INNER_OPTIONS)


def inlined(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A kernel that is always merged into its caller: for small ones."""
    return make_callable(function, lambda *types: function, _INLINED_OPTIONS)


def vectorised(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A kernel whose sums may be reordered, so that they use the processor's vector units."""
    options = _INLINED_OPTIONS | {"fastmath": {"reassoc", "contract"}}
    return make_callable(function, lambda *types: function, options)


class Operation(Protocol[_P, _R_co]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co: ...

    def register(self, state_class: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...


def operation(default: Callable[_P, _R]) -> Operation[_P, _R]:
    """A kernel with one implementation per class of state, added by `@name.register(StateClass)`."""
    by_class = singledispatch(default)
    make_callable(by_class, lambda *types: by_class.dispatch(types[0].instance_class), _INNER_OPTIONS)
    return cast(Operation[_P, _R], by_class)


class Entry:
    """A kernel that Python calls. Its first parameters are states, which `bind` supplies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: dict[tuple[Any, ...], MachineCode] = {}

    def bind(self, *arguments: Any) -> Callable[..., Any]:
        """The kernel with its leading states filled in, compiled for the types of the other arguments.

        The result skips Numba's choice among signatures, which costs more than a step does. So pass it
        only arrays with the examples' element type, number of axes and layout.
        """
        states = list(takewhile(lambda argument: hasattr(argument, "_fields"), arguments))
        if not all(map(_is_compilable, states)):
            return self._interpreted(states)
        references = [refer_to(state) for state in states]
        signature = (
            *(reference.state_type for reference in references),
            *map(type_of, arguments[len(states) :]),
        )
        if signature not in self._compiled:
            if shelter.compiler_is_lost():
                return self._interpreted(states)
            shelter.run(partial(self._prepare, signature, list(_classes_in(arguments))))
        return partial(self._compiled[signature].entry_point, *references)

    def _interpreted(self, states: list[Any]) -> Callable[..., Any]:
        # Compiled code wraps around and divides by zero without a word, and kernels rely on that.
        return partial(np.errstate(all="ignore")(self._function), *states)

    def _prepare(self, signature: tuple[Any, ...], classes: list[type]) -> None:
        if signature in self._compiled:  # by the thread that this one waited for
            return
        # Another process may not have a class from outside, or may mean something else by its name.
        if all(each.__module__.startswith("tightrope.") for each in classes):
            name = f"{self._function.__name__.strip('_<>')}-{fingerprint(self._function, signature, classes)}"
            self._compiled[signature] = cache.fetch(name, partial(self._compile, signature))
        else:
            self._compiled[signature] = self._compile(signature)

    def _compile(self, signature: tuple[Any, ...]) -> MachineCode:
        cache.announce_compiling()
        return compile_entry(self._function, signature, _OPTIONS)


def _is_compilable(state: Any) -> bool:
    return is_switched_on() and _is_numeric(state)


def is_compiled(state: Any) -> bool:
    """Do the entries for this state run as machine code, which nothing can interrupt?"""
    return _is_compilable(state) and not shelter.compiler_is_lost()


def _is_numeric(part: Any) -> bool:
    """A state that holds any other object, such as a solver, runs the same kernels as plain Python."""
    if hasattr(part, "_fields"):
        return all(map(_is_numeric, part))
    return isinstance(part, np.ndarray | np.generic | int | float)


def _classes_in(parts: tuple[Any, ...]) -> Iterator[type]:
    for part in parts:
        if hasattr(part, "_fields"):
            yield type(part)
        if isinstance(part, tuple):
            yield from _classes_in(part)
