"""Commented TOML, in which whatever comes from the table stays inert."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

_WIDTH = 110


class Draft:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self.data: dict[str, tuple[Any, str]] = {}
        """Keys for the `[data]` table, which comes last, each with its comment."""
        self.may_shuffle = True

    @property
    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def comment(self, text: str) -> None:
        self._lines += [f"# {line}" for line in textwrap.wrap(_escaped(text), _WIDTH - 2)]

    def table(self, *names: str) -> None:
        self._lines += ["", f"[{'.'.join(map(_key, names))}]"]

    def key(self, name: str, value: object, comment: str = "", *, active: bool = True) -> None:
        """A key that is not active is commented out, ready to be switched on."""
        line = f"{'' if active else '# '}{_key(name)} = {_value(value)}"
        self._lines.append(f"{line}  # {_escaped(comment)}" if comment else line)


def quoted(text: str) -> str:
    return '"' + _escaped(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")


def between(low: float, high: float, share: float) -> float | None:
    """A round number about `share` of the way from `low` up to `high`; None if there is no room."""
    if high - low <= 1e-6 * abs(high):
        return None
    aim = low + share * (high - low)
    candidates = (rounded(aim, digits) for digits in range(1, 18))
    return next(number for number in candidates if abs(number - aim) <= (high - low) / 20)


def _escaped(text: str) -> str:
    return "".join(letter if letter.isprintable() else _escape(ord(letter)) for letter in text)


def _escape(code: int) -> str:
    if 0xD800 <= code <= 0xDFFF:  # Half of a pair, which TOML cannot hold.
        return "\ufffd"
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else quoted(name)


def _value(value: object) -> str:
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(name)} = {_value(entry)}" for name, entry in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return str(value).lower().removesuffix(".0")
