"""`rows.text.hash_text`, compiled, with the same result to the last bit.

The codes of recent words are remembered. A new word in ASCII is hashed here. Any other needs Unicode's tables, so
Python gives its code once.
"""

import math
import re
import secrets
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightrope.jit.kernels import Entry, inlined, is_compiled, kernel
from tightrope.jit.numba_internals.objects import ANY, Characters, copy_characters
from tightrope.jit.state import Floats, Ints
from tightrope.reading.blake2b import Blake2b, digest, new_blake2b
from tightrope.rows import text as rules
from tightrope.rows.text import LONGEST_WORD, MOST_CHARACTERS, TEXT_CELLS

# A character's class. That of a letter or digit in ASCII is its lower case.
_SEPARATOR, _UNSPACED, _FOREIGN = 0, 1, 128
_LAST_CLASSED = 0x40000
_MEMORY_BITS = 16
_SIZE, _LAST, _FINGERPRINT, _CODE = range(4)
_UNKNOWN = -1


class Words(NamedTuple):
    """One serves the whole process, since a kernel keeps the interpreter lock and leaves nothing half done."""

    classes: NDArray[np.uint8]
    multiplier: int
    """Of the fingerprints. It is random, so that nobody can write two words that share one."""
    remembered: Ints
    """In each place, the latest two fingerprints and their codes."""
    characters: Characters
    found: Ints
    """(word, 4)"""
    seen: Ints
    """A hash set of one text's codes."""
    hasher: Blake2b


@cache
def shared_words() -> Words:
    classes = np.zeros(_LAST_CLASSED + 1, np.uint8)
    for kind, ranges in ((_FOREIGN, rules.SPACED), (_UNSPACED, rules.UNSPACED)):
        for first, last in re.findall("(.)(?:-(.))?", ranges):
            classes[ord(first) : ord(last or first) + 1] = kind
    classes[:128] = np.where(classes[:128], list(bytes(range(128)).lower()), _SEPARATOR)
    return Words(
        classes,
        secrets.randbits(63) | 1,
        np.zeros((2**_MEMORY_BITS, 2, 2), np.int64),
        np.zeros(MOST_CHARACTERS, np.uint32),
        np.zeros((MOST_CHARACTERS + 1, 4), np.int64),
        np.zeros(4 * MOST_CHARACTERS + 2, np.int64),
        new_blake2b(),
    )


@inlined
def _class_of(words: Words, position: int) -> int:
    return int(words.classes[min(words.characters[np.uint64(position)], np.uint32(_LAST_CLASSED))])


@inlined
def _place(fingerprint: int) -> np.uint64:
    return np.uint64(fingerprint) >> np.uint64(64 - _MEMORY_BITS)


@kernel
def _split(words: Words, size: int, found: Ints) -> int:
    """Returns the number of words. It has no branch, since one would be mispredicted at both ends of each word."""
    count = fingerprint = 0
    run = LONGEST_WORD
    for position in range(size):
        kind, character = _class_of(words, position), int(words.characters[np.uint64(position)])
        goes_on = (kind > _UNSPACED) & (run < LONGEST_WORD)
        fingerprint = (
            (fingerprint & -int(goes_on)) ^ (kind if character < 128 else character)
        ) * words.multiplier
        run = (run & -int(goes_on)) + 1
        word = found[np.uint64(count - int(goes_on))]
        word[_SIZE], word[_LAST], word[_FINGERPRINT] = run, position, fingerprint
        count += int(kind != _SEPARATOR) - int(goes_on)
        run = run if kind > _UNSPACED else LONGEST_WORD
    return count


@inlined
def _remember(words: Words, fingerprint: int, code: int) -> None:
    pair = words.remembered[_place(fingerprint)]
    if pair[0, 0] != fingerprint:
        pair[1, 0], pair[1, 1], pair[0, 0], pair[0, 1] = pair[0, 0], pair[0, 1], fingerprint, code


@kernel
def _code_if_ascii(words: Words, start: int, stop: int) -> int:
    message = words.hasher.message
    for i in range(len(message)):
        message[i] = 0
    for i in range(stop - start):
        if words.characters[start + i] >= 128:
            return _UNKNOWN
        message[i >> 3] |= np.uint64(_class_of(words, start + i) << 8 * (i & 7))
    return digest(words.hasher, stop - start)


@kernel
def _look_up(words: Words, found: Ints) -> bool:
    """Returns whether every word has its code."""
    is_whole = True
    for i in range(len(found)):
        word = found[i]
        pair = words.remembered[_place(word[_FINGERPRINT])]
        entry = pair[np.uint64(pair[0, 0] != word[_FINGERPRINT])]
        word[_CODE] = entry[1]
        if entry[0] != word[_FINGERPRINT]:
            word[_CODE] = _code_if_ascii(words, word[_LAST] + 1 - word[_SIZE], word[_LAST] + 1)
            if word[_CODE] == _UNKNOWN:
                is_whole = False
            else:
                _remember(words, word[_FINGERPRINT], word[_CODE])
    return is_whole


@kernel
def _add_up(words: Words, found: Ints, cells: Floats) -> None:
    seen, size, distinct = words.seen, 2, 0
    while size < 2 * len(found):
        size *= 2
    for i in range(size):
        seen[i] = _UNKNOWN
    for i in range(len(cells)):
        cells[i] = 0.0
    for i in range(len(found)):
        code = found[i, _CODE]
        at = code >> 16 & size - 1
        while (seen[at] != _UNKNOWN) & (seen[at] != code):
            at = at + 1 & size - 1
        is_new, seen[at] = seen[at] == _UNKNOWN, code
        distinct += is_new
        cells[code & TEXT_CELLS - 1] += is_new * (-1 if code & TEXT_CELLS else 1)
    length = math.sqrt(distinct) if distinct else math.nan
    for i in range(len(cells)):
        cells[i] /= length


@kernel
def hash_known(words: Words, text: Any, cells: Floats) -> bool:
    """False if Python must give a code."""
    size = copy_characters(text, words.characters)
    found = words.found[: _split(words, size, words.found)]
    if size < 0 or not _look_up(words, found):
        return False
    _add_up(words, found, cells)
    return True


@Entry
def _find(words: Words, text: Any, found: Ints) -> int:
    size = copy_characters(text, words.characters)
    count = _split(words, size, found)
    _look_up(words, found[:count])
    return count if size >= 0 else -1


@Entry
def _finish(words: Words, found: Ints, cells: Floats) -> None:
    for i in range(len(found)):
        _remember(words, found[i, _FINGERPRINT], found[i, _CODE])
    _add_up(words, found, cells)


def bind_entries() -> tuple[Any, Any]:
    words = shared_words()
    return _find.bind(words, ANY, words.found), _finish.bind(words, words.found, np.zeros(TEXT_CELLS))


_entries = cache(bind_entries)


def hash_text(text: str, cells: Floats) -> None:
    if not is_compiled(shared_words()) or not cells.flags.c_contiguous:
        return rules.hash_text(text, cells)
    text = str.__str__(text)  # A subclass may have its own idea of its length.
    (find, finish), found = _entries(), np.empty((min(len(text), MOST_CHARACTERS), 4), np.int64)
    if (count := find(text, found)) < 0:
        raise MemoryError
    for i in (found[:count, _CODE] == _UNKNOWN).nonzero()[0].tolist():
        stop = found.item(i, _LAST) + 1
        found[i, _CODE] = rules.word_code(text[stop - found.item(i, _SIZE) : stop])
    finish(found[:count], cells)
    return None
