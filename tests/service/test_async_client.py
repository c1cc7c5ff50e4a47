import asyncio
import gc
import inspect
import os
import random
import shutil
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

import tightrope as tr
from benchmarks.service.processes import Process
from tests.jit.test_kernels import python
from tests.service.cases import FOR_THE_RUN, ROW, TEAMS
from tests.service.mocks import Echo, Lossy, serving
from tests.service.test_client import session
from tightrope.client.pool import MOST_CONNECTIONS

ROOMY = FOR_THE_RUN.replace("at_most = 100", "at_most = 100000")
either_loop = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


@pytest.fixture(autouse=True)
def no_socket_is_left_open():
    yield
    gc.collect(1)  # One that is would warn, and so fail the test.


class Awaiting:
    """An AsyncClient that looks like a Client. Each call has a new event loop."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            return asyncio.run(getattr(self._client, name)(*arguments, **keywords))

        return call() if name in ("accounts", "rounds", "pending") else call


async def until(is_so):
    async with asyncio.timeout(60):
        while not is_so():
            await asyncio.sleep(0.005)


def test_it_has_each_call_of_the_client():
    for name, theirs in vars(tr.Client).items():
        if not name.startswith("_") and name != "close":
            assert inspect.iscoroutinefunction(ours := getattr(tr.AsyncClient, name))
            assert isinstance(theirs, property) or inspect.signature(ours) == inspect.signature(theirs)
    assert inspect.signature(tr.AsyncClient) == inspect.signature(tr.Client)


def test_it_mirrors_a_dispatcher_through_one_event_loop_after_another(serve, tmp_path):
    client = Awaiting(tr.AsyncClient(serve(router=FOR_THE_RUN).url, "router"))
    library = tr.Dispatcher.from_problem(tr.Problem.from_file(tmp_path / "router.toml"))
    assert session(client) == session(library)
    client.settle(id := client.record(ROW, "large", 0.25).id, {"spend": 3})
    past = client.look_up(id)
    assert (past.action, past.probability, past.state, past.usage) == ("large", 0.25, "settled", {"spend": 3})
    assert client.record(ROW, "large", enforce=True).declined_by == "spend"
    with pytest.raises(tr.NotPendingError):
        client.cancel(id)
    with pytest.raises(tr.InputError, match="no column 'words'"):
        client.decide({"subject": "law"})
    with pytest.raises(tr.InputError, match="time"):
        client.rewind("soon", reason="a slip")


def test_it_reads_many_keys_page_by_page(serve):
    client = Awaiting(tr.AsyncClient(serve(router=TEAMS).url, "router"))
    teams = [f"a/{number}?&é" for number in range(1200)]
    for part in (teams[:600], teams[600:]):
        client.decide_many([{"team": team, "words": 1} for team in part])
    client.delete_key(f"team[{teams.pop()}]")
    assert set(client.accounts) == {f"team[{team}]" for team in teams}
    assert client.account(f"team[{teams[7]}]").held in (1, 5)


@either_loop
def test_spoilt_answers_are_asked_for_again_and_count_once(serve, run, monkeypatch):
    monkeypatch.setattr("tightrope.client.attempts._ATTEMPT_SECONDS", 0.3)
    service = serve(router=FOR_THE_RUN)
    with serving(Lossy, service=service, script=["drop", "cut", "502", "stall"]) as lossy:
        decision = run(tr.AsyncClient(lossy.url, "router").decide(ROW))
    assert len(lossy.seen) >= 5
    assert all(decision.id.encode() in each.content for each in lossy.seen)
    assert service.get("router")["rounds"] == 1


@either_loop
def test_many_tasks_get_their_own_answers_over_few_connections(echo, run):
    names = [str(number) for number in range(4 * MOST_CONNECTIONS)]

    async def main():
        async with tr.AsyncClient(echo.url, "router") as client:
            return await asyncio.gather(*(client.decide({"echo": name}) for name in names))

    assert [decision.action for decision in run(main())] == names
    assert 1 < len({each.port for each in echo.seen}) <= MOST_CONNECTIONS


def test_it_tries_the_next_replica(echo):
    with Process() as never_started:
        client = tr.AsyncClient(
            [f"http://127.0.0.1:{never_started.port}", f"{echo.url}/a b/"], "é/x", token="t"
        )
        assert asyncio.run(client.decide({"echo": "a"})).action == "a"
    assert echo.seen[0].path == "/a%20b/v1/policies/%C3%A9%2Fx/decisions"
    assert echo.seen[0].headers["Authorization"] == "Bearer t"


def test_event_loops_in_several_threads_share_one_client(echo):
    client, names = tr.AsyncClient(echo.url, "router"), [str(number) for number in range(20)]
    with ThreadPoolExecutor(4) as threads:
        decisions = threads.map(lambda name: asyncio.run(client.decide({"echo": name})), names)
    assert [decision.action for decision in decisions] == names


def test_a_frozen_service_neither_blocks_the_loop_nor_outlasts_the_timeout(echo):
    thawed = threading.Event()
    echo.before_answering = lambda: thawed.wait(60)

    async def main():
        client = tr.AsyncClient(echo.url, "router", timeout=0.3)
        waiting = (client.decide({}) for _ in range(MOST_CONNECTIONS + 5))
        errors = await asyncio.gather(*waiting, return_exceptions=True)
        assert all("no answer within 0.3 seconds" in str(error) for error in errors)
        assert {type(error) for error in errors} == {tr.ServiceError}

    try:
        asyncio.run(main())
    finally:
        thawed.set()


@pytest.mark.parametrize(
    ("call", "pending"),
    [
        (lambda client: client.decide(ROW), 0),
        (lambda client: client.decide_many([ROW] * 3), 0),
        (lambda client: client.record(ROW, "large", enforce=True), 0),
        (lambda client: client.record(ROW, "large"), 1),
    ],
    ids=["decide", "decide_many", "enforced record", "record"],
)
def test_a_decision_that_nobody_waits_for_is_taken_back(serve, call, pending):
    service = serve(router=FOR_THE_RUN)

    async def main(lossy):
        async with tr.AsyncClient(lossy.url, "router") as client:
            task = asyncio.create_task(call(client))
            await until(lambda: lossy.seen)
            assert service.get("router")["pending"] > 0
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    with serving(Lossy, service=service, script=["stall"]) as lossy:
        asyncio.run(main(lossy))
    status = service.get("router")
    assert (status["pending"], status["constraints"]["spend"]["held"]) == (pending, 5 * pending)


@either_loop
def test_tasks_cancelled_at_any_moment_leave_only_the_decisions_that_were_returned(serve, run):
    service, chance = serve(router=ROOMY), random.Random(0)

    async def main():
        async with tr.AsyncClient(service.url, "router") as client:
            tasks = [asyncio.create_task(client.decide(ROW)) for _ in range(300)]
            for task in chance.sample(tasks, 200):
                await asyncio.sleep(chance.choice([0, 0, 0.001]))
                task.cancel()
            await asyncio.wait(tasks)
        return [task.result().id for task in tasks if not task.cancelled()]

    returned = run(main())
    assert 100 <= len(set(returned)) == service.get("router")["pending"] < 300


@either_loop
def test_a_loop_that_ends_during_a_call_leaves_nothing_behind(serve, run, caplog):
    async def main(lossy):
        main.task = asyncio.create_task(tr.AsyncClient(lossy.url, "router").decide(ROW))
        await until(lambda: lossy.seen)

    with serving(Lossy, service=serve(), script=["stall"] * 2) as lossy:
        run(main(lossy))
    assert main.task.cancelled()
    del main.task
    gc.collect()
    assert not [record for record in caplog.records if record.name == "asyncio"]


def test_a_connection_that_was_closed_or_spoke_out_of_turn_is_not_used_again():
    async def main():
        names, ended = iter("abc"), []

        async def answer_once(reader, writer):
            await reader.readuntil(b"}")
            body = b'{"id": "1", "action": "%s", "probability": 1}' % next(names).encode()
            answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            writer.write(answer * 2 if b'"a"' in body else answer)
            await asyncio.sleep(0.01)
            writer.write(answer)
            await reader.read()
            writer.close()
            ended.append(writer)

        async with await asyncio.start_server(answer_once, "127.0.0.1", 0) as server:
            client = tr.AsyncClient(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "router")
            for number, name in enumerate("abc"):
                assert (await client.decide()).action == name
                await until(lambda: len(ended) > number)  # noqa: B023

    asyncio.run(main())


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl to make a certificate")
def test_it_speaks_tls_only_to_a_certificate_that_it_trusts(tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test -addext"
    subprocess.run([*command.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serving(Echo, tls) as echo:
        with pytest.raises(tr.ServiceError, match="no answer"):
            asyncio.run(tr.AsyncClient(echo.url, "router", timeout=0.3).decide({}))
        assert not echo.seen
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert asyncio.run(tr.AsyncClient(echo.url, "router").decide({"echo": "a"})).action == "a"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_forked_child_leaves_its_parents_connection_alone(echo):
    script = """
import asyncio, ctypes, gc, os, sys, tightrope as tr
client, loop = tr.AsyncClient(sys.argv[1], "router"), asyncio.new_event_loop()
loop.run_until_complete(client.decide({"echo": "parent"}))
async def child():
    async with client:
        print((await client.decide({"echo": "child"})).action, flush=True)
for fork in (os.fork, ctypes.PyDLL(None).fork):
    if fork() == 0:
        asyncio.run(child())
        gc.collect()
        sys.exit()
    os.wait()
print(loop.run_until_complete(client.decide({"echo": "parent"})).action, "numba" in sys.modules)
"""
    assert python("-c", script, echo.url).stdout.split() == ["child", "child", "parent", "False"]
    before, *children, after = (each.port for each in echo.seen)
    assert before == after
    assert before not in children
    assert len({each.key for each in echo.seen}) == 4
