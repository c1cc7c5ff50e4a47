"""Changes made by hand to a live ledger: corrections, and new terms for its accounts."""

import math
from collections.abc import Collection, Mapping, Sequence, ValuesView

import msgspec

from tightrope.errors import InputError, hint, looks_like_a_number, shown
from tightrope.ledger import entries, periods, stocks, windows
from tightrope.ledger.accounts import CLOSINGS_KEPT, Ledger, shortfall
from tightrope.ledger.calendar import Time, seconds
from tightrope.ledger.rewinding import rewind
from tightrope.ledger.sizes import OUTSIZED
from tightrope.problem import Problem, checks
from tightrope.problem.constraints import AccountTerms, Constraint, zone_name
from tightrope.problem.derived import accounts_of, items_of
from tightrope.problem.periods import length_of
from tightrope.problem.values import PerItem
from tightrope.types import Correction


def checked_correction(
    terms: Sequence[AccountTerms],
    account: str,
    amount: float,
    reason: str,
    time: Time | None,
    is_key: bool = False,
) -> Correction:
    names = [stated.name if stated.constraint.by is None else f"{stated.name}[key]" for stated in terms]
    if not is_key and (account not in names or terms[names.index(account)].constraint.by is not None):
        raise InputError(f"there is no account {shown(account)}; {hint(account, names)}")
    amount, reason = checks.number("amount", amount), checks.name("reason", reason)
    return Correction(
        account, amount, reason, None if time is None else seconds(time, periods.local_zone(terms))
    )


def _time_of_slip(ledger: Ledger, k: int, amount: float) -> float:
    """The start of the closed period whose outsized balance this amount takes back; infinity if there is none.

    In the open period it would free the allowances of all the periods that the slip had blocked.
    """
    account, sign = ledger.accounts[k], ledger.rules[k].sign
    if ledger.rules[k].rolling and amount < 0.0:
        # In the latest bucket it would not lift the slip, but would hide the usage that comes next.
        return windows.time_holding(ledger, k, -amount)
    if abs(amount) > OUTSIZED * abs(account.granted):
        for position in range(account.forgotten, account.closings):
            closing = ledger.closings[k, position % CLOSINGS_KEPT]
            if abs(closing.balance_sum[0] - sign * amount) < abs(amount) / 2.0:
                return float(closing.start)
    return math.inf


def enter(ledger: Ledger, k: int, correction: Correction) -> Correction:
    """Make a correction, no later than the ledger's time. Returns it as it was made."""
    moment = _time_of_slip(ledger, k, correction.amount) if correction.time is None else correction.time
    moment = min(moment, float(ledger.clock[0].time))
    entries.correct(ledger, k, correction.amount, moment)
    return msgspec.structs.replace(correction, time=moment if math.isfinite(moment) else None)


def refuse_change(what: str) -> None:
    raise InputError(
        f"{what} cannot change on a live policy, because what it has learned depends on it; "
        "start a new one, and bring the spending over with correct()"
    )


def _fixed_terms(constraint: Constraint) -> dict[str, object]:
    return {
        "the choice of at_most, at_least or exactly": constraint.key,
        "per": length_of(constraint.per) if constraint.on_calendar else constraint.per,
        "starts": constraint.starts,
        "rolling": constraint.rolling,
        "by": constraint.by,
        "timezone": zone_name(constraint),
        "each": constraint.each,
        "late": constraint.late,
    }


def check_accounts_still_fit(old: Problem, new: Problem) -> None:
    for name in old.constraints.keys() & new.constraints.keys():
        was, now = (_fixed_terms(problem.constraints[name]) for problem in (old, new))
        for what in was:
            if was[what] != now[what]:
                raise InputError(
                    f"constraints.{name}: {what} cannot change on a live policy, because its account was "
                    "kept under it; give the constraint a new name to open a new account"
                )


def open_under_new_terms(before: Ledger, old: Problem, ledger: Ledger, new: Problem) -> None:
    """Finish a `ledger` that has taken over the history of `before`.

    A smaller overdraft or capacity, or a limit made hard, breaches as a lowered allowance does.
    """
    if any(account.period_start > ledger.clock[0].time for account in ledger.accounts):
        rewind(ledger, accounts_of(new), ledger.clock[0].time)  # It was dormant during a rewind.
    for k, (stated, account) in enumerate(zip(accounts_of(new), ledger.accounts, strict=True)):
        if account.period_end > -math.inf and not isinstance(stated.allowance, str):
            periods.open_period(
                ledger, k, stated, ledger.clock[0].time, stated.allowance
            )  # If it was dormant.
    periods.grant_stated(ledger, accounts_of(new))
    position = {account.name: k for k, account in enumerate(accounts_of(old))}
    for k, stated in enumerate(accounts_of(new)):
        if ledger.accounts[k].deadlines:
            owed = before.falling_due[position[stated.name]] if stated.name in position else None
            stocks.keep_deadlines(ledger, k, stated.constraint.due, owed)
    for stated, rule, account in zip(accounts_of(new), ledger.rules, ledger.accounts, strict=True):
        if not rule.hard or entries.is_total_to_reach(rule) or (was := position.get(stated.name)) is None:
            continue
        then = before.rules[was]
        stricter = not then.hard or rule.overdraft < then.overdraft or rule.capacity < then.capacity
        if stricter and shortfall(rule, account) > 0.0:
            account.breaches = before.accounts[was].breaches + 1
            entries.measure(rule, account, False)


def flag_outsized_allowances(ledger: Ledger, old: Problem, new: Problem) -> None:
    allowances = {account.name: account.allowance for account in accounts_of(new)}
    for k, account in enumerate(accounts_of(old)):
        was, now = account.allowance, allowances.get(account.name, 0.0)
        if not isinstance(now, str):
            usual = max(ledger.accounts[k].scale, 0.0 if isinstance(was, str) else abs(was))
            ledger.outsized[k] |= abs(now) > OUTSIZED * usual and not (
                account.constraint.by or account.constraint.rolling
            )


def check_is_no_quoted_number(allowance: object, columns: Collection[str]) -> None:
    """It would be taken for a column that no row has, and stop every decision."""
    terms = allowance.values() if isinstance(allowance, Mapping) else allowance
    for term in terms if isinstance(terms, list | tuple | ValuesView) else [terms]:
        if isinstance(term, str) and term not in columns and looks_like_a_number(term):
            raise InputError(
                f"allowance {shown(term)} is text, which names a column; for a number, remove the quotes"
            )


def with_limit(problem: Problem, name: str, allowance: PerItem) -> Problem:
    """The problem with a new allowance for a constraint, or for one account of a constraint with `each`."""
    accounts = {account.name: account for account in accounts_of(problem)}
    if name not in problem.constraints:
        if name not in accounts:
            raise InputError(
                f"there is no constraint {name!r}; {hint(name, [*problem.constraints, *accounts])}"
            )
        account_name, name = name, accounts[name].constraint_name
        siblings = (account for account in accounts.values() if account.constraint_name == name)
        by_item: Mapping[str, PerItem] = {
            item: allowance if account.name == account_name else account.allowance
            for item, account in zip(items_of(problem), siblings, strict=True)
        }
        allowance = by_item  # type: ignore[assignment]
    constraint = problem.constraints[name]
    return problem.replace(
        constraints={**problem.constraints, name: {**constraint.to_keys(), constraint.key: allowance}}
    )
