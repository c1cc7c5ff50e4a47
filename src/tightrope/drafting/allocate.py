"""The draft for a table of prices, and a demand if it has one."""

import numpy as np

from tightrope.drafting import words
from tightrope.drafting.columns import Column, Survey, best_named
from tightrope.drafting.families import Family
from tightrope.drafting.writing import Draft, between, quoted, rounded
from tightrope.errors import InputError
from tightrope.jit.state import Floats
from tightrope.problem import checks

_SPARE = 1.5
"""All the variables together can serve this many times the peak demand."""
_SPARE_IF_STEADY = 3.0
"""A demand that never varies has no peak to leave room for shifting it."""


def find_demand(survey: Survey, families: list[Family]) -> Column | None:
    own = {column.name for family in families for column in family.columns.values()}
    amounts = [
        column
        for column in survey.columns
        if column.name not in own and not words.suggests(column.name, words.IDENTIFIER)
    ]
    # "order_value" or "load_time" describes a job, so a weaker word must be the whole name.
    amounts = [
        column
        for column in amounts
        if (column.numbers is not None or column.kind == "number")
        and (
            words.suggests(column.name, ("demand",))
            or len(words.words_of(column.name.partition("(")[0])) == 1
        )
    ]
    return best_named(amounts, lambda column: column.name, words.DEMAND)


def stated_demand(survey: Survey, stated: str) -> Column | float:
    try:
        amount = float(stated)
    except ValueError:
        return survey.column(stated, "--demand")
    return checks.positive("--demand", amount)


def draft_allocate(
    draft: Draft, survey: Survey, families: list[Family], demand: Column | float | None
) -> None:
    """The first family has the prices."""
    price, variables = families[0], list(families[0].columns)
    used = [demand, *price.columns.values()] if isinstance(demand, Column) else list(price.columns.values())
    for column in used:
        if (empty := np.isnan(column.required())).any():
            advice = (
                ". If the clocks skipped that hour, set data.timezone"
                if survey.time and not survey.hints.read.timezone
                else ""
            )
            raise survey.sheet.error(
                int(empty.argmax()), column.name, f"the cell is empty, but it needs a number{advice}"
            )
    if isinstance(demand, Column):
        needs, spare = demand.required(), _SPARE
        if needs.max() <= 0:
            raise InputError(
                f"{survey.sheet.name}: column {demand.name!r} is never above 0, so there is no demand"
            )
    else:
        needs, spare = np.full(survey.sheet.height, demand or 1.0), _SPARE_IF_STEADY
    most = rounded(spare * needs.max() / len(variables), 2)
    # With one variable, or no demand of the table's own, the choice is mainly of when to buy.
    shifts = len(variables) == 1 or not isinstance(demand, Column)
    draft.may_shuffle = False
    draft.key("kind", "allocate", "an amount of each variable in each row")
    draft.key("horizon", survey.sheet.height, "the table's rows: accounts are settled by then")
    if shifts:
        draft.key(
            "known", "before", 'CHECK: prices are taken to be published ahead; if they are not, "after"'
        )
    else:
        draft.key(
            "known", "after", 'a row is seen only after deciding; "before" if its prices are published ahead'
        )
    draft.table("variables")
    draft.comment(
        f"A guess at the capacities: together, {spare:g} times the peak demand of {rounded(needs.max()):g}."
    )
    for name in variables:
        draft.key(name, {"max": most})
    draft.table("cost")
    draft.key("linear", price.stated("variable"), "per unit; minimised")
    draft.table("constraints", "demand")
    draft.key("usage", 1)
    if demand is None:
        draft.key(
            "at_least", 1, "CHECK: the table shows no demand, so put in your own, as a number or a column"
        )
    else:
        stated = demand.name if isinstance(demand, Column) else demand
        draft.key("at_least", stated, "met over the run; a round may fall behind or work ahead")
    draft.key(
        "overdraft",
        rounded(12 * needs.mean()),
        "the most that may wait: here, 12 rounds of demand",
        active=shifts,
    )
    draft.key("carry", 0, "no work is done before it arrives", active=shifts)
    draft.key("hard", True, 'enforce the overdraft; it needs known = "before"', active=shifts)

    for family in families[1:]:
        # The same price in another currency is nothing to limit.
        if (
            not family.is_full
            or not words.suggests(family.label, words.COST)
            or words.suggests(family.label, words.CURRENCY + words.MARKET)
        ):
            continue
        rates = family.numbers()
        least, cheapest = (_mean_usage(order, rates, needs, most) for order in (rates, price.numbers()))
        if (limit := between(least, cheapest, 1 / 2)) is not None:
            used += family.columns.values()
            draft.table("constraints", family.label)
            draft.comment(
                f"Meeting each round's demand uses {rounded(least):g} at the least, "
                f"and {rounded(cheapest):g} at the lowest prices."
            )
            draft.key("usage", family.stated("variable"))
            draft.key("at_most", limit, "per round, on average: about halfway between them")
    names = {column.name for column in used}
    if unused := [
        column.name for column in survey.columns if column.name not in names and column is not survey.time
    ]:
        draft.comment(f"Columns not used: {', '.join(map(quoted, unused))}.")


def _mean_usage(order: Floats, rates: Floats, needs: Floats, most: float) -> float:
    """When each round's demand goes to the variables that are lowest in `order` first."""
    amounts = np.clip(needs[:, None] - most * np.arange(order.shape[1]), 0, most)
    return float((amounts * np.take_along_axis(rates, order.argsort(axis=1), axis=1)).sum(axis=1).mean())
