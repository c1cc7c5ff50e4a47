"""`tightrope init` on a config of LiteLLM."""

import re
import tomllib
from pathlib import Path

import pytest

CONFIG = """
model_list:
  - model_name: chat
    litellm_params: &mini {model: openai/mini, api_key: sk-secret, rpm: 200, tpm: "90000"}
  - model_name: chat
    litellm_params: {model: azure/large, api_base: east, rpm: 10}
  - model_name: chat
    litellm_params: {model: azure/large, api_base: west, tpm: 5}
    rpm: 30
  - model_name: mini
    litellm_params: *mini
  - model_name: "*"
    litellm_params: {model: "anthropic/*"}
"""


def draft(tightrope, text, encoding="utf-8", name="config.yaml"):
    Path(name).write_text(text, encoding, newline="")
    status, output, errors = tightrope("init", name)
    return tomllib.loads(output) if not status else errors


def test_models_rate_limits_and_a_budget_per_team(tightrope):
    problem = draft(tightrope, CONFIG)
    assert problem["actions"] == ["openai/mini", "azure/large", "other"]
    team, *rates = problem["constraints"].items()
    assert (team[1]["by"], team[1]["at_most"], team[1]["hard"]) == ("team", "team_budget", True)
    limits = {name: each["at_most"] for name, each in rates if each["rolling"]}
    assert limits == {"rpm openai/mini": 200, "tpm openai/mini": 90_000, "rpm azure/large": 40}
    assert (problem["baseline"], problem["rated"]) == ("litellm_choice", "rated")
    assert "prompt" not in problem["context"]
    assert "secret" not in str(problem)


def test_it_is_the_same_however_the_file_is_saved(tightrope):
    clean = draft(tightrope, CONFIG)
    assert draft(tightrope, CONFIG.replace("\n", "\r\n"), "utf-8-sig", "CONFIG.YML") == clean
    assert draft(tightrope, f"---\n# Gateway\n{CONFIG}\n\n", "utf-16") == clean
    assert draft(tightrope, "include: [config.yaml]\nmodel_list:\n", name="outer.yaml") == clean


def test_one_model_at_two_prices_is_two_actions_if_it_has_ids(tightrope, monkeypatch):
    monkeypatch.setenv("MODEL", "openai/own")
    entry = "- {model_name: chat, model_info: {id: %s}, "
    entry += "litellm_params: {model: os.environ/MODEL, input_cost_per_token: %d}}"
    for price, actions in [(2, ["a", "b"]), (1, ["openai/own"])]:
        problem = draft(tightrope, "\n".join(["model_list:", entry % ("a", 1), entry % ("b", price)]))
        assert problem["actions"] == [*actions, "other"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no model_list"),
        ("- a list", "not a config of LiteLLM"),
        ("model_list:\n- model_name: chat", "litellm_params"),
        ("model_list:\n\t- api_key: sk-secret", "not valid YAML.*line 2"),
        ("model_list: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (CONFIG.replace("200", "many"), "the rpm of 'chat' must be a whole number"),
        (CONFIG.replace("openai/mini", "os.environ/NOT_SET_ANYWHERE"), "NOT_SET_ANYWHERE"),
        ("include: [missing.yaml]", "cannot read missing.yaml"),
    ],
)
def test_a_bad_config_is_named_with_its_cause(tightrope, text, cause):
    message = " ".join(draft(tightrope, text).split())
    assert re.search(cause, message), message
    assert "secret" not in message
