import inspect
import logging
import math
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from benchmarks.service.processes import Process
from tests.jit.test_kernels import python
from tests.service.cases import FOR_THE_RUN, PLANNER, ROW, jobs
from tightrope.client import attempts, blocking


def session(router):
    """The same calls suit a Client and a Dispatcher."""
    first = router.decide({"subject": "law", "words": np.int64(3)}, explain=True)
    batch = router.decide_many(pl.DataFrame(jobs(4)))
    router.learn(first.id, np.float32(0.5), usage={"spend": Decimal("0.25")}, final=False)
    router.learn(first.id, 1)
    router.learn_many([each.id for each in batch[:2]], np.array([1, 0]), usage={"spend": [0.5, None]})
    router.cancel(batch[2].id)
    router.correct("spend", 2, reason="a late bill", time=datetime.now(UTC))
    router.set_limit("spend", 0)
    decisions = [first, *batch, router.decide({"subject": None, "words": float("nan")})]
    return (
        [each.to_dict() | {"id": None} for each in decisions],
        router.rounds,
        router.pending,
        router.accounts,
    )


def test_it_mirrors_a_dispatcher(serve, tmp_path):
    with tr.Client(serve(router=FOR_THE_RUN).url, "router") as client:
        assert session(client) == session(
            tr.Dispatcher.from_problem(tr.Problem.from_file(tmp_path / "router.toml"))
        )
    for name in ("learn", "learn_many", "cancel", "correct", "set_limit"):
        ours, theirs = (
            inspect.signature(getattr(kind, name)).parameters for kind in (tr.Client, tr.Dispatcher)
        )
        assert list(ours) == list(theirs)


def test_numpy_rows(serve):
    with tr.Client(
        serve(router='kind = "dispatch"\nactions = ["only"]\ncontext = 2').url, "router"
    ) as client:
        assert client.decide(np.ones(2)).action == "only"
        assert len(client.decide_many(np.ones((3, 2)))) == 3
        with pytest.raises(tr.InputError, match=r"rows has 1,001 entries.*at most 1,000"):
            client.decide_many(np.ones((1001, 2)))
        with pytest.raises(tr.InputError, match="list of 2 numbers"):
            client.decide([1, 2, 3])


def test_it_raises_a_dispatchers_errors(serve, monkeypatch):
    service = serve(token="the-right-token-for-this", router=FOR_THE_RUN, planner=PLANNER)
    monkeypatch.setenv("TIGHTROPE_TOKEN", "the-right-token-for-this")
    with tr.Client(service.url, "router") as client:
        client.cancel(id := client.decide(ROW).id)
        for error, reason, call in [
            (tr.NotPendingError, "is not pending", lambda: client.learn(id, 1)),
            (tr.NotPendingError, "not a decision id", lambda: client.cancel("../limits")),
            (tr.InputError, "no column 'words'", lambda: client.decide({"subject": "law"})),
            (tr.InputError, "reward", lambda: client.learn(id, float("nan"))),
            (tr.InputError, "cannot be sent as JSON", lambda: client.decide({"subject": object()})),
        ]:
            with pytest.raises(error, match=reason):
                call()
    for error, reason, name, token in [
        (tr.InputError, "no policy 'rooter'", "rooter", None),
        (tr.ServiceError, "token", "router", "wrong"),
    ]:
        with tr.Client(service.url, name, token=token) as client, pytest.raises(error, match=reason):
            client.decide()
    with pytest.raises(tr.InputError, match="url must be"):
        tr.Client("127.0.0.1", "router")


def test_a_lost_answer_is_asked_for_again_and_counts_once(serve, monkeypatch):
    send, lost = tr.Client._send, []

    def losing_the_first_answer(*arguments):
        answer = send(*arguments)
        if not lost:
            lost.append(answer[1])
            raise ConnectionResetError
        return answer

    monkeypatch.setattr(tr.Client, "_send", losing_the_first_answer)
    with tr.Client(serve().url, "router") as client:
        assert client.decide(ROW).id.encode() in lost[0]
        assert client.rounds == 1


