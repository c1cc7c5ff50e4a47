"""How a request becomes a row of the problem that is being served. Only the columns that it reads are sent."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tightrope.errors import InputError
from tightrope.litellm.callers import Caller, as_key
from tightrope.litellm.offers import Offer
from tightrope.litellm.prompts import LONGEST_TEXT
from tightrope.problem import Constraint, Problem
from tightrope.problem.dispatch import key_columns, usage_terms
from tightrope.problem.gateway import AVAILABLE, HOLD, OTHER, budgets_in_dollars
from tightrope.problem.periods import length_of

_LONGEST_CATEGORY = 256
_LARGEST_NUMBER = 1e15


class Job(NamedTuple):
    """One attempt to serve a request."""

    caller: Caller
    facts: Mapping[str, Any]
    """What the plug-in works out, by column."""
    metadata: Mapping[str, Any]
    """What the caller sent. It can be anything."""
    offers: list[Offer]
    usual: Offer | None = None
    """LiteLLM's own choice."""


class Layout:
    def __init__(self, problem: Problem) -> None:
        if problem.kind != "dispatch" or problem.available != AVAILABLE or isinstance(problem.context, int):
            raise InputError(f'the problem needs available = "{AVAILABLE}", as `tightrope init` drafts it')
        if problem.may_decline or problem.cost is not None:
            raise InputError("the problem can have neither may_decline nor cost")
        self.problem, self._actions, self._context = problem, set(problem.actions), problem.context
        self.budgets = {name: problem.constraints[name] for name in budgets_in_dollars(problem)}
        for name, constraint in problem.constraints.items():
            if constraint.late and (name not in self.budgets or constraint.each):
                raise InputError(f'constraints.{name} is late, so it needs hold = "{HOLD}", and no each')
        self._periods = {
            each.allowance: length_of(each.per).mean_seconds if each.on_calendar else None
            for each in problem.constraints.values()
            if isinstance(each.allowance, str)
        }
        counted = (usage_terms(problem, name) for name in problem.constraints if name not in self.budgets)
        named = [
            problem.sticky,
            problem.sticky_start,
            problem.rated,
            *(term for terms in counted for term in terms),
        ]
        self._facts = {column for column in named if isinstance(column, str)}
        self._keys = key_columns(problem)
        self.baseline_column = None if problem.baseline in self._actions else problem.baseline

    def action_of(self, offer: Offer) -> str:
        return next((name for name in (offer.deployment, offer.model) if name in self._actions), OTHER)

    def row(self, job: Job) -> dict[str, Any]:
        """What only the caller sent can be context or a key, but never an amount."""
        facts, caller = job.facts, job.caller
        given = {**job.metadata, **facts, **caller.keys}
        row = {column: _cell(given.get(column), kind) for column, kind in self._context.items()}
        row |= {column: facts[column] for column in self._facts & facts.keys()}
        row |= {column: as_key(given.get(column)) for column in self._keys}
        for column in self._periods.keys() & caller.budgets.keys():
            row[column] = caller.budgets[column].for_period(self._periods[column])
        if self.baseline_column:
            usual = job.usual and self.action_of(job.usual)
            row[self.baseline_column] = usual if usual in self._actions else None
        holds: dict[str, float] = {}
        for offer in job.offers:
            action = self.action_of(offer)
            holds[action] = max(offer.hold, holds.get(action, 0.0))
        for action in self.problem.actions:
            row[AVAILABLE.format(action=action)] = action in holds
            row[HOLD.format(action=action)] = holds.get(action, 0.0)
        return row

    def accounts(self, row: Mapping[str, Any]) -> dict[str, Constraint]:
        """Those that a job's bill goes to."""
        return {f"{name}[{row[each.by]}]" if each.by else name: each for name, each in self.budgets.items()}


def _cell(value: Any, kind: str) -> Any:
    """Empty unless it suits its column, so that a caller's metadata cannot make the service refuse the row."""
    if not isinstance(value, str | int | float) or kind == "vector":
        return None
    if kind != "number":
        longest = LONGEST_TEXT if kind == "text" else _LONGEST_CATEGORY
        return str(value)[:longest].encode(errors="replace").decode()
    with suppress(ValueError, OverflowError):
        if math.fabs(number := float(value)) <= _LARGEST_NUMBER:
            return number
    return None
