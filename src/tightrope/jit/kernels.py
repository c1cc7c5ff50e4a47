"""How Python functions become compiled code.

State is a nest of NamedTuples of arrays, allocated in Python. A `kernel` works on it in place and
allocates nothing. An `operation` picks a kernel by the class of its first argument, which is how one
step serves every policy. An `Entry` is a kernel that Python calls; only entries become machine code.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, singledispatch
from itertools import takewhile
from types import MethodType
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar, cast

import numpy as np

from tightrope.jit import cache, notices, shelter
from tightrope.jit.fingerprint import fingerprint
from tightrope.jit.numba_internals import machine_code
from tightrope.jit.numba_internals.compiler import LEAN, OptimisedEntry, compile_entry, is_switched_on
from tightrope.jit.numba_internals.intermediate import IntermediateCode, compile_kernel, make_callable
from tightrope.jit.numba_internals.processors import own_level
from tightrope.jit.numba_internals.references import classes_in, refer_to, type_of

_P = ParamSpec("_P")
_R = TypeVar("_R")
_R_co = TypeVar("_R_co", covariant=True)

# Numba would inherit fastmath and forceinline from a caller: the ledger's exact sums do not survive the one,
# and with the other, nested searches multiply into minutes of compiling.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": False, "forceinline": False} | LEAN
_INLINED_OPTIONS = _OPTIONS | {"forceinline": True}
_NUMERIC = (np.ndarray, np.generic, int, float)


def kernel(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Compile `function` into the kernels that call it. Called from Python, it stays plain Python."""
    return _make_callable(function, lambda *types: function, _OPTIONS)


def unit(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A kernel whose machine code is made only once, as that of a large one is: for what many policies share."""
    return _make_callable(function, lambda *types: function, _OPTIONS | {"is_unit": True})


def inlined(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A kernel that is always merged into its caller: for small ones."""
    return _make_callable(function, lambda *types: function, _INLINED_OPTIONS)


def vectorised(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A kernel whose sums may be reordered, so that they use the processor's vector units."""
    options = _INLINED_OPTIONS | {"fastmath": {"reassoc", "contract"}}
    return _make_callable(function, lambda *types: function, options)


class Operation(Protocol[_P, _R_co]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co: ...

    def register(self, state_class: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...


def operation(default: Callable[_P, _R]) -> Operation[_P, _R]:
    """A kernel with one implementation per class of state, added by `@name.register(StateClass)`."""
    by_class = singledispatch(default)
    _make_callable(by_class, lambda *types: by_class.dispatch(types[0].instance_class), _OPTIONS)
    return cast("Operation[_P, _R]", by_class)


def _make_callable(
    function: Callable[_P, _R], code_for: Callable[..., Any], options: dict[str, Any]
) -> Callable[_P, _R]:
    def obtain(code: Callable[..., Any], signature: tuple[Any, ...]) -> IntermediateCode:
        compile_anew = partial(compile_kernel, code, signature, options)
        name = _name_in_cache(code, signature, options) if _is_ours(code) else None
        return cache.fetch_kernel(name, partial(compile_anew, name)) if name else compile_anew()

    vars(function)["compiler_options"] = options  # for its callers' fingerprints
    return make_callable(function, code_for, obtain)


def _name_in_cache(
    function: Callable[..., Any], signature: tuple[Any, ...], options: dict[str, Any]
) -> str | None:
    classes = list(classes_in(signature))
    if not all(map(_is_ours, classes)):
        return None
    return f"{function.__name__.strip('_<>')}-{fingerprint(function, signature, options, classes)}"


def _is_ours(definition: Any) -> bool:
    """Another process may not have what is from outside, or may mean something else by its name."""
    return bool(definition.__module__.startswith("tightrope."))


class Variant(NamedTuple):
    """An entry, for one set of argument types."""

    function: Callable[..., Any]
    signature: tuple[Any, ...]

    def name_in_cache(self) -> str | None:
        return _name_in_cache(self.function, self.signature, _OPTIONS)

    def optimised(self) -> OptimisedEntry:
        return compile_entry(self.function, self.signature, _OPTIONS)


_noted: ContextVar[list[Variant] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_variants() -> Iterator[list[Variant]]:
    """Within this, `bind` adds to the list what it needs, and compiles nothing unless its result is called."""
    token = _noted.set(variants := list[Variant]())
    try:
        yield variants
    finally:
        _noted.reset(token)


class Described:
    """A state as compiled code gets it. That takes a millisecond to work out, so several entries may share it."""

    def __init__(self, state: Any) -> None:
        self.state = state
        self.reference = refer_to(state) if _is_compilable(state) else None
        self.is_compiled = self.reference is not None and not shelter.compiler_is_lost()


class Entry:
    """A kernel that Python calls. Its first parameters are states, which `bind` supplies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def bind(self, *arguments: Any) -> Callable[..., Any]:
        """The kernel with its leading states filled in, compiled for the types of the other arguments.

        The result skips Numba's choice among signatures, which costs more than a step does. So pass it
        only arrays with the examples' element type, number of axes and layout.
        """
        leading = takewhile(lambda each: isinstance(each, Described) or hasattr(each, "_fields"), arguments)
        described = [each if isinstance(each, Described) else Described(each) for each in leading]
        states = [each.state for each in described]
        references = [each.reference for each in described if each.reference is not None]
        if len(references) < len(states):
            return self._interpreted(states)
        signature = (
            *(reference.state_type for reference in references),
            *map(type_of, arguments[len(states) :]),
        )
        if (noted := _noted.get()) is not None:
            noted.append(Variant(self._function, signature))
            return lambda *rest: self._bound(signature, states, references)(*rest)
        return self._bound(signature, states, references)

    def _bound(
        self, signature: tuple[Any, ...], states: list[Any], references: list[Any]
    ) -> Callable[..., Any]:
        if signature not in self._compiled:
            if shelter.compiler_is_lost():
                return self._interpreted(states)
            shelter.run(partial(self._prepare, signature))
        if len(references) == 1:  # A method is quicker to call.
            return MethodType(self._compiled[signature], references[0])
        return partial(self._compiled[signature], *references)

    def _interpreted(self, states: list[Any]) -> Callable[..., Any]:
        # Compiled code wraps around and divides by zero without a word, and kernels rely on that.
        return partial(np.errstate(all="ignore")(self._function), *states)

    def _prepare(self, signature: tuple[Any, ...]) -> None:
        if signature in self._compiled:  # by the thread that this one waited for
            return
        variant = Variant(self._function, signature)

        def compile_anew() -> OptimisedEntry:
            notices.compiling()
            return variant.optimised()

        name = variant.name_in_cache()
        code = (
            cache.fetch(name, compile_anew)
            if name
            else compile_anew().machine_code(own_level(), cache.fetch_unit)
        )
        self._compiled[signature] = machine_code.load(code)


def _is_compilable(state: Any) -> bool:
    return is_switched_on() and _is_numeric(state)


def is_compiled(state: Any) -> bool:
    """Do the entries for this state run as machine code, which nothing can interrupt?"""
    return _is_compilable(state) and not shelter.compiler_is_lost()


def _is_numeric(part: Any) -> bool:
    """A state that holds any other object, such as a solver, runs the same kernels as plain Python."""
    return isinstance(part, _NUMERIC) or (hasattr(part, "_fields") and all(map(_is_numeric, part)))
