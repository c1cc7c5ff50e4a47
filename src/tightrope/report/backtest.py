"""A backtest as one page: what was gained, whether the limits held, and what other limits would buy."""

from pathlib import Path
from typing import cast

from tightrope.backtesting.prepared import Progress, Replay, unwatched
from tightrope.backtesting.reruns import rerun
from tightrope.backtesting.result import Interval, Result
from tightrope.backtesting.rules import Rule
from tightrope.memory import require_memory
from tightrope.problem.dispatch import context_columns
from tightrope.report import page, verdict
from tightrope.report.frontier import frontier_section
from tightrope.report.keys_section import keys_section
from tightrope.report.limits import limits_section, prices_section
from tightrope.report.objective import objective_section
from tightrope.report.page import Html, tag
from tightrope.report.shares import MOST_COLUMNS, shares_section
from tightrope.report.wording import figure, percent

_MOST_ESTIMATES = 12
_BYTES_A_CATEGORY = 16


def write_report(
    path: Path, name: str, replay: Replay, result: Result, progress: Progress = unwatched
) -> None:
    """`result` is the run of `replay.problem`, which is called `name`. `progress` counts the extra runs."""
    problem, reruns = replay.problem, rerun(replay, result, progress)
    columns = context_columns(problem, "category")[:MOST_COLUMNS] if problem.kind == "dispatch" else []
    require_memory(
        _BYTES_A_CATEGORY * len(columns) * result.rounds,
        f"a report on the categories of {result.rounds:,} rounds",
        "play fewer rounds, or leave out --report",
    )
    categories = {column: replay.table.values_of(column, result.decisions["row"]) for column in columns}
    title, rules = f"Backtest of {name}", cast("dict[str, Rule]", result.rules)
    parts = [
        _opening(f"{title} on {Path(replay.table.name).name}", result),
        objective_section(result, problem, rules or replay.simple_rules(result), reruns),
        _log_section(result),
        keys_section(result, problem),
        limits_section(result, problem),
        prices_section(result),
        shares_section(result, problem, categories),
        frontier_section(result, problem, reruns),
    ]
    page.write_page(path, title, parts)


def _opening(title: str, result: Result) -> Html:
    behind = verdict.is_behind(result)
    return tag(
        "header",
        tag("h1", title),
        tag("p", verdict.on_objective(result), class_="verdict"),
        tag("p", verdict.on_limits(result), class_=f"verdict {'behind' if behind else 'held'}"),
        *(tag("p", warning, class_="warning") for warning in verdict.warnings(result)),
        page.key_figures(_key_figures(result)),
        tag("ul", *(tag("li", note) for note in result.notes), class_="notes") if result.notes else "",
    )


def _key_figures(result: Result) -> list[tuple[str, str, str]]:
    goal, accounts = result.goal, result.constraints.values()
    figures = [
        (f"Total {goal}", figure(result.objective), f"{figure(result.objective / result.rounds)} a round")
    ]
    if verdict.has_too_few_ratings(result):
        figures.clear()
    elif found := verdict.rival(result):
        name, rival = found
        gain, against = result.objective - rival.objective, f"against {name}"
        words = ("Reward lost", "Reward gained") if goal == "reward" else ("Cost saved", "Extra cost")
        if rival.lead is not None:
            against += f", give or take {figure((rival.lead.high - rival.lead.estimate) * result.rounds, 2)}"
        figures.append((words[gain > 0], figure(abs(gain), 3), against))
    if missed := verdict.missed_periods(result.periods):
        met = sum(
            not a.shortfall and not (name in result.periods and result.periods[name].missed)
            for name, a in result.constraints.items()
        )
        figures.append(("Limits met", f"{met:,} of {len(accounts):,}", f"missed {missed}"))
    elif accounts:
        met, dipped = sum(not a.shortfall for a in accounts), sum(a.worst_shortfall > 0 for a in accounts)
        throughout = f"{dipped:,} dipped on the way" if dipped else "no dip on the way"
        figures.append(("Limits met at the end", f"{met:,} of {len(accounts):,}", throughout))
    if result.declined:
        figures.append(("Jobs declined", f"{result.declined:,}", percent(result.declined / result.rounds)))
    return [*figures, ("Rounds", f"{result.rounds:,}", f"policy {result.policy}, seed {result.seed}")]


def _log_section(result: Result) -> Html:
    if (log := result.log) is None:
        return Html()
    lines: list[tuple[str, Interval, float | None]] = [
        (f"{result.goal.capitalize()} (rejection replay)", log.objective, log.logged_objective.estimate)
    ]
    if log.doubly_robust is not None:
        lines.append((f"{result.goal.capitalize()}, second opinion (doubly robust)", log.doubly_robust, None))
    lines += [
        (f"Usage of {page.short(name)}", usage, log.logged_usage[name]) for name, usage in log.usage.items()
    ]
    rows = [
        (
            name,
            figure(mean.estimate),
            f"{figure(mean.low)} to {figure(mean.high)}",
            "" if own is None else figure(own),
        )
        for name, mean, own in lines[:_MOST_ESTIMATES]
    ]
    return page.section(
        "How sure is the log?",
        "A log has only the outcome of the action that was taken, so these are estimates of the mean a round.",
        page.table(("", "The policy", "95% interval", "As logged"), rows),
        page.remark(f"{len(lines) - len(rows):,} more are in --json." * (len(lines) > len(rows))),
    )
