import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tightrope as tr
from tightrope.dispatch.engine import Engine
from tightrope.tables.reader import read_table


def problem(context, **keys):
    return tr.Problem("dispatch", actions=["a", "b"], context=context, **keys)


def live_cells(kind, values):
    rows = [{"x": value} for value in values]
    row = Engine(problem({"x": kind})).fitting(rows).row
    cells = np.zeros((len(rows), row.width))
    for entry, line in zip(rows, cells, strict=True):
        row.read(entry, line)
    return cells


def table_cells(kind, source):
    stated = problem({"x": kind})
    return read_table(source, Engine(stated).row, stated).cells


@given(st.lists(st.none() | st.text() | st.text("aAbΣς İß.東京😀\n"), min_size=1, max_size=8))
def test_a_table_of_text_has_the_cells_of_live_rows(texts):
    np.testing.assert_array_equal(table_cells("text", {"x": texts}), live_cells("text", texts))


def test_every_character_is_read_alike_by_both():
    characters = [chr(code) for code in range(0x20100) if not 0xD800 <= code < 0xE000]
    texts = ["".join(characters[at : at + 50]) for at in range(0, len(characters), 50)]
    texts.append("é " * 4999 + "cut off")
    np.testing.assert_array_equal(table_cells("text", {"x": texts}), live_cells("text", texts))


def test_text_is_its_distinct_words():
    many = " ".join(f"w{number}" for number in range(200))
    cells = live_cells("text", ["Red fox, red FOX!", "fox red", "東京", "京 東", many, "?!", None])
    assert (cells[0] == cells[1]).all()
    assert (cells[2] == cells[3]).all()
    assert np.abs(cells[0][cells[0] != 0]) == pytest.approx([0.5**0.5] * 2)
    assert np.linalg.norm(cells[4]) == pytest.approx(1, abs=0.15)
    assert cells[4].min() < 0 < cells[4].max()
    assert np.isnan(cells[5:]).all()
    assert (live_cells("text", ["a " * 5000 + "beyond"]) == live_cells("text", ["a"])).all()


def test_text_is_hashed_the_same_in_another_process():
    script = (
        "import numpy; from tightrope.rows.text import hash_text; cells = numpy.zeros(512);"
        "hash_text('Is this contract void?', cells); print(cells.tolist())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": "7"}
    )
    assert json.loads(printed) == live_cells("text", ["Is this contract void?"])[0].tolist()


def test_vectors_are_the_same_in_every_form(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
    lists = [None, *vectors[1:].tolist()]
    expected = np.vstack([np.full(5, np.nan), vectors[1:]])
    frame = pl.DataFrame({"x": lists, "n": range(4)})
    frame.cast({"x": pl.Array(pl.Float32, 5)}).write_parquet(tmp_path / "x.parquet")
    frame.with_columns(x=pl.Series([None, *map(json.dumps, lists[1:])])).write_csv(tmp_path / "x.csv")
    for source in [frame, {"x": lists}, {"x": expected}, tmp_path / "x.parquet", tmp_path / "x.csv"]:
        np.testing.assert_array_equal(table_cells("vector", source), expected)
    for values in [lists, [[], *vectors[1:]], list(expected)]:
        np.testing.assert_array_equal(live_cells("vector", values), expected)


@pytest.mark.parametrize(
    "bad", [[1.0], np.ones(3), [1.0, None], np.array([1, np.nan]), np.array([-np.inf, 1]), [0.0] * 5000]
)
def test_a_bad_vector_is_named(bad):
    with pytest.raises(tr.InputError, match="x"):
        live_cells("vector", [[1.0, 2.0], bad])
    with pytest.raises(tr.InputError, match=r"row 1 .*x"):
        table_cells("vector", {"x": [[1.0, 2.0], list(bad)]})


@pytest.mark.parametrize(("kind", "bad"), [("vector", "1 2"), ("vector", 1.5), ("text", 3), ("text", ["a"])])
def test_a_cell_of_another_type_is_named(kind, bad):
    with pytest.raises(tr.InputError, match="'x'"):
        live_cells(kind, [bad])
    with pytest.raises(tr.InputError, match="'x'"):
        table_cells(kind, {"x": [bad]})


def test_each_list_of_a_column_keeps_its_own_numbers():
    values = [[1, 2], [0.5, 1.5], None, np.array([0.25, 3], np.float32), np.nan]
    expected = [[1, 2], [0.5, 1.5], [np.nan] * 2, [0.25, 3], [np.nan] * 2]
    np.testing.assert_array_equal(table_cells("vector", {"x": values}), expected)


def test_the_first_good_row_sets_a_length_that_is_saved(tmp_path):
    router = tr.Dispatcher(["a", "b"], context={"u": "vector", "v": "vector", "n": "number"})
    good = {"u": None, "v": [1, 2, 3], "n": 9}
    with pytest.raises(tr.InputError, match="'n'"):
        router.decide({"u": [1], "v": [1], "n": "bad"})
    with pytest.raises(tr.InputError, match="row 1 of the batch"):
        router.decide_many([{**good, "v": [1]}, good])
    with pytest.raises(tr.InputError):
        router.decide({**good, "v": [1]}, time="never")
    first = router.decide(good)
    router.decide_many([{**good, "u": np.ones(2, np.float32)}])
    np.testing.assert_array_equal(router._engine.state.pending.context[1], [9, np.nan, np.nan, 1, 2, 3])
    router.save(tmp_path / "state")
    router = tr.load(tmp_path / "state")
    router.configure(seed=3)
    with pytest.raises(tr.InputError, match="'v' has 2 numbers, but its first vector had 3"):
        router.decide({**good, "v": [1, 2]})
    router.learn(first.id, 1.0)
    assert (router.rounds, router.pending) == (2, 1)


@pytest.mark.parametrize("kind", ["text", "vector"])
def test_the_published_algorithm_refuses_both(kind):
    with pytest.raises(tr.InputError, match=r"context\.x"):
        tr.Dispatcher(["a"], context={"x": kind}, policy="pessimistic-optimistic")


@pytest.mark.parametrize("kind", ["text", "vector"])
def test_the_offline_model_uses_both(kind):
    random = np.random.default_rng(0)
    topic = random.integers(2, size=600)
    columns = {
        "text": [f"{['law', 'maths'][entry]} w{random.integers(99)}" for entry in topic],
        "vector": random.normal(size=(600, 100)) + topic[:, None],
    }
    result = tr.backtest(
        problem({"x": kind}, reward="{action}"), {"x": columns[kind], "a": topic, "b": 1 - topic}
    )
    assert result.yardsticks["offline_model"].objective > 570
