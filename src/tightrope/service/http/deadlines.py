"""Time limits on callers, which Uvicorn lacks: a silent one would keep its connection for ever."""

import asyncio

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tightrope.service.messages import Failure

HEADER_SECONDS, BODY_SECONDS, ANSWER_SECONDS = 10, 30, 30
IDLE_SECONDS = 75
"""Beyond the 60 of common load balancers, so that it is they who close an idle connection."""
_SECOND = 1.0


class TimedProtocol(HttpToolsProtocol):
    """A request only resets counters. A timer advances them once a second, while it is the caller's turn.

    Counting ticks, and not reading a clock, keeps a pause of the service from being held against its callers.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._awaited: str | None = None
        """The part of a request that has yet to come. None between requests."""
        self._seconds_left, self._seconds_unread = HEADER_SECONDS, 0
        self._answers_owed = 0
        """-1 while the body of a request that was already refused is still coming."""
        self._timer = self.loop.call_later(_SECOND, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._awaited, self._seconds_left = "headers", HEADER_SECONDS
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._awaited, self._seconds_left = "body", BODY_SECONDS
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._awaited, self._seconds_left = None, IDLE_SECONDS
        self._answers_owed += 1
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._seconds_unread = 0
        self._answers_owed -= 1
        super().on_response_complete()

    def _tick(self) -> None:
        self._timer = self.loop.call_later(_SECOND, self._tick)
        if self.transport.get_write_buffer_size():
            self._seconds_unread += 1
            if self._seconds_unread > ANSWER_SECONDS:
                self.transport.abort()  # Closing would wait for the caller to read.
        elif self._answers_owed <= 0 and not self.transport.is_closing():
            self._seconds_left -= 1
            if self._seconds_left < 0:
                # Between requests nothing is sent, since the caller would take it for its next answer.
                if self._awaited and not self._answers_owed:
                    self.transport.write(_too_slow(self._awaited))
                self.transport.close()


def _too_slow(part: str) -> bytes:
    seconds = HEADER_SECONDS if part == "headers" else BODY_SECONDS
    detail = f"the request's {part} did not arrive within {seconds} seconds"
    body = msgspec.json.encode(Failure("about:blank", "Request Timeout", 408, detail))
    return (
        b"HTTP/1.1 408 Request Timeout\r\ncontent-type: application/problem+json\r\n"
        b"connection: close\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
    )
