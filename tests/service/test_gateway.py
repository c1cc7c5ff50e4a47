"""The example gateway, in front of fake back ends. Each ending of a request must end its hold."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.service.processes import Process, wait_until
from examples import gateway
from tests.service.mocks import Lossy, serving
from tightrope.service.stores import sqlite

PRICES = {"small": (100, 400), "large": (1000, 4000)}
TOKEN = "the-token-of-the-gateway"
WORDS = 'data: {"choices": [{"delta": {"content": "hé\u2028llo"}}], "usage": null}\n\n'.encode()


class Provider(BaseHTTPRequestHandler):
    """It bills as a provider would. The prompt says how the request ends."""

    def do_POST(self):
        chat = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(chat)
        name, ending = chat["model"], chat["messages"][0]["content"]
        assert (self.path, self.headers["Authorization"]) == (
            f"/{name}/chat/completions",
            f"Bearer {name}-key",
        )
        if ending in ("400", "429", "500"):
            return self.answer(int(ending), b'{"error": {"message": "its own words"}}', {"Retry-After": 7})
        if ending in ("silence", "garble"):
            return ending == "garble" and self.answer(200, b"{}")
        tokens = (chat.get("max_tokens") or chat["max_completion_tokens"]) * chat.get("n", 1) - 10
        self.server.bills.append((5 * PRICES[name][0] + tokens * PRICES[name][1]) / 1e6)
        usage = {"prompt_tokens": 5, "completion_tokens": tokens}
        if not chat.get("stream"):
            return self.answer(200, json.dumps({"model": name, "choices": [{}], "usage": usage}).encode())
        if ending == "cut":
            return self.answer(200, WORDS, {"Content-Length": 10_000})
        self.answer(200, WORDS)
        self.server.before_answering()
        while ending == "endless":
            self.wfile.write(WORDS)
        if chat["stream_options"]["include_usage"]:
            self.wfile.write(b"data: %s\n\n" % json.dumps({"choices": [], "usage": usage}).encode())
        return self.wfile.write(b"data: [DONE]\n\n")

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def world(serve, monkeypatch):
    monkeypatch.setattr(sqlite.SqliteStore, "clock", staticmethod(lambda: 1_772_442_000.0))
    monkeypatch.setattr(gateway, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("TIGHTROPE_TOKEN", TOKEN)
    scopes = {f"TIGHTROPE_{scope}_TOKEN": TOKEN for scope in ("DECIDE", "FEEDBACK")}
    problem = Path(gateway.__file__).with_suffix(".toml").read_text()
    service = serve(token="the-token-of-the-operator", scoped_tokens=scopes, gateway=problem)
    with ExitStack() as stack:
        provider = stack.enter_context(serving(Provider, bills=[]))
        back_ends = {
            name: gateway.BackEnd(f"{provider.url}/{name}", name, *prices, f"{name}-key")
            for name, prices in PRICES.items()
        }
        http = stack.enter_context(httpx.Client(trust_env=False, verify=False, timeout=60))
        front = stack.enter_context(gateway.Gateway(0, service.url, back_ends, http))
        threading.Thread(target=front.serve_forever, args=(0.01,)).start()
        stack.callback(front.shutdown)
        url = f"http://127.0.0.1:{front.server_port}/v1"
        yield SimpleNamespace(service=service, provider=provider, front=front, http=http, url=url)


def chat(ending="hello", **fields):
    return {"model": "any", "messages": [{"role": "user", "content": ending}], "max_tokens": 500, **fields}


def ask(world, ending="hello", **fields):
    return world.http.post(f"{world.url}/chat/completions", json=chat(ending, **fields))


def ledger(world):
    """What is spent, and how many holds were charged in full. Nothing may be held or over."""
    wait_until(lambda: world.service.get("gateway")["pending"] == 0, 60)
    spend = world.service.get("gateway/account?name=spend")
    assert (spend["held"], spend["overruns"]) == (pytest.approx(0), 0)
    return spend["used"], spend["unreported"]


def test_ordinary_fields_reach_the_back_end_and_the_bill_is_its_own(world):
    fields = {"top_p": 0.5, "n": 3, "stop": ["\n"], "user": "ann", "tools": [{"type": "function"}]}
    fields["messages"] = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}, {"content": None}]
    answer = ask(world, **fields)
    assert world.provider.seen == [chat(**fields) | {"model": answer.json()["model"]}]
    assert ask(world, max_tokens=None).status_code == 200
    assert world.provider.seen[1]["max_completion_tokens"] == 1024
    assert ledger(world) == (pytest.approx(sum(world.provider.bills)), 0)


def test_a_stream_is_billed_and_shows_its_usage_only_if_asked(world):
    assert ask(world, stream=True).content.split() == (WORDS + b"data: [DONE]").split()
    assert b"prompt_tokens" in ask(world, stream=True, stream_options={"include_usage": True}).content
    assert ledger(world) == (pytest.approx(sum(world.provider.bills)), 0)


def test_a_back_ends_refusal_is_passed_on_and_costs_nothing(world):
    for status, stream in [(400, False), (400, True), (429, False), (500, True)]:
        answer = ask(world, str(status), stream=stream)
        assert (answer.status_code, answer.headers["Retry-After"]) == (status, "7")
        assert answer.json() == {"error": {"message": "its own words"}}
    with Process() as never_started:
        for name, each in world.front.back_ends.items():
            world.front.back_ends[name] = each._replace(url=f"http://127.0.0.1:{never_started.port}")
        assert ask(world).status_code == 502
    assert ledger(world) == (0, 0)


def test_an_ending_whose_bill_is_unknown_is_charged_its_hold(world):
    assert [ask(world, ending).status_code for ending in ("silence", "garble")] == [502, 200]
    assert b"broke off" in ask(world, "cut", stream=True).content
    with world.http.stream(
        "POST", f"{world.url}/chat/completions", json=chat("endless", stream=True)
    ) as hung_up:
        assert hung_up.status_code == 200
    used, unreported = ledger(world)
    assert unreported == 4
    assert used > sum(500 * PRICES[each["model"]][1] / 1e6 for each in world.provider.seen)


def test_a_request_that_cannot_be_held_reaches_no_back_end(world):
    for fields in ({"max_tokens": -5}, {"n": "3"}, {"stream_options": 1}):
        assert ask(world, **fields).status_code == 400
    for headers in ({"Host": "page.test"}, {"Content-Type": "text/plain"}):
        assert (
            world.http.post(f"{world.url}/chat/completions", json=chat(), headers=headers).status_code == 403
        )
    too_dear = ask(world, max_tokens=10**6)
    assert (too_dear.status_code, "'spend'" in too_dear.json()["error"]["message"]) == (429, True)
    assert ledger(world) == (0, 0)
    world.service.close()
    assert ask(world).status_code == 503
    assert world.provider.seen == []


def test_lost_answers_of_the_service_count_once(world):
    with serving(Lossy, service=world.service, script=["drop", "502", "pass", "cut"]) as lossy:
        world.front.service = lossy.url
        assert ask(world).status_code == 200
    assert (len(lossy.seen), world.service.get("gateway")["rounds"]) == (5, 1)
    assert ledger(world) == (pytest.approx(world.provider.bills[0]), 0)


def test_parallel_callers_spend_the_days_budget_and_no_more(world):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: ask(world, max_tokens=2000), range(50)))
    assert {answer.status_code for answer in answers} == {200, 429}
    assert 19 < sum(world.provider.bills) <= 20
    assert ledger(world) == (pytest.approx(sum(world.provider.bills)), 0)


def test_a_rating_during_a_stream_waits_for_the_bill(world):
    world.provider.before_answering = (may_end := threading.Event()).wait
    request = chat(stream=True)
    with (
        ThreadPoolExecutor(1) as pool,
        world.http.stream("POST", f"{world.url}/chat/completions", json=request) as answer,
    ):
        rating = {"id": answer.headers["X-Decision-Id"], "reward": 1}
        rated = pool.submit(world.http.post, f"{world.url}/ratings", json=rating)
        wait([rated], 0.2)
        may_end.set()
        answer.read()
    assert rated.result().status_code == 200
    assert ledger(world) == (pytest.approx(world.provider.bills[0]), 0)


def test_ratings_teach_it_which_back_end_is_better(world):
    chosen = []
    for _ in range(60):
        answer = ask(world, max_tokens=11)
        chosen.append(answer.json()["model"])
        rating = {"id": answer.headers["X-Decision-Id"], "reward": int(chosen[-1] == "small")}
        assert world.http.post(f"{world.url}/ratings", json=rating).status_code == 200
    assert "large" in chosen
    assert chosen[-20:].count("small") >= 18
    assert world.http.post(f"{world.url}/ratings", json=rating).status_code == 404
