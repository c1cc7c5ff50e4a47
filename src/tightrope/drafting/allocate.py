"""The draft for a table of prices and a demand."""

import numpy as np

from tightrope.drafting import words
from tightrope.drafting.columns import Column, Survey, best_named
from tightrope.drafting.dispatch import find_reward
from tightrope.drafting.families import Family, named
from tightrope.drafting.writing import Draft, between, quoted, rounded
from tightrope.errors import InputError
from tightrope.jit.state import Floats

_SPARE = 1.5
"""All the variables together can serve this many times the peak demand."""


def find_demand(survey: Survey, families: list[Family]) -> Column | None:
    """The demand column, if the table has prices for meeting it and no reward."""
    if find_reward(families) or not named(families, words.PRICE):
        return None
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


def draft_allocate(
    draft: Draft, survey: Survey, variables: list[str], families: list[Family], demand: Column
) -> None:
    price = named(families, words.PRICE) or families[0]
    for column in (demand, *price.columns.values()):
        if (empty := np.isnan(column.required())).any():
            raise survey.sheet.error(
                int(empty.argmax()), column.name, "the cell is empty, but it needs a number"
            )
    needs = demand.required()
    if needs.max() <= 0:
        raise InputError(
            f"{survey.sheet.name}: column {demand.name!r} is never above 0, so there is no demand"
        )
    most = rounded(_SPARE * needs.max() / len(variables), 2)
    draft.may_shuffle = False
    draft.key("kind", "allocate", "an amount of each variable in each row")
    draft.key("horizon", survey.sheet.height, "the table's rows: accounts are settled by then")
    draft.key(
        "known", "after", 'a row is seen only after deciding; "before" if its prices are published ahead'
    )
    draft.table("variables")
    draft.comment(
        f"A guess at the capacities: together, {_SPARE} times the peak demand of {rounded(needs.max()):g}."
    )
    for name in variables:
        draft.key(name, {"max": most})
    draft.table("cost")
    draft.key("linear", price.stated("variable"), "per unit; minimised")
    draft.table("constraints", "demand")
    draft.key("usage", 1)
    draft.key("at_least", demand.name, "met over the run; a round may fall behind or work ahead")
    draft.key(
        "overdraft",
        rounded(12 * needs.mean()),
        "the most that may wait: here, 12 rounds of demand",
        active=False,
    )
    draft.key("carry", 0, "no work is done before it arrives", active=False)
    draft.key("hard", True, 'enforce the overdraft; it needs known = "before"', active=False)

    used = [demand, *price.columns.values()]
    for family in families:
        if family is price or not family.is_full or not words.suggests(family.label, words.COST):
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
