"""The report's section on what a larger or smaller limit would bring."""

from dataclasses import replace
from typing import NamedTuple

import altair as alt
import numpy as np

from tightrope.backtesting.reruns import Reruns
from tightrope.backtesting.result import Result, shortfalls_of
from tightrope.problem import AtMost, Constraint, Problem
from tightrope.report import drawing, page, verdict
from tightrope.report.drawing import BLUE, COLOURS, PALE_BLUE, RED, points
from tightrope.report.limit_wording import period_in_words
from tightrope.report.objective import ends_short
from tightrope.report.page import Html, Key
from tightrope.report.wording import figure, percent

_TODAY = COLOURS[1]


class Point(NamedTuple):
    """The runs with one size of a limit."""

    size: float
    mean: float
    low: float
    high: float
    """How far chance moves the mean a round: the range over seeds, or a log's 95% interval."""
    missed: bool
    limits: str


def frontier_section(result: Result, problem: Problem, reruns: Reruns) -> Html:
    if not reruns.frontiers and not reruns.notes:
        return Html()
    panels = [_frontier(result, problem, name, runs) for name, runs in reruns.frontiers.items()]
    seeds = max((len(runs[1.0]) for runs in reruns.frontiers.values()), default=1)
    lead = "Each point is the backtest run again with one limit changed"
    lead += f", as the mean of {seeds} seeds." if seeds > 1 else "."
    if reruns.rows is not None:
        lead += f" These runs, today's too, played only the first {reruns.rows:,} rows."
    if seeds > 1 or reruns.rows is not None or result.log is not None:
        lead += " They give the change from today's limit, which is then applied to the result at the top of the page."
    return page.section("What would another limit buy?", lead, *panels, *map(page.remark, reruns.notes))


def _frontier(result: Result, problem: Problem, name: str, runs: dict[float, list[Result]]) -> Html:
    rule = problem.constraints[name]
    if isinstance(rule.allowance, float | int):
        several = rule.each or rule.by is not None
        unit, sizes = (
            rule.allowance,
            f"{rule.key.replace('_', ' ').capitalize()}, {period_in_words(rule)}{', each' * several}",
        )
    else:
        unit, sizes = 100.0, "Percent of today's limit"
    curve = {factor: _point(factor * unit, problem, repeats) for factor, repeats in runs.items()}
    curve = _through(curve, result.objective / result.rounds)
    today, goal = curve[1.0], f"{result.goal.capitalize()} a round"
    title = f"{goal} against the limit on {page.short(name)}"
    keys = [Key("Today", _TODAY, "dot"), Key(f"Limits met to within {verdict.NEAR_ENOUGH:.0%}", BLUE, "dot")]
    if any(point.missed for point in curve.values()):
        keys.append(Key("A limit missed by more, or breached", RED, "ring"))
    if any(point.low < point.high for point in curve.values()):
        keys.append(Key("95% interval" if result.log else "Range over the seeds", PALE_BLUE, "area"))
    rows = [
        (
            figure(point.size),
            figure(point.mean),
            "today" if point is today else _change(point, today),
            point.limits,
        )
        for point in curve.values()
    ]
    return page.panel(
        title,
        page.tag("p", _reading(result, rule, curve), class_="lead"),
        drawing.drawn(_layers(curve, sizes), title),
        page.legend(keys),
        page.folded("As a table", page.table((sizes, goal, "Against today", "Limits"), rows, words=[3])),
    )


def _through(curve: dict[float, Point], headline: float) -> dict[float, Point]:
    """Moved so that today's point is the headline. Changes keep their percentages, or else their sizes."""
    today = curve[1.0].mean
    scale, shift = (headline / today, 0.0) if min(headline, today) > 0 else (1.0, headline - today)
    return {
        factor: point._replace(
            **{end: getattr(point, end) * scale + shift for end in ("mean", "low", "high")}
        )
        for factor, point in curve.items()
    }


def _point(size: float, problem: Problem, runs: list[Result]) -> Point:
    means, first = [run.objective / run.rounds for run in runs], runs[0]
    mean, low, high = float(np.mean(means)), min(means), max(means)
    if intervals := [run.log.objective for run in runs if run.log is not None]:
        # Seeds share the log's rows, so their mean is taken to be no surer than one of them.
        reach = float(np.mean([interval.high - interval.estimate for interval in intervals]))
        low, high = mean - reach, mean + reach
    each = [shortfalls_of(run, problem) for run in runs]
    # Seeds may meet different keys, or list different ones.
    first = replace(
        first, constraints={name: account for run in runs[::-1] for name, account in run.constraints.items()}
    )
    shortfalls = {name: sum(run.get(name, 0.0) for run in each) / len(each) for name in first.constraints}
    breached = any(account.breaches for run in runs for account in run.constraints.values())
    missed = breached or any(
        verdict.relative_shortfall(first, *pair) > verdict.NEAR_ENOUGH for pair in shortfalls.items()
    )
    periods = max(
        (run.periods for run in runs), key=lambda found: sum(each.missed for each in found.values())
    )
    missed |= any(
        verdict.relative_shortfall(first, name, each.worst_shortfall * each.count) > verdict.NEAR_ENOUGH
        for name, each in periods.items()
    )
    return Point(
        size,
        mean,
        low,
        high,
        missed,
        "A hard limit was breached" if breached else ends_short(first, shortfalls, periods),
    )


def _change(point: Point, today: Point) -> str:
    change = point.mean - today.mean
    size = percent(abs(change / today.mean)) if today.mean > 0 else figure(abs(change))
    return f"{size} {'more' if change > 0 else 'less'}" if change else "no change"


def _reading(result: Result, rule: Constraint, curve: dict[float, Point]) -> str:
    sentences, today = [], curve[1.0]
    for factor in filter(curve.__contains__, (1.25, 0.75) if isinstance(rule, AtMost) else (1.05, 0.95)):
        point = curve[factor]
        sentence = (
            f"With the limit {abs(factor - 1):.0%} {'higher' if factor > 1 else 'lower'}, "
            f"{result.goal} is {figure(point.mean)} a round ({_change(point, today)})"
        )
        if point.missed:
            sentence += ", but a limit is missed"
        elif point.low < today.high and today.low < point.high:
            sentence += ", which may be chance"
        sentences.append(f"{sentence}.")
    return " ".join(sentences)


def _layers(curve: dict[float, Point], sizes: str) -> list[alt.Chart]:
    size, mean, low, high, missed = np.transpose([point[:5] for point in curve.values()])
    met, today = missed == 0, np.array(list(curve)) == 1
    scale = alt.Scale(zero=False, nice=False, padding=16)
    x, y = alt.X("x:Q", axis=drawing.axis(sizes), scale=scale), alt.Y("y:Q", axis=drawing.axis(), scale=scale)
    marks = [
        points(x=size, y=low, y2=high).mark_area(color=PALE_BLUE, opacity=0.7).encode(y2="y2:Q"),
        points(x=size[met], y=mean[met]).mark_line(color=BLUE),
        points(x=size[met], y=mean[met]).mark_circle(color=BLUE, size=70, opacity=1),
        points(x=size[today], y=mean[today]).mark_circle(color=_TODAY, size=260, opacity=1),
        points(x=size[~met], y=mean[~met]).mark_point(color=RED, size=60, opacity=1),
    ]
    return [mark.encode(x=x, y=y) for mark in marks]
