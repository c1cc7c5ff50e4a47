"""Keys, such as teams or users: text that is compared exactly, and numbered in the order of first sight."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from tightrope.errors import InputError, shown
from tightrope.rows.empty import is_empty

MOST_KEYS = 2_000_000
"""In one column."""
LONGEST_KEY = 256
"""Characters."""
_TOO_LONG = 10**LONGEST_KEY
FIRST_SWEEP = 16_384
"""With fewer keys than this, no idle one is dropped."""


def key_text(value: object, column: str) -> str:
    """A whole number is its digits, so that an id is the same key from a file, a frame or a request."""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**53:
        value = int(value)
    if isinstance(value, int | Integral) and not isinstance(value, bool) and abs(int(value)) < _TOO_LONG:
        return str(int(value))
    if is_empty(value) or (isinstance(value, str) and not value.strip()):
        raise InputError(f"column {column!r} is empty, but each job needs a key there")
    if not isinstance(value, str):
        raise InputError(
            f"column {column!r} is a key, so it must be text or a whole number, not {shown(value)}"
        )
    if len(value) > LONGEST_KEY:
        raise InputError(
            f"column {column!r} has a key of {len(value):,} characters; the most is {LONGEST_KEY}"
        )
    if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
        raise InputError(f"column {column!r} has a key that is not valid Unicode: {shown(value)}")
    return str(value)


class Directory:
    """One column's keys. It only grows, so engines can share it: a number means nothing until a job books it."""

    def __init__(self, column: str, names: Iterable[str] = (), next_sweep: int = FIRST_SWEEP) -> None:
        self.column, self.names, self.next_sweep = column, list(names), next_sweep
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.by_class: dict[type, dict[Any, int]] = {str: self.numbers, np.str_: self.numbers}
        """The numbers of the values that have been read, which compiled code looks up."""
        self._refusals = 0

    @property
    def is_crowded(self) -> bool:
        return len(self.names) >= self.next_sweep

    def number_of(self, value: object) -> int:
        """A key that is new gets the next number."""
        if type(value) is str and (number := self.numbers.get(value)) is not None:
            return number
        if (number := self.numbers.get(name := key_text(value, self.column))) is not None:
            if type(value) in (int, np.int64, np.int32):
                self.by_class.setdefault(type(value), {})[value] = number
            return number
        if len(self.names) >= MOST_KEYS:
            self._refusals += 1
            if self._refusals.bit_count() == 1:  # Some may have become idle, but looking takes long.
                self.next_sweep = MOST_KEYS
            raise InputError(
                f"column {self.column!r} already has {MOST_KEYS:,} keys in use, which is the most supported; "
                "delete some, or split the traffic over several policies"
            )
        self.names.append(name)
        self.numbers[name] = number = len(self.names) - 1
        return number
