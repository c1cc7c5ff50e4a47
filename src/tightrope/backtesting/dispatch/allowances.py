"""How much of each account's allowance the table's jobs could have used."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.rounds import calendar_periods
from tightrope.jit.state import Floats
from tightrope.ledger.calendar import Period, periods_between
from tightrope.problem import AtMost, Constraint, Exactly, Problem
from tightrope.problem.derived import accounts_of

_NAMES_LISTED = 4


class Usable(NamedTuple):
    allowances: Floats
    """(K,) the totals that the yardsticks get."""
    notes: list[str]


def usable_allowances(problem: Problem, outcomes: Outcomes, stated: Floats, times: Floats | None) -> Usable:
    """`stated` is each row's allowance by account. With `times`, the rows are played in order."""
    allowances, rounds = outcomes.allowances.copy(), float(outcomes.plays.sum())
    calendars: dict[object, tuple[list[int], list[Period]]] = {}
    pooled, prorated, loose = [], [], []
    for k, (account, most) in enumerate(
        zip(accounts_of(problem), _most_usage(problem, outcomes), strict=True)
    ):
        rule, granted = account.constraint, stated[:, k]
        if rule.by is not None or rule.rolling:
            continue  # These have their partitions.
        if rule.on_calendar and times is not None:
            if (calendar := (rule.per, rule.timezone, rule.starts)) not in calendars:
                calendars[calendar] = calendar_periods(times, rule)
            starts, periods = calendars[calendar]
            most, granted = np.add.reduceat(most * outcomes.plays, starts), granted[starts]
            if isinstance(rule, AtMost):
                # Negative usage earns allowance, which this count does not follow.
                if (most >= 0).all() and (most > granted).any():
                    allowances[k] = min(allowances[k], _spendable(rule, periods, granted, most))
                    pooled += [account.name] * (len(periods) > 1)
            elif (periods_between(periods[0].start, periods[-1].end, rule.per)) > len(periods):
                continue  # A period with no jobs misses its floor.
        elif rule.per == "run":
            most, granted = outcomes.plays @ most, allowances[k]
            if problem.horizon is not None and rounds < problem.horizon:
                allowances[k] *= rounds / problem.horizon
                prorated.append(account.name)
        if not isinstance(rule, Exactly) and np.all(most <= rule.sign * granted):
            loose.append(account.name)
    remarks = [
        (
            pooled,
            "The yardsticks get only the allowance of {} that each period's jobs could have used or carried, "
            "but spend it as one total, which a policy cannot. Hindsight gets all of it.",
        ),
        (prorated, "The yardsticks get the played rounds' share of {}. Hindsight gets the whole total."),
        (loose, "No choice of actions on this table could break {}. Check the allowance's units and `per`."),
    ]
    return Usable(allowances, [remark.format(_named(names)) for names, remark in remarks if names])


def _named(names: list[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _most_usage(problem: Problem, outcomes: Outcomes) -> Iterator[Floats]:
    """For each account, the most that each row could use, with a floor's sign turned."""
    position = {name: c for c, name in enumerate(problem.constraints)}
    offers = outcomes.offered.sum(axis=1)
    for account in accounts_of(problem):
        actions = slice(None) if account.item is None else slice(account.item, account.item + 1)
        usage = account.constraint.sign * outcomes.usage[:, position[account.constraint_name], actions]
        offered = outcomes.offered[:, actions]
        most = np.where(offered, usage, -np.inf).max(axis=1)
        avoidable = (offers > offered.sum(axis=1)) | (offers == 0) | (outcomes.decline_reward is not None)
        yield np.where(avoidable, np.maximum(most, 0.0), most)


def _spendable(rule: Constraint, periods: list[Period], granted: Floats, most: Floats) -> float:
    """The most that a plan can use, and owe nothing at the end: it spends as early as it can."""
    carry, balance, spent = rule.carry or 0.0, 0.0, 0.0
    for at, period in enumerate(periods):
        if at:
            idle = periods_between(periods[at - 1].end, period.start, rule.per)
            balance = min(carry, min(carry, balance) + idle * granted[at - 1])
        used = min(most[at], balance + granted[at] + rule.overdraft)
        balance, spent = balance + granted[at] - used, spent + used
    return float(spent + min(balance, 0.0))
