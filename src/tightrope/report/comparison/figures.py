"""A comparison's charts, each of which can go in the page or stand alone as a file."""

import math
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import polars as pl

from tightrope.report import drawing, page
from tightrope.report.comparison.standings import Line, in_shares, standings
from tightrope.report.drawing import BLUE, COLOURS, DASHES, GREY, RED
from tightrope.report.page import Key
from tightrope.sweeps.comparison import Comparison

MOST_LINES, _MOST_DOTS = len(COLOURS) * len(DASHES), 60
_WIDEST_LINEAR = 20
"""A scale turns logarithmic when one policy is this many times as far from 0 as the usual one."""
_MOST_BANDS, _LONGEST_LABEL = 4, 26


class Figure(NamedTuple):
    name: str
    title: str
    layers: list[alt.Chart]
    keys: list[Key]
    height: int | None = None


def side_by_side(comparison: Comparison) -> list[Figure]:
    """Each policy's mean and interval, at the longest horizon."""
    lines = [line for line in standings(comparison)[0].lines if line["finished"]][:_MOST_DOTS]
    if not lines:
        return []
    goal, first = comparison.goal.capitalize(), comparison.table["policy"][0]
    if len(lines) > 1 and all(line["difference"] is not None for line in lines):
        figures = [_dots(lines, "difference", f"{goal} a round, less that of {page.short(first)}", BLUE)]
    else:
        figures = [_dots(lines, "mean_objective", f"{goal} a round", BLUE)]
    if not comparison.accounts.is_empty():
        figures.append(_dots(lines, "shortfall" + "_share" * in_shares(comparison), "Final shortfall", RED))
    return figures


def over_time(comparison: Comparison) -> list[Figure]:
    curves = comparison.curves.filter(horizon=standings(comparison)[0].horizon)
    if curves.is_empty():
        return []
    if curves["dynamic_regret"].count():
        lead = "dynamic_regret", "Regret against each round's own optimum"
    elif curves["regret"].count():
        lead = "regret", "Regret against the optimum"
    else:
        curves = curves.with_columns(mean=pl.col("objective") / pl.col("round"))
        lead = "mean", f"Mean {comparison.goal} a round, so far"
    drawn = {f"{'objective' if lead[0] == 'mean' else 'regret'}-over-time": lead}
    if not comparison.accounts.is_empty():
        drawn["shortfall-over-time"] = "shortfall" + "_share" * in_shares(comparison), "Shortfall"
    return [
        _lines(comparison, name, title, _mean_curves(curves, column), column)
        for name, (column, title) in drawn.items()
    ]


def over_horizons(comparison: Comparison) -> list[Figure]:
    table = comparison.table
    if table["horizon"].n_unique() == 1:
        return []
    best = "the optimum" if comparison.runs["optimum"].count() else "hindsight"
    lead = ("regret", f"Regret against {best}") if table["regret"].count() else None
    plain = "mean_objective", f"{comparison.goal.capitalize()} a round"
    drawn = {"regret-by-horizon": lead} if lead else {"objective-by-horizon": plain}
    if not comparison.accounts.is_empty():
        drawn["shortfall-by-horizon"] = "worst_shortfall", "Worst shortfall, in its own units"
    figures = []
    for name, (column, title) in drawn.items():
        points = table.select("policy", x="horizon", y=column, low=f"{column}_low", high=f"{column}_high")
        if points["y"].count():
            figures.append(_lines(comparison, name, title, points.drop_nulls("y"), column, by_horizon=True))
    return figures


def _chart(points: pl.DataFrame) -> alt.Chart:
    # As text, the data costs Altair's validation nothing.
    return alt.Chart(alt.InlineData(points.write_json(), alt.JsonDataFormat(type="json")))


def _dots(lines: list[Line], column: str, title: str, colour: str) -> Figure:
    names = [page.short(line["policy"], _LONGEST_LABEL) for line in lines]
    ends = {
        key: [line[column + end] for line in lines]
        for key, end in [("x", ""), ("low", "_low"), ("high", "_high")]
    }
    points = pl.DataFrame(ends, schema=dict.fromkeys(ends, pl.Float64)).with_columns(policy=pl.Series(names))
    scale = _scale(points["x"], points, column)
    axis = alt.Axis(title=None, labelLimit=0, grid=True)
    y, chart = alt.Y("policy:N", scale=alt.Scale(domain=names), axis=axis), _chart(points)
    layers = [
        chart.mark_rule(color=colour, strokeWidth=2).encode(x=alt.X("low:Q", **scale), x2="high:Q", y=y),
        chart.mark_circle(color=colour, size=60, opacity=1).encode(x=alt.X("x:Q", **scale), y=y),
    ]
    if column != "mean_objective":
        layers.insert(0, drawing.points(x=0).mark_rule(color=GREY).encode(x=alt.X("x:Q", **scale)))
    name = "shortfall" if "shortfall" in column else "objective"
    return Figure(name, title + _remark(scale), layers, [], 30 + 24 * len(lines))


