"""Open connections, kept safe from threads, forks and interrupts.

Requests go through httpx's transport, not its client. So they follow no redirect, take no proxy or credentials
from the environment, and keep no cookies.
"""

import _thread  # noqa: PLC2701 (a documented module)
import os
import ssl
import threading
from contextlib import suppress
from queue import SimpleQueue

import httpx

from tightrope.client.attempts import Answer


class Connections:
    """A transport serves one request at a time, in the process that made it. So no lock is ever shared."""

    def __init__(self, uses_tls: bool) -> None:
        # httpx would trust its own certificates rather than the system's, and load them for plain HTTP too.
        self._tls = ssl.create_default_context() if uses_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # By process id, since uWSGI forks without Python's hooks. The first transport imports modules, which
        # is better done now than by some thread during a fork.
        self._idle = {os.getpid(): [self._new_transport()]}

    def send(self, request: httpx.Request) -> Answer:
        """A signal's exception can leave httpx waiting for its own lock, so the main thread only waits."""
        if threading.current_thread() is not threading.main_thread():
            return self._exchange(request)
        outcomes: SimpleQueue[Answer | BaseException] = SimpleQueue()

        def exchange() -> None:
            try:
                outcomes.put(self._exchange(request))
            except BaseException as error:
                outcomes.put(error)

        try:
            _thread.start_new_thread(exchange, ())  # Thread.start has such locks too.
        except RuntimeError:  # No more threads are allowed, or the interpreter is shutting down.
            exchange()
        if isinstance(outcome := outcomes.get(), BaseException):
            raise outcome
        return outcome

    def close(self) -> None:
        """Close this process's idle connections."""
        with suppress(IndexError):
            while True:
                self._own().pop().close()

    def _exchange(self, request: httpx.Request) -> Answer:
        try:
            transport = self._own().pop()
        except IndexError:
            transport = self._new_transport()
        try:
            response = transport.handle_request(request)
            answer = Answer(response.status_code, response.read(), response.headers.get("Retry-After", ""))
        except BaseException:
            transport.close()
            raise
        self._own().append(transport)
        return answer

    def _own(self) -> list[httpx.HTTPTransport]:
        return self._idle.setdefault(os.getpid(), [])

    def _new_transport(self) -> httpx.HTTPTransport:
        return httpx.HTTPTransport(verify=self._tls, limits=httpx.Limits(keepalive_expiry=None))
