"""Group commit: whatever arrives while one batch is being written becomes the next."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import Struct

from tightrope.service.condition import Condition
from tightrope.service.journal.replica import Replica, Request
from tightrope.service.stores.store import UnavailableError

_log = logging.getLogger("tightrope.service")
MOST_WAITING = 4096
MOST_BYTES_WAITING = 64 * 2**20
LONGEST_WAIT = 10.0
"""Seconds that one batch may take, after which callers are told to come back."""
_LARGEST_BATCH, _LARGEST_BATCH_BYTES = 512, 2**20


_SMALLEST_TO_SPLIT = 16
_LONGEST_HEAD_START = 0.005
"""Seconds for which the loop stands aside for the writer: as long as Python lets one thread keep another waiting."""


class _Waiting(Struct, gc=False):
    request: Request
    size: int
    then: Callable[[bytes | Exception], object]


class Queue:
    """Lives on the event loop. The replica has a thread of its own, so the loop never waits for a disk."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._thread = replica, ThreadPoolExecutor(1, "tightrope-writer")
        self._waiting: deque[_Waiting] = deque()
        self._bytes, self._stalled = 0, False
        self._idle: asyncio.Future[None] | None = None
        """While there is work: done when there is none left."""
        self._loop: asyncio.AbstractEventLoop
        self._alarm: asyncio.TimerHandle

    def __len__(self) -> int:
        return len(self._waiting)

    def condition(self) -> Condition:
        return self._replica.condition()

    def submit(self, request: Request, size: int, then: Callable[[bytes | Exception], object]) -> None:
        """`then` gets the answer once it is durable, or else the error. It must not raise."""
        if self._stalled:
            raise UnavailableError("the store is not answering")
        if len(self._waiting) >= MOST_WAITING or self._bytes + size > MOST_BYTES_WAITING:
            raise UnavailableError("too many requests are waiting")
        if self._idle is None:
            self._loop = asyncio.get_running_loop()
            self._idle = self._loop.create_future()
            self._loop.call_soon(self._begin_next)
        self._waiting.append(_Waiting(request, size, then))
        self._bytes += size

    async def ask(self, request: Request, size: int = 0) -> bytes | Exception:
        done: asyncio.Future[bytes | Exception] = asyncio.get_running_loop().create_future()
        self.submit(request, size, lambda answer: None if done.cancelled() else done.set_result(answer))
        return await done

    def _begin_next(self, previous: int = _LARGEST_BATCH) -> None:
        is_embedded, most = self._replica.store.is_embedded, _LARGEST_BATCH
        if is_embedded:
            # Callers that wait for their answers fall into two batches, and the loop serves one while the disk
            # has the other. With unequal sizes, the loop and the disk would be idle in turn.
            most = min(most, max((len(self._waiting) + previous + 1) // 2, _SMALLEST_TO_SPLIT))
        if batch := self._take(most):
            self._alarm = self._loop.call_later(LONGEST_WAIT, self._give_up, batch)
            committing = threading.Event()
            self._thread.submit(self._write, batch, [each.request for each in batch], committing)
            # Each call of SQLite gives up the interpreter lock, which a busy loop is slow to give back. So the
            # writer goes first, and the loop sends answers and reads requests while the disk has the commit.
            if is_embedded:
                committing.wait(_LONGEST_HEAD_START)
        elif self._idle is not None:
            self._idle.set_result(None)
            self._idle = None

    def _write(self, batch: list[_Waiting], requests: list[Request], committing: threading.Event) -> None:
        """In the writer's thread."""
        early = partial(self._loop.call_soon_threadsafe, self._answer_before_tidying, batch)
        try:
            self._replica.run(requests, early, committing.set)
        except Exception:
            _log.exception("fault after a commit; nothing is lost")
        committing.set()
        self._loop.call_soon_threadsafe(self._end, batch, len(requests))

    def _end(self, batch: list[_Waiting], size: int) -> None:
        self._answer(batch)
        self._begin_next(size)

    def _answer(self, batch: list[_Waiting]) -> None:
        self._alarm.cancel()
        self._stalled = False
        for each in batch:
            each.then(each.request.answer)
        batch.clear()  # Each gets one answer.

    def _answer_before_tidying(self, batch: list[_Waiting]) -> None:
        self._answer(batch)
        self._watch_tidying()

    def _watch_tidying(self) -> None:
        """A large snapshot may take long. Callers wait for it, as long as the store keeps answering."""
        since = self._replica.store.waiting_since
        left = LONGEST_WAIT if since is None else since + LONGEST_WAIT - time.monotonic()
        if left > 0:
            self._alarm = asyncio.get_running_loop().call_later(left, self._watch_tidying)
        else:
            self._give_up([])

    def _take(self, most: int) -> list[_Waiting]:
        batch, size = list[_Waiting](), 0
        while self._waiting and len(batch) < most and size < _LARGEST_BATCH_BYTES:
            batch.append(self._waiting.popleft())
            size += batch[-1].size
        self._bytes -= size
        return batch

    def _give_up(self, batch: list[_Waiting]) -> None:
        """The batch may still commit. A retry with the same key finds out."""
        abandoned = (*batch, *self._waiting)
        batch.clear()
        self._waiting.clear()
        self._bytes, self._stalled = 0, True
        for each in abandoned:
            each.then(UnavailableError("the store is not answering"))

    async def close(self) -> None:
        if self._idle is not None:
            await self._idle
        await asyncio.get_running_loop().run_in_executor(self._thread, self._replica.close)
        self._thread.shutdown()
