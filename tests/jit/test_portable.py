"""Code for other processors, the notice of a first compile, and the compiler's shortcuts; on a tiny kernel."""

import errno
import os
import re
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target

from tests.jit.test_cache import START, Pair, added, flip_a_bit, folder, write_tiny  # noqa: F401
from tests.jit.test_kernels import python
from tightrope.errors import InputError
from tightrope.jit import stock
from tightrope.jit.kernels import Entry, noting_variants
from tightrope.jit.numba_internals import lanes, processors, shortcuts

pytestmark = [
    pytest.mark.skipif(numba.config.DISABLE_JIT, reason="the compiler is switched off"),
    pytest.mark.usefixtures("folder"),
]
x86 = pytest.mark.skipif("x86-64" not in processors.LEVELS, reason="other architectures have one level")
HASWELL = "sse3 ssse3 sse4.1 sse4.2 popcnt cx16 sahf avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave aes"


class Row(NamedTuple):
    values: np.ndarray


def squared(row, count):
    values = row.values
    lanes.store(values, 0, lanes.multiply_add(lanes.load(values, 0), lanes.load(values, 0), lanes.splat(1.0)))
    for i in range(count):
        values[i] += max(i // 2 + 1, values[i + 1] * 0.5) - (i % 3 > 1)


def variant_of(function, *arguments):
    with noting_variants() as variants:
        Entry(function).bind(*arguments)
    (variant,) = variants
    return variant


@x86
@pytest.mark.parametrize(
    ("features", "level"),
    [
        (f"{HASWELL} avx512f avx512bw avx512cd avx512dq avx512vl", "x86-64-v4"),
        (f"{HASWELL} avx512f avx512cd", "x86-64-v3"),
        (HASWELL, "x86-64-v3"),
        (HASWELL.replace("fma", ""), "x86-64"),
        ("", "x86-64"),
    ],
)
def test_a_processor_gets_the_highest_level_that_it_has_in_full(monkeypatch, features, level):
    stated = ",".join(["-amx-tile", *(f"+{each}" for each in features.split())])
    monkeypatch.setattr(numba.config, "CPU_FEATURES", stated)
    assert processors.own_level.__wrapped__() == level


@x86
def test_a_level_uses_only_its_own_registers():
    entry, registers = variant_of(squared, Row(np.ones(9)), 8).optimised(), {}
    for level in processors.LEVELS:
        assembly = processors.new_target_machine(level).emit_assembly(
            entry._compiled.library._final_module.clone()
        )
        registers[level] = max(re.findall(r"%([xyz])mm", assembly))
    assert registers == {"x86-64-v4": "z", "x86-64-v3": "y", "x86-64": "x"}


def test_a_stock_adds_only_what_is_missing_or_damaged():
    variant = variant_of(added, Pair(3, 4))
    paths = stock.missing_files(variant)
    assert list(paths) == list(processors.LEVELS)
    stock.add(variant, paths)
    assert not stock.missing_files(variant)
    level, path = paths.popitem()
    flip_a_bit(path)
    assert stock.missing_files(variant) == {level: path}


def test_a_full_disk_fails_a_stock(monkeypatch):
    def fill_the_disk(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    variant = variant_of(added, Pair(3, 4))
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(InputError, match=f"cannot write the cache .*{os.strerror(errno.ENOSPC)}"):
        stock.add(variant, stock.missing_files(variant))


def test_what_is_only_noted_can_still_be_called():
    with noting_variants():
        assert Entry(added).bind(Pair(3, 4))() == 7


UNSET = START.replace("logging.basicConfig(level=logging.INFO)", "")
TWO_ENTRIES = "print(answer(), Entry(lambda state: state.room).bind(Tiny(3))())"


def test_a_first_compile_says_so_once_where_no_logging_is_set_up(tmp_path):
    script = "-c", UNSET + TWO_ENTRIES, write_tiny(tmp_path / "tiny")
    cold, warm = python(*script), python(*script)
    assert cold.stdout == warm.stdout == "116 3\n"
    (line,) = cold.stderr.splitlines()
    assert line.startswith("Compiling")
    assert warm.stderr == ""


@pytest.mark.parametrize(
    "silencing",
    [
        "os.environ['TIGHTROPE_QUIET'] = '1'",
        "logging.getLogger('tightrope.compile').setLevel('WARNING')",
        "logging.basicConfig()",
    ],
)
def test_it_can_be_silenced(tmp_path, silencing):
    done = python("-c", f"{UNSET}{silencing}\nprint(answer())", write_tiny(tmp_path / "tiny"))
    assert (done.stdout, done.stderr) == ("116\n", "")


@pytest.mark.skipif(os.name != "posix", reason="it needs signals")
def test_ctrl_c_between_two_levels_starts_no_further_one(folder, tmp_path):  # noqa: F811
    script = """
import time
from tightrope.jit import cache, shelter, stock
from tightrope.jit.kernels import noting_variants
with noting_variants() as variants:
    entry.bind(Tiny(3))
store = cache.store_entry

def store_and_interrupt(path, code):
    store(path, code)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    while not threading.current_thread().abandoned:
        time.sleep(0.01)

cache.store_entry = store_and_interrupt
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    stock.add(*variants, stock.missing_files(*variants))
except KeyboardInterrupt:
    shelter._stop_compiling()
    while shelter._under_way:
        time.sleep(0.01)
"""
    python("-c", START + script, write_tiny(tmp_path / "tiny"))
    assert len(list(folder.glob("*.nbc"))) == 1


def test_the_shortcuts_change_no_code_and_leave_numba_as_it_was(monkeypatch):
    def instructions():
        module = variant_of(squared, Row(np.ones(9)), 8).optimised()._compiled.library._final_module
        return re.sub(r"_ZN\w+", "", str(module))  # Numba's names have a count in them.

    target = cpu_target.target_context
    machine, quickly = target.codegen()._tm, instructions()
    assert target.codegen()._tm is machine
    assert "get_abi_sizeof" not in vars(target)
    assert "resolve_function_type" not in vars(cpu_target.typing_context)
    monkeypatch.setattr(shortcuts, "remembering", nullcontext)
    assert instructions() == quickly
