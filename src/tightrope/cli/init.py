"""`tightrope init`"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tightrope.cli.outputs import check_new, write_draft
from tightrope.cli.pairs import ReadOption, how_to_read


def init(
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A CSV, TSV, xlsx, JSON Lines or Parquet file or folder; or LiteLLM's YAML config.",
        ),
    ],
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write the draft to this new file, not to standard output.")
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="Read this sheet of a workbook, not the longest.")
    ] = None,
    action: Annotated[
        str | None, Option(metavar="COLUMN", help="In a log, the action that was taken.")
    ] = None,
    probability: Annotated[
        str | None, Option(metavar="COLUMN|SPLIT", help="Its chance: a column, 0.5, or old=0.9,new=0.1.")
    ] = None,
    reward: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The outcome to maximise: once for a log, or else for each action."),
    ] = None,
    cost: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The outcome to minimise, in place of --reward.")
    ] = None,
    context: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Known before deciding (repeatable). No other is used."),
    ] = None,
    price: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="To allocate: a price, once for each variable.")
    ] = None,
    demand: Annotated[
        str | None, Option(metavar="COLUMN|NUMBER", help="To allocate: what each round needs.")
    ] = None,
    read: ReadOption = None,
) -> None:
    """Draft a problem file from a table's columns, or from a config of LiteLLM."""
    from tightrope.drafting import gateway
    from tightrope.drafting.draft import draft_problem
    from tightrope.drafting.hints import Hints

    if output is not None:
        check_new("--output", output)
    with how_to_read(read) as written:
        hints = Hints(
            action=action,
            probability=probability,
            reward=reward or (),
            cost=cost or (),
            context=context or (),
            price=price or (),
            demand=demand,
            read=written,
        )
        draft = draft_problem(data, data if output is None else _seen_from(output.parent, data), sheet, hints)
    if output is None:
        # TOML is UTF-8, whatever the terminal's encoding.
        sys.stdout.buffer.write(draft.encode())
    else:
        write_draft(output, draft, "serve" if data.suffix.lower() in gateway.SUFFIXES else "run")


def _seen_from(folder: Path, path: Path) -> Path:
    # Links are followed first, because ".." leaves a folder from where it really is.
    path = path.parent.resolve() / path.name
    try:
        return Path(os.path.relpath(path, folder.resolve()))
    except ValueError:  # On another drive.
        return path
