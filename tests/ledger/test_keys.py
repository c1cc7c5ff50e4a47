"""Keys as users meet them: spelling, own allowances, limits of size, idleness, deletion and wrong times."""

import numpy as np
import pytest

import tightrope as tr
from tightrope.dispatch import engine
from tightrope.rows import keys

DAY = 86_400


def teams(allowance=10, **terms):
    terms = {"usage": 1, "per": "day", "hard": True, "by": "team", **terms}
    return tr.Dispatcher(["call"], constraints={"team": tr.AtMost(allowance, **terms)}, horizon=10_000)


def admitted(router, team, jobs, time=0, **row):
    return sum(router.decide({"team": team, **row}, time=time).action is not None for _ in range(jobs))


def reloaded(router, folder):
    router.save(folder / "state")
    return tr.load(folder / "state")


@pytest.fixture
def sweeping_early(monkeypatch):
    monkeypatch.setattr(keys.Directory.__init__, "__defaults__", ((), 8))
    monkeypatch.setattr(engine, "FIRST_SWEEP", 8)


def test_each_key_gets_exactly_its_budget_and_a_refusal_names_it():
    router = teams()
    assert [admitted(router, team, 15) for team in ("red", "blue")] == [10, 10]
    assert router.decide({"team": "red"}, time=1).declined_by == "team[red]"
    assert admitted(router, "red", 15, DAY) == 10


def test_keys_are_compared_exactly_and_whole_numbers_are_their_digits(tmp_path):
    router, distinct = teams(), ["a", "A", " a", "é", "e\u0301", "007", "7.0", "a]b[", "<b>\n\0", "x" * 256]
    for team in [*distinct, 7, "7", 7.0, np.int64(7)]:
        admitted(router, team, 1)
    used = {name: account.used for name, account in reloaded(router, tmp_path).accounts.items()}
    assert used == {f"team[{team}]": 1 for team in distinct} | {"team[7]": 4}
    router.set_limit("team[a]b[]", 3)
    assert router.accounts["team[a]b[]"].balance == 2


@pytest.mark.parametrize("key", [None, "", "  ", float("nan"), 1.5, True, b"a", ["a"], "x" * 257, "\ud800"])
def test_a_bad_key_is_refused_by_column_and_changes_nothing(key):
    router = teams()
    admitted(router, "red", 1)
    before = router.accounts
    with pytest.raises(tr.InputError, match="'team'"):
        router.decide({"team": key}, time=DAY)
    with pytest.raises(tr.InputError, match=r"row 1 .*'team'"):
        router.decide_many([{"team": "new"}, {"team": key}], time=DAY)
    assert (router.accounts, router.rounds) == (before, 1)


def test_a_changed_column_acts_at_once_and_an_override_beats_it():
    router = teams("budget")
    assert admitted(router, "red", 5, budget=3) == 3
    assert admitted(router, "red", 5, budget=5) == 2
    assert admitted(router, "blue", 5, budget=1) == 1
    router.set_limit("team[red]", 6)
    router.set_limit("team[new]", 2)
    assert [admitted(router, team, 5, budget=100) for team in ("red", "new")] == [1, 2]
    assert admitted(router, "new", 5, DAY, budget=100) == 2
    router.set_limit("team[new]", None)
    assert admitted(router, "new", 5, DAY, budget=4) == 2


@pytest.mark.parametrize("allowance", [-1, "budget", float("nan"), float("inf")])
def test_a_bad_override_opens_no_account(allowance):
    router = teams()
    with pytest.raises(tr.InputError, match="allowance"):
        router.set_limit("team[red]", allowance)
    assert not router.accounts


def test_a_keyed_constraint_itself_has_no_account_to_correct():
    router = teams()
    with pytest.raises(tr.InputError, match=r"team\["):
        router.correct("team", 5, reason="audit")
    assert admitted(router, "red", 11) == 10


def test_an_allowance_per_round_is_earned_on_the_keys_own_jobs():
    router = teams(0.25, per="round")
    assert admitted(router, "busy", 20) == 5
    assert admitted(router, "quiet", 4) == 1
    assert router.accounts["team[quiet]"].allowance == 1


