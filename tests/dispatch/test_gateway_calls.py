"""`record`, `ranking`, `sticky`, and the usage and prices in an explanation."""

import json
import math

import pytest

import tightrope as tr

USAGE = {"small": 1, "medium": 2, "large": 4}
REWARD = {"small": 0.1, "medium": 0.5, "large": 0.9}


def gateway(allowance=1000, **keys):
    spend = tr.AtMost(allowance, usage=USAGE, per="day", hard=True, by="team")
    return tr.Dispatcher(list(USAGE), constraints={"spend": spend}, **keys)


def trained(router, **row):
    for action in list(USAGE) * 15:
        router.learn(router.record({"team": "trainer", **row}, action, time=0).id, REWARD[action])
    router.set_limit("spend[rich]", 1e9)
    return router


def test_records_are_learned_and_suggest_what_a_twin_decides(tmp_path):
    router = trained(gateway())
    router.save(tmp_path / "state")
    decided = tr.load(tmp_path / "state").decide({"team": "rich"}, time=1)
    recorded = router.record({"team": "rich"}, "small", 0.25, time=1)
    assert (recorded.action, recorded.probability) == ("small", 0.25)
    assert recorded.suggested == decided.action == "large"
    assert (recorded.suggested_usage, router.accounts["spend[rich]"].used) == ({"spend": 4}, 1)
    router.cancel(recorded.id)
    assert router.accounts["spend[rich]"].used == 0


def test_a_record_over_a_hard_limit_is_a_breach_unless_it_is_enforced():
    router, row = gateway(3), {"team": "red"}
    refused = router.record(row, "large", time=0, enforce=True)
    assert (refused.action, refused.declined_by, router.pending) == (None, "spend[red]", 0)
    assert set(refused.ranking) == {"small", "medium"}
    booked = router.record(row, "large", time=0)
    account = router.accounts["spend[red]"]
    assert (booked.action, account.balance, account.breaches) == ("large", -1, 1)
    assert math.isnan(booked.probability)
    assert router.record(row, "small", time=0).suggested is None
    json.dumps(booked.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [({"action": "huge"}, "action"), ({"action": None}, "action"), ({"enforce": "no"}, "enforce")]
    + [({"probability": chance}, "probability") for chance in (0, 1.5, math.nan, "1")],
)
def test_a_bad_record_changes_nothing(arguments, named):
    router = gateway()
    with pytest.raises(tr.InputError, match=named):
        router.record({"team": "red"}, **{"action": "small", **arguments})
    assert (router.rounds, dict(router.accounts)) == (0, {})


def test_the_ranking_has_the_other_actions_that_fit_best_first():
    router = trained(gateway(available={"medium": "up"}), up=True)
    first = router.decide({"team": "rich", "up": True}, time=1)
    assert list(router.decide({"team": "rich", "up": False}, time=1).ranking) == ["small"]
    router.set_limit("spend[poor]", 1)
    assert list(router.decide({"team": "poor", "up": True}, time=1).ranking) == []
    assert (first.action, list(first.ranking)) == ("large", ["medium", "small"])
    assert first.to_dict()["ranking"] == ["medium", "small"]


def test_an_explanation_adds_up():
    router = trained(gateway(200))
    for action, option in router.decide({"team": "trainer"}, time=40_000, explain=True).explanation.items():
        assert option.usage == {"spend[trainer]": USAGE[action]}
        assert option.priced_usage == pytest.approx(USAGE[action] * option.prices["spend[trainer]"])
        assert option.priced_usage > 0


def chats(**keys):
    policy = {"name": "auto", "explore": 0.3}
    return tr.Dispatcher(list(USAGE), sticky="chat", policy=policy, **keys)


def test_a_value_keeps_its_action_through_saving_and_reordering(tmp_path):
    router = chats()
    first = [router.decide({"chat": chat}).action for chat in range(30)]
    router.save(tmp_path / "state")
    router = tr.load(tmp_path / "state")
    router.configure(actions=["large", "small", "medium"])
    again = [router.decide({"chat": chat}) for chat in range(30)]
    assert [(each.action, each.probability) for each in again] == [(action, 1) for action in first]
    assert len(set(first)) == len({router.decide({"chat": None}).action for _ in range(30)}) == 3


def test_a_value_moves_when_its_action_is_unavailable_or_another_is_recorded():
    router = chats(available={"large": "up"})
    router.record({"chat": "c", "up": True}, "large")
    assert {router.decide({"chat": "c", "up": True}).action for _ in range(8)} == {"large"}
    moved = router.decide({"chat": "c", "up": False}).action
    assert {router.decide({"chat": "c", "up": True}).action for _ in range(8)} == {moved} != {"large"}


def test_a_job_that_starts_a_conversation_is_decided_afresh_and_then_kept():
    router, firsts = chats(sticky_start="first"), set()
    for _ in range(30):
        firsts.add(first := router.decide({"chat": "hello", "first": True}).action)
        assert router.decide({"chat": "hello", "first": False}).action == first
    assert firsts == set(USAGE)
    with pytest.raises(tr.InputError, match="sticky_start needs sticky"):
        tr.Dispatcher(["a"], sticky_start="first")


def test_a_sticky_action_never_breaks_a_hard_limit():
    router, row = gateway(9, sticky="chat"), {"team": "red", "chat": "c"}
    router.record(row, "large", time=0)
    assert [router.decide(row, time=0).action for _ in range(3)] == ["large", "small", None]
