"""What the plug-in refuses, and what it lets through."""

import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

HEADER = "x-tightrope-decision-id"


@pytest.mark.parametrize("share", [1, 1e-12])
@pytest.mark.parametrize("model", ["chat", "dearest", "dearest-1", "unlisted"])
def test_trap_1_a_team_with_no_money_is_refused_whatever_it_asks_for(gateway, team, model, share):
    gateway.set(share=share)
    with pytest.raises(openai.RateLimitError, match=rf"budget team\[{team}\]") as raised:
        gateway.ask(team, 0, model, extra={"fallbacks": ["large"]})
    assert raised.value.response.headers["x-should-retry"] == "false"
    assert not gateway.models.served[team]
    assert gateway.account(team).used == gateway.account(team).held == 0


def refusal(gateway, *who, **how):
    with pytest.raises(openai.RateLimitError) as raised:
        gateway.ask(*who, **how)
    return raised.value.body["message"], raised.value.response.headers


@pytest.mark.parametrize(("budget", "shorter_fits"), [(0.001, False), (0.003, True)])
def test_a_refusal_gives_its_figures_and_only_advice_that_helps(gateway, team, budget, shorter_fits):
    hold = gateway.ledger.look_up(gateway.ask_for_an_id(team, model="large")).row["hold_openai/large"]
    gateway.wait_for_bills(team)
    message, headers = refusal(gateway, team, budget + gateway.models.billed[team], "large")
    needed, left, held = map(float, re.findall(r"\$([0-9.]+)", message))
    assert (needed, left, held) == pytest.approx((hold, budget, 0), abs=1e-6)
    assert ("max_tokens" in message) == shorter_fits
    assert (headers["x-should-retry"], headers.get("retry-after")) == ("false", None)


def test_a_request_that_only_holds_are_in_the_way_of_is_told_to_retry(gateway, team):
    with gateway.ask(team, 0.005, "large", stream=True, fail=["stall"]).parse() as chunks:
        next(chunks)
        message, headers = refusal(gateway, team, 0.005, "large")
        assert f"${gateway.account(team).held:.5f}".rstrip("0") + " is held" in message
    assert (headers.get("x-should-retry"), headers["retry-after"]) == (None, "1")
    assert "max_tokens" not in message
    gateway.wait_for_bills(team)
    gateway.ask(team, 0.005, "large")


def test_each_worker_says_once_that_it_is_ready(gateway):
    line = f"tightrope: ready, in shadow mode, with {gateway.service.url}/v1/policies/gateway"
    gateway.wait_until(lambda: gateway.proxy.log.read_text().count(line) == 2)


def test_a_fall_back_that_does_not_fit_is_a_429_that_names_the_budget(gateway, team):
    with pytest.raises(openai.RateLimitError, match=rf"budget team\[{team}\]"):
        gateway.ask(team, 0.01, fail=[500, 500])
    assert not gateway.models.served[team]
    gateway.check_books(team)


@pytest.mark.parametrize("share", [1, 1e-12])
def test_a_team_that_can_afford_only_the_small_model_gets_it_even_after_it_fails(gateway, team, share):
    gateway.set(share=share)
    for failures in [[], [], [], [], [500], [500]]:
        gateway.ask(team, 0.002, fail=failures)
    assert gateway.models.served[team] == ["small"] * 6


def test_shadow_mode_refuses_nothing_and_notes_what_it_would_have_done(gateway, team):
    gateway.set(share=0)
    assert gateway.ask_at_once([{"team": team, "budget": 0}] * 24) == [200] * 24
    past = gateway.ledger.look_up(gateway.ask_for_an_id(team, 0))
    assert set(gateway.models.served[team]) == {"small", "large"}
    gateway.check_books(team)
    assert (past.is_record, past.suggested) == (True, None)


def test_a_share_of_the_conversations_is_routed(gateway, team):
    gateway.set(share=0.5)
    routed = [not gateway.ledger.look_up(gateway.ask(team).headers[HEADER]).is_record for _ in range(40)]
    assert 5 < sum(routed) < 35


@pytest.mark.parametrize("share", [1, 0, 1e-12])
def test_the_baseline_is_litellms_own_choice(gateway, team, share):
    gateway.set(share=share)
    seen = set()
    for _ in range(40):
        past = gateway.ledger.look_up(gateway.ask_for_an_id(team))
        assert share == 1 or past.row["litellm_choice"] == past.action
        seen.add(past.row["litellm_choice"])
        if len(seen) > 1:
            break
    assert seen == {"openai/small", "openai/large"}


