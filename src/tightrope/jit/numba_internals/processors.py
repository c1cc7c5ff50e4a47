"""The processors that machine code is made for.

Code is never made for one model of processor, but for a *level*: a set of instructions that many models have. A
process runs the highest level that its processor has. So a cache with every level serves any machine of the
architecture, and there is no choice to make between native code and portable code.
"""

from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.codegen import get_host_cpu_features, initialize_llvm

_V3 = "sse3 ssse3 sse4.1 sse4.2 popcnt cx16 sahf avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"

TRIPLE: str = llvm.get_process_triple()
_IS_X86_64 = TRIPLE.startswith("x86_64")

LEVELS = {"x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64": ""} if _IS_X86_64 else {"generic": ""}
"""From the highest down: LLVM's name for each, and the features that a processor must have."""

OPTIMISED_FOR = "x86-64-v3" if _IS_X86_64 else "generic"
"""An entry is optimised once, whatever the machine, and only then turned into each level's instructions."""


@cache
def own_level() -> str:
    """NUMBA_CPU_FEATURES stands in for the processor, if it is set."""
    stated = numba.config.CPU_FEATURES
    features = (get_host_cpu_features() if stated is None else stated).split(",")
    return next(
        level for level, needs in LEVELS.items() if all(f"+{need}" in features for need in needs.split())
    )


def new_target_machine(level: str) -> Any:
    """With the options that Numba gives to its own."""
    initialize_llvm()
    addressing = "static" if _IS_X86_64 else "pic" if TRIPLE.startswith(("ppc", "powerpc")) else "default"
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        cpu=level, opt=int(numba.config.OPT), reloc=addressing, codemodel="jitdefault", jit=True
    )
