"""HTTP/1.1 on one connection: llhttp parses, and this keeps the requests in turn and callers within their limits.

It is callbacks, where an ASGI server has a task for each request, which costs more than a decision does.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from time import perf_counter

import httptools
from msgspec import Struct

from tightrope.service.http.exchange import Application, Exchange, Handler, Headers, Reply, failure
from tightrope.service.messages import LARGEST_BODY, LARGEST_HEADERS

HEADER_SECONDS, BODY_SECONDS, ANSWER_SECONDS = 10, 30, 30
IDLE_SECONDS = 75
"""Beyond the 60 of common load balancers, so that it is they who close an idle connection."""
_SECOND = 1.0
_NOT_HTTP = failure(400, "the request is not valid HTTP/1.1")
_LARGE_BODY = failure(413, f"a body can be at most {LARGEST_BODY // 2**20} MB")
_LARGE_HEADERS = failure(
    431, f"the URL and the headers can be at most {LARGEST_HEADERS // 2**10} KB together"
)


@lru_cache(maxsize=16)
def _first_lines(status: int, second: int) -> bytes:
    date = formatdate(second, usegmt=True)
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ndate: {date}\r\n".encode()


class _Turn(Struct):
    """A request whose headers have come, until it is answered."""

    exchange: Exchange
    outcome: Handler | Reply
    started: float
    is_last: bool
    awaits_go_ahead: bool = False
    body: bytearray | None = None
    is_whole: bool = False


class Connection(asyncio.Protocol):
    """A request only resets counters. A timer advances them once a second, while it is the caller's turn.

    Counting ticks, and not reading a clock, keeps a pause of the service from being held against its callers.
    """

    def __init__(self, application: Application, connections: set["Connection"]) -> None:
        self._application, self._connections = application, connections
        self._parser = httptools.HttpRequestParser(self)
        self._turns: deque[_Turn] = deque()
        self._coming: _Turn | None = None
        """The one whose body is being read. It may have been refused already."""
        self._url, self._headers, self._head_size, self._is_in_headers = b"", Headers(), 0, False
        self._read_without_progress = 0
        self._head_again = b""
        self._is_handling = self._is_advancing = self._is_backed_up = self._is_paused = self._is_deaf = False
        self._has_sent_all = False
        self._seconds_left, self._seconds_unread = HEADER_SECONDS, 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport, self._loop = transport, asyncio.get_running_loop()
        self._timer = self._loop.call_later(_SECOND, self._tick)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._connections.discard(self)
        # These refer back to the connection, whose bodies would then wait for the garbage collector.
        del self._parser
        self._coming = None
        while len(self._turns) > self._is_handling:
            self._turns.pop()

    def finish(self) -> None:
        """Close, once the requests that have arrived have their answers."""
        if self._turns:
            self._turns[-1].is_last = True
        else:
            self.transport.close()

    def eof_received(self) -> bool:
        """A caller that has closed its sending side may still be reading. True keeps the other side open."""
        self._has_sent_all = True
        if self._turns and self._turns[-1] is self._coming:
            self._turns.pop()
        self.finish()
        return True

    def pause_writing(self) -> None:
        self._is_backed_up = True

    def resume_writing(self) -> None:
        self._is_backed_up = False
        self._advance()

    def data_received(self, data: bytes) -> None:
        if self._is_deaf:
            return
        self._read_without_progress += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                # The parser takes the body for the new protocol. It is read again, without the offer.
                data, self._head_again = self._head_again + data[upgrade.args[0] :], b""
                self._parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                self._end_with(_LARGE_HEADERS if self._head_size > LARGEST_HEADERS else _NOT_HTTP)
                return
        # The parser keeps a header or a trailer to itself until it ends. Twice the limit allows for separators.
        if self._read_without_progress > 2 * LARGEST_HEADERS:
            self._end_with(_LARGE_HEADERS)
        else:
            self._advance()

    def on_message_begin(self) -> None:
        self._url, self._headers, self._head_size, self._is_in_headers = b"", {}, 0, True
        self._seconds_left, self._read_without_progress = HEADER_SECONDS, 0

    def on_url(self, part: bytes) -> None:
        self._url += part
        self._head_size += len(part)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.rstrip(b" \t")
        self._head_size += len(name) + len(value)

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        self._headers = {}  # Trailers go there, since they come too late to be checked.
        verb, version = parser.get_method(), parser.get_http_version()
        if self._head_size > LARGEST_HEADERS or verb == b"CONNECT":
            raise ValueError("an exception is the only way to stop the parser")
        if parser.should_upgrade():
            lines = b"".join(b"%s: %s\r\n" % each for each in headers.items() if each[0] != b"upgrade")
            self._head_again = b"%s %s HTTP/%s\r\n%s\r\n" % (verb, self._url, version.encode(), lines)
            return
        started, url = perf_counter(), httptools.parse_url(self._url)
        exchange = Exchange(verb, url.path or b"/", url.query or b"", headers, self._reply)
        outcome = self._application.admit(exchange)
        if int(headers.get(b"content-length", 0)) > LARGEST_BODY and not isinstance(outcome, tuple):
            outcome = _LARGE_BODY
        is_last = version != "1.1" or not parser.should_keep_alive()
        self._coming = turn = _Turn(exchange, outcome, started, is_last)
        if b"expect" in headers:
            turn.awaits_go_ahead = headers[b"expect"].lower() == b"100-continue" and version == "1.1"
        self._turns.append(turn)
        self._is_in_headers, self._seconds_left, self._read_without_progress = False, BODY_SECONDS, 0

    def on_body(self, part: bytes) -> None:
        self._read_without_progress = 0
        if (turn := self._coming) is None or isinstance(turn.outcome, tuple):
            return
        if not turn.exchange.body:
            turn.exchange.body = part  # Nearly every body comes in one part.
            return
        turn.body = turn.body or bytearray(turn.exchange.body)
        turn.body += part
        if len(turn.body) > LARGEST_BODY:
            turn.outcome, turn.body = _LARGE_BODY, None

    def on_message_complete(self) -> None:
        if (turn := self._coming) is not None:
            if turn.body:
                turn.exchange.body, turn.body = bytes(turn.body), None
            self._coming, turn.is_whole, turn.awaits_go_ahead = None, True, False
        self._seconds_left, self._head_size = IDLE_SECONDS, 0

    def _end_with(self, refusal: Reply) -> None:
        """Refuse the request that is coming, after those before it, and parse no more."""
        self._is_deaf = True
        if (turn := self._coming) is None:
            self._turns.append(_Turn(Exchange(b"", b"", b"", {}, self._reply), refusal, 0.0, is_last=True))
        elif self._turns and self._turns[-1] is turn:
            turn.outcome, turn.is_last = refusal, True
        else:
            self.transport.close()  # It has had its answer. Another would be taken for the next request's.
        self._advance()

    def _advance(self) -> None:
        """One request at a time, and none while the caller is not reading its answers."""
        if self._is_advancing:  # A handler has answered at once.
            return
        self._is_advancing, turns, transport = True, self._turns, self.transport
        while turns and not (self._is_handling or self._is_backed_up or transport.is_closing()):
            turn = turns[0]
            if isinstance(outcome := turn.outcome, tuple):
                # Without a go-ahead, the caller may or may not send the body.
                turn.is_last |= turn.awaits_go_ahead
                self._reply(outcome)
            elif turn.is_whole:
                self._is_handling = True
                outcome(turn.exchange)
            else:
                if turn.awaits_go_ahead:
                    turn.awaits_go_ahead = False
                    transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                break
        self._is_advancing = False
        is_crowded = len(turns) > 1
        if is_crowded != self._is_paused and not transport.is_closing():
            self._is_paused = is_crowded
            (transport.pause_reading if is_crowded else transport.resume_reading)()

    def _reply(self, reply: Reply) -> None:
        status, headers, body = reply
        turn, transport = self._turns.popleft(), self.transport
        self._is_handling, self._seconds_unread, exchange = False, 0, turn.exchange
        if not transport.is_closing():
            if turn.is_last:
                headers += b"connection: close\r\n"
            first, sent = _first_lines(status, int(time.time())), b"" if exchange.verb == b"HEAD" else body
            transport.write(b"%s%scontent-length: %d\r\n\r\n%s" % (first, headers, len(body), sent))
            if turn.is_last:
                self._close_after(turn)
        if exchange.count is not None:
            exchange.count(status, perf_counter() - turn.started)
        if self._turns or self._is_paused:
            self._advance()

    def _close_after(self, turn: _Turn) -> None:
        """Closing on a caller that is still sending resets the connection, and the answer is lost with it.

        So the rest is read and dropped, until that caller closes or its time is up.
        """
        is_sending = not turn.is_whole or self._turns or self._is_in_headers or self._is_deaf
        if self._has_sent_all or not is_sending or self.transport.is_closing():
            self.transport.close()
            return
        self._turns.clear()
        self._is_deaf, self._is_in_headers, self._coming = True, False, None
        with suppress(OSError):  # The caller has gone, as the next read will find.
            self.transport.write_eof()

    def _tick(self) -> None:
        self._timer = self._loop.call_later(_SECOND, self._tick)
        if self.transport.get_write_buffer_size():
            self._seconds_unread += 1
            if self._seconds_unread > ANSWER_SECONDS:
                self.transport.abort()  # Closing would wait for the caller to read.
        elif not self._is_handling and not self.transport.is_closing():
            self._seconds_left -= 1
            if self._seconds_left >= 0:
                return
            if self._is_in_headers or self._coming is not None:
                part, seconds = ("headers", HEADER_SECONDS) if self._is_in_headers else ("body", BODY_SECONDS)
                self._end_with(failure(408, f"the request's {part} did not arrive within {seconds} seconds"))
            else:
                self.transport.close()
