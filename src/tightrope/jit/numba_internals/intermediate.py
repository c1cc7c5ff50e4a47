"""Compiles each inner kernel alone, and only as far as LLVM's intermediate code.

Numba links each function with everything that it calls, optimises the whole and makes machine code of it, so
a kernel five calls deep would be optimised five times. Here a small kernel is optimised only as a part of its
callers. A large one is a *unit*: it is optimised once, by itself, and all its callers share its machine code.
Intermediate code can be stored, so that other entries and processes need not make it again.
"""

import inspect
import os
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

import llvmlite.binding as llvm
import numba
from numba.core import serialize, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NativeLowering
from numba.core.types.containers import StarArgTuple
from numba.core.types.misc import Omitted
from numba.core.typing.templates import AbstractTemplate, Signature, fold_arguments, infer, infer_global

from tightrope.jit.numba_internals.lowering import ShortLowering

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ANY_CALLER = Flags()
# The first three search for what no kernel has: `with`, closures, and functions marked for Numba to inline.
# The last adds a `del` for each variable, which matters only to reference counts.
_NEEDLESS_PASSES = {"with_lifting", "inline_closure_likes", "inline_inlinables", "ir_legalization"}
_LEAST_UNIT = 2500
"""In bytes of bytecode: about 25 lines. Next to that much work, a call costs nothing."""


@dataclass(frozen=True, eq=False)
class IntermediateCode:
    """One kernel, for one signature. Its private members are what Numba asks of a library that it links."""

    name: str
    is_portable: bool
    """False if it or a callee holds addresses, which mean nothing to another process."""
    is_stored: bool
    """Can another process find it by its name?"""
    merged_size: int
    """The bytecode that it adds to a caller, with that of its own callees. 0 for a unit."""
    return_type: Any
    bitcode: bytes
    callees: tuple["IntermediateCode", ...]
    _reload_init: ClassVar[tuple[()]] = ()

    @property
    def is_unit(self) -> bool:
        return self.merged_size == 0

    def _ensure_finalized(self) -> None:
        pass

    def _get_module_for_linking(self) -> Any:
        return link(reached([self]))


def reached(kernels: Iterable[IntermediateCode], with_units: bool = True) -> list[IntermediateCode]:
    """These kernels and all that they call, each once."""
    found: dict[str, IntermediateCode] = {}
    waiting = list(kernels)
    while waiting:
        if (kernel := waiting.pop()).name not in found and (with_units or not kernel.is_unit):
            found[kernel.name] = kernel
            waiting += kernel.callees
    return list(found.values())


def link(kernels: list[IntermediateCode]) -> Any:
    """One LLVM module, from which each may be dropped once it is inlined."""
    module, *others = (llvm.parse_bitcode(kernel.bitcode) for kernel in kernels)
    for other in others:
        module.link_in(other)
    for kernel in kernels:
        module.get_function(kernel.name).linkage = "linkonce_odr"
    return module


def make_callable(
    function: _Function,
    code_for: Callable[..., Callable[..., Any]],
    obtain: Callable[[Callable[..., Any], tuple[Any, ...]], IntermediateCode],
) -> _Function:
    """Let compiled code call `function`. `code_for` picks Python code by the arguments' types, for `obtain`."""
    signatures: dict[Any, Any] = {}

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(function)

        def generic(self, args: Any, kws: Any) -> Any:
            call = (args, tuple(kws.items()))
            if call not in signatures:
                code = code_for(*args)
                parameters = inspect.signature(code)
                argument_types = fold_arguments(parameters, args, kws, _as_given, _as_omitted, _as_gathered)
                signatures[call] = _declare(
                    function, obtain(code, argument_types), argument_types, parameters
                )
            return signatures[call]

        def get_impl_key(self, signature: Any) -> Any:
            return function, signature.args

    infer(Template)
    infer_global(function, types.Function(Template))
    return function


def _as_given(position: int, parameter: Any, given: Any) -> Any:
    return given


def _as_omitted(position: int, parameter: Any, default: Any) -> Any:
    return Omitted(default)


def _as_gathered(position: int, parameter: Any, given: Any) -> Any:
    return StarArgTuple(given)


