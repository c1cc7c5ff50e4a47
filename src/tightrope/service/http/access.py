"""Who may call, and what a request must look like before its body is trusted."""

import ipaddress
import logging
import math
import time
from functools import lru_cache

from tightrope.errors import InputError
from tightrope.service.http.exchange import Headers
from tightrope.service.http.tokens import Tokens, TokenScope
from tightrope.service.messages import LONGEST_KEY

_log = logging.getLogger("tightrope.service")
_FORWARDING = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-server x-real-ip "
    b"x-client-ip true-client-ip cf-connecting-ip x-envoy-external-address".split()
)
_SECONDS_BETWEEN_WARNINGS = 60.0


class RefusalError(Exception):
    def __init__(self, status: int, detail: str, headers: bytes = b"") -> None:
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
    def __init__(self, host: str, tokens: Tokens) -> None:
        if not tokens and not is_loopback(host):
            raise InputError(
                f"--host {host} can be reached from other machines, so set TIGHTROPE_TOKEN, "
                "or tokens with scopes, first"
            )
        self._tokens, self.has_token = tokens, bool(tokens)
        self._warned = -math.inf

    def knows(self, headers: Headers) -> bool:
        return not self.has_token or self._tokens.scopes_of(headers.get(b"authorization", b"")) is not None

    def check_host(self, headers: Headers) -> None:
        """Without a token, this is what keeps web pages out."""
        if self.has_token:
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

    def check(self, enough: tuple[TokenScope, ...], headers: Headers) -> None:
        """The caller's token must have one of the scopes in `enough`."""
        if not self.has_token:
            self.check_host(headers)
        elif (scopes := self._tokens.scopes_of(headers.get(b"authorization", b""))) is None:
            detail = "send the service's token as 'Authorization: Bearer ...'"
            raise RefusalError(401, detail, b"www-authenticate: Bearer\r\n")
        elif scopes.isdisjoint(enough):
            needed, held = " or ".join(map(repr, enough)), " and ".join(map(repr, sorted(scopes)))
            raise RefusalError(
                403,
                f"this route needs a token with the scope {needed}; this token has only {held}",
                f'www-authenticate: Bearer error="insufficient_scope", scope="{enough[0]}"\r\n'.encode(),
            )


def idempotency_key(headers: Headers) -> str | None:
    if (stated := headers.get(b"idempotency-key")) is None:
        return None
    key = stated.decode("latin-1").strip()
    if not (0 < len(key) <= LONGEST_KEY and key.isascii() and key.isprintable()):
        raise InputError(f"Idempotency-Key must be 1 to {LONGEST_KEY} printable ASCII characters")
    return key


def check_is_json(headers: Headers) -> None:
    # A form on any page can post text/plain; for JSON a browser must ask first, and is refused.
    kind = headers.get(b"content-type", b"")
    if kind != b"application/json" and kind.partition(b";")[0].strip().lower() != b"application/json":
        raise RefusalError(415, "send the body with 'Content-Type: application/json'")
