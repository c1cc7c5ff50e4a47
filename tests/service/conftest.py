from contextlib import ExitStack, closing

import pytest

from benchmarks.service.processes import postgres_cluster, postgres_programs
from tests.service.cases import ROUTER, Local, Remote, in_thread, sql
from tests.service.mocks import Echo, serving
from tightrope.service.http import server, tokens


@pytest.fixture(autouse=True)
def own_settings(monkeypatch):
    for name in (*tokens.VARIABLES, "TIGHTROPE_STORE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def postgres():
    if (programs := postgres_programs()) is None:
        pytest.skip("PostgreSQL's programs are not installed, so replicas are not tested")
    with postgres_cluster(programs) as cluster:
        # The tests crash processes, never the machine, so what is written need not reach the disk.
        store = cluster.new_database()
        sql(store, "ALTER SYSTEM SET fsync = off")
        sql(store, "SELECT pg_reload_conf()")
        yield cluster


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def files(tmp_path):
    """Write problem files, by their policies' names."""

    def call(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.toml").write_text(text)
        return [tmp_path / f"{name}.toml" for name in texts]

    return call


@pytest.fixture
def serve(files, tmp_path):
    """Run the service in a thread, over real connections, until the test ends or it is closed."""
    with ExitStack() as services:

        def call(store=str(tmp_path / "store.db"), token=None, starts=(), scoped_tokens=None, **texts):
            own = services.enter_context(ExitStack())
            options = {"store": store, "host": "127.0.0.1", "port": 0, "token": token, "keep_days": 7}
            options["scoped_tokens"] = scoped_tokens
            opened = own.enter_context(server.opened(files(**texts or {"router": ROUTER}), starts, **options))
            port = own.enter_context(in_thread(*opened))
            return Remote(port, token, own.close)

        yield call


@pytest.fixture
def echo():
    with serving(Echo) as server:
        yield server


@pytest.fixture
def replicas(serve, store):
    """One server on SQLite, or two on PostgreSQL."""
    return lambda **texts: [serve(store, **texts) for _ in range(1 + store.startswith("postgres"))]


@pytest.fixture
def local(files, tmp_path):
    """A replica without HTTP, on a clock that the test moves."""
    with ExitStack() as opened:

        def call(now=Local.MONDAY, keep_days=7, store=tmp_path / "store.db", **texts):
            paths = files(**texts or {"router": ROUTER})
            return opened.enter_context(closing(Local(paths, store, now, keep_days)))

        yield call
