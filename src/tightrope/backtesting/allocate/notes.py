"""What to know about a run in which one round bears on the next."""

import numpy as np

from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.kinds import ties_rounds
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Problem
from tightrope.problem.allocate import cost_of
from tightrope.problem.constraints import stock_keys
from tightrope.problem.derived import accounts_of
from tightrope.tables.chronology import duration_in_words
from tightrope.tables.reader import Table

_UNEVEN = 0.11
"""Months differ by a little less than this share."""


def uneven_gaps(times: Floats) -> tuple[Ints, float]:
    """The rows that the next does not follow after the usual time; and that time."""
    gaps = np.diff(times)
    usual = float(np.median(gaps))
    return np.flatnonzero((np.abs(gaps - usual) > _UNEVEN * usual) | (gaps <= 0)), usual


def on_rounds(engine: Engine, table: Table) -> list[str]:
    problem = engine.model.problem
    return [*_on_ahead(problem), *_on_order(problem), *_on_spacing(problem, table), *_on_deadlines(engine)]


def _on_ahead(problem: Problem) -> list[str]:
    known = ", ".join(f"the next {count:,} of {column}" for column, count in problem.ahead.items())
    note = f"Read from later rows, as ahead declares: {known}. A live policy must be given the same."
    return [note] if known else []


def _on_order(problem: Problem) -> list[str]:
    if not (ties_rounds(problem) and (problem.data.shuffle or problem.data.rounds)):
        return []
    return [
        f"data.{'rounds' if problem.data.rounds else 'shuffle'} played the rows in a random order, but here one "
        "round bears on the next. If the rows are a series in time, remove it: the figures will differ."
    ]


def _on_spacing(problem: Problem, table: Table) -> list[str]:
    """Markets change from hours to quarters of an hour, and meters lose rows."""
    counts_rounds = cost_of(problem).start_up is not None or any(
        {"capacity", "decay", "due"}.intersection(stock_keys(rule)) for rule in problem.constraints.values()
    )
    if not counts_rounds or table.times is None or table.height < 3:
        return []
    rows, usual = uneven_gaps(table.times)
    # Dates alone say nothing of the rounds within a day.
    if not len(rows) or usual <= 0:
        return []
    gap = table.times[rows[0] + 1] - table.times[rows[0]]
    return [
        f"Most rows are {duration_in_words(usual)} apart, but {table.sheet.place(int(rows[0]) + 1)} comes "
        f"{duration_in_words(abs(gap))} {'before' if gap < 0 else 'after'} the time before it ({len(rows):,} such "
        "in all). Each row was still one round, as long as any other. If the clocks changed, set data.timezone."
    ]


def _on_deadlines(engine: Engine) -> list[str]:
    current, notes = engine.state.current, []
    for k, terms in enumerate(accounts_of(engine.model.problem)):
        if terms.constraint.due is None:
            continue
        account, seen = current.ledger.accounts[k], current.reserves.seen[k]
        if (waiting := min(-account.balance, account.not_due)) > 1e-9 * abs(account.allowed):
            notes.append(
                f"The run ended with {waiting:,.4g} of {terms.name} waiting, not yet due, and so not in the cost. "
                "The yardsticks may leave such work too. With a horizon, all is due by the end."
            )
        if terms.constraint.hard and terms.constraint.due and seen.rows and seen.least_rise <= 0:
            notes.append(
                f"A round had no room for {terms.name} before a deadline had passed, so from then on hard did all "
                "work at once, whatever its price. Shorten due to the rounds that have room, or drop hard."
            )
    return notes
