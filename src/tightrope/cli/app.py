"""The `tightrope` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys

import typer

from tightrope.cli.audit import audit
from tightrope.cli.compare import compare
from tightrope.cli.compile import compile_problems
from tightrope.cli.demo import demo
from tightrope.cli.export import export
from tightrope.cli.init import init
from tightrope.cli.run import run
from tightrope.cli.serve import serve
from tightrope.errors import InputError
from tightrope.report.wording import printable

app = typer.Typer(
    help="Decisions made one at a time, learned from as they go, and kept inside running limits.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run)
app.command()(compare)
app.command()(init)
app.command()(audit)
app.command()(demo)
app.command("compile")(compile_problems)
app.command()(serve)
app.command()(export)


def main() -> None:
    try:
        app(prog_name="tightrope")
    except InputError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        detail = f" ({printable(str(error))})" if str(error) else ""
        print(
            f"error: out of memory{detail}; use fewer rounds, rows or columns, or more memory",
            file=sys.stderr,
        )
        sys.exit(2)
