"""A comparison on a terminal, and as a page with its numbers and figures beside it."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from tightrope.persistence.files import written_whole
from tightrope.report import drawing, page
from tightrope.report.comparison import figures, standings
from tightrope.report.comparison.figures import Figure
from tightrope.report.page import Html, tag
from tightrope.report.summary import as_text, fitted
from tightrope.sweeps.comparison import Comparison


def print_comparison(comparison: Comparison) -> None:
    console, columns = Console(), standings.columns(comparison)
    headers = tuple(str(as_text(header)).replace(" ", "\n", 1) for header in columns.values())
    console.print(as_text(standings.verdict(comparison), "bold"))
    if comparison.story:
        console.print(as_text(f"Simulated data. {comparison.story}"))
    for horizon, lines in standings.standings(comparison):
        rows = [standings.cells(comparison, line, columns) for line in standings.ranked(comparison, lines)]
        console.print()
        for part in fitted((f"{horizon:,} rounds", *headers), rows, console.width):
            console.print(part)
    console.print()
    console.print(as_text(standings.explanation(comparison), "dim"))
    for trouble in standings.troubles(comparison):
        console.print(as_text(trouble, "bold red"))
    for label, remarks in [("Left out", standings.misfits(comparison)), ("Note", comparison.notes)]:
        for remark in remarks:
            console.print(as_text(f"{label}: {remark}"))


def write_comparison(comparison: Comparison, folder: Path, formats: Sequence[str] = ()) -> Path:
    """Write the page, and return its path. Every file's name starts with the comparison's."""
    for name in ("table", "runs", "accounts", "curves"):
        with written_whole(folder / f"{comparison.name}-{name}.parquet") as file:
            getattr(comparison, name).write_parquet(file)
    dots, curves = figures.side_by_side(comparison), figures.over_time(comparison)
    growth = figures.over_horizons(comparison)
    for figure in [*dots, *curves, *growth]:
        for form in formats:
            with written_whole(folder / f"{comparison.name}-{figure.name}.{form}") as file:
                title = figure.title + f": {comparison.name}" + ", simulated" * bool(comparison.story)
                file.write(drawing.exported(figure.layers, title, form, figure.height))
    title, path = f"Policies compared on {comparison.name}", folder / f"{comparison.name}.html"
    longest, *shorter = standings.standings(comparison)
    crowded = f" Only the first {figures.MOST_LINES} are drawn." * (len(longest.lines) > figures.MOST_LINES)
    parts = [
        _opening(title, comparison),
        page.section(
            "Side by side",
            f"{'Higher reward' if comparison.goal == 'reward' else 'Lower cost'} is better, if the limits hold.",
            page.grid(_panel(figure, half=True) for figure in dots),
            _table(comparison, longest),
            page.remark(standings.explanation(comparison)),
        ),
        _charts(
            "Over time", f"Means over the seeds; with few policies, a band is their range.{crowded}", curves
        ),
        _charts(
            "By horizon",
            f"Each point is a mean of whole runs; with few policies, a band is its interval.{crowded}",
            growth,
        ),
        *(page.folded(f"{each.horizon:,} rounds", _table(comparison, each)) for each in shorter),
    ]
    if misfits := standings.misfits(comparison):
        parts.append(page.section("Left out", "These policies solve other problems.", _list(misfits)))
    page.write_page(path, title, parts)
    return path


def _opening(title: str, comparison: Comparison) -> Html:
    return tag(
        "header",
        tag("h1", title),
        tag("p", standings.verdict(comparison), class_="verdict"),
        tag("p", f"Simulated data. {comparison.story}", class_="lead") if comparison.story else "",
        *(tag("p", trouble, class_="warning") for trouble in standings.troubles(comparison)),
        _list(comparison.notes),
    )


def _list(remarks: list[str]) -> Html:
    return tag("ul", *(tag("li", remark) for remark in remarks), class_="notes") if remarks else Html()


def _table(comparison: Comparison, part: standings.Standings) -> Html:
    columns = standings.columns(comparison)
    if comparison.table["regret"].count():
        columns["regret"] = "regret against " + (
            "the optimum" if comparison.runs["optimum"].count() else "hindsight"
        )
    headers = [f"{part.horizon:,} rounds", *(header[0].upper() + header[1:] for header in columns.values())]
    return page.table(
        headers,
        [standings.cells(comparison, line, columns) for line in standings.ranked(comparison, part.lines)],
    )


def _panel(figure: Figure, half: bool = False) -> Html:
    chart = drawing.drawn(figure.layers, figure.title, half=half, height=figure.height)
    return page.panel(figure.title, chart, page.legend(figure.keys) if figure.keys else "")


def _charts(title: str, lead: str, drawn: list[Figure]) -> Html:
    return page.section(title, lead, *map(_panel, drawn)) if drawn else Html()
