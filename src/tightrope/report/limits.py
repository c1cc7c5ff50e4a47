"""The report's sections on the accounts: their balances, and their prices."""

import altair as alt
import numpy as np

from tightrope.backtesting.reruns import worth
from tightrope.backtesting.result import Result, trace_of, unkeyed
from tightrope.backtesting.rounds import length_in_words
from tightrope.problem import Constraint, Exactly, Problem
from tightrope.problem.derived import accounts_of
from tightrope.report import drawing, page, verdict
from tightrope.report.drawing import BLUE, PALE_BLUE, RED, points
from tightrope.report.limit_wording import limit_in_words, period_in_words, stock_in_words
from tightrope.report.page import Html, Key
from tightrope.report.wording import beside, figure

_MOST_DRAWN, _MOST_LISTED, _MOST_FOLDED = 6, 8, 500
_HEADERS = ("Limit", "Used", "Allowance", "Peak backlog", "Worst shortfall", "Final shortfall", "Final price")


def by_pressure(result: Result) -> list[str]:
    """The accounts that ended furthest behind for their size, then that dipped far, then the dearest."""
    prices = worth(result)

    def pressure(name: str) -> tuple[float, ...]:
        amounts = (result.constraints[name].shortfall, result.constraints[name].worst_shortfall)
        final, worst = (verdict.relative_shortfall(result, name, amount) for amount in amounts)
        missed = result.periods[name].missed if name in result.periods else 0
        return final, missed, worst if worst > verdict.NEAR_ENOUGH else 0.0, prices[name], worst

    return sorted(unkeyed(result), key=pressure, reverse=True)


def limits_section(result: Result, problem: Problem) -> Html:
    if not unkeyed(result):
        return Html()
    names = by_pressure(result)
    traced = (terms for terms in accounts_of(problem) if terms.constraint.by is None)
    places = {terms.name: (k, terms.constraint) for k, terms in enumerate(traced)}
    panels = [_balance(result, name, *places[name], len(names) > 1) for name in names[:_MOST_DRAWN]]
    rows = [_row(result, name, places[name][1]) for name in names[: _MOST_LISTED + _MOST_FOLDED]]
    listed, more = rows[:_MOST_LISTED], rows[_MOST_LISTED:]
    keys = [Key("Balance", BLUE), Key("Lowest to highest", PALE_BLUE, "area"), Key("Limit", RED, "dashed")]
    return page.section(
        "Did the limits hold?",
        "A balance is how far a limit is ahead: allowance not yet used, or for a floor the surplus over it. "
        "A backlog is usage that runs ahead of its allowance, or work still to do. "
        "A shortfall is a dip past the red line, which an overdraft lowers."
        + " A capacity has one too." * any(rule.capacity is not None for _, rule in places.values())
        + " Usage that is not known yet counts at its hold." * any(rule.hold for _, rule in places.values())
        + f" These are the {_MOST_DRAWN} of {len(names):,} under most pressure." * (len(names) > _MOST_DRAWN),
        page.legend(keys),
        _laid_out(panels),
        page.table(_HEADERS, listed),
        page.folded(f"{len(more):,} more, under less pressure", page.table(_HEADERS, more)) if more else "",
        page.remark(f"The other {len(names) - len(rows):,} are in --json." * (len(names) > len(rows))),
    )


