"""The report's section on reward or cost: the policy against its yardsticks and simple rules."""

from collections.abc import Mapping
from typing import NamedTuple

import altair as alt
import numpy as np

from tightrope.backtesting.reruns import Reruns
from tightrope.backtesting.result import Periods, Result, shortfalls_of, trace_of
from tightrope.backtesting.rules import Rule
from tightrope.problem import Problem
from tightrope.problem.derived import items_of
from tightrope.report import drawing, page, verdict
from tightrope.report.drawing import BLUE, COLOURS, GREY, INK, PALE_BLUE, points
from tightrope.report.page import Html, Key
from tightrope.report.shares import item_colours
from tightrope.report.wording import beside, figure

_MEANINGS = {
    "best_fixed_mix": "The best fixed mix shares out the jobs blindly, in the best proportions for this table.",
    "offline_model": "The offline model was fitted beforehand on every action's outcome.",
    "mpc": "The look-ahead controller solves a linear programme each round, over a seasonal forecast.",
    "resolve_last_round": "Re-solving plays what would have been best in the round before.",
    "resolve_this_round": "Solving each round alone takes each round's own best allocation, and moves no work.",
}
_HINDSIGHT = GREY
_SETTLING = 0.1
"""The share of the run in which a mean is too noisy to set the chart's scale."""


class Line(NamedTuple):
    key: Key
    rule: Rule


def objective_section(result: Result, problem: Problem, rules: Mapping[str, Rule], reruns: Reruns) -> Html:
    lines, goal, count = _lines(result, problem, rules), result.goal, len(reruns.seeds)
    # Rows in their own order may have seasons, through which a whole run's mean would be no guide.
    level = problem.data.shuffle or problem.data.rounds is not None or result.log is not None
    layers, (bottom, top) = _layers(result, lines, reruns, level)
    keys = [
        key
        if bottom <= rule.objective / result.rounds <= top
        else key._replace(label=f"{key.label} (off the chart)")
        for key, rule in lines
    ]
    words = [_MEANINGS[key] for key in result.yardsticks if key in _MEANINGS]
    if result.keys and "best_fixed_mix" in result.yardsticks.keys() - result.pooled.keys():
        words.insert(1, "Each key has its own mix, within its own limit.")
    if result.hindsight is not None:
        words.append("Hindsight knows every outcome in advance, which no policy can.")
    if rules and result.kind == "dispatch" and any(limit.hard for limit in problem.constraints.values()):
        words.append(
            "The simple rules play behind the same hard limits as the policy, and take no notice of the others. "
            "Where a rule's action does not fit, it takes the best that does."
        )
    elif rules:
        words.append("The simple rules take no notice of the limits.")
    if any(rule.sampled for rule in rules.values()):
        words.append("They were scored on a sample of the rounds.")
    if count > 1:
        keys.insert(1, Key(f"Range over {count} seeds", PALE_BLUE, "area"))
        means = [run.objective / run.rounds for run in reruns.seeds]
        played = "" if reruns.rows is None else f", which played only the first {reruns.rows:,} rows,"
        words.append(
            f"The {count} seeds{played} ended between {figure(min(means))} and {figure(max(means))}."
        )
    else:
        words.append("Other seeds gave the same result, so there is no band.")
    if result.log is not None:
        words.append(
            "All seeds share one log, so trust the 95% interval, the bar at the end, over their range."
        )
    totals = f" A {'level line' if level else 'short line at the right'} is the mean of a whole run."
    totals *= any(line.rule.so_far is None for line in lines)
    title = f"Mean {goal} a round, so far"
    rows = [
        (
            page.swatch(key),
            figure(beside(rule.objective, result.objective) / result.rounds),
            figure(beside(rule.objective, result.objective)),
            "Met in total"
            if key.label.endswith(verdict.POOLED) and rule.keeps_limits
            else ends_short(result, rule.shortfall, rule.periods),
        )
        for key, rule in lines
    ]
    return page.section(
        f"{goal.capitalize()} over time",
        f"{'Higher' if goal == 'reward' else 'Lower'} is better.{totals}",
        page.panel(title, drawing.drawn(layers, title), page.legend(keys)),
        page.table(("", "A round", "In all", "Limits"), rows, words=[3]),
        page.remark(" ".join(words)),
    )