def test_trap_4_every_team_has_a_budget_without_being_listed(gateway, team):
    gateway.set(team_budget=7)
    for name, budget in [(team, ""), (f"{team}-known", 3), ("", "")]:
        gateway.ask(name, budget)
    gateway.check_books(team, "default")
    accounts = [gateway.account(name) for name in (team, f"{team}-known", "default")]
    assert [each.balance + each.used + each.held for each in accounts] == pytest.approx([7, 3, 7])


def test_trap_6_holds_far_above_the_bills_waste_none_of_the_budget_but_the_last_hold(gateway, team):
    budget, bill = 0.03, 10 * 1e-5 + 2 * 4e-5
    job = {"team": team, "budget": budget, "model": "large", "tokens": {"large": 2}}
    hold = gateway.ledger.look_up(gateway.ask(**job).headers[HEADER]).row["hold_openai/large"]
    assert hold > 15 * bill
    gateway.ledger.correct(f"team[{team}]", budget - hold - 10.5 * bill, reason="earlier in the month")
    for _ in range(10):
        gateway.wait_for_bills(team)
        gateway.ask(**job)
    gateway.wait_for_bills(team)
    assert gateway.ask_at_once([job]) == [429]
    assert gateway.account(team).balance == pytest.approx(hold - bill / 2)


def test_parallel_requests_cannot_overspend(gateway, team):
    job = {"team": team, "budget": 0.02, "model": "large", "tokens": {"large": 50}, "wait": 0.3}
    endings = Counter(gateway.ask_at_once([job] * 30, together=30))
    assert set(endings) == {200, 429}
    gateway.check_books(team)
    assert gateway.models.billed[team] <= 0.02


def test_trap_7_a_rate_limit_holds_in_a_sliding_minute_across_the_workers(gateway, team):
    assert gateway.ledger.accounts["rpm openai/limited"].used == 0
    assert 'per = "minute"\nrolling = true' in (gateway.folder / "gateway.toml").read_text()
    endings = gateway.ask_at_once([{"team": team, "model": "limited", "extra": {"num_retries": 0}}] * 12)
    assert Counter(endings) == {200: 5, 429: 7}
    with pytest.raises(openai.RateLimitError, match="rpm openai/limited"):
        gateway.ask(team, model="limited", extra={"num_retries": 0})
    gateway.ask(team, model="limited", extra={"num_retries": 0, "fallbacks": ["large"]})
    assert gateway.models.served[team] == ["limited"] * 5 + ["large"]


@pytest.mark.parametrize("has_id", [False, True])
def test_trap_8_a_chat_keeps_its_model(gateway, team, has_id):
    for chat in range(6):
        history, extra = [], {"metadata": {"session_id": f"{team}{chat}"}} if has_id else {}
        for turn in range(5):
            arguments = gateway.arguments(f"{team}{chat}", history=[] if has_id else history[:2], extra=extra)
            answer = gateway.sdk.chat.completions.with_raw_response.create(**arguments)
            history += [arguments["messages"][-1], {"role": "assistant", "content": "Yes."}]
            # Bad ratings would drive a free choice to the other model.
            gateway.ledger.rate(answer.headers[HEADER], 0)
            assert not turn or gateway.ledger.look_up(answer.headers[HEADER]).probability == 1
        assert len(set(gateway.models.served[f"{team}{chat}"])) == 1


def test_one_question_asked_again_and_again_is_not_one_chat(gateway, team):
    """Whichever model the policy prefers, a tag sends the question to the other one in every second turn."""
    arguments, served = gateway.arguments(team), gateway.models.served[team]
    for tag in ["cheap", "careful"] * 15:
        for extra in ({"metadata": {"tags": [tag]}}, {}):
            gateway.sdk.chat.completions.create(**arguments | {"extra_body": extra})
        if served[-1] != served[-2]:
            break
    assert served[-1] != served[-2]


def test_context_windows_and_tags_are_respected(gateway, team):
    for _ in range(4):
        gateway.ask(team, padding="many words " * 400)
        gateway.ask(team, extra={"metadata": {"tags": ["careful"]}})
        gateway.ask(team, extra={"metadata": {"tags": ["cheap"]}})
    assert gateway.models.served[team] == ["large", "large", "small"] * 4
    gateway.check_books(team)


