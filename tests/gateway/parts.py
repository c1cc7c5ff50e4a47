"""Checks that run in LiteLLM's environment, against its own tokeniser, prices and records."""

import math
import sys

import litellm
from litellm.caching.caching import DualCache
from litellm.proxy._types import LiteLLM_TeamTableCachedObj, UserAPIKeyAuth

import tightrope as tr
from tightrope.litellm import callers, judge, prompts
from tightrope.litellm.layout import Job, Layout
from tightrope.litellm.offers import Offer, Tariffs
from tightrope.litellm.requests import Attempt, Request
from tightrope.litellm.settings import Settings, read_settings

TOOL = {
    "type": "function",
    "function": {"name": "f", "description": "Find.", "parameters": {"type": "object"}},
}


def a_hold_covers_the_dearest_bill():
    names = ["gpt-4o", "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-pro"]
    router = litellm.Router(
        [{"model_name": "a", "litellm_params": {"model": m, "api_key": "k"}} for m in names]
    )
    for text in ["", "a b " * 999, "𓀀🜁" * 99, "1" * 250_000]:
        for tools in (None, [TOOL] * 3):
            messages = [{"role": "user", "content": text}] * 2
            size = prompts.size_of({"messages": messages, "tools": tools, "max_tokens": "300", "n": 2})
            tokens = litellm.token_counter("gpt-4o", messages=messages, tools=tools)
            assert tokens <= size.most_tokens
            for each in router.model_list:
                offer = Tariffs().offer(router, each["model_info"]["id"], each["litellm_params"], size, None)
                longest = min(size.most_tokens, litellm.get_model_info(offer.model)["max_input_tokens"])
                bill = sum(litellm.cost_per_token(offer.model, longest, 600))
                assert bill <= offer.hold <= 3 * bill, (offer, bill)
    picture = {"type": "image_url", "image_url": {"url": "data:" + "A" * 10**6}}
    size = prompts.size_of({"messages": [{"role": "user", "content": [picture]}]})
    assert (size.most_tokens, size.tokens < 10) == (None, True)


def a_budget_is_scaled_from_its_own_period_and_the_key_stays_secret():
    cache, auth = (
        DualCache(),
        UserAPIKeyAuth(api_key="secret", team_id="a", team_max_budget=10, user_id="ann"),
    )
    for duration, expected in [("1d", 300), ("30d", 10), ("1mo", 10), (None, 10)]:
        cache.set_cache("team_id:a", LiteLLM_TeamTableCachedObj(team_id="a", budget_duration=duration))
        caller = callers.caller_of(auth, cache, Settings(user_budget=4))
        assert math.isclose(caller.budgets["team_budget"].for_period(30 * 86_400), expected)
    assert (caller.keys["user"], caller.keys["end_user"], caller.budgets["user_budget"].dollars) == (
        "ann",
        "default",
        4,
    )
    assert "secret" not in caller.keys["key"]


def a_prompt_is_sent_only_if_the_problem_asks():
    job = Job(
        callers.Caller({}, {}), {"prompt": "swordfish", "tokens": 2}, {"size": "nan", "mood": "calm"}, []
    )
    for context, expected in [
        ({"size": "number"}, {"size": None}),
        ({"prompt": "text"}, {"prompt": "swordfish"}),
    ]:
        problem = tr.Problem("dispatch", actions=["a"], available="offered_{action}", context=context)
        assert Layout(problem).row(job) == expected | {"offered_a": False, "hold_a": 0}


def a_baseline_is_sent_only_if_the_problem_names_a_column_and_the_model():
    for baseline, model, expected in [
        ("usual", "a", {"usual": "a"}),
        ("usual", "unlisted", {"usual": None}),
        ("a", "a", {}),
        (None, "a", {}),
    ]:
        job = Job(
            callers.Caller({}, {}), {"rated": True}, {"usual": "forged"}, [], Offer("1", model, *[0] * 6)
        )
        problem = tr.Problem("dispatch", actions=["a"], available="offered_{action}", baseline=baseline)
        assert Layout(problem).row(job) == expected | {"offered_a": False, "hold_a": 0}


def models_asked_for_together_are_each_priced_alone_whichever_answers_first():
    answer = litellm.ModelResponse(usage=litellm.Usage(prompt_tokens=10, completion_tokens=20))
    answer._hidden_params["response_cost"] = 1000  # The other's.
    request = Request(None, callers.Caller({}, {}), {"model": "a,b"})
    for price in (1, 2):
        offer = Offer("", "", 0, 0, 0, 10, reading=price, writing=price)
        request.add(Attempt(None, task=None, offer=offer, answer=answer))
    assert [each.known_cost for each in request.attempts] == [30, 60]


def a_wrong_setting_is_named():
    assert read_settings({"share": "0.25"}).share == 0.25
    for stated, cause in [
        ({"shar": 1}, "'share'"),
        ({"share": 10}, "share"),
        ({"judge": {"model": "a"}}, "budget"),
    ]:
        try:
            read_settings(stated)
        except tr.InputError as error:
            message = str(error)
        else:
            message = ""
        assert cause in message, stated


def only_a_verdict_that_begins_with_its_number_counts():
    verdicts = {
        "7": 0.7,
        "**10**/10": 1,
        "Score: 2.5": 0.25,
        "11": None,
        "100": None,
        "It says 9": None,
        "": None,
    }
    assert {verdict: judge.reward_in(verdict) for verdict in verdicts} == verdicts


a_hold_covers_the_dearest_bill()
a_budget_is_scaled_from_its_own_period_and_the_key_stays_secret()
a_prompt_is_sent_only_if_the_problem_asks()
a_baseline_is_sent_only_if_the_problem_names_a_column_and_the_model()
models_asked_for_together_are_each_priced_alone_whichever_answers_first()
a_wrong_setting_is_named()
only_a_verdict_that_begins_with_its_number_counts()
assert "numba" not in sys.modules
