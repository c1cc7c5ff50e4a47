"""Families of columns: those whose names differ only in the name of an action or a variable."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from tightrope.drafting import words
from tightrope.drafting.columns import Column, Survey, best_named
from tightrope.errors import InputError, shown
from tightrope.jit.state import Floats
from tightrope.tables.sheet import header_key

_MOST_WORDS = 12
_MOST_CANDIDATES = 200
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_has_bracket = re.compile(r"[][()]").search
_ROLES = words.REWARD + words.COST


@dataclass(frozen=True)
class Family:
    before: str
    after: str
    columns: dict[str, Column]
    """By item, in the items' order."""

    @property
    def label(self) -> str:
        return "_".join(words.words_of(f"{self.before} {self.after}"))

    @property
    def is_full(self) -> bool:
        return all(column.is_full for column in self.columns.values())

    @property
    def is_binary(self) -> bool:
        return all(column.is_binary for column in self.columns.values())

    @property
    def are_measures(self) -> bool:
        """Do its items name ways to measure one thing, and not things to choose from?"""
        return len(self.columns) > 1 and all(item.casefold() in words.MEASURE for item in self.columns)

    def numbers(self) -> Floats:
        return np.column_stack([column.required() for column in self.columns.values()])

    def stated(self, noun: str) -> str | dict[str, str]:
        """As a per-item value: a pattern, unless that would miss a column."""
        names = {item: column.name for item, column in self.columns.items()}
        if all(header_key(self.before + item + self.after) == header_key(names[item]) for item in names):
            return f"{self.before}{{{noun}}}{self.after}"
        return names


def named(families: Sequence[Family], vocabulary: Sequence[str]) -> Family | None:
    return best_named(families, lambda family: family.label, vocabulary)


def splits(name: str) -> Iterator[tuple[str, str, str]]:
    """Each way to cut a name into a run of its words, and what stands before and after it."""
    spans = [word.span() for word in words.WORD.finditer(name)]
    if len(spans) > _MOST_WORDS:
        return
    for opening, closing in combinations_with_replacement(spans, 2):
        item = name[opening[0] : closing[1]]
        if (opening, closing) != (spans[0], spans[-1]) and not _has_bracket(_BRACKETED.sub("", item)):
            yield name[: opening[0]], item, name[closing[1] :]


def group_columns(columns: Sequence[Column]) -> list[Family]:
    """Every pattern that two or more columns of numbers share."""
    found: dict[tuple[str, str], Family] = {}
    for column in columns:
        numeric = column.numbers is not None or (column.fault and column.kind in ("number", "category"))
        if not numeric or "{action}" in column.name or "{variable}" in column.name:
            continue
        for before, item, after in splits(column.name):
            if item.casefold() not in words.SUMMARY and not set(words.words_of(item)) <= set(words.UNIT):
                family = found.setdefault((header_key(before), header_key(after)), Family(before, after, {}))
                family.columns[item] = column
    return [family for family in found.values() if len(family.columns) > 1]


def covering(families: Sequence[Family], items: Sequence[str]) -> list[Family]:
    """The families that have a column for each of the items, cut down to those."""
    keys, kept = [header_key(item) for item in items], []
    for family in (family for family in families if len(family.columns) >= len(items)):
        columns = {header_key(item): column for item, column in family.columns.items()}
        if all(key in columns for key in keys):
            chosen = {item: columns[key] for item, key in zip(items, keys, strict=True)}
            kept.append(Family(family.before, family.after, chosen))
    return kept


def kin_of(family: Family, columns: Sequence[Column]) -> list[Family]:
    """The other families that have the same items."""
    own = {column.name for column in family.columns.values()}
    return covering(group_columns([each for each in columns if each.name not in own]), list(family.columns))


def family_of(columns: Sequence[Column]) -> Family:
    """Columns that are known to belong together, each as an item: what sets its name apart."""
    if whole := [family for family in group_columns(columns) if len(family.columns) == len(columns)]:
        return max(whole, key=lambda family: len(family.before + family.after))
    items = [_BRACKETED.split(column.name)[0].strip() for column in columns]
    if not all(items) or len(set(items)) < len(items):
        items = [column.name for column in columns]
    return Family("", "", dict(zip(items, columns, strict=True)))


def stated_family(survey: Survey, names: Sequence[str], flag: str) -> Family:
    """From a flag that names each column, or one pattern."""
    before, *after = re.split(r"\{action\}|\{variable\}", names[0], maxsplit=1)
    if len(names) > 1 or not after:
        columns = [survey.column(name, flag) for name in names]
        if len({column.name for column in columns}) < len(columns):
            raise InputError(f"{flag} names a column twice")
        return family_of(columns)
    for family in group_columns(survey.columns):
        if (header_key(family.before), header_key(family.after)) == (
            header_key(before),
            header_key(after[0]),
        ):
            return family
    raise InputError(f"{survey.sheet.name} has no two columns of numbers that fit {flag} {shown(names[0])}")


def find_families(columns: Sequence[Column]) -> list[Family]:
    """The families of the items that explain the most columns; none, if the names show no items."""
    families = group_columns(columns)
    by_item = defaultdict(list)
    for family in families:
        for item in family.columns:
            by_item[header_key(item)].append(family)
    known = [family for family in families if words.suggests(family.label, _ROLES)]
    best: tuple[tuple[float, ...], list[Family]] = (), []
    for lead in sorted(known or families, key=lambda family: -len(family.columns))[:_MOST_CANDIDATES]:
        items = list(lead.columns)
        kin = covering(by_item[header_key(items[0])], items)
        # Names in another language say nothing, so there the shape alone must be convincing.
        if not kin or (not known and (len(kin) < 2 or all(item.isdigit() for item in items))):
            continue
        # tokens_in and tokens_out describe a job; they are not two actions.
        if (
            known
            and len(kin) < 2
            and not words.suggests(lead.label, words.REWARD + words.PRICE + words.LOSS)
            and any(item.casefold() in ("in", "input", "prompt", "start") for item in items)
        ):
            continue
        fit = (
            named(kin, words.REWARD + words.PRICE + words.LOSS) is not None,
            len(kin) * len(items),
            len(kin) if known else any(family.is_binary for family in kin),
            not known and bool(lead.before),
            -len(lead.label),
        )
        best = max(best, (fit, kin), key=lambda entry: entry[0])
    return best[1]
