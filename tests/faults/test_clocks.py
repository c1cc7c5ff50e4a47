import pytest

import tightrope as tr
from tightrope.runtime import live

DAY = 86_400
NOW = 20_000 * DAY + 3600.0


def daily(**options):
    return tr.Dispatcher(
        ["a"], constraints={"spend": tr.AtMost(50, per="day", usage=1, hard=True, **options)}
    )


def admitted(router, time, jobs=200):
    return sum(decision.action is not None for decision in router.decide_many([{}] * jobs, time=time))


@pytest.mark.parametrize("shape", ["dispatch", "allocate"])
def test_a_read_shows_the_clocks_period_but_does_not_move_time(shape, monkeypatch):
    limit = {"spend": tr.AtMost(50, per="day", usage=1)}
    policy = (
        tr.Dispatcher(["a"], constraints=limit)
        if shape == "dispatch"
        else tr.Allocator({"x": (1, 1)}, constraints=limit, known="before")
    )
    policy.decide()
    before, real = policy._encoded(), live.wall_clock
    monkeypatch.setattr(live, "wall_clock", lambda: real() + 365 * DAY)
    assert policy.accounts["spend"].balance == 50
    assert getattr(policy, "pending", 0) == 0
    assert policy._encoded() == before


@pytest.mark.parametrize("carry", [0, 25])
@pytest.mark.parametrize("noticed", [0, 1, 3])
def test_a_rewind_returns_to_the_right_period_with_its_spending(carry, noticed, tmp_path, caplog):
    router = daily(carry=carry)
    assert admitted(router, NOW, 30) + admitted(router, NOW + 365 * DAY, 5) == 35
    assert "rewind" in caplog.text
    router.save(tmp_path / "state")
    router = tr.load(tmp_path / "state")
    router.rewind(NOW + noticed * DAY + 60, reason="mistyped year")
    opening = {0: 20, 1: 50 + min(carry, 20), 3: 50 + carry}[noticed]
    assert (router.accounts["spend"].allowance, router.accounts["spend"].used) == (50 * (1 + noticed), 35)
    assert admitted(router, NOW + noticed * DAY + 120) == opening - 5
    assert admitted(router, NOW + (noticed + 1) * DAY) == 50
    (record,) = router.corrections
    assert (record.reason, record.rewound_from) == ("mistyped year", NOW + 365 * DAY)


def test_a_rewind_mends_a_wrong_first_time_and_brings_pending_decisions_back():
    router = daily()
    early = router.decide(time=NOW + 365 * DAY)
    router.rewind(NOW, reason="clock")
    assert admitted(router, NOW + 1) == 49
    router.advance(NOW + 3 * DAY)
    with pytest.raises(tr.NotPendingError):
        router.learn(early.id, 1)


def test_a_floor_owes_nothing_for_periods_that_never_came():
    planner = tr.Allocator(
        {"x": (1, 1)}, constraints={"made": tr.AtLeast(3, per="day", usage=1)}, known="before"
    )
    for time in (NOW, NOW + 365 * DAY):
        planner.decide(time=time)
    planner.rewind(NOW, reason="clock")
    assert (planner.accounts["made"].balance, planner.accounts["made"].worst_shortfall) == (-1, 0)


def test_a_rewind_that_cannot_be_made_changes_nothing():
    router = daily()
    for day in range(70):
        router.decide(time=NOW + day * DAY)
    before = router._encoded()
    for time, reason, cause in [
        (NOW, "x", "last 64 periods"),
        (NOW + 99 * DAY, "x", "later"),
        (NOW, "", "reason"),
    ]:
        with pytest.raises(tr.InputError, match=cause):
            router.rewind(time, reason=reason)
    assert router._encoded() == before
