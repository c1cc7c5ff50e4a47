"""Accounts as users read them."""

from collections.abc import Sequence

from tightrope.jit.state import Floats
from tightrope.ledger.accounts import Ledger, shortfall, tolerance
from tightrope.ledger.entries import run_is_over
from tightrope.problem.constraints import AccountTerms
from tightrope.types import AccountStatement


def statements(ledger: Ledger, terms: Sequence[AccountTerms], prices: Floats) -> dict[str, AccountStatement]:
    result = {}
    for stated, rule, account, price in zip(terms, ledger.rules, ledger.accounts, prices, strict=True):
        due = rule.per_round or (rule.sign > 0 and not rule.exact) or run_is_over(ledger, rule)
        result[stated.name] = AccountStatement(
            allowance=float(account.allowed),
            used=float(account.used),
            held=float(account.held),
            balance=float(account.balance) if abs(account.balance) > 2 * tolerance(account) else 0.0,
            price=float(price),
            shortfall=float(shortfall(rule, account)) if due else 0.0,
            worst_shortfall=float(account.worst_shortfall),
            peak_backlog=float(account.peak_backlog),
            breaches=int(account.breaches),
            overruns=int(account.overruns),
            unreported=int(account.unreported),
        )
    return result
