"""The draft for a log: the action that was taken, its probability, and its outcome alone."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tightrope.backtesting.logs.reading import average_one
from tightrope.drafting import words
from tightrope.drafting.columns import Column, Survey, best_named
from tightrope.drafting.context import sort_context, write_context
from tightrope.drafting.families import Family, covering, group_columns, named, stated_family
from tightrope.drafting.limits import Usage, write_limit
from tightrope.drafting.writing import Draft
from tightrope.errors import InputError, shown
from tightrope.jit.state import Floats, Ints
from tightrope.problem.dispatch import MOST_ACTIONS
from tightrope.problem.values import spread
from tightrope.rows.categories import category_code

_MOST_TRIED, _LEVELS_TRIED = 50, 5
_BEYOND_CHANCE = 5.0
"""Standard errors."""


class Logged(NamedTuple):
    """What a log says of the action taken, in one column or in one for each action."""

    label: str
    stated: object
    columns: set[str]
    values: Floats


class Log(NamedTuple):
    action: Column
    actions: list[str]
    taken: Ints
    """Per row; -1 where the job was declined."""
    probability: Logged | None
    outcome: Column | Family | None
    goal: str
    families: list[Family]
    sparse: list[Family]
    """Those of the families that are filled only where their action was taken."""

    def weights(self) -> Floats:
        """Inverse probabilities; 0 where there is none."""
        assert self.probability is not None
        chances = self.probability.values
        return np.divide(1, chances, out=np.zeros(len(chances)), where=(self.taken >= 0) & (chances > 0))

    def is_borne_out(self) -> bool:
        """Was each action taken about as often as the probabilities say?"""
        if self.probability is None:
            return False
        weights = self.weights()
        return all(average_one(weights * (self.taken == action)) for action in range(len(self.actions)))


def _named(columns: list[Column], vocabulary: tuple[str, ...]) -> Column | None:
    return best_named(columns, lambda column: column.name, vocabulary)


def _is_chance(column: Column) -> bool:
    return column.numbers is not None and not ((column.numbers < 0) | (column.numbers > 1)).any()


def find_log(survey: Survey, may_guess: bool) -> Log | None:
    """With `may_guess`, the action may have any name, if it is the only column that fits the probabilities."""
    hints, grouped = survey.hints, group_columns(survey.columns)
    if hints.action:
        action = survey.column(hints.action, "--action")
        if action.values.dtype.is_nested() or action.values.n_unique() > MOST_ACTIONS:
            raise InputError(
                f"--action: column {action.name!r} must name one of at most {MOST_ACTIONS:,} actions"
            )
        if (log := _log_of(survey, action, grouped)) is None:
            raise InputError(
                f"--action: column {action.name!r} has only one action, so nothing can be compared"
            )
        return log
    choices = [
        column
        for column in _plain(survey)
        if not words.suggests(column.name, words.PROBABILITY + words.PRICE)
        and 1 < column.values.n_unique() <= min(MOST_ACTIONS, survey.sheet.height / 2)
    ]
    likely = _named(choices, words.ACTION)
    log = _log_of(survey, likely, grouped) if likely else None
    has_chances = any(
        _is_chance(each) and words.suggests(each.name, words.PROBABILITY) for each in survey.columns
    )
    # A split that is stated fits any column of fair coins, so it is no evidence.
    if not may_guess or not has_chances or hints.probability or (log and log.is_borne_out()):
        return log
    others = [column for column in choices if not words.suggests(column.name, words.REWARD + words.LOSS)]
    tried = (_log_of(survey, column, grouped) for column in others[:_MOST_TRIED])
    fitting = [each for each in tried if each and each.is_borne_out()]
    if len(fitting) > 1 and log is None:
        names = " or ".join(shown(each.action.name) for each in fitting[:3])
        raise InputError(
            f"{survey.sheet.name} looks like a log, whose action may be {names}; name it with --action"
        )
    return fitting[0] if len(fitting) == 1 else log


def _plain(survey: Survey) -> list[Column]:
    return [column for column in survey.columns if column.kind in ("category", "id", "number")]


def _log_of(survey: Survey, action: Column, grouped: list[Family]) -> Log | None:
    hints = survey.hints
    actions, taken = _actions(action.values.cast(pl.String).fill_null(""))
    if len(actions) < 2:
        return None
    families = covering(grouped, actions)
    own = {column.name for family in families for column in family.columns.values()} | {action.name}
    single = [
        column
        for column in _plain(survey)
        if column.name not in own and (column.numbers is not None or column.fault)
    ]
    if hints.probability:
        probability: Logged | None = _stated_probability(survey, hints.probability, actions, taken)
    else:
        chances = [family for family in families if all(map(_is_chance, family.columns.values()))]
        found = named(chances, words.PROBABILITY) or _named(
            list(filter(_is_chance, single)), words.PROBABILITY
        )
        probability = _logged(found, taken) if found else None
    single = [column for column in single if not probability or column.name not in probability.columns]
    sparse, dense = list[Family](), list[Family]()
    for family in families:
        (sparse if _only_where_taken(family, taken) else dense).append(family)
    if hints.outcomes:
        stated = _stated(survey, hints.outcomes, f"--{hints.goal}", actions)
        return Log(action, actions, taken, probability, stated, hints.goal, families, sparse)
    if named(dense, words.REWARD) and not hints.action:
        return None
    # What is written after the action is likelier to be its outcome than, say, a credit score before it.
    after = {column.name for column in _after(survey, action)}
    later = [column for column in single if column.name in after]
    reward = named(sparse, words.REWARD) or _named(later, words.REWARD) or _named(single, words.REWARD)
    cost = _named(single, words.LOSS + words.PRICE) or named(sparse, words.LOSS + words.PRICE)
    return Log(
        action, actions, taken, probability, reward or cost, "reward" if reward else "cost", families, sparse
    )


def _stated(survey: Survey, names: Sequence[str], flag: str, actions: list[str]) -> Column | Family:
    if len(names) == 1 and "{action}" not in names[0]:
        return survey.column(names[0], flag)
    if not (families := covering([stated_family(survey, names, flag)], actions)):
        raise InputError(f"on a log, {flag} must be one column, or a pattern with a column for each action")
    return families[0]


def _stated_probability(survey: Survey, stated: str, actions: list[str], taken: Ints) -> Logged:
    """A column, a pattern, one number, or shares such as old=0.9,new=0.1."""
    parts = [part.rpartition("=") for part in stated.split(",")]
    try:
        shares = {name.strip(): float(share) for name, _, share in parts}
    except ValueError:
        return _logged(_stated(survey, [stated], "--probability", actions), taken)
    value = shares[""] if len(parts) == 1 and "" in shares else shares
    chances = np.array(spread("--probability", value, actions, "action"), float)
    if not ((chances > 0) & (chances <= 1)).all():
        raise InputError(f"--probability must be above 0 and at most 1, not {shown(stated)}")
    return Logged("", value, set(), chances[taken])


def _only_where_taken(family: Family, taken: Ints) -> bool:
    """Does a row have only the logged action's cell?"""
    return all(
        column.numbers is not None and np.isnan(column.numbers[taken != action]).all()
        for action, column in enumerate(family.columns.values())
    )


