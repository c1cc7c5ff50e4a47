"""Compiles entries to machine code, and turns that into bytes and back.

Numba's own disk cache goes by paths and file times, and trusts what it reads. So an entry's machine
code is taken out as bytes here, for `cache.py` to keep.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import llvmlite
import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core import event, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from tightrope.jit.numba_internals.intermediate import Library, compiler_into, link

# Both are re-entrant. Whoever needs both takes Numba's first.
NUMBA_LOCK = global_compiler_lock._lock
LLVM_LOCK = ffi.lib._lock._lock

_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML")


class _EntryLibrary(Library):
    def _optimize_final_module(self) -> None:
        if self.callees:
            self._final_module.link_in(link(self.callees))
        # Numba would first run other passes, to find reference counts that it can drop. Kernels keep none.
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


_EntryCompiler = compiler_into(_EntryLibrary)
# Without reference counts (_nrt) an array costs nothing to pass. The other two skip work that no kernel needs.
LEAN: dict[str, Any] = {"_nrt": False, "no_rewrites": True, "no_cfunc_wrapper": True}


class MachineCode(Protocol):
    """A compiled entry. Its `entry_point` works for as long as this object lives."""

    entry_point: Callable[..., Any]


def is_switched_on() -> bool:
    return not numba.config.DISABLE_JIT


def compile_entry(
    function: Callable[..., Any], signature: tuple[Any, ...], options: dict[str, Any]
) -> MachineCode:
    dispatcher = numba.njit(pipeline_class=_EntryCompiler, **options)(function)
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