def test_it_tries_the_next_replica_and_gives_up_in_time(serve):
    with Process() as never_started:
        dead = f"http://127.0.0.1:{never_started.port}"
        with tr.Client([dead, serve().url], "router") as client:
            assert client.decide(ROW).action in ("small", "large")
        with pytest.raises(tr.ServiceError, match=r"no answer within 0\.1 seconds"):
            tr.Client(dead, "router", timeout=0.1).decide(ROW)


def test_columns_that_are_not_read_may_hold_anything(serve, tmp_path):
    loop = []
    loop.append(loop)
    junk = [object(), {"a": {}}, ["a"], [[1], [2, 3]], np.eye(2), {1}, b"\xff", "\ud800", 1j, 10**5000, 2**70]
    junk += [math.inf, [math.inf], [True], Decimal("sNaN"), date.today(), pl.DataFrame({"a": [1]}), loop]
    row = MappingProxyType(ROW | {f"junk{k}": each for k, each in enumerate(junk)} | {(1, 2): 3, None: 4})
    with tr.Client(serve(router=FOR_THE_RUN).url, "router") as client:
        library = tr.Dispatcher.from_problem(tr.Problem.from_file(tmp_path / "router.toml"))
        assert client.decide(row, explain=True).explanation == library.decide(row, explain=True).explanation
        assert len(client.decide_many([row, ROW])) == 2


@pytest.mark.parametrize("infinity", [math.inf, np.float32("-inf"), Decimal("Infinity")])
def test_infinity_is_refused(serve, infinity):
    arrays = 'kind = "dispatch"\nactions = ["only"]\ncontext = 2'
    service = serve(router=FOR_THE_RUN, arrays=arrays)
    with tr.Client(service.url, "router") as client, tr.Client(service.url, "arrays") as by_array:
        for what, call in [
            ("column 'words'", lambda: client.decide(ROW | {"words": infinity})),
            (
                "row 1 of the batch: column 'words'",
                lambda: client.decide_many([ROW, ROW | {"words": infinity}]),
            ),
            (r"context\[1\]", lambda: by_array.decide([1, infinity])),
            ("amount", lambda: client.correct("spend", infinity, reason="a slip")),
            ("allowance", lambda: client.set_limit("spend", infinity)),
            ("allowance.small", lambda: client.set_limit("spend", {"small": infinity})),
        ]:
            with pytest.raises(tr.InputError, match=f"^{what} must be a finite number"):
                call()
        with pytest.raises(tr.InputError, match="time"):
            client.correct("spend", 1, reason="a slip", time=infinity)
        assert client.rounds == by_array.rounds == 0


