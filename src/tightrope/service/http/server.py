"""Start the service, and stop it cleanly."""

import gc
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from tightrope.errors import InputError
from tightrope.service.http.access import Access
from tightrope.service.http.app import application
from tightrope.service.http.deadlines import IDLE_SECONDS, TimedProtocol
from tightrope.service.http.metrics import Metrics
from tightrope.service.http.tokens import MASTER, Tokens
from tightrope.service.journal.declared import read_problems
from tightrope.service.journal.queue import LONGEST_WAIT, Queue
from tightrope.service.journal.replica import Replica
from tightrope.service.stores.opening import open_store

_log = logging.getLogger("tightrope.service")
_BACKLOG = 2048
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
) -> Iterator[tuple[ASGIApp, socket.socket]]:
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


def web_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        http=TimedProtocol,
        ws="none",
        backlog=_BACKLOG,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=int(LONGEST_WAIT) + 5,
    )
    return uvicorn.Server(config)


def _end_in_time(server: uvicorn.Server) -> None:
    """A call into a paused database cannot be interrupted. Every answer given is already durable."""
    while not server.should_exit:
        time.sleep(0.2)
    time.sleep(LONGEST_STOP)
    _log.warning("stopped without waiting for the store; nothing acknowledged is lost")
    os._exit(0)


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Returns after SIGTERM or Ctrl-C, once every request that had arrived is answered."""
    server = web_server(app)
    # Uvicorn hands the signal on once it has drained, which would otherwise end the process as a failure.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    threading.Thread(target=_end_in_time, args=[server], daemon=True).start()
    # The compiler's objects are many, and a full collection over them would stall every request.
    gc.freeze()
    # Requests that wait for a commit would each be searched several times.
    gc.set_threshold(20_000)
    server.run([listener])
