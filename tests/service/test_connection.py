"""HTTP/1.1 as callers really send it. Python's own client reads the answers."""

import asyncio
import http.client
import json
import random
import socket
from contextlib import ExitStack, contextmanager
from email.utils import parsedate_to_datetime
from types import SimpleNamespace

import pytest

from benchmarks.service.processes import wait_until
from tests.service.cases import ROW, in_thread
from tightrope.service.messages import LARGEST_BODY

PATH = b"/v1/policies/router/decisions"
BODY = json.dumps({"row": ROW}).encode()
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def post(body=BODY, headers=b"", path=PATH, is_chunked=False, trailers=b""):
    head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n%s" % (path, headers)
    if not is_chunked:
        return head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:1], body[1:]))
    return head + b"Transfer-Encoding: chunked\r\n\r\n%s0\r\n%s\r\n" % (chunks, trailers)


class Caller:
    def __init__(self, connection):
        self.send, self.socket, self._file = connection.sendall, connection, connection.makefile("rb")
        self.readline = self._file.readline

    def answer(self, verb="GET"):
        # A response would close the file, and with it lose the answers that follow.
        kept_open = SimpleNamespace(readline=self.readline, read=self._file.read, close=int, flush=int)
        response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: kept_open), method=verb)
        response.begin()
        return SimpleNamespace(status=response.status, headers=response.headers, body=response.read())

    def is_closed(self):
        return self._file.read() == b""


@contextmanager
def calling(port):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        caller = Caller(connection)
        with caller._file:
            yield caller


@pytest.mark.parametrize("longest_piece", [7, 300, 10**6])
def test_requests_sent_without_waiting_are_answered_in_order_however_they_are_cut(serve, longest_piece):
    service, chance = serve(), random.Random(longest_piece)
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
    kinds = [
        (post(), 201),
        (post(is_chunked=True), 201),
        (post(headers=offer), 201),
        (post(headers=offer, is_chunked=True), 201),
        (post(path=b"http://localhost" + PATH.replace(b"router", b"r%6Futer") + b"?unread"), 201),
        (post(is_chunked=True, trailers=b"Idempotency-Key: too late\r\n"), 201),
        (post(b"not JSON"), 422),
        (post(HEALTH, path=b"/nowhere"), 404),
        (post(HEALTH, path=b"/healthz"), 405),
        (HEALTH, 200),
    ]
    sent = chance.sample(kinds * 4, 4 * len(kinds))
    stream = b"".join(request for request, _ in sent)
    with calling(service.port) as caller:
        while stream:
            caller.send(stream[: (size := chance.randint(1, longest_piece))])
            stream = stream[size:]
        answers = [caller.answer() for _ in sent]
    assert [each.status for each in answers] == [status for _, status in sent]
    ids = [json.loads(each.body)["id"] for each in answers if each.status == 201]
    assert ids == sorted(set(ids), key=lambda id: int(id.partition("-")[2]))
    assert [service.get(f"router/decisions/{id}")["row"] for id in ids] == [ROW] * 24


def test_thousands_of_refusals_in_one_read_are_all_answered(serve):
    with calling(serve().port) as caller:
        caller.send(b"GET /a HTTP/1.1\r\n\r\n" * 2000 + HEALTH)
        assert [caller.answer().status for _ in range(2001)] == [403] * 2000 + [200]


def test_head_has_the_headers_of_get_and_no_body(serve):
    with calling(serve().port) as caller:
        caller.send(HEALTH.replace(b"GET", b"HEAD") + HEALTH)
        head, get = caller.answer("HEAD"), caller.answer()
    assert (head.status, head.headers["Content-Length"], get.body) == (200, "15", b'{"status":"ok"}')
    assert parsedate_to_datetime(get.headers["Date"]).tzname() == "UTC"


def test_a_caller_that_asks_before_sending_its_body_is_told_to_go_on_or_refused(serve):
    service, asking = serve(), post(headers=b"Expect: 100-continue\r\n").removesuffix(BODY)
    with calling(service.port) as caller:
        caller.send(asking)
        assert caller.readline() + caller.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        caller.send(BODY)
        assert caller.answer().status == 201
        caller.send(asking.replace(b": %d" % len(BODY), b": %d" % (LARGEST_BODY + 1)))
        assert (caller.readline()[:12], b"connection: close" in caller._file.read()) == (
            b"HTTP/1.1 413",
            True,
        )


