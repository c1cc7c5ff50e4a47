"""`tightrope compare`"""

import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from tightrope.errors import InputError, shown

_INTERRUPTED = 130


def compare(
    problem: Annotated[
        str, Argument(metavar="PROBLEM", help="A problem file, or a scenario from: tightrope demo --list")
    ],
    data: Annotated[Path | None, Option(metavar="FILE", help="Replay this table, not data.path.")] = None,
    policy: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="These policies, or FILE.py:Class; by default all that fit."),
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="POLICY.KEY=A,B,...", help="Try each value of a setting.")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="How many seeds.")] = 10,
    horizon: Annotated[list[str] | None, Option(metavar="N,...", help="Runs of these lengths.")] = None,
    size: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="An argument of the scenario.")
    ] = None,
    yardsticks: Annotated[bool, Option(help="Work out hindsight and the others, for regret.")] = True,
    folder: Annotated[
        Path, Option(metavar="DIR", help="Where results go, and finished runs are kept.")
    ] = Path("tightrope-compare"),
    figures: Annotated[
        str | None, Option(metavar="FORMAT,...", help="Also write each figure as svg, png or pdf.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Local processes; by default one a core.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
) -> None:
    """Backtest policies x settings x seeds x horizons, on the same rows."""
    from tightrope.cli.progress import progress_on_stderr
    from tightrope.problem import checks
    from tightrope.report.comparison.page import print_comparison, write_comparison
    from tightrope.report.drawing import FORMATS
    from tightrope.report.wording import printable
    from tightrope.sweeps import api

    formats = [checks.choice("--figures", each, FORMATS) for each in _split([figures] if figures else [])]
    grids: dict[str, dict[str, list[Any]]] = {}
    for key, values in _assignments("--set", settings).items():
        name, _, setting = key.partition(".")
        if not setting:
            raise InputError(f"--set {key}: say whose setting it is, as in POLICY.{key}")
        grids.setdefault(name, {})[setting] = values
    sizes = {key: one[0] if len(one) == 1 else one for key, one in _assignments("--size", size).items()}
    try:
        with progress_on_stderr("Runs") as progress:
            comparison = api.compare(
                problem,
                data,
                policies=_split(policy) if policy else None,
                settings=grids,
                seeds=seeds,
                horizons=[value for each in horizon for value in _values(each)] if horizon else None,
                sizes=sizes,
                yardsticks=yardsticks,
                folder=folder,
                workers=workers,
                scheduler=scheduler,
                progress=progress,
            )
    except KeyboardInterrupt:
        print("Stopped. Finished runs are kept: the same command carries on from them.", file=sys.stderr)
        raise Exit(_INTERRUPTED) from None
    print_comparison(comparison)
    report = write_comparison(comparison, folder, formats)
    print(printable(f"Open {report} for the charts. The numbers are beside it, as Parquet."), file=sys.stderr)


def _split(lists: list[str]) -> list[str]:
    return [part.strip() for each in lists for part in each.split(",")]


def _assignments(option: str, stated: list[str] | None) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for each in stated or []:
        key, equals, values = each.partition("=")
        if not equals:
            raise InputError(f"{option} takes KEY=VALUE, not {shown(each)}")
        found.setdefault(key.strip(), []).extend(_values(values))
    return found


def _values(text: str) -> list[Any]:
    """Values with commas between them, each as a problem file would have it, or a bare word."""
    try:
        return list(tomllib.loads(f"values = [{text}]")["values"])
    except (ValueError, RecursionError):
        return (
            [value for part in text.split(",") for value in _values(part)] if "," in text else [text.strip()]
        )
