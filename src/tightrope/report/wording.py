"""Numbers and users' names, as text."""

import math
from collections.abc import Sequence

_NAMES_LISTED = 4


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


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
