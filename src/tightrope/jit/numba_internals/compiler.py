"""Compiles an entry: optimised once, with all that it calls, and then as machine code for any level of processor."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from tightrope.jit.numba_internals import processors, shortcuts
from tightrope.jit.numba_internals.intermediate import Library, compiler_into, link
from tightrope.jit.numba_internals.machine_code import STEP, MachineCode, step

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


class OptimisedEntry:
    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled
        compiled.library._ensure_finalized()
        self.can_be_stored = not compiled.library.has_dynamic_globals
        """False if it holds addresses, which mean nothing to another process."""

    def machine_code(self, level: str) -> MachineCode:
        description = self._compiled.fndesc
        with step():
            module = self._compiled.library._final_module.clone()  # Making instructions changes it.
            return MachineCode(
                name=description.qualname,
                object_file=processors.new_target_machine(level).emit_object(module),
                wrapper_symbol=description.llvm_cpython_wrapper_name,
                environment_symbol=description.env_name,
                constants=list(self._compiled.environment.consts),
            )


def is_switched_on() -> bool:
    return not numba.config.DISABLE_JIT


def compile_entry(
    function: Callable[..., Any], signature: tuple[Any, ...], options: dict[str, Any]
) -> OptimisedEntry:
    with NUMBA_LOCK:
        # Every pass, in the inner kernels too, would otherwise suit the code to this machine's processor.
        codegen, machine = cpu_target.target_context.codegen(), processors.OPTIMISED_FOR
        with (
            shortcuts.replaced(codegen, "_tm", processors.new_target_machine(machine)),
            shortcuts.remembering(),
        ):
            dispatcher = numba.njit(pipeline_class=_EntryCompiler, **options)(function)
            dispatcher.compile(signature)
            return OptimisedEntry(dispatcher.overloads[signature])


def toolchain() -> str:
    """All that shapes optimised code, other than the program: versions, settings and the architecture."""
    versions = [sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__]
    return repr([versions, [getattr(numba.config, name) for name in _SETTINGS], processors.TRIPLE])


@contextmanager
def before_each_function(check: Callable[[], None]) -> Iterator[None]:
    """Call `check` whenever work on a function starts, under Numba's lock. An exception there does no harm."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, event: object) -> None:
            check()

        def on_end(self, event: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()), event.install_listener(STEP, Listener()):
        yield
