"""`tightrope demo`"""

import shlex
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tightrope.cli.run import run
from tightrope.errors import InputError, hint


def demo(
    name: Annotated[
        str, Argument(metavar="[NAME]", help="flights, on real data; gateway, live; or a simulated scenario.")
    ] = "flights",
    folder: Annotated[Path, Option(metavar="DIR", help="Where its files go.")] = Path("tightrope-demo"),
    as_list: Annotated[bool, Option("--list", help="Describe each demo, and run none.")] = False,
) -> None:
    """Write an example problem with its table, backtest it, and write its report."""
    from tightrope.demos import gateway
    from tightrope.research.scenarios import catalogue, flights

    stories = {"flights": flights.STORY, "gateway": gateway.STORY} | {
        each: textwrap.fill(f"Simulated data. {catalogue.story(each)}", 78) for each in catalogue.names()
    }
    if as_list:
        for each, story in stories.items():
            sizes = {} if each in ("flights", "gateway") else catalogue.arguments(each)
            stated = ", ".join(f"{key}={str(value).lower()}" for key, value in sizes.items())
            print(f"{each} ({stated})" if stated else each, textwrap.indent(story, "  "), sep="\n")
        return
    if name not in stories:
        raise InputError(f"there is no demo {name!r}; {hint(name, stories)}")
    if name == "gateway":
        gateway.run_gateway(folder)
        return
    problem_file = folder / f"{name}.toml"
    edited = _write(name, problem_file)
    print(f"Running your edited {problem_file}; delete it to start again." if edited else stories[name])
    print("Its table is simulated.\n" * (edited and name != "flights"), flush=True)
    report = problem_file.with_suffix(".html")
    run(problem_file, report=report)
    again = shlex.join(["tightrope", "run", problem_file.as_posix(), "--report", report.as_posix()])
    print(f"\nOpen {report} for the charts. Edit the problem, then:\n{again}")


def _write(name: str, problem_file: Path) -> bool:
    """Write whichever of the demo's files is missing, and say whether the problem file was edited."""
    from tightrope.drafting.scenario import scenario_files
    from tightrope.persistence.files import written_whole
    from tightrope.research.scenarios import flights

    folder = problem_file.parent
    try:
        files = flights.files(folder) if name == "flights" else scenario_files(name)
        folder.mkdir(parents=True, exist_ok=True)
        for file_name, content in files.items():
            if not (folder / file_name).exists():
                with written_whole(folder / file_name) as file:
                    file.write(content)
        return problem_file.read_bytes() != files[problem_file.name]
    except OSError as error:
        raise InputError(f"cannot write the demo to {folder}: {error.strerror}") from None