def _mean_curves(curves: pl.DataFrame, column: str) -> pl.DataFrame:
    """The mean over the seeds, and their range. On a log, each seed has checkpoints of its own."""
    parts = []
    for own in curves.drop_nulls(column).partition_by("policy", maintain_order=True):
        runs = own.partition_by("seed")
        rounds = runs[0]["round"]
        seeds = np.array([np.interp(rounds, run["round"], run[column]) for run in runs])
        ends = {"y": seeds.mean(axis=0), "low": seeds.min(axis=0), "high": seeds.max(axis=0)}
        parts.append(pl.DataFrame({"policy": own["policy"][0], "x": rounds, **ends}))
    return pl.concat(parts)


def _lines(
    comparison: Comparison, name: str, title: str, points: pl.DataFrame, column: str, by_horizon: bool = False
) -> Figure:
    names = comparison.table["policy"].unique(maintain_order=True).to_list()[:MOST_LINES]
    shapes = [shape for shape in DASHES for _ in COLOURS]
    looks = dict(zip(names, zip(COLOURS * len(DASHES), shapes, strict=True), strict=False))
    names = [each for each in names if each in points["policy"]]
    points, banded = points.filter(pl.col("policy").is_in(names)), 0 < len(names) <= _MOST_BANDS
    if not banded:
        points = points.with_columns(low="y", high="y")
    last = int(points["x"].to_numpy().max(initial=1))
    # A mean of the first few rounds is too noisy to set the scale.
    settled = points.filter(pl.col("x") >= 0.05 * last) if column == "mean" else points
    scale = _scale(points.group_by("policy").agg(pl.col("y").abs().max())["y"], settled, column, by_horizon)
    x = drawing.rounds_axis(last)
    if by_horizon:
        axis = alt.Axis(
            title="Horizon", values=points["x"].unique().sort().to_list(), format=",", labelOverlap=True
        )
        x = alt.X("x:Q", axis=axis, scale=alt.Scale(type="log", nice=False, padding=12))
    colours, dashes = [looks[each][0] for each in names], [DASHES[looks[each][1]] for each in names]
    colour, chart = alt.Scale(domain=names, range=colours), _chart(points).encode(x=x)
    line = chart.mark_line(clip=True, strokeWidth=2, strokeJoin="round").encode(
        y=alt.Y("y:Q", **scale),
        stroke=alt.Stroke("policy:N", scale=colour),
        strokeDash=alt.StrokeDash("policy:N", scale=alt.Scale(domain=names, range=dashes)),
    )
    band = chart.mark_area(clip=True, opacity=0.15).encode(
        y=alt.Y("low:Q", **scale), y2="high:Q", fill=alt.Fill("policy:N", scale=colour)
    )
    keys = [Key(page.short(each), *looks[each]) for each in names]
    return Figure(name, title + _remark(scale), [band, line] if banded else [line], keys)


def _scale(usual: pl.Series, points: pl.DataFrame, column: str, growing: bool = False) -> dict[str, Any]:
    """A scale and axis for all the numbers of `points`. `usual` has one size for each policy."""
    every = points.select(pl.col(pl.Float64)).to_numpy()
    anchor = [] if column.startswith("mean") else [0.0]
    numbers = np.append(every[~np.isnan(every)], anchor)
    low, high, sizes = float(numbers.min()), float(numbers.max()), np.abs(usual.to_numpy())
    axis = drawing.axis(shares=column.endswith("share"))
    if column.endswith("share"):
        axis.format = ".2~%" if high >= 1e-3 else ".1~p"
    if growing and anchor and (least := points["y"].to_numpy().min()) > 0:
        return {"scale": alt.Scale(type="log", domain=[least / 1.5, high * 1.5], nice=False), "axis": axis}
    if not anchor or not sizes.any() or sizes.max() <= _WIDEST_LINEAR * np.median(sizes[sizes > 0]):
        domain = [low, high if high > low else low + 1]
        return {"scale": alt.Scale(domain=domain, nice=True), "axis": axis}
    first = math.floor(math.log10(np.quantile(sizes[sizes > 0], 0.25)))
    stride = max(1, math.ceil((math.log10(sizes.max()) - first) / 3))
    powers = 10.0 ** np.arange(first + stride // 2, math.log10(max(high, -low)), stride)
    axis.values = [tick for tick in [*(-powers[::-1]).tolist(), 0, *powers.tolist()] if low <= tick <= high]
    axis.labelOverlap, axis.format = "greedy", ",~p" if column.endswith("share") else ",~r"
    return {"scale": alt.Scale(type="symlog", constant=10.0**first / 3, domain=[low, high]), "axis": axis}


def _remark(scale: dict[str, Any]) -> str:
    kind = scale["scale"].to_dict().get("type")
    return {"log": " (log scale)", "symlog": " (log scale, away from 0)"}.get(kind, "")
