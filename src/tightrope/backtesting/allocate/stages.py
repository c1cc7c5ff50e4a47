"""An account's *stages* in hindsight: the rounds, the periods or the one run after which its balance is bounded."""

import math
from typing import NamedTuple

import numpy as np

from tightrope.allocate.step.kinds import is_direct, top_of
from tightrope.allocate.step.rounds import not_yet_due
from tightrope.backtesting.rounds import calendar_periods
from tightrope.jit.state import Floats, Ints
from tightrope.ledger.calendar import periods_between
from tightrope.problem import Constraint


class Stages(NamedTuple):
    of_round: Ints
    allowances: Floats
    top: Floats
    """The most that is kept after each stage."""


def binds_on_the_way(rule: Constraint) -> bool:
    return rule.hard or top_of(rule) < math.inf or is_direct(rule)


def stages_of(rule: Constraint, allowances: Floats, times: Floats | None, may_refund: bool) -> Stages:
    rounds, top = len(allowances), top_of(rule)
    if rule.per == "round":
        if binds_on_the_way(rule):
            return Stages(np.arange(rounds), allowances, np.full(rounds, top))
        return Stages(np.zeros(rounds, np.int64), allowances.sum(keepdims=True), np.full(1, top))
    starts, periods = calendar_periods(times, rule) if rule.on_calendar and times is not None else ([0], [])
    of_round, grants, kept = np.zeros(rounds, np.int64), list[float](), list[float]()
    for at, (start, end) in enumerate(zip(starts, [*starts[1:], rounds], strict=True)):
        if at and (idle := periods_between(periods[at - 1].end, periods[at].start, rule.per)):
            grants.append(idle * allowances[starts[at - 1]])
            kept.append(top)
        # Unless usage can be negative, a period's lowest balance is its last. A floor is due only then.
        more = end - start - 1 if rule.hard and rule.sign > 0 and may_refund else 0
        of_round[start:end] = len(grants) + np.arange(more + 1)
        grants += [allowances[start], *[0.0] * more]
        kept += [*[math.inf] * more, top]
    return Stages(of_round, np.array(grants), np.array(kept))


def floors_of(rule: Constraint, stages: Stages, dues: Floats | None, horizon: int | None) -> Floats:
    """The lowest balance after each stage. The last leaves only what is not yet due, as a policy may."""
    is_firm = rule.hard or any(key is not None for key in (rule.capacity, rule.due, rule.penalty))
    floors = np.full(len(stages.top), -rule.overdraft if is_firm else -np.inf)
    floors[-1] = 0.0
    if dues is not None:
        rounds, last = np.arange(len(dues)), (horizon or 0) - 1
        deadlines = np.where(
            rounds <= last, np.minimum(rounds + np.floor(dues), last), rounds + np.floor(dues)
        )
        floors -= not_yet_due(stages.allowances, deadlines)
    return floors
