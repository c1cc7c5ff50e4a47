"""One request with its answer, as a connection and the application see it."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Protocol, TypeAlias

import msgspec
from msgspec import Struct

from tightrope.service.messages import Failure

Headers: TypeAlias = dict[bytes, bytes]
"""By their names in lower case."""
Reply: TypeAlias = tuple[int, bytes, bytes]
"""The status, the lines of its headers, and the body. No caller's text may go into the headers."""

JSON = b"content-type: application/json\r\n"


def failure(status: int, detail: str, headers: bytes = b"", type: str = "about:blank") -> Reply:
    body = msgspec.json.encode(Failure(type, HTTPStatus(status).phrase, status, detail))
    return status, b"content-type: application/problem+json\r\n" + headers, body


class Exchange(Struct):
    verb: bytes
    path: bytes
    query: bytes
    headers: Headers
    reply: Callable[[Reply], None]
    """To be called once, by the handler."""
    body: bytes = b""
    arguments: tuple[str, ...] = ()
    """What the application has found in the path."""
    count: Callable[[int, float], None] | None = None
    """Gets the answer's status, and the seconds that it took."""


Handler: TypeAlias = Callable[[Exchange], None]


class Application(Protocol):
    def admit(self, exchange: Exchange) -> Handler | Reply:
        """Judge a request by its headers, changing nothing. A handler is called once the body is whole."""

    async def close(self) -> None: ...
