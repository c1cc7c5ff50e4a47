"""The service's tokens, and the scopes that each has."""

import hmac
from collections.abc import Mapping
from typing import Literal, TypeAlias, get_args

from tightrope.errors import InputError
from tightrope.service.messages import checked_token

TokenScope: TypeAlias = Literal["read", "decide", "feedback", "admin"]

MASTER = "TIGHTROPE_TOKEN"
SCOPE_OF: dict[str, TokenScope] = {f"TIGHTROPE_{each.upper()}_TOKEN": each for each in get_args(TokenScope)}
VARIABLES = (MASTER, *SCOPE_OF)
_SHORTEST = 16


def scopes_for(verb: str, stated: tuple[TokenScope, ...] = ()) -> tuple[TokenScope, ...]:
    """A token needs any one of these for a route. A write that states none is for `admin` alone."""
    own: tuple[TokenScope, ...] = stated or (("read",) if verb == "GET" else ())
    return own if "admin" in own else (*own, "admin")


class Tokens:
    """`short` names the variables that have a token which could be guessed."""

    def __init__(self, environment: Mapping[str, str | None]) -> None:
        self._scopes: dict[bytes, set[TokenScope]] = {}
        self.short: set[str] = set()
        for variable in VARIABLES:
            for token in _listed(variable, environment.get(variable)):
                scopes = self._scopes.setdefault(checked_token(token, variable).encode(), set())
                scopes.add(SCOPE_OF.get(variable, "admin"))
                if len(token) < _SHORTEST:
                    self.short.add(variable)

    def __len__(self) -> int:
        return len(self._scopes)

    def scopes_of(self, authorization: bytes) -> set[TokenScope] | None:
        """None if the header has no known token."""
        scheme, _, sent = authorization.partition(b" ")
        if scheme.lower() == b"bearer":
            for token, scopes in self._scopes.items():
                if hmac.compare_digest(sent.strip(), token):
                    return scopes
        return None


def _listed(variable: str, text: str | None) -> list[str]:
    if not text:
        return []
    if variable == MASTER:  # It is also the client's token, so it is never a list, and may have a comma.
        return [text]
    if not (tokens := [token for each in text.split(",") if (token := each.strip())]):
        raise InputError(f"{variable} is set, but lists no token")
    return tokens
