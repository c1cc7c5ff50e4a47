"""Options that are given as KEY=VALUE."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tightrope.errors import InputError, hint, shown

if TYPE_CHECKING:
    from tightrope.problem.data import Data

_WRITTEN = ("time", "time_format", "timezone", "separator", "decimal", "encoding", "totals", "sheet")

ReadOption = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE",
        help="How the file is written, as a key of [data], such as decimal=, (repeatable).",
    ),
]


def pairs(option: str, stated: Sequence[str] | None, known: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in stated or ():
        key, sign, value = pair.partition("=")
        if not sign or key not in known:
            raise InputError(f"{option} {shown(pair)} must be KEY=VALUE; for the key, {hint(key, known)}")
        if key in found:
            raise InputError(f"{option} gives {key} twice")
        found[key] = value
    return found


@contextmanager
def how_to_read(stated: Sequence[str] | None) -> Iterator["Data"]:
    """The keys of `--read`. A reader's advice to set one is put in terms of that option."""
    from tightrope.problem.data import parse_data

    keys = pairs("--read", stated, _WRITTEN)
    truth = {"true": True, "false": False}
    data = parse_data(
        "data", {key: truth.get(value, value) if key == "totals" else value for key, value in keys.items()}
    )
    try:
        yield data
    except InputError as error:
        if key := next((key for key in reversed(_WRITTEN) if f"set data.{key}" in str(error)), None):
            raise InputError(f"{error}. Here, that is --read {key}=VALUE") from None
        raise
