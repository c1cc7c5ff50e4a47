"""What has changed in a policy's problem, for the log."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from tightrope.problem import Problem

_log = logging.getLogger("tightrope.service")


def log_changes(policy: str, old: Problem, new: Problem, source: str) -> None:
    found: dict[str, dict[str, Any]] = {"added": {}, "removed": {}, "changed": {}}
    for key, was, now in _differences("", _keys(old), _keys(new)):
        if was is None:
            found["added"][key] = now
        elif now is None:
            found["removed"][key] = was
        else:
            found["changed"][key] = {"from": was, "to": now}
    if any(found.values()):
        _log.warning("problem changed", extra={"fields": {"policy": policy, "source": source, **found}})


def _keys(problem: Problem) -> dict[str, Any]:
    return {"constraints": {}} | problem.to_keys()  # So that the first and the last are named too.


def _differences(
    prefix: str, old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        if isinstance(was, Mapping) and isinstance(now, Mapping):
            yield from _differences(f"{prefix}{key}.", was, now)
        elif was != now:
            yield f"{prefix}{key}", was, now
