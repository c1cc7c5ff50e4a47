"""The draft for a log: the action that was taken, its probability, and its outcome alone."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tightrope.drafting import words
from tightrope.drafting.columns import Column, Survey, best_named
from tightrope.drafting.context import sort_context, write_context
from tightrope.drafting.families import Family, covering, group_columns, named
from tightrope.drafting.limits import Usage, write_limit
from tightrope.drafting.writing import Draft
from tightrope.errors import InputError
from tightrope.jit.state import Floats, Ints
from tightrope.problem.dispatch import MOST_ACTIONS
from tightrope.rows.categories import category_code


class Log(NamedTuple):
    action: Column
    actions: list[str]
    taken: Ints
    """Per row; -1 where the job was declined."""
    probability: Column | Family
    outcome: Column | Family | None
    families: list[Family]
    sparse: list[Family]
    """Those of the families that are filled only where their action was taken."""


def _named(columns: list[Column], vocabulary: tuple[str, ...]) -> Column | None:
    return best_named(columns, lambda column: column.name, vocabulary)


def _is_chance(column: Column) -> bool:
    return column.numbers is not None and not ((column.numbers < 0) | (column.numbers > 1)).any()


def find_log(survey: Survey) -> Log | None:
    plain = [column for column in survey.columns if column.kind in ("category", "id", "number")]
    choices = [
        column
        for column in plain
        if not words.suggests(column.name, words.PROBABILITY + words.PRICE)
        and 1 < column.values.n_unique() <= min(MOST_ACTIONS, survey.sheet.height / 2)
    ]
    if (action := _named(choices, words.ACTION)) is None:
        return None
    actions, taken = _actions(action.values.cast(pl.String).fill_null(""))
    if len(actions) < 2:
        return None
    families = covering(group_columns(survey.columns), actions)
    own = {column.name for family in families for column in family.columns.values()} | {action.name}
    single = [
        column for column in plain if column.name not in own and (column.numbers is not None or column.fault)
    ]
    chances = [family for family in families if all(map(_is_chance, family.columns.values()))]
    probability = named(chances, words.PROBABILITY) or _named(
        list(filter(_is_chance, single)), words.PROBABILITY
    )
    single = [column for column in single if column is not probability]
    # What is written after the action is likelier to be its outcome than, say, a credit score before it.
    after = {column.name for column in _after(survey, action)}
    later = [column for column in single if column.name in after]
    outcome = (
        _named(later, words.REWARD)
        or _named(single, words.REWARD)
        or _named(single, words.LOSS + words.PRICE)
    )
    sparse, dense = list[Family](), list[Family]()
    for family in families:
        (sparse if _only_where_taken(family, taken) else dense).append(family)
    if probability is None or named(dense, words.REWARD):
        return None
    spread = named(sparse, words.REWARD) or (None if outcome else named(sparse, words.LOSS + words.PRICE))
    return Log(action, actions, taken, probability, spread or outcome, families, sparse)


def _only_where_taken(family: Family, taken: Ints) -> bool:
    """Does a row have only the logged action's cell?"""
    return all(
        column.numbers is not None and np.isnan(column.numbers[taken != action]).all()
        for action, column in enumerate(family.columns.values())
    )


class _Logged(NamedTuple):
    """What a log says of the action taken, in one column or in one for each action."""

    label: str
    stated: str | dict[str, str]
    columns: set[str]
    values: Floats


def _logged(source: Column | Family, taken: Ints) -> _Logged:
    if isinstance(source, Column):
        return _Logged("_".join(words.words_of(source.name)), source.name, {source.name}, source.required())
    names = {column.name for column in source.columns.values()}
    return _Logged(
        source.label, source.stated("action"), names, source.numbers()[np.arange(len(taken)), taken]
    )


def _after(survey: Survey, column: Column) -> list[Column]:
    return survey.columns[list(survey.sheet.columns).index(column.name) + 1 :]


def _actions(written: pl.Series) -> tuple[list[str], Ints]:
    """Spellings that differ only in letter case or outer spaces are one action."""
    spellings = written.unique(maintain_order=True).to_list()
    names = {category_code(name): name.strip() for name in reversed(spellings) if name.strip()}
    actions = sorted(names.values(), key=lambda name: (len(name) if name.isdigit() else 0, name))
    places = {category_code(name): place for place, name in enumerate(actions)}
    found = [places.get(category_code(name), -1) for name in spellings]
    return actions, written.replace_strict(spellings, found, return_dtype=pl.Int64).to_numpy()


def draft_log(draft: Draft, survey: Survey, log: Log) -> None:
    if log.outcome is None:
        raise InputError(
            f"{survey.sheet.name} looks like a log of {log.action.name!r}, but no column is named like an outcome; "
            "call that column reward, or cost"
        )
    outcome, probability = _logged(log.outcome, log.taken), _logged(log.probability, log.taken)
    goal = "reward" if words.suggests(outcome.label, words.REWARD) else "cost"
    outcomes, chances = outcome.values, probability.values
    draft.key("kind", "dispatch", "one action for each row")
    draft.key("actions", log.actions)
    draft.key(
        goal,
        outcome.stated,
        f"{'maximised' if goal == 'reward' else 'minimised'}; known only for the logged action",
    )
    used = {log.action.name} | outcome.columns | probability.columns
    draft.data["logged"] = (
        {"action": log.action.name, "probability": probability.stated},
        "the table is a log",
    )

    usage = None
    sparse = [family for family in log.sparse if family is not log.outcome]
    bills = [column for column in survey.columns if column.is_full and column.name not in used]
    if spent := named([family for family in log.families if family.is_full], words.COST):
        used |= {column.name for column in spent.columns.values()}
        usage = Usage(spent.label, spent.stated("action"), spent.numbers().mean(axis=0), True)
    elif billed := named(sparse, words.COST) or _named(bills, ("cost", "bill")):
        bill = _logged(billed, log.taken)
        used |= bill.columns
        if not np.isnan(bill.values[log.taken >= 0]).any():
            usage = Usage(bill.label, bill.stated, _means(log, bill.values, chances), False)

    context = sort_context(
        survey, used, [name for name in log.actions if not name.isdigit()], outcomes[:, None]
    )
    # Logs are mostly written in order: the job, the action, and then what came of it.
    later = {column.name for column in _after(survey, log.action)}
    if any(not reason and column.name not in later for column, reason in context):
        doubt = "it comes after the action, and may be an outcome"
        context = [(column, reason or (doubt if column.name in later else "")) for column, reason in context]
    write_context(draft, context)
    means = _means(log, outcomes, chances)
    best = int(means.argmax() if goal == "reward" else means.argmin())
    write_limit(draft, log.actions, best, usage, may_be_hard=goal == "reward")


def _means(log: Log, values: Floats, chances: Floats) -> Floats:
    """Each action's mean, weighted by inverse probabilities."""
    rows = (log.taken >= 0) & (chances > 0) & ~np.isnan(values)
    taken, weights, count = log.taken[rows], 1 / chances[rows], len(log.actions)
    means: Floats = np.bincount(taken, weights * values[rows], count) / np.maximum(
        np.bincount(taken, weights, count), 1
    )
    return means
