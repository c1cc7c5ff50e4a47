"""Records, bills that come before their ratings, and looking a decision up."""

import gzip
import json
import math
import random
from contextlib import closing

import pytest

import tightrope as tr
from tests.service.cases import FOR_THE_RUN, ROUTER, ROW, Local, jobs, rows_of, sql
from tests.service.test_old_stores import PROBLEMS, TUESDAY, kept
from tightrope.dispatch.control import DispatchControl
from tightrope.service import messages
from tightrope.service.journal.export import journal_table
from tightrope.service.journal.replica import Request

DAY = 86_400
BILL = messages.Bill({"spend": 0.5})


def settled(service, row=ROW):
    id = service.ask("router", "decide", messages.Job(row))["id"]
    service.ask("router", "settle", id, BILL)
    return id


def estimates(policy, time):
    explanation = policy.record(ROW, "small", time=time, explain=True).explanation
    return [option.estimate for option in explanation.values()]


def count(service, table):
    with service.store.transaction():
        return service.store._run(f"SELECT count(*) FROM tightrope_{table}").fetchone()[0]


def test_the_client_and_the_library_agree_whichever_replica_is_asked(replicas, files):
    clients = [tr.Client(server.url, "router") for server in replicas(router=FOR_THE_RUN)]
    library = tr.Dispatcher.from_problem(files(router=FOR_THE_RUN)[0])
    first, last, ids = clients[0], clients[-1], []
    for number, row in enumerate(rows_of(jobs(45))):
        if number % 3:
            ours, theirs = first.decide(row), library.decide(row)
        else:
            given = (row, "large", 0.5 if number % 2 else None)
            ours, theirs = last.record(*given, enforce=True), library.record(*given, enforce=True)
        assert ours.to_dict() | {"id": ""} == theirs.to_dict() | {"id": ""}
        if ours.action:
            for policy, id in ((last, ours.id), (library, theirs.id)):
                policy.settle(id, {"spend": 4 if ours.action == "large" else 1})
            ids.append((ours.id, theirs.id, row[f"reward_{ours.action}"]))
        if number % 4 == 3 and ids:
            our_id, their_id, reward = ids.pop(0)
            for policy, id in ((first, our_id), (library, their_id)):
                policy.learn(id, reward)
    ours, theirs, rewards = zip(*ids, strict=True)
    last.learn_many(ours, rewards)
    library.learn_many(theirs, rewards)
    assert (first.accounts, first.pending) == (library.accounts, 0)
    ours, theirs = (policy.record(ROW, "small", explain=True) for policy in (first, library))
    assert ours.explanation == theirs.explanation
    assert math.isnan(ours.probability)
    for client in clients:
        client.close()


def test_a_rating_is_learned_after_the_journal_has_dropped_its_decision_and_again_in_a_replay(local, files):
    text = "max_pending = 2" + ROUTER
    library = tr.Dispatcher.from_problem(files(router=text)[0])
    with closing(local(keep_days=1, router=text)) as service:
        id, twin = settled(service), library.decide(ROW, time=service.now).id
        library.settle(twin, BILL.usage)
        for _ in range(3):
            service.now += DAY
            for _ in range(4):
                settled(service)
                library.settle(library.decide(ROW, time=service.now).id, BILL.usage)
        past = service.ask("router", "look_up", id)
        assert (past["state"], past["row"], past["time"]) == ("settled", None, Local.MONDAY)
        assert count(service, "awaiting") == 13
        assert DispatchControl(service.policy("router")).take_awaiting() == []
        for reward, final in ((0.25, False), (0.5, True)):
            service.ask("router", "learn", id, messages.Feedback(reward, final=final))
            library.learn(twin, reward, final=final)
        with pytest.raises(tr.NotPendingError):
            service.ask("router", "learn", id, messages.Feedback(1.0))
        assert count(service, "awaiting") == 12
    restarted = local(service.now, router=text).policy("router")
    assert estimates(restarted, service.now) == estimates(library, service.now) != [0, 0]


