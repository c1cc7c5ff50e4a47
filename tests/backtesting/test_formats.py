"""Workbooks, JSON Lines, gzip and frames, each against the same table as a dict of columns."""

import gzip
import json
import zipfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import tightrope as tr
from tightrope.rows.fields import RowFormat
from tightrope.tables import sources, unzipping
from tightrope.tables.reader import read_table

HEADER = ["town", "size", "won"]
ROWS = [["Zürich", 1234.5, 1], [7, None, 0], [None, 1.25e-12, 1]]
COLUMNS = {"town": ["Zürich", "7", None], "size": [1234.5, None, 1.25e-12], "won": [1, 0, 1]}
CSV = "town,size,won\nZürich,1234.5,1\n7,,0\n,1.25e-12,1\n"
JSONL = (
    '{"town": "Zürich", "size": 1234.5, "won": true}\n\n{"Won": 0, "town": 7}\r\n{"size": 1.25e-12, "won": 1}'
)
ROW = RowFormat()
ROW.add("town", "category", "context.town", optional=True)
ROW.add("size", "number", "context.size", optional=True)
ROW.add("won", "number", "reward")


def read(source, row=ROW, **data):
    return read_table(source, row, tr.Problem(kind="dispatch", actions=["a"], data=data))


def assert_is_the_table(table):
    np.testing.assert_array_equal(table.cells, read(COLUMNS).cells)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="jobs"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def workbook(tmp_path):
    def save(hidden=(), number_format="General", **sheets):
        with xlsxwriter.Workbook(tmp_path / "jobs.xlsx", {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
            style = book.add_format({"num_format": number_format})
            for title, rows in sheets.items():
                sheet = book.add_worksheet(title)
                if title in hidden:
                    sheet.hide()
                for at, row in enumerate(rows):
                    for column, value in enumerate(row, 1):
                        if isinstance(value, str) and value.startswith("#"):
                            sheet.write_formula(at, column, "=1/0", None, value)
                        else:
                            sheet.write(at, column, value, style if isinstance(value, float) else None)
        return tmp_path / "jobs.xlsx"

    return save


@pytest.mark.parametrize(
    "sheets",
    [
        {"jobs": [HEADER, *ROWS]},
        {"jobs": [HEADER, *ROWS], "number_format": "0%"},
        {
            "about": [["town", "notes"], ["a", "#REF!"]],
            "blank": [],
            "jobs": [HEADER, *ROWS],
            "form": [HEADER],
        },
        {"jobs": [HEADER, *ROWS], "old": [HEADER, ROWS[0]], "hidden": ["old"]},
        {
            "jobs": [
                [],
                ["Jobs, 2024"],
                [],
                [" Town", "SIZE", "Won "],
                ROWS[0],
                [],
                *ROWS[1:],
                ["Total", 1234.5, 2],
            ]
        },
        {"jobs": [HEADER, [" zürich", "1.234,50 €", True], ["7", "n/a", "no"], [None, 1.25e-12, "100%"]]},
    ],
)
def test_workbooks_as_they_are_saved(workbook, sheets):
    assert_is_the_table(read(workbook(**sheets)))


def test_data_sheet_settles_which_sheet(workbook):
    path = workbook(May=[HEADER, ROWS[0]], June=[HEADER, *ROWS])
    with pytest.raises(tr.InputError, match=r"set data\.sheet.*'May', 'June'"):
        read(path)
    with pytest.raises(tr.InputError, match="no sheet 'Juen'; did you mean 'June'"):
        read(path, sheet="Juen")
    assert_is_the_table(read(path, sheet="june"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        *(
            ([["a", error, 1]], f"sheet 'jobs', row 4, column 'size': '{error}' is not")
            for error in ("#DIV/0!", "#N/A")
        ),
        ([["a", 2.5, 1], ["a", "1.234", 1]], r"row 5.*set data\.decimal"),
        ([["a", datetime(2024, 1, 2), 1]], "'2024-01-02 00:00:00' is not a number"),
        ([["a", 1, None]], "row 4.*empty, but reward needs"),
        ([["a", 1, 1], ["b", 2, 1], ["c", 4, 1], [None, 7, 3]], r"row 7.*data\.totals"),
        ([], "has no rows"),
    ],
)
def test_bad_workbooks_name_the_cause(workbook, rows, message):
    with pytest.raises(tr.InputError, match=message):
        read(workbook(jobs=[[], ["Title"], HEADER, *rows]))


def test_a_formula_with_no_saved_value_is_not_an_empty_cell(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "jobs.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, HEADER)
        sheet.write_row(1, 0, ["a", None, 1])
        sheet.write_formula(1, 1, "=1+1", None, "")
    with pytest.raises(tr.InputError, match="never calculated"):
        read(path)


def test_real_dates_need_no_format_but_do_not_mix_with_text(workbook):
    moment = datetime(2024, 2, 1, 14, 5)
    times = read(workbook(jobs=[["at"], [moment]]), RowFormat(), time="at", time_format="%m/%d/%Y").times
    assert times.tolist() == [moment.replace(tzinfo=UTC).timestamp()]
    with pytest.raises(tr.InputError, match=r"row 3.*swapped day and month"):
        read(workbook(jobs=[["at"], [moment], ["13/01/2024"]]), RowFormat(), time="at")


def test_a_stray_cell_far_away_is_refused_before_it_fills_the_memory(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "jobs.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, HEADER)
        sheet.write("XFD1048576", 1)
    with pytest.raises(tr.InputError, match="column XFD and row 1,048,576"):
        read(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text", [CSV, CSV.replace(",", "\t").replace("7\t", "7\tNA").replace("34", "\uff134"), JSONL]
)
def test_text_is_read_packed_or_not_whatever_its_name(saved, text, encoding, pack):
    assert_is_the_table(read(saved(pack(text.encode(encoding)))))


def test_json_lines_hold_vectors_and_nested_objects(saved):
    row = RowFormat()
    row.add("v", "vector", "context.v", optional=True, width=0)
    row.add("cost.small", "number", "context.x", optional=True)
    lines = [{"v": [1, 2], "tags": ["a"]}, {"cost": {"small": 3}}, {"v": [0.5, 4], "cost": {"small": np.nan}}]
    cells = read(saved("\n".join(map(json.dumps, lines))), row).cells
    np.testing.assert_array_equal(cells, [[1, 2, np.nan], [np.nan, np.nan, 3], [0.5, 4, np.nan]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSONL + '\n{"won": 1', "line 5, character 10"),
        (JSONL + "\n[1]", "line 5: JSON Lines has one object"),
        (JSONL + '\n{"won": 1, "won": 0}', "line 5: the key 'won' is given twice"),
        (JSONL + '\n{"size": 1}', "line 5, column 'won': the cell is empty"),
        (JSONL + '\n{"size": [1], "won": 1}', "line 5: column 'size' cannot be read"),
        (JSONL + '\n{"a": ' + "[" * 200_000, "line 5.*nested too deeply"),
        ('[{"won": 1},\n{"won": 0}', "line 2, character 11: Expecting ',' or the end of the list"),
        ('[{"won": 1},\n', "line 2.*Expecting value"),
        (gzip.compress(CSV.encode())[:-9], "incomplete gzip"),
        (b"\xd0\xcf\x11\xe0", "save it as xlsx"),
        (b"PK\x03\x04 cut short", "cannot be read as a workbook"),
        (CSV + "x" * 2**20 + "x,1,1", "line 5, column 'town': a cell can hold at most 1 MB"),
        ("town,size,won" + "," * 100_000, "100,000 columns"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_files_name_the_cause(saved, content, message):
    with pytest.raises(tr.InputError, match=message):
        read(saved(content))


def test_another_archive_is_not_taken_for_a_workbook(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "jobs.zip", "w") as archive:
        archive.writestr("jobs.csv", CSV)
    with pytest.raises(tr.InputError, match="unpack it"):
        read(path)


def test_the_unpacked_size_is_bounded(saved, workbook, monkeypatch):
    for module in (sources, unzipping):
        monkeypatch.setattr(module, "LARGEST_FILE", 20_000)
    for path in (saved(gzip.compress(CSV.encode() * 1000)), workbook(jobs=[HEADER, *ROWS * 200])):
        assert path.stat().st_size < 20_000
        with pytest.raises(tr.InputError, match=r"unpack.* at most"):
            read(path)


class ArrowTable:
    def __arrow_c_stream__(self, requested_schema=None):
        return pl.DataFrame(COLUMNS).__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize(
    "frame",
    [
        ArrowTable(),
        pd.DataFrame(COLUMNS).set_index("town"),
        pd.DataFrame(COLUMNS).convert_dtypes().astype({"town": "category", "won": "boolean"}),
        pd.DataFrame(COLUMNS | {"won": ["Yes", "no", "TRUE"]}).rename(columns=str.upper),
    ],
)
def test_frames_as_they_come(frame):
    assert_is_the_table(read(frame))


def test_a_frame_may_end_in_totals():
    frame = pd.DataFrame({"town": "a", "size": [*range(30), 435], "won": 1})
    with pytest.raises(tr.InputError, match=r"data\.totals"):
        read(frame)
    assert read(frame, totals=True).cells[:, 1].tolist() == list(range(30))
