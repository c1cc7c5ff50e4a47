"""Rows as JSON.

The library ignores a column that its problem does not read, whatever is in it. Only the service knows which
those are. So a cell that cannot be sent is left out, and is refused only if the service then misses it.
"""

from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np

from tightrope.errors import InputError, shown
from tightrope.problem.checks import LARGEST_NUMBER, finite
from tightrope.rows.arguments import CONTEXT_ARRAY, Row
from tightrope.rows.empty import is_empty
from tightrope.rows.fields import read_array


def sendable(row: Row, left_out: dict[str, str]) -> dict[str, Any]:
    """The cells that JSON can carry. `left_out` gets the reason for each other column."""
    cells = {}
    for name, value in row.items() if isinstance(row, Mapping) else [(CONTEXT_ARRAY, row)]:
        column = name if isinstance(name, str) else shown(name)
        try:
            cells[_text(column, column)] = _cell(value, column)
        except InputError as reason:
            left_out.setdefault(column, str(reason))
        except Exception as error:  # An unknown object may raise anything when it is looked at.
            left_out.setdefault(column, f"column {column!r} cannot be sent as JSON: {error!r}")
    return cells


def next_values(values: Any, key: str) -> list[Any]:
    """One column of `ahead`: numbers, or for a domain arrays of them."""
    if (
        isinstance(values, str | bytes | Mapping)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) == 0
    ):
        raise InputError(f"{key} must be a list of the column's next values, not {shown(values)}")
    return [_cell(value, f"{key}[{lead}]") for lead, value in enumerate(values)]


def explained(refusal: str, left_out: Mapping[str, str]) -> str:
    """The service's refusal, with the true reason if it is about a column that was left out."""
    which_row, missing, rest = refusal.partition("the row has no column ")
    if not (missing and left_out):
        return refusal
    for column, reason in left_out.items():
        if rest.startswith(repr(column)):
            return which_row + reason
    return f"{refusal} (another was left out: {next(iter(left_out.values()))})"


def _cell(value: Any, column: str) -> Any:
    if type(value) in (float, bool) and abs(value) <= LARGEST_NUMBER:  # A gateway sends two for each model.
        return value
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, np.datetime64) and not is_empty(value):
        return str(value)  # In nanoseconds, `tolist` would make it a number.
    if hasattr(value, "tolist") and getattr(value, "ndim", 1) <= 1:
        value = value.tolist()
    if isinstance(value, str):
        return _text(value, column)
    if is_empty(value):
        return None
    if isinstance(value, bool):
        return value
    if isinstance(value, Real | Decimal):
        number = finite(f"column {column!r}", value)
        return int(value) if isinstance(value, int) else value if type(value) is Decimal else number
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return _numbers(value, column)
    if type(value) is timedelta or isinstance(value, UUID):
        return value
    if isinstance(value, date | time):
        return value.isoformat().replace("+00:00", "Z")
    raise InputError(f"column {column!r} has {shown(value)}, which cannot be sent as JSON")


def _text(text: str, column: str) -> str:
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        raise InputError(f"column {column!r} has half a character, which cannot be sent as JSON") from None


def _numbers(entries: Sequence[Any], column: str) -> Any:
    if not entries:
        return []
    return read_array(entries, column, len(entries), optional=True).astype(float).tolist()
