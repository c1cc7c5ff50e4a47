"""A live decision, from the caller's row to the `Decision`, without a return to the interpreter."""

from typing import Any

from tightrope.dispatch.core import step
from tightrope.dispatch.core.live import (
    CHOICES,
    DECISION,
    GIVEN_TIMES,
    ISSUER,
    MODE,
    NONE,
    OUTSIZED,
    RANKING,
    UNREAD,
    WALL_CLOCK,
    Answers,
    Live,
)
from tightrope.dispatch.core.options import ALLOWED, Options, barring_account, first_unaffordable, note_merits
from tightrope.jit.kernels import Entry, kernel
from tightrope.jit.numba_internals.objects import (
    append,
    copy_array,
    element,
    failure,
    integer,
    is_none,
    length,
    made,
    new_bytes,
    new_float,
    new_integer,
    new_reference,
    number,
)
from tightrope.jit.state import Floats
from tightrope.ledger import keys
from tightrope.numerics.symmetric import copy
from tightrope.reading import ids
from tightrope.reading.fields import FLOATS, read_row, take_turn

UNDECIDED = -1
ENFORCED = 2**20
"""Added to a recorded action that is to be declined if a hard limit bars it."""


@kernel
def _decide(live: Live, time: float, issuer: int, watch: bool, recorded: int, tag: int) -> tuple[int, Any]:
    """The job in `state.cells`. A `recorded` option was taken before, and is booked as it was.

    Returns DONE and a new `Decision`, or else a status and None.
    """
    state, none = live.state, live.answers.constants[NONE]
    options, time_before = state.options, state.ledger.clock[0].time
    option, barred_by = step.propose(state, state.cells, time), ALLOWED
    if option < 0:
        return option, none
    options.suggested[0] = option
    if recorded != UNDECIDED:
        option = recorded % ENFORCED
        barred_by = first_unaffordable(state.job, state.ledger, option) if recorded >= ENFORCED else ALLOWED
        if barred_by != ALLOWED:
            options.barred[option], option = barred_by, len(options.merits)
    note_merits(options, option)
    if watch and step.books_outsized(state, option):
        for s in range(len(state.job.key_cells)):
            keys.vacate(state.keys, state.ledger, s)
        state.ledger.clock[0].time = time_before
        return OUTSIZED, none
    ticket = step.commit(state, option, issuer, tag)
    if option == len(options.merits) and barred_by == ALLOWED:
        barred_by = barring_account(options)
    key = none
    for s in range(len(state.job.key_cells)):
        if state.keys.seats[s].account == barred_by:
            key = element(live.answers.keys[s], int(state.cells[state.job.key_cells[s]]))
    return step.DONE, _new_decision(live.answers, options, issuer, ticket, option, barred_by, key)


@kernel
def _new_decision(
    answers: Answers, options: Options, issuer: int, ticket: int, option: int, barred_by: int, key: Any
) -> Any:
    """Only its last call can start the garbage collector, and with it other code. By then all has been read."""
    constants = answers.constants
    none, packed = constants[NONE], new_bytes(options.merits)
    ranking = made(constants[RANKING], (packed,), (packed, constants[CHOICES]))
    id, probability = ids.new_id(answers.id_room, issuer, ticket), new_float(options.probability[option])
    limit = new_reference(none) if barred_by == ALLOWED else made(answers.namers[barred_by], (), (key,))
    fields = id, answers.choices[option], probability, limit, none, ranking, none, none
    return made(constants[DECISION], (id, probability, limit, ranking), fields)


@Entry
def decide(live: Live, row: Any, given: Any, time: Any, orders: Any) -> Any:
    """A `Decision` without its explanation, or else a status. The time was `given`, unless that is None.

    With no `orders` this is the shortcut. Otherwise `row` is the job's cells, and they list the issuer, whether to
    explain, whether to watch for outsized amounts, the recorded option and the ticket's tag.
    """
    shortcut, cells = live.shortcut, live.state.cells
    issuer, explain, watch, recorded, tag = shortcut[ISSUER], False, True, UNDECIDED, step.ADMITTED
    if is_none(orders):
        mode = WALL_CLOCK if is_none(given) else GIVEN_TIMES
        is_read = shortcut[MODE] == mode and read_row(live.fields, row, cells)
        if not is_read or shortcut[MODE] != mode:
            return new_integer(UNREAD)
    else:
        take_turn(live.fields)
        copy_array(row, live.fields.constants[FLOATS], cells)
        issuer, recorded, tag = (
            integer(element(orders, 0)),
            integer(element(orders, 3)),
            integer(element(orders, 4)),
        )
        explain, watch = integer(element(orders, 1)) != 0, integer(element(orders, 2)) != 0
    live.state.options.explaining[0] = explain
    status, decision = _decide(live, number(time), issuer, watch, recorded, tag)
    return decision if status == step.DONE else new_integer(status)


@Entry
def decide_all(live: Live, table: Floats, times: Floats, issuer: int, decisions: Any) -> Any:
    """Add to `decisions` until Python must act. Returns DONE, or the status."""
    take_turn(live.fields)
    live.state.options.explaining[0] = False
    for i in range(length(decisions), len(table)):
        copy(live.state.cells, table[i])
        status, decision = _decide(live, times[i], issuer, True, UNDECIDED, step.ADMITTED)
        if status != step.DONE:
            return new_integer(status)
        if not append(decisions, decision):
            return failure(decisions)
    return new_integer(step.DONE)
