"""Cells on a Dask cluster, whose scheduler runs again whatever a dead worker had."""

import logging
from concurrent.futures import CancelledError
from secrets import token_hex
from typing import Any

import distributed

from tightrope.errors import InputError
from tightrope.sweeps.cache import code_digest
from tightrope.sweeps.cells import Cell, failure, packed, receive, release, run_packed
from tightrope.sweeps.pools import DIED, Pool
from tightrope.sweeps.problems import ProblemSource
from tightrope.sweeps.summaries import RunSummary

_CONNECTING_SECONDS = 10
_MOST_UNDER_WAY = 10_000
_DEATHS_TO_FAIL = 2
"""Of a cell that runs alone. One proves nothing: the worker may have been dying already, or been shut down."""
_log = logging.getLogger("tightrope.compare")


class _Delivery(distributed.WorkerPlugin):  # type: ignore[misc]
    """Goes to the scheduler once, and from there to each worker, even one that joins later."""

    def __init__(self, token: str, source: bytes) -> None:
        self.name, self.source, self.code = token, source, code_digest()

    def setup(self, worker: Any) -> None:
        if self.code != code_digest():
            raise InputError(
                "it needs this machine's versions of tightrope, Python, NumPy, Numba and highspy"
            )
        receive(self.name, self.source)

    def teardown(self, worker: Any) -> None:
        release(self.name)


class Cluster(Pool):
    room = _MOST_UNDER_WAY

    def __init__(self, source: ProblemSource, address: str) -> None:
        self._token, self._address = f"tightrope-{token_hex(8)}", address
        delivery = _Delivery(self._token, packed(source))
        try:
            self._client = distributed.Client(address, timeout=_CONNECTING_SECONDS, set_as_default=False)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._running: dict[Any, tuple[int, Cell]] = {}
        self._suspects: list[tuple[int, Cell]] = []
        self._deaths_alone: dict[int, int] = {}
        self._finished = distributed.as_completed(loop=self._client.loop)
        try:
            self._client.register_plugin(delivery)
        except Exception as error:
            self.close()
            raise InputError(f"a machine of the cluster at {address} cannot take part: {error}") from None
        if not self._client.nthreads():
            _log.info("Waiting for a worker to join the scheduler at %s.", address)

    def start(self, number: int, cell: Cell) -> None:
        # In order, so that a worker seldom has to make the same world twice.
        future = self._client.submit(run_packed, self._token, packed(cell), pure=False, priority=-number)
        self._running[future] = number, cell
        self._finished.add(future)

    def finish(self) -> tuple[int, RunSummary]:
        while True:
            # Dask blames a death on every cell that was queued at that worker, so each is tried again alone.
            if not self._running:
                self._deaths_alone.setdefault(self._suspects[-1][0], 0)
                self.start(*self._suspects.pop())
            future = next(self._finished)
            number, cell = self._running.pop(future)
            try:
                return number, future.result()
            except distributed.KilledWorker as killed:
                if number in self._deaths_alone:
                    self._deaths_alone[number] += killed.allowed_failures + 1
                if self._deaths_alone.get(number, 0) >= _DEATHS_TO_FAIL:
                    return number, RunSummary("failed", DIED)
                self._suspects.append((number, cell))
            except (CancelledError, OSError):
                raise InputError(f"lost the Dask scheduler at {self._address}") from None
            except Exception as error:
                return number, failure(error)
            finally:
                future.release()  # Or else Dask computes it again when the worker that holds its result dies.

    def close(self) -> None:
        with self._client:
            if self._client.status == "running":
                self._client.unregister_worker_plugin(self._token)
