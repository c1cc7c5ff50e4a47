"""An audit's findings on a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Column, Table

from tightrope.auditing.findings import Findings
from tightrope.auditing.models import FEWEST_RATINGS
from tightrope.backtesting.rounds import length_in_words
from tightrope.report.summary import as_text
from tightrope.report.wording import figure, listed, percent

_MOST_ROWS = 12
_ROUGH = 0.02

Section = Iterator[RenderableType]


def print_findings(found: Findings) -> None:
    console, span = Console(), f"from {found['first'][:10]} to {found['last'][:10]}"
    console.print(as_text(f"{found['requests']:,} requests cost {figure(found['spend'])}, {span}.", "bold"))
    for section in (_teams, _models, _budgets, _prices, _ratings, _notes):
        if parts := list(section(found)):
            console.print()
        for part in parts:
            console.print(part)


def _rows(headers: Sequence[str], rows: Sequence[Sequence[str]], words: tuple[int, ...] = (0,)) -> Section:
    columns = (
        Column(header, overflow="fold") if at in words else Column(header, justify="right", no_wrap=True)
        for at, header in enumerate(headers)
    )
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows[:_MOST_ROWS]:
        table.add_row(*map(as_text, row))
    yield table
    if len(rows) > _MOST_ROWS:
        yield as_text(f"and {len(rows) - _MOST_ROWS:,} more, which --json lists", "dim")


def _share(part: float, whole: float) -> str:
    return percent(part / whole) if whole > 0 else ""


def _spent(name: str, spender: dict[str, Any], found: Findings) -> list[str]:
    return [
        name,
        f"{spender['requests']:,}",
        figure(spender["spend"]),
        _share(spender["spend"], found["spend"]),
    ]


def _teams(found: Findings) -> Section:
    rows = []
    for name, team in found["teams"].items():
        model, largest = next(iter(team["models"].items()))
        rows.append([*_spent(name, team, found), f"{model} {_share(largest['spend'], team['spend'])}"])
    return _rows(("team", "requests", "spend", "share", "most went on"), rows, (0, 4))


def _models(found: Findings) -> Section:
    rows = [_spent(name, model, found) for name, model in found["models"].items()]
    return _rows(("model", "requests", "spend", "share"), rows)


def _budgets(found: Findings) -> Section:
    by_team = defaultdict(list)
    for period in found["budgets"]:
        by_team[period["team"]].append(period)
    if not by_team:
        return
    ranked = []
    for team, periods in by_team.items():
        missed = [period for period in periods if period["ran_out"]]
        overspend = sum(period["overspend"] for period in missed)
        when = missed[0]["ran_out"][:16].replace("T", " ") if missed else "never"
        row = [
            team,
            figure(periods[-1]["budget"]),
            f"{len(missed):,} of {len(periods):,}",
            when,
            figure(overspend),
        ]
        ranked.append((not missed, -overspend, row))
    count = sum(not kept for kept, _, _ in ranked)
    per = length_in_words(found["per"])
    yield as_text(f"{count:,} of {len(ranked):,} budgets per {per} would have run out.", "bold")
    yield from _rows(
        ("team", "budget", "periods over", "first ran out", "over by"), [row for *_, row in sorted(ranked)]
    )


def _prices(found: Findings) -> Section:
    priced = sorted(
        (model["same_tokens_cost"], name) for name, model in found["models"].items() if model["price"]
    )
    if not priced:
        return
    answered, rows, rough = found["answered"], [], []
    for cost, name in priced:
        read, written, misfit = found["models"][name]["price"].values()
        rows.append(
            [name, figure(read, 3), figure(written, 3), figure(cost), _share(cost, answered["spend"])]
        )
        rough += [name] * (misfit > _ROUGH)
    yield as_text(
        f"The {answered['requests']:,} answers cost {figure(answered['spend'])}. The same tokens on one model:",
        "bold",
    )
    yield from _rows(("model", "a million in", "a million out", "would cost", "of actual"), rows)
    yield as_text(
        "Prices are fitted to the log's bills. Another model would write answers of other lengths.", "dim"
    )
    if rough:
        yield as_text(
            f"They are rough for {listed(rough)}, whose bills do not quite follow their tokens.", "dim"
        )


def _ratings(found: Findings) -> Section:
    rows = []
    for name, model in found["models"].items():
        if quality := model["biased_rating"]:
            mean, low, high = (figure(value, 3) for value in quality.values())
            rows.append(
                [
                    name,
                    f"{model['rated']:,}",
                    _share(model["rated"], model["requests"]),
                    mean,
                    f"{low} to {high}",
                ]
            )
    if rows:
        yield as_text(f"Ratings (biased), for models with {FEWEST_RATINGS} or more:", "bold")
        yield from _rows(("model", "rated", "of requests", "mean", "95% interval"), rows)


def _notes(found: Findings) -> Section:
    yield from map(as_text, found["notes"])
    yield as_text(
        "Read: " + ", ".join(f"{role}={column}" for role, column in found["columns"].items()), "dim"
    )
