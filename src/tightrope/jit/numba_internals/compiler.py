"""Compiles kernels with less work than Numba would spend, and turns their machine code into bytes and back.

Numba optimises each function together with everything that it calls, and makes machine code of it, so
a kernel five calls deep would be optimised five times. Only entries are ever run from Python, and so
inner kernels are compiled only as far as LLVM's intermediate code.

Numba's own disk cache goes by paths and file times, and trusts what it reads. So an entry's machine
code is taken out as bytes here, for `cache.py` to keep.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar

import llvmlite
import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core import event, serialize, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult, Flags
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import infer, infer_global, make_overload_template

# Both are re-entrant. Whoever needs both takes Numba's first.
NUMBA_LOCK = global_compiler_lock._lock
LLVM_LOCK = ffi.lib._lock._lock

_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_ANY_CALLER = Flags()


def make_callable(function: _Function, code_for: Callable[..., Any], options: dict[str, Any]) -> _Function:
    """Let compiled code call `function`. `code_for` gets the types of the arguments, and picks the code."""

    class Template(make_overload_template(function, code_for, options, strict=False, inline="never")):  # type: ignore[misc]
        def _get_impl(self, args: Any, kws: Any) -> Any:
            # Numba would compile it again for each caller with other options.
            with ConfigStack().enter(_ANY_CALLER):
                return super()._get_impl(args, kws)

    vars(function)["compiler_options"] = options  # for its fingerprint
    infer(Template)
    infer_global(function, types.Function(Template))
    return function


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager(opt=1)
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)


class _LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


# Without reference counts (_nrt) an array costs nothing to pass. The other two skip work that no kernel needs.
LEAN: dict[str, Any] = {"_nrt": False, "no_rewrites": True, "no_cfunc_wrapper": True}
LINK_ONLY: dict[str, Any] = {"pipeline_class": _LinkOnlyCompiler}


class MachineCode(Protocol):
    """A compiled entry. Its `entry_point` works for as long as this object lives."""

    entry_point: Callable[..., Any]


def is_switched_on() -> bool:
    return not numba.config.DISABLE_JIT


def compile_entry(
    function: Callable[..., Any], signature: tuple[Any, ...], options: dict[str, Any]
) -> MachineCode:
    dispatcher = numba.njit(**options)(function)
    dispatcher.compile(signature)
    code: MachineCode = dispatcher.overloads[signature]
    return code


def toolchain() -> str:
    """All that shapes machine code, other than the program: versions, settings and the processor."""
    versions = [sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__]
    settings = [getattr(numba.config, name) for name in _SETTINGS]
    with NUMBA_LOCK:
        return repr([versions, settings, cpu_target.target_context.codegen().magic_tuple()])


def to_bytes(code: Any) -> bytes | None:
    """None for code that holds addresses, which mean nothing to another process."""
    with NUMBA_LOCK:
        return None if code.library.has_dynamic_globals else bytes(serialize.dumps(code._reduce()))


def from_bytes(stored: bytes) -> MachineCode:
    with NUMBA_LOCK:
        cpu_target.target_context.refresh()
        code: MachineCode = CompileResult._rebuild(cpu_target.target_context, *pickle.loads(stored))
        return code


def before_each_function(check: Callable[[], None]) -> AbstractContextManager[Any]:
    """Call `check` whenever Numba starts on a function: a point at which an exception does no harm."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, event: object) -> None:
            check()

        def on_end(self, event: object) -> None:
            pass

    listening: AbstractContextManager[Any] = event.install_listener("numba:compile", Listener())
    return listening