def _declare(function: Any, kernel: IntermediateCode, argument_types: Any, parameters: Any) -> Any:
    description = SimpleNamespace(
        mangled_name=kernel.name,
        args=list(parameters.parameters),
        argtypes=argument_types,
        restype=kernel.return_type,
        noalias=False,
        inline=False,  # The definition says whether it is.
    )
    cpu_target.target_context.insert_user_function((function, argument_types), description, [kernel])
    return Signature(kernel.return_type, argument_types, None, parameters)


class Library(JITCodeLibrary):  # type: ignore[misc]
    """Makes no machine code, and sets its callees aside, where Numba would link each with all of its own."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.callees: dict[IntermediateCode, None] = {}

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, IntermediateCode):
            self.callees[library] = None
        else:
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()  # Just enough to shrink what is stored and linked.
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)


class _InnerLibrary(Library):
    def _optimize_final_module(self) -> None:
        pass


def compiler_into(library_class: type[Library]) -> type:
    class IntoLibrary(Compiler):  # type: ignore[misc]
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library_class(self.state.targetctx.codegen(), function.__qualname__)
            return super().compile_extra(function)

        def define_pipelines(self) -> Any:
            (pipeline,) = super().define_pipelines()
            pipeline.passes = [
                (ShortLowering if step is NativeLowering else step, description)
                for step, description in pipeline.passes
                if step.name() not in _NEEDLESS_PASSES
            ]
            pipeline.finalize()
            return [pipeline]

    return IntoLibrary


_INNER = {"pipeline_class": compiler_into(_InnerLibrary), "no_cpython_wrapper": True}


def compile_kernel(
    function: Callable[..., Any], signature: tuple[Any, ...], options: dict[str, Any], name: str | None = None
) -> IntermediateCode:
    """`name` must stand for this code in every process. Without one, the code is not for storing."""
    options = dict(options)
    least_unit = 0 if options.pop("is_unit", False) else _LEAST_UNIT
    dispatcher = numba.njit(**_INNER, **options)(function)
    with ConfigStack().enter(_ANY_CALLER):  # or else it would take options from its first caller
        dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    module, symbol = compiled.library._final_module, name or f"{function.__name__}-{os.urandom(16).hex()}"
    # Numba tells functions apart by a count, which another process gives to other functions.
    for each in module.functions:
        if each.name == compiled.fndesc.mangled_name:
            each.name = symbol
        elif not each.is_declaration:
            each.linkage = "internal"
    for each in module.global_variables:
        if not each.is_declaration:
            each.linkage = "internal"
    return_type, callees = compiled.signature.return_type, tuple(compiled.library.callees)
    is_portable = not compiled.library.has_dynamic_globals and all(each.is_portable for each in callees)
    is_stored = name is not None and is_portable
    # Stored machine code calls a unit by name, so every process must agree on which kernels are units.
    size = len(function.__code__.co_code) + sum(each.merged_size for each in callees)
    is_unit = is_stored and not options["forceinline"] and size >= least_unit
    return IntermediateCode(
        symbol, is_portable, is_stored, 0 if is_unit else size, return_type, module.as_bitcode(), callees
    )


def to_bytes(kernel: IntermediateCode) -> bytes:
    """A callee that is stored too goes in by name, and any other whole."""

    def fields(kernel: IntermediateCode) -> tuple[Any, ...]:
        callees = [callee.name if callee.is_stored else fields(callee) for callee in kernel.callees]
        return kernel.name, kernel.is_stored, kernel.merged_size, kernel.return_type, kernel.bitcode, callees

    return bytes(serialize.dumps(fields(kernel)))


def from_bytes(stored: bytes, find: Callable[[str], IntermediateCode]) -> IntermediateCode:
    def build(
        name: str, is_stored: bool, size: int, return_type: Any, bitcode: bytes, callees: Any
    ) -> IntermediateCode:
        found = tuple(find(callee) if isinstance(callee, str) else build(*callee) for callee in callees)
        return IntermediateCode(name, True, is_stored, size, return_type, bitcode, found)

    return build(*pickle.loads(stored))
