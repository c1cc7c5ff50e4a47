"""A client for `tightrope serve`, with the calls of a Dispatcher."""

import http.client
import os
import random
import threading
import time as clock
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit
from uuid import uuid4

import msgspec

from tightrope.dispatch import feedback
from tightrope.dispatch.dispatcher import Row
from tightrope.dispatch.job import CONTEXT_ARRAY
from tightrope.errors import InputError, NotPendingError, ServiceError, shown
from tightrope.ledger.calendar import Time
from tightrope.problem import checks
from tightrope.problem.rows import read_number
from tightrope.problem.values import PerItem
from tightrope.service import messages
from tightrope.types import AccountStatement, Decision

_Answer = TypeVar("_Answer")
_ATTEMPT_SECONDS = 12.0
"""Just beyond the time after which the service itself says 503."""
_WORTH_RETRYING = (408, 429, 502, 503, 504)


class _Decisions(msgspec.Struct):
    decisions: list[Decision]


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise InputError(f"{shown(value)} cannot be sent as JSON")
    return value.tolist()


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def _row(row: Row | None) -> Mapping[str, Any] | None:
    return row if row is None or isinstance(row, Mapping) else {CONTEXT_ARRAY: row}


def _outcome(reward: Any, cost: Any, usage: feedback.Usage | None) -> dict[str, Any]:
    """JSON would turn a NaN into null, and so into feedback that never came."""

    def number(key: str, value: Any) -> float | None:
        return None if value is None else read_number(value, key)

    amounts = {
        name: number(f"usage.{name}", value) for name, value in checks.table("usage", usage or {}).items()
    }
    return {"reward": number("reward", reward), "cost": number("cost", cost), "usage": amounts or None}


