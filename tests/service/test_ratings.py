"""Ratings by a decision's id or alias, before and after its bill."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

import tightrope as tr
from tests.service.cases import FOR_THE_RUN, ROUTER, ROW, sql
from tightrope.service import messages


def test_an_alias_is_known_to_every_replica_and_rates_once(replicas):
    servers = replicas(router=FOR_THE_RUN)
    with tr.Client(servers[0].url, "router") as first, tr.Client(servers[-1].url, "router") as last:
        decision, other = first.decide(ROW), first.decide(ROW)
        first.settle(decision.id, {"spend": 0.5}, aliases=["resp/ü 1", other.id])
        last.rate("resp/ü 1", 0.25)
        assert (first.look_up(decision.id).reward, first.look_up(decision.id).state) == (0.25, "ended")
        for id in (decision.id, other.id):
            with pytest.raises(
                tr.NotPendingError, match="has already been rated, and its first rating stands"
            ):
                last.rate(id, 1)
        assert first.look_up(other.id).state == "pending"


@pytest.mark.parametrize("by_alias", [False, True])
def test_a_rating_that_outruns_its_bill_waits_and_charges_no_hold(serve, by_alias):
    with tr.Client(serve(router=FOR_THE_RUN).url, "router") as client, ThreadPoolExecutor() as pool:
        decision = client.decide(ROW)
        rating = pool.submit(client.rate, "answer-1" if by_alias else decision.id, 1)
        with pytest.raises(TimeoutError):
            rating.result(0.05)
        client.settle(decision.id, {"spend": 0.5}, aliases=["answer-1"])
        rating.result()
        assert (client.accounts["spend"].used, client.look_up(decision.id).reward) == (0.5, 1)


def test_bad_ratings_say_why(serve):
    server = serve()
    unknown = server.send("POST", "router/ratings", {"id": str(uuid4()), "reward": 1})
    assert (unknown.status, "neither a decision's id, nor an alias" in unknown.body["detail"]) == (404, True)
    assert "needs its reward" in server.send("POST", "router/ratings", {"id": "a"}).body["detail"]
    cancelled, unrated = (server.post("router/decisions", {"row": ROW})["id"] for _ in range(2))
    server.send("DELETE", f"router/decisions/{cancelled}")
    server.post(f"router/decisions/{unrated}/feedback", {})
    for id, cause in [
        (cancelled, "was cancelled"),
        (unrated, "final feedback"),
        (f"{unrated}1", "unknown here"),
    ]:
        answer = server.send("POST", "router/ratings", {"id": id, "reward": 1})
        assert (answer.status, cause in answer.body["detail"]) == (404, True), answer.body


def test_aliases_go_when_their_rewards_are_no_longer_awaited(local, tmp_path):
    replica = local(router='reward_timeout = "1h"' + ROUTER)
    for alias in ("old", "new"):
        replica.now += 3601
        id = replica.ask("router", "decide", messages.Job(ROW))["id"]
        replica.ask("router", "settle", id, messages.Bill({"spend": 1}, [alias]))
    assert sql(tmp_path / "store.db", "SELECT id FROM tightrope_aliases") == [(id,)]


def test_the_problem_is_served_as_it_stands(serve):
    server = serve()
    server.post("router/limits", {"name": "spend", "allowance": 7})
    problem = tr.Problem(**server.get("router/problem")["problem"])
    assert (problem.actions, problem.constraints["spend"].allowance) == (("small", "large"), 7)
