"""`tightrope run`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def run(
    problem_file: Annotated[Path, Argument(metavar="PROBLEM.toml", help="The problem file.")],
    data: Annotated[Path | None, Option(metavar="FILE", help="Replay this table, not data.path.")] = None,
    policy: Annotated[
        str | None, Option(metavar="NAME", help="Use this policy, or FILE.py:Class, not policy.name.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Use this seed, not the file's.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, not the summary.")] = False,
    decisions: Annotated[
        Path | None, Option(metavar="FILE", help="Write each round's decision to a .csv or .parquet file.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a report with charts, as one offline page.")
    ] = None,
    save: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save what was learned, with a new ledger, for serve --start."),
    ] = None,
) -> None:
    """Backtest a problem file on its table."""
    from tightrope.backtesting.api import play_in_full, prepare
    from tightrope.cli.outputs import check_output
    from tightrope.cli.progress import progress_on_stderr
    from tightrope.problem import Problem
    from tightrope.problem.custom import policy_file
    from tightrope.report.decisions import SUFFIXES, write_decisions
    from tightrope.report.summary import print_summary

    problem = Problem.from_file(problem_file)
    if seed is not None:
        problem = problem.replace(seed=seed)
    if policy is not None and policy != problem.policy.name:
        # The file's settings belong to the file's policy.
        file = policy_file(policy)
        problem = problem.replace(policy=file.load() if file else policy)
    inputs = [problem_file, data, problem.data.path]
    if decisions is not None:
        check_output("--decisions", decisions, SUFFIXES, inputs)
    if report is not None:
        check_output("--report", report, (".html", ".htm"), inputs)
    if save is not None:
        from tightrope.backtesting import start

        check_output("--save", save, (), inputs)
        start.check_can_start(problem)
    with progress_on_stderr() as progress:
        replay = prepare(problem, data)
        result = play_in_full(replay, progress)
    if save is not None:
        start.starting_policy(replay).save(save)
    if decisions is not None:
        write_decisions(replay.table.with_source_rows(result.decisions), decisions)
    if as_json:
        print(json.dumps(_finite(result.to_dict()), indent=2))
    else:
        print_summary(result, problem)
    if report is not None:
        from tightrope.report.backtest import write_report

        with progress_on_stderr("Runs for the report") as progress:
            write_report(report, problem_file.name, replay, result, progress)


def _finite(value: object) -> object:
    """JSON has no infinity or NaN, so they become null."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
