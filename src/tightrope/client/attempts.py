"""Where and when a call is sent, and what each answer means."""

import os
import random
import time
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Generic, NamedTuple
from urllib.parse import quote

import httpx
import msgspec

from tightrope.client.calls import Call, Result
from tightrope.client.rows import explained
from tightrope.errors import InputError, NotPendingError, ServiceError
from tightrope.problem import checks
from tightrope.service import messages

_ATTEMPT_SECONDS = 12.0
"""Just beyond the time after which the service itself says 503."""
_LONGEST_RETRY_AFTER = 30.0
_WORTH_RETRYING = (408, 429, 502, 503, 504)
_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
_jitter = random.SystemRandom().uniform


class CallRefusedError(ServiceError):
    """The service is there, and may well take other calls."""


class Answer(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class _Replica(NamedTuple):
    policy_url: str
    headers: dict[str, str]


class Target:
    """A policy at its replicas. `turn` is the one to try first."""

    def __init__(self, url: str | Sequence[str], policy: str, token: str | None, timeout: float) -> None:
        self.policy, self.timeout = checks.name("policy", policy), checks.positive("timeout", timeout)
        token = token or os.environ.get("TIGHTROPE_TOKEN")
        urls = [url] if isinstance(url, str) else list(url)
        self.replicas = [_replica(_parsed(each), self.policy, token) for each in urls or [""]]
        self.uses_tls = any(each.policy_url.startswith("https:") for each in self.replicas)
        self.turn = 0


def _parsed(url: str) -> httpx.URL:
    """No message quotes a URL, or any part of one: it may hold a password."""
    with suppress(httpx.InvalidURL, TypeError, ValueError):
        parsed = httpx.URL(url.strip() if isinstance(url, str) else url)
        if parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) < 2**16:
            return parsed
    raise InputError("url must be an address such as 'http://127.0.0.1:8080', or a list of them")


def _replica(url: httpx.URL, policy: str, token: str | None) -> _Replica:
    headers = dict(_HEADERS)
    if token:
        headers["Authorization"] = f"Bearer {messages.checked_token(token)}"
    elif url.userinfo:
        headers["Authorization"] = f"Basic {b64encode(f'{url.username}:{url.password}'.encode()).decode()}"
    prefix = url.raw_path.partition(b"?")[0].decode().rstrip("/")
    return _Replica(
        f"{url.scheme}://{url.netloc.decode()}{prefix}/v1/policies/{quote(policy, safe='')}", headers
    )


class Attempts(Generic[Result]):
    """One call's tries, all under one idempotency key.

    For each pause that it yields: sleep, send `request()`, and give the outcome to `read` or `failed`.
    If the pauses run out, raise `given_up()`.
    """

    def __init__(self, target: Target, call: Call[Result]) -> None:
        self._target, self._call, self._turn = target, call, target.turn
        self._deadline = time.monotonic() + target.timeout
        self._not_before = [0.0] * len(target.replicas)
        self._cause = "no time to try"

    def __iter__(self) -> Iterator[float]:
        yield 0.0
        backoff, count = 0.002, len(self._not_before)
        while True:
            now, backoff = time.monotonic(), min(2 * backoff, 1.0)
            earliest = now + backoff * _jitter(0.5, 1.5)
            starts = [max(earliest, moment) for moment in self._not_before]
            in_turn = [(self._turn + step) % count for step in range(1, count + 1)]
            self._target.turn = self._turn = min(in_turn, key=starts.__getitem__)
            if starts[self._turn] >= self._deadline:
                return
            yield starts[self._turn] - now

    def restart(self) -> None:
        """Allow the whole timeout from now."""
        self._deadline = time.monotonic() + self._target.timeout

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.001)

    def address(self) -> tuple[str, dict[str, str], float]:
        """The URL and headers of a try that starts now, and the seconds that it may take."""
        replica = self._target.replicas[self._turn]
        headers = replica.headers | {"Idempotency-Key": self._call.key}
        return replica.policy_url + self._call.path, headers, min(self.seconds_left(), _ATTEMPT_SECONDS)

    def request(self) -> httpx.Request:
        url, headers, seconds = self.address()
        limits = {"timeout": httpx.Timeout(seconds).as_dict()}
        return httpx.Request(
            self._call.verb, url, headers=headers, content=self._call.content, extensions=limits
        )

    def read(self, answer: Answer) -> Result | None:
        """The result, or None if the call is worth another try. A refusal is raised."""
        if answer.status < 300:
            try:
                return self._call.decoded(answer.body)
            except msgspec.DecodeError as error:
                raise ServiceError(f"the answer is not that of a served policy: {error}") from None
        if answer.status not in _WORTH_RETRYING:
            raise self._refusal(answer)
        self._cause = str(self._refusal(answer))
        wait = min(_seconds_to_wait(answer.retry_after), _LONGEST_RETRY_AFTER)
        self._not_before[self._turn] = time.monotonic() + wait
        return None

    def failed(self, error: Exception) -> None:
        self._cause = str(error) or type(error).__name__

    def given_up(self) -> ServiceError:
        return ServiceError(f"no answer within {self._target.timeout:g} seconds: {self._cause}")

    def _refusal(self, answer: Answer) -> Exception:
        with suppress(msgspec.DecodeError):
            failure = msgspec.json.decode(answer.body, type=messages.Failure)
            if failure.type == messages.NOT_PENDING:
                return NotPendingError(failure.detail)
            if answer.status in (404, 413, 422):
                return InputError(explained(failure.detail, self._call.left_out))
            return (CallRefusedError if answer.status in (403, 500) else ServiceError)(failure.detail)
        return ServiceError(f"the service answered {answer.status}")


def _seconds_to_wait(retry_after: str) -> float:
    """The header is a number of seconds, or a date. Anything else asks for no wait."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        return max(0.0, mktime_tz(date) - time.time() if date else float(retry_after))
    return 0.0
