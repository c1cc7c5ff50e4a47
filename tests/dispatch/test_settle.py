"""Bills and ratings that come apart."""

import numpy as np
import pytest

import tightrope as tr

DAY = 86_400


def billed(**keys):
    return tr.Dispatcher(["a", "b"], constraints={"spend": tr.AtMost(5, late=True, hold=2)}, **keys)


def estimates(router, row=None, time=0):
    explanation = router.decide(row, time=time, explain=True).explanation
    return [option.estimate for option in explanation.values()]


def taught(context, rows, rewards, settle):
    """The estimates for the first rows, after all have been rated: still pending, or settled first."""
    router = billed(context=context)
    ids = [router.record(row, "ab"[job % 2], time=0).id for job, row in enumerate(rows)]
    for id in ids:
        router.settle(id, {"spend": 1}) if settle else router.learn(id, usage={"spend": 1}, final=False)
    router.learn_many(ids, rewards)
    return np.array([estimates(router, row) for row in rows[:20]])


def test_a_rating_after_the_bill_teaches_numbers_and_categories_the_same():
    random = np.random.default_rng(0)
    rows = [{"x": random.normal() if job % 7 else None, "topic": f"t{job % 3}"} for job in range(80)]
    rewards = [(row["x"] or 0) + (row["topic"] == "t1") for row in rows]
    whole, settled = (
        taught({"x": "number", "topic": "category"}, rows, rewards, settle) for settle in (False, True)
    )
    assert whole.std() > 0.3
    assert settled == pytest.approx(whole)


def test_a_rating_after_the_bill_teaches_a_vector_nearly_the_same():
    random = np.random.default_rng(0)
    causes = random.normal(size=(120, 2))
    vectors = causes @ random.normal(size=(2, 40)) + random.normal(0, 0.1, (120, 40))
    rows = [{"v": vector} for vector in vectors]
    whole, settled = (taught({"v": "vector"}, rows, causes[:, 0], settle) for settle in (False, True))
    assert whole.std() > 0.3
    assert abs(settled - whole).mean() < 0.25 * whole.std()


def test_settled_decisions_outlast_max_pending_the_timeout_and_a_restart(tmp_path):
    router, ids = billed(max_pending=2, timeout=60, reward_timeout="4d"), []
    for _ in range(150):
        ids.append(router.record({}, "a", time=0).id)
        router.settle(ids[-1], {"spend": 0.5})
    assert (router.pending, router.accounts["spend"].held, router.accounts["spend"].used) == (0, 0, 75)
    router.save(tmp_path / "state")
    router = tr.load(tmp_path / "state")
    router.advance(3 * DAY)
    router.learn_many(ids[:-1], [7.0] * 149)
    assert estimates(router)[0] == pytest.approx(7, rel=0.01)
    router.advance(4 * DAY + 1)
    for id in (ids[0], ids[-1]):
        with pytest.raises(tr.NotPendingError):
            router.learn(id, 1.0)


@pytest.mark.parametrize(("keys", "wait"), [({}, 7 * DAY), ({"timeout": 60}, 60), ({"reward_timeout": 5}, 5)])
def test_how_long_a_settled_decision_waits(keys, wait):
    router = billed(**keys)
    prompt, tardy = router.decide_many([{}, {}], time=0)
    router.settle(prompt.id)
    router.settle(tardy.id)
    router.advance(wait)
    router.learn(prompt.id, 1.0)
    router.advance(wait + 1)
    with pytest.raises(tr.NotPendingError):
        router.learn(tardy.id, 1.0)


@pytest.mark.parametrize("expiry", [{"timeout": 60}, {"max_pending": 1}])
def test_with_a_reward_timeout_expiry_ends_only_the_hold(expiry):
    router = billed(reward_timeout="1d", **expiry)
    first = router.record({}, "a", time=0)
    router.record({}, "b", time=100)
    spend = router.accounts["spend"]
    assert (spend.used, spend.held, spend.unreported, router.pending) == (2, 2, 1, 1)
    router.learn(first.id, 3.0)
    assert estimates(router)[0] == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(("part", "learned"), [(None, -4), (2.0, 2)])
def test_silence_teaches_the_default_or_the_parts_so_far(part, learned):
    router = billed(reward_timeout=100, default_reward=-4)
    id = router.record({}, "a", time=0).id
    router.learn(id, part, final=False)
    router.settle(id, {"spend": 1})
    router.advance(101)
    assert estimates(router)[0] == pytest.approx(learned, rel=0.1)


def test_a_settled_decision_takes_no_second_bill_and_no_cancellation():
    router = billed()
    id = router.decide().id
    router.settle(id, {"spend": 1})
    with pytest.raises(tr.InputError, match="already settled"):
        router.settle(id, {"spend": 1})
    with pytest.raises(tr.InputError, match="already settled"):
        router.learn(id, 1.0, usage={"spend": 1})
    with pytest.raises(tr.NotPendingError, match="settled"):
        router.cancel(id)
    router.learn(id, 1.0)
    assert router.accounts["spend"].used == 1


def test_a_rating_follows_its_action_through_a_change_of_actions():
    router = billed(cost="cost")
    removed, moved = (router.record({}, action, time=0).id for action in "ab")
    router.settle(removed)
    router.settle(moved)
    router.configure(actions=["b", "c"])
    router.learn_many([removed, moved], cost=[100, 3])
    assert estimates(router)[0] == pytest.approx(3, rel=0.1)
