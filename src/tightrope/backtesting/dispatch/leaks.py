"""Outcome columns that a problem also shows to the policy before it decides."""

from collections.abc import Iterable

from tightrope.errors import InputError
from tightrope.problem import AtLeast, Problem
from tightrope.problem.dispatch import available_terms, hold_terms, objective_terms, per_action, usage_terms
from tightrope.problem.values import Term
from tightrope.tables.sheet import header_key


def _by_column(key: str, terms: Iterable[Term]) -> dict[str, str]:
    return {header_key(term): key for term in terms if isinstance(term, str)}


def check_leaks(problem: Problem) -> list[str]:
    """Refuse a reward or late usage in the context. What may well be known ahead gets a note."""
    features = _by_column("context", () if isinstance(problem.context, int) else problem.context)
    for name, feature in problem.action_context.items():
        key = f"action_context.{name}"
        features |= _by_column(key, per_action(problem, key, feature))
    others, outcomes, notes = _by_column("available", available_terms(problem)), [], []
    for name, constraint in problem.constraints.items():
        key, usage = f"constraints.{name}.usage", usage_terms(problem, name)
        if constraint.late:
            outcomes.append((key, usage))
            others |= _by_column(f"constraints.{name}.hold", hold_terms(problem, name))
            continue
        columns = _by_column(key, usage)
        others |= columns
        if isinstance(constraint, AtLeast) and len(columns) > 1:
            notes.append(
                f"The policy sees every action's {key} before deciding. If that is an outcome, such as "
                "quality, the figures are too good: add late = true."
            )
    for key, terms in [*outcomes, objective_terms(problem)]:
        for column in (term for term in terms if isinstance(term, str)):
            if shown_by := features.get(header_key(column)) or others.get(header_key(column)):
                found = f"{column!r} is in both {key} and {shown_by}, so the policy sees it before deciding"
                if key != "cost" and header_key(column) in features:
                    raise InputError(
                        f"the column {found}; remove it from {shown_by} "
                        "(if it really is known ahead, give a copy under another name)"
                    )
                notes.append(f"The column {found}. The figures hold only if it is known that early live.")
                break
    return notes
