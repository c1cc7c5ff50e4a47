"""The report's section on the keys of each constraint with `by`."""

import altair as alt
import numpy as np

from tightrope.backtesting.result import Result, keys_of
from tightrope.problem import Problem
from tightrope.report import drawing, keys, page
from tightrope.report.drawing import BLUE, points
from tightrope.report.page import Html

_BINS, _MOST_DRAWN = 20, 4


def keys_section(result: Result, problem: Problem) -> Html:
    parts: list[str] = []
    for at, (name, found) in enumerate(keys_of(result).items()):
        rule = problem.constraints[name]
        spreads = keys.spreads(found, rule, result.goal)
        varied = [each for each in spreads if len(np.unique(each.values[np.isfinite(each.values)])) > 1]
        headers, rows = keys.worst(result, found, rule)
        parts.append(
            page.panel(
                f"Keys of {page.short(name)}",
                page.tag("p", keys.overview(result, name, rule), class_="lead"),
                page.grid(map(_histogram, varied)) if at < _MOST_DRAWN else "",
                page.table(
                    ["Over the keys", *map(str.capitalize, keys.QUANTILES)],
                    [(each.title.capitalize(), *each.quantiles()) for each in spreads],
                ),
                page.table(
                    [header.capitalize() for header in headers],
                    [(page.short(account), *figures) for account, *figures in rows],
                ),
            )
        )
    if not parts:
        return Html()
    named = (
        f"Named are those nearest their limits, those refused most, and those with the worst {result.goal}."
    )
    return page.section("How did each key fare?", f"Each key has its own account. {named}", *parts)


def _histogram(spread: keys.Spread) -> Html:
    values = spread.values[np.isfinite(spread.values)]
    low, high = min(values.min(), 0.0), max(values.max(), float(spread.is_share))
    if not spread.is_share and np.ptp(values) > 1e-9 * (high - low):
        low, high = values.min(), values.max()
    counts, edges = np.histogram(values, _BINS, (low, high))
    bars = (
        points(x=edges[:-1], x2=edges[1:], y=counts, y2=0)
        .mark_rect(color=BLUE, stroke="white", strokeWidth=0.5)
        .encode(
            x=alt.X(
                "x:Q", axis=drawing.axis(shares=spread.is_share), scale=alt.Scale(zero=False, nice=False)
            ),
            x2="x2:Q",
            y=alt.Y("y:Q", axis=drawing.axis("Keys", whole=True)),
            y2="y2:Q",
        )
    )
    title = spread.title.capitalize()
    return page.panel(title, drawing.drawn([bars], f"{title}, as a histogram of the keys", half=True))
