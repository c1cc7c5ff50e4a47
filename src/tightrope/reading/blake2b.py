"""BLAKE2b (RFC 7693) of one short message, as `rows.text.word_code` takes it from `hashlib`."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightrope.jit.kernels import inlined, kernel
from tightrope.rows.text import CODE_BYTES

_SCHEDULE = (
    "0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d "
    "2c6a0b834d75fe19 c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0"
)
"""The order in which each round takes the message's words."""
_ROUNDS = 12


class Blake2b(NamedTuple):
    initial: NDArray[np.uint64]
    schedule: NDArray[np.uint8]
    message: NDArray[np.uint64]
    work: NDArray[np.uint64]


def new_blake2b() -> Blake2b:
    fractions_of_roots = [math.isqrt(prime << 128) % 2**64 for prime in (2, 3, 5, 7, 11, 13, 17, 19)]
    orders = [[int(digit, 16) for digit in order] for order in _SCHEDULE.split()]
    return Blake2b(
        np.array(fractions_of_roots, np.uint64),
        np.resize(np.array(orders, np.uint8), (_ROUNDS, 16)),
        np.zeros(16, np.uint64),
        np.zeros(16, np.uint64),
    )


@inlined
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return word >> np.uint64(bits) | word << np.uint64(64 - bits)


@inlined
def _mix(work: NDArray[np.uint64], i: int, shift: int, first: np.uint64, second: np.uint64) -> None:
    """Column `i` of the 4 x 4 words; or, with a shift of 1, that diagonal."""
    j, k, m = 4 + (i + shift & 3), 8 + (i + 2 * shift & 3), 12 + (i + 3 * shift & 3)
    a = work[i] + work[j] + first
    d = _rotated(work[m] ^ a, 32)
    c = work[k] + d
    b = _rotated(work[j] ^ c, 24)
    a += b + second
    d = _rotated(d ^ a, 16)
    c += d
    work[i], work[j], work[k], work[m] = a, _rotated(b ^ c, 63), c, d


@kernel
def digest(hasher: Blake2b, size: int) -> int:
    """Of the first `size` bytes in `message`, whose others must be 0. It is read with its first byte highest."""
    work, message = hasher.work, hasher.message
    start = hasher.initial[0] ^ np.uint64(0x01010000 + CODE_BYTES)
    for i in range(16):
        work[i] = hasher.initial[i & 7]
    work[0], work[12], work[14] = start, work[12] ^ np.uint64(size), ~work[14]
    for turn in range(_ROUNDS):
        order = hasher.schedule[turn]
        for step in range(8):
            _mix(work, step & 3, step >> 2, message[order[2 * step]], message[order[2 * step + 1]])
    first, code = start ^ work[0] ^ work[8], 0
    for i in range(CODE_BYTES):
        code = code << 8 | int(np.int64(first >> np.uint64(8 * i)) & 255)
    return code
