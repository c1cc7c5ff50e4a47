"""Rolling limits, against an exact sliding window."""

import numpy as np
import pytest

import tightrope as tr


def limited(allowance=10, **terms):
    terms = {"per": "minute", "rolling": True, "hard": True, **(terms or {"usage": 1})}
    return tr.Dispatcher(["call"], constraints={"rate": tr.AtMost(allowance, **terms)})


def bursts(seed, jobs=300):
    random = np.random.default_rng(seed)
    return np.cumsum(random.exponential(random.choice([0.2, 3, 40], jobs, p=[0.6, 0.35, 0.05]))).tolist()


def within(admitted, time):
    return sum(amount for at, amount in admitted if time - 60 <= at <= time)


@pytest.mark.parametrize("by", [None, "team"])
@pytest.mark.parametrize("seed", range(2))
def test_no_window_is_passed_and_little_is_refused_needlessly(seed, by):
    router, ours, exact = limited(usage=1, by=by), {}, {}
    for job, time in enumerate(bursts(seed)):
        team = job % 2 if by else 0
        mine, best = ours.setdefault(team, []), exact.setdefault(team, [])
        if router.decide({"team": team}, time=time).action:
            mine.append((time, 1))
            assert within(mine, time) <= 10
        if within(best, time) < 10:
            best.append((time, 1))
    assert 0.95 * sum(map(len, exact.values())) <= sum(map(len, ours.values())) < 280


@pytest.mark.parametrize("by", [None, "team"])
def test_late_bills_and_cancellations_count_at_their_decisions_time(by):
    router, random, charged, waiting = limited(late=True, hold=2, by=by), np.random.default_rng(0), {}, []
    for time in bursts(3):
        if (decision := router.decide({"team": "red"}, time=time)).action:
            charged[decision.id] = time, 2
            waiting.append(decision.id)
            assert within(charged.values(), time) <= 10 + 1e-9
        else:
            assert within(charged.values(), time) + within(charged.values(), time - 5) > 8
        if waiting and random.random() < 0.3:
            id, bill = waiting.pop(random.integers(len(waiting))), random.choice([0, 0.5, 1.7]).item()
            router.settle(id, {"rate": bill}) if bill else router.cancel(id)
            charged[id] = charged[id][0], bill
    (account,) = router.accounts.values()
    assert (account.used + account.held, account.breaches) == (
        pytest.approx(sum(x for _, x in charged.values())),
        0,
    )


def test_a_refund_of_what_has_left_the_window_frees_nothing():
    router = limited(late=True, hold=5)
    old = router.decide(time=0)
    router.decide_many([{}, {}], time=100)
    router.cancel(old.id)
    assert router.decide(time=100).declined_by == "rate"


@pytest.mark.parametrize("name", ["rate", "rate[red]"])
@pytest.mark.parametrize("slip", [1e6, 1e30])
@pytest.mark.parametrize("time", [0, None])
def test_a_slip_blocks_one_window_unless_it_is_corrected(name, slip, time):
    for corrected in (False, True):
        router, row = limited(late=True, hold=2, by="team" if "[" in name else None), {"team": "red"}
        router.settle(router.decide(row, time=0).id, {"rate": 2})
        router.settle(router.decide(row, time=0).id, {"rate": slip})
        assert router.decide(row, time=30).declined_by == name
        if corrected:
            router.correct(name, -slip, reason="wrong unit", time=time)
            # A slip too large to add up exactly leaves its hold in the window.
            assert router.accounts[name].balance == (8 if slip == 1e6 else 6)
        router.advance(70)
        assert router.accounts[name].balance == 10


def test_correcting_a_slip_that_has_left_the_window_does_not_lift_the_limit():
    router = limited(late=True, hold=1)
    router.settle(router.decide(time=0).id, {"rate": 1e6})
    router.advance(100)
    router.correct("rate", -1e6, reason="wrong unit")
    for _ in range(15):
        router.settle(router.decide(time=100).id)
    assert router.accounts["rate"].used == 10


def test_a_window_survives_saving_a_new_limit_and_a_rewind(tmp_path):
    router = limited()
    router.decide_many([{}] * 6, time=10**6)
    router.save(tmp_path / "state")
    router = tr.load(tmp_path / "state")
    router.set_limit("rate", 8)
    router.rewind(0, reason="wrong clock")
    assert [each.action for each in router.decide_many([{}] * 3, time=50)] == ["call", "call", None]
    router.advance(120)
    assert router.accounts["rate"].balance == 8


def test_a_cap_that_traffic_cannot_reach_has_no_price():
    cap = tr.AtMost(1000, usage={"dear": 1}, per="minute", rolling=True, hard=True)
    router = tr.Dispatcher(["cheap", "dear"], constraints={"rate": cap})
    for time in bursts(0, 150):
        decision = router.decide(time=time)
        router.learn(decision.id, float(decision.action == "dear"))
        assert router.accounts["rate"].price == 0
