"""Who may call, and how much they may send."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tightrope as tr
from benchmarks.service.processes import wait_until
from tests.service.cases import ROW, Remote, logged
from tightrope.service.http.access import Access
from tightrope.service.http.routes import OPERATIONS
from tightrope.service.http.tokens import Tokens
from tightrope.service.journal import queue
from tightrope.service.journal.dispatching import ServedDispatcher
from tightrope.service.messages import LARGEST_BATCH, LARGEST_BODY
from tightrope.service.stores.sqlite import SqliteStore

TOKEN = "a-token-that-is-long-enough"
JOB = {"row": ROW}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "router.test", "localhost.test"])
def test_an_address_beyond_loopback_needs_a_token(host):
    for token in (None, ""):
        with pytest.raises(tr.InputError, match="set TIGHTROPE_TOKEN"):
            Access(host, Tokens({"TIGHTROPE_TOKEN": token, "TIGHTROPE_READ_TOKEN": token}))
    for variable in ("TIGHTROPE_TOKEN", "TIGHTROPE_READ_TOKEN"):
        assert Access(host, Tokens({variable: TOKEN})).has_token


def test_all_that_shows_or_changes_a_policy_needs_the_token(serve, caplog):
    caplog.set_level("DEBUG")
    service = serve(token=TOKEN)
    stranger = Remote(service.port)
    routes = [(each.verb, "router" + each.path.replace("{id}", "1")) for each in OPERATIONS]
    for verb, path in [*routes, ("GET", "/metrics"), ("GET", "/v1/policies"), ("GET", "unknown")]:
        for stated in (None, "Bearer", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"):
            answer = stranger.send(verb, path, headers={"Authorization": stated})
            assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert all("router" not in str(stranger.get(path)) for path in ("/", "/healthz", "/openapi.json"))
    assert service.send("POST", "router/decisions", JOB, headers={"Host": "router.test"}).status == 201
    assert service.get("router")["rounds"] == 1
    assert TOKEN not in str([vars(record) for record in caplog.records])


def test_a_web_page_cannot_drive_a_service_without_a_token(serve):
    service = serve()
    for headers, status in [
        ({"Host": f"page.test:{service.port}"}, 403),
        ({"Host": "localhost.page.test"}, 403),
        ({"Origin": "http://page.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "text/plain; application/json"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Content-Type": None}, 415),
        ({"Host": f"LOCALHOST:{service.port}"}, 201),
        ({"Host": "[::1]:80"}, 201),
        ({"Origin": service.url, "Content-Type": "Application/JSON; charset=utf-8"}, 201),
    ]:
        assert service.send("POST", "router/decisions", JOB, headers=headers).status == status, headers
    assert service.send("GET", "router", headers={"Host": "page.test"}).status == 403
    asked_first = service.send("OPTIONS", "router/decisions", headers={"Origin": "http://page.test"})
    assert (asked_first.status, asked_first.headers["Access-Control-Allow-Origin"]) == (405, None)
    assert service.get("router")["rounds"] == 3


@pytest.mark.parametrize("token", [None, "a-token-that-is-long-enough"])
def test_a_proxy_without_a_token_is_warned_of(serve, caplog, token):
    service = serve(token=token)
    service.get("router")
    assert not logged(caplog, "a request came through a proxy")
    for _ in range(2):
        assert service.send("GET", "router", headers={"X-Forwarded-For": "192.0.2.1"}).status == 200
    assert logged(caplog, "a request came through a proxy") == (
        [] if token else [{"headers": ["x-forwarded-for"]}]
    )


def test_the_limits_on_size_nesting_batch_and_key(serve):
    service = serve()

    def status(body, path="router/decisions", **options):
        return service.send("POST", path, body, **options).status

    assert status(None, headers={"Content-Length": LARGEST_BODY + 1}) == 413
    assert status(iter([b" " * LARGEST_BODY, b" "])) == 413, "in chunks, with no stated length"
    assert status('{"row": {"subject": "law", "words": 1}}'.ljust(LARGEST_BODY)) == 201
    for field in ("row", "unknown"):
        assert status(f'{{"{field}": {{"words": {"[" * 100_000}{"]" * 100_000}}}}}') == 422
    assert status({"rows": [ROW] * (LARGEST_BATCH + 1)}, "router/batch/decisions") == 422
    assert status({"rows": [ROW] * LARGEST_BATCH}, "router/batch/decisions") == 201
    assert [status(JOB, key=key) for key in ("k" * 256, "é", "", "k" * 255)] == [422, 422, 422, 201]
    assert service.get("router")["rounds"] == LARGEST_BATCH + 2


@pytest.fixture
def slow_disk(monkeypatch):
    """Once `stuck` is set, a write is waiting for `freed`."""
    stuck, freed, append = threading.Event(), threading.Event(), SqliteStore.append

    def wait_then_append(store, lines):
        stuck.set()
        freed.wait(60)
        append(store, lines)

    monkeypatch.setattr(SqliteStore, "append", wait_then_append)
    return stuck, freed


def test_a_full_queue_says_when_to_come_back(serve, slow_disk, monkeypatch):
    monkeypatch.setattr(queue, "MOST_WAITING", 3)
    service, (stuck, freed) = serve(), slow_disk
    with ThreadPoolExecutor(6) as pool:
        sent = [pool.submit(service.send, "POST", "router/decisions", JOB)]
        stuck.wait(60)
        sent += [pool.submit(service.send, "POST", "router/decisions", JOB) for _ in range(5)]
        wait_until(lambda: sum(each.done() for each in sent) >= 2, 60)
        assert [each.result().headers["Retry-After"] for each in sent if each.done()] == ["1", "1"]
        freed.set()
    assert sorted(each.result().status for each in sent) == [201] * 4 + [503] * 2
    assert service.get("router")["rounds"] == 4


def test_a_stalled_store_gets_503_and_the_retry_finds_what_was_committed(serve, slow_disk, monkeypatch):
    service, (_, freed) = serve(), slow_disk
    with monkeypatch.context() as impatient:
        impatient.setattr(queue, "LONGEST_WAIT", 0.05)
        assert service.send("POST", "router/decisions", JOB, "job").status == 503
    assert service.send("GET", "/healthz").status == 503
    freed.set()
    wait_until(lambda: service.send("GET", "/healthz").status == 200, 60)
    assert service.send("POST", "router/decisions", JOB, "job").headers["Idempotent-Replayed"] == "true"
    assert service.get("router")["rounds"] == 1


def test_a_fault_halfway_through_a_request_changes_nothing(serve, monkeypatch):
    service = serve()
    with monkeypatch.context() as faulty:
        faulty.setattr(ServedDispatcher, "_choice", lambda *arguments: 1 / 0)
        assert service.send("POST", "router/decisions", JOB).status == 500
    status = service.get("router")
    assert (status["rounds"], status["constraints"]["spend"]["held"]) == (0, 0)
