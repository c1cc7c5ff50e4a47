"""The service's log: one JSON object to a line, on standard error."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

_policy: ContextVar[str | None] = ContextVar("policy", default=None)


@contextmanager
def about(policy: str) -> Iterator[None]:
    """The library's lines, such as an alarm's, name the policy meanwhile. It does not know the name itself."""
    token = _policy.set(policy)
    try:
        yield
    finally:
        _policy.reset(token)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
        }
        if record.name == "tightrope" and (policy := _policy.get()) is not None:
            line["policy"] = policy
        line |= getattr(record, "fields", {})
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.getLogger().addHandler(handler)
    logging.getLogger("tightrope").setLevel(logging.INFO)
