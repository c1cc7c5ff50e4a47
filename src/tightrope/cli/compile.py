"""`tightrope compile`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from tightrope.errors import InputError
from tightrope.report.wording import listed, printable


def compile_problems(
    problem_files: Annotated[
        list[Path], Argument(metavar="PROBLEM.toml...", help="Their tables need not be there.")
    ],
) -> None:
    """Compile problem files ahead of time, for any processor."""
    from tightrope.precompiling import fill_cache, needs_of
    from tightrope.problem import Problem

    needs = {}
    for path in problem_files:
        problem = Problem.from_file(path)
        try:
            needs[path] = needs_of(problem)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    stocked = fill_cache(needs.values(), _announce)
    for path, each in needs.items():
        uses = f"live use, but {each.no_backtest}" if each.no_backtest else "live use and its backtest"
        print(printable(f"{path} is ready for {uses}."))
    print(f"Entries: {stocked.compiled} compiled, and {stocked.found} already in the cache.")
    print(f"Processors: {listed(stocked.levels)}.")
    print(printable(f"Cache: {stocked.folder}, {stocked.size / 1e6:,.1f} MB."))


def _announce(name: str, number: int, count: int) -> None:
    print(f"Compiling {number} of {count}: {name}", file=sys.stderr, flush=True)
