"""Tables as markets, meters and warehouses give them."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import tightrope as tr
from tightrope.rows.categories import category_code, code_among, code_as_spelled
from tightrope.rows.fields import RowFormat
from tightrope.tables.reader import read_table

MAY = datetime(2025, 5, 13, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def read(content, optional=False, **data):
        if isinstance(content, str):
            (path := tmp_path / "prices.csv").write_text(content, "utf-8")
        row = RowFormat()
        row.add("price", "number", "reward", optional=optional)
        problem = tr.Problem("dispatch", actions=["a"], data={key: data[key] for key in data if data[key]})
        return read_table(path if isinstance(content, str) else content, row, problem)

    return read


def timed(*times):
    return "at;price\n" + "".join(f"{time};{price}\n" for price, time in enumerate(times))


def test_a_spare_label_is_left_out(read):
    table = read('"hour","price","Zone|North"\n0,10\n1,20\n')
    assert table.cells.tolist() == [[10], [20]]
    assert "ends in 'Zone|North'" in table.notes[0]


@pytest.mark.parametrize("header", ["hour,unit,price", "Time, local,price,wind", ",price,wind"])
def test_a_header_that_may_have_shifted_is_refused(read, header):
    row = ",".join("1" * header.count(","))
    with pytest.raises(tr.InputError, match="line 2: the header"):
        read(f"{header}\n{row}\n{row}\n")


@pytest.mark.parametrize("dash", ["-", "\u2013", " \u2014 ", "--", "\u2212"])
def test_a_dash_is_an_empty_cell_with_a_note(read, dash):
    text = f"price;x\n-1,5;1\n{dash};1\n"
    table = read(text, optional=True)
    np.testing.assert_array_equal(table.cells, [[-1.5], [np.nan]])
    assert "not as 0 (1 in all, from line 3)" in table.notes[0]
    with pytest.raises(tr.InputError, match=r"line 3.*stands for an empty cell"):
        read(text)


@pytest.mark.parametrize(
    "spelling",
    [
        "13.05.2025 {0}:00 - 13.05.2025 {1}:00",
        "13/05/2025 {0}:00:00\u2013{1}:00:00",
        "13.05.2025 {0}:00-{1}:00",
        "2025-05-13 {0}:00-2025-05-13 {1}:00",
        "2025-05-13T{0}:00Z/2025-05-13T{1}:00Z",
        "5/13/2025 {0}:00 AM to {1}:00 AM",
    ],
)
def test_an_interval_is_read_by_its_start(read, spelling):
    table = read(timed(spelling.format("01", "02"), spelling.format("02", "03")), time="at")
    assert (table.times - MAY).tolist() == [3600, 7200]
    assert "intervals" in table.notes[0]


@pytest.mark.parametrize(("offset", "ahead"), [("-02:00", -2), ("+05:30", 5.5), (" +0545", 5.75)])
def test_an_offset_is_no_interval(read, offset, ahead):
    table = read(timed(*(f"2025-05-13 0{hour}:00{offset}" for hour in (1, 2))), time="at")
    assert (((table.times - MAY) / 3600).tolist(), table.notes) == ([1 - ahead, 2 - ahead], [])


def test_a_format_describes_an_intervals_start(read):
    table = read(timed("01/05/2025 00:00 - 01/05/2025 01:00"), time="at", time_format="%d/%m/%Y %H:%M")
    assert table.times.tolist() == [MAY - 12 * 86_400]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("minutes", "copies"), [(60, 1), (60, 3), (30, 1), (15, 1)])
def test_the_hour_that_comes_twice_is_two_hours(read, minutes, copies, direction):
    start = datetime(2025, 10, 25, 20, tzinfo=UTC)
    moments = [start + timedelta(minutes=at) for at in range(0, 480, minutes) for _ in range(copies)]
    local = [moment + timedelta(hours=1 if moment >= start + timedelta(hours=5) else 2) for moment in moments]
    table = read(
        timed(*(f"{time:%F %R}" for time in local[::direction])), time="at", timezone="Europe/Berlin"
    )
    assert table.times.tolist() == [moment.timestamp() for moment in moments]
    assert table.cells[:, 0].tolist() == list(range(len(moments)))[::direction]
    assert f"{60 // minutes * copies} became the later one" in table.notes[-1]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("stated", [None, "%Y-%m-%d %H:%M"])
@pytest.mark.parametrize("spelling", ["{0:%F %R %Z}", "{0:%F %R (%Z)} - {1:%F %R (%Z)}", "{0:%F %R}{2}"])
@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2025-10-25T22:00Z"),
        ("Europe/Berlin", "2025-03-29T22:00Z"),
        ("Europe/London", "2025-10-25T22:00Z"),
        ("America/Chicago", "2025-11-02T04:00Z"),
        ("Asia/Shanghai", "2025-11-02T04:00Z"),
    ],
)
def test_the_name_of_a_zone_settles_the_hour(read, zone, start, spelling, stated, direction):
    # With no first pass through the hour that comes twice, the order cannot tell which the other is.
    seconds = [datetime.fromisoformat(start).timestamp() + 3600 * at for at in (0, 1, 3, 4, 5)]
    written = []
    for second in seconds:
        begins, ends = (datetime.fromtimestamp(second + more, ZoneInfo(zone)) for more in (0, 3600))
        names_all = zone == "Europe/London"
        written.append(spelling.format(begins, ends, f" ({begins:%Z})" * (begins.fold or names_all)))
    table = read(timed(*written[::direction]), time="at", timezone=zone, time_format=stated)
    assert table.times.tolist() == seconds


@pytest.mark.parametrize("zone", [None, "America/Chicago", "Europe/Berlin"])
def test_a_name_that_the_zone_does_not_bear_out_is_refused(read, zone):
    with pytest.raises(tr.InputError, match=r"line 2.*CET is not the time that.*set data\.timezone"):
        read(timed("2025-05-13 01:00 CET"), time="at", timezone=zone)


@pytest.mark.parametrize(
    ("times", "stated"),
    [
        (("2025-05-13 00:00 (UTC)", "2025-05-13 01:00 (UTC)"), None),
        (("2025-05-13 00:00 GMT", "2025-05-13 02:00 GMT+01"), None),
        (("2025-05-13 00:00 +0000 UTC", "2025-05-13 03:00 +0200 CEST"), None),
        (("2025-05-13 00:00 +0000 UTC", "2025-05-13 01:00 +0000 UTC"), None),
        (("2025-05-13 00:00 UTC", "2025-05-13 01:00 UTC"), "%Y-%m-%d %H:%M"),
        (("2025-05-13 02:00 MESZ", "2025-05-13 03:00 MESZ"), "%Y-%m-%d %H:%M MESZ"),
        (("2025-05-13 02:00 MESZ", "2025-05-13 03:00 MESZ"), "%Y-%m-%d %H:%M %Z"),
        (("2025-05-13 00:00 UTC", "2025-05-13 01:00 UTC"), "%Y-%m-%d %H:%M %Z"),
        (("2025-05-13 00:00 UTC", "2025-05-13 01:00 UTC"), "%Y-%m-%d %H:%M UTC"),
        (("2025-05-13T00:00:00Z", "2025-05-13T01:00:00Z"), "%Y-%m-%dT%H:%M:%SZ"),
        (("5/13/2025 2 AM", "5/13/2025 3 AM"), "%m/%d/%Y %I %p"),
        (("2025051302", "2025051303"), "%Y%m%d%H"),
        *(((int(MAY) * unit, int(MAY + 3600) * unit), None) for unit in (1, 10**3, 10**6, 10**9)),
    ],
)
def test_other_spellings_of_two_hours(read, times, stated):
    table = read(timed(*times), time="at", timezone="Europe/Berlin", time_format=stated)
    assert table.times.tolist() == [MAY, MAY + 3600]


@pytest.mark.parametrize("spelling", ["%Y-%m", "%m/%Y", "%B %Y", "%b %Y"])
def test_a_month_is_read_as_its_first_day(read, spelling):
    months = [datetime(2011, month, 1, tzinfo=ZoneInfo("UTC")) for month in (3, 4, 11)]
    table = read(timed(*(month.strftime(spelling) for month in months)), time="at")
    assert table.times.tolist() == [month.timestamp() for month in months]


def test_days_that_start_with_a_short_year_are_not_taken_for_years(read):
    days = timed("25-05-13", "25-05-14", "25-05-15")
    with pytest.raises(tr.InputError, match=r"line 2.*year first or last.*%y-%m-%d"):
        read(days, time="at")
    with pytest.raises(tr.InputError, match=r"line 2.*does not fit"):
        read(days, time="at", time_format="%Y-%m-%d")
    expected = [MAY, MAY + 86_400, MAY + 2 * 86_400]
    assert read(days, time="at", time_format="%y-%m-%d").times.tolist() == expected
    assert read(timed("13-05-25", "14-05-25", "15-05-25"), time="at").times.tolist() == expected


@pytest.mark.parametrize("digits", ["2025", "202505", "250513", "13052025", "20250513.0"])
def test_seconds_that_may_be_the_digits_of_a_date_get_a_note(read, digits):
    assert f"If {digits} is a date" in read(timed(digits), time="at").notes[0]
    assert read(timed(digits), time="at", time_format="%s").notes == []
    assert read(timed(0, digits), time="at").notes == []


@pytest.mark.parametrize("stated", ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_a_dates_digits_are_not_taken_for_seconds(read, stated):
    text = timed(f"{datetime(2025, 5, 13):{stated}}")
    with pytest.raises(tr.InputError, match=f'set data.time_format to "{stated}"'):
        read(text, time="at")
    assert read(text, time="at", time_format=stated).times.tolist() == [MAY]


@pytest.mark.parametrize(
    ("spelling", "stated"),
    [("{0}-05-31 {1}:00", None), ("{0}-05-31T{1}:00:00Z", None), ("31.05.{0} {1}:00", "%d.%m.%Y %H:%M")],
)
def test_24_00_is_the_next_midnight(read, spelling, stated):
    table = read(timed(*(spelling.format(2024, hour) for hour in (23, 24))), time="at", time_format=stated)
    midnight = datetime(2024, 6, 1, tzinfo=UTC).timestamp()
    assert table.times.tolist() == [midnight - 3600, midnight]
    assert "next day (1 in all, from line 3)" in table.notes[0]


@pytest.mark.parametrize("clock", ["24:30", "24:00:01", "24:00 PM", "25:00"])
def test_a_day_has_no_later_time(read, clock):
    with pytest.raises(tr.InputError, match="line 2"):
        read(timed(f"2025-05-13 {clock}"), time="at")


@pytest.mark.parametrize(("per", "notes"), [("hour", 1), ("day", 0)])
def test_dates_alone_cannot_show_hours(per, notes):
    limit = tr.AtMost(1, usage=1, per=per)
    problem = tr.Problem("dispatch", actions=["a"], constraints={"s": limit}, data={"time": "at"})
    table = read_table({"at": ["2025-05-13"] * 24 + ["2025-05-14"] * 24}, RowFormat(), problem)
    assert sum("only dates" in note for note in table.notes) == notes


@pytest.mark.parametrize(
    ("column", "data", "notes"),
    [
        ("HourUTC", {}, 1),
        ("start_utc", {}, 1),
        ("HourUTC", {"timezone": "UTC"}, 0),
        ("Date (GMT+1)", {}, 0),
        ("outcome_at", {}, 0),
    ],
)
def test_a_column_named_for_utc_is_not_silently_local(column, data, notes):
    limit = tr.AtMost(1, usage=1, per="day", timezone="Europe/Copenhagen")
    problem = tr.Problem("dispatch", actions=["a"], constraints={"s": limit}, data={"time": column} | data)
    assert len(read_table({column: ["2025-05-13 23:00"]}, RowFormat(), problem).notes) == notes


def test_a_formula_is_not_a_column():
    problem = tr.Problem("dispatch", actions=["a"], reward="-price")
    with pytest.raises(tr.InputError, match="never a formula"):
        tr.backtest(problem, {"price": [1]})


def test_jobs_at_one_moment_of_that_hour_stay_together(read):
    times = [f"2025-10-26 {clock}" for clock in ("01:59:00", "02:10:05", "02:10:05", "02:10:04", "02:30:00")]
    assert np.diff(read(timed(*times), time="at", timezone="Europe/Berlin").times).tolist() == [
        665,
        0,
        -1,
        1196,
    ]


def test_an_empty_row_for_the_skipped_hour_is_left_out(read):
    text = "at;price\n2025-03-30 01:00;1\n2025-03-30 02:00;-\n2025-03-30 03:00;3\n"
    table = read(text, time="at", timezone="Europe/Berlin")
    assert (table.cells.tolist(), np.diff(table.times).tolist()) == ([[1], [3]], [3600])
    assert "skipped, were left out (1 in all, from line 3)" in table.notes[0]
    assert table.with_source_rows(pl.DataFrame({"row": [0, 1]}))["row"].to_list() == [0, 2]
    with pytest.raises(tr.InputError, match=r"line 3.*needs a number"):
        read(text, time="at", timezone="Asia/Tokyo")


def test_a_folder_is_one_table(read, tmp_path):
    for day, folder in ((10, "day=10"), (9, "day=9"), (1, "_temporary/day=1")):
        (part := tmp_path / "t" / folder / "price=007").mkdir(parents=True)
        pl.DataFrame({"at": [datetime(2025, 5, 30 - day)], "won": day}).write_parquet(part / "[0].parquet")
    (tmp_path / "t" / "_SUCCESS").touch()
    row = RowFormat()
    row.add("won", "number", "reward")
    row.add("price", "key", "by")
    for data, won in (({}, [9, 10]), ({"time": "at"}, [10, 9])):
        table = read_table(tmp_path / "t", row, tr.Problem("dispatch", actions=["a"], data=data))
        assert (table.cells[:, 0].tolist(), row.directories["price"].names) == (won, ["007"])
    pl.DataFrame({"other": [1]}).write_parquet(tmp_path / "t" / "z.parquet")
    with pytest.raises(tr.InputError, match=r"not one table.*z\.parquet"):
        read(tmp_path / "t")
    (tmp_path / "t" / "_delta_log").mkdir()
    with pytest.raises(tr.InputError, match="deleted rows"):
        read(tmp_path / "t")


def test_a_parquet_zone_may_be_an_offset(read, tmp_path):
    frame = pl.DataFrame({"at": [datetime.fromtimestamp(MAY, UTC)], "price": 1})
    frame.with_columns(pl.col("at").dt.convert_time_zone("Israel")).write_parquet(
        path := tmp_path / "t.parquet"
    )
    # Polars cannot write such a zone, so one of the same length is replaced in the file's Arrow schema.
    schema = re.search(rb"/////[A-Za-z0-9+/=]+", path.read_bytes())[0]
    changed = base64.b64encode(base64.b64decode(schema).replace(b"Israel", b"+05:30"))
    assert changed != schema
    path.write_bytes(path.read_bytes().replace(schema, changed))
    assert read(path, time="at").times.tolist() == [MAY]


def test_a_json_list_is_a_table(read):
    table = read(json.dumps([{"price": 1}, {"price": 2}], indent=2))
    assert (table.cells.tolist(), table.sheet.place(1)) == ([[1], [2]], "line 5")


def test_spaces_of_any_kind_are_spaces():
    spellings = ["New York", "New\u00a0York", "new\u3000york\u200b", "New \tYork", "New\u202fYork"]
    assert len(set(map(category_code, spellings))) == 1
    old = {code_as_spelled(spellings[0]), code_as_spelled(spellings[1])}
    assert {code_among(old, spelling, "town") for spelling in spellings[:2]} == old


def test_the_decisions_file_counts_rows_as_the_table_does(tightrope):
    Path("t.csv").write_text(timed("2025-05-14", "2025-05-13"))
    Path("p.toml").write_text('kind="dispatch"\nactions=["a"]\nreward="price"\ndata={path="t.csv",time="at"}')
    assert tightrope("run", "p.toml", "--json", "--decisions", "d.csv")[0] == 0
    assert pl.read_csv("d.csv")["row"].to_list() == [1, 0]


def test_a_known_split_needs_no_column():
    new, luck = np.random.default_rng(0).random((2, 1000)) < [[0.2], [0.5]]
    log = {"arm": np.where(new, "new", "old"), "won": luck, "p": np.where(new, 0.2, 0.8)}

    def run(probability):
        data = {"logged": {"action": "arm", "probability": probability}}
        return tr.backtest(tr.Problem("dispatch", actions=["old", "new"], reward="won", data=data), log)

    assert run({"old": 0.8, "new": 0.2}).log == run("p").log
    for wrong, message in (
        (0.5, "'old' has probabilities that are too low"),
        (0.8, "adds up to 1.6"),
        (50, "at most 1"),
    ):
        with pytest.raises(tr.InputError, match=message):
            run(wrong)
