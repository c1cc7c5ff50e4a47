"""Draft a gateway's problem file from LiteLLM's config."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from tightrope.drafting.writing import Draft
from tightrope.errors import InputError, shown
from tightrope.problem.gateway import AVAILABLE, HOLD, OTHER

SUFFIXES = (".yaml", ".yml")
_LARGEST_FILE = 4 * 2**20
_FROM_ENVIRONMENT = "os.environ/"
_RATES = {"rpm": ("requests", 1), "tpm": ("tokens", "counted_tokens")}


class TeamBudget(NamedTuple):
    amount: float | None = None
    per: str = "month"
    timezone: str = "UTC"


class _Deployment(Struct):
    model_name: str
    litellm_params: dict[str, Any]
    model_info: dict[str, Any] | None = None
    rpm: Any = None
    tpm: Any = None

    def stated(self, key: str) -> Any:
        places = (getattr(self, key, None), self.litellm_params.get(key), (self.model_info or {}).get(key))
        return _resolved(next((value for value in places if value is not None), None), self.model_name, key)


class _Config(Struct):
    model_list: list[_Deployment] | None = None
    include: list[str] = []

    @property
    def deployments(self) -> list[_Deployment]:
        return self.model_list or []


def draft_gateway(path: Path) -> str:
    config = _read(path)
    listed = config.deployments + [
        each for name in config.include for each in _read(path.parent / name).deployments
    ]
    if not listed:
        raise InputError(f"{path} has no model_list, so it is not a config of LiteLLM that names its models")
    try:
        return _draft(_by_action(listed))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read(path: Path) -> _Config:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is over {_LARGEST_FILE // 2**20} MB, too large for a config of LiteLLM")
        return msgspec.convert(msgspec.yaml.decode(path.read_bytes()) or {}, _Config)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a config of LiteLLM: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        # Without the lines that it quotes, which may have an API key.
        cause = " ".join(line.strip(" :") for line in str(error).splitlines() if not line.startswith("    "))
        raise InputError(f"{path} is not valid YAML: {cause}") from None


def _resolved(value: Any, group: str, key: str) -> Any:
    if not isinstance(value, str) or not value.startswith(_FROM_ENVIRONMENT):
        return value
    if (name := value.removeprefix(_FROM_ENVIRONMENT)) not in os.environ:
        raise InputError(
            f"the {key} of {shown(group)} comes from the variable {shown(name)}, which is not set"
        )
    return os.environ[name]


def _by_action(deployments: list[_Deployment]) -> dict[str, list[_Deployment]]:
    """Deployments of one model are one action, unless their prices differ and each has an id."""
    by_model = defaultdict(list)
    for each in deployments:
        if not isinstance(model := each.stated("model"), str) or not model.strip():
            raise InputError(f"{shown(each.model_name)} has no litellm_params.model")
        if "*" not in model:
            by_model[model].append(each)
    actions: dict[str, list[_Deployment]] = defaultdict(list)
    for model, alike in by_model.items():
        prices = {
            str([each.stated(f"{side}_cost_per_token") for side in ("input", "output")]) for each in alike
        }
        ids = [each.stated("id") for each in alike]
        for each, id in zip(alike, ids, strict=True):
            actions[str(id) if len(prices) > 1 and all(ids) else model].append(each)
    return actions


def draft_for_models(source: str, actions: Iterable[str], budget: TeamBudget) -> Draft:
    draft = Draft()
    draft.comment(f"Drafted from {source}. The plug-in sends every column that is named here.")
    draft.key("kind", "dispatch")
    draft.comment(
        f'To add a model, add its name and restart the service. "{OTHER}" is any that is not listed.'
    )
    draft.key("actions", list(dict.fromkeys([*actions, OTHER])))
    draft.key("available", AVAILABLE, "the healthy models of the group that was asked for")
    draft.key("sticky", "session", "a conversation stays with its model")
    draft.key("sticky_start", "first_turn")
    draft.key("baseline", "litellm_choice", "it departs from LiteLLM's routing only as the evidence allows")
    draft.key("rated", "rated", "with a judge, it explores on the requests that will be rated")
    draft.key("timeout", "1h", "a call that has had no bill by then is charged its hold")
    draft.key("reward_timeout", "7d", "how long a rating may take")

    draft.table("context")
    draft.key("group", "category", "the model name that was asked for")
    draft.key("tokens", "number", "the prompt's length")
    draft.key("task", "category", "from the request's metadata, as is any column that you add")
    draft.key(
        "prompt", "text", "with this, the latest question is sent to the service and stored", active=False
    )

    draft.table("constraints", "team")
    draft.key("by", "team")
    if budget.amount is None:
        draft.key(
            "at_most", "team_budget", "in dollars: the team's max_budget, or else the plug-in's team_budget"
        )
    else:
        draft.key(
            "at_most",
            budget.amount,
            'in dollars, for every team; "team_budget" follows LiteLLM\'s max_budget',
        )
    draft.key("per", budget.per)
    if budget.timezone != "UTC":
        draft.key("timezone", budget.timezone)
    draft.key("hard", True)
    draft.key("late", True)
    draft.key("hold", HOLD)
    return draft


def _draft(actions: dict[str, list[_Deployment]]) -> str:
    draft = draft_for_models("a config of LiteLLM", actions, TeamBudget())
    for action, deployments in actions.items():
        for key, (counted, usage) in _RATES.items():
            if (limit := _total_rate(deployments, key)) is not None:
                draft.table("constraints", f"{key} {action}".replace("[", "("))
                draft.key("usage", {action: usage})
                draft.key("at_most", limit, f"{counted} in any minute")
                draft.key("per", "minute")
                draft.key("rolling", True)
                draft.key("hard", True)
    return draft.text


def _total_rate(deployments: list[_Deployment], key: str) -> int | None:
    """None unless each has a limit. One endpoint that is listed in several groups counts once."""
    limits: dict[str, int] = {}
    for each in deployments:
        endpoint = str([each.litellm_params.get(name) for name in ("api_base", "api_key", "aws_region_name")])
        try:
            stated = msgspec.convert(each.stated(key), Annotated[int, Meta(ge=0)] | None, strict=False)
        except msgspec.ValidationError:
            raise InputError(f"the {key} of {shown(each.model_name)} must be a whole number") from None
        limits[endpoint] = max(limits.get(endpoint, 0), stated or 0)
    return sum(limits.values()) if all(limits.values()) else None
