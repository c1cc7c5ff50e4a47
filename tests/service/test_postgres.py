"""Connections that close, stall or lead to the wrong server."""

import signal
from contextlib import closing

import psycopg
import pytest

import tightrope as tr
from benchmarks.service.crashes import problem_in
from benchmarks.service.forked import ForkedServer
from benchmarks.service.processes import wait_until
from tests.service.cases import FOR_THE_RUN, ROW, sql
from tightrope.service.stores.opening import open_store

OURS = "FROM pg_stat_activity WHERE application_name = 'tightrope' AND datname = current_database()"


def test_keepalives_are_set_and_the_urls_own_values_win(postgres):
    with closing(open_store(postgres.new_database() + "?keepalives_idle=77")) as store:
        used = store._connection.info.get_parameters()
    assert (used["keepalives_idle"], used["keepalives_count"]) == ("77", "3")


def test_a_server_that_takes_no_writes_is_only_exported_from(postgres):
    open_store(url := postgres.new_database()).close()
    url += "?options=-cdefault_transaction_read_only%3Don"
    with pytest.raises(tr.InputError, match="session is read-only"):
        open_store(url)
    open_store(url, read_only=True).close()


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_closed_idle_connection_is_replaced_and_the_books_checked(serve, postgres, is_restored):
    service = serve(store := postgres.new_database(), router=FOR_THE_RUN)
    for _ in range(2):
        service.post("router/decisions", {"row": ROW})
    service.get("router")
    sql(store, f"SELECT pg_terminate_backend(pid, 10000) {OURS}")
    if is_restored:
        sql(
            store,
            "DELETE FROM tightrope_journal WHERE position = (SELECT max(position) FROM tightrope_journal)",
        )
    service.post("router/decisions", {"row": ROW})
    assert service.get("router")["rounds"] == 3 - is_restored


@pytest.mark.parametrize("is_starting", [False, True])
def test_sigterm_ends_a_process_that_the_database_keeps_waiting(tmp_path, postgres, is_starting):
    arguments = [problem_in(tmp_path), "--store", store := postgres.new_database()]
    with ForkedServer(arguments) as server, psycopg.connect(store) as blocker:
        server.start()
        with tr.Client(server.url, "router") as router:
            router.decide(ROW)
        blocker.execute("LOCK TABLE tightrope_policies")
        if is_starting:
            server.stop()
            sql(store, f"SELECT pg_terminate_backend(pid, 10000) {OURS}")
            server.launch()
            wait_until(lambda: sql(store, f"SELECT 1 {OURS} AND wait_event_type = 'Lock'"), 60)
        server.signal(signal.SIGTERM)
        wait_until(lambda: not server.is_running, 40)  # The statement itself would wait for 60 seconds.
        assert server.wait() == 0
