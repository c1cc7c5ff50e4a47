"""The problems that the service's tests serve, and two ways of calling it."""

import http.client
import json
import sqlite3
import threading
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
import psycopg

from benchmarks.service.processes import wait_until
from tightrope.service.http import server
from tightrope.service.journal.declared import read_problems
from tightrope.service.journal.replica import Replica, Request
from tightrope.service.stores.opening import open_store

ROUTER = """
kind = "dispatch"
actions = ["small", "large"]
context = { subject = "category", words = "number" }

[constraints.spend]
at_most = 100
per = "day"
hard = true
late = true
hold = { small = 1, large = 5 }
"""
FOR_THE_RUN = "horizon = 1000" + ROUTER.replace('"day"', '"run"')
"""A test on the real clock that ran over midnight would see a new day's budget."""
TEAMS = """
kind = "dispatch"
actions = ["small", "large"]
context = { words = "number" }

[constraints.team]
by = "team"
at_most = 10
per = "day"
hard = true
late = true
hold = { small = 1, large = 5 }
"""
PLANNER = """
kind = "allocate"
variables = { east = { max = 10 }, west = { max = 10 } }
cost.linear = "price_{variable}"

[constraints.demand]
at_least = "demand"
usage = 1
"""
ROW = {"subject": "law", "words": 120}
PRICES = {"price_east": 31, "price_west": 48, "demand": 12}


def jobs(count, seed=0):
    """The large action is the better one for law."""
    chance = np.random.default_rng(seed)
    subjects = chance.choice(["law", "maths", "chat"], count)
    return {
        "subject": subjects.tolist(),
        "words": chance.integers(5, 500, count).tolist(),
        "reward_small": (chance.random(count) < np.where(subjects == "law", 0.1, 0.8)).astype(float).tolist(),
        "reward_large": (chance.random(count) < np.where(subjects == "law", 0.9, 0.3)).astype(float).tolist(),
    }


def markets(count, seed=0):
    chance = np.random.default_rng(seed)
    return {column: chance.uniform(mean / 2, 1.5 * mean, count).tolist() for column, mean in PRICES.items()}


def rows_of(columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


@contextmanager
def in_thread(app, listener=None):
    """Serve an application until the block ends, and give its port. A mock's is ASGI."""
    listener = listener or server.listening("127.0.0.1", 0)
    if callable(app):
        # Not at the top, since `.ci/check-versions` installs only what the service needs.
        from benchmarks.service.empty import asgi_server

        web, sockets = asgi_server(app), [listener]
    else:
        web, sockets = server.WebServer(app), listener
    thread, port = threading.Thread(target=web.run, args=[sockets]), listener.getsockname()[1]
    thread.start()
    try:
        wait_until(lambda: web.started)
        yield port
    finally:
        web.should_exit = True
        thread.join()


def sql(store, statement):
    """Run a statement on a store of either kind, past the service."""
    if str(store).startswith("postgres"):
        connection = psycopg.connect(store, autocommit=True)
    else:
        connection = sqlite3.connect(store, isolation_level=None)
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def logged(caplog, event):
    """The fields of each line of the log that begins so."""
    return [getattr(line, "fields", {}) for line in caplog.records if line.getMessage().startswith(event)]


class Answer(NamedTuple):
    status: int
    body: Any
    headers: Any


class Remote:
    """Plain HTTP, as a caller in any language sends it. A path without a first slash is under /v1/policies/."""

    def __init__(self, port, token=None, close=None):
        self.port, self.url, self.close = port, f"http://127.0.0.1:{port}", close
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def send(self, verb, path, body=None, key=None, headers=()):
        sent = {**self._headers, "Idempotency-Key": key, **dict(headers)}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(
                verb,
                path if path.startswith("/") else f"/v1/policies/{path}",
                json.dumps(body) if isinstance(body, dict) else body,
                {name: value for name, value in sent.items() if value is not None},
            )
            response = connection.getresponse()
            text, is_json = response.read().decode(), "json" in response.headers["Content-Type"]
        return Answer(response.status, json.loads(text) if is_json else text, response.headers)

    def get(self, path):
        answer = self.send("GET", path)
        assert answer.status == 200, answer.body
        return answer.body

    def post(self, path, body, key=None):
        answer = self.send("POST", path, body, key)
        assert answer.status in (200, 201), answer.body
        return answer.body


def rate_until(service, has_alarm):
    """The large action is the better one. For an alarm, it then gets much worse."""
    chance = np.random.default_rng(0)
    for batch in range(200):
        means = {"small": 0.5, "large": 0.1 if has_alarm and batch >= 10 else 0.9}
        made = service.post("router/batch/decisions", {"rows": [ROW | {"team": "a"}] * 100})["decisions"]
        rated = [
            {"id": each["id"], "reward": float(chance.random() < means[each["action"]])} for each in made
        ]
        service.post("router/batch/feedback", {"feedback": rated})
        if bool(service.get("router")["alarms"]) == has_alarm:
            return
    raise AssertionError("the alarm never changed")


class Local:
    """`close` is a crash: it leaves no last snapshot."""

    MONDAY = 1_772_442_000.0
    """2026-03-02, 09:00 UTC."""

    def __init__(self, paths, store, now, keep_days):
        self.now, self.store = now, open_store(str(store))
        self.jump = 0.0
        """Moves the clock alone. Time that truly passes is added to `now`."""
        self.store.clock, self.store.monotonic = lambda: self.now + self.jump, lambda: self.now
        self.close = self.store.close
        try:
            self.replica = Replica(self.store, read_problems(paths), keep_days * 86_400)
        except BaseException:
            self.close()
            raise

    def ask(self, policy, method, *arguments, key=None):
        self.replica.run([request := Request(policy, method, arguments, key)])
        if isinstance(request.answer, Exception):
            raise request.answer
        return json.loads(request.answer)

    def warnings(self):
        return " ".join(self.replica.condition().warnings())

    def policy(self, name):
        return self.replica.followers[name].served.policy
