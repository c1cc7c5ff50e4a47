"""Ratings by a caller, and by a judge."""

import re

import httpx
import pytest

import tightrope as tr

HEADER = "x-tightrope-decision-id"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("by_header", [False, True])
def test_an_answer_can_be_rated_the_moment_that_it_arrives(gateway, team, stream, by_header):
    answer = gateway.ask(team, stream=stream)
    completion_id = list(answer.parse())[-1].id if stream else answer.parse().id
    gateway.ledger.rate(answer.headers[HEADER] if by_header else completion_id, 0.75)
    past = gateway.ledger.look_up(answer.headers[HEADER])
    assert (past.state, past.reward) == ("ended", 0.75)
    gateway.check_books(team)
    with pytest.raises(tr.NotPendingError, match="has already been rated, and"):
        gateway.ledger.rate(completion_id, 0)


def test_feedback_that_ends_a_decision_before_its_bill_is_put_right(gateway, team):
    answer = gateway.ask(team, stream=True, fail=["stall"])
    with answer.parse() as chunks:
        next(chunks)
        gateway.ledger.learn(answer.headers[HEADER], 1)
        assert gateway.account(team).used > gateway.models.billed[team]
    gateway.check_books(team)


def test_trap_9_an_answer_that_waits_for_its_rating_is_not_pending(gateway, team):
    answer = gateway.ask(team)
    gateway.check_books(team)
    gateway.wait_until(lambda: gateway.ledger.pending == 0)  # So max_pending cannot push it out.
    gateway.service.stop()
    gateway.service.start()
    gateway.ledger.rate(answer.parse().id, 1)
    assert gateway.ledger.look_up(answer.headers[HEADER]).reward == 1


@pytest.mark.parametrize("share", [1, 0])
def test_a_judge_rates_answers_until_its_own_budget_ends(gateway, team, share):
    spent = gateway.models.billed[""]
    # Its hold is about 0.05, and each verdict costs 0.0009.
    gateway.set(share=share, judge={"model": "large", "share": 1, "budget": 1})
    for stream in (False, True):
        id = gateway.ask_for_an_id(team, stream=stream)
        gateway.wait_until(lambda id=id: gateway.ledger.look_up(id).reward == 0.7)
    spent = pytest.approx(spent + 0.0009 * len(gateway.models.served[team]))
    gateway.wait_until(lambda: gateway.account("tightrope-judge").used == spent)
    assert gateway.models.billed[""] == spent
    gateway.check_books(team)

    gateway.set(share=share, judge={"model": "large", "share": 1, "budget": 0.01})
    refusals = gateway.proxy.log.read_text().count("the judge gave no rating")
    gateway.ask(team)
    gateway.wait_until(lambda: gateway.proxy.log.read_text().count("the judge gave no rating") > refusals)
    assert gateway.models.billed[""] == spent


def test_the_policy_is_told_which_answers_will_be_rated(gateway, team):
    assert gateway.ledger.look_up(gateway.ask_for_an_id(team)).row["rated"] is True
    gateway.set(judge={"model": "large", "share": 0.5, "budget": 1})
    by_draw = {}
    while len(by_draw) < 2 and len(gateway.models.served[team]) < 40:
        id = gateway.ask_for_an_id(team)
        by_draw[is_drawn := gateway.ledger.look_up(id).row["rated"]] = id
        gateway.wait_until(lambda id=id, is_drawn=is_drawn: not is_drawn or gateway.ledger.look_up(id).reward)
    assert {is_drawn: gateway.ledger.look_up(id).reward for is_drawn, id in by_draw.items()} == {
        True: 0.7,
        False: None,
    }


def test_a_judge_that_comes_second_gives_way_quietly(gateway, team):
    def refused():
        found = re.search(
            r'requests_total{route="rate",status="404"} (.*)', httpx.get(metrics, timeout=90).text
        )
        return found and found[1]

    gateway.set(judge={"model": "large", "share": 1, "budget": 1})
    metrics = f"{gateway.service.url}/metrics"
    before, logged = refused(), len(gateway.proxy.log.read_text())
    gateway.models.judge_is_paused = True
    try:
        id = gateway.ask_for_an_id(team)
        gateway.ledger.rate(id, 0.25)
        gateway.wait_until(lambda: "" in gateway.models.paused)
    finally:
        gateway.models.judge_is_paused = False
        gateway.models.paused.discard("")
    gateway.wait_until(lambda: refused() != before)
    gateway.set()
    gateway.ask_at_once([{"team": team}] * 4)  # Time to log.
    assert gateway.ledger.look_up(id).reward == 0.25
    assert "refused a message" not in gateway.proxy.log.read_text()[logged:]
