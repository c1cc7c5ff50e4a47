"""The disk cache and the compiler's shelter, on kernels small enough to compile often."""

import errno
import gc
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numba
import pytest

from tests.jit.test_kernels import python
from tightrope.jit import cache, notices
from tightrope.jit.fingerprint import fingerprint
from tightrope.jit.kernels import Entry
from tightrope.jit.numba_internals import intermediate

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="the compiler is switched off")
posix = pytest.mark.skipif(os.name != "posix", reason="it needs fork, signals or file modes")

# Modules that stand in the package, as far as the cache can tell.
TINY = {
    "tiny_constants.py": "FACTOR = 2\nUNUSED = 1\nroom = 1\nSPARE = 0\n",
    "tiny_state.py": """
from typing import NamedTuple
from tightrope.jit.kernels import operation

class Tiny(NamedTuple):
    room: int

class Other(NamedTuple):
    room: int

@operation
def extra(state):
    return 0
""",
    "tiny_parts.py": """
from tightrope.tiny_state import Other, Tiny, extra

extra.register(Tiny)(lambda state: 100)
extra.register(Other)(lambda state: 500)
""",
    "tiny.py": '''
import numpy as np
from tightrope import tiny_constants, tiny_parts
from tightrope.jit.kernels import inlined, kernel
from tightrope.tiny_state import Tiny, extra

TABLE = np.array([10, 20])

@kernel
def doubled(room):
    return tiny_constants.FACTOR * room

@kernel
def scaled(room, more=0):
    """Twice the room."""
    return doubled(room) + more

def total(state):
    return scaled(state.room) + extra(state) + TABLE[0] + tiny_constants.SPARE
''',
}
START = """
import gc, logging, os, signal, sys, threading, numba, tightrope
tightrope.__path__.append(sys.argv[1])
logging.basicConfig(level=logging.INFO)
from tightrope.jit.kernels import Entry
from tightrope.tiny import Tiny, total
entry = Entry(total)
answer = lambda: entry.bind(Tiny(3))()
"""


class Pair(NamedTuple):
    left: int
    right: int


def added(pair):
    return pair.left + pair.right


def write_tiny(folder):
    folder.mkdir()
    for name, source in TINY.items():
        (folder / name).write_text(source)
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TIGHTROPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(notices, "_already_said", set())
    monkeypatch.delenv("TIGHTROPE_QUIET", raising=False)
    monkeypatch.setattr(cache, "_kernels", {})
    monkeypatch.setattr(cache, "_units", {})
    monkeypatch.setattr(Pair, "__module__", "tightrope.errors")
    monkeypatch.setattr("tightrope.errors.Pair", Pair, raising=False)
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder):
    """Whether a new Entry, which knows as little as a new process does, has to compile."""

    def run():
        with numba.core.event.install_recorder("numba:compile") as recorder:
            assert Entry(added).bind(Pair(3, 4))() == 7
        return bool(recorder.buffer)

    return run


@pytest.fixture
def total_after(folder, tmp_path, monkeypatch):
    """Import the tiny modules afresh from a new place, with one edit. Gives the answer, and a count of files."""
    package = sys.modules["tightrope"]

    def run(old="", new=""):
        place = write_tiny(tmp_path / f"checkout{len(list(tmp_path.iterdir()))}")
        for path in place.iterdir():
            path.write_text(path.read_text().replace(old, new))
        monkeypatch.setattr(package, "__path__", [*package.__path__[:1], str(place)])
        try:
            from tightrope.tiny import Tiny, total

            return Entry(total).bind(Tiny(3))(), len(list(folder.glob("*.nbc")))
        finally:
            for name in TINY:
                del sys.modules[f"tightrope.{Path(name).stem}"], vars(package)[Path(name).stem]

    return run


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("old", "new", "answer"),
    [
        ("FACTOR = 2", "FACTOR = 3", 119),
        ("SPARE = 0", "SPARE = 1", 117),
        ("state: 100", "state: 200", 216),
        ("[10, 20]", "[11, 20]", 117),
        ("more=0", "more=5", 121),
        ("(room) + more", "(room) * 2", 122),
        ("@kernel", "@inlined", 116),
    ],
)
def test_an_edit_that_the_entry_reaches_recompiles(total_after, old, new, answer):
    assert total_after() == (116, 1)
    assert total_after(old, new) == (answer, 2)


