"""The HTTP application: which route a request is for, whether it may have it, and how an error is told."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from tightrope.errors import InputError, NotPendingError, hint, shown
from tightrope.service import messages, overview
from tightrope.service.http.access import Access, RefusalError, check_is_json, idempotency_key
from tightrope.service.http.decoding import decoded, fingerprint, query_of
from tightrope.service.http.exchange import JSON, Application, Exchange, Handler, Headers, Reply, failure
from tightrope.service.http.general import GeneralRoutes
from tightrope.service.http.metrics import Metrics
from tightrope.service.http.routes import ACCEPT_CLOCK, OPERATIONS, OVERVIEW, PREFIX, Operation
from tightrope.service.http.tokens import scopes_for
from tightrope.service.journal.queue import Queue
from tightrope.service.journal.replica import Request
from tightrope.service.stores.store import UnavailableError

_log = logging.getLogger("tightrope.service")
_REPLAYED = JSON + b"idempotent-replayed: true\r\n"
_SOON = b"retry-after: 1\r\n"
_PAUSES_FOR_A_BILL = (0.01, 0.04, 0.15, 0.3, 0.5, 1.0)
"""A caller may rate an answer the moment that it arrives, while the gateway is still sending its bill."""


def _failure_of(error: Exception) -> Reply:
    match error:
        case RefusalError():
            return failure(error.status, str(error), error.headers)
        case NotPendingError():
            return failure(404, str(error), type=messages.NOT_PENDING)
        case messages.NotBilledError(is_pending=True):
            return failure(503, f"{error}; send its rating again", _SOON)
        case messages.NotFoundError() | messages.NotBilledError():
            return failure(404, str(error))
        case InputError():
            return failure(422, str(error))
        case UnavailableError():
            return failure(503, f"{error}; send it again with the same Idempotency-Key", _SOON)
    _log.error("request failed", exc_info=error)
    return failure(500, "the request met a fault and changed nothing; the service's log has the cause")


def _reply_with(operation: Operation, request: Request, answer: bytes | Exception) -> Reply:
    if isinstance(answer, Exception):
        return _failure_of(answer)
    return operation.status, _REPLAYED if request.is_retry else JSON, answer


def _request(operation: Operation, decoder: Any, exchange: Exchange) -> Request:
    name, *found = exchange.arguments
    arguments: list[Any] = found
    if decoder is not None:
        arguments.append(decoded(decoder, exchange.body))
    elif operation.query is not None:
        arguments.append(query_of(operation.query, exchange.query))
    if operation.verb != "GET" and (key := idempotency_key(exchange.headers)):
        return Request(name, operation.method, arguments, key, fingerprint(operation.method, arguments))
    return Request(name, operation.method, arguments)


class _Endpoint(NamedTuple):
    check: Callable[[Headers], None]
    handler: Handler
    counter: Callable[[int, float], None]
    takes_json: bool


class _Service:
    def __init__(self, names: list[str], queue: Queue, access: Access, metrics: Metrics) -> None:
        self._names, self._queue, self._access = names, queue, access
        self._general = general = GeneralRoutes(names, queue, access, metrics)
        self._tasks: set[asyncio.Task[None]] = set()
        by_path: dict[str, dict[bytes, _Endpoint]] = {}
        for each in OPERATIONS:
            decoder = each.body and msgspec.json.Decoder(each.body)
            handler = partial(self._act, each, decoder)
            if each.body is messages.Rating or each.query is overview.BudgetsQuery:
                handler = partial(self._in_a_task, partial(self._act_in_steps, each, decoder))
            check = partial(access.check, scopes_for(each.verb, each.scopes))
            endpoint = _Endpoint(check, handler, metrics.counter_for(each.method), decoder is not None)
            by_path.setdefault(PREFIX + each.path, {})[each.verb.encode()] = endpoint
        for verb, path, name, answer, is_open in (
            ("GET", "/v1/policies", "policies", general.policies, False),
            ("GET", OVERVIEW, "overview", general.overview, False),
            ("POST", ACCEPT_CLOCK, "accept_clock", general.accept_clock, False),
            ("GET", "/metrics", "metrics", general.metrics, False),
            ("GET", "/healthz", "health", general.health, True),
            ("GET", "/openapi.json", "openapi", general.schema, True),
            ("GET", "/", "dashboard", general.page, True),
        ):
            guard = access.check_host if is_open else partial(access.check, scopes_for(verb))
            handler, count = partial(self._in_a_task, answer), metrics.counter_for(name)
            by_path[path] = {verb.encode(): _Endpoint(guard, handler, count, verb == "POST")}
        for by_verb in by_path.values():
            if b"GET" in by_verb:
                by_verb[b"HEAD"] = by_verb[b"GET"]
        self._routes = [
            (re.compile(re.sub(r"\\{\w+\\}", "([^/]+)", re.escape(path))).fullmatch, by_verb)
            for path, by_verb in by_path.items()
        ]
        self._route_of = lru_cache(maxsize=256)(self._match)
        self._count_unknown = metrics.counter_for("unknown")

    def _match(self, path: bytes) -> tuple[dict[bytes, _Endpoint] | None, tuple[str, ...]]:
        text = unquote(path.decode("latin-1"))
        for match, by_verb in self._routes:
            if found := match(text):
                return by_verb, found.groups()
        return None, ()

    def admit(self, exchange: Exchange) -> Handler | Reply:
        by_verb, exchange.arguments = self._route_of(exchange.path)
        try:
            if by_verb is not None:
                return self._handler(by_verb, exchange)
            exchange.count = self._count_unknown
            self._access.check_host(exchange.headers)
            return failure(404, "there is no such route; /openapi.json lists them")
        except Exception as error:
            return _failure_of(error)

    def _handler(self, by_verb: dict[bytes, _Endpoint], exchange: Exchange) -> Handler:
        if (endpoint := by_verb.get(exchange.verb)) is None:
            exchange.count, allowed = next(iter(by_verb.values())).counter, b", ".join(by_verb)
            raise RefusalError(405, f"this route takes {allowed.decode()}", b"allow: %s\r\n" % allowed)
        check, handler, exchange.count, takes_json = endpoint
        check(exchange.headers)
        if exchange.arguments and (name := exchange.arguments[0]) not in self._names:
            raise RefusalError(404, f"there is no policy {shown(name)}; {hint(name, self._names)}")
        if takes_json:
            check_is_json(exchange.headers)
        return handler

    def _act(self, operation: Operation, decoder: Any, exchange: Exchange) -> None:
        try:
            request, reply = _request(operation, decoder, exchange), exchange.reply
            self._queue.submit(
                request, len(exchange.body), lambda answer: reply(_reply_with(operation, request, answer))
            )
        except Exception as error:
            exchange.reply(_failure_of(error))

    async def _act_in_steps(self, operation: Operation, decoder: Any, exchange: Exchange) -> Reply:
        """For a request that may need several turns of the writer."""
        request, size = _request(operation, decoder, exchange), len(exchange.body)
        if operation.query is overview.BudgetsQuery:
            await self._general.read_in_slices(request.policy, request.arguments[-1].constraint)
        answer = await self._queue.ask(request, size)
        for pause in _PAUSES_FOR_A_BILL:
            if not isinstance(answer, messages.NotBilledError):
                break
            await asyncio.sleep(pause)
            answer = await self._queue.ask(request, size)
        return _reply_with(operation, request, answer)

    def _in_a_task(self, answer: Callable[[Exchange], Awaitable[Reply]], exchange: Exchange) -> None:
        async def run() -> None:
            try:
                reply = await answer(exchange)
            except Exception as error:
                reply = _failure_of(error)
            exchange.reply(reply)

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:  # Their callers have gone.
            task.cancel()
        await self._queue.close()
        _log.info("stopped")


def application(names: list[str], queue: Queue, access: Access, metrics: Metrics) -> Application:
    return _Service(names, queue, access, metrics)
