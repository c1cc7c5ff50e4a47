"""A server that starts in a moment, so that it can be killed often.

It is forked from a process that has the kernels, but has never seen a store.
"""

import os
import sys
from multiprocessing import get_context

from benchmarks.service.processes import Server
from tightrope.cli import app as cli
from tightrope.service.journal import follower
from tightrope.service.stores import store

_FORKS = get_context("forkserver")


def _serve(arguments: list[str], log: str) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    os.environ.pop("TIGHTROPE_TOKEN", None)
    follower.SNAPSHOT_WORK = 0.02  # So that kills land in snapshots too.
    store.CHUNK_BYTES = 4096  # And between their chunks.
    sys.argv = ["tightrope", "serve", *arguments]
    cli.main()


class _Fork(_FORKS.Process):
    """With the methods of a Popen."""

    def poll(self) -> int | None:
        return self.exitcode

    def wait(self) -> int | None:
        self.join()
        return self.exitcode

    def send_signal(self, number: int) -> None:
        if self.exitcode is None:
            os.kill(self.pid, number)


class ForkedServer(Server):
    def _spawn(self) -> _Fork:
        _FORKS.set_forkserver_preload([__name__, "benchmarks.service.warm"])
        (fork := _Fork(target=_serve, args=(self._arguments, self._log.name))).start()
        return fork
