"""Numbers and users' names, as text."""

import math
import re
from collections.abc import Sequence

_NAMES_LISTED = 4
_OBEYED = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text with what a terminal would obey spelled out: control characters, and those that reorder a line.

    Spaces of every kind stay, and so do the joiners that Persian, Indic scripts and emoji are written with.
    """
    return _OBEYED.sub(lambda found: ascii(found[0])[1:-1], text)


def figure(value: float, digits: int = 4) -> str:
    """A number to `digits` significant digits, but with all of its whole part."""
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e10:
        return f"{value:.3g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def beside(value: float, size: float) -> float:
    """0 for a value that is only the rounding of amounts of this size."""
    return value if abs(value) > 1e-11 * abs(size) else 0.0


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:,.1%}"


def listed(names: Sequence[str]) -> str:
    if len(names) > _NAMES_LISTED:
        return f"{', '.join(names[: _NAMES_LISTED - 1])} and {len(names) - _NAMES_LISTED + 1:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