def prices_section(result: Result) -> Html:
    if not unkeyed(result):
        return Html()
    trace = trace_of(result)
    prices = dict(zip(unkeyed(result), trace.prices.T, strict=True))
    priced, panels = [name for name in by_pressure(result) if prices[name].any()], []
    for name in priced[:_MOST_DRAWN]:
        window = np.ones(len(trace.rounds) // 40 * 2 + 1)
        mean = np.convolve(prices[name], window, "same") / np.convolve(
            np.ones(len(trace.rounds)), window, "same"
        )
        lines = (
            points(x=trace.rounds, y=values)
            .mark_line(color=colour, strokeWidth=width, strokeJoin="round")
            .encode(x=drawing.rounds_axis(result.rounds), y=alt.Y("y:Q", axis=drawing.axis()))
            for values, colour, width in [(prices[name], PALE_BLUE, 1.25), (mean, BLUE, 2)]
        )
        chart = drawing.drawn(lines, f"The price of {name} over time", half=len(priced) > 1)
        panels.append(page.panel(f"Price of {page.short(name)}", chart))
    left_out = {"under less pressure": len(priced) - len(panels), "never priced": len(prices) - len(priced)}
    counts = " and ".join(f"{count:,} {why}" for why, count in left_out.items() if count)
    return page.section(
        "Prices",
        f"The {result.goal} at which the policy values one unit of a limit. It rises as the balance falls "
        "behind, and is 0 while the limit does not bind.",
        page.legend([Key("Moving average", BLUE), Key("At each checkpoint", PALE_BLUE)]) if panels else "",
        _laid_out(panels),
        page.remark(counts and f"Limits that are not drawn: {counts}."),
    )


def _laid_out(panels: list[Html]) -> Html:
    return page.grid(panels) if len(panels) > 1 else page.joined(panels)


def _balance(result: Result, name: str, k: int, rule: Constraint, half: bool) -> Html:
    trace = trace_of(result)
    # The range belongs to the stretch before its checkpoint.
    ranges = points(
        x=[0, *trace.rounds],
        y=[trace.lowest[0, k], *trace.lowest[:, k]],
        y2=[trace.highest[0, k], *trace.highest[:, k]],
    )
    balances = points(x=[0, *trace.rounds], y=[rule.opening or 0.0, *trace.balances[:, k]])
    bounds = sorted({-rule.overdraft, rule.overdraft if isinstance(rule, Exactly) else -rule.overdraft})
    # With deadlines, the lowest balance that is allowed moves with the work that waits.
    bounds = [*(bounds if rule.due is None else []), *([] if rule.capacity is None else [rule.capacity])]
    x, y = drawing.rounds_axis(result.rounds), alt.Y("y:Q", axis=drawing.axis())
    layers = [
        ranges.mark_area(color=PALE_BLUE, interpolate="step-before").encode(x=x, y=y, y2="y2:Q"),
        balances.mark_line(color=BLUE, strokeWidth=1.5, strokeJoin="round").encode(x=x, y=y),
        points(y=bounds)
        .mark_rule(color=RED, strokeWidth=1.5, strokeDash=drawing.DASHES["dashed"])
        .encode(y=y),
    ]
    chart = drawing.drawn(layers if bounds else layers[:-1], f"The balance of {name} over time", half=half)
    due = (
        ""
        if rule.per == "round" or rule.key == "at_most"
        else f"It is due only at the end of the {length_in_words(rule.per)}."
    )
    return page.panel(f"Balance of {page.short(name)}", chart, page.remark(due + stock_in_words(rule)))


def _row(result: Result, name: str, rule: Constraint) -> tuple[str, ...]:
    account = result.constraints[name]
    final = figure(account.shortfall, 3)
    limit = f"{rule.key.replace('_', ' ')} {figure(account.allowance)}"
    if rule.rolling:
        limit = limit_in_words(rule)
    elif rule.on_calendar and isinstance(rule.allowance, int | float):
        limit += f" ({figure(rule.allowance)} {period_in_words(rule)})"
    terms = ["hard"] * rule.hard + [f"overdraft {figure(rule.overdraft)}"] * bool(rule.overdraft)
    label = [page.short(name), f" ({', '.join(terms)})" * bool(terms)]
    if name in result.periods and (missed := verdict.missed_periods({"missed": result.periods[name]})):
        label.append(page.tag("span", f": {missed}", class_="behind"))
    return (
        page.joined(label),
        figure(beside(account.used, account.peak_backlog)),
        limit,
        figure(account.peak_backlog, 3),
        figure(account.worst_shortfall, 3),
        page.tag("span", final, class_="behind") if account.shortfall else final,
        figure(account.price, 3),
    )
