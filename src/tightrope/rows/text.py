"""Text as numbers: each distinct word adds 1 or -1 to the cell that it hashes to.

Saved policies depend on every constant here. `reading.words` is the compiled form.
"""

import math
import re
from functools import lru_cache
from hashlib import blake2b
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

TEXT_CELLS = 512
MOST_CHARACTERS, LONGEST_WORD = 10_000, 40
CODE_BYTES = 7

# Ranges are spelled out because \w differs between regex engines, and between versions of Unicode.
SPACED = (
    "0-9A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u060b\u0620-\u06d3\u06d5-\u0963\u0966-\u0dff"
    "\u10a0-\u135f\u1369-\u177f\u1800-\u1fff\uac00-\ud7a3\ufb00-\ufdff\ufe70-\ufefc"
    "\uff10-\uff19\uff21-\uff3a\uff41-\uff5a"
)
UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u2600-\u27bf\u3040-\ua4cf\uf900-\ufaff\uff66-\uff9f\U00010000-\U0003ffff"
)
_WORD = f"[{SPACED}]{{1,{LONGEST_WORD}}}|[{UNSPACED}]"
"""A run of letters and digits; or one emoji, or one character of a script that has no spaces."""


@lru_cache(maxsize=2**16)
def word_code(word: str) -> int:
    """The same in every process, and in any letter case."""
    plain = normalize("NFKC", word).casefold()
    return int.from_bytes(blake2b(plain.encode(), digest_size=CODE_BYTES).digest())


def hash_text(text: str, cells: NDArray[np.float64]) -> None:
    """Fill `cells` with a vector of length about 1, or with NaN if the text has no word."""
    codes = set(map(word_code, re.findall(_WORD, text[:MOST_CHARACTERS])))
    if not codes:
        cells[:] = math.nan
        return
    counts = np.bincount(
        np.fromiter(codes, np.int64, len(codes)) % (2 * TEXT_CELLS), minlength=2 * TEXT_CELLS
    )
    np.divide(counts[:TEXT_CELLS] - counts[TEXT_CELLS:], math.sqrt(len(codes)), out=cells)
