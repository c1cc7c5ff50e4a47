import pytest

import tightrope as tr

NOW, DAY = 20_000 * 86_400.0, 86_400


def admitted(router, time=NOW):
    return sum(decision.action is not None for decision in router.decide_many([{}] * 100, time=time))


@pytest.mark.parametrize("terms", [{"per": "day", "usage": 1}, {"per": "run", "late": True, "hold": 1}])
def test_a_budget_that_is_removed_and_put_back_is_still_spent(terms, tmp_path):
    limits = {"spend": tr.AtMost(50, hard=True, **terms)}
    router = tr.Dispatcher(["a"], constraints=limits, horizon=1000)
    assert admitted(router) == 50
    router.configure(constraints={})
    router.configure(constraints={"other": tr.AtMost(1, usage=1)})
    router.save(tmp_path / "state")
    router = tr.load(tmp_path / "state")
    assert list(router.accounts) == ["other"]
    router.configure(constraints=limits)
    assert admitted(router) == 0
    assert (router.accounts["spend"].used, router.accounts["spend"].held) == (50, 0)


def test_an_actions_own_account_is_kept_too():
    router = tr.Dispatcher(
        ["a", "b"], constraints={"cap": tr.AtMost(5, per="day", usage=1, each=True, hard=True)}
    )
    assert admitted(router) == 10
    for time, expected in [(NOW, 0), (NOW + DAY, 10)]:
        router.configure(actions=["a"])
        router.advance(time)
        router.configure(actions=["a", "b"])
        assert admitted(router, time) == expected
    assert router.accounts["cap[b]"].used == 10


def test_edits_that_change_nothing_are_accepted():
    def new(**context):
        spend = tr.AtMost(50, per="day", usage=1)
        return tr.Dispatcher(
            ["a", "b"],
            context=context,
            action_context={"p": [1, 2], "q": [3, 1]},
            constraints={"spend": spend},
        )

    def play(router):
        for job in range(50):
            decision = router.decide({"x": job % 3, "y": job % 5, "z": job % 2}, time=NOW, explain=True)
            router.learn(decision.id, job % 3)
        return decision.explanation

    edited, untouched = new(x="number", y="number", z="category"), new(x="number", y="number", z="category")
    assert play(edited) == play(untouched)
    edited.configure(
        context={"z": "category", "y": "number", "x": "number"},
        action_context={"q": [3, 1], "p": [1, 2]},
        constraints={"spend": tr.AtMost(50, per="day", usage={"a": 1, "b": 1}, timezone="Etc/UTC")},
    )
    assert play(edited) == play(untouched)


@pytest.mark.parametrize("text", ["100", " 1e3", "1,000.50", "$100", "inf", {"a": "5"}, ["5"]])
def test_a_number_in_quotes_is_no_allowance(text):
    router = tr.Dispatcher(["a"], constraints={"spend": tr.AtMost(1, usage=1, each=True)})
    with pytest.raises(tr.InputError, match="remove the quotes"):
        router.set_limit("spend", text)
    assert router.decide().action == "a"


def test_unless_the_problem_reads_such_a_column():
    router = tr.Dispatcher(["a"], context={"2027": "number"}, constraints={"spend": tr.AtMost(1, usage=1)})
    router.set_limit("spend", "2027")
    router.decide({"2027": 4})
    assert router.accounts["spend"].balance == 3


def test_a_removed_budget_keeps_its_time_zone_and_survives_a_wrong_year():
    limits = {"spend": tr.AtMost(50, per="day", usage=2, timezone="Asia/Tokyo")}
    router = tr.Dispatcher(["a"], constraints=limits)
    router.decide(time="2026-03-02T09:00")
    for time in ("2026-03-02T16:00", "2027-03-02"):
        router.configure(constraints={})
        router.decide(time=time)
        router.configure(constraints=limits)
        router.rewind("2026-03-02T16:00", reason="a wrong year")
        assert router.accounts["spend"].balance == 48


def test_an_allocator_can_lose_its_last_column():
    limits = {"spend": tr.AtMost(50, usage="price", per="day")}
    planner = tr.Allocator({"x": (1, 1)}, constraints=limits, known="before")
    planner.decide({"price": 3}, time=NOW)
    planner.configure(constraints={})
    planner.decide(time=NOW)
    planner.configure(constraints=limits)
    assert planner.accounts["spend"].balance == 47