def ends_short(result: Result, shortfalls: dict[str, float], periods: Mapping[str, Periods]) -> str:
    worst, others = verdict.misses(result, shortfalls, periods)
    if worst is None:
        return "Met" if result.constraints else "None"
    return page.tag("span", f"Missed: {worst}", f", and {others:,} more" * (others > 0), class_="behind")


def _lines(result: Result, problem: Problem, rules: Mapping[str, Rule]) -> list[Line]:
    trace = trace_of(result)
    own = Rule(
        objective=result.objective,
        shortfall=shortfalls_of(result, problem),
        periods=result.periods,
        so_far=trace.objective,
    )
    lines = [Line(Key(f"The policy ({result.policy})", BLUE), own)]
    for at, (name, yardstick) in enumerate(result.yardsticks.items()):
        label = verdict.YARDSTICKS.get(name, name).removeprefix("the ").capitalize() + verdict.caveat(
            result, name
        )
        rule = Rule(**vars(yardstick), so_far=trace.yardsticks.get(name))
        lines.append(Line(Key(label, (INK, "#6a4c9c")[at % 2], "dashed"), rule))
    if result.hindsight is not None:
        label = "Hindsight" + verdict.caveat(result, "hindsight")
        lines.append(Line(Key(label, _HINDSIGHT, "dashed"), Rule(objective=result.hindsight)))
    # A rule that always takes one action has that action's colour, as in the other charts.
    own_colours = {items_of(problem)[at]: colour for at, colour in item_colours(result, problem).items()}
    taken = {own_colours.get(rule.action or "") for rule in rules.values()}
    spare = (colour for colour in ("#8c5a3c", *COLOURS[1:]) if colour not in taken)
    for name, rule in rules.items():
        lines.append(
            Line(Key(page.short(name), own_colours.get(rule.action or "") or next(spare), "dotted"), rule)
        )
    return lines


def _layers(
    result: Result, lines: list[Line], reruns: Reruns, level: bool
) -> tuple[list[alt.Chart], tuple[float, float]]:
    """The chart, and the range of its scale."""
    rounds, layers = trace_of(result).rounds, []
    means = [
        np.full(len(rounds), rule.objective / result.rounds) if rule.so_far is None else rule.so_far / rounds
        for _, rule in lines
    ]
    shown = [
        mean[rounds >= _SETTLING * result.rounds]
        for mean, line in zip(means, lines, strict=True)
        if line.key.colour != _HINDSIGHT
    ]
    shown.append(means[0][rounds >= _SETTLING / 5 * result.rounds])
    if len(traces := [trace_of(run) for run in reruns.seeds]) > 1:
        at = traces[0].rounds
        seeds = np.array([np.interp(at, trace.rounds, trace.objective / trace.rounds) for trace in traces])
        band = points(x=at, y=seeds.min(axis=0), y2=seeds.max(axis=0))
        layers.append(band.mark_area(color=PALE_BLUE, opacity=0.7, clip=True).encode(y2="y2:Q"))
        shown.append(seeds[:, at >= 2 * _SETTLING * at[-1]].ravel())
    for (key, rule), mean in reversed(list(zip(lines, means, strict=True))):
        curve = points(x=rounds, y=mean)
        if rule.so_far is None:
            curve = points(x=[0 if level else 0.85 * result.rounds, result.rounds], y=mean[0])
        dashes, width = drawing.DASHES[key.shape], 2.75 if key.shape == "line" else 2
        layers.append(curve.mark_line(color=key.colour, clip=True, strokeDash=dashes, strokeWidth=width))
    if result.log is not None:
        low, high = result.log.objective.low, result.log.objective.high
        bar = points(x=result.rounds, y=low, y2=high)
        layers.append(bar.mark_rule(color=BLUE, strokeWidth=4).encode(y2="y2:Q"))
        shown.append(np.array([low, high]))
    low, high = float(np.concatenate(shown).min()), float(np.concatenate(shown).max())
    # A far hindsight would squeeze together the lines that matter.
    if result.hindsight is not None and abs(
        (best := result.hindsight / result.rounds) - (low + high) / 2
    ) <= 1.25 * (high - low):
        low, high = min(low, best), max(high, best)
    margin = 0.08 * (high - low or abs(high) or 1.0)
    bottom = max(low - margin, 0.0) if low >= 0 else low - margin
    y = alt.Y("y:Q", axis=drawing.axis(), scale=alt.Scale(domain=[bottom, high + margin], nice=False))
    return [layer.encode(x=drawing.rounds_axis(result.rounds), y=y) for layer in layers], (
        bottom,
        high + margin,
    )