@pytest.fixture
def pauses(monkeypatch):
    """The client's sleeps, on a clock that only they move."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept), time=lambda: 1_772_442_000.0)
    monkeypatch.setattr(attempts, "time", clock)
    monkeypatch.setattr(blocking, "clock", clock)
    return slept


@pytest.mark.parametrize(
    ("header", "wait"),
    [("7", 7), ("Mon, 02 Mar 2026 09:00:05 GMT", 5), ("86400", 30), ("-1", 0), ("nan", 0), ("soon", 0)],
)
def test_it_waits_as_long_as_it_is_asked_to(echo, pauses, header, wait):
    echo.script = [(503, {"Retry-After": header})]
    with tr.Client(echo.url, "router", timeout=60) as client:
        assert client.decide({"echo": "a"}).action == "a"
    assert pauses == [pytest.approx(wait, abs=0.01)]
    assert echo.seen[0].key == echo.seen[1].key


def test_a_wait_holds_for_one_replica_and_never_outlasts_the_timeout(echo, pauses):
    echo.script = [(429, {"Retry-After": "20"})] * 2
    replicas = [f"{echo.url}/one", f"{echo.url}/other/"]
    with tr.Client(replicas, "router", timeout=10) as client, pytest.raises(tr.ServiceError, match="429"):
        client.decide({})
    assert [each.path for each in echo.seen] == [
        f"/{name}/v1/policies/router/decisions" for name in ("one", "other")
    ]
    assert sum(pauses) < 0.01


def test_it_takes_no_proxy_and_follows_no_redirect(echo, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, echo.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    echo.script = [(307, {"Location": f"{echo.url}/elsewhere"})]
    with tr.Client(echo.url, "router") as client, pytest.raises(tr.ServiceError, match="307"):
        client.decide({})
    assert [each.path for each in echo.seen] == ["/v1/policies/router/decisions"]  # A proxy gets whole URLs.


def test_a_password_is_sent_but_never_shown(echo, caplog, monkeypatch):
    monkeypatch.delenv("TIGHTROPE_TOKEN", raising=False)
    caplog.set_level(logging.DEBUG)
    password, shown, echo.script = "sesame", [], [(401, {})]
    with Process() as never_started:
        for rest in (
            f"@127.0.0.1:{echo.server_port}",
            f"@127.0.0.1:{never_started.port}",
            "/@127.0.0.1",
            "@",
        ):
            try:
                with tr.Client(
                    f"http://me:{password}{rest}",
                    "router",
                    timeout=0.1 if str(never_started.port) in rest else 30,
                ) as client:
                    shown.append(repr(client))
                    client.decide({})
            except (tr.InputError, tr.ServiceError):
                shown.append(traceback.format_exc())
    assert sum("Traceback" in each for each in shown) == 4
    assert password not in caplog.text + "".join(shown)
    assert echo.seen[0].headers["Authorization"] == "Basic bWU6c2VzYW1l"


@pytest.mark.parametrize(
    ("time", "sent"),
    [
        (1_772_442_000, 1_772_442_000),
        (datetime(2026, 3, 2, 9), "2026-03-02T09:00:00"),
        (np.datetime64("2026-03-02T09:00", "ns"), "2026-03-02T09:00:00.000000"),
    ],
)
def test_rewind_leaves_the_time_zone_to_the_service(echo, time, sent):
    with tr.Client(echo.url, "router") as client:
        client.rewind(time, reason="a wrong clock")
    assert echo.seen[0].path == "/v1/policies/router/rewind"
    assert echo.seen[0].body == {"time": sent, "reason": "a wrong clock"}


def test_threads_get_their_own_answers(echo):
    names = [str(number) for number in range(100)]
    with tr.Client(echo.url, "router") as client, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: client.decide({"echo": name}).action, names)) == names
    assert len({each.port for each in echo.seen}) <= 4


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it needs POSIX signals")
def test_a_forked_child_leaves_its_parents_connection_alone(echo):
    script = """
import ctypes, os, sys, tightrope as tr
client = tr.Client(sys.argv[1], "router")
client.decide({"echo": "parent"})
for fork in (os.fork, ctypes.PyDLL(None).fork) * 2:
    if fork() == 0:
        client.close()
        print(client.decide({"echo": "child"}).action, flush=True)
        client.close()
        os._exit(0)
    os.wait()
print(client.decide({"echo": "parent"}).action, "numba" in sys.modules)
"""
    assert python("-c", script, echo.url).stdout.split() == ["child"] * 4 + ["parent", "False"]
    before, *children, after = (each.port for each in echo.seen)
    assert before == after
    assert before not in children
    assert len({each.key for each in echo.seen}) == 6


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it needs POSIX signals")
def test_an_interrupted_call_leaves_no_stale_answer(echo):
    interrupted = threading.Event()

    def keep_signalling():
        while not interrupted.wait(0.01):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    def interrupt(*_):
        if not interrupted.is_set():
            interrupted.set()
            raise TimeoutError

    echo.before_answering, previous = keep_signalling, signal.signal(signal.SIGUSR1, interrupt)
    try:
        with tr.Client(echo.url, "router") as client:
            echo.script = [(200, {"Connection": "close"})] * 2
            with pytest.raises(TimeoutError):
                client.decide({"echo": "interrupted"})
            assert [client.decide({"echo": name}).action for name in "abc"] == ["a", "b", "c"]
    finally:
        signal.signal(signal.SIGUSR1, previous)
