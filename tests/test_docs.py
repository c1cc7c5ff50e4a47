"""Every example in the manual and in the source runs, and prints what the manual shows.

A `text` block straight after a `python` block is that block's whole output. In it, `...` stands for any text.
"""

import doctest
import io
import re
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCES = [path for path in sorted((ROOT / "src").rglob("*.py")) if ">>> " in path.read_text("utf-8")]
LINES = r"((?:(?!```).*\n)*)```\n"
OUTPUT = rf"(?:\n*```text\n{LINES})?"
BLOCK = re.compile(rf"^```python\n{LINES}{OUTPUT}", re.MULTILINE)
COMMAND = re.compile(rf"^```sh\ntightrope ((?:init|run) .*)\n```\n{OUTPUT}", re.MULTILINE)
NAMED_FILE = re.compile(r"^```toml\n# (\S+\.toml)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)")


def check_output(shown, printed, where):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.DONT_ACCEPT_TRUE_FOR_1
    is_shown = shown is None or doctest.OutputChecker().check_output(shown, printed, flags)
    assert is_shown, f"{where} shows\n{shown}\nbut prints\n{printed}"


def run_examples(page):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for name, content in NAMED_FILE.findall(text):
        Path(name).write_text(content, "utf-8")
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(1))
        with redirect_stdout(io.StringIO()) as printed:
            # Leading newlines make a traceback point at the page's own line.
            exec(compile("\n" * line + block[1], str(page), "exec"), names)
        check_output(block[2], printed.getvalue(), f"{page}:{line}")


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: f"{page.parent.name}/{page.stem}",
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


@pytest.mark.parametrize("shown", ["3\n", "2\n2\n", ""])
def test_an_example_that_shows_the_wrong_output_fails(shown, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nprint(1)\n```\n\n```python\nprint(1 + 1)\n```\n\n```text\n{shown}```\n")
    with pytest.raises(AssertionError, match=r"page\.md:5 shows"):
        run_examples(page)


@pytest.mark.parametrize("kind", ["dispatch", "allocate"])
def test_a_tutorials_commands_run(kind, tightrope):
    page = ROOT / "docs" / "start" / f"{kind}-tutorial.md"
    run_examples(page)
    commands = list(COMMAND.finditer(page.read_text("utf-8")))
    assert [command[1].split()[0] for command in commands] == ["init", "run"]
    for command in commands:
        status, printed, errors = tightrope(*command[1].split())
        assert status == 0, errors
        check_output(command[2], printed, f"{page}: tightrope {command[1]}")
    assert Path("report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.stem}")
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in LINK.findall(page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_docstring_examples(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = ".".join(source.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    outcome = doctest.testmod(import_module(name), optionflags=doctest.ELLIPSIS)
    assert outcome.attempted
    assert not outcome.failed
