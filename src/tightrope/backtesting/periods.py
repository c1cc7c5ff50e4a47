"""Calendar limits, judged one period at a time.

The ledger carries a debt forward, so a later period can repay it. Here no period answers for an earlier one's debt,
and repaying it does not undo the miss.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tightrope.backtesting.outcomes import Outcomes
from tightrope.backtesting.result import Periods
from tightrope.backtesting.rounds import calendar_periods
from tightrope.jit.state import Floats
from tightrope.ledger.accounts import CLOSINGS_KEPT, carry_of
from tightrope.ledger.calendar import period_of, periods_between
from tightrope.problem import Constraint, Exactly, Problem
from tightrope.problem.derived import accounts_of
from tightrope.runtime.engine import Engine

_NEARLY_WHOLE = 0.1


class Closed(NamedTuple):
    """One period, or a stretch of idle ones."""

    balance: float
    """Before `carry`."""
    granted: float
    periods: int = 1


def has_periods(rule: Constraint) -> bool:
    """A key's periods are judged by its own account, and a rolling limit has none."""
    return rule.on_calendar and not rule.rolling and rule.by is None


def _judged(rule: Constraint, closings: list[Closed], ends: tuple[bool, bool], noise: float = 0.0) -> Periods:
    """`ends` says whether the table covers the first period and the last. `noise` is a share of the allowance."""
    count, missed, worst, opening, is_exact = 0, 0, 0.0, 0.0, isinstance(rule, Exactly)
    in_part = {at for at, is_whole in zip((0, len(closings) - 1), ends, strict=True) if not is_whole}
    for at, (balance, granted, periods) in enumerate(closings):
        tolerated = min(max(opening, -rule.overdraft), rule.overdraft if is_exact else math.inf)
        own = balance - (opening - tolerated)
        dip = (abs(own) if is_exact else -own) - rule.overdraft
        dip *= dip > 1e-9 * (abs(granted) + abs(balance) + abs(opening)) + noise * abs(granted) / periods
        opening = min(balance, carry_of(rule))
        # Part of a period cannot show that a total was not reached.
        if dip and at in in_part and (rule.sign < 0 or (is_exact and own > 0)):
            continue
        if dip:
            each = abs(granted) / periods if periods > 1 and granted else dip
            missed, worst = missed + min(math.ceil(dip / each - 1e-9), periods), max(worst, min(dip, each))
        count += periods
    return Periods(per=rule.per, count=count, missed=missed, worst_shortfall=worst)


def _ends_covered(rule: Constraint, first: float, last: float, rounds: int) -> tuple[bool, bool]:
    opening, closing, gap = period_of(first, rule), period_of(last, rule), (last - first) / max(rounds - 1, 1)
    slack = max(_NEARLY_WHOLE * (closing.end - closing.start), 1.5 * gap)
    return first - opening.start <= slack, closing.end - last <= slack


class _Tally:
    """Copies an engine's closed periods before the ledger's ring forgets them, but after their late bills."""

    def __init__(self, engine: Engine) -> None:
        terms = enumerate(accounts_of(engine.problem))
        self._accounts = {k: account for k, account in terms if has_periods(account.constraint)}
        self._closed: dict[int, list[Closed]] = defaultdict(list)
        self._first_time, self._openings = math.nan, 0

    def __call__(self, engine: Engine) -> None:
        if not self._openings:
            self._first_time = float(engine.ledger.clock[0].time)
        self._openings += 1
        # An opening closes at most two entries.
        if self._openings % (CLOSINGS_KEPT // 8) == 0:
            self._copy(engine, CLOSINGS_KEPT // 2)

    def _copy(self, engine: Engine, but_latest: int) -> None:
        for k, account in self._accounts.items():
            for position in range(len(self._closed[k]), engine.ledger.accounts[k].closings - but_latest):
                closing = engine.ledger.closings[k, position % CLOSINGS_KEPT]
                periods = max(periods_between(closing.start, closing.end, account.constraint.per), 1)
                self._closed[k].append(Closed(float(closing.balance_sum[0]), float(closing.granted), periods))

    def results(self, engine: Engine, is_thinned: bool) -> dict[str, Periods]:
        self._copy(engine, 0)
        clock, found = engine.ledger.clock[0], {}
        for k, account in self._accounts.items():
            last, rule = engine.ledger.accounts[k], account.constraint
            closings = [*self._closed[k], Closed(float(last.balance), float(last.granted))]
            ends = _ends_covered(rule, self._first_time, float(clock.time), int(clock.rounds))
            # Three standard deviations of a period's count of rounds.
            noise = 3.0 * math.sqrt(len(closings) / clock.rounds) * is_thinned
            found[account.name] = _judged(rule, closings, ends, noise)
        return found


def count_periods(engine: Engine) -> None:
    """Before its first round."""
    engine.on_new_period = _Tally(engine)


def periods_of(engine: Engine, *, is_thinned: bool = False) -> dict[str, Periods]:
    assert isinstance(engine.on_new_period, _Tally)
    return engine.on_new_period.results(engine, is_thinned)


def periods_of_plan(
    problem: Problem, outcomes: Outcomes, plan: Floats, stated: Floats, times: Floats
) -> dict[str, Periods]:
    """`plan` is (option, row), and `stated` is each row's allowance by account. Rows are played in order."""
    found, position = {}, {name: c for c, name in enumerate(problem.constraints)}
    shares = plan[: len(problem.actions)].T
    calendars = {
        name: calendar_periods(times, rule) for name, rule in problem.constraints.items() if has_periods(rule)
    }
    for k, account in enumerate(accounts_of(problem)):
        if not has_periods(rule := account.constraint):
            continue
        own = slice(None) if account.item is None else slice(account.item, account.item + 1)
        usage = (shares[:, own] * outcomes.usage[:, position[account.constraint_name], own]).sum(axis=1)
        (starts, periods), balance, closings = calendars[account.constraint_name], 0.0, []
        grants = stated[starts, k].tolist()
        for at, used in enumerate(np.add.reduceat(usage, starts).tolist()):
            if at and (idle := periods_between(periods[at - 1].end, periods[at].start, rule.per)):
                balance = min(balance, carry_of(rule)) + rule.sign * idle * grants[at - 1]
                closings.append(Closed(balance, idle * grants[at - 1], idle))
            # A solver's plan is only so exact.
            used = grants[at] if math.isclose(used, grants[at], rel_tol=1e-6) else used
            balance = min(balance, carry_of(rule)) + rule.sign * (grants[at] - used)
            closings.append(Closed(balance, grants[at]))
        found[account.name] = _judged(
            rule, closings, _ends_covered(rule, float(times[0]), float(times.max()), len(times))
        )
    return found
