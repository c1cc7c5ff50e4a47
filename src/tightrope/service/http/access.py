"""Who may call, and what a request must look like before its body is trusted."""

import hmac
import ipaddress
import logging
import math
import time
from collections.abc import Mapping
from functools import lru_cache

from starlette.types import Receive

from tightrope.errors import InputError
from tightrope.service.messages import LARGEST_BODY, LONGEST_KEY, checked_token

_log = logging.getLogger("tightrope.service")
_SHORTEST_TOKEN = 16
_FORWARDING = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-server x-real-ip "
    b"x-client-ip true-client-ip cf-connecting-ip x-envoy-external-address".split()
)
_SECONDS_BETWEEN_WARNINGS = 60.0

Headers = Mapping[bytes, bytes]


class RefusalError(Exception):
    def __init__(self, status: int, detail: str, headers: Headers | None = None) -> None:
        super().__init__(detail)
        self.status, self.headers = status, headers


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(maxsize=64)
def _names_loopback(host_header: bytes) -> bool:
    host = host_header.decode("latin-1")
    return is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0])


class Access:
    def __init__(self, host: str, token: str | None) -> None:
        if not token and not is_loopback(host):
            raise InputError(
                f"--host {host} can be reached from other machines, so set TIGHTROPE_TOKEN first"
            )
        self._token = checked_token(token).encode() if token else None
        self.has_token = self._token is not None
        self._warned = -math.inf

    @property
    def has_short_token(self) -> bool:
        return self._token is not None and len(self._token) < _SHORTEST_TOKEN

    def knows(self, headers: Headers) -> bool:
        if self._token is None:
            return True
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        return hmac.compare_digest(token.strip(), self._token) and scheme.lower() == b"bearer"

    def check_host(self, headers: Headers) -> None:
        """Without a token, this is what keeps web pages out."""
        if self._token is not None:
            return
        if not _FORWARDING.isdisjoint(headers):
            self._warn_of_proxy(headers)
        # A page can point its own name at 127.0.0.1, but the browser then sends that name.
        if not _names_loopback(host := headers.get(b"host", b"")):
            raise RefusalError(
                403, "without TIGHTROPE_TOKEN, the Host must be localhost or a loopback address"
            )
        if (origin := headers.get(b"origin")) and origin.partition(b"://")[2] != host:
            raise RefusalError(403, "pages from another origin may not call the service")

    def _warn_of_proxy(self, headers: Headers) -> None:
        if (now := time.monotonic()) - self._warned > _SECONDS_BETWEEN_WARNINGS:
            self._warned = now
            _log.error(
                "a request came through a proxy, and there is no token: whoever reaches the proxy can spend "
                "and change limits; set TIGHTROPE_TOKEN",
                extra={"fields": {"headers": sorted(name.decode() for name in _FORWARDING & headers.keys())}},
            )

    def check(self, headers: Headers) -> None:
        if self._token is None:
            self.check_host(headers)
        elif not self.knows(headers):
            detail = "send the service's token as 'Authorization: Bearer ...'"
            raise RefusalError(401, detail, {b"www-authenticate": b"Bearer"})


def idempotency_key(headers: Headers) -> str | None:
    if (stated := headers.get(b"idempotency-key")) is None:
        return None
    key = stated.decode("latin-1").strip()
    if not (0 < len(key) <= LONGEST_KEY and key.isascii() and key.isprintable()):
        raise InputError(f"Idempotency-Key must be 1 to {LONGEST_KEY} printable ASCII characters")
    return key


async def read_json(headers: Headers, receive: Receive) -> bytes:
    # A form on any page can post text/plain; for JSON a browser must ask first, and is refused.
    kind = headers.get(b"content-type", b"")
    if kind != b"application/json" and kind.partition(b";")[0].strip().lower() != b"application/json":
        raise RefusalError(415, "send the body with 'Content-Type: application/json'")
    parts, size = [], 0
    if int(headers.get(b"content-length", 0)) <= LARGEST_BODY:
        while size <= LARGEST_BODY:
            message = await receive()
            if message["type"] != "http.request":
                raise RefusalError(400, "the connection closed before the body was whole")
            parts.append(message["body"])
            size += len(parts[-1])
            if not message.get("more_body") and size <= LARGEST_BODY:
                return b"".join(parts)
    raise RefusalError(413, f"a body can be at most {LARGEST_BODY // 2**20} MB")
