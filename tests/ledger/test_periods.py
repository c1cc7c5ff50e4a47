"""Billing dates and lengths, against boundaries that are written out or counted with datetime."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import tightrope as tr

BERLIN = {"timezone": "Europe/Berlin"}


def every(first, count=5, **step):
    return [first + timedelta(**step) * position for position in range(count)]


CASES = [
    ({"per": "month", "starts": "2026-01-15"}, ["2025-11-15", "2025-12-15", "2026-01-15", "2026-02-15"]),
    ({"per": "month", "starts": date(2026, 1, 31)}, ["2028-01-31", "2028-02-29", "2028-03-31", "2028-04-30"]),
    ({"per": "month", "starts": "2026-01-30"}, ["2026-01-30", "2026-02-28", "2026-03-30"]),
    ({"per": "year", "starts": "2024-02-29"}, ["2026-02-28", "2027-02-28", "2028-02-29", "2029-02-28"]),
    ({"per": "year"}, ["2026-01-01", "2027-01-01", "2028-01-01"]),
    ({"per": "quarter"}, ["2026-07-01", "2026-10-01", "2027-01-01", "2027-04-01"]),
    ({"per": "quarter", "starts": "2025-11-30"}, ["2026-02-28", "2026-05-30", "2026-08-30"]),
    ({"per": "week", "starts": "2026-01-04", **BERLIN}, every(datetime(2026, 3, 15), weeks=1)),
    ({"per": "30d", "starts": "2026-01-10", **BERLIN}, every(datetime(2026, 1, 10), days=30)),
    ({"per": "30d"}, every(datetime(2001, 1, 1) + timedelta(days=9000), days=30)),
    ({"per": "6h", **BERLIN}, every(datetime(2026, 3, 28, 18), hours=6)),
    ({"per": "6h", **BERLIN}, every(datetime(2026, 10, 24, 18), hours=6)),
    ({"per": "10s", **BERLIN}, every(datetime(2026, 10, 25, 0, 59, 40, tzinfo=UTC), seconds=10)),
    ({"per": "7min", "starts": "2026-01-01T00:03"}, every(datetime(2026, 1, 1, 0, 3), minutes=7)),
    ({"per": "hour", "starts": "2026-01-01T00:20"}, every(datetime(2026, 6, 1, 9, 20), hours=1)),
    ({"per": "day", "starts": "2026-01-01T08:00Z", **BERLIN}, every(datetime(2026, 3, 27, 9), days=1)),
]


def seconds(moment, terms):
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(terms.get("timezone", "UTC"))).timestamp()


@pytest.mark.parametrize("by", [None, "team"])
@pytest.mark.parametrize(("terms", "boundaries"), CASES, ids=[str(terms) for terms, _ in CASES])
def test_the_budget_returns_at_each_boundary_and_no_sooner(terms, boundaries, by):
    router = tr.Dispatcher(["call"], constraints={"spend": tr.AtMost(1, usage=1, hard=True, by=by, **terms)})
    first, *later = (seconds(moment, terms) for moment in boundaries)
    assert router.decide({"team": "red"}, time=first).action
    for boundary in later:
        assert not router.decide({"team": "red"}, time=boundary - 0.5).action
        assert router.decide({"team": "red"}, time=boundary).action


@pytest.mark.parametrize(("terms", "boundaries"), CASES, ids=[str(terms) for terms, _ in CASES])
def test_idle_periods_are_counted(terms, boundaries):
    router = tr.Dispatcher(["call"], constraints={"spend": tr.AtMost(1, usage=1, carry=100, **terms)})
    router.advance(seconds(boundaries[0], terms))
    router.advance(seconds(boundaries[-1], terms))
    assert router.accounts["spend"].balance == len(boundaries)


def test_an_allocator_takes_a_billing_date():
    budget = tr.AtMost(5, usage=1, per="month", starts="2026-01-31", carry=100)
    planner, granted = tr.Allocator({"x": (0, 1)}, constraints={"spend": budget}), []
    for time in ["2026-02-01", "2026-02-27", "2026-02-28", "2026-03-30", "2026-03-31"]:
        planner.learn(planner.decide(time=time).id)
        granted.append(planner.accounts["spend"].allowance)
    assert granted == [5, 5, 10, 10, 15]
