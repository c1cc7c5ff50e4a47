"""Servers and a PostgreSQL cluster to try things on. Each listens on loopback, and is thrown away."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import psycopg

from tightrope.service.http import tokens


def wait_until(is_so: Callable[[], object], seconds: float = 600.0) -> None:
    """The default leaves time to compile the kernels."""
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds:g} seconds")
        time.sleep(0.02)


class Process:
    """A program that keeps its port from one start to the next."""

    _CRASH = signal.SIGKILL

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        # Linux lets the program share the port, so no other can take it while callers retry.
        if sys.platform != "linux":
            self._reservation.close()

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def accepts_connections(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def signal(self, number: int) -> None:
        if self._process is not None:
            self._process.send_signal(number)

    def wait(self) -> int | None:
        return None if self._process is None else self._process.wait()

    def stop(self) -> None:
        """Without warning."""
        self.signal(self._CRASH)
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        self._reservation.close()


class Server(Process):
    """`tightrope serve`, or another `program` that takes --port and logs "serving"."""

    def __init__(
        self, arguments: Sequence[object], program: Sequence[str] = ("-m", "tightrope", "serve")
    ) -> None:
        super().__init__()
        self._program, self._arguments = program, [*map(str, arguments), "--port", str(self.port)]
        self._log = tempfile.NamedTemporaryFile("a+b")  # noqa: SIM115
        self._logged_before = 0
        self.url = f"http://127.0.0.1:{self.port}"

    def _text(self, start: int = 0) -> str:
        return os.pread(self._log.fileno(), 2**24, start).decode()

    @property
    def log(self) -> list[dict[str, object]]:
        return [json.loads(line) for line in self._text().splitlines()]

    def _spawn(self) -> Any:
        environment = {name: value for name, value in os.environ.items() if name not in tokens.VARIABLES}
        return subprocess.Popen(
            [sys.executable, *self._program, *self._arguments], stderr=self._log, env=environment
        )

    def launch(self) -> None:
        self._logged_before = os.fstat(self._log.fileno()).st_size
        self._process = self._spawn()

    def start(self) -> None:
        self.launch()
        wait_until(lambda: '"serving"' in self._text(self._logged_before) or not self.is_running)
        if not self.is_running:
            raise RuntimeError(f"the server did not start: {self._text(self._logged_before)}")

    def __exit__(self, *error: object) -> None:
        super().__exit__()
        self._log.close()


def postgres_programs() -> Path | None:
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return None if found is None else Path(found).resolve().parent


class Postgres(Process):
    _CRASH = signal.SIGQUIT
    """All its processes end at once, and the next start recovers from its log."""

    def __init__(self, programs: Path, folder: Path) -> None:
        super().__init__()
        self._programs, self._data, self._databases = programs, folder / "data", 0
        self.password = secrets.token_hex(8)
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        (folder / "password").write_text(self.password)
        if self._user:
            for path in (folder, folder / "password"):
                shutil.chown(path, self._user)
        options = [
            "--no-sync",
            "--locale=C",
            "--encoding=UTF8",
            "--auth=scram-sha-256",
            "--username=tightrope",
        ]
        command = [programs / "initdb", *options, f"--pwfile={folder / 'password'}", self._data]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, user=self._user, cwd=folder)

    def _url(self, database: str) -> str:
        return f"postgresql://tightrope:{self.password}@127.0.0.1:{self.port}/{database}"

    def start(self) -> None:
        address = ["-h", "127.0.0.1", "-p", str(self.port)]
        command = [self._programs / "postgres", "-D", self._data, "-k", "", *address]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, user=self._user, cwd=self._data)
        probe = [self._programs / "pg_isready", "-q", *address]
        wait_until(lambda: subprocess.run(probe).returncode == 0, 120)

    def new_database(self) -> str:
        self._databases += 1
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE store_{self._databases}")
        return self._url(f"store_{self._databases}")


@contextmanager
def postgres_cluster(programs: Path) -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory() as folder, Postgres(programs, Path(folder)) as cluster:
        cluster.start()
        yield cluster
