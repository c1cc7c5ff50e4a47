"""Draft a problem file from a table. Names propose, values confirm, and each guess gets a comment.

`columns` types the table, `families` finds the columns that come once per action, and `shapes` says which problem
they make. `dispatch`, `logs` or `allocate` then writes it.
"""

import tomllib
from dataclasses import replace
from pathlib import Path

from tightrope.drafting import gateway
from tightrope.drafting.columns import Survey, survey_table
from tightrope.drafting.hints import Hints
from tightrope.drafting.shapes import draft_shape
from tightrope.drafting.writing import Draft
from tightrope.errors import InputError
from tightrope.problem import Problem


def draft_problem(path: Path, stated_path: Path, sheet: str | None = None, hints: Hints | None = None) -> str:
    """The text of a problem file for the table at `path`, which it calls `stated_path`; or for a config."""
    hints = hints or Hints()
    if path.suffix.lower() in gateway.SUFFIXES:
        if hints != Hints():
            raise InputError(f"{path} is a config of LiteLLM, so it has no columns for a flag to name")
        return gateway.draft_gateway(path)
    if sheet is not None:
        hints = replace(hints, read=replace(hints.read, sheet=sheet))
    survey, draft = survey_table(path, hints), Draft()
    draft.comment("A draft from the table's columns. Check its guesses, and above all put in your own limit.")
    draft_shape(draft, survey)
    _write_data(draft, survey, stated_path)
    try:
        Problem(**tomllib.loads(draft.text))
    except InputError as error:
        raise InputError(f"{survey.sheet.name} gives no usable problem: {error}") from None
    return draft.text


def _write_data(draft: Draft, survey: Survey, path: Path) -> None:
    draft.table("data")
    draft.key("path", path.as_posix(), "relative to this file" if not path.is_absolute() else "")
    for key, (value, reason) in (draft.data | survey.settings).items():
        draft.key(key, value, reason)
    if (time := survey.time) and not time.fault:
        draft.key("time", time.name, 'with it, a limit can be per = "day", "week" or "month"')
    elif time and survey.hints.read.time:
        raise InputError(f"{survey.sheet.name}, {time.fault}")
    elif time:
        draft.key("time", time.name, f"CHECK: {time.fault}", active=False)
    if draft.may_shuffle and (not time or time.fault):
        draft.key("shuffle", True, "tables are often sorted; remove this if the rows are in order of arrival")
    for note in survey.sheet.notes:
        draft.comment(note)
