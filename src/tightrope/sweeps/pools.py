"""Where cells run: in this process, or in others on this machine."""

import signal
import warnings
from abc import ABC, abstractmethod
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import loky

from tightrope.sweeps.cells import Cell, failure, packed, receive, run_cell, run_packed
from tightrope.sweeps.problems import ProblemSource
from tightrope.sweeps.summaries import RunSummary

DIED = "the worker that ran it died each time, perhaps for lack of memory"
_IDLE_SECONDS = 60
"""After these a worker ends, so that none outlives a command that was killed."""


class Pool(ABC):
    room: int
    """How many cells may be under way at once."""

    @abstractmethod
    def start(self, number: int, cell: Cell) -> None: ...

    @abstractmethod
    def finish(self) -> tuple[int, RunSummary]:
        """Wait for any one of the cells that were started."""

    @abstractmethod
    def close(self) -> None: ...


class ThisProcess(Pool):
    room = 1

    def __init__(self, source: ProblemSource) -> None:
        self._source, self._waiting = source, dict[int, Cell]()

    def start(self, number: int, cell: Cell) -> None:
        self._waiting[number] = cell

    def finish(self) -> tuple[int, RunSummary]:
        number, cell = self._waiting.popitem()
        return number, run_cell(self._source, cell)

    def close(self) -> None:
        self._waiting.clear()


class Processes(Pool):
    """Each worker is an executor of its own, so that one that dies takes only its own cell with it."""

    def __init__(self, source: ProblemSource, workers: int) -> None:
        self.room, self._source = workers, packed(source)
        self._idle: list[Any] = []
        self._running: dict[Future[RunSummary], tuple[Any, int, Cell]] = {}
        self._retried: set[int] = set()
        # loky replaces a worker whose memory has grown, as compiling makes it, and then warns.
        warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while", module="loky")

    def start(self, number: int, cell: Cell) -> None:
        work = packed(cell)
        worker = self._idle.pop() if self._idle else self._new_worker()
        try:
            self._running[worker.submit(run_packed, "", work)] = worker, number, cell
        except loky.BrokenProcessPool:  # It died while idle.
            worker.shutdown()
            self.start(number, cell)

    def finish(self) -> tuple[int, RunSummary]:
        while True:
            future = wait(self._running, return_when=FIRST_COMPLETED).done.pop()
            (worker, number, cell), error = self._running.pop(future), future.exception()
            if not isinstance(error, loky.BrokenProcessPool):
                self._idle.append(worker)
                return number, future.result() if error is None else failure(error)
            worker.shutdown()
            if number in self._retried:
                return number, RunSummary("failed", DIED)
            self._retried.add(number)
            self.start(number, cell)

    def close(self) -> None:
        for worker in [*self._idle, *(worker for worker, _, _ in self._running.values())]:
            worker.shutdown(kill_workers=worker not in self._idle)

    def _new_worker(self) -> Any:
        # One worker is enough to say that kernels are being compiled.
        quiet = {"TIGHTROPE_QUIET": "1"} if self._running else None
        return loky.ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, initializer=_begin, initargs=(self._source,), env=quiet
        )


def _begin(source: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command, which then ends its workers.
    receive("", source)
