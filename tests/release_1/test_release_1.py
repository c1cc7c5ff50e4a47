"""What was written against release 1 still works: its manual's examples, and its public names.

`manual.txt` and `surface.txt` in this folder are release 1's. If a test here fails, mend the package.
"""

import json
import re
import shlex
from hashlib import sha256
from pathlib import Path

import numba
import numpy as np
import polars as pl
import pytest
import typer

import tightrope as tr
from tests.service.cases import Remote, in_thread
from tightrope.cli.app import app
from tightrope.research.scenarios import catalogue as scenarios
from tightrope.service import logs
from tightrope.service.http import server

HERE = Path(__file__).parent
_, *PARTS = re.split(r"^==> (\S+) <==$", (HERE / "manual.txt").read_text("utf-8"), flags=re.MULTILINE)
PAGES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
PLAIN_PAGES = ["README", "allocate-algorithms", "init", "report", "your-own-policy"]
"""Those whose commands need no test of their own."""

# Options that go after a page's own, to keep its run small.
SMALL = {"compare": ["--seeds", "1", "--workers", "1", "--no-yardsticks"], "serve": ["--port", "0"]}
# These lines name other machines or fixed ports, so they are only parsed.
ELSEWHERE = re.compile("--scheduler|--host")


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```$", PAGES[page], re.MULTILINE | re.DOTALL)


def command_lines(page, program="tightrope"):
    """The arguments of each call of a program, without the options that are shown in brackets."""
    script = "".join(blocks(page, "sh|console")).replace("\\\n", "")
    lines = re.findall(rf"(?:^| ){program} (.*?)(?: \[.*\])?$", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def run_python(page):
    for block in blocks(page, "toml"):
        if named := re.match(r"# (\S+\.toml)\n", block):
            Path(named[1]).write_text(block, "utf-8")
    names = {"__name__": "__main__"}
    for number, block in enumerate(blocks(page, "python"), 1):
        exec(compile(block, f"release 1's {page}.md, block {number}", "exec"), names)


def send_requests(page, port):
    """Send what the page's `curl` lines do, and run its client. An answer has the fields that the page shows."""
    shown = re.findall(r"^\{.*\}$", "".join(blocks(page, "console")), re.MULTILINE)
    decision = ""
    for url, *words in command_lines(page, "curl"):
        options = dict(zip(words[::2], words[1::2], strict=True))
        path = re.sub(r"\w{12}-\d+", decision, url.removeprefix("localhost:8080"))
        body = options.get("--json") or options["-d"]
        answer = Remote(port).send(
            "POST", path, body, headers=[options["-H"].split(": ")] if "-H" in options else []
        )
        assert answer.status == (200 if decision else 201), answer.body
        if shown:
            assert answer.body.keys() >= json.loads(shown.pop(0)).keys()
        decision = answer.body.get("id")
    for block in blocks(page, "py"):
        exec(block.replace(":8080", f":{port}"), {})


@pytest.fixture
def succeed(tightrope, monkeypatch):
    """Run a command line among the files that the manual takes its reader to have."""
    random = np.random.default_rng(0)
    subject, words = random.choice(["law", "chat"], 40), random.integers(20, 400, 40)
    right = {"correct_small": random.random(40) < 0.5, "correct_large": random.random(40) < 0.9}
    costs = {"cost_small": words * 1e-6, "cost_large": words * 2e-5}
    jobs = pl.DataFrame({"subject": subject, "words": words, **right, **costs})
    jobs.write_csv("jobs.csv")
    jobs.write_excel("jobs.xlsx")
    Path("jobs.toml").write_text(blocks("problem-file", "toml")[0], "utf-8")
    Path("mine.py").write_text(
        blocks("your-own-policy", "python")[0].partition("tr.check_policy")[0], "utf-8"
    )
    monkeypatch.setattr(scenarios, "default_rounds", lambda name: 50)
    monkeypatch.setattr(logs, "log_to_stderr", lambda: None)
    for name in ("TIGHTROPE_TOKEN", "TIGHTROPE_STORE"):
        monkeypatch.delenv(name, raising=False)

    def call(arguments):
        status, output, errors = tightrope(*arguments, *SMALL.get(arguments[0], []))
        assert status == 0, (arguments, errors)
        if arguments[0] == "compare":  # which goes on past a run that fails
            statuses = {
                each
                for path in Path("tightrope-compare").glob("*runs.parquet")
                for each in pl.read_parquet(path)["status"]
            }
            assert statuses - {"unfit"} == {"finished"}, output

    return call


@pytest.fixture
def served(monkeypatch):
    """Makes `tightrope serve` answer the next page of this list, and then end."""
    pages = []

    def run(application, listener):
        with in_thread(application, listener) as port:
            send_requests(pages.pop(0), port)

    monkeypatch.setattr(server, "run", run)
    yield pages
    assert not pages


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page)


def test_the_problem_files_are_read(tmp_path):
    fragment, path = 'kind = "dispatch"\nactions = ["a", "b"]\n', tmp_path / "problem.toml"
    texts = [block for page in PAGES for block in blocks(page, "toml")]
    assert len(texts) == 4
    for text in texts:
        path.write_text(text if "kind =" in text else fragment + text, "utf-8")
        assert len(tr.Problem.from_file(path).actions) == 2


def test_every_command_line_is_run_below_or_parsed_here():
    commands = typer.main.get_command(app).commands
    lines = [(page, line) for page in PAGES for line in command_lines(page)]
    assert len(lines) == 18
    for page, (name, *arguments) in lines:
        if ELSEWHERE.search(" ".join(arguments)):
            assert commands[name].make_context(name, arguments).params
        else:
            assert page in {*PLAIN_PAGES, "start", "service", "compare"}


@pytest.mark.parametrize("page", PLAIN_PAGES)
def test_a_pages_commands_run(page, succeed):
    if page == "report":
        Path("jobs.toml").rename("problem.toml")
    for line in command_lines(page):
        succeed(line)


def test_the_comparisons_run(succeed, monkeypatch):
    every_policy, long_runs, _ = command_lines("compare")
    succeed(long_runs)
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)  # Compiling every policy would take minutes.
    succeed(every_policy)


def test_the_start_page_goes_from_a_table_to_a_service(succeed, served):
    run_python("start")
    served.append("start")
    for line in [["init", "prompts.csv"], *command_lines("start")]:
        succeed(line)
    assert "<svg" in Path("report.html").read_text("utf-8")


def test_the_service_answers_and_exports(succeed, served):
    serve, _, _, export = command_lines("service")
    Path("router.toml").write_text(blocks("service", "toml")[0], "utf-8")
    served.append("service")
    succeed(serve)
    succeed(export)
    assert pl.read_parquet("journal.parquet")["logged_reward"].to_list() == [1, 1]


def test_the_service_starts_from_a_backtest(succeed, served):
    _, save, serve, _ = command_lines("service")
    Path("router.toml").write_text(blocks("start", "toml")[0], "utf-8")
    served.append("start")
    succeed(save)
    succeed(serve)


def test_the_surface_has_only_grown():
    then, now = ((folder / "surface.txt").read_text("utf-8").splitlines() for folder in (HERE, HERE.parent))
    assert set(then) - set(now) == set()


@pytest.mark.parametrize(
    ("name", "digest"), [("manual.txt", "2161253e1a2beba1"), ("surface.txt", "a05f5cfa46a9953a")]
)
def test_the_fixtures_are_as_released(name, digest):
    assert sha256((HERE / name).read_text("utf-8").encode()).hexdigest()[:16] == digest
