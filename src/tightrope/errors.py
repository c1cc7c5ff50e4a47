"""The errors that users can cause, and the wording they share."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_NAMES_LISTED = 8
_LONGEST_SHOWN = 60


class InputError(ValueError):
    """A problem, table, row or argument cannot be used. The call that raised it changed nothing."""


class UnfitError(InputError):
    """The problem is sound, but the chosen policy solves another kind."""


class DivergedError(InputError):
    """A policy's numbers have stopped being finite."""


class NotPendingError(InputError):
    """A decision id is unknown, or its decision has already ended."""


class ServiceError(Exception):
    """The service could not be reached, or refused the caller."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around an import: say which extra a missing library comes with."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(str(error.name), extra) from None


def missing_extra(library: str, extra: str) -> InputError:
    return InputError(
        f"{library} is not installed: install tightrope with its {extra} extra, "
        f'as in pip install ".[{extra}]" in a clone'
    )


def shown(value: object) -> str:
    """A user's value, short enough to quote in a message."""
    try:
        text = repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a huge number"
    except RecursionError:
        return "a deeply nested value"
    return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 3] + "..."


def hint(name: object, known: Iterable[str]) -> str:
    """What to say after an unknown name: the nearest known one, or else the choices."""
    choices = list(dict.fromkeys(known))
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name)[:200].lower(), by_lower_case, n=1)
    if nearest:
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    if not choices:
        return "there are none"
    more = f" and {len(choices) - _NAMES_LISTED} more" if len(choices) > _NAMES_LISTED else ""
    return "choose from " + ", ".join(map(repr, choices[:_NAMES_LISTED])) + more


def looks_like_a_number(text: str) -> bool:
    """As people type one, with separators, a currency or a percent sign."""
    digits = r"[.,]?\d[\d_,.'\s]*([eE][+-]?\d+)?|inf|infinity|nan"
    return bool(re.fullmatch(rf"(?i)[+\-$€£¥]{{0,2}}\s?({digits})[%$€£¥]?", text.strip()[:200]))


def column_hint(column: str, known: Iterable[str]) -> str:
    """What to say after a column that is not there. The name may never have been meant as one."""
    if looks_like_a_number(column):
        return "text is a column's name, so for a number remove the quotes"
    if re.search(r"\{[^{}]*\}", column):
        return "the only placeholder is {action} (or {variable}, in allocate)"
    return hint(column, known)