def test_a_daily_floor_is_met_for_each_key():
    floor = tr.AtLeast(40, usage={"poor": 1}, per="day", by="team")
    router, taken = tr.Dispatcher(["good", "poor"], constraints={"share": floor}), {"big": [], "small": []}
    for job in range(400):
        decision = router.decide({"team": (team := "big" if job % 4 else "small")}, time=job * DAY / 400)
        router.learn(decision.id, float(decision.action == "good"))
        taken[team].append(decision.action == "poor")
    for team, flags in taken.items():
        assert router.accounts[f"share[{team}]"].balance == sum(flags) - 40
        assert 40 <= sum(flags) <= 44


def test_a_small_budget_lasts_its_day_on_the_cheaper_action():
    budget = tr.AtMost("budget", usage={"small": 0.1, "large": 1}, per="day", hard=True, by="team")
    router, taken = tr.Dispatcher(["small", "large"], constraints={"team": budget}), {40: [], 400: []}
    for time in np.linspace(0, DAY, 200, endpoint=False).tolist():
        for amount, actions in taken.items():
            decision = router.decide({"team": amount, "budget": amount}, time=time)
            router.learn(decision.id, float(decision.action == "large"))
            actions.append(decision.action)
    assert None not in taken[40]
    assert router.accounts["team[40]"].used > 32
    assert taken[400].count("large") > 180


def test_past_the_most_keys_a_new_one_is_refused_until_one_is_deleted(monkeypatch):
    monkeypatch.setattr(keys, "MOST_KEYS", 3)
    router = teams()
    for team in "abc":
        admitted(router, team, 1)
    for _ in range(3):
        with pytest.raises(tr.InputError, match="'team' already has 3 keys"):
            admitted(router, "d", 1)
    assert admitted(router, "a", 1) == 1
    router.delete_key("team[b]")
    assert admitted(router, "d", 1) == 1
    assert {name: each.used for name, each in router.accounts.items()} == {
        "team[a]": 2,
        "team[c]": 1,
        "team[d]": 1,
    }


@pytest.mark.usefixtures("sweeping_early")
def test_idle_keys_are_dropped_but_not_debts_overrides_or_holds():
    late = tr.AtMost(10, late=True, hold=1, per="day", hard=True, by="team")
    router = tr.Dispatcher(
        ["call"], constraints={"all": tr.AtMost(100, usage=1), "team": late}, timeout=30 * DAY
    )
    router.settle(router.decide({"team": "idle"}, time=0).id, {"team": 1})
    router.settle(router.decide({"team": "debtor"}, time=0).id, {"team": 45})
    waiting = router.decide({"team": "waiting"}, time=0)
    router.set_limit("team[own]", 3)
    for team in range(10):
        admitted(router, team, 1, 2 * DAY)
    assert "team[idle]" not in router.accounts
    router.settle(waiting.id, {"team": 0.25})
    assert (router.accounts["team[waiting]"].used, router.accounts["team[waiting]"].held) == (0.25, 0)
    assert [admitted(router, team, 11, 2 * DAY) for team in ("idle", "debtor", "own")] == [10, 0, 3]


