"""Teams without a database, for the proxy's `custom_auth`. A key is `sk-TEAM:BUDGET`, and either part may be empty.

A proxy takes long to start. So each worker also takes new settings for the plug-in from a file, when that changes.
"""

import json
import os
import sys
from pathlib import Path

from litellm.proxy._types import UserAPIKeyAuth

_FILE = Path(os.environ["GATEWAY_SETTINGS"])
_applied = ""


async def authenticate(request, api_key):
    global _applied
    if (stated := _FILE.read_text()) != _applied:
        from tightrope.litellm import router
        from tightrope.litellm.settings import read_settings

        router.__init__(read_settings(json.loads(_applied := stated)))
    assert "numba" not in sys.modules
    team, _, budget = api_key.removeprefix("sk-").partition(":")
    return UserAPIKeyAuth(
        api_key=api_key, team_id=team or None, team_max_budget=float(budget) if budget else None
    )
