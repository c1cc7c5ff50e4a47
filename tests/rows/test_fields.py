import math
from decimal import Decimal

import numpy as np
import pytest

from tightrope import InputError
from tightrope.rows.categories import category_code
from tightrope.rows.fields import RowFormat


def read(value, kind="number", **options):
    layout = RowFormat()
    layout.add("size", kind, "context", **options)
    cells = np.zeros(layout.width)
    layout.read({"size": value, "unused": object()}, cells)
    return cells.tolist()


def test_a_column_asked_for_twice_fills_one_place():
    layout = RowFormat()
    starts = [
        layout.add("x", "array", "a", width=3),
        layout.add("y", "number", "b"),
        layout.add("y", "number", "c"),
    ]
    assert (starts, layout.width) == ([0, 3, 3], 4)


@pytest.mark.parametrize(
    "one", [1, 1.0, True, np.True_, np.int8(1), np.float16(1), np.float32(1), Decimal(1)]
)
def test_any_kind_of_number_will_do(one):
    assert read(one) == [1]
    assert read([one, 2], "array", width=2) == [1, 2]


@pytest.mark.parametrize("empty", [None, math.nan, np.float32("nan"), Decimal("NaN")])
def test_an_empty_cell_is_ordinary_only_where_it_is_optional(empty):
    assert np.isnan(read(empty, optional=True) + read(empty, "category")).all()
    assert np.isnan(read([1, empty], "array", width=2, optional=True)).tolist() == [False, True]
    with pytest.raises(InputError, match="column 'size'"):
        read(empty)


@pytest.mark.parametrize(
    "bad",
    ["12", math.inf, -math.inf, np.float32("inf"), 1e101, 10**400, 1j, [1]],
    ids=lambda bad: type(bad).__name__,
)
def test_text_and_infinity_are_refused(bad):
    with pytest.raises(InputError, match="column 'size'"):
        read(bad, optional=True)
    with pytest.raises(InputError, match="size"):
        read([1, bad], "array", width=2, optional=True)


@pytest.mark.parametrize("bad", [[1], [[1, 2]], 3, "12", None])
def test_an_array_of_another_shape_is_refused(bad):
    with pytest.raises(InputError, match="a list of 2 numbers"):
        read(bad, "array", width=2)


@pytest.mark.parametrize(
    ("row", "message"),
    [({"Size": 1}, "no column 'size', which reward needs; did you mean 'Size'")]
    + [(row, "must map column names") for row in (None, [1], "size", np.ones(1))],
)
def test_a_row_without_the_column_is_refused(row, message):
    layout = RowFormat()
    layout.add("size", "number", "reward")
    with pytest.raises(InputError, match=message):
        layout.read(row, np.zeros(1))


def test_spellings_of_a_category_share_a_code_that_no_other_has():
    groups = [
        ["law", " Law ", np.str_("LAW")],
        [7, 7.0, "7", np.int64(7), np.float32(7)],
        [True, "true", np.True_],
        [7.5, "7.5"],
        ["x" * 300, "X" * 300],
        ["x" * 301],
    ]
    codes = [{category_code(value) for value in group} for group in groups]
    assert [len(group) for group in codes] == [1] * len(groups)
    assert len(set().union(*codes)) == len(groups)
    assert math.isnan(category_code("  "))


def test_a_category_is_one_value():
    with pytest.raises(InputError, match="'size' is a category"):
        read(["law", "maths"], "category")
