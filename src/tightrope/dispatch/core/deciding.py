"""A live decision, from the caller's row to the `Decision`, without a return to the interpreter."""

from typing import Any, NamedTuple

from tightrope.dispatch.core import step
from tightrope.dispatch.core.options import ALLOWED, first_unaffordable, note_merits
from tightrope.jit.kernels import Entry, inlined, kernel
from tightrope.jit.numba_internals.objects import (
    Characters,
    Objects,
    append,
    element,
    failure,
    integer,
    is_none,
    length,
    made,
    new_bytes,
    new_float,
    new_integer,
    objects,
)
from tightrope.jit.state import Floats
from tightrope.ledger import keys
from tightrope.numerics.symmetric import copy
from tightrope.problem import Problem
from tightrope.reading import ids
from tightrope.reading.fields import Fields, read_row
from tightrope.types import Decision, Ranking

# More of what a call returns when Python must act first. Nothing has changed then.
UNREAD = -4
OUTSIZED = -5

UNDECIDED = -1
ENFORCED = 2**20
"""Added to a recorded action that is to be declined if a hard limit bars it."""
_DECISION, _RANKING, _CHOICES, _NONE = range(4)


class Answers(NamedTuple):
    choices: Objects
    """By option: the action, or None."""
    constants: Objects
    id_room: Characters


def new_answers(problem: Problem) -> Answers:
    choices = (*problem.actions, None)
    return Answers(objects(choices), objects([Decision, Ranking, choices, None]), ids.new_room())


@inlined
def _step(
    state: step.State, time: float, issuer: int, watch: bool, recorded: int, tag: int
) -> tuple[int, int]:
    """Decide the job in `state.cells`. A `recorded` option was taken before, and is booked as it was."""
    time_before = state.ledger.clock[0].time
    option = step.propose(state, state.cells, time)
    if option < 0:
        return option, 0
    state.options.suggested[0] = option
    if recorded != UNDECIDED:
        option = recorded % ENFORCED
        barred_by = first_unaffordable(state.job, state.ledger, option) if recorded >= ENFORCED else ALLOWED
        if barred_by != ALLOWED:
            state.options.barred[option], option = barred_by, len(state.options.merits)
    note_merits(state.options, option)
    if watch and step.books_outsized(state, option):
        for s in range(len(state.job.key_cells)):
            keys.vacate(state.keys, state.ledger, s)
        state.ledger.clock[0].time = time_before
        return OUTSIZED, 0
    return step.commit(state, option, issuer, tag), option


@kernel
def _new_decision(
    answers: Answers, issuer: int, ticket: int, option: int, chance: float, merits: Floats
) -> Any:
    constants = answers.constants
    packed = new_bytes(merits)
    ranking = made(constants[_RANKING], (packed,), (packed, constants[_CHOICES]))
    id, probability = ids.new_id(answers.id_room, issuer, ticket), new_float(chance)
    none = constants[_NONE]
    fields = id, answers.choices[option], probability, none, none, ranking, none, none
    return made(constants[_DECISION], (id, probability, ranking), fields)


@Entry
def decide(
    state: step.State, answers: Answers, fields: Fields, row: Any, time: float, issuer: int, orders: Any
) -> Any:
    """A `Decision` without its reasons, or else a status.

    `orders` is None for an ordinary job. For one that is already in `state.cells`, it lists whether to explain,
    whether to watch for outsized amounts, the recorded option and the ticket's tag.
    """
    explain, watch, recorded, tag = False, True, UNDECIDED, step.ADMITTED
    if not is_none(orders):
        explain, watch = integer(element(orders, 0)) != 0, integer(element(orders, 1)) != 0
        recorded, tag = integer(element(orders, 2)), integer(element(orders, 3))
    elif not read_row(fields, row, state.cells):
        return new_integer(UNREAD)
    options = state.options
    options.explaining[0] = explain
    ticket, option = _step(state, time, issuer, watch, recorded, tag)
    if ticket < 0:
        return new_integer(ticket)
    return _new_decision(answers, issuer, ticket, option, options.probability[option], options.merits)


@Entry
def decide_all(
    state: step.State, answers: Answers, table: Floats, times: Floats, issuer: int, decisions: Any
) -> Any:
    """Add to `decisions`, until one declines or Python must act. Returns DONE, or the status."""
    options = state.options
    options.explaining[0] = False
    for i in range(length(decisions), len(table)):
        copy(state.cells, table[i])
        ticket, option = _step(state, times[i], issuer, True, UNDECIDED, step.ADMITTED)
        if ticket < 0:
            return new_integer(ticket)
        decision = _new_decision(answers, issuer, ticket, option, options.probability[option], options.merits)
        if not append(decisions, decision):
            return failure(decisions)
        if option == len(options.merits):
            break
    return new_integer(step.DONE)
