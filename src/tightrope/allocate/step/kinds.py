"""Which accounts are stocks: those whose balance has a range to stay in, so that later rounds matter to this one."""

import math

from tightrope.ledger.accounts import carry_of
from tightrope.problem import Constraint, Exactly, Problem
from tightrope.problem.allocate import cost_of
from tightrope.problem.constraints import stock_keys
from tightrope.problem.derived import accounts_of, items_of
from tightrope.problem.matrices import Matrix

_MOST_INFERRED = 256
"""Variables times accounts. A larger problem is taken to have stocks only if it says so."""


def top_of(constraint: Constraint) -> float:
    return carry_of(constraint) if constraint.capacity is None else constraint.capacity


def is_direct(constraint: Constraint) -> bool:
    """Does it use a key that only a stock has, or promise a total?"""
    promises_total = constraint.hard and constraint.sign < 0 and constraint.per != "round"
    return promises_total or any(key != "opening" for key in stock_keys(constraint))


def _has_floor(constraint: Constraint) -> bool:
    return constraint.hard or constraint.overdraft > 0.0 or is_direct(constraint)


def is_tight(constraint: Constraint) -> bool:
    """Must it be met in each round by itself, with nothing saved and nothing owed?"""
    has_range = top_of(constraint) > 0.0 or constraint.overdraft > 0.0 or bool(constraint.due)
    return constraint.per == "round" and _has_floor(constraint) and not has_range


def mirrors(problem: Problem) -> dict[int, int]:
    """A floor and a ceiling on the same sum are one stock. Returns each such floor's account, and its ceiling's."""
    accounts, found = accounts_of(problem), dict[int, int]()
    if len(accounts) * len(items_of(problem)) > _MOST_INFERRED:
        return found
    sides: dict[tuple[float, str], int] = {}
    for k, (_, _, rule, item, allowance) in enumerate(accounts):
        is_plain = not (rule.terms or isinstance(rule, Exactly) or isinstance(rule.usage, Matrix))
        if (
            is_plain
            and rule.per == "round"
            and _has_floor(rule)
            and rule.carry is None
            and not is_direct(rule)
        ):
            usage = sorted(rule.usage.items()) if hasattr(rule.usage, "items") else rule.usage
            sides.setdefault((rule.sign, repr((usage, item, allowance))), k)
    return {k: sides[1.0, sum] for (sign, sum), k in sides.items() if sign < 0 and (1.0, sum) in sides}


def stocks_of(problem: Problem) -> list[int]:
    """The accounts with a range, or with a total for each period."""
    accounts, paired = accounts_of(problem), mirrors(problem)
    is_small = len(accounts) * len(items_of(problem)) <= _MOST_INFERRED
    infers = is_small and (problem.known == "before" or bool(problem.ahead)) and not problem.functions

    def is_stock(k: int, rule: Constraint) -> bool:
        if rule.terms or isinstance(rule, Exactly) or is_tight(rule):
            return False
        is_bounded = rule.per == "round" and _has_floor(rule) and top_of(rule) < math.inf
        # With the row coming after, a period opens only once its first decision has been made.
        is_period = rule.on_calendar and problem.known == "before"
        return is_direct(rule) or (infers and (is_bounded or is_period or k in paired))

    return [k for k, account in enumerate(accounts) if is_stock(k, account.constraint)]


def watched_accounts(problem: Problem) -> list[int]:
    """The accounts whose range is worked out before each decision."""
    direct = (k for k, account in enumerate(accounts_of(problem)) if is_direct(account.constraint))
    return sorted({*direct, *stocks_of(problem)})


def ties_rounds(problem: Problem) -> bool:
    """Is there anything to gain from looking ahead?"""
    return bool(watched_accounts(problem)) or cost_of(problem).start_up is not None