def test_a_callers_metadata_is_context_but_cannot_change_its_account(gateway, team):
    forged = {"task": "code", "team": "rich", "team_budget": 1e9, "hold_openai/large": 0, "tokens": "many"}
    row = gateway.ledger.look_up(gateway.ask(team, 2, extra={"metadata": forged}).headers[HEADER]).row
    assert (row["task"], row["team"], row["team_budget"]) == ("code", team, 2)
    assert min(row["hold_openai/large"], row["tokens"]) > 0
    gateway.ask(team, extra={"metadata": {"task": {"not": "a category"}}})


def test_a_model_can_be_added_later_and_no_prompt_is_stored(gateway, team):
    def stored():
        return b"".join(file.read_bytes() for file in gateway.folder.glob("store.db*"))

    first = gateway.ask(team, model="unlisted", secret="swordfish")
    gateway.check_books(team)
    assert b"swordfish" not in stored()
    file = gateway.folder / "gateway.toml"
    file.write_text(file.read_text().replace('"other"]', '"other", "openai/unlisted"]'))
    gateway.service.stop()
    gateway.service.start()
    second = gateway.ask(team, model="unlisted")
    actions = [gateway.ledger.look_up(each.headers[HEADER]).action for each in (first, second)]
    assert actions == ["other", "openai/unlisted"]
    gateway.check_books(team)


@pytest.mark.parametrize("share", [1, 0])
def test_trap_5_bills_wait_for_the_service_and_arrive_once(gateway, team, share):
    gateway.set(when_unavailable="cheapest", share=share)
    with gateway.ask(team, stream=True, fail=["stall"]).parse() as chunks:
        next(chunks)
        gateway.wait_until(lambda: gateway.account(team))
        gateway.service.stop()
    assert gateway.ask_at_once([{"team": team}] * 20) == [200] * 20
    assert set(gateway.models.served[team][1:]) == ({"small"} if share else {"small", "large"})
    gateway.service.start()
    gateway.check_books(team)


def test_a_decision_whose_answer_came_too_late_is_withdrawn(gateway, team):
    def is_decided_too_late():
        """It is not if the worker was asking for the problem, or already took the service to be away."""
        gateway.ask_at_once([{"team": team}] * 4)
        rounds = gateway.ledger.rounds
        with gateway.frozen():
            assert gateway.ask_at_once([{"team": team}] * 6) == [503] * 6
        time.sleep(0.5)  # It now reads what was sent meanwhile, and holds money for it.
        return gateway.ledger.rounds > rounds

    gateway.set(timeout=1)
    gateway.wait_until(is_decided_too_late)
    gateway.check_books(team)


def test_a_request_that_waits_for_the_service_holds_up_no_other(gateway, team):
    with ThreadPoolExecutor() as pool:
        with gateway.frozen():
            waiting = pool.submit(gateway.ask_at_once, [{"team": team}] * 16, together=16)
            time.sleep(1)  # Both workers now have some.
            for _ in range(10):
                assert httpx.get(f"{gateway.proxy.url}/health/liveliness", timeout=90).is_success
            assert not waiting.done()
        assert waiting.result() == [200] * 16


def test_the_queue_is_bounded(gateway, team):
    gateway.set(when_unavailable="cheapest", max_queued=4, timeout=1)
    with gateway.frozen():
        endings = gateway.ask_at_once([{"team": team}] * 12, together=1)
    assert endings[0] == 200
    assert endings[-1] == 503
    gateway.check_books(team)


def test_two_thousand_mixed_requests_with_the_service_killed_on_the_way(gateway, team):
    chance = random.Random(0)
    budgets = {f"{team}-{number}": budget for number, budget in enumerate([0.001, 0.01, 0.05, 0.2, 1, 50])}
    kinds = [
        *[{}, {"stream": True}] * 10,
        {"stream": True, "fail": ["cut"]},
        {"stream": True, "fail": ["stall"]},
        {"stream": True, "fail": ["early"]},
        {"fail": [500]},
        {"fail": [500, 500]},
        {"model": "large"},
        {"model": "dearest"},
    ]
    teams = chance.choices(list(budgets), [1, 2, 4, 8, 8, 8], k=2000)
    jobs = [{"team": each, "budget": budgets[each], **chance.choice(kinds)} for each in teams]

    def on_start(number):
        if number == 700:
            gateway.service.stop()
        elif number == 760:
            gateway.service.start()

    endings = Counter(gateway.ask_at_once(jobs, on_start=on_start))
    assert set(endings) == {200, 429, 503, "cut", "hung up"}
    assert endings[200] > 1200
    gateway.check_books(*budgets)
    assert all(gateway.models.billed[each] <= budget for each, budget in budgets.items())
    gateway.wait_until(lambda: gateway.ledger.pending == 0)
