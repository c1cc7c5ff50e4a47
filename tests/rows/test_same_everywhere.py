"""A value means the same in a live row, through the client, and in every kind of table."""

import csv
import enum
import json
import math
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import tightrope as tr
from tightrope.client.rows import sendable
from tightrope.rows.categories import category_code
from tightrope.rows.fields import RowFormat
from tightrope.tables.reader import read_table

DAY = datetime(2024, 1, 5)
CATEGORIES = {
    "whole": lambda draw: draw.randint(-20, 20) * 10 ** draw.randint(0, 9),
    "whole float": lambda draw: float(draw.randint(-20, 20) * 10 ** draw.randint(0, 18)),
    "fraction": lambda draw: float(f"{draw.randint(-999, 999)}e-{draw.randint(1, 9)}"),
    "float32": lambda draw: np.float32(draw.randint(-99, 99) / 10),
    "decimal": lambda draw: Decimal(draw.randint(-20, 20)) + Decimal(draw.choice(["0.00", "0.25"])),
    "truth": lambda draw: draw.random() < 0.5,
    "date": lambda draw: DAY.date() + timedelta(draw.randint(0, 400)),
    "moment": lambda draw: DAY + timedelta(hours=6 * draw.randint(0, 40)),
    "time": lambda draw: time(draw.randint(1, 23), 30),
    "code": lambda draw: draw.choice(["007", "7", "1.10", "1.1", "+7", "NA", "Nan", " Law ", "1,2,3"]),
}
OTHERS = {
    ("number", "float"): lambda draw: draw.randint(-(10**6), 10**6) / 64,
    ("number", "truth"): CATEGORIES["truth"],
    ("number", "decimal"): CATEGORIES["decimal"],
    ("flag", "truth"): CATEGORIES["truth"],
    ("flag", "text"): lambda draw: draw.choice(["Yes", "n", "TRUE", "0", "1.0"]),
    ("text", "words"): lambda draw: " ".join(draw.sample(["Sum", "7.0", "naïve", "猫", "a,b"], 2)),
    ("vector", "floats"): lambda draw: [draw.randint(-9, 9) / 4 for _ in range(3)],
}
COLUMNS = {("category", name): value for name, value in CATEGORIES.items()} | OTHERS


def row_format(kind):
    row = RowFormat()
    row.add("x", kind, "context", optional=kind != "flag", width={"text": 512, "vector": 3}.get(kind, 1))
    row.add("other", "number", "reward")
    return row


def live(kind, rows):
    row = row_format(kind)
    cells = np.zeros((len(rows), row.width))
    for values, into in zip(rows, cells, strict=True):
        row.read(values, into)
    return cells


def table(kind, source, **data):
    return read_table(source, row_format(kind), tr.Problem("dispatch", actions=["a"], data=data)).cells