@pytest.mark.parametrize("default", ["", "default_reward = 0.75"])
def test_what_is_never_rated_leaves_the_store_as_it_would_leave_the_library(local, files, tmp_path, default):
    text = f"reward_timeout = {DAY}\n{default}{ROUTER}"
    library = tr.Dispatcher.from_problem(files(router=text)[0])
    with closing(local(router=text)) as service:
        ids = [settled(service) for _ in range(3)]
        for _ in ids:
            library.settle(twin := library.decide(ROW, time=service.now).id, BILL.usage)
        service.ask("router", "learn", ids[-1], messages.Feedback(0.5, final=False))
        library.learn(twin, 0.5, final=False)
        service.now += DAY + 1
        library.advance(service.now)
        with pytest.raises(tr.NotPendingError):
            service.ask("router", "learn", ids[0], messages.Feedback(1.0))
        assert service.ask("router", "look_up", ids[0])["state"] == "expired"
    assert sql(tmp_path / "store.db", "SELECT * FROM tightrope_awaiting") == []
    restarted = local(service.now, router=text).policy("router")
    assert estimates(restarted, service.now) == estimates(library, service.now) != [0, 0]


def test_a_hold_that_expires_still_awaits_its_reward(local):
    service = local(router=f"timeout = 60\nreward_timeout = {DAY}{ROUTER}")
    id = service.ask("router", "decide", messages.Job(ROW))["id"]
    service.now += 120
    assert service.ask("router", "look_up", id)["state"] == "settled"
    service.ask("router", "learn", id, messages.Feedback(1.0))
    assert service.ask("router", "look_up", id)["state"] == "ended"


def test_a_refusal_leaves_a_settled_decision_waiting(local, store):
    service = local(store=store)
    id, other = settled(service), service.ask("router", "decide", messages.Job(ROW))["id"]
    for request, cause in [
        (("settle", id, BILL), "already settled"),
        (("cancel", id), "is settled"),
        (("learn", "0" * 12 + id[12:], messages.Feedback(1.0)), "not pending"),
        (("learn_many", messages.Outcomes([messages.Outcome(id, 1.0)] * 2)), "twice"),
        (
            (
                "settle_many",
                messages.Bills([messages.DecisionBill(each, BILL.usage) for each in (other, id)]),
            ),
            "entry 1",
        ),
    ]:
        with pytest.raises(tr.InputError, match=cause):
            service.ask("router", *request)
    assert service.ask("router", "status")["pending"] == 1
    together = [
        Request("router", "settle_many", [messages.Bills([messages.DecisionBill(other, BILL.usage)])]),
        *(Request("router", "learn", [each, messages.Feedback(1.0)]) for each in (other, id, id)),
    ]
    service.replica.run(together)
    assert [type(each.answer) for each in together] == [bytes, bytes, bytes, tr.NotPendingError]
    assert count(service, "awaiting") == 0


def test_a_rewind_brings_back_the_decisions_that_wait(local):
    service = local(Local.MONDAY + 365 * DAY)
    id = settled(service)
    service.now = Local.MONDAY
    service.ask("router", "rewind", messages.Rewind(service.now, "a wrong clock"))
    service.now += 8 * DAY
    with pytest.raises(tr.NotPendingError):
        service.ask("router", "learn", id, messages.Feedback(1.0))


def test_a_look_up_follows_a_decision_through_its_life(replicas):
    servers = replicas(router=FOR_THE_RUN)
    with tr.Client(servers[0].url, "router") as router, tr.Client(servers[-1].url, "router") as other:

        def seen(id):
            past = other.look_up(id)
            return past.state, past.usage, past.reward

        made, cancelled = router.decide_many([ROW | {"unread": 1}, ROW])
        past = other.look_up(made.id)
        assert (past.row, past.action, past.probability) == (ROW, made.action, made.probability)
        assert seen(made.id) == ("pending", {}, None)
        router.settle(made.id, {"spend": 0.5})
        router.learn(made.id, 0.25, final=False)
        assert seen(made.id) == ("settled", {"spend": 0.5}, 0.25)
        router.learn(made.id, 0.5)
        router.cancel(cancelled.id)
        assert (seen(made.id), seen(cancelled.id)) == (
            ("ended", {"spend": 0.5}, 0.75),
            ("cancelled", {}, None),
        )
        router.set_limit("spend", 0)
        assert seen(router.decide(ROW).id) == ("declined", {}, None)
        past = other.look_up(router.record(ROW, "large").id)
        assert (past.is_record, past.action, past.probability, past.suggested) == (True, "large", None, None)
        with pytest.raises(tr.InputError, match="unknown here"):
            other.look_up("0" * 12 + made.id[12:])


