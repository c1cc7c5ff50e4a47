import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tightrope as tr
from tightrope.backtesting.rounds import round_order
from tightrope.rows.fields import RowFormat
from tightrope.tables.reader import read_table

COLUMNS = {"town": ["Zürich", "a, b", None], "size": [1234.5, None, -2.0], "won": [1, 0, 1]}
CLEAN = 'town,size,won\nZürich,1234.5,1\n"a, b",,0\n,-2,1\n'
ROW = RowFormat()
ROW.add("town", "category", "context.town", optional=True)
ROW.add("size", "number", "context.size", optional=True)
ROW.add("won", "number", "reward")


def problem(constraints=None, seed=0, **data):
    return tr.Problem(kind="dispatch", actions=["a"], constraints=constraints, seed=seed, data=data)


@pytest.fixture
def read(tmp_path):
    def read(content, row=ROW, constraints=None, **data):
        path = tmp_path / "jobs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, row, problem(constraints, **data))

    return read


def row_by_row():
    cells = np.empty((3, ROW.width))
    for at, values in enumerate(zip(*COLUMNS.values(), strict=True)):
        ROW.read(dict(zip(COLUMNS, values, strict=True)), cells[at])
    return cells


@pytest.mark.parametrize("frame", [dict, pl.DataFrame, pl.LazyFrame, pd.DataFrame])
def test_frames_read_as_live_rows_do(frame):
    np.testing.assert_array_equal(read_table(frame(COLUMNS), ROW, problem()).cells, row_by_row())


def test_parquet_is_read_whatever_its_name(tmp_path):
    pl.DataFrame(COLUMNS).write_parquet(path := tmp_path / "jobs [1].pq")
    np.testing.assert_array_equal(read_table(path, ROW, problem()).cells, row_by_row())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,\n", ",\n")),
        'Jobs, 5" disks\n\n' + CLEAN,
        CLEAN.replace("ü", "u\u0308"),
        CLEAN + "Total,1232.5,2\n",
        CLEAN.replace("won\n", "won,\n"),
        CLEAN.replace(",-2", "town,size,won\n,-2"),
        CLEAN.replace(",-2", "\ufefftown,size,won\n,-2"),
        CLEAN.replace("1234.5", '" $1,234.50 "').replace("-2", " $(2.00)"),
        "sep=;\n Town ;SIZE;Won\nZÜRICH ;1.234,50 €;yes\na, b;;No\n;-2,00 €;TRUE",
        'town\tsize\twon\nZürich\t"$1,234.50"\t100%\na, b\t\t0%\n\t($2.00)\t100 %\n',
        'note|won|town|size\n"two\n""lines"""|1|Zürich|1 234,5\n5" disk|0|a, b|\n|1||\u22122\n',
        'town, size, won\nZürich, 1234.5, 1\n "a, b", , 0\n, -2, 1\n',
    ],
)
def test_files_as_they_are_saved(read, content):
    np.testing.assert_array_equal(read(content).cells, row_by_row())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("town,size,won\n", "has no rows"),
        ("town,size,wno\na,1,1\n", "no column 'won', which reward needs; did you mean 'wno'"),
        ("town,size,won,won\na,1,1,0\n", "more than one column named 'won'"),
        ('town,size,won\n"a\nb",1,1\n\na,big,1\n', "jobs.csv, line 5, column 'size': 'big' is not a number"),
        ("town,size,won\na,inf,1\n", "finite"),
        ("town,size,won\na,1,NaN\n", "finite"),
        ("town,size,won\na,1,\n", "empty, but reward needs"),
        ("town,size,won\na,1,1\na,1,5,1\n", "line 3.*put quotes"),
        ("town,size,won\na,1,1\na,1\n", "line 3.*this line has 2"),
        ("town;size;won\na;4.379;1\n", "set data.decimal"),
        ("town;size;won\na;4.5;1\nb;4,5;1\n", "line 3.*decimal mark"),
        ("town,size,won\na,$4,1\nb,€4,1\n", "another currency"),
        ("town:size:won\na:1:1\n", "data.separator"),
        ("town,size,won\na,1,1\nb,2,1\nc,4,1\n,7,3\n", "data.totals"),
        (b"\x00\x01\x02", "data.encoding"),
        (b"PAR1 cut short", "cannot be read"),
    ],
)
def test_bad_files_name_the_cause(read, content, message):
    with pytest.raises(tr.InputError, match=message):
        read(content)


