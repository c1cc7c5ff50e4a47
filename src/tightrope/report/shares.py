"""The report's section on who got what: over time, in all, and by category."""

import math
from collections.abc import Mapping, Sequence

import altair as alt
import numpy as np
import polars as pl
from numpy.typing import NDArray

from tightrope.backtesting.result import Result, trace_of
from tightrope.problem import Problem
from tightrope.problem.derived import items_of
from tightrope.report import drawing, page
from tightrope.report.drawing import COLOURS, INK, PALE_GREY, points
from tightrope.report.page import Html, Key
from tightrope.report.wording import figure, percent
from tightrope.rows.categories import category_code

MOST_COLUMNS = 4
_STEPS, _MOST_BARS, _MOST_VALUES = 50, 15, 12


def shares_section(result: Result, problem: Problem, categories: Mapping[str, pl.Series]) -> Html:
    """`categories` has each round's value in some columns of the context."""
    trace = trace_of(result)
    names, jobs = items_of(problem), result.kind == "dispatch"
    ranked, (keys, group_of) = _ranked(result, problem), _groups(result, problem)
    edges = np.unique(np.linspace(0, len(trace.rounds), _STEPS + 1).round().astype(int))
    rounds = np.r_[0, trace.rounds][edges]
    means = np.add.reduceat(trace.amounts, edges[:-1]) / np.diff(rounds)[:, None]
    grouped = np.array([np.bincount(group_of, line, len(keys))[: len(keys)] for line in means], float)
    title = "Share of the jobs, over time" if jobs else "Mean allocation a round, over time"
    chart = drawing.drawn([_stacked(rounds, grouped, keys, jobs)], title)

    overall = trace.amounts.sum(axis=0) / result.rounds
    longest, listed = float(abs(overall).max()) or 1.0, ranked[:_MOST_BARS].tolist()
    rows = [(page.short(names[at]), float(overall[at])) for at in listed]
    rows += [("Declined", float(overall[-1]))] if result.declined else []
    bars = [(name, [abs(mean) / longest], percent(mean) if jobs else figure(mean)) for name, mean in rows]
    rest, unlisted = float(overall[ranked[_MOST_BARS:]].sum()), len(names) - len(listed)
    others = f"The other {unlisted:,} together: {percent(rest) if jobs else figure(rest)}." * bool(unlisted)
    panels = [_by_category(result, names, keys, group_of, *column) for column in categories.items()]
    return page.section(
        "Who got what",
        "",
        page.panel(title, chart, page.legend(keys)),
        page.panel(
            "Share of the jobs, in all" if jobs else "Mean allocation a round, in all",
            page.bars(bars, [Key("", drawing.GREY)]),
            page.remark(others),
        ),
        page.grid(panels) if len(panels) > 1 else page.joined(panels),
    )


def _ranked(result: Result, problem: Problem) -> NDArray[np.intp]:
    amounts = trace_of(result).amounts[:, : len(items_of(problem))]
    return np.argsort(-abs(amounts).sum(axis=0), kind="stable")


def item_colours(result: Result, problem: Problem) -> dict[int, str]:
    """By position, for the largest items. The policy's own blue is used last."""
    count = len(items_of(problem))
    coloured = range(count) if count <= len(COLOURS) else _ranked(result, problem).tolist()
    return dict(zip(coloured, (*COLOURS[1:], COLOURS[0]), strict=False))


def _groups(result: Result, problem: Problem) -> tuple[list[Key], NDArray[np.intp]]:
    """A colour for each of the largest items, the rest and the declines; and the group of each option."""
    names, colours = items_of(problem), item_colours(result, problem)
    own, keys = list(colours), [Key(page.short(names[at]), colour, "area") for at, colour in colours.items()]
    group_of = np.full(len(names), len(own))
    group_of[own] = np.arange(len(own))
    if len(own) < len(names):
        keys.append(Key(f"The other {len(names) - len(own):,}", PALE_GREY, "area"))
    if result.kind == "dispatch":
        group_of = np.append(group_of, len(keys))
    return keys + [Key("Declined", INK, "area")] * bool(result.declined), group_of


def _stacked(
    rounds: NDArray[np.int64], means: NDArray[np.float64], keys: list[Key], shares: bool
) -> alt.Chart:
    groups = list(range(len(keys)))
    steps = points(
        x=np.repeat(rounds, len(keys)), y=np.r_[means, means[-1:]].ravel(), group=np.tile(groups, len(rounds))
    )
    colours = alt.Scale(domain=groups, range=[key.colour for key in keys])
    chart: alt.Chart = steps.mark_area(interpolate="step-after").encode(
        x=drawing.rounds_axis(int(rounds[-1])),
        y=alt.Y("y:Q", axis=drawing.axis(shares=shares), stack="normalize" if shares else "zero"),
        color=alt.Color("group:O", scale=colours, legend=None),
        order="group:O",
    )
    return chart


def _by_category(
    result: Result,
    names: Sequence[str],
    keys: list[Key],
    group_of: NDArray[np.intp],
    column: str,
    values: pl.Series,
) -> Html:
    pairs = pl.DataFrame({"value": values, "action": result.decisions["action"]})
    groups = dict(zip([*names, None], group_of.tolist(), strict=True))
    # Spellings that the policy takes for one category are one bar, named by the first.
    found: dict[float, tuple[str, list[int]]] = {}
    for value, action, count in pairs.group_by("value", "action", maintain_order=True).len().iter_rows():
        code = category_code(value)
        code, label = (0.0, "(empty)") if math.isnan(code) else (code, page.short(str(value).strip()))
        found.setdefault(code, (label, [0] * len(keys)))[1][groups[action]] += count
    ranked = sorted(found.values(), key=lambda entry: -sum(entry[1]))
    if len(ranked) > _MOST_VALUES + 1:
        rest = [counts for _, counts in ranked[_MOST_VALUES:]]
        ranked[_MOST_VALUES:] = [(f"The other {len(rest):,}", np.sum(rest, axis=0).tolist())]
    rows = [
        (label, (np.array(counts) / sum(counts)).tolist(), f"{sum(counts):,} jobs")
        for label, counts in ranked
    ]
    return page.panel(f"Share of the jobs, by {page.short(column)}", page.bars(rows, keys), page.legend(keys))
