"""`tightrope audit`"""

import json
import sys
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from typer import Argument, Option

from tightrope.cli.outputs import check_new, check_output, write_draft
from tightrope.cli.pairs import ReadOption, how_to_read, pairs
from tightrope.errors import InputError


def audit(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A gateway's spend log, with a row for each request.")
    ],
    budget: Annotated[
        list[str] | None,
        Option(metavar="[TEAM=]AMOUNT", help="Every team's budget, or one team's (repeatable)."),
    ] = None,
    per: Annotated[str, Option(metavar="PERIOD", help="The budgets' period, such as day or 30d.")] = "month",
    timezone: Annotated[str, Option(metavar="ZONE", help="Where those periods begin at midnight.")] = "UTC",
    column: Annotated[
        list[str] | None, Option(metavar="ROLE=NAME", help="Name a column, as in rating=thumbs (repeatable).")
    ] = None,
    read: ReadOption = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, not the summary.")] = False,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Draft the gateway's problem file, as this new file.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="With --output: save a warm start, for serve --start.")
    ] = None,
) -> None:
    """Say who spent what in a gateway's log, and when budgets would have run out."""
    from tightrope.auditing import findings
    from tightrope.auditing.budgets import parse_budgets
    from tightrope.auditing.spend_log import ROLES, read_spend_log
    from tightrope.auditing.summary import print_findings
    from tightrope.problem.constraints import known_timezone
    from tightrope.problem.periods import NOT_ON_CALENDAR, parse_per
    from tightrope.report.wording import printable

    if (per := parse_per("--per", per)) in NOT_ON_CALENDAR:
        raise InputError(f'--per must be a period of the calendar, such as "month", not {per!r}')
    budgets = parse_budgets(budget or (), per, ZoneInfo(known_timezone("--timezone", timezone)))
    _check_outputs(output, save)
    with how_to_read(read) as written:
        log = read_spend_log(file, pairs("--column", column, list(ROLES)), written)
    found = findings.audit(log, budgets)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        print_findings(found)
    if output is None:
        print(
            "\nNext, --output gateway.toml drafts the problem file, and --save gateway.state makes this log "
            "its warm start.",
            file=sys.stderr,
        )
        return
    from tightrope.auditing.next_steps import draft_from_log, warmed_policy
    from tightrope.cli.progress import progress_on_stderr

    write_draft(output, draft := draft_from_log(log, budgets), "serve")
    if save is not None:
        with progress_on_stderr():
            policy, taught = warmed_policy(log, draft)
        policy.save(save)
        print(
            printable(f"Wrote {save}, taught by {taught:,} requests. Give it to serve as --start."),
            file=sys.stderr,
        )


def _check_outputs(output: Path | None, save: Path | None) -> None:
    if save is not None and (output is None or save.resolve() == output.resolve()):
        raise InputError(
            "--save needs --output as well, another file, for the problem that the policy is for"
        )
    for option, path in (("--output", output), ("--save", save)):
        if path is not None:
            check_new(option, path)
            check_output(option, path, (), ())
