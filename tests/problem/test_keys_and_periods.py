"""How `by`, `per`, `starts`, `rolling` and the timeouts are stated, and what is refused."""

from datetime import timedelta

import pytest

import tightrope as tr


@pytest.mark.parametrize("starts", ["2026-01-15", "2026-01-15T00:00:00", '"2026-01-15"'])
def test_a_toml_date_is_the_same_as_its_text(starts, tmp_path):
    (path := tmp_path / "problem.toml").write_text(
        'kind = "dispatch"\nactions = ["a"]\n[constraints.spend]\n'
        f'usage = 1\nat_most = 5\nby = "team"\nper = "month"\nstarts = {starts}\n'
    )
    problem = tr.Problem.from_file(path)
    limit = tr.AtMost(5, usage=1, by="team", per="month", starts="2026-01-15")
    assert (
        problem.constraints == tr.Problem("dispatch", actions=["a"], constraints={"spend": limit}).constraints
    )
    assert tr.Problem(**problem.to_keys()) == problem


@pytest.mark.parametrize(
    ("terms", "named"),
    [
        *(({"per": per}, "per") for per in ["1m", "0d", "1.5h", "4000d", "30", 30, "quater", "-1d"]),
        *(({"per": "day", "starts": starts}, "starts") for starts in ["15/01/2026", 15, "1066-10-14"]),
        ({"starts": "2026-01-15"}, "starts"),
        ({"rolling": True}, "rolling"),
        ({"per": "day", "rolling": "yes"}, "rolling"),
        ({"per": "month", "rolling": True}, "30d"),
        ({"per": "day", "rolling": True, "carry": 1}, "carry"),
        ({"per": "day", "rolling": True, "starts": "2026-01-15"}, "starts"),
        ({"per": "day", "rolling": True, "each": True}, "each"),
        ({"by": "team", "each": True}, "each"),
        ({"by": ""}, "by"),
        ({"by": ["team", "user"]}, "by"),
    ],
    ids=str,
)
def test_terms_that_make_no_sense_are_refused_by_name(terms, named):
    with pytest.raises(tr.InputError, match=rf"constraints\.spend.*{named}"):
        tr.Problem("dispatch", actions=["a"], constraints={"spend": {"at_most": 5, "usage": 1, **terms}})


@pytest.mark.parametrize("terms", [{"by": "team"}, {"rolling": True}])
def test_allocate_has_neither_keys_nor_rolling_windows(terms):
    with pytest.raises(tr.InputError, match=next(iter(terms))):
        tr.Allocator({"x": (0, 1)}, constraints={"spend": tr.AtMost(5, usage=1, per="day", **terms)})


@pytest.mark.parametrize("stated", ["3d", "72h", 259_200, timedelta(days=3)])
def test_a_timeout_may_be_a_length(stated):
    problem = tr.Problem("dispatch", actions=["a"], timeout=stated, reward_timeout=stated)
    assert problem.timeout == problem.reward_timeout == 259_200
