"""Decisions' ids, written and read in compiled code. `rows.arguments` has their form."""

from typing import Any

import numpy as np

from tightrope.jit.kernels import inlined, kernel
from tightrope.jit.numba_internals.objects import Characters, copy_characters, is_text, new_text
from tightrope.rows.arguments import ISSUER_DIGITS

_ZERO, _LETTERS, _DASH = ord("0"), ord("a") - 10, ord("-")
_MOST_DIGITS = len(str(2**63))
_LARGEST = 2**63 - 1
NO_TICKET = 0


def new_room() -> Characters:
    """For one character more than the longest id has."""
    return np.zeros(ISSUER_DIGITS + _MOST_DIGITS + 2, np.uint32)


@inlined
def new_id(room: Characters, issuer: int, ticket: int) -> Any:
    start, left = len(room), np.uint64(ticket)
    while left:
        start -= 1
        room[start], left = np.uint64(_ZERO) + left % np.uint64(10), left // np.uint64(10)
    start -= ISSUER_DIGITS + 1
    id = room[start:]
    for i in range(ISSUER_DIGITS):
        digit = issuer >> 4 * (ISSUER_DIGITS - 1 - i) & 15
        id[i] = digit + (_ZERO if digit < 10 else _LETTERS)
    id[ISSUER_DIGITS] = _DASH
    return new_text(id)


@kernel
def read_id(room: Characters, id: Any) -> tuple[int, int]:
    """The ticket and the issuer; NO_TICKET unless it is spelled exactly as `new_id` would."""
    size = copy_characters(id, room) if is_text(id) else 0
    digits, ticket, issuer = room[ISSUER_DIGITS + 1 : max(size, 0)], 0, 0
    is_sound = len(digits) > 0 and room[ISSUER_DIGITS] == _DASH and digits[0] != _ZERO
    for i in range(ISSUER_DIGITS):
        character = int(room[i])
        digit = character - (_ZERO if character < _ZERO + 10 else _LETTERS)
        is_sound &= (digit >= (0 if character < _ZERO + 10 else 10)) & (digit < 16)
        issuer = issuer << 4 | digit & 15
    for i in range(len(digits)):
        digit = int(digits[i]) - _ZERO
        is_sound &= (
            (digit >= 0) & (digit < 10) & (ticket <= _LARGEST // 10) & (10 * ticket <= _LARGEST - digit)
        )
        ticket = 10 * ticket + digit
    return (ticket if is_sound else NO_TICKET), issuer