def _logged(source: Column | Family, taken: Ints) -> Logged:
    if isinstance(source, Column):
        return Logged("_".join(words.words_of(source.name)), source.name, {source.name}, source.required())
    names = {column.name for column in source.columns.values()}
    return Logged(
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


def _check_is_usable(survey: Survey, log: Log) -> None:
    opening = f"{survey.sheet.name} looks like a log of {log.action.name!r}"
    if log.outcome is None:
        raise InputError(
            f"{opening}, but no column is named like an outcome; call that column reward, or cost, "
            "or name it with --reward or --cost"
        )
    counts = np.bincount(log.taken[log.taken >= 0]) / len(log.taken)
    shares = ", ".join(
        f"{shown(name)} {share:.0%}" for name, share in zip(log.actions[:6], counts, strict=False)
    )
    if log.probability is None:
        raise InputError(
            f"{opening} ({shares}), but no column has each action's probability. If they were chosen at random, "
            f"state the split: --probability {1 / len(log.actions):.4g} if it was even, or else as in "
            "--probability old=0.9,new=0.1. If they were not, no backtest on it is fair; for a gateway's "
            "spend log, use tightrope audit"
        )
    if not log.probability.columns and not log.is_borne_out():
        raise InputError(
            f"{opening}, whose shares ({shares}) do not fit --probability {survey.hints.probability}"
        )


def draft_log(draft: Draft, survey: Survey, log: Log) -> None:
    _check_is_usable(survey, log)
    assert log.outcome is not None
    assert log.probability is not None
    outcome, probability, goal = _logged(log.outcome, log.taken), log.probability, log.goal
    outcomes, guessed = (
        outcome.values,
        not (survey.hints.action or words.suggests(log.action.name, words.ACTION)),
    )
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
        "CHECK: the action is the one column that fits the probabilities"
        if guessed
        else "the table is a log",
    )

    usage = None
    sparse = [
        family
        for family in log.sparse
        if not outcome.columns & {each.name for each in family.columns.values()}
    ]
    bills = [column for column in survey.columns if column.is_full and column.name not in used]
    if spent := named([family for family in log.families if family.is_full], words.COST):
        used |= {column.name for column in spent.columns.values()}
        usage = Usage(spent.label, spent.stated("action"), spent.numbers().mean(axis=0), True)
    elif billed := named(sparse, words.COST) or _named(bills, ("cost", "bill")):
        bill = _logged(billed, log.taken)
        used |= bill.columns
        if not np.isnan(bill.values[log.taken >= 0]).any():
            usage = Usage(bill.label, bill.stated, _means(log, bill.values), False)

    context = sort_context(
        survey, used, [name for name in log.actions if not name.isdigit()], outcomes[:, None]
    )
    if not survey.hints.context:
        context = _without_outcomes(survey, log, outcome, context)
    write_context(draft, context)
    means = _means(log, outcomes)
    best = int(means.argmax() if goal == "reward" else means.argmin())
    write_limit(draft, log.actions, best, usage, may_be_hard=goal == "reward")


