"""A table's times mean what the same times mean in a live call."""

import io
import struct
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tightrope as tr
from tightrope.ledger.calendar import seconds
from tightrope.problem.data import Data
from tightrope.rows.fields import RowFormat
from tightrope.tables.chronology import oldest_first
from tightrope.tables.reader import read_table
from tightrope.tables.sheet import Sheet
from tightrope.tables.zones import utc_offsets

VANCOUVER = ZoneInfo("America/Vancouver")
LOCAL = [datetime(2026, 7, 1, 12), datetime(2026, 11, 1, 1, 30), datetime(2026, 12, 15, 23, 30, 0, 250_000)]


def times_in(source, zone="America/Vancouver"):
    daily = {"spend": tr.AtMost(1, usage=1, per="day", timezone=zone)}
    problem = tr.Problem(kind="dispatch", actions=["a"], constraints=daily, data={"time": "at"})
    return read_table(source, RowFormat(), problem).times.tolist()


def test_every_kind_of_table_agrees_with_a_live_call(tmp_path):
    aware = [time.replace(tzinfo=VANCOUVER) for time in LOCAL]
    pl.DataFrame({"at": LOCAL}).write_parquet(tmp_path / "t.parquet")
    pl.DataFrame({"at": LOCAL}).write_csv(tmp_path / "t.csv")
    frames = [{"at": LOCAL}, {"at": aware}, pd.DataFrame({"at": LOCAL}), pd.DataFrame({"at": aware})]
    for source in [*frames, tmp_path / "t.parquet", tmp_path / "t.csv"]:
        assert times_in(source) == [seconds(time, VANCOUVER) for time in LOCAL]


def test_the_zone_is_read_from_pythons_database_and_no_other():
    version_1 = struct.pack(">4s16x6llBB4s", b"TZif", 0, 0, 0, 0, 1, 4, 4_500, 0, 0, b"ODD")
    zone = ZoneInfo.from_file(io.BytesIO(version_1), key="America/Vancouver")
    times = oldest_first(Sheet("t", {"at": pl.Series(LOCAL)}, 3), "at", Data(), zone).times
    assert times.tolist() == [time.replace(tzinfo=UTC).timestamp() - 4_500 for time in LOCAL]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("Europe/Paris", "2024-03-31T02:00"),
        ("Europe/Paris", "2024-10-27T03:00"),
        ("Australia/Lord_Howe", "2024-04-07T02:00"),
        ("America/Havana", "2024-03-10T00:00"),
        ("America/Santiago", "2024-04-07T00:00"),
        ("Pacific/Apia", "2011-12-30T00:00"),
        ("Africa/Monrovia", "1972-01-07T00:00"),
        ("America/New_York", "1969-10-26T02:00"),
    ],
)
def test_offsets_are_right_to_the_second_around_a_change(name, change):
    steps = np.add.outer(np.arange(-100, 100) * 1_800, [-1, 0, 1]).ravel()
    check_offsets(np.datetime64(change, "s").astype(np.int64) + steps, ZoneInfo(name))


def test_offsets_are_right_for_scattered_times_in_every_zone():
    random = np.random.default_rng(0)
    for name in sorted(available_timezones()):
        check_offsets(random.integers(-2 * 10**9, 4 * 10**9, 10), ZoneInfo(name))


def check_offsets(local, zone):
    clocks = [datetime(1970, 1, 1) + timedelta(seconds=second) for second in local.tolist()]
    for fold, offsets in enumerate(utc_offsets(local, zone)):
        assert (local - offsets).tolist() == [seconds(clock.replace(fold=fold), zone) for clock in clocks]


def test_a_skipped_hour_is_refused_by_row():
    with pytest.raises(tr.InputError, match=r"row 1 .*does not exist in Europe/Paris"):
        times_in({"at": ["2024-03-31 01:59:59", "2024-03-31 02:00"]}, "Europe/Paris")


@pytest.mark.parametrize("step", [1, -1])
def test_datetimes_with_and_without_a_zone_are_not_mixed(step):
    with pytest.raises(tr.InputError, match="give all times an offset, or none"):
        times_in({"at": [LOCAL[0], LOCAL[0].replace(tzinfo=VANCOUVER)][::step]})
