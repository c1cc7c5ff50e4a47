"""`tightrope serve`"""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tightrope.errors import needing_extra

StoreOption = Annotated[
    str, Option(metavar="PATH_OR_URL", envvar="TIGHTROPE_STORE", help="An SQLite file, or postgresql://...")
]
DEFAULT_STORE = "tightrope.db"


def serve(
    problem_files: Annotated[list[Path], Argument(metavar="PROBLEM.toml...", help="One for each policy.")],
    store: StoreOption = DEFAULT_STORE,
    host: Annotated[
        str, Option(metavar="H", help="Any but loopback needs a token, such as TIGHTROPE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8080,
    start: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Begin a new policy from this saved one.")
    ] = None,
    keep_days: Annotated[
        int, Option(metavar="N", min=1, max=100_000, help="How long the journal keeps its entries.")
    ] = 7,
) -> None:
    """Serve problem files over HTTP, with a durable journal."""
    with _ending_at_once():
        with needing_extra("serve"):
            from tightrope.service import logs
            from tightrope.service.http import server

        logs.log_to_stderr()
        token = os.environ.get("TIGHTROPE_TOKEN")
        with server.opened(
            problem_files,
            start or [],
            store=store,
            host=host,
            port=port,
            token=token,
            keep_days=keep_days,
            scoped_tokens=os.environ,
        ) as (app, listener):
            server.run(app, listener)


@contextmanager
def _ending_at_once() -> Iterator[None]:
    """Until the server takes the signals over. A start is one transaction, so it can end at any point.

    The default action would not do: a container's first process ignores a signal that has no handler.
    """
    with ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGINT):
            handlers.callback(signal.signal, number, signal.signal(number, lambda *_: os._exit(0)))
        yield
