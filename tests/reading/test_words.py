"""The compiled hashing of text, against the plain rule that uses `re` and `hashlib`."""

import string
from functools import cache

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import tightrope as tr
from tightrope.reading import words
from tightrope.rows import text as rules


def cells_by(hash_text, text):
    cells = np.full(rules.TEXT_CELLS, 7.0)
    hash_text(text, cells)
    return cells


@cache
def one_router():
    return tr.Dispatcher(["a"], context={"x": "text"})


def live_cells(text):
    router = one_router()
    router.learn(router.decide({"x": text}).id, 1.0)
    return router._engine.state.cells


def assert_same_every_way(text):
    expected = cells_by(rules.hash_text, text)
    # The second time, its words are remembered.
    for cells in (live_cells(text).copy(), cells_by(words.hash_text, text), live_cells(text)):
        np.testing.assert_array_equal(cells, expected)


@given(st.text() | st.text("aAbZ09Σςß İﬁ.東京😀\n\0\ud800") | st.text("abAB é", min_size=30, max_size=200))
def test_any_text(text):
    assert_same_every_way(text)


def test_a_word_of_every_length():
    letters = (string.ascii_letters + string.digits) * 3
    for size in range(130):
        assert_same_every_way(letters[size % 62 :][:size])


def test_every_character_alone_and_within_a_word():
    characters = list(map(chr, [*range(0x20100), *range(0x3FFF0, 0x40010), 0x10FFFF]))
    for at in range(0, len(characters), 1000):
        assert_same_every_way("".join(f"a{each}B {each} " for each in characters[at : at + 1000]))


def test_more_words_than_are_remembered():
    texts = [
        " ".join(f"w{n}é" if n % 9 == 0 else f"W{n}" for n in range(at, at + 1000))
        for at in range(0, 150_000, 1000)
    ]
    for text in texts + texts[:5]:
        np.testing.assert_array_equal(live_cells(text), cells_by(rules.hash_text, text))


def test_the_longest_texts():
    for text in ("a " * 4999 + "cut off", "".join(map(chr, range(0x4E00, 0x4E00 + 10_001))), "x" * 100_000):
        assert_same_every_way(text)


def test_the_cells_are_those_of_release_1():
    cells = live_cells("Is this Contract void? Ünïcode 東")
    assert {int(at): round(cells[at] * 6**0.5) for at in np.flatnonzero(cells)} == {
        20: -1,
        61: 1,
        292: 1,
        314: -1,
        325: -1,
        448: -1,
    }
