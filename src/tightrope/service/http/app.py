"""The HTTP application. Its cost for each request is the service's ceiling, so it has few layers."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from hashlib import blake2b
from http import HTTPStatus
from time import perf_counter
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

import msgspec
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from tightrope.errors import InputError, NotPendingError, hint, shown
from tightrope.service import messages, overview
from tightrope.service.http import dashboard, openapi
from tightrope.service.http.access import Access, Headers, RefusalError, idempotency_key, read_json
from tightrope.service.http.metrics import CONTENT_TYPE, Metrics
from tightrope.service.http.routes import ACCEPT_CLOCK, OPERATIONS, OVERVIEW, PREFIX, Operation
from tightrope.service.http.tokens import scopes_for
from tightrope.service.journal.queue import Queue
from tightrope.service.journal.replica import Request
from tightrope.service.stores.store import UnavailableError

_log = logging.getLogger("tightrope.service")
_JSON = {b"content-type": b"application/json"}
_REPLAYED = _JSON | {b"idempotent-replayed": b"true"}
# Sorted, since a caller may serialise the same request anew for its retry.
_canonical = msgspec.json.Encoder(order="sorted").encode
_ANY = "*"
_PAUSES_FOR_A_BILL = (0.01, 0.04, 0.15, 0.3, 0.5, 1.0)
"""A caller may rate an answer the moment that it arrives, while the gateway is still sending its bill."""
_TOO_DEEP = "the body's lists or objects are nested too deeply"

_Reply: TypeAlias = tuple[int, Headers, bytes]
_Counter: TypeAlias = Callable[[int, float], None]
_Check: TypeAlias = Callable[[Headers], None]
_Handler: TypeAlias = Callable[[Scope, Headers, Receive], Awaitable[_Reply]]


def _failure(status: int, detail: str, headers: Headers | None = None, type: str = "about:blank") -> _Reply:
    body = msgspec.json.encode(messages.Failure(type, HTTPStatus(status).phrase, status, detail))
    return status, {b"content-type": b"application/problem+json", **(headers or {})}, body


def _failure_of(error: Exception) -> _Reply:
    match error:
        case RefusalError():
            return _failure(error.status, str(error), error.headers)
        case NotPendingError():
            return _failure(404, str(error), type=messages.NOT_PENDING)
        case messages.NotBilledError(is_pending=True):
            return _failure(503, f"{error}; send its rating again", {b"retry-after": b"1"})
        case messages.NotFoundError() | messages.NotBilledError():
            return _failure(404, str(error))
        case InputError():
            return _failure(422, str(error))
        case UnavailableError():
            return _failure(
                503, f"{error}; send it again with the same Idempotency-Key", {b"retry-after": b"1"}
            )
    _log.error("request failed", exc_info=error)
    return _failure(500, "the request met a fault and changed nothing; the service's log has the cause")


class _Endpoint:
    """What every route shares: the checks of the caller and the method, errors as problem+json, and timing."""

    def __init__(self, by_verb: Mapping[str, tuple[_Check, _Handler, _Counter]]) -> None:
        """The verb `_ANY` stands for all."""
        self._by_verb = {**by_verb, "HEAD": by_verb["GET"]} if "GET" in by_verb else by_verb
        self._first = next(iter(by_verb.values()))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, headers = perf_counter(), dict(scope["headers"])
        check, handler, count = self._by_verb.get(scope["method"], self._first)
        try:
            if scope["method"] not in self._by_verb and _ANY not in self._by_verb:
                allowed = ", ".join(self._by_verb)
                raise RefusalError(405, f"this route takes {allowed}", {b"allow": allowed.encode()})
            check(headers)
            status, stated, body = await handler(scope, headers, receive)
        except Exception as error:
            status, stated, body = _failure_of(error)
        length = b"content-length", b"%d" % len(body)
        await send({"type": "http.response.start", "status": status, "headers": [*stated.items(), length]})
        await send({"type": "http.response.body", "body": body})
        count(status, perf_counter() - started)


class _Service:
    def __init__(self, names: list[str], queue: Queue, access: Access, metrics: Metrics) -> None:
        self._names, self._queue, self._access, self._metrics = names, queue, access, metrics

    async def act(
        self, operation: Operation, decoder: Any, scope: Scope, headers: Headers, receive: Receive
    ) -> _Reply:
        name, *arguments = scope["path_params"].values()
        if name not in self._names:
            raise RefusalError(404, f"there is no policy {shown(name)}; {hint(name, self._names)}")
        request, size = Request(name, operation.method, arguments), 0
        if decoder is not None:
            size = len(content := await read_json(headers, receive))
            arguments.append(_decoded(decoder, content))
        elif operation.query is not None:
            arguments.append(_query(operation.query, scope["query_string"]))
        if operation.verb != "GET" and (key := idempotency_key(headers)):
            request.key, request.fingerprint = key, _fingerprint(operation.method, arguments)
        if operation.query is overview.BudgetsQuery:
            await self._read_in_slices(name, arguments[-1].constraint)
        await self._queue.submit(request, size)
        for pause in _PAUSES_FOR_A_BILL if isinstance(request.answer, messages.NotBilledError) else ():
            await asyncio.sleep(pause)
            await self._queue.submit(request, size)
            if not isinstance(request.answer, messages.NotBilledError):
                break
        return operation.status, _REPLAYED if request.is_retry else _JSON, _answer(request)

    async def _read_in_slices(self, name: str, constraint: str) -> None:
        """Each slice of many keys waits its turn among the decisions. The request that follows reports any error."""
        while True:
            await self._queue.submit(request := Request(name, "read_on", [constraint]))
            if request.answer != b"false":
                return

    async def accept_clock(self, scope: Scope, headers: Headers, receive: Receive) -> _Reply:
        _decoded(msgspec.json.Decoder(messages.Acceptance), await read_json(headers, receive))
        answers = await self._ask_each("accept_clock")
        return 200, _JSON, next(iter(answers.values()))

    async def _ask_each(self, method: str, *arguments: Any) -> dict[str, bytes]:
        """The answers of the policies that can give one. It is an error if none can."""
        requests = [Request(name, method, arguments) for name in self._names]
        await asyncio.gather(*map(self._queue.submit, requests))
        answers = {each.policy: each.answer for each in requests if isinstance(each.answer, bytes)}
        return answers or {requests[0].policy: _answer(requests[0])}

    async def policies(self, scope: Scope, headers: Headers, receive: Receive) -> _Reply:
        statuses = await self._ask_each("status")
        body: dict[str, Any] = {"policies": [msgspec.Raw(status) for status in statuses.values()]}
        if unavailable := [name for name in self._names if name not in statuses]:
            body["unavailable"] = unavailable
        return 200, _JSON, msgspec.json.encode(body)

    async def overview(self, scope: Scope, headers: Headers, receive: Receive) -> _Reply:
        found = await self._ask_each("overview", _query(overview.OverviewQuery, scope["query_string"]))
        policies: list[Any] = [msgspec.Raw(each) for each in found.values()]
        unavailable, condition = [name for name in self._names if name not in found], self._queue.condition()
        warnings = condition.warnings()
        if not condition.is_writable:
            warnings.insert(0, "the last write to the store failed, so jobs get no decision")
        return 200, _JSON, msgspec.json.encode(overview.Overview(policies, unavailable, warnings))

    async def health(self, scope: Scope, headers: Headers, receive: Receive) -> _Reply:
        try:
            await self._ask_each("ping")
        except UnavailableError:
            raise UnavailableError("no policy can be served") from None  # The cause may name one.
        if not (condition := self._queue.condition()).is_writable:
            raise UnavailableError("the store could not be written to")
        warnings = condition.warnings()
        return 200, _JSON, msgspec.json.encode(messages.Health("warning" if warnings else "ok", warnings))

    async def metrics(self, scope: Scope, headers: Headers, receive: Receive) -> _Reply:
        statuses = None
        with suppress(UnavailableError):
            if not self._queue.condition().is_writable:
                await self._ask_each("ping")  # Finds out whether it still is not.
            found = {
                name: msgspec.json.decode(each) for name, each in (await self._ask_each("status")).items()
            }
            for name, status in found.items():
                for constraint in status["keys"]:
                    await self._read_in_slices(name, constraint)
            gauges = await self._ask_each("gauges")
            statuses = [
                found[name] | {"gauges": msgspec.json.decode(gauges[name])}
                for name in found
                if name in gauges
            ]
        content = self._metrics.render(statuses, len(self._queue), self._queue.condition())
        return 200, {b"content-type": CONTENT_TYPE.encode()}, content

    async def schema(self, scope: Scope, headers: Headers, receive: Receive) -> _Reply:
        names = self._names if self._access.knows(headers) else []
        return 200, _JSON, msgspec.json.encode(openapi.document(names, self._access.has_token))

    async def page(self, scope: Scope, headers: Headers, receive: Receive) -> _Reply:
        content, policy = dashboard.page()
        stated = {b"content-type": b"text/html; charset=utf-8", b"content-security-policy": policy.encode()}
        return 200, stated, content.encode()


def _decoded(decoder: Any, content: bytes) -> Any:
    try:
        return decoder.decode(content or b"{}")
    except msgspec.ValidationError as error:
        complaint = str(error)
        if "unknown field" in complaint and " - at `$" not in complaint:
            fields = ", ".join(decoder.type.__struct_fields__) or "no field"
            raise InputError(f"{complaint[:300]}; the body takes {fields}") from None
        raise InputError(complaint[:300]) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"the body is not JSON: {error}") from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None


def _query(kind: Any, text: bytes) -> Any:
    try:
        pairs = parse_qsl(text.decode(), keep_blank_values=True, errors="strict")
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a parameter is given twice")
        return msgspec.convert(dict(pairs), kind, strict=False)
    except ValueError as error:
        raise InputError(f"{str(error)[:300]}; the query takes {', '.join(kind.__struct_fields__)}") from None


def _fingerprint(method: str, arguments: list[Any]) -> bytes:
    try:
        return blake2b(_canonical([method, arguments]), digest_size=16).digest()
    except RecursionError:
        raise InputError(_TOO_DEEP) from None


async def _no_route(scope: Scope, headers: Headers, receive: Receive) -> _Reply:
    return _failure(404, "there is no such route; /openapi.json lists them")


def _answer(request: Request) -> bytes:
    if isinstance(request.answer, Exception):
        raise request.answer
    return request.answer


def application(names: list[str], queue: Queue, access: Access, metrics: Metrics) -> ASGIApp:
    service = _Service(names, queue, access, metrics)

    def endpoint(verb: str, name: str, handler: _Handler, is_open: bool = False) -> _Endpoint:
        check = access.check_host if is_open else partial(access.check, scopes_for(verb))
        return _Endpoint({verb: (check, handler, metrics.counter_for(name))})

    def policy_route(path: str) -> Route:
        by_verb = {}
        for each in (each for each in OPERATIONS if each.path == path):
            handler = partial(service.act, each, each.body and msgspec.json.Decoder(each.body))
            check = partial(access.check, scopes_for(each.verb, each.scopes))
            by_verb[each.verb] = check, handler, metrics.counter_for(each.method)
        return Route(PREFIX + path, _Endpoint(by_verb))

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        yield
        await queue.close()
        _log.info("stopped")

    routes = [
        *map(policy_route, dict.fromkeys(operation.path for operation in OPERATIONS)),
        Route("/v1/policies", endpoint("GET", "policies", service.policies)),
        Route(OVERVIEW, endpoint("GET", "overview", service.overview)),
        Route(ACCEPT_CLOCK, endpoint("POST", "accept_clock", service.accept_clock)),
        Route("/metrics", endpoint("GET", "metrics", service.metrics)),
        Route("/healthz", endpoint("GET", "health", service.health, is_open=True)),
        Route("/openapi.json", endpoint("GET", "openapi", service.schema, is_open=True)),
        Route("/", endpoint("GET", "dashboard", service.page, is_open=True)),
    ]
    unknown = endpoint(_ANY, "unknown", _no_route, is_open=True)
    return Router(routes, redirect_slashes=False, default=unknown, lifespan=lifespan)