class Client:
    """One served dispatch policy. It is safe to share between threads.

    Each write has an idempotency key of its own, and is sent again with it until it is answered, so that it
    counts once. After `timeout` seconds with no answer, `ServiceError` is raised: the write may have happened.

    Parameters
    ----------
    url
        The service, such as "http://127.0.0.1:8080"; or several replicas, which are tried in turn.
    policy
        The policy's name.
    token
        By default, `TIGHTROPE_TOKEN` from the environment.
    """

    def __init__(
        self, url: str | Sequence[str], policy: str, *, token: str | None = None, timeout: float = 30.0
    ) -> None:
        self._replicas = [urlsplit(each) for each in ([url] if isinstance(url, str) else url)]
        if not self._replicas or any(
            u.scheme not in ("http", "https") or not u.hostname for u in self._replicas
        ):
            raise InputError("url must be an address such as 'http://127.0.0.1:8080', or a list of them")
        self._path = f"/v1/policies/{quote(checks.name('policy', policy), safe='')}"
        self._headers = {"Content-Type": "application/json"}
        if token := token or os.environ.get("TIGHTROPE_TOKEN"):
            self._headers["Authorization"] = f"Bearer {messages.checked_token(token)}"
        self._timeout, self._turn = checks.positive("timeout", timeout), 0
        self._idle: list[list[http.client.HTTPConnection]] = [[] for _ in self._replicas]
        self._lock = threading.Lock()

    @property
    def accounts(self) -> dict[str, AccountStatement]:
        return self._call("GET", "", None, messages.Status).constraints

    @property
    def rounds(self) -> int:
        return self._call("GET", "", None, messages.Status).rounds

    @property
    def pending(self) -> int:
        return self._call("GET", "", None, messages.Status).pending

    def decide(self, row: Row | None = None, *, explain: bool = False) -> Decision:
        return self._call("POST", "/decisions", {"row": _row(row), "explain": explain}, Decision)

    def decide_many(self, rows: Iterable[Row], *, explain: bool = False) -> list[Decision]:
        body = {"rows": [_row(row) or {} for row in feedback.as_rows(rows)], "explain": explain}
        return self._call("POST", "/batch/decisions", body, _Decisions).decisions

    def learn(
        self,
        id: str,
        reward: float | None = None,
        *,
        cost: float | None = None,
        usage: feedback.Usage | None = None,
        final: bool = True,
    ) -> None:
        body = {**_outcome(reward, cost, usage), "final": final}
        self._call("POST", f"{self._decision(id)}/feedback", body, messages.Done)

    def learn_many(
        self,
        ids: Sequence[str],
        reward: Iterable[float | None] | None = None,
        *,
        cost: Iterable[float | None] | None = None,
        usage: Mapping[str, Iterable[float | None]] | None = None,
        final: bool = True,
    ) -> None:
        given = feedback.by_decision(ids, reward, cost, usage)
        batch = [{"id": each.id, **_outcome(each.reward, each.cost, each.usage)} for each in given]
        self._call("POST", "/batch/feedback", {"feedback": batch, "final": final}, messages.Done)

    def cancel(self, id: str) -> None:
        self._call("DELETE", self._decision(id), None, messages.Done)

    def correct(self, account: str, amount: float, *, reason: str, time: Time | None = None) -> None:
        body = {"account": account, "amount": amount, "reason": reason, "time": time}
        self._call("POST", "/corrections", body, messages.Done)

    def set_limit(self, name: str, allowance: PerItem) -> None:
        self._call("POST", "/limits", {"name": name, "allowance": allowance}, messages.Done)

    def close(self) -> None:
        """Close the idle connections. The client can still be used."""
        with self._lock:
            for connections in self._idle:
                while connections:
                    connections.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _decision(self, id: str) -> str:
        feedback.parse_id(id)
        return f"/decisions/{quote(id, safe='')}"

    def _call(self, verb: str, path: str, body: Any, kind: type[_Answer]) -> _Answer:
        content = None if body is None else _encode(body)
        if len(content or b"") > messages.LARGEST_BODY:
            raise InputError(f"a request can be at most {messages.LARGEST_BODY // 2**20} MB")
        # Keys that start with the time lie together in the store's index, so they cost it fewer writes.
        headers = self._headers | {"Idempotency-Key": f"{int(clock.time()):x}-{uuid4().hex}"}
        deadline, pause, cause = clock.monotonic() + self._timeout, 0.002, "no time to try"
        while (left := deadline - clock.monotonic()) > 0:
            turn = self._turn
            try:
                status, answer = self._send(turn, verb, path, content, headers, min(left, _ATTEMPT_SECONDS))
            except (OSError, http.client.HTTPException) as error:
                cause = str(error) or type(error).__name__
            else:
                if status < 300:
                    return _decoded(answer, kind)
                if status not in _WORTH_RETRYING:
                    raise _error(status, answer)
                cause = str(_error(status, answer))
            self._turn, pause = (turn + 1) % len(self._replicas), min(2 * pause, 1.0)
            clock.sleep(min(pause * random.uniform(0.5, 1.5), left))
        raise ServiceError(f"no answer within {self._timeout:g} seconds: {cause}")

    def _send(
        self, turn: int, verb: str, path: str, content: bytes | None, headers: dict[str, str], seconds: float
    ) -> tuple[int, bytes]:
        url = self._replicas[turn]
        with self._lock:
            connection = self._idle[turn].pop() if self._idle[turn] else None
        if connection is None:
            kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
            connection = kind(url.netloc)
        try:
            connection.timeout = seconds
            if connection.sock is not None:
                connection.sock.settimeout(seconds)
            connection.request(verb, url.path.rstrip("/") + self._path + path, content, headers)
            response = connection.getresponse()
            answer = response.status, response.read()
        except BaseException:
            connection.close()
            raise
        with self._lock:
            self._idle[turn].append(connection)
        return answer


def _decoded(answer: bytes, kind: type[_Answer]) -> _Answer:
    try:
        return msgspec.json.decode(answer, type=kind)
    except msgspec.DecodeError as error:
        raise ServiceError(f"the answer is not that of a served dispatch policy: {error}") from None


def _error(status: int, answer: bytes) -> Exception:
    with suppress(msgspec.DecodeError):
        failure = msgspec.json.decode(answer, type=messages.Failure)
        if failure.type == messages.NOT_PENDING:
            return NotPendingError(failure.detail)
        return (InputError if status in (404, 413, 422) else ServiceError)(failure.detail)
    return ServiceError(f"the service answered {status}")
