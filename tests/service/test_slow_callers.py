"""A caller that stalls, or sends too many headers, loses its connection. One that waits for the service does not."""

import asyncio
import http.client
import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from benchmarks.service.processes import wait_until
from tests.service.cases import ROW, in_thread
from tightrope.service.http import connection
from tightrope.service.messages import LARGEST_HEADERS

SECOND = 0.02
BODY = json.dumps({"row": ROW}).encode()
HEAD = (
    b"POST /v1/policies/router/decisions HTTP/1.1\r\nHost: localhost\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
)
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(autouse=True)
def short_seconds(monkeypatch):
    monkeypatch.setattr(connection, "_SECOND", SECOND)


def until_closed(port, first, again=b""):
    """All that the service sends to a caller that sends `first`, and then trickles `again`."""
    received = b""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as caller:
        caller.sendall(first)
        for _ in range(1500):
            try:
                if not select.select([caller], [], [], 2 * SECOND)[0]:
                    caller.sendall(again)
                elif part := caller.recv(2**16):
                    received += part
                else:
                    return received
            except ConnectionError:
                return received
    raise AssertionError("the connection was never closed")


def test_each_way_of_stalling_ends_the_connection_and_changes_nothing(serve):
    service = serve()
    chunked = HEAD.replace(b"Content-Length: %d", b"Transfer-Encoding: chunked")
    refused = HEAD.replace(b"application/json", b"text/plain")
    stalls = [
        (b"", b"", [], b""),
        (b"", b"\r\n", [], b""),
        (b"POST /v1", b"", [408], b"headers did not arrive within 10 seconds"),
        (b"POST / HTTP/1.1\r\n", b"A: b\r\n", [408], b"headers"),
        (HEAD % 100_000 + BODY, b" ", [408], b"body did not arrive within 30 seconds"),
        (chunked, b"1\r\n \r\n", [408], b"body"),
        (HEALTH + b"GET /", b"a", [200, 408], b"headers"),
        (HEALTH, b"\r\n", [200], b""),
        (refused % 100_000, b" ", [415], b""),
    ]
    with ThreadPoolExecutor(len(stalls)) as callers:
        endings = list(callers.map(lambda stall: until_closed(service.port, *stall[:2]), stalls))
    for (first, _, statuses, reason), received in zip(stalls, endings, strict=True):
        assert statuses_in(received) == statuses, first
        assert reason in received
    assert service.get("router")["rounds"] == 0


def answering(body, seconds=0.0):
    def answer(exchange):
        asyncio.get_running_loop().call_later(seconds * SECOND, exchange.reply, (200, b"", body))

    return SimpleNamespace(admit=lambda exchange: answer, close=lambda: asyncio.sleep(0))


def test_a_slow_answer_and_an_idle_connection_are_not_the_callers_fault(monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 10**6)
    with (
        in_thread(answering(b"late", seconds=35)) as port,
        closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as caller,
    ):
        for pause in (35, 0):
            caller.request("GET", "/")
            assert caller.getresponse().read() == b"late"
            assert select.select([caller.sock], [], [], pause * SECOND)[0] == []


@pytest.mark.parametrize("request_", [HEALTH, HEALTH.replace(b"1.1", b"1.0")], ids=["kept alive", "closing"])
def test_an_answer_that_is_never_read_is_dropped(monkeypatch, request_):
    lost, connection_lost = [], connection.Connection.connection_lost
    monkeypatch.setattr(connection, "IDLE_SECONDS", 10**6)
    monkeypatch.setattr(
        connection.Connection, "connection_lost", lambda *given: lost.append(connection_lost(*given))
    )
    with in_thread(answering(bytes(2**25))) as port, socket.create_connection(("127.0.0.1", port)) as caller:
        caller.sendall(request_)
        wait_until(lambda: lost, 60)
        assert 0 < sum(map(len, iter(lambda: caller.recv(2**20), b""))) < 2**25


def padded(size):
    """A decision whose URL and headers have so many bytes, without separators."""
    line, *headers = (head := HEAD % len(BODY)).split(b"\r\n")
    stated = len(line.split()[1]) + sum(len(each.replace(b": ", b"")) for each in headers)
    return head[:-2] + b"A: " + b"a" * (size - stated - 1) + b"\r\n\r\n" + BODY


def statuses_in(received):
    return [int(each[:3]) for each in received.split(b"HTTP/1.1 ")[1:]]


def test_headers_past_their_limit_are_refused_in_turn_and_change_nothing(serve):
    service = serve()
    large_body = HEAD % (4 * LARGEST_HEADERS) + BODY.ljust(4 * LARGEST_HEADERS)
    for sent, statuses in [
        (padded(LARGEST_HEADERS), [201]),
        (large_body + padded(1000) + padded(LARGEST_HEADERS), [201, 201, 201]),
        (padded(LARGEST_HEADERS + 1), [431]),
        (HEALTH + padded(LARGEST_HEADERS + 1) + HEALTH, [200, 431]),
        (HEALTH.replace(b"healthz", b"a" * LARGEST_HEADERS), [431]),
        (HEALTH[:-2] + b"Name: some value\r\n" * (LARGEST_HEADERS // 12) + b"\r\n", [431]),
    ]:
        received = until_closed(service.port, sent)
        assert statuses_in(received) == statuses
        assert (b"at most 64 KB" in received) == (431 in statuses)
    assert service.get("router")["rounds"] == 4


@pytest.mark.parametrize(
    "start",
    [
        b"GET /",
        HEALTH[:-2] + b"A: ",
        HEAD.replace(b"Content-Length: %d", b"Transfer-Encoding: chunked") + b"0\r\nA: ",
    ],
    ids=["URL", "header", "trailer"],
)
def test_headers_without_end_are_not_kept_until_their_time_is_up(serve, monkeypatch, start):
    monkeypatch.setattr(connection, "_SECOND", 600)
    assert statuses_in(until_closed(serve().port, start, b"a" * (LARGEST_HEADERS // 4))) == [431]
