"""`tightrope init`"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tightrope.errors import InputError


def init(
    data: Annotated[
        Path,
        Argument(
            metavar="DATA", help="A CSV, TSV, xlsx, JSON Lines or Parquet file; or LiteLLM's YAML config."
        ),
    ],
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write the draft to this new file, not to standard output.")
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="Read this sheet of a workbook, not the longest.")
    ] = None,
) -> None:
    """Draft a problem file from a table's columns, or from a config of LiteLLM."""
    from tightrope.drafting import gateway
    from tightrope.drafting.draft import draft_problem
    from tightrope.persistence.files import written_whole
    from tightrope.report.wording import printable

    if output is None:
        # TOML is UTF-8, whatever the terminal's encoding.
        sys.stdout.buffer.write(draft_problem(data, data, sheet).encode())
        return
    _check_new(output)
    draft = draft_problem(data, _seen_from(output.parent, data), sheet)
    _check_new(output)
    with written_whole(output) as file:
        file.write(draft.encode())
    command = "serve" if data.suffix.lower() in gateway.SUFFIXES else "run"
    print(printable(f"Wrote {output}. Read it, then give it to: tightrope {command}"), file=sys.stderr)


def _check_new(output: Path) -> None:
    if os.path.lexists(output):
        raise InputError(f"--output {output} already exists; choose another name, or delete it")


def _seen_from(folder: Path, path: Path) -> Path:
    # Links are followed first, because ".." leaves a folder from where it really is.
    path = path.parent.resolve() / path.name
    try:
        return Path(os.path.relpath(path, folder.resolve()))
    except ValueError:  # On another drive.
        return path
