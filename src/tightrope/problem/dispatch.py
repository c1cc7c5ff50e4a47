"""The keys of a dispatch problem, and the checks that span several of them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from numbers import Integral
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tightrope.errors import InputError, shown
from tightrope.problem import checks, periods, values
from tightrope.problem.constraints import AtLeast, AtMost, Constraint, stock_keys
from tightrope.problem.derived import accounts_of
from tightrope.problem.matrices import Matrix
from tightrope.problem.values import PerItem, Term

if TYPE_CHECKING:
    from tightrope.problem.statement import Problem

MOST_ACTIONS = 10_000
MOST_CONTEXT = 1_000
MOST_PENDING = 10_000_000
MOST_VECTORS = 16
CONTEXT_TYPES = ("number", "category", "text", "vector")


def _actions(key: str, stated: object) -> tuple[str, ...]:
    if isinstance(stated, np.ndarray):
        stated = stated.tolist()
    if isinstance(stated, str) or not isinstance(stated, Sequence) or not stated:
        raise InputError(f"{key} must be a list of at least one name, not {shown(stated)}")
    checks.at_most_so_many(key, len(stated), MOST_ACTIONS)
    names = tuple(checks.name(f"each of {key}", name) for name in stated)
    commonest, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{key} lists {commonest!r} more than once")
    return names


def _context(key: str, stated: object) -> Mapping[str, str] | int:
    if isinstance(stated, Integral):
        return checks.whole(key, stated, most=MOST_CONTEXT) or MappingProxyType({})
    columns = checks.table(key, stated)
    checks.at_most_so_many(key, len(columns), MOST_CONTEXT)
    kinds = {
        column: checks.choice(f"{key}.{column}", kind, CONTEXT_TYPES) for column, kind in columns.items()
    }
    wide = sum(kind in ("text", "vector") for kind in kinds.values())
    checks.at_most_so_many(f"the text and vector part of {key}", wide, MOST_VECTORS)
    return MappingProxyType(kinds)


def context_columns(problem: Problem, kind: str) -> list[str]:
    kinds = {} if isinstance(problem.context, int) else problem.context
    return [column for column in kinds if kinds[column] == kind]


def _action_context(key: str, stated: object) -> Mapping[str, PerItem]:
    features = checks.table(key, stated)
    checks.at_most_so_many(key, len(features), MOST_CONTEXT)
    return MappingProxyType({name: values.frozen(f"{key}.{name}", value) for name, value in features.items()})


def _timeout(key: str, stated: object) -> float:
    if isinstance(stated, str) and re.fullmatch(r"[0-9]{1,9}(s|min|h|d|w)", stated):
        stated = periods.length_of(stated).size
    return checks.positive(key, stated.total_seconds() if isinstance(stated, timedelta) else stated)


KEYS: dict[str, Callable[[str, Any], Any]] = {
    "actions": _actions,
    "context": _context,
    "action_context": _action_context,
    "reward": values.frozen,
    "cost": values.frozen,
    "available": values.frozen,
    "may_decline": checks.flag,
    "decline_value": checks.number,
    "timeout": _timeout,
    "reward_timeout": _timeout,
    "sticky": checks.name,
    "sticky_start": checks.name,
    "baseline": checks.name,
    "rated": checks.name,
    "max_pending": partial(checks.whole, least=1, most=MOST_PENDING),
    "default_reward": checks.number,
    "default_cost": checks.number,
}


def per_action(problem: Problem, key: str, value: PerItem, left_out: float | None = None) -> tuple[Term, ...]:
    return values.spread(key, value, problem.actions, "action", left_out)


def objective_terms(problem: Problem) -> tuple[str, tuple[Term, ...]]:
    """The key that states the objective, and what it says for each action."""
    if problem.cost is not None:
        return "cost", per_action(problem, "cost", cast("PerItem", problem.cost), left_out=0.0)
    if problem.reward is None:
        raise InputError("a backtest needs reward or cost: the columns that have each action's outcome")
    return "reward", per_action(problem, "reward", problem.reward)


def available_terms(problem: Problem) -> tuple[Term, ...]:
    return per_action(problem, "available", 1.0 if problem.available is None else problem.available, 1.0)


def can_decline(problem: Problem) -> bool:
    """May a job be declined, by choice or because no action fits?"""
    return problem.may_decline or any(constraint.hard for constraint in problem.constraints.values())


def key_columns(problem: Problem) -> list[str]:
    return list(dict.fromkeys(each.by for each in problem.constraints.values() if each.by is not None))


def priced_by_curve(problem: Problem) -> list[str]:
    """The constraints whose accounts have too little history of their own to learn a price from."""
    return [name for name, each in problem.constraints.items() if each.by is not None or each.rolling]


def _always_offers(problem: Problem) -> bool:
    return any(term and not isinstance(term, str) for term in available_terms(problem))


def usage_terms(problem: Problem, name: str) -> tuple[Term, ...]:
    usage = problem.constraints[name].usage
    return per_action(problem, f"constraints.{name}.usage", 0.0 if usage is None else usage, left_out=0.0)


def hold_terms(problem: Problem, name: str) -> tuple[Term, ...]:
    hold = problem.constraints[name].hold
    return per_action(problem, f"constraints.{name}.hold", 0.0 if hold is None else hold)


def check(problem: Problem) -> None:
    if not problem.actions:
        raise InputError("actions is missing: list the names to choose from")
    available_terms(problem)
    if problem.sticky_start is not None and problem.sticky is None:
        raise InputError("sticky_start needs sticky, the column that says which jobs belong together")
    for name, feature in problem.action_context.items():
        per_action(problem, f"action_context.{name}", feature)
    for name, constraint in problem.constraints.items():
        if constraint.terms or isinstance(constraint.usage, Matrix):
            raise InputError(f'constraints.{name}: terms, and a matrix as usage, belong to kind = "allocate"')
        for option in stock_keys(constraint):
            raise InputError(f'constraints.{name}.{option} belongs to kind = "allocate"')
        usage_terms(problem, name)
        _check_promise(f"constraints.{name}", constraint, hold_terms(problem, name))
    for account in accounts_of(problem):
        if account.constraint.hard and not isinstance(account.allowance, str) and account.allowance < 0:
            raise InputError(f"constraints.{account.constraint_name}: a hard allowance cannot be negative")
    _check_objective(problem)
    _check_floors_fit(problem)


def _check_objective(problem: Problem) -> None:
    if problem.reward is not None or problem.cost is not None:
        objective_terms(problem)
    if problem.cost is None:
        if problem.default_cost is not None:
            raise InputError("default_cost needs cost; a problem that maximises reward has default_reward")
    elif problem.reward is not None:
        raise InputError("give reward or cost, not both; to limit one of them, make it a constraint's usage")
    elif problem.default_reward is not None:
        raise InputError("this problem minimises cost, so it takes default_cost, not default_reward")
    elif problem.decline_value is None and (can_decline(problem) or not _always_offers(problem)):
        raise InputError(
            "a problem with cost that can decline (by may_decline, a hard limit or available) needs "
            "decline_value, the cost of a declined job; otherwise declining everything would be cheapest"
        )


def _check_promise(key: str, constraint: Constraint, holds: Sequence[Term]) -> None:
    if constraint.hard and isinstance(constraint, AtLeast):
        raise InputError(f"{key}: a floor cannot be hard, because declining a job does not keep it")
    if constraint.hard and constraint.late and constraint.hold is None:
        raise InputError(f"{key}: a hard limit on late usage needs hold, the most that the usage can be")
    if constraint.hold is not None and not isinstance(constraint, AtMost):
        raise InputError(f"{key}.hold is for at_most only: held usage would count as progress not yet made")
    if any(not isinstance(hold, str) and hold < 0 for hold in holds):
        raise InputError(f"{key}.hold cannot be negative")


def _check_floors_fit(problem: Problem) -> None:
    """Refuse floors on separate actions that together need more than every job."""
    floors = []
    usage_by_constraint = {name: usage_terms(problem, name) for name in problem.constraints}
    for account in accounts_of(problem):
        constraint, usage = account.constraint, usage_by_constraint[account.constraint_name]
        if (
            isinstance(constraint, AtMost)
            or constraint.by
            or constraint.on_calendar
            or isinstance(account.allowance, str)
        ):
            continue
        counted = range(len(usage)) if account.item is None else [account.item]
        amounts = {action: amount for action in counted if not isinstance(amount := usage[action], str)}
        serving = {action for action, amount in amounts.items() if amount > 0}
        if len(amounts) == len(counted) and serving and account.allowance > 0:
            rounds = problem.horizon if constraint.per == "run" and problem.horizon else 1
            floors.append(
                (account.allowance / rounds / max(amounts.values()), serving, account.constraint_name)
            )
    taken: set[int] = set()
    names: dict[str, None] = {}
    total = 0.0
    for share, serving, name in sorted(floors, key=lambda floor: (len(floor[1]), -floor[0])):
        if taken.isdisjoint(serving):
            taken |= serving
            names[f"constraints.{name}"] = None
            total += share
    if total > 1 + 1e-9:
        raise InputError(f"the floors of {', '.join(names)} add up past 1: they need {total:.1%} of the jobs")
