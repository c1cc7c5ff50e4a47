"""Runs the compiler where neither a signal nor a fork can catch it half-way.

Numba and LLVM cannot be interrupted safely: an exception at the wrong moment leaves a lock held or a table
half filled. Python raises a signal's exception only in the main thread. So that thread hands the work to
another, and waits. If the wait is interrupted the work goes on, and a later call finds it done.

A fork waits until the compiler is idle, since the child would get its locks but not its thread.
"""

import atexit
import gc
import logging
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from tightrope.jit.numba_internals.compiler import LLVM_LOCK, NUMBA_LOCK, before_each_function

_log = logging.getLogger("tightrope.compile")
_turn = threading.RLock()


class _Work(NamedTuple):
    process: int
    thread: threading.Thread
    gc_was_enabled: bool


_under_way: _Work | None = None
_lost = False


class _Abandoned(BaseException):
    """Unwinds a compile that nobody waits for. Numba would take an Exception for a typing error."""


class _Worker(threading.Thread):
    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(name="tightrope-compile", daemon=True)
        self.work, self.abandoned = work, False
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            _run_alone(self.work, self._stop_if_abandoned)
        except BaseException as error:
            self.error = error

    def _stop_if_abandoned(self) -> None:
        if self.abandoned and threading.current_thread() is self:
            raise _Abandoned


def run(work: Callable[[], None]) -> None:
    if threading.current_thread() is not threading.main_thread():
        return _run_alone(work)
    worker = _Worker(work)
    try:
        worker.start()
    except RuntimeError:  # No more threads are allowed, or the interpreter is shutting down.
        return _run_alone(work)
    worker.join()
    if worker.error:
        raise worker.error
    return None


def _run_alone(work: Callable[[], None], check: Callable[[], None] = lambda: None) -> None:
    global _under_way
    with _turn:
        _under_way = this = _Work(os.getpid(), threading.current_thread(), gc.isenabled())
        try:
            # The compiler makes millions of objects that stay, and would have them searched again and again.
            gc.disable()
            with before_each_function(check):
                work()
        finally:
            if this.gc_was_enabled:
                gc.enable()
            _under_way = None


def compiler_is_lost() -> bool:
    """Whether this process was forked in the middle of a compile, as a fork from C code can be."""
    global _lost, _under_way
    if (work := _under_way) and work.process != os.getpid():
        _lost, _under_way = True, None
        for lock in (_turn, NUMBA_LOCK, LLVM_LOCK):
            lock._at_fork_reinit()  # type: ignore[union-attr]
        if work.gc_was_enabled:
            gc.enable()
        _log.warning("This process was forked during a compile, so new kernels run as slow, plain Python.")
    return _lost


@atexit.register
def _stop_compiling() -> None:
    """LLVM crashes if the process ends around it, and a whole compile is too long to wait after Ctrl-C."""
    if not compiler_is_lost() and (work := _under_way) and isinstance(work.thread, _Worker):
        work.thread.abandoned = True
        with NUMBA_LOCK:
            pass


if hasattr(os, "register_at_fork"):
    # The hooks before a fork run in reverse order.
    for _lock in (LLVM_LOCK, NUMBA_LOCK, _turn):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
    os.register_at_fork(after_in_child=compiler_is_lost)
