"""Whose request it is, and what budgets LiteLLM knows for them."""

import re
from hashlib import sha256
from typing import Any, NamedTuple

from tightrope.litellm.settings import JudgeSettings, Settings

DEFAULT, JUDGE = "default", "tightrope-judge"
KEY_COLUMNS = ("team", "key", "user", "end_user")
_LONGEST_KEY = 256
_DAY = 86_400
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": _DAY, "w": 7 * _DAY, "mo": 30 * _DAY}
_NAMED = {"hourly": "1h", "daily": "1d", "weekly": "1w", "monthly": "1mo"}


class Budget(NamedTuple):
    dollars: float
    seconds: float | None = None
    """How often LiteLLM resets it, if it says."""

    def for_period(self, seconds: float | None) -> float:
        """To LiteLLM, 30 days are a calendar month. So periods of nearly one length count as the same."""
        ratio = seconds / self.seconds if seconds and self.seconds else 1.0
        return self.dollars if abs(ratio - 1.0) < 0.05 else self.dollars * ratio


class Caller(NamedTuple):
    keys: dict[str, str]
    budgets: dict[str, Budget]
    """Both by column."""


def as_key(value: object) -> str:
    text = "" if value is None else str(value)
    if len(text) > _LONGEST_KEY or not text.isprintable():
        return _digest(text)
    return text if text.strip() else DEFAULT


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()


def caller_of(auth: Any, cache: Any, settings: Settings) -> Caller:
    """`auth` is LiteLLM's `UserAPIKeyAuth`, and `cache` is where it has just put the team and the user."""
    key = auth.api_key or ""
    if key and not re.fullmatch("[0-9a-f]{64}", key):  # Custom authentication may leave the secret itself.
        key = _digest(key)
    names = auth.team_id, key, auth.user_id or auth.end_user_id, auth.end_user_id

    def budget(dollars: float | None, default: float, entry: str | None) -> Budget:
        if dollars is None:
            return Budget(default)
        record = auth if entry is None else cache.get_cache(entry, local_only=True)
        duration = record.get("budget_duration") if isinstance(record, dict) else None
        return Budget(max(dollars, 0.0), _seconds(duration or getattr(record, "budget_duration", None)))

    return Caller(
        dict(zip(KEY_COLUMNS, map(as_key, names), strict=True)),
        {
            "team_budget": budget(auth.team_max_budget, settings.team_budget, f"team_id:{auth.team_id}"),
            "key_budget": budget(auth.max_budget, settings.key_budget, None),
            "user_budget": budget(auth.user_max_budget, settings.user_budget, str(auth.user_id)),
        },
    )


def judge_as_caller(judge: JudgeSettings) -> Caller:
    budgets = {f"{column}_budget": Budget(judge.budget) for column in ("team", "key", "user")}
    return Caller(dict.fromkeys(KEY_COLUMNS, JUDGE), budgets)


def _seconds(duration: object) -> float | None:
    found = re.fullmatch(r"([0-9]{1,9})(s|m|h|d|w|mo)", _NAMED.get(str(duration), str(duration)))
    return int(found[1]) * _SECONDS[found[2]] if found else None