def test_a_constant_is_followed_through_a_module_under_another_name():
    def aliased(factor):
        constants = ModuleType("tightrope.constants")
        constants.FACTOR, scope = factor, {"constants": constants}
        exec("def scaled(room):\n    alias = constants\n    return alias.FACTOR * room", scope)
        return fingerprint(scope["scaled"], (), {}, [])

    assert aliased(2) == aliased(2) != aliased(3)


def test_other_edits_and_other_paths_leave_it_warm(total_after):
    assert total_after() == (116, 1)
    for edit in [
        ("UNUSED = 1", "UNUSED = 2"),
        ("room = 1", "room = 2"),  # It only shares its name with a field.
        ("state: 500", "state: 600"),
        ("Twice the room", "The room, doubled"),
        ("@kernel", "# A comment.\n\n@kernel"),
    ]:
        assert total_after(*edit) == (116, 1)


@pytest.fixture
def compiled_after(total_after, folder):
    """The functions that are compiled for an entry that is not in the cache, by a process that has only the files."""

    def run(old="", new="", answer=116):
        cache._kernels.clear()
        for path in folder.glob("*.nbc"):
            path.unlink()
        with numba.core.event.install_recorder("numba:compile") as recorder:
            assert total_after(old, new) == (answer, 1)
        return {event.data["dispatcher"].py_func.__name__ for _, event in recorder.buffer}

    return run


def test_inner_kernels_are_compiled_again_only_if_an_edit_reaches_them(compiled_after):
    assert compiled_after() == {"total", "scaled", "doubled", "<lambda>"}
    assert compiled_after() == {"total"}
    assert compiled_after("FACTOR = 2", "FACTOR = 3", 119) == {"total", "scaled", "doubled"}
    assert compiled_after("+ more", "+ more + 1", 117) == {"total", "scaled"}


@pytest.mark.parametrize("damaged", [False, True])
def test_a_lost_inner_kernel_is_compiled_again_with_its_callers(compiled_after, folder, caplog, damaged):
    compiled_after()
    (flip_a_bit if damaged else Path.unlink)(*folder.glob("inner/doubled-*"))
    assert compiled_after() == {"total", "scaled", "doubled"}
    assert compiled_after() == {"total"}
    assert len(warnings_in(caplog)) == damaged


@pytest.mark.parametrize("damaged", [False, True])
def test_a_units_machine_code_is_made_once(compiled_after, folder, caplog, monkeypatch, damaged):
    def made_after(*edit):
        cache._units.clear()
        before = {path: path.stat().st_ino for path in folder.glob("inner/*.o")}
        compiled_after(*edit)
        made = (path for path in folder.glob("inner/*.o") if before.get(path) != path.stat().st_ino)
        return {path.name.partition("-")[0] for path in made}

    monkeypatch.setattr(intermediate, "_LEAST_UNIT", 1)
    assert made_after() == {"scaled", "doubled", "lambda"}
    assert made_after() == set()
    assert made_after("+ more", "+ more + 1", 117) == {"scaled"}
    (flip_a_bit if damaged else Path.unlink)(*folder.glob("inner/doubled-*.o"))
    assert made_after() == {"doubled"}
    assert len(warnings_in(caplog)) == damaged


@posix
def test_of_two_processes_that_start_together_one_compiles(folder, tmp_path):
    places = [write_tiny(tmp_path / name) for name in "ab"]
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda place: python("-c", START + "print(answer())", place), places))
    assert [run.stdout for run in runs] == ["116\n"] * 2
    assert sum("Compiling" in run.stderr for run in runs) == 1


