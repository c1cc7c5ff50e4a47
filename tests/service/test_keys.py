"""Budgets per key in the service: across replicas, restarts and changed files, and deleting one."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest

import tightrope as tr
from tests.service.cases import TEAMS, sql
from tightrope.service import messages
from tightrope.service.journal.export import journal_table
from tightrope.service.stores.opening import open_store

FOR_THE_RUN = "horizon = 10000" + TEAMS.replace('"day"', '"run"')
ODD_KEYS = ["a/../b", "x]y[z", "<b>&?#%2F +", 'say "hi"\\\n', "équipe\0", "Search", "search"]
DAY = 86_400


def job(team):
    return {"team": team, "words": 7}


def decide(service, *teams):
    return service.ask("router", "decide_many", messages.Jobs([*map(job, teams)]))["decisions"]


def test_of_50_simultaneous_requests_for_each_of_two_keys_10_each_are_admitted(replicas):
    servers = replicas(router=FOR_THE_RUN.replace("large = 5", "large = 1"))
    start = Barrier(100)

    def ask(number):
        team = "ab"[number % 2]
        start.wait()
        answer = servers[number // 2 % len(servers)].post("router/decisions", {"row": job(team)})
        return answer.get("declined_by", f"admitted {team}")

    with ThreadPoolExecutor(100) as threads:
        outcomes = Counter(threads.map(ask, range(100)))
    assert outcomes == {"admitted a": 10, "admitted b": 10, "team[a]": 40, "team[b]": 40}
    for server in servers:
        summary = server.get("router")["keys"]["team"]
        assert (summary["keys"], summary["held"], summary["refused"], summary["breaches"]) == (2, 20, 80, 0)


def test_a_key_is_text_in_every_route_and_never_a_label(serve):
    service = serve(router=FOR_THE_RUN)
    with tr.Client(service.url, "router") as router:
        for key in ODD_KEYS:
            router.set_limit(f"team[{key}]", 0)
            assert router.decide(job(key)).declined_by == f"team[{key}]"
        assert list(router.accounts) == [f"team[{key}]" for key in ODD_KEYS]
        metrics = service.get("/metrics")
        assert "team[" not in metrics
        assert 'tightrope_keys{constraint="team",policy="router"} 7.0' in metrics
        assert 'tightrope_declines_total{account="team",policy="router"} 7.0' in metrics
        router.set_limit("team[search]", None)
        assert router.decide(job("search")).action is not None
        for left, key in enumerate(ODD_KEYS):
            assert len(router.accounts) == len(ODD_KEYS) - left
            router.delete_key(f"team[{key}]")
        assert router.accounts == {}


def test_many_keys_are_summed_up_paged_and_read_one_by_one(serve):
    service, keys = serve(router=FOR_THE_RUN), [f"user {number}" for number in range(1100)]
    with tr.Client(service.url, "router") as router:
        for part in (keys[:1000], keys[1000:]):
            router.decide_many([*map(job, part)])
        router.correct("team[user 700]", 20, reason="an old bill")
        status, accounts = service.get("router"), router.accounts
        assert (len(status["constraints"]), next(iter(status["constraints"]))) == (100, "team[user 700]")
        assert (status["keys"]["team"]["keys"], status["keys"]["team"]["short"]) == (1100, 1)
        assert (len(accounts), accounts["team[user 700]"].used) == (1100, 20)
        assert "team[nobody]" not in accounts
        assert [name for name, _ in accounts.items()] == [f"team[{key}]" for key in sorted(keys)]
    page = service.get("router/keys?constraint=team&after=user+997&limit=2")
    assert (list(page["accounts"]), page["next"]) == (["team[user 998]", "team[user 999]"], None)


@pytest.mark.parametrize(
    ("verb", "path", "status"),
    [
        ("GET", "keys", 422),
        ("GET", "keys?constraint=other", 422),
        ("GET", "keys?constraint=team&limit=0", 422),
        ("GET", "keys?constraint=team&afetr=a", 422),
        ("GET", "account?name=team[%ff]", 422),
        ("GET", "account?name=team[a]", 404),
        ("DELETE", "account?name=team[a]", 404),
        ("DELETE", "account?name=team[a]&name=team[b]", 422),
        ("DELETE", "account?name=team", 422),
        ("POST", "account?name=team[a]", 405),
    ],
)
def test_a_bad_query_is_refused(serve, verb, path, status):
    assert serve(router=TEAMS).send(verb, f"router/{path}").status == status


def test_the_overview_of_very_many_keys_is_reused_until_it_is_old_or_an_operator_acts(local, monkeypatch):
    monkeypatch.setattr("tightrope.service.journal.listings.KEYS_READ_A_SECOND", 1)
    service = local(router=TEAMS)

    def seen(seconds_later, *teams):
        decide(service, *teams)
        service.now += seconds_later
        status = service.ask("router", "status")
        return status["keys"]["team"]["keys"], status["keys_age"]

    assert [seen(0, *"abc"), seen(2, "d"), seen(2, "e")] == [(3, 0), (3, 2), (5, 0)]
    service.ask("router", "set_limit", messages.Limit("team[f]", 1.0))
    assert seen(1, "g") == (7, 0)


def test_an_override_survives_a_crash_and_a_changed_file(local):
    with closing(local(router=TEAMS)) as service:
        service.ask("router", "set_limit", messages.Limit("team[a]", 250.0))
    service = local(service.now + DAY, router=TEAMS.replace("at_most = 10", "at_most = 20"))
    decide(service, "a", "b")
    accounts = service.ask("router", "status")["constraints"]
    assert {name: each["balance"] + each["held"] for name, each in accounts.items()} == {
        "team[a]": 250,
        "team[b]": 20,
    }


def test_a_replay_drops_idle_keys_where_the_writer_did(local, monkeypatch):
    monkeypatch.setattr("tightrope.service.journal.follower.SNAPSHOT_WORK", 1e9)
    monkeypatch.setattr("tightrope.service.journal.follower._SNAPSHOT_AGE", 1e9)
    monkeypatch.setattr(
        "tightrope.rows.keys.Directory.is_crowded", property(lambda self: len(self.names) >= 6)
    )
    with closing(local(router=TEAMS)) as service:
        for each in decide(service, "a", "b", "c"):
            service.ask("router", "settle", each["id"], messages.Bill())
        service.now += 4 * DAY
        decide(service, "d")
        with pytest.raises(tr.InputError):  # It leaves two names that a replay never sees.
            decide(service, "x", "y", "")
        decide(service, "e", "a", "f", "g", "h", "i", "j", "k")
        live = service.ask("router", "status")
    assert "team[b]" not in live["constraints"]
    assert local(service.now, router=TEAMS).ask("router", "status") == live


@pytest.mark.parametrize("key", ["ann@example.org", 9876543210])
def test_a_deleted_key_leaves_the_store_and_every_replica(replicas, store, key):
    servers = replicas(router=FOR_THE_RUN)
    first, last, account = servers[0], servers[-1], f"team[{key}]"
    rows = [job(key), job("other")]
    ids = [
        each["id"]
        for each in first.post("router/batch/decisions", {"rows": rows, "explain": True}, "k")["decisions"]
    ]
    last.post("router/corrections", {"account": account, "amount": 50, "reason": f"{key} asked"})
    last.post("router/limits", {"name": account, "allowance": 3})
    assert first.post("router/decisions", {"row": job(key)}, "declined")["declined_by"] == account
    assert last.send("DELETE", f"router/account?name={account}").status == 200

    for table in ("journal", "policies", "chunks", "awaiting"):
        cells = [cell for row in sql(store, f"SELECT * FROM tightrope_{table}") for cell in row]
        assert not any(str(key).encode() in cell for cell in cells if isinstance(cell, bytes))
    assert first.post("router/decisions", {"row": job(key)}, "declined")["declined_by"] == "team[]"
    assert [first.get(f"router/decisions/{id}")["row"] for id in ids] == [None, job("other")]
    first.post(f"router/decisions/{ids[0]}/feedback", {"reward": 1, "usage": {"team": 1}})
    for server in servers:
        status = server.get("router")
        assert (status["rounds"], status["pending"], list(status["constraints"])) == (3, 1, ["team[other]"])
    with closing(open_store(store, read_only=True)) as opened:
        assert journal_table(opened, "router")[0]["team"].to_list() == ["other"]
