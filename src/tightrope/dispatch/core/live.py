"""All that a live policy's entries work on: the step's state, and the Python objects that they read and make."""

from typing import NamedTuple

import numpy as np

from tightrope.dispatch.core import step
from tightrope.jit.numba_internals.objects import Characters, Objects, objects
from tightrope.jit.state import Floats, Ints
from tightrope.problem import Problem
from tightrope.problem.derived import accounts_of
from tightrope.reading import ids
from tightrope.reading.fields import Fields
from tightrope.rows.fields import RowFormat
from tightrope.types import Decision, Ranking

# More of what a call returns when Python must act first. Nothing has changed then.
UNREAD = -4
OUTSIZED = -5

MODE, ISSUER = range(2)
CLOSED, GIVEN_TIMES, WALL_CLOCK = range(3)
DECISION, RANKING, CHOICES, NONE = range(4)


class Answers(NamedTuple):
    choices: Objects
    """By option: the action, or None."""
    namers: Objects
    """By account: what gives its name, from its key."""
    keys: Objects
    """By constraint with `by`: its keys, by number."""
    constants: Objects
    id_room: Characters


class Terms(NamedTuple):
    minimises: bool
    constraints: Objects
    amounts: Floats
    """By constraint: the usage last read."""
    id_room: Characters
    least_scales: Floats
    named_in: Ints
    """By slot, pending and then awaiting: the turn of the latest batch that had its decision."""


class Live(NamedTuple):
    state: step.State
    shortcut: Ints
    """While its MODE is not CLOSED, a call needs no lock: it is one compiled step, and nothing else is under way.

    Whatever takes the lock closes it first.
    """
    fields: Fields
    answers: Answers
    terms: Terms


def new_live(state: step.State, problem: Problem, row: RowFormat, fields: Fields) -> Live:
    choices, accounts = (*problem.actions, None), accounts_of(problem)
    answers = Answers(
        objects(choices),
        objects(
            (each.name.replace("{", "{{").replace("}", "}}") + ("[{}]" if each.constraint.by else "")).format
            for each in accounts
        ),
        objects(row.directories[each.by].names for each in problem.constraints.values() if each.by),
        objects([Decision, Ranking, choices, None]),
        ids.new_room(),
    )
    terms = Terms(
        problem.cost is not None,
        objects(problem.constraints),
        np.zeros(len(problem.constraints)),
        ids.new_room(),
        np.zeros(len(accounts)),
        np.zeros(len(state.pending.slots) + len(state.awaiting.slots), np.int64),
    )
    return Live(state, np.zeros(2, np.int64), fields, answers, terms)