@posix
def test_a_process_that_never_finishes_is_not_waited_for(compiles, folder, monkeypatch):
    assert compiles()
    (path,) = folder.glob("*.nbc")
    path.unlink()
    monkeypatch.setattr(cache, "PATIENCE_SECONDS", 0.05)
    holding = """
import fcntl, sys
fcntl.lockf(file := open(sys.argv[1], "a"), fcntl.LOCK_EX)
print(flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", holding, path.with_suffix(".lock")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert compiles()
    assert not compiles()


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)


def put_folders(path):
    for each in (path, path.with_suffix(".lock")):
        each.unlink(missing_ok=True)
        (each / "inner").mkdir(parents=True)


def put_another_entry(path):
    Entry(lambda pair: pair.left).bind(Pair(3, 4))
    (other,) = set(path.parent.glob("*.nbc")) - {path}
    shutil.copy(other, path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, 1000),
        lambda path: path.write_bytes(b"garbage" * 99),
        flip_a_bit,
        put_folders,
        put_another_entry,
    ],
)
def test_damage_is_mended_with_one_warning(compiles, folder, caplog, damage):
    assert compiles()
    damage(*folder.glob("*.nbc"))
    assert compiles()
    assert not compiles()
    (warning,) = warnings_in(caplog)
    assert "damaged" in warning


@pytest.mark.parametrize("fault", ["a file in the way", "a full disk", "no home"])
def test_a_cache_that_cannot_be_written_is_done_without(compiles, folder, caplog, monkeypatch, fault):
    def fill_the_disk(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    def find_no_home():
        raise RuntimeError("Could not determine home directory.")

    if fault == "a file in the way":
        folder.touch()
    elif fault == "a full disk":
        monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    else:
        monkeypatch.delenv("TIGHTROPE_CACHE")
        monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        monkeypatch.setattr(Path, "home", find_no_home)
    assert compiles()
    assert compiles()
    (warning,) = warnings_in(caplog)
    assert "cannot be written" in warning
    assert not [*folder.glob("*.nbc"), *folder.glob("*.tmp")]


@posix
def test_a_warm_cache_is_only_read(compiles, folder, caplog):
    assert compiles()
    for lock in folder.glob("*.lock"):
        lock.unlink()
    folder.chmod(0o555)
    before = folder.stat().st_mtime_ns  # which shows a write even by a superuser
    assert not compiles()
    assert folder.stat().st_mtime_ns == before
    assert not warnings_in(caplog)
    folder.chmod(0o755)


def test_a_state_class_from_outside_is_not_cached(compiles, folder, monkeypatch):
    monkeypatch.setattr(Pair, "__module__", __name__)
    assert compiles()
    assert not folder.exists()


@posix
@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("calls_into_llvm", [1, 5, 15])
def test_a_call_after_an_interrupted_one_works(compiles, warm, calls_into_llvm):
    entry, interrupted, calls = Entry(added), threading.Event(), []

    class Interrupter(numba.core.event.Listener):
        def on_start(self, event):
            calls.append(event)
            if len(calls) == calls_into_llvm:
                while not interrupted.wait(0.01):
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        def on_end(self, event):
            pass

    def interrupt(*_):
        if not interrupted.is_set():
            interrupted.set()
            raise TimeoutError

    if warm:
        compiles()
    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with numba.core.event.install_listener("numba:llvm_lock", Interrupter()), pytest.raises(TimeoutError):
            entry.bind(Pair(3, 4))
        assert entry.bind(Pair(3, 4))() == 7
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert gc.isenabled()
    assert not compiles()


DURING_A_COMPILE = """
started, go_on = threading.Event(), threading.Event()

class Pause(numba.core.event.Listener):
    def on_start(self, event):
        started.set()
        go_on.wait()
    def on_end(self, event):
        pass

numba.core.event.register("numba:compile", Pause())
"""


@posix
@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"])
def test_a_child_forked_during_a_compile_works(folder, tmp_path, fork):
    script = f"""
import ctypes
signal.alarm(200)
os.register_at_fork(before=go_on.set)
threading.Thread(target=answer).start()
started.wait()
if {fork}() == 0:
    signal.alarm(100)
    print(Entry(lambda state: state.room).bind(Tiny(3))(), answer(), gc.isenabled(), flush=True)
    os._exit(0)
go_on.set()
os.wait()
"""
    done = python("-c", START + DURING_A_COMPILE + script, write_tiny(tmp_path / "tiny"))
    assert done.stdout == "3 116 True\n"
    assert ("plain Python" in done.stderr) == (fork != "os.fork")


@posix
def test_ctrl_c_ends_the_process_without_finishing_the_compile(folder, tmp_path):
    script = """
import atexit
atexit.register(go_on.set)
signal.signal(signal.SIGINT, signal.default_int_handler)
main = threading.get_ident()
threading.Thread(target=lambda: started.wait() and signal.pthread_kill(main, signal.SIGINT)).start()
try:
    answer()
except KeyboardInterrupt:
    print("interrupted")
"""
    done = python("-c", START + DURING_A_COMPILE + script, write_tiny(tmp_path / "tiny"))
    assert done.stdout == "interrupted\n"
    assert not list(folder.glob("*.nbc"))
