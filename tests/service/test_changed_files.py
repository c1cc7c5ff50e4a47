import pytest

import tightrope as tr
from tests.service.cases import FOR_THE_RUN, PLANNER, ROUTER, ROW, logged, sql
from tightrope.service import messages
from tightrope.service.journal import follower


def with_medium(problem):
    return problem.replace('"large"]', '"large", "medium"]').replace("large = 5", "large = 5, medium = 2")


def test_a_new_limit_and_action_keep_the_account_and_reach_every_replica(serve, store):
    old = serve(store, router=FOR_THE_RUN)
    id = old.post("router/decisions", {"row": ROW})["id"]
    old.post("router/corrections", {"account": "spend", "amount": 10, "reason": "spent before"})
    if not store.startswith("postgres"):
        old.close()
    new = serve(store, router=with_medium(FOR_THE_RUN).replace("at_most = 100", "at_most = 60"))
    service = old if store.startswith("postgres") else new
    service.post(f"router/decisions/{id}/feedback", {"reward": 1, "usage": {"spend": 0.5}})
    assert service.get("router")["constraints"]["spend"]["balance"] == 49.5
    assert "medium" in service.post("router/decisions", {"row": ROW, "explain": True})["explanation"]


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_every_replica_logs_each_change_that_it_adopts_once(
    local, postgres, caplog, monkeypatch, has_snapshot
):
    store = postgres.new_database()
    old = local(store=store, router=ROUTER + "[constraints.calls]\nat_most = 1\nusage = 1\n")
    if not has_snapshot:
        monkeypatch.setattr(follower.Follower, "snapshot", lambda self: None)
    local(store=store, router="timeout = 60" + ROUTER.replace("100", "60"))
    for _ in range(2):
        old.ask("router", "status")
        old.replica.followers["router"].forget()
    own, other = logged(caplog, "problem changed")
    assert (own.pop("source")[-11:], other.pop("source")) == ("router.toml", "another replica")
    assert own == other
    assert (own["added"], list(own["removed"])) == ({"timeout": 60}, ["constraints.calls"])
    assert own["changed"] == {"constraints.spend.at_most": {"from": 100, "to": 60}}


def test_edits_that_change_nothing_are_accepted(local):
    reordered = ROUTER.replace(
        'subject = "category", words = "number"', 'words = "number", subject = "category"'
    )
    for rounds, text in enumerate(
        [ROUTER, ROUTER + 'timezone = "UTC"', reordered, reordered.replace("100", "90")]
    ):
        service = local(router=text)
        assert service.ask("router", "status")["rounds"] == rounds
        service.ask("router", "decide", messages.Job(ROW))
        service.close()


def test_a_start_with_an_older_file_does_not_give_the_budget_back(local):
    service = local()
    service.ask("router", "correct", messages.Correction("spend", 70.0, "spent before"))
    service.close()
    local(router=ROUTER.partition("[constraints")[0]).close()
    assert local().ask("router", "status")["constraints"]["spend"]["balance"] == 30


def test_a_number_as_text_is_refused_and_one_in_an_old_journal_can_be_mended(local, tmp_path):
    service = local()
    with pytest.raises(tr.InputError, match="100"):
        service.ask("router", "set_limit", messages.Limit("spend", "100"))
    service.close()
    entry = """CAST('{"entry":"limited","name":"spend","allowance":"100"}' AS BLOB)"""
    values = f"'router', coalesce(max(position), 0) + 1, {service.now}, {entry}"
    sql(
        tmp_path / "store.db",
        f"INSERT INTO tightrope_journal (policy, position, time, entry) SELECT {values} FROM tightrope_journal",
    )
    service = local()
    with pytest.raises(tr.InputError, match="no column '100'"):
        service.ask("router", "decide", messages.Job(ROW))
    service.ask("router", "set_limit", messages.Limit("spend", 100.0))
    assert service.ask("router", "decide", messages.Job(ROW))["action"]


def test_a_limit_changed_live_stays_until_the_file_changes_that_allowance(local):
    service = local()
    service.ask("router", "set_limit", messages.Limit("spend", 70.0))
    for problem, balance in [(ROUTER, 70), (with_medium(ROUTER), 70), (ROUTER.replace("100", "80"), 80)]:
        service.close()
        service = local(router=problem)
        assert service.ask("router", "status")["constraints"]["spend"]["balance"] == balance


def test_one_actions_live_limit_outlives_a_new_action(local):
    shares = ROUTER + '[constraints.share]\nat_most = 10\nusage = 1\neach = true\nper = "day"\n'
    service = local(router=shares)
    service.ask("router", "set_limit", messages.Limit("share[large]", 3.0))
    service.close()
    accounts = local(router=with_medium(shares)).ask("router", "status")["constraints"]
    assert [accounts[f"share[{action}]"]["balance"] for action in ("small", "large", "medium")] == [10, 3, 10]


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (ROUTER.replace('"number"', '"category"'), "context cannot change"),
        (ROUTER.replace('"day"', '"week"'), "per cannot change .* new name"),
        (PLANNER, "kind cannot change"),
    ],
)
def test_an_unsafe_change_is_refused_with_a_way_forward_and_alters_nothing(local, problem, reason):
    service = local()
    service.ask("router", "decide", messages.Job(ROW))
    before = service.ask("router", "status")
    service.close()
    with pytest.raises(tr.InputError, match=f"router.toml has changed .*{reason}.*rename the file"):
        local(router=problem)
    assert local().ask("router", "status") == before
