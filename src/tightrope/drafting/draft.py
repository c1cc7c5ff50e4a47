"""Draft a problem file from a table. Names propose, values confirm, and each guess gets a comment.

`columns` types the table, and `families` finds the columns that come once per action. `dispatch`, `logs` or
`allocate` then writes the problem.
"""

import tomllib
from pathlib import Path

from tightrope.drafting import gateway
from tightrope.drafting.allocate import draft_allocate, find_demand
from tightrope.drafting.columns import Survey, survey_table
from tightrope.drafting.dispatch import draft_dispatch
from tightrope.drafting.families import find_families
from tightrope.drafting.logs import draft_log, find_log
from tightrope.drafting.writing import Draft
from tightrope.errors import InputError, shown
from tightrope.problem import Problem

_COLUMNS_LISTED = 12
_SHAPES = """It needs one row per job or round, and one of these:
a column of outcomes for each action, named alike (correct_small, correct_large; cost_small, cost_large);
a log, with the action taken, its probability and its outcome (action, probability, reward);
or a price for each variable, and a demand (price_east, price_west, demand).
If each job has one row per action, pivot it first"""


def draft_problem(path: Path, stated_path: Path, sheet: str | None = None) -> str:
    """The text of a problem file for the table at `path`, which it calls `stated_path`; or for a config."""
    if path.suffix.lower() in gateway.SUFFIXES:
        return gateway.draft_gateway(path)
    survey, draft = survey_table(path, sheet), Draft()
    draft.comment("A draft from the table's columns. Check its guesses, and above all put in your own limit.")
    logged = find_log(survey)
    items, families = find_families(survey.columns)
    if logged and (logged.outcome or not families):
        draft_log(draft, survey, logged)
    elif not families:
        names = ", ".join(shown(column.name) for column in survey.columns[:_COLUMNS_LISTED])
        more = " and more" if len(survey.columns) > _COLUMNS_LISTED else ""
        shapes = _SHAPES.replace("\n", " ")
        raise InputError(f"{survey.sheet.name}: found no actions in its columns ({names}{more}). {shapes}")
    elif demand := find_demand(survey, families):
        draft_allocate(draft, survey, items, families, demand)
    else:
        draft_dispatch(draft, survey, items, families)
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
    elif time:
        draft.key("time", time.name, f"CHECK: {time.fault}", active=False)
    if draft.may_shuffle and (not time or time.fault):
        draft.key("shuffle", True, "tables are often sorted; remove this if the rows are in order of arrival")
    for note in survey.sheet.notes:
        draft.comment(note)
