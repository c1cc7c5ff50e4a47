"""An entry's machine code: as bytes, and as a function that Python can call.

Numba's own disk cache goes by paths and file times, and trusts what it reads. It also sets up the whole compiler
before it loads anything, which takes as long as all the rest of a start.
"""

import ctypes
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
from numba import _dynfunc
from numba.core import event, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from tightrope.jit.numba_internals.processors import new_target_machine, own_level

STEP = "tightrope:step"


@contextmanager
def step() -> Iterator[None]:
    """Around work for LLVM that no compile of a function includes. `before_each_function` hears of it too."""
    with global_compiler_lock, event.trigger_event(STEP):
        yield


class MachineCode(NamedTuple):
    """One entry, for one level of processor."""

    name: str
    object_files: list[bytes]
    """Its own, and those of all the units that it calls."""
    wrapper_symbol: str
    """The function that takes Python's arguments."""
    environment_symbol: str
    constants: list[Any]
    """The Python objects that the wrapper finds through its environment."""


def to_bytes(code: MachineCode) -> bytes:
    return bytes(serialize.dumps(tuple(code)))


def from_bytes(stored: bytes) -> MachineCode:
    return MachineCode(*pickle.loads(stored))


def load(code: MachineCode) -> Callable[..., Any]:
    """Each entry gets a linker of its own, since those from different processes may use the same symbols."""
    with step():
        rtsys.initialize(cpu_target.target_context)  # These two tell LLVM where Numba's C helpers are.
        linker = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""),
            new_target_machine(own_level()),
            use_lmm=numba.config.USE_LLVMLITE_MEMORY_MANAGER,
        )
        if numba.config.ENABLE_PROFILING:
            linker.enable_jit_events()
        for each in code.object_files:
            linker.add_object_file(llvm.ObjectFileRef.from_data(each))
        linker.finalize_object()
        environment = Environment({})
        environment.consts[:] = code.constants
        slot = linker.get_global_value_address(code.environment_symbol)
        ctypes.c_void_p.from_address(slot).value = id(environment)
        wrapper = linker.get_function_address(code.wrapper_symbol)
        function: Callable[..., Any] = _dynfunc.make_function(
            sys.modules[__name__], code.name, "A compiled entry.", wrapper, environment, (linker,)
        )
        return function
