"""Which problem a table holds. Where that is in doubt, the error names the flags that settle it."""

import re

import numpy as np

from tightrope.drafting import markets, words
from tightrope.drafting.allocate import draft_allocate, find_demand, stated_demand
from tightrope.drafting.columns import Survey
from tightrope.drafting.dispatch import Objective, draft_dispatch, find_reward
from tightrope.drafting.families import (
    Family,
    family_of,
    find_families,
    group_columns,
    kin_of,
    named,
    stated_family,
)
from tightrope.drafting.logs import draft_log, find_log
from tightrope.drafting.writing import Draft
from tightrope.errors import InputError, shown

_COLUMNS_LISTED = 12
_FEWEST_COMPARED = 20
_SHAPES = """It needs one row per job or round, and one of these:
a column of outcomes for each action, named alike (correct_small, correct_large) or each given with --reward or --cost;
a log, with the action taken, its probability and its outcome (--action, --probability, --reward);
or a price for each variable (price_east, price_west; or --price).
If each job has one row per action, pivot it first"""
_BARE = "CHECK: a guess that these columns are the actions' outcomes. They are maximised"


def draft_shape(draft: Draft, survey: Survey) -> None:
    hints, families = survey.hints, find_families(survey.columns)
    if hints.is_allocate:
        return _allocate(draft, survey, families)
    if hints.outcomes and not hints.is_log:
        stated = stated_family(survey, hints.outcomes, f"--{hints.goal}")
        return _dispatch(
            draft, survey, Objective(hints.goal, stated, "maximised" if hints.reward else "minimised")
        )
    reward = find_reward(families)
    log = find_log(survey, may_guess=reward is None)
    if log and (hints.is_log or (log.probability and (log.outcome or not families))):
        return draft_log(draft, survey, log)
    if hints.is_log:
        raise InputError(f"{survey.sheet.name}: name the column of the action that was taken, with --action")
    if reward is None:
        if named(families, words.PRICE) and find_demand(survey, families):
            return _allocate(draft, survey, families)
        if bare := _named_after_costs(survey):
            return _dispatch(draft, survey, Objective("reward", bare, _BARE))
        if markets.is_market(survey) and not (log and log.outcome and log.goal == "reward"):
            return _allocate(draft, survey, families)
    if families:
        if reward is None and len(families) == 1:
            _check_is_a_choice(survey, families[0])
        return draft_dispatch(draft, survey, families)
    if log and log.outcome:
        return draft_log(draft, survey, log)
    if bare := _yes_or_no_columns(survey):
        return _dispatch(draft, survey, Objective("reward", bare, _BARE))
    if survey.time and survey.time.times is None and markets.price_columns(survey):
        raise InputError(f"{survey.sheet.name}, {survey.time.fault}")
    names = ", ".join(shown(column.name) for column in survey.columns[:_COLUMNS_LISTED])
    more = " and more" if len(survey.columns) > _COLUMNS_LISTED else ""
    shapes = _SHAPES.replace("\n", " ")
    raise InputError(f"{survey.sheet.name}: found no actions in its columns ({names}{more}). {shapes}")


def _dispatch(draft: Draft, survey: Survey, objective: Objective) -> None:
    draft_dispatch(draft, survey, [objective.family, *kin_of(objective.family, survey.columns)], objective)


def _allocate(draft: Draft, survey: Survey, families: list[Family]) -> None:
    hints, price = survey.hints, named(families, words.PRICE)
    if hints.price:
        price = stated_family(survey, hints.price, "--price")
    elif price is None or price.are_measures or not (hints.demand or find_demand(survey, families)):
        price, gappy = markets.market_prices(survey)
        if gappy:
            draft.comment(
                f"CHECK: left out for cells with no number: {', '.join(shown(each.name) for each in gappy)}."
            )
    if not hints.price:
        markets.check_are_whole_prices(survey, price)
    families = [price, *kin_of(price, survey.columns)]
    demand = stated_demand(survey, hints.demand) if hints.demand else find_demand(survey, families)
    if not hints.price or len(price.columns) == 1:
        markets.check_one_row_a_time(survey)
    draft_allocate(draft, survey, families, demand)


def _check_is_a_choice(survey: Survey, family: Family) -> None:
    """With no second family to bear it out, one cost measured in two ways looks like two actions."""
    columns = list(family.columns.values())
    bracketed = family.before.endswith(("(", "[")) and not words.suggests(family.label, words.LOSS)
    if family.are_measures or bracketed:
        raise markets.not_a_choice(survey, columns, "their names suggest different measures of one thing")
    enough = family.is_full and survey.sheet.height >= _FEWEST_COMPARED
    if enough and not family.is_binary and not np.ptp(family.numbers().argmin(axis=1)):
        raise markets.not_a_choice(survey, columns, "the same one is lowest in every row")


def _named_after_costs(survey: Survey) -> Family | None:
    """The columns "small" and "large", beside "cost_small" and "cost_large"."""
    columns = {column.name: column for column in survey.columns if column.numbers is not None}
    for family in group_columns(survey.columns):
        if words.suggests(family.label, words.COST) and family.columns.keys() <= columns.keys():
            return Family("", "", {action: columns[action] for action in family.columns})
    return None


def _yes_or_no_columns(survey: Survey) -> Family | None:
    """One column for each action, named only after it. Facts about the job can look just the same."""
    flags = [column for column in survey.columns if column.is_binary and column.kind != "id"]
    if len(flags) < 2 or any(words.suggests(each.name, words.AFTERWARDS + words.FACT) for each in flags):
        return None
    family = Family("", "", {column.name: column for column in flags})
    alone = all(column.is_binary or column.kind in ("id", "time", "text") for column in survey.columns)
    # Beside other columns, only names like those of models will do; retention_1 and retention_7 will not.
    stem = family_of(flags).label
    like_models = not stem and all(re.search(r"[0-9/]", column.name) for column in flags)
    one_of = (np.nansum(family.numbers(), axis=1) == 1).all()
    return (
        family if (alone or like_models) and not one_of and not words.suggests(stem, words.FEATURE) else None
    )
