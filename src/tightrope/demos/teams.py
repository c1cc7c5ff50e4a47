"""The `custom_auth` of the demo's proxy. In place of a database, the key `sk-search` is the team search."""

from typing import Any

from litellm.proxy._types import UserAPIKeyAuth  # noqa: PLC2701 (LiteLLM documents this import)

from tightrope.demos.traffic import TEAMS


async def authenticate(request: Any, api_key: str) -> Any:
    if (team := api_key.removeprefix("sk-")) not in TEAMS:
        return UserAPIKeyAuth(api_key=api_key)
    return UserAPIKeyAuth(api_key=api_key, team_id=team, team_max_budget=TEAMS[team].budget)
