"""What follows from a problem's keys. These are functions, so that `Problem` shows users only its keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tightrope.problem.constraints import AccountTerms

if TYPE_CHECKING:
    from tightrope.problem.statement import Problem


def items_of(problem: Problem) -> Sequence[str]:
    """The names of the actions or variables."""
    return problem._items


def accounts_of(problem: Problem) -> Sequence[AccountTerms]:
    """In ledger order."""
    return problem._accounts
