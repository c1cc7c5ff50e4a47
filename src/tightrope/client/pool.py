"""Open connections for asyncio, kept safe from cancellation, forks and changing event loops.

They speak HTTP through h11, as httpx does, but without its asynchronous pool, whose cost for each request grows
with the number that wait, and whose first use stalls the loop to import modules.
"""

import asyncio
import os
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, cast
from urllib.parse import SplitResult

import h11

from tightrope.client.attempts import Answer

MOST_CONNECTIONS = 64
"""Busy at once, in one event loop. The service commits requests in groups, so more would gain little."""


class _Connection(asyncio.Protocol):
    def __init__(self, idle: list["_Connection"]) -> None:
        """It joins `idle` whenever it is ready for another request."""
        self._idle = idle
        self._http, self._arrival = h11.Connection(h11.CLIENT), asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        if self._http.our_state is h11.IDLE:  # Nothing was asked, so it must not pass for the next answer.
            self.close()
        else:
            self._http.receive_data(data)
            self._arrival.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._http.receive_data(b"")
        self._arrival.set()

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def close(self) -> None:
        if self.is_open:
            self._transport.abort()

    async def exchange(self, verb: str, url: SplitResult, headers: dict[str, str], body: bytes) -> Answer:
        """Afterwards the connection is either idle or closed, however this ends."""
        target = f"{url.path}?{url.query}" if url.query else url.path
        fields = [("Host", url.netloc), ("Content-Length", str(len(body))), *headers.items()]
        try:
            if not self.is_open:
                raise ConnectionError("the connection was closed at once")
            events = (
                h11.Request(method=verb, target=target, headers=fields),
                h11.Data(body),
                h11.EndOfMessage(),
            )
            self._transport.write(b"".join(self._http.send(event) or b"" for event in events))
            answer = await self._answer()
            if self._http.our_state is self._http.their_state is h11.DONE and not self._http.trailing_data[0]:
                self._http.start_next_cycle()
                self._idle.append(self)
            return answer
        except h11.ProtocolError:
            raise ConnectionError("the connection gave no whole HTTP answer") from None
        finally:
            if self._http.our_state is not h11.IDLE:
                self.close()

    async def _answer(self) -> Answer:
        status, retry_after, parts = 0, b"", []
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                status, retry_after = event.status_code, dict(event.headers).get(b"retry-after", b"")
            elif isinstance(event, h11.Data):
                parts.append(event.data)
            elif not isinstance(event, h11.InformationalResponse):
                self._arrival.clear()
                await self._arrival.wait()
        return Answer(status, b"".join(parts), retry_after.decode("latin-1"))


class Pool:
    """The connections and background tasks of one event loop. Hold one of its `places` to use a connection."""

    def __init__(self) -> None:
        self.places = asyncio.Semaphore(MOST_CONNECTIONS)
        self.background: set[asyncio.Task[None]] = set()
        self._idle: dict[tuple[str, str], list[_Connection]] = defaultdict(list)
        self._tls: ssl.SSLContext | None = None
        self._loading_tls = asyncio.Lock()
        self.lifetime = self._until_the_loop_ends()

    async def _until_the_loop_ends(self) -> AsyncGenerator[None]:
        """A loop closes its unfinished generators as it shuts down, and gives no other notice."""
        try:
            yield
        finally:
            for task in self.background:
                task.cancel()
            await self.close()

    async def connection(self, url: SplitResult) -> _Connection:
        idle = self._idle[url.scheme, url.netloc]
        while idle:
            if (connection := idle.pop()).is_open:
                return connection
        tls = await self._certificates() if url.scheme == "https" else None
        host, port = url.hostname or "", url.port or (443 if tls else 80)
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: _Connection(idle), host, port, ssl=tls))[1]

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self.background.add(task := asyncio.create_task(work))
        task.add_done_callback(self.background.discard)

    async def close(self) -> None:
        """Wait for the background tasks, and close the idle connections."""
        if self.background:
            await asyncio.wait(self.background)
        for idle in self._idle.values():
            while idle:
                idle.pop().close()
        await asyncio.sleep(0)  # A transport frees its socket in the loop's next turn.

    async def _certificates(self) -> ssl.SSLContext:
        async with self._loading_tls:
            self._tls = self._tls or await asyncio.to_thread(ssl.create_default_context)
        return self._tls


class Pools:
    """A pool for each event loop and process."""

    def __init__(self) -> None:
        self._pools: dict[tuple[int, asyncio.AbstractEventLoop], Pool] = {}

    async def current(self) -> Pool:
        key = os.getpid(), asyncio.get_running_loop()
        if (pool := self._pools.get(key)) is None:
            # A parent's live pools are kept: closing their connections here would unhook them there too.
            for other in list(self._pools):
                if other[1].is_closed():
                    self._pools.pop(other, None)
            pool = self._pools[key] = Pool()
            await anext(pool.lifetime)
        return pool
