"""Group commit: whatever arrives while one batch is being written becomes the next."""

import asyncio
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import Struct

from tightrope.service.condition import Condition
from tightrope.service.journal.replica import Replica, Request
from tightrope.service.stores.store import UnavailableError

MOST_WAITING = 4096
MOST_BYTES_WAITING = 64 * 2**20
LONGEST_WAIT = 10.0
"""Seconds that one batch may take, after which callers are told to come back."""
_LARGEST_BATCH, _LARGEST_BATCH_BYTES = 512, 2**20


class _Waiting(Struct, gc=False):
    request: Request
    size: int
    done: asyncio.Future[None]


class Queue:
    """Lives on the event loop. The replica has a thread of its own, so the loop never waits for a disk."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._thread = replica, ThreadPoolExecutor(1, "tightrope-writer")
        self._waiting: deque[_Waiting] = deque()
        self._bytes, self._stalled = 0, False
        self._writer: asyncio.Task[None] | None = None
        self._alarm: asyncio.TimerHandle

    def __len__(self) -> int:
        return len(self._waiting)

    def condition(self) -> Condition:
        return self._replica.condition()

    def submit(self, request: Request, size: int = 0) -> asyncio.Future[None]:
        """Done once `request.answer` is durable."""
        if self._stalled:
            raise UnavailableError("the store is not answering")
        if len(self._waiting) >= MOST_WAITING or self._bytes + size > MOST_BYTES_WAITING:
            raise UnavailableError("too many requests are waiting")
        loop = asyncio.get_running_loop()
        self._waiting.append(_Waiting(request, size, done := loop.create_future()))
        self._bytes += size
        if self._writer is None:
            self._writer = loop.create_task(self._write())
        return done

    async def _write(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while batch := self._take():
                self._alarm = loop.call_later(LONGEST_WAIT, self._give_up, batch)
                early = partial(loop.call_soon_threadsafe, self._answer_before_tidying, batch)
                await loop.run_in_executor(
                    self._thread, self._replica.run, [each.request for each in batch], early
                )
                self._answer(batch)
        finally:
            self._writer = None

    def _answer(self, batch: list[_Waiting]) -> None:
        self._alarm.cancel()
        self._stalled = False
        for each in batch:
            if not each.done.done():
                each.done.set_result(None)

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

    def _take(self) -> list[_Waiting]:
        batch, size = list[_Waiting](), 0
        while self._waiting and len(batch) < _LARGEST_BATCH and size < _LARGEST_BATCH_BYTES:
            batch.append(self._waiting.popleft())
            size += batch[-1].size
        self._bytes -= size
        return batch

    def _give_up(self, batch: list[_Waiting]) -> None:
        """The batch may still commit. A retry with the same key finds out."""
        for each in (*batch, *self._waiting):
            if not each.done.done():
                each.done.set_exception(UnavailableError("the store is not answering"))
        self._waiting.clear()
        self._bytes, self._stalled = 0, True

    async def close(self) -> None:
        if self._writer is not None:
            await self._writer
        await asyncio.get_running_loop().run_in_executor(self._thread, self._replica.close)
        self._thread.shutdown()