def _without_outcomes(
    survey: Survey, log: Log, outcome: Logged, context: list[tuple[Column, str]]
) -> list[tuple[Column, str]]:
    # Logs are mostly written in order: the job, the action, and then what came of it.
    later = {column.name for column in _after(survey, log.action)}
    in_order = any(not reason and column.name not in later for column, reason in context)
    weights = log.weights() * log.is_borne_out()

    outcomes = {re.sub(r"\d+", "0", name) for name in outcome.columns}

    def doubt(column: Column) -> str:
        if re.sub(r"\d+", "0", column.name) in outcomes:
            return "it is named like the outcome, but for a number"
        if in_order and column.name in later:
            return "it comes after the action, and may be an outcome"
        if any(_follows_action(log.taken, weights, numbers) for numbers in _as_numbers(column)):
            return "it changes with the action, so it is an outcome"
        return ""

    return [(column, reason or doubt(column)) for column, reason in context]


def _as_numbers(column: Column) -> list[Floats]:
    """For a category: is it its commonest level? And so on for the next few."""
    if column.numbers is not None:
        return [column.numbers]
    if column.kind != "category":
        return []
    levels = column.values.cast(pl.String).fill_null("").rank("dense").to_numpy()
    return [(levels == level) * 1.0 for level in np.argsort(-np.bincount(levels))[:_LEVELS_TRIED]]


def _follows_action(taken: Ints, weights: Floats, numbers: Floats) -> bool:
    """What was known before a random choice has the same weighted mean under every action."""
    rows = (weights > 0) & ~np.isnan(numbers)
    if not rows.any() or not np.ptp(numbers[rows]):
        return False
    gaps = weights[rows] * (numbers[rows] - np.average(numbers[rows], weights=weights[rows]))
    return bool(
        (np.bincount(taken[rows], gaps) ** 2 > _BEYOND_CHANCE**2 * np.bincount(taken[rows], gaps**2)).any()
    )


def _means(log: Log, values: Floats) -> Floats:
    """Each action's mean, weighted by inverse probabilities."""
    weights = log.weights()
    rows = (weights > 0) & ~np.isnan(values)
    taken, weights, count = log.taken[rows], weights[rows], len(log.actions)
    means: Floats = np.bincount(taken, weights * values[rows], count) / np.maximum(
        np.bincount(taken, weights, count), 1
    )
    return means
