"""Accounts as users read them."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from tightrope.jit.kernels import kernel
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger, shortfall, tolerance
from tightrope.ledger.entries import run_is_over
from tightrope.problem.constraints import AccountTerms
from tightrope.types import AccountStatement

FIGURES = [field.name for field in fields(AccountStatement)]
_COUNTS = FIGURES.index("breaches")


@kernel
def write_figures(ledger: Ledger, k: int, price: float, figures: Floats) -> None:
    """In the order of `FIGURES`."""
    rule, account = ledger.rules[k], ledger.accounts[k]
    due = rule.per_round or (rule.sign > 0 and not rule.exact) or run_is_over(ledger, rule)
    # A rolling limit has been allowed again whatever has left its window.
    figures[0] = account.balance + account.used + account.held if rule.rolling else account.allowed
    figures[1], figures[2] = account.used, account.held
    figures[3] = account.balance if abs(account.balance) > 2 * tolerance(account) else 0.0
    figures[4], figures[5] = price, shortfall(rule, account) if due else 0.0
    figures[6], figures[7] = account.worst_shortfall, account.peak_backlog
    figures[8], figures[9], figures[10] = account.breaches, account.overruns, account.unreported


def statement_from(figures: Sequence[float]) -> AccountStatement:
    return AccountStatement(*figures[:_COUNTS], *map(int, figures[_COUNTS : len(FIGURES)]))  # type: ignore[arg-type]


def statements(ledger: Ledger, terms: Sequence[AccountTerms], prices: Floats) -> dict[str, AccountStatement]:
    """Of the accounts that are not keys."""
    result, figures = {}, np.zeros(len(FIGURES))
    for k, stated in enumerate(terms):
        if stated.constraint.by is None:
            write_figures(ledger, k, prices[k], figures)
            result[stated.name] = statement_from(figures.tolist())
    return result
