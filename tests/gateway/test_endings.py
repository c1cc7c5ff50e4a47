"""However a request ends, the ledger comes to the mock models' own bills, and nothing stays held."""

import json

import httpx
import openai
import pytest

HEADER = "x-tightrope-decision-id"


@pytest.fixture(params=[1, 0, 1e-12], ids=["routing", "shadow", "outside the share"])
def any_mode(request, gateway):
    gateway.set(share=request.param)
    return gateway


@pytest.mark.parametrize("stream", [False, True])
def test_a_success(any_mode, team, stream):
    id = any_mode.ask_for_an_id(team, stream=stream)
    any_mode.check_books(team)
    past = any_mode.ledger.look_up(id)
    assert (past.action, past.state) == (f"openai/{any_mode.models.served[team][-1]}", "settled")


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_from_the_cache_costs_nothing_and_names_no_decision(any_mode, team, stream):
    arguments = any_mode.arguments(team, model="large", stream=stream, extra={"cache": {"use-cache": True}})
    for asked in range(1, 20):  # Each worker has a cache of its own.
        answer = any_mode.sdk.chat.completions.with_raw_response.create(**arguments)
        assert list(answer.parse())
        if len(any_mode.models.served[team]) < asked:
            break
    assert len(any_mode.models.served[team]) == asked - 1
    assert HEADER not in answer.headers
    any_mode.check_books(team)


@pytest.mark.parametrize("failures", [["cut"], [500, "cut"]], ids=["at once", "on a retry"])
def test_trap_3_a_cut_stream_pays_for_what_came(any_mode, team, failures):
    with pytest.raises(openai.APIError, match="broken off"):
        list(any_mode.ask(team, stream=True, fail=failures).parse())
    assert len(any_mode.models.served[team]) == 1
    any_mode.check_books(team)


def test_a_stream_that_breaks_before_its_first_word_is_served_elsewhere(any_mode, team):
    assert list(any_mode.ask(team, stream=True, fail=["early"]).parse())
    assert len(any_mode.models.served[team]) == 1
    any_mode.check_books(team)


def test_a_hang_up_pays_for_what_came(any_mode, team):
    with any_mode.ask(team, stream=True, fail=["stall"]).parse() as chunks:
        assert next(chunks).choices[0].delta.content
    any_mode.check_books(team)


def test_a_hang_up_before_an_answer_that_does_not_stream(any_mode, team):
    any_mode.hang_up_before_the_answer(team)
    any_mode.wait_for_calls(team, 1)
    any_mode.check_books(team)


def test_a_retry(any_mode, team):
    any_mode.ask(team, model="large", fail=[500])
    assert any_mode.models.served[team] == ["large"]
    any_mode.check_books(team)


def test_a_fall_back_inside_the_group_goes_to_the_other_model(gateway, team):
    for _ in range(4):
        gateway.ask(team, fail=[500])
    assert all(map(str.__ne__, gateway.models.failed[team], gateway.models.served[team]))
    assert "dearest" not in gateway.models.served[team]
    gateway.check_books(team)


def test_trap_2_a_fall_back_outside_the_group_is_booked(any_mode, team):
    any_mode.ask(team, fail=[500, 500])
    assert any_mode.models.served[team] == ["dearest"]
    any_mode.check_books(team)


@pytest.mark.parametrize("failures", [[400] * 9, [500] * 9])
def test_a_request_that_fails_everywhere_costs_nothing_and_keeps_its_status(any_mode, team, failures):
    with pytest.raises(openai.APIStatusError) as raised:
        any_mode.ask(team, fail=failures)
    assert raised.value.status_code == failures[0]
    any_mode.check_books(team)


@pytest.mark.parametrize("model", ["large", "dearest-1", "openai/dearest", "unlisted", "dearest,large"])
def test_a_model_is_booked_however_it_is_named(any_mode, team, model):
    headers = {"Authorization": f"Bearer sk-{team}:"}
    body = {"model": model, "messages": any_mode.arguments(team)["messages"]}
    assert httpx.post(
        f"{any_mode.proxy.url}/chat/completions", json=body, headers=headers, timeout=90
    ).is_success
    assert len(any_mode.models.served[team]) == 1 + model.count(",")
    any_mode.check_books(team)


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_who_turns_logging_off_still_pays(gateway, team, stream):
    assert list(gateway.ask(team, stream=stream, extra={"no-log": True}).parse())
    gateway.check_books(team)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ["responses", "messages"])
def test_the_other_apis_are_routed_and_booked(gateway, team, route, stream):
    said = [{"role": "user", "content": json.dumps({"team": team})}]
    body = {"input": said} if route == "responses" else {"messages": said, "max_tokens": 50}
    answer = httpx.post(
        f"{gateway.proxy.url}/v1/{route}",
        json=body | {"model": "translated", "stream": stream},
        headers={"Authorization": f"Bearer sk-{team}:"},
        timeout=90,
    )
    assert answer.is_success, answer.text
    assert not gateway.ledger.look_up(answer.headers[HEADER]).is_record
    gateway.check_books(team)


def test_embeddings_are_booked(any_mode, team):
    any_mode.sdk.embeddings.create(
        model="embed", input=team, extra_headers={"Authorization": f"Bearer sk-{team}:"}
    )
    assert any_mode.models.served[team] == ["embed"]
    any_mode.check_books(team)