def test_data_keys_settle_what_is_ambiguous(read):
    assert read("town;size;won\na;4.379;1\n", decimal=",").cells[0, 1] == 4379
    assert read("town;size;won\na;4.379;1\n", decimal=".").cells[0, 1] == 4.379
    assert read("town:size:won\na:3:1\n", separator=":").cells[0, 1] == 3
    sums = "town,size,won\na,1,1\nb,2,1\nc,4,1\n,7,3\n"
    assert [len(read(sums, totals=totals).cells) for totals in (True, False)] == [3, 4]
    polish = "town,size,won\nŁódź,1,1\n"
    assert read(polish.encode("cp1250"), encoding="cp1250").cells[0, 0] == read(polish).cells[0, 0]


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("{0}Total,7,3\nSource: our shop,,0\n", 5),
        ("{0}Total,7,3\ntown,size,won\n{0}Total,7,3\n", 5),
        ('{0}"North Total",7,3\n{0}South Total,7,3\nGrand Total,14,6\n', 5),
        ("d,1,1\nSubtotal:,1,1\n{0}Subtotal:,7,3\n{0}", 7),
        ("Total for May,7,3\n{0}", 2),
    ],
)
def test_totals_above_the_last_row_are_not_replayed_in_silence(read, rows, line):
    content = "town,size,won\n" + rows.format("a,1,1\nb,2,1\nc,4,1\n")
    with pytest.raises(tr.InputError, match=rf"line {line}: this row is the sum.*data\.totals"):
        read(content)
    assert 7 in read(content, totals=False).cells[:, 1]


def test_a_label_alone_or_a_sum_alone_is_no_subtotal(read):
    assert read("town,size,won\na,1,1\nb,2,1\nc,4,1\nd,7,0\nTotal Wine,5,1\ne,1,1\n").height == 6


def test_real_numbers_among_text_keep_their_value_under_a_decimal_comma(read):
    columns = COLUMNS | {"size": [1.234, None, "2,5"]}
    lines = "\n".join(
        json.dumps(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)
    )
    for table in (
        read(lines),
        *(read_table(each, ROW, problem()) for each in (columns, pd.DataFrame(columns))),
    ):
        np.testing.assert_array_equal(table.cells[:, 1], [1.234, np.nan, 2.5])


@pytest.mark.parametrize("after", ["", "d\t4\t1\n"])
def test_rows_that_stray_quotes_join_get_a_note(read, after):
    (note,) = read(f'town\tsize\twon\n"a\t1\t1\nb\t2\t1\nc"\t3\t1\n{after}').notes
    assert "one row of line 2" in note
    assert read(f'town\tsize\twon\n"a\nb"\t3\t1\n{after}').notes == []


def test_a_stray_word_in_a_list_is_not_an_empty_cell():
    with pytest.raises(tr.InputError, match=r"row 1 .*'big' is not a number"):
        read_table(COLUMNS | {"size": [1.0, "big", 2]}, ROW, problem())


def test_list_columns():
    row = RowFormat()
    row.add("v", "array", "context", optional=True, width=2)
    cells = read_table({"v": [[1, 2.5], None, [3, 4]]}, row, problem()).cells
    np.testing.assert_array_equal(cells, [[1, 2.5], [np.nan, np.nan], [3, 4]])
    with pytest.raises(tr.InputError, match=r"row 1 .*list of 2 numbers"):
        read_table({"v": [[1, 2], [3]]}, row, problem())


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31T14:05:00Z",
        "2024-01-31 15:05:00.000+01:00",
        "2024/1/31 14:05",
        "31.01.2024 14:05",
        "1/31/24 2:05 PM",
        "31-Jan-2024 14:05",
        "Wednesday, January 31st, 2024 14:05",
        "1706709900",
    ],
)
def test_date_spellings(read, spelling):
    times = read(f'at,x\n"{spelling}",1\n', RowFormat(), time="at").times
    assert times.tolist() == [datetime(2024, 1, 31, 14, 5, tzinfo=UTC).timestamp()]


def test_day_or_month_first_must_be_settled(read):
    with pytest.raises(tr.InputError, match=r"data\.time_format"):
        read("at\n01/02/2024\n", RowFormat(), time="at")
    times = read("at\n01/02/2024\n", RowFormat(), time="at", time_format="%d/%m/%Y").times
    assert times[0] == datetime(2024, 2, 1, tzinfo=UTC).timestamp()


def test_local_times_follow_the_constraints_zone_when_clocks_go_back(read):
    daily = {"spend": tr.AtMost(1, usage=1, per="day", timezone="Europe/Paris")}
    times = read("at\n2024-10-27 02:45\n2024-10-27 02:15\n", RowFormat(), daily, time="at").times
    start = datetime(2024, 10, 27, 0, 45, tzinfo=UTC).timestamp()
    assert times.tolist() == [start, start + 1800]


def test_round_order_follows_the_seed():
    assert round_order(problem(), 4).tolist() == [0, 1, 2, 3]
    once, again, other = (round_order(problem(seed=seed, shuffle=True), 50).tolist() for seed in (1, 1, 2))
    assert once == again != other
    assert sorted(once) == list(range(50))
    drawn = round_order(problem(rounds=200), 3)
    assert (len(drawn), set(drawn)) == (200, {0, 1, 2})


@pytest.mark.parametrize("number", [45292.5, 20240131])
def test_numbers_that_may_be_dates_must_be_settled(read, number):
    with pytest.raises(tr.InputError, match=r"data\.time_format"):
        read(f"at\n{number}\n", RowFormat(), time="at")
    assert read(f"at\n{number}\n", RowFormat(), time="at", time_format="%s").times[0] == number


def test_a_header_may_be_written_as_words(read):
    row = RowFormat()
    row.add("won_a", "number", "reward")
    assert read("Won A,x\n3,1\n", row).cells.tolist() == [[3]]
