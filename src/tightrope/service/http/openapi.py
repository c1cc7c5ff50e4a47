"""The OpenAPI document, from the table of routes and the types that check the bodies."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, get_args

import msgspec

from tightrope.service import messages, overview
from tightrope.service.http.routes import ACCEPT_CLOCK, OPERATIONS, OVERVIEW, PREFIX, Operation
from tightrope.service.http.schemas import components
from tightrope.service.http.tokens import TokenScope, scopes_for

_FAILURES = {
    401: "The token is missing or wrong",
    403: "The token lacks the scope, or the Host or Origin is not allowed",
    404: "There is no such policy, account or decision, or the decision is not pending",
    408: "The body did not arrive in time",
    413: "The body is too large",
    415: "The body is not sent as JSON",
    422: "The request cannot be used, and changed nothing",
    431: "The URL and headers are too large",
    500: "The request met a fault in tightrope, and changed nothing",
    503: "The store is away, or the queue is full; retry with the same Idempotency-Key",
}
_HEADERS = {
    401: {"WWW-Authenticate": {"description": "The scheme to use", "schema": {"const": "Bearer"}}},
    503: {"Retry-After": {"description": "Seconds to wait", "schema": {"type": "integer", "minimum": 0}}},
}
_REPLAYED = {
    "Idempotent-Replayed": {
        "description": "Present if this is the stored answer to an earlier request with the same key",
        "schema": {"type": "string", "enum": ["true"]},
    }
}
_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A retry with the same key gets the first answer, and changes nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": messages.LONGEST_KEY, "pattern": "^[ -~]+$"},
}


def document(names: Sequence[str], has_token: bool) -> dict[str, Any]:
    """`names` are the policies, if the caller may know them."""
    used = (kind for operation in OPERATIONS for kind in (operation.body, *_kinds(operation.answer)) if kind)
    kinds = list(
        dict.fromkeys([*used, messages.Acceptance, messages.Health, messages.Statuses, messages.Failure])
    )
    schema, schemas = components([*kinds, overview.Overview])

    def described(
        id: str,
        summary: str,
        answer: Any,
        failures: Sequence[int],
        status: int = 200,
        scopes: Sequence[TokenScope] = scopes_for("GET"),
    ) -> dict[str, Any]:
        content = (
            {answer: {"schema": _ANY_OBJECT if answer == "application/json" else {"type": "string"}}}
            if isinstance(answer, str)
            else {"application/json": {"schema": either(answer)}}
        )
        problem = {"application/problem+json": {"schema": schema[messages.Failure]}}
        responses = {
            str(code): {"description": _FAILURES[code], "headers": _HEADERS.get(code, {}), "content": problem}
            for code in sorted({*failures, 500})
        }
        return {
            "operationId": id,
            "summary": summary,
            **_security(scopes if 401 in failures else (), has_token),
            "responses": {str(status): {"description": summary, "content": content}, **responses},
        }

    def either(answer: Any) -> Any:
        return {"anyOf": [schema[kind] for kind in get_args(answer)]} if get_args(answer) else schema[answer]

    def body(kind: Any) -> dict[str, Any]:
        return {"required": True, "content": {"application/json": {"schema": schema[kind]}}}

    paths: dict[str, Any] = {}
    for each in OPERATIONS:
        failures = [code for code in _FAILURES if each.body or code not in (408, 413, 415)]
        scopes = scopes_for(each.verb, each.scopes)
        entry = described(each.method, each.summary, each.answer, failures, each.status, scopes)
        entry["parameters"] = _parameters(each, names)
        if each.body:
            entry["requestBody"] = body(each.body)
        if each.verb != "GET":
            entry["responses"][str(each.status)]["headers"] = _REPLAYED
        paths.setdefault(PREFIX + each.path, {})[each.verb.lower()] = entry
    for path, *description in (
        (
            "/v1/policies",
            "policies",
            "Every policy's rounds and accounts",
            messages.Statuses,
            (401, 403, 503),
        ),
        ("/healthz", "health", "Whether the store answers, and any warnings", messages.Health, (403, 503)),
        ("/metrics", "metrics", "Prometheus metrics", "text/plain", (401, 403)),
        ("/openapi.json", "openapi", "This document", "application/json", (403,)),
        ("/", "dashboard", "The dashboard, which asks for the token", "text/html", (403,)),
    ):
        paths[path] = {"get": described(*description)}
    activity = described("overview", "Every policy's history", overview.Overview, (401, 403, 422, 503))
    paths[OVERVIEW] = {"get": activity | {"parameters": _in_query(overview.OverviewQuery)}}
    failures = [code for code in _FAILURES if code != 404]
    accept = described(
        "accept_clock",
        "Accept a jump of the clock as true",
        messages.Done,
        failures,
        scopes=scopes_for("POST"),
    )
    paths[ACCEPT_CLOCK] = {"post": accept | {"requestBody": body(messages.Acceptance)}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "tightrope", "version": version("tightrope")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _security(scopes: Sequence[TokenScope], has_token: bool) -> dict[str, Any]:
    """The scopes are stated even if this service has no token, since its document may be used for another."""
    return {
        "description": f"Scope: {' or '.join(scopes)}." if scopes else "It needs no token.",
        "x-scopes": list(scopes),
        "security": [{"token": [scope]} for scope in scopes if has_token],
    }


def _kinds(answer: Any) -> Sequence[Any]:
    return get_args(answer) or (answer,)


def _in_query(kind: Any) -> list[dict[str, Any]]:
    (query,) = msgspec.json.schema_components([kind])[1].values()
    return [
        {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
        for name, schema in query["properties"].items()
    ]


def _parameters(operation: Operation, names: Sequence[str]) -> list[dict[str, Any]]:
    in_path: dict[str, dict[str, Any]] = {"name": {"enum": list(names)} if names else {}}
    if "{id}" in operation.path:
        in_path["id"] = {"minLength": 1}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", **bounds}}
        for name, bounds in in_path.items()
    ]
    if operation.query:
        parameters += _in_query(operation.query)
    return parameters if operation.verb == "GET" else [*parameters, _KEY]
