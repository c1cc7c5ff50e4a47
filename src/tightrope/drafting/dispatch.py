"""The draft for a table that has every action's outcome."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tightrope.drafting import words
from tightrope.drafting.columns import Column, Survey
from tightrope.drafting.context import explained, sort_context, write_context
from tightrope.drafting.families import Family, named
from tightrope.drafting.limits import Usage, write_limit
from tightrope.drafting.writing import Draft, rounded
from tightrope.errors import InputError
from tightrope.jit.state import Floats


class Objective(NamedTuple):
    goal: str
    family: Family
    comment: str


def find_reward(families: Sequence[Family]) -> Family | None:
    """A price per click is no reward."""
    return named(
        [family for family in families if not words.suggests(family.label, words.PRICE + words.LOSS)],
        words.REWARD,
    )


def draft_dispatch(
    draft: Draft, survey: Survey, families: list[Family], stated: Objective | None = None
) -> None:
    actions = list(families[0].columns)
    flags = [family for family in families[bool(stated) :] if family.is_binary and family.is_full]
    available = named(flags, words.AVAILABLE)
    others = [family for family in families if family is not available] or families
    goal, objective, comment = stated or _objective(others)
    outcomes = objective.numbers()
    for column in objective.columns.values():
        if np.isnan(column.required()).all():
            raise InputError(f"{survey.sheet.name}: column {column.name!r} is empty, but a backtest needs it")
    draft.key("kind", "dispatch", "one action for each row")
    draft.key("actions", actions)
    draft.key(goal, objective.stated("action"), comment)
    if available:
        draft.key("available", available.stated("action"))
        if goal == "cost":
            draft.key(
                "decline_value", rounded(np.nanmax(outcomes)), "the cost of a job with no action on offer"
            )

    others = [family for family in others if family is not objective]
    usable = [family for family in others if family.is_full]
    spent = named(usable, words.COST)
    if spent is None and not words.suggests(objective.label, words.REWARD + words.COST):
        spent = next(iter(usable), None)
    used = {
        column.name
        for family in (objective, spent, available)
        if family
        for column in family.columns.values()
    }
    context = sort_context(survey, used, actions, outcomes if goal == "reward" else None)
    write_context(draft, context)

    usage = None
    if spent:
        amounts, seen = spent.numbers(), [column for column, reason in context if not reason]
        usage = Usage(spent.label, spent.stated("action"), amounts.mean(axis=0), _follows_from(seen, amounts))
    means = np.nanmean(outcomes, axis=0)
    best = int(means.argmax() if goal == "reward" else means.argmin())
    write_limit(draft, actions, best, usage, may_be_hard=goal == "reward")
    if not spent and (broken := named(others, words.COST)):
        fault = next(
            column.fault or f"{column.name!r} has empty cells"
            for column in broken.columns.values()
            if not column.is_full
        )
        draft.comment(f"CHECK: {broken.label} could be limited, but {fault}.")


def _objective(families: Sequence[Family]) -> Objective:
    if reward := find_reward(families):
        return Objective("reward", reward, "maximised")
    # A column of yes and no beside a cost is most likely what that cost buys.
    unknown = [family for family in families if not words.suggests(family.label, words.COST)]
    flags = [family for family in unknown if family.is_binary]
    if not flags and (cost := named(families, words.LOSS + words.PRICE + words.RESOURCE)):
        return Objective("cost", cost, "minimised")
    return Objective(
        "reward",
        (flags or unknown)[0],
        "CHECK: a guess. It is maximised; to minimise it, write cost for reward",
    )


def _follows_from(context: Sequence[Column], amounts: Floats) -> bool:
    """Is each action's usage fixed, or a straight line in a number that is seen before deciding?"""
    known = np.ptp(amounts, axis=0) == 0
    for column in context:
        if column.is_full and not known.all():
            known |= explained(column.required(), amounts) > 1 - 1e-6
    return bool(known.all())
