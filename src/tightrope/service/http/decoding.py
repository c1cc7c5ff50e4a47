"""A request's body and query as messages, and the hash that tells its retry from another request."""

from hashlib import blake2b
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from tightrope.errors import InputError

# Sorted, since a caller may serialise the same request anew for its retry.
_canonical = msgspec.json.Encoder(order="sorted").encode
_TOO_DEEP = "the body's lists or objects are nested too deeply"


def decoded(decoder: Any, content: bytes) -> Any:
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


def query_of(kind: Any, text: bytes) -> Any:
    try:
        pairs = parse_qsl(text.decode(), keep_blank_values=True, errors="strict")
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a parameter is given twice")
        return msgspec.convert(dict(pairs), kind, strict=False)
    except ValueError as error:
        raise InputError(f"{str(error)[:300]}; the query takes {', '.join(kind.__struct_fields__)}") from None


def fingerprint(method: str, arguments: list[Any]) -> bytes:
    try:
        return blake2b(_canonical([method, arguments]), digest_size=16).digest()
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
