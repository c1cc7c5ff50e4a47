"""The parts of a report: one HTML file with no script and no request. Any `str` but `Html` is escaped."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from tightrope.persistence.files import written_whole
from tightrope.report.wording import printable

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_LONGEST_NAME = 60


class Html(str):
    """Markup that is already safe."""


class Key(NamedTuple):
    """One entry of a legend."""

    label: str
    colour: str
    shape: str = "line"
    """A class of page.css: line, dashed, dotted, area, dot or ring."""


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(printable(part)) for part in parts))


def tag(name: str, /, *children: str, **attributes: str) -> Html:
    """`class_` is class, and `aria_label` is aria-label."""
    stated = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(value))}"'
        for key, value in attributes.items()
        if value
    )
    return Html(f"<{name}{stated}>{joined(children)}</{name}>")


def short(name: str, longest: int = _LONGEST_NAME) -> str:
    """A user's name, cut in the middle if it would crowd out the rest. A digest of it keeps such names apart."""
    if len(name) <= longest:
        return name
    digest, half = (
        blake2b(name.encode(errors="backslashreplace"), digest_size=3).hexdigest(),
        longest // 2 - 4,
    )
    return f"{name[:half]}…{digest}…{name[-half:]}"


def section(title: str, lead: str, *parts: str) -> Html:
    return tag("section", tag("h2", title), tag("p", lead, class_="lead") if lead else "", *parts)


def remark(words: str) -> Html:
    return tag("p", words, class_="remark") if words else Html()


def key_figures(figures: Iterable[tuple[str, str, str]]) -> Html:
    """Each is a label, a figure, and a few words under it."""
    cards = (
        tag("div", tag("dt", label), tag("dd", value), tag("dd", words)) for label, value, words in figures
    )
    return tag("dl", *cards, class_="figures")


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], words: Sequence[int] = ()) -> Html:
    """The first column names the row, and all others but `words` are figures. On a phone, rows are cards."""

    def line(cells: Sequence[str]) -> Html:
        rest = (
            tag("td", cells[at], data_label=headers[at], class_="words" * (at in words))
            for at in range(1, len(headers))
        )
        return tag("tr", tag("th", cells[0], scope="row"), *rest)

    head = (
        tag("th", header, scope="col", class_="words" * (at in words)) for at, header in enumerate(headers)
    )
    body = tag("tbody", *map(line, rows))
    return tag("table", tag("thead", tag("tr", *head)), body, class_="cards" * (len(headers) > 3))


def folded(summary: str, *parts: str) -> Html:
    return tag("details", tag("summary", summary), *parts)


def swatch(key: Key) -> Html:
    return joined([tag("i", class_=f"key {key.shape}", style=f"color:{key.colour}"), key.label])


def legend(keys: Iterable[Key]) -> Html:
    return tag("ul", *(tag("li", swatch(key)) for key in keys), class_="legend")


def panel(title: str, *parts: str) -> Html:
    """A titled figure."""
    return tag("figure", tag("figcaption", title), *parts)


def grid(panels: Iterable[str]) -> Html:
    return tag("div", *panels, class_="grid")


def bars(rows: Iterable[tuple[str, Sequence[float], str]], keys: Sequence[Key]) -> Html:
    """Each row has a name, the share of the width that each key fills, and a figure."""
    cells = []
    for name, shares, value in rows:
        titles = [
            f"{key.label}: {share:.1%}" if len(keys) > 1 else ""
            for key, share in zip(keys, shares, strict=True)
        ]
        pieces = (
            tag("i", style=f"width:{share:.2%};background:{key.colour}", title=title)
            for key, share, title in zip(keys, shares, titles, strict=True)
            if share > 0
        )
        bar = tag("div", *pieces, role="img", aria_label=", ".join(filter(None, titles)) or value)
        cells += [tag("span", name), bar, tag("span", value, class_="value")]
    return tag("div", *cells, class_="bars")


def write_page(path: Path, title: str, parts: Iterable[str]) -> None:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">'
    )
    style = Html(files("tightrope.report").joinpath("page.css").read_text("utf-8"))
    document = tag(
        "html",
        tag("head", Html(head), tag("title", title), tag("style", style)),
        tag("body", tag("main", *parts)),
        lang="en",
    )
    with written_whole(path) as file:
        file.write(f"<!doctype html>\n{document}\n".encode())