def test_every_decision_that_the_journal_keeps_is_found_by_an_index_that_is_pruned_with_it(local, store):
    text, chance = ROUTER.replace("100", "1e6"), random.Random(0)
    services = [local(store=store, keep_days=1, router=text) for _ in range(1 + store.startswith("postgres"))]
    words_of, rewards = {}, {}
    for _ in range(60):
        service, requests = chance.choice(services), []
        for _ in range(chance.choice([1, 3, 40])):
            # A row may spell out the id of a decision that has yet to be made.
            rows = [{"subject": f"-{chance.randint(1, 1500) * 2**24 + 1}", "words": chance.random()}] * 3
            if (kind := chance.random()) < 0.2 and (unrated := sorted(words_of.keys() - rewards.keys())):
                rewards[id := chance.choice(unrated)] = kind
                requests.append(Request("router", "learn", [id, messages.Feedback(kind)]))
            elif kind < 0.3:
                requests.append(
                    Request("router", "decide_many", [messages.Jobs(rows[: chance.randint(0, 3)])])
                )
            else:
                requests.append(Request("router", "decide", [messages.Job(rows[0])]))
        service.replica.run(requests)
        for request in requests:
            answer, job = json.loads(request.answer), request.arguments[0]
            if request.method == "decide":
                words_of[answer["id"]] = job.row["words"]
            for made in answer.get("decisions", ()):
                words_of[made["id"]] = job.rows[0]["words"]
    [(first_kept,)] = sql(store, "SELECT max(position) / 2 FROM tightrope_journal")
    before = sql(store, "SELECT count(*) FROM tightrope_mentions")[0][0]
    service.replica.followers["router"].snapshot()
    with service.store.transaction():
        service.store.prune("router", math.inf, math.inf, first_kept - 1)
    journal = [json.loads(entry) for (entry,) in sql(store, "SELECT entry FROM tightrope_journal")]
    still_kept = {choice["id"] for entry in journal for choice in entry.get("choices", ())}
    assert 0 < len(still_kept) < 0.7 * len(words_of)
    assert sql(store, "SELECT count(*) FROM tightrope_mentions")[0][0] < 0.7 * before
    look_ups = [Request("router", "look_up", [id]) for id in words_of]
    services[0].replica.run(look_ups)
    for (id, words), request in zip(words_of.items(), look_ups, strict=True):
        if id in still_kept:
            past = json.loads(request.answer)
            assert (past["id"], past["row"]["words"], past["reward"]) == (id, words, rewards.get(id))
        else:
            assert isinstance(request.answer, messages.NotFoundError)


def test_decisions_of_release_1_can_be_looked_up(local, tmp_path):
    (tmp_path / "store.db").write_bytes(gzip.decompress(kept(1).read_bytes()))
    service = local(TUESDAY, **PROBLEMS)
    id = service.ask("router", "decide", messages.Job(ROW), key="monday")["id"]
    past = service.ask("router", "look_up", id)
    assert (past["state"], past["row"], past["usage"]) == ("pending", ROW, {"spend": 0.25})


def test_an_export_has_bills_and_leaves_unknown_chances_empty(local):
    service = local()
    for chance in (None, 0.25, 1.0):
        id = service.ask("router", "record", messages.Record("large", ROW, chance))["id"]
        service.ask("router", "settle", id, BILL)
    table, _ = journal_table(service.store, "router")
    columns = ["logged_probability_small", "logged_probability_large", "logged_spend_usage"]
    assert table[columns].rows() == [(None, None, 0.5), (None, 0.25, 0.5), (0.0, 1.0, 0.5)]
