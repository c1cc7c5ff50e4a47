"""Which values are one category, and the number that stands for each.

A file cannot say whether 7.0 was a number or text, so a value and the ways in which programs print it have
one name. Saved policies hold hashes of these names, so they depend on every rule here.
"""

import math
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from unicodedata import normalize

import numpy as np

from tightrope.errors import InputError, shown
from tightrope.problem.checks import LARGEST_NUMBER
from tightrope.rows.empty import PRINTED_NAN, is_empty

_LONGEST_CACHED = 200
_WITHOUT_WIDTH = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))
"""Spaces that cannot be seen. The joiners are not among them, because they change how words are spelled."""
# No zero in front, and none ending a fraction that has other digits: "007" and "1.10" are codes.
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0+)?")
_FLOAT = re.compile(
    r"-?(?:(?:0|[1-9][0-9]*)\.[0-9]*[1-9]|[1-9](?:\.[0-9]*[1-9]|\.0+)?e[+-]?[0-9]{1,3})", re.I
)
_CLOCK = r"[0-9]{2}:[0-9]{2}"
_MOMENT = re.compile(
    rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[t ]{_CLOCK}(?::[0-9.]+)?(?:z|[+-][0-9:]{{2,5}})?", re.I
)
_TIME_OF_DAY = re.compile(rf"{_CLOCK}:[0-9]{{2}}\.[0-9]+")


def category_code(value: object, column: str = "") -> float:
    """A number that stands for a category in every process, or NaN for an empty cell.

    >>> len({category_code(value) for value in (7, 7.0, "7", " 7.0 ")})
    1
    >>> len({category_code(value) for value in (7, "007", 1.1, "1.10")})
    4
    """
    text = value if isinstance(value, str) else printed(value, column)
    return _code(text) if len(text) <= _LONGEST_CACHED else _code.__wrapped__(text)


def code_as_spelled(value: object) -> float:
    """The code that release 1 gave, for which the text "7.0" was not the number. This never changes."""
    return math.nan if value is None else _hashed(as_spelled(value))


def as_spelled(value: object) -> str:
    if isinstance(value, str):
        return value
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)


def code_among(old_codes: Set[float], value: object, column: str, written: object = None) -> float:
    """`category_code`, for a policy that has the levels `old_codes` from release 1.

    A hash cannot be turned back into its text, so those levels cannot be renamed. Each value still reaches the
    one that it reached then. `written` is its spelling in a file, if that is another.
    """
    code = category_code(value, column)
    if not old_codes or (not isinstance(value, str) and is_empty(value)):
        return code
    if (own := code_as_spelled(value if written is None else written)) in old_codes:
        return own
    if code not in old_codes:
        # Such as the live 7.0, where the policy learned "7.0" from a CSV file.
        name = _name(value if isinstance(value, str) else printed(value, column))
        if _WHOLE.fullmatch(name) and (as_float := _hashed(f"{name}.0")) in old_codes:
            return as_float
    return code


def is_printed_number(text: str) -> bool:
    return bool(_WHOLE.fullmatch(text) or _FLOAT.fullmatch(text))


def printed(value: object, column: str = "") -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, Enum):
        return printed(value.value, column)
    if is_empty(value):
        return ""
    if isinstance(value, Mapping | list | tuple | set | np.ndarray):
        raise InputError(f"column {column!r} is a category, so it needs one value, not {shown(value)}")
    if isinstance(value, Decimal) and abs(value.adjusted()) < _LONGEST_CACHED:
        whole, _, fraction = f"{value:f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".rstrip(".").replace("Infinity", "inf")
    return as_spelled(value)


@lru_cache(maxsize=4096)
def _code(text: str) -> float:
    return _hashed(_name(text))


def _name(text: str) -> str:
    text = " ".join(text.translate(_WITHOUT_WIDTH).split())
    if text in PRINTED_NAN:
        return ""
    if not text or text[0] not in "-0123456789":
        return text
    if whole := _WHOLE.fullmatch(text):
        return "0" if whole[1] == "-0" else whole[1]
    if _FLOAT.fullmatch(text):
        return _float_name(text)
    with suppress(ValueError, OverflowError):  # Such as the 30th of February, which stays text.
        if _MOMENT.fullmatch(text):
            moment = datetime.fromisoformat(text.upper())
            # A workbook or pandas holds a date as its midnight.
            return str(moment.astimezone(UTC) if moment.tzinfo else moment).removesuffix(" 00:00:00")
        if _TIME_OF_DAY.fullmatch(text):
            return str(time.fromisoformat(text))
    return text


def _float_name(text: str) -> str:
    number = float(text)
    if abs(number) > LARGEST_NUMBER or Decimal(repr(number)) != Decimal(text):
        return text  # It has digits that a float would lose.
    if number.is_integer():
        return str(int(number))
    # Frames and JSON widen the 32-bit 0.1 to 0.10000000149011612, of which a workbook keeps 15 digits.
    narrow = np.float32(number)
    return repr(float(str(narrow)) if math.isclose(narrow, number, rel_tol=5e-15) else number)


def _hashed(text: str) -> float:
    name = normalize("NFC", text.strip().casefold())
    if not name:
        return math.nan
    # 48 bits fit a float exactly; adding 1 leaves 0 free to mean "no category".
    return float(int.from_bytes(blake2b(name.encode(errors="surrogatepass"), digest_size=6).digest()) + 1)