def tables(rows, folder):
    """The rows as each library and format has them."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    frame, pandas = pl.DataFrame(columns), pd.DataFrame(columns)
    yield from {"dict": columns, "Polars": frame, "pandas": pandas}.items()
    yield "Arrow", type("Stream", (), {"__arrow_c_stream__": frame.__arrow_c_stream__})()
    writers = {"parquet": frame.write_parquet, "jsonl": frame.write_ndjson}
    writers["python.csv"] = lambda path: write_with_csv(path, rows)
    writers["pandas.tsv"] = lambda path: pandas.to_csv(path, sep="\t", index=False)
    writers["xlsx"] = lambda path: write_workbook(path, rows)
    if not frame["x"].dtype.is_nested():
        writers["polars.csv"] = frame.write_csv
    if frame["x"].dtype.is_float():
        writers["comma.csv"] = lambda path: frame.write_csv(path, separator=";", decimal_comma=True)
    for name, write in writers.items():
        write(folder / name)
        yield name, folder / name


def write_with_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def write_workbook(path, rows):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        sheet = book.add_worksheet()
        for at, cells in enumerate([rows[0], *(row.values() for row in rows)]):
            sheet.write_row(at, 0, [json.dumps(cell) if isinstance(cell, list) else cell for cell in cells])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("kind", "name"), COLUMNS)
def test_every_format_gives_the_cells_of_the_live_rows(kind, name, seed, tmp_path):
    draw = random.Random(seed)
    values = [COLUMNS[kind, name](draw) for _ in range(12)] + [None] * (kind != "flag" and seed > 0)
    rows = [{"x": value, "other": 0.5} for value in values]
    expected = live(kind, rows)
    if kind == "category":
        assert len(set(expected[:12, 0])) == len(set(values[:12]))
    for format, source in tables(rows, tmp_path):
        np.testing.assert_array_equal(table(kind, source), expected, err_msg=format)
    encode = msgspec.json.Encoder(decimal_format="number").encode
    for form in (rows, pd.DataFrame(rows).to_dict("records"), pl.DataFrame(rows).to_dicts()):
        np.testing.assert_array_equal(live(kind, form), expected)
        np.testing.assert_array_equal(
            live(kind, [json.loads(encode(sendable(r, {}))) for r in form]), expected
        )


class Tier(enum.Enum):
    GOLD = "gold"


def test_spellings_of_one_value_are_one_category_and_codes_stay_apart():
    groups = [
        [7, "7.0", "7.00", Decimal("7.00"), Decimal("0.7e1")],
        [0, -0.0, "-0.0", Decimal("0.00")],
        [1000, "1e3", "1E+03", "1.0e3", Decimal("1E+3")],
        [1e-5, "1e-05", "0.00001", np.float32(1e-5)],
        [1.1, "1.1", Decimal("1.10"), np.float32(1.1), float(np.float32(1.1))],
        [2**63 + 1, f"{2**63 + 1}.0"],
        [date(2024, 1, 5), DAY, pd.Timestamp(DAY), np.datetime64(DAY, "ns"), "2024-01-05T00:00"],
        [
            DAY.replace(tzinfo=UTC),
            DAY.replace(hour=1, tzinfo=timezone(timedelta(hours=1))),
            "2024-01-05T00:00Z",
        ],
        [Tier.GOLD, "Gold"],
        *([text] for text in ["007", "07.0", "+7", "7,0", "1.10", "10e2", "1e999", "2e999", 2**63, True, 1]),
        *(
            [text]
            for text in ["0.1", "0.10000000000000000001", "2024-02-30T00:00", "Nan", "NA", "-", math.inf]
        ),
    ]
    codes = [{category_code(value) for value in group} for group in groups]
    assert [group for group, found in zip(groups, codes, strict=True) if len(found) > 1] == []
    assert len(set().union(*codes)) == len(groups)


@pytest.mark.parametrize("kind", ["category", "number", "text", "vector"])
@pytest.mark.parametrize("empty", [None, math.nan, pd.NA, pd.NaT, Decimal("NaN"), np.datetime64("NaT", "s")])
def test_each_librarys_missing_value_is_an_empty_cell(kind, empty):
    some = {"category": "a", "number": 1.5, "text": "a", "vector": [1, 2, 3]}[kind]
    rows = [{"x": some, "other": 0}, {"x": empty, "other": 0}]
    assert np.isnan(live(kind, rows)[1, :-1]).all()
    assert sendable(rows[1], {})["x"] is None
    np.testing.assert_array_equal(table(kind, {"x": [some, empty], "other": [0, 0]}), live(kind, rows))


@pytest.mark.parametrize("kind", ["category", "number", "vector"])
def test_a_printed_nan_is_an_empty_cell(kind, tmp_path):
    (tmp_path / "jobs.csv").write_text("x,other\nNaN,1\nnan,1\n")
    assert np.isnan(table(kind, tmp_path / "jobs.csv")[:, :-1]).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_column_of_mixed_types_keeps_each_value(seed):
    draw = random.Random(seed)
    makers = draw.sample([*CATEGORIES.values(), lambda draw: Tier.GOLD], 2)
    values = [draw.choice(makers)(draw) for _ in range(8)]
    np.testing.assert_array_equal(
        table("category", {"x": values, "other": [0] * 8})[:, 0], [category_code(value) for value in values]
    )


@pytest.mark.parametrize(
    ("text", "data", "meant"),
    [
        ("x;other\n7,0;1\n1,10;1", {}, [7, "1,10"]),
        ("x\tother\n7,5\t0,5", {}, [7.5]),
        ('x,other\n"7,5",1', {"decimal": ","}, [7.5]),
        ("x;other\n7,5;0.5", {}, ["7,5"]),
        ("x\tother\n7,5\t1", {}, ["7,5"]),
        ("x;other\n1,2;0,5\n1,2,3;1", {}, ["1,2", "1,2,3"]),
    ],
)
def test_a_comma_in_a_category_is_a_decimal_mark_only_if_the_file_has_those(text, data, meant, tmp_path):
    (tmp_path / "jobs.csv").write_text(text)
    found = table("category", tmp_path / "jobs.csv", **data)[:, 0]
    assert found.tolist() == [category_code(value) for value in meant]


def test_actions_are_matched_as_categories_but_an_exact_name_wins(tmp_path):
    (tmp_path / "past.csv").write_text("action,reward\n1.0,1\nnan,1\nNaN,1\n")
    assert tr.warm_start(tr.Dispatcher(["1", "nan"]), tmp_path / "past.csv") == 2
