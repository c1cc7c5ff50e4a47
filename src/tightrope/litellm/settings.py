"""The plug-in's settings, from `callback_settings.tightrope` in LiteLLM's config."""

from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from tightrope.errors import InputError
from tightrope.problem import checks

_KEY = "callback_settings.tightrope"
_Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
_Dollars: TypeAlias = Annotated[float, Meta(ge=0, le=1e15)]


class JudgeSettings(Struct, frozen=True, forbid_unknown_fields=True):
    model: str
    budget: _Dollars
    share: _Share = 0.05


class Settings(Struct, frozen=True):
    share: _Share = 0.0
    url: str | list[str] = "http://127.0.0.1:8080"
    policy: str = "gateway"
    token: str | None = None
    team_budget: _Dollars = 100.0
    key_budget: _Dollars = 100.0
    user_budget: _Dollars = 100.0
    when_unavailable: Literal["cheapest", "refuse"] = "cheapest"
    timeout: Annotated[float, Meta(gt=0, le=600)] = 2.0
    max_queued: Annotated[int, Meta(ge=1)] = 100_000
    judge: JudgeSettings | None = None

    @property
    def is_shadow(self) -> bool:
        return not self.share


def read_settings(stated: object) -> Settings:
    keys = checks.table(_KEY, stated or {}, Settings.__struct_fields__)
    try:
        # Not strict, because LiteLLM fills in `os.environ/NAME` as text.
        return msgspec.convert(keys, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{_KEY}: {error}") from None
