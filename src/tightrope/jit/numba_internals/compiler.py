"""Compiles an entry and its units: each is optimised once, and then made machine code for any level of processor."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from tightrope.jit.numba_internals import processors, shortcuts
from tightrope.jit.numba_internals.intermediate import IntermediateCode, Library, compiler_into, link, reached
from tightrope.jit.numba_internals.machine_code import STEP, MachineCode, step

# Both are re-entrant. Whoever needs both takes Numba's first.
NUMBA_LOCK = global_compiler_lock._lock
LLVM_LOCK = ffi.lib._lock._lock

_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML")


def _optimise(module: Any, callees: Iterable[IntermediateCode]) -> None:
    if merged := reached(callees, with_units=False):
        module.link_in(link(merged))
    options = llvm.create_pipeline_tuning_options(speed_level=int(numba.config.OPT))
    options.loop_vectorization = bool(numba.config.LOOP_VECTORIZE)
    options.slp_vectorization = bool(numba.config.SLP_VECTORIZE)
    builder = llvm.create_pass_builder(processors.new_target_machine(processors.OPTIMISED_FOR), options)
    builder.getModulePassManager().run(module, builder)


def _emit(module: Any, level: str) -> bytes:
    return bytes(
        processors.new_target_machine(level).emit_object(module.clone())
    )  # Emitting changes a module.


class _EntryLibrary(Library):
    def _optimize_final_module(self) -> None:
        _optimise(self._final_module, self.callees)


_EntryCompiler = compiler_into(_EntryLibrary)
# Without reference counts (_nrt) an array costs nothing to pass. The other two skip work that no kernel needs.
LEAN: dict[str, Any] = {"_nrt": False, "no_rewrites": True, "no_cfunc_wrapper": True}


class OptimisedEntry:
    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled
        compiled.library._ensure_finalized()
        self.can_be_stored = not compiled.library.has_dynamic_globals
        """False if it holds addresses, which mean nothing to another process."""
        self._units = [kernel for kernel in reached(compiled.library.callees) if kernel.is_unit]
        self._optimised_units: dict[str, Any] = {}

    def machine_code(
        self, level: str, fetch_unit: Callable[[str, Callable[[], bytes]], bytes]
    ) -> MachineCode:
        """`fetch_unit` is given a name for each unit's object file, and a way to make it."""
        description = self._compiled.fndesc
        units = [
            fetch_unit(f"{unit.name}-{level}", partial(self._unit_code, unit, level)) for unit in self._units
        ]
        with step():
            return MachineCode(
                name=description.qualname,
                object_files=[*units, _emit(self._compiled.library._final_module, level)],
                wrapper_symbol=description.llvm_cpython_wrapper_name,
                environment_symbol=description.env_name,
                constants=list(self._compiled.environment.consts),
            )

    def _unit_code(self, unit: IntermediateCode, level: str) -> bytes:
        with step():
            if unit.name not in self._optimised_units:
                module = llvm.parse_bitcode(unit.bitcode)
                _optimise(module, unit.callees)
                self._optimised_units[unit.name] = module
            return _emit(self._optimised_units[unit.name], level)


def is_switched_on() -> bool:
    return not numba.config.DISABLE_JIT


def compile_entry(
    function: Callable[..., Any], signature: tuple[Any, ...], options: dict[str, Any]
) -> OptimisedEntry:
    with NUMBA_LOCK:
        # The inner kernels' passes would otherwise suit the code to this machine's processor.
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
