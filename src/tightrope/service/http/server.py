"""Start the service, and stop it cleanly."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from tightrope.errors import InputError
from tightrope.service.http.access import Access
from tightrope.service.http.app import application
from tightrope.service.http.connection import Connection
from tightrope.service.http.exchange import Application
from tightrope.service.http.metrics import Metrics
from tightrope.service.http.tokens import MASTER, Tokens
from tightrope.service.journal.declared import read_problems
from tightrope.service.journal.queue import LONGEST_WAIT, Queue
from tightrope.service.journal.replica import Replica
from tightrope.service.stores.opening import open_store

if sys.platform == "win32":
    from asyncio import run as _run_loop
else:
    from uvloop import run as _run_loop

_log = logging.getLogger("tightrope.service")
_BACKLOG = 2048
_SECONDS_BETWEEN_LOOKS = 0.05
LONGEST_STOP = 17.0
"""Seconds after SIGTERM at which the process ends, whatever it is waiting for."""


@contextmanager
def opened(
    paths: Sequence[Path],
    starts: Sequence[Path],
    *,
    store: str,
    host: str,
    port: int,
    token: str | None,
    keep_days: float,
    scoped_tokens: Mapping[str, str] | None = None,
) -> Iterator[tuple[Application, socket.socket]]:
    """The application, with every policy recovered, and the socket to run it on.

    `scoped_tokens` is by the names of their variables, as the environment has them.
    """
    tokens = Tokens({**(scoped_tokens or {}), MASTER: token})
    access, metrics = Access(host, tokens), Metrics()
    problems = read_problems(paths, starts)
    # The port is taken first, so that a start that cannot succeed changes nothing in the store.
    with closing(listening(host, port)) as listener, closing(open_store(store)) as journal:
        replica = Replica(journal, problems, keep_days * 86_400, metrics.count_decisions)
        names = list(problems)
        del problems  # Their first policies may be large, and are not needed again.
        for variable in sorted(tokens.short):
            _log.warning("%s is short enough to guess; use 32 random characters", variable)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        _log.info("serving", extra={"fields": {"url": url, "policies": names, "store": journal.name}})
        yield application(names, Queue(replica), access, metrics), listener


def listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(
            f"cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class WebServer:
    """Any thread, or a signal's handler, may set `should_exit`."""

    def __init__(self, app: Application) -> None:
        self._app, self.started, self.should_exit = app, False, False

    def run(self, listener: socket.socket) -> None:
        _run_loop(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        loop, connections = asyncio.get_running_loop(), set[Connection]()
        accepting = await loop.create_server(
            lambda: Connection(self._app, connections), sock=listener, backlog=_BACKLOG
        )
        self.started = True
        while not self.should_exit:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        accepting.close()
        deadline = loop.time() + LONGEST_WAIT + 5
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)  # For the requests of those that were just accepted.
        while connections and loop.time() < deadline:
            for connection in list(connections):
                connection.finish()
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        for connection in list(connections):
            connection.transport.abort()
        await self._app.close()


def _end_in_time(server: WebServer) -> None:
    """A call into a paused database cannot be interrupted. Every answer given is already durable."""
    while not server.should_exit:
        time.sleep(0.2)
    time.sleep(LONGEST_STOP)
    _log.warning("stopped without waiting for the store; nothing acknowledged is lost")
    os._exit(0)


def run(app: Application, listener: socket.socket) -> None:
    """Returns after SIGTERM or Ctrl-C, once every request that had arrived is answered."""
    server = WebServer(app)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    threading.Thread(target=_end_in_time, args=[server], daemon=True).start()
    # The compiler's objects are many, and a full collection over them would stall every request.
    gc.freeze()
    # Requests that wait for a commit would each be searched several times.
    gc.set_threshold(20_000)
    server.run(listener)