@pytest.mark.parametrize("terms", [{}, {"carry": 2}, {"per": "run"}, {"per": "1h", "rolling": True}], ids=str)
def test_dropping_keys_changes_no_decision(terms, request):
    def outcomes():
        router, random = teams(2, **terms), np.random.default_rng(0)
        for job in range(150):
            decision = router.decide(
                {"team": int(random.integers(3) + job // 10 % 9 * 3)}, time=job // 10 * DAY
            )
            router.learn(decision.id, 1.0)
            yield decision.action

    kept = list(outcomes())
    request.getfixturevalue("sweeping_early")
    assert list(outcomes()) == kept
    assert set(kept) == {"call", None}


def test_a_deleted_key_leaves_nothing_in_any_account_or_in_the_file(tmp_path):
    constraints = {
        "spend": tr.AtMost(10, late=True, hold=2, per="day", by="user"),
        "rate": tr.AtMost(5, usage=1, per="minute", rolling=True, by="user"),
    }
    router = tr.Dispatcher(["call"], constraints=constraints)
    gone, stays = router.decide_many([{"user": "ann@example.org"}, {"user": "bob"}], time=0)
    router.set_limit("spend[ann@example.org]", 50)
    router.correct("spend[ann@example.org]", 1, reason="audit")
    router.delete_key("rate[ann@example.org]")
    router = reloaded(router, tmp_path)
    assert b"ann@" not in (tmp_path / "state").read_bytes()
    router.decide({"user": "ann@example.org"}, time=1)
    router.learn_many([gone.id, stays.id], [1, 1], usage={"spend": [1.5, 0.5]})
    assert (router.accounts["spend[ann@example.org]"].balance, router.accounts["spend[bob]"].used) == (8, 0.5)
    for name in ("spend[nobody]", "spend", "other[bob]"):
        with pytest.raises(tr.InputError, match="account"):
            router.delete_key(name)


def test_removing_a_keyed_constraint_and_putting_it_back_refills_no_budget(tmp_path):
    router = teams()
    constraints = router.problem.constraints
    router.set_limit("team[blue]", 3)
    admitted(router, "red", 7)
    router.configure(constraints={})
    assert (admitted(router, "red", 5), dict(router.accounts)) == (5, {})
    router = reloaded(router, tmp_path)
    router.configure(constraints=constraints)
    assert [admitted(router, team, 11) for team in ("red", "blue", "new")] == [3, 3, 10]


def test_overrides_and_debts_outlast_a_removal_over_midnight(tmp_path):
    router = teams()
    constraints = router.problem.constraints
    router.set_limit("team[blue]", 3)
    admitted(router, "blue", 1)
    router.correct("team[red]", 16, reason="audit")
    router.configure(constraints={})
    router.advance(DAY)
    router.configure(timeout=60)
    router = reloaded(router, tmp_path)
    router.configure(constraints=constraints)
    assert [admitted(router, team, 11, DAY) for team in ("blue", "red")] == [3, 4]


@pytest.mark.parametrize(
    "change", [{"by": "user"}, {"by": None}, {"rolling": True}, {"starts": "2026-01-01T06:00"}]
)
def test_the_terms_that_keys_were_kept_under_cannot_change(change):
    router = teams()
    admitted(router, "red", 1)
    with pytest.raises(tr.InputError, match=next(iter(change))):
        router.configure(constraints=teams(**change).problem.constraints)


def test_a_second_limit_can_join_a_column_that_has_keys():
    router = teams()
    waiting = router.decide({"team": "red"}, time=0)
    tight = tr.AtMost(2, usage=1, per="hour", hard=True, by="team")
    router.configure(constraints={"hourly": tight, **router.problem.constraints})
    router.cancel(waiting.id)
    assert admitted(router, "red", 5) == 2
    assert router.accounts["team[red]"].used == 2


def test_a_rewind_moves_each_keys_spending_back():
    router = teams()
    admitted(router, "before", 2)
    admitted(router, "both", 3)
    admitted(router, "both", 4, 400 * DAY)
    admitted(router, "after", 1, 400 * DAY)
    router.rewind(100, reason="mistyped year")
    assert [admitted(router, team, 11, 100) for team in ("before", "both", "after")] == [8, 3, 9]
    assert [admitted(router, team, 11, DAY) for team in ("before", "both", "after")] == [10, 10, 10]


def test_over_a_thousand_keys_are_still_a_mapping(tmp_path):
    router = teams()
    router.decide_many([{"team": team} for team in [*range(1001), 5]], time=0)
    accounts = reloaded(router, tmp_path).accounts
    assert (len(accounts), list(accounts)[-1]) == (1001, "team[1000]")
    assert (accounts["team[5]"].used, accounts["team[6]"].balance) == (2, 9)
    assert not any(name in accounts for name in ("team[1001]", "team[]", "team", 5))
