"""Names a kernel's compiled code by everything that goes into it, and by little else.

Numba compiles bytecode, and freezes the globals that the bytecode reads. So this follows the same trail,
from that kernel through each other kernel and constant that it reaches. Paths, file times, comments and code that
is not reached play no part. It reads what is loaded, so an upgrade under a running process cannot file old
code under a new name.
"""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cache
from hashlib import sha256
from opcode import opmap
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tightrope.jit.numba_internals.compiler import toolchain

# The toolchain's versions stand for all that is in these.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
_CACHE, _EXTENDED_ARG, _LOAD_GLOBAL = opmap["CACHE"], opmap["EXTENDED_ARG"], opmap["LOAD_GLOBAL"]
_LOAD_ATTRIBUTE = {opmap["LOAD_ATTR"], opmap.get("LOAD_METHOD")}
_ATTRIBUTE_FLAG_BITS = int(sys.version_info >= (3, 12))

# Extensions of the compiler take effect with no kernel naming them, so their whole text counts.
_HERE = Path(__file__).parent
_EXTENSIONS = [
    sha256(path.read_bytes()).hexdigest()
    for path in (_HERE / "kernels.py", *sorted(_HERE.glob("numba_internals/[!_]*.py")))
]


def fingerprint(
    function: Callable[..., Any],
    signature: tuple[Any, ...],
    options: Mapping[str, Any],
    classes: Iterable[type],
) -> str:
    """`classes` are those of the states, which decide what each operation runs."""
    trail = _Trail()
    for start in (function, options, *classes):
        trail.follow(start)
    trail.follow_operations()
    return sha256(repr([toolchain(), _EXTENSIONS, str(signature), trail.notes]).encode()).hexdigest()[:32]


class _Trail:
    def __init__(self) -> None:
        self.notes: list[Any] = []
        self._met: dict[Any, int] = {}
        self._operations: list[Any] = []
        self._classes: list[type] = []

    def follow(self, value: Any) -> None:
        if isinstance(value, FunctionType | type):
            self._follow_definition(value)
        elif isinstance(value, Enum):
            self.follow((type(value), value.name, value.value))
        elif isinstance(value, tuple | list):
            self.follow(type(value))
            self.notes.append(len(value))
            for item in value:
                self.follow(item)
        elif isinstance(value, Mapping):
            self.follow(list(value.items()))
        elif isinstance(value, set | frozenset):
            self.follow(sorted(value, key=repr))
        elif isinstance(value, np.ndarray | np.generic):
            self.notes.append((value.dtype, value.shape, sha256(value.tobytes()).digest()))
        elif isinstance(value, ModuleType):
            self.notes.append(value.__name__)
        elif isinstance(value, str | bytes | int | float | None):
            self.notes.append(value)
        else:
            self.notes.append(re.sub(r" at 0x\w+", "", repr(value)))
            self.follow(getattr(value, "__wrapped__", None))

    def follow_operations(self) -> None:
        """Of an operation's implementations, only those for classes on the trail can be chosen."""
        known = 0
        while known < len(self._met):
            known = len(self._met)
            for operation in self._operations:
                for state_class in self._classes:
                    if state_class in operation.registry:
                        self.follow((operation, state_class, operation.registry[state_class]))

    def _follow_definition(self, definition: Any) -> None:
        if definition in self._met:
            self.notes.append([self._met[definition]])
            return
        self._met[definition] = len(self._met)
        self.notes.append((definition.__module__, definition.__qualname__))
        if _is_library(definition.__module__):
            return
        if isinstance(definition, type):
            self._follow_class(definition)
        elif hasattr(definition, "dispatch"):
            self._operations.append(definition)
            self.follow(definition.registry[object])
        else:
            cells = [cell.cell_contents for cell in definition.__closure__ or ()]
            options = vars(definition).get("compiler_options")
            self.follow((definition.__defaults__, definition.__kwdefaults__, options))
            self._follow_code(definition.__code__, definition, cells)

    def _follow_class(self, definition: Any) -> None:
        if issubclass(definition, Enum):
            self.follow({name: member.value for name, member in definition.__members__.items()})
        elif hasattr(definition, "_fields"):
            self._classes += [base for base in definition.__mro__ if hasattr(base, "_fields")]
            self.follow((definition._fields, definition._field_defaults))

    def _follow_code(self, code: CodeType, function: FunctionType, cells: list[Any]) -> None:
        self.notes.append((code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames))
        self.notes.append((code.co_argcount, code.co_kwonlyargcount, code.co_flags))
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._follow_code(constant, function, cells)
            else:
                self.follow(None if constant is function.__doc__ else constant)
        for value in cells:
            self._follow_attributes(value, code.co_names, ())
        for name, *attributes in _dotted_names(code):
            value = function.__globals__.get(name)
            while attributes and _has_own_members(value):
                self.follow(value)
                value = getattr(value, attributes.pop(0), None)
            self._follow_attributes(value, code.co_names, ())

    def _follow_attributes(self, value: Any, names: tuple[str, ...], within: tuple[Any, ...]) -> None:
        """A module or a class that is passed around counts for any of its members that the code may name."""
        self.follow(value)
        if _has_own_members(value) and value not in within:
            for name in names:
                if hasattr(value, name):
                    self._follow_attributes(getattr(value, name), names, (*within, value))


def _has_own_members(value: Any) -> bool:
    if isinstance(value, type):
        return not _is_library(value.__module__)
    return isinstance(value, ModuleType) and not _is_library(value.__name__)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


@cache
def _dotted_names(code: CodeType) -> Iterable[tuple[str, ...]]:
    """Each global that it reads, with the attributes that it takes at once. `dis` takes ten times as long."""
    found, is_open, high_bits = list[tuple[str, ...]](), False, 0
    for opcode, low_bits in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if opcode == _EXTENDED_ARG:
            high_bits = (high_bits | low_bits) << 8
        elif opcode != _CACHE:
            index, high_bits = high_bits | low_bits, 0
            is_open = opcode == _LOAD_GLOBAL or (is_open and opcode in _LOAD_ATTRIBUTE)
            if opcode == _LOAD_GLOBAL:
                found.append((code.co_names[index >> 1],))
            elif is_open:
                found[-1] += (code.co_names[index >> _ATTRIBUTE_FLAG_BITS],)
    return dict.fromkeys(found)
