"""Which built-in policies there are. A policy is one file, and the folder that it is in says the rest.

    <kind>/policies/    for production: it has a stored format, so it can be saved and served
    research/<kind>/    for comparisons only

Only the names of the files are read, so a problem can be checked without importing a policy, or Numba.
"""

import pkgutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]
_KINDS = ("dispatch", "allocate")
_ADAPTER = "custom"
"""This file runs a user's class, and is no policy by itself."""


class Listing(NamedTuple):
    module: str
    storable: bool


@cache
def policies_of(kind: str) -> Mapping[str, Listing]:
    """By name, in alphabetical order."""
    found = {
        file.name.replace("_", "-"): Listing(".".join(["tightrope", *folder, file.name]), storable)
        for folder, storable in (((kind, "policies"), True), (("research", kind), False))
        for file in pkgutil.iter_modules([str(_PACKAGE.joinpath(*folder))])
        if not file.ispkg and file.name != _ADAPTER
    }
    return dict(sorted(found.items()))


def kinds_of(name: str) -> list[str]:
    """The kinds of problem that have a built-in policy of this name."""
    return [kind for kind in _KINDS if name in policies_of(kind)]


def storable_policies(kind: str) -> list[str]:
    return [name for name, listing in policies_of(kind).items() if listing.storable]
