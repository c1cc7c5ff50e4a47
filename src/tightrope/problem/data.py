"""The `[data]` table: where a backtest's rows come from, and how they are replayed."""

import codecs
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from tightrope.errors import InputError, shown
from tightrope.problem import checks, values
from tightrope.problem.constraints import known_timezone

MOST_ROUNDS = 100_000_000


@dataclass(frozen=True, kw_only=True)
class Data:
    path: Path | None = None
    shuffle: bool = False
    rounds: int | None = None
    delay: int = 0
    time: str | None = None
    logged: Mapping[str, Any] | None = None
    """The column with the action that was taken; and its probability, as a per-item value."""
    # The rest settle how a file is written, where the file itself leaves it open.
    time_format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    totals: bool | None = None
    sheet: str | None = None
    timezone: str | None = None

    def to_keys(self) -> dict[str, Any]:
        stated = {
            field.name: value
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        }
        return {key: str(value) if isinstance(value, Path) else value for key, value in stated.items()}


def _path(key: str, value: object) -> Path:
    return Path(value if isinstance(value, os.PathLike) else checks.name(key, value))


def _logged(key: str, value: object) -> Mapping[str, Any]:
    columns = checks.table(key, value, ("action", "probability"))
    if "action" not in columns:
        raise InputError(f"{key}.action is missing: name the column with the action that was taken")
    logged = {"action": checks.name(f"{key}.action", columns["action"])}
    if "probability" in columns:
        logged["probability"] = values.plain(values.frozen(f"{key}.probability", columns["probability"]))
    return logged


def _separator(key: str, value: object) -> str:
    return checks.choice(key, value, (",", ";", "\t", "|", ":", " ", "~", "^"))


def _encoding(key: str, value: object) -> str:
    try:
        return codecs.lookup(checks.name(key, value)).name
    except LookupError:
        raise InputError(f'{key} cannot be {shown(value)}; name one such as "utf-8" or "cp1250"') from None


_KEYS: dict[str, Callable[[str, Any], Any]] = {
    "path": _path,
    "shuffle": checks.flag,
    "rounds": partial(checks.whole, least=1, most=MOST_ROUNDS),
    "delay": checks.whole,
    "time": checks.name,
    "logged": _logged,
    "time_format": checks.name,
    "separator": _separator,
    "decimal": partial(checks.choice, choices=(".", ",")),
    "encoding": _encoding,
    "totals": checks.flag,
    "sheet": checks.name,
    "timezone": lambda key, value: known_timezone(key, checks.name(key, value)),
}


def parse_data(key: str, stated: object) -> Data:
    if isinstance(stated, Data):
        stated = stated.to_keys()
    keys = checks.table(key, stated, _KEYS)
    data = Data(**{name: _KEYS[name](f"{key}.{name}", value) for name, value in keys.items()})
    if data.time is not None and (data.shuffle or data.rounds is not None):
        raise InputError(
            f"{key}.time needs the rows in their own order; remove {key}.shuffle and {key}.rounds"
        )
    return data
