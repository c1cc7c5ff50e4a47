"""What counts as an empty cell, in a live row and in a table."""

from decimal import Decimal

PRINTED_NAN = ("NaN", "nan")
"""How programs print a float that is missing. Other cases of these letters can be a name."""


def is_empty(value: object) -> bool:
    """None, or the missing value of any library: NaN, NaT or pandas' NA."""
    if isinstance(value, Decimal):
        return value.is_nan()  # A signalling NaN refuses to be compared.
    if value is None or type(value).__name__ == "NAType":
        return True
    return not hasattr(value, "__len__") and bool(value != value)