@pytest.mark.parametrize(
    ("last", "status"),
    [
        (HEALTH.replace(b"1.1", b"1.0"), 200),
        (HEALTH[:-2] + b"Connection: close\r\n\r\n", 200),
        (b"not HTTP\r\n\r\n", 400),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400),
        (post(headers=b"Content-Length: 1\r\n"), 400),
        (post(headers=b"Content-Length: 1\r\n", is_chunked=True), 400),
        (post(is_chunked=True).replace(b"\r\n0\r\n", b"\r\nz\r\n"), 400),
    ],
    ids=["1.0", "close", "nonsense", "tunnel", "two lengths", "length and chunks", "bad chunk"],
)
def test_what_ends_a_connection_is_answered_in_turn_and_nothing_after_it_runs(serve, last, status):
    service = serve()
    with calling(service.port) as caller:
        caller.send(post() + last + post())
        first, second = caller.answer(), caller.answer()
        assert (first.status, second.status, second.headers["Connection"]) == (201, status, "close")
        assert caller.is_closed()
    assert service.get("router")["rounds"] == 1


def test_a_caller_that_hangs_up_disturbs_no_other(serve, caplog):
    service = serve()
    for sent in (post()[:-1], post()[:20], post() * 3, HEALTH * 3):
        with calling(service.port) as caller:
            caller.send(sent)
    assert service.post("router/decisions", {"row": ROW})["action"] is not None
    service.close()
    assert [line.getMessage() for line in caplog.records if line.levelname == "ERROR"] == []


def test_no_further_request_runs_while_the_answers_are_not_read():
    handled = []

    def answer(exchange):
        handled.append(exchange.path)
        exchange.reply((200, b"", bytes(2**25 if exchange.path == b"/healthz" else 0)))

    app = SimpleNamespace(admit=lambda exchange: answer, close=lambda: asyncio.sleep(0))
    with in_thread(app) as port, calling(port) as caller, calling(port) as other:
        caller.send(HEALTH * 3)
        wait_until(lambda: handled, 60)
        other.send(HEALTH.replace(b"healthz", b"other"))
        assert (other.answer().status, handled) == (200, [b"/healthz", b"/other"])
        assert [len(caller.answer().body) for _ in range(3)] == [2**25] * 3


def answering_later(handled):
    """Refuses what is not for /healthz by its headers, and answers the rest after the loop has read again."""

    def answer(exchange):
        handled.append(exchange.path)
        asyncio.get_running_loop().call_later(0.02, exchange.reply, (200, b"", b"late"))

    return SimpleNamespace(
        admit=lambda exchange: answer if exchange.path == b"/healthz" else (401, b"", b""),
        close=lambda: asyncio.sleep(0),
    )


def test_a_caller_that_closes_its_sending_side_gets_the_answers_to_its_whole_requests():
    whole = post(path=b"/healthz")
    with in_thread(answering_later([])) as port:
        for sent, count in (whole, 1), (whole * 3, 3), (whole + whole[:9], 1), (whole + whole[:-1], 1):
            with calling(port) as caller:
                caller.send(sent)
                caller.socket.shutdown(socket.SHUT_WR)
                assert [caller.answer().body for _ in range(count)] == [b"late"] * count
                assert caller.is_closed()


def test_the_last_answer_reaches_a_caller_that_sends_everything_before_it_reads():
    large, closing, handled = bytes(LARGEST_BODY + 1), b"Connection: close\r\n", []
    with in_thread(answering_later(handled)) as port:
        for sent, status in [
            (post(large, closing), 401),
            (post(large, closing, b"/healthz"), 413),
            (post(large, path=b"/healthz").replace(b"1.1", b"1.0"), 413),
            (post(large, b"Expect: 100-continue\r\n"), 401),
            (post(large, b"A: %s\r\n" % (b"a" * 2**16)), 431),
            (post(large, b"not a header\r\n"), 400),
            (post(BODY, closing, b"/healthz") + post(large, path=b"/healthz"), 200),
        ]:
            with calling(port) as caller:
                caller.send(sent)
                assert (caller.answer().status, caller.is_closed()) == (status, True)
    assert handled == [b"/healthz"]


def test_a_stop_answers_every_request_that_has_arrived():
    handled = []
    with ExitStack() as later:
        with in_thread(answering_later(handled)) as port:
            (caller := later.enter_context(calling(port))).send(HEALTH * 12)
            wait_until(lambda: handled, 60)
        assert [caller.answer().body for _ in range(12)] == [b"late"] * 12
        assert caller.is_closed()
