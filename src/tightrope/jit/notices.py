"""What the compiler and its cache tell the user, each thing once in a process."""

import logging
import os

_log = logging.getLogger("tightrope.compile")
_already_said: set[str] = set()
_DELAY = "%s, which can take a minute. Later runs reuse the result. (TIGHTROPE_QUIET=1 hides this line.)"


def compiling() -> None:
    _explain_delay("Compiling tightrope's kernels")


def waiting() -> None:
    _explain_delay("Waiting for another process to compile tightrope's kernels")


def cannot_write(cause: object) -> None:
    message = "The kernel cache cannot be written, so each start compiles again (set TIGHTROPE_CACHE): %s"
    _say_once(logging.WARNING, message, cause)


def damaged(path: object, cause: object) -> None:
    _say_once(logging.WARNING, "The kernel cache is damaged, and is being rebuilt: %s: %s", path, cause)


def _explain_delay(reason: str) -> None:
    """It is no warning. But where no logging is set up, only a warning reaches standard error."""
    if os.environ.get("TIGHTROPE_QUIET", "0") in ("", "0"):
        is_set_up = _log.hasHandlers() or _log.level > logging.INFO
        _say_once(logging.INFO if is_set_up else logging.WARNING, _DELAY, reason)


def _say_once(level: int, message: str, *details: object) -> None:
    if message not in _already_said:
        _already_said.add(message)
        _log.log(level, message, *details)
