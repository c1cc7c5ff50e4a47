"""What `serve` refuses, and how it starts from a backtest."""

import polars as pl
import pytest

import tightrope as tr
from tests.service.cases import FOR_THE_RUN, PLANNER, ROUTER, ROW, TEAMS, jobs
from tightrope.dispatch.core import calls
from tightrope.jit.kernels import Entry
from tightrope.service import logs, messages
from tightrope.service.overview import BudgetsQuery

BACKTESTED = 'reward = "reward_{action}"\ndata.delay = 5\n' + FOR_THE_RUN.replace(
    "100\n", "4000\nusage = 1\n"
)


@pytest.fixture(autouse=True)
def no_log_handler(monkeypatch):
    monkeypatch.setattr(logs, "log_to_stderr", lambda: None)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["missing.toml"], "missing.toml"),
        (["router.toml", "./router.toml"], "would both be the policy 'router'"),
        (["odd#name.toml"], "becomes part of a URL"),
        (["greedy.toml"], "only 'auto' and 'pessimistic-optimistic' can be saved or served"),
        (["mosp.toml"], "only auto and vqb can be saved and served"),
        (["router.toml", "--store", "router.toml"], "not a database"),
        (["router.toml", "--store", "no/such/folder.db"], "cannot open the store"),
        (["router.toml", "--store", "mysql://me:secret@127.0.0.1/x"], "starts with postgresql://"),
        (["router.toml", "--store", "postgresql://me:secret%zz@127.0.0.1/x"], "percent-encode"),
        (["router.toml", "--start", "router.toml"], "not a saved tightrope policy"),
    ],
)
def test_a_start_that_cannot_succeed_gets_one_message(tightrope, files, tmp_path, arguments, reason):
    others = {
        "greedy": 'kind = "dispatch"\nactions = ["a"]\npolicy = "random"',
        "mosp": 'horizon = 9\npolicy = "mosp"' + PLANNER,
    }
    files(router=ROUTER, **others, **{"odd#name": ROUTER})
    status, _, errors = tightrope("serve", *arguments, "--port", "0")
    assert (status, errors.count("\n"), reason in errors, "secret" in errors) == (2, 1, True, False), errors
    assert (tmp_path / "router.toml").read_text() == ROUTER


def test_a_port_in_use_leaves_the_store_alone(tightrope, serve, tmp_path):
    status, _, errors = tightrope("serve", "router.toml", "--port", str(serve().port))
    assert (status, "cannot listen" in errors, (tmp_path / "tightrope.db").exists()) == (2, True, False)


def test_a_wrong_database_password_is_not_repeated(tightrope, files, postgres):
    url = postgres.new_database().replace(postgres.password, "wrong-secret")
    status, _, errors = tightrope("serve", str(*files(router=ROUTER)), "--store", url, "--port", "0")
    assert (status, "authentication failed" in errors, "wrong-secret" in errors) == (2, True, False)


def test_a_backtest_hands_on_its_model_and_not_its_ledger(tightrope, files, serve, tmp_path):
    pl.DataFrame(jobs(1000)).write_csv(tmp_path / "jobs.csv")
    (path,) = files(router=BACKTESTED)
    assert tightrope("run", "router.toml", "--data", "jobs.csv", "--save", "router.state")[0] == 0
    saved, new = tr.load("router.state"), tr.Dispatcher.from_problem(tr.Problem.from_file(path))
    assert (saved.rounds, saved.pending, saved.accounts) == (0, 0, new.accounts)

    for rounds in (0, 20):  # The second start finds the policy in the store.
        service = serve(starts=[tmp_path / "router.state"], router=BACKTESTED.replace("4000", "9000"))
        with tr.Client(service.url, "router") as router:
            assert (router.rounds, router.accounts["spend"].allowance) == (rounds, 9000)
            made = router.decide_many([ROW, ROW | {"subject": "chat"}] * 10)
        assert [each.action for each in made] == ["large", "small"] * 10
        service.close()
    with pytest.raises(tr.InputError, match=r"does not fit .*router.state: context cannot change"):
        serve(starts=[tmp_path / "router.state"], router=BACKTESTED.replace("words", "pages"))


def test_what_cannot_be_saved_is_refused_before_the_run(tightrope, files):
    files(router=BACKTESTED, planner=PLANNER)
    for arguments, reason in [
        (["planner.toml", "--save", "x.state"], "--save is for dispatch"),
        (["router.toml", "--policy", "random", "--save", "x.state"], "no stored format"),
        (["router.toml", "--save", "router.toml"], "would overwrite an input"),
    ]:
        status, _, errors = tightrope("run", *arguments)
        assert (status, reason in errors) == (2, True), errors


def test_no_request_waits_for_the_compiler(local, monkeypatch):
    for entry in vars(calls).values():
        if isinstance(entry, Entry):
            monkeypatch.setattr(entry, "_compiled", {})  # As in a new process.
    service = local(router='timeout = "1h"' + TEAMS)
    monkeypatch.setattr(Entry, "_prepare", lambda entry, _: pytest.fail(f"{entry._function} was not ready"))
    cancelled, rated, expired = (
        service.ask("router", "decide", messages.Job({"team": team, "words": 1}))["id"] for team in "abc"
    )
    service.ask("router", "cancel", cancelled)
    service.ask("router", "settle", rated, messages.Bill({"team": 0.5}))
    service.ask("router", "rate", messages.Rating(rated, 1))
    service.now += 7200
    service.ask("router", "decide", messages.Job({"team": "a", "words": 1}))
    assert service.ask("router", "look_up", expired)["state"] == "expired"
    assert service.ask("router", "budgets", BudgetsQuery("team"))["matches"] == 3
    assert service.ask("router", "status")["pending"] == 1
