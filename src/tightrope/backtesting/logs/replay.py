"""The fused loop over a log, in which only the logged action's outcome is known."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tightrope.backtesting.dispatch.replay import Feedback, give_feedback, read_outcome
from tightrope.backtesting.logs.reading import Log
from tightrope.dispatch.core import step
from tightrope.dispatch.engine import Engine
from tightrope.jit.kernels import Entry, inlined
from tightrope.jit.state import Floats, Ints
from tightrope.ledger.extremes import note_extremes

_STOPS = 300
"""How often, at least, Python looks at the run, and hears Ctrl-C."""
_MOST_ROWS_PER_CALL = 16_384


class Rounds(NamedTuple):
    """One entry per row that became a round."""

    rows: Ints
    options: Ints
    probabilities: Floats
    estimates: Floats
    """What the policy expected of its option, before it learned from the row."""
    tickets: Ints


class LogTape(NamedTuple):
    cells: Floats
    times: Floats
    order: Ints
    logged: Ints
    chances: Floats
    draws: Floats
    """Per position, a uniform draw over the least chance; empty if every row is a round."""
    feedback: Feedback
    delay: int
    rounds: Rounds
    extremes: Floats


@inlined
def _deliver(state: step.State, tape: LogTape, at: int) -> None:
    row, option, ticket = tape.rounds.rows[at], tape.rounds.options[at], tape.rounds.tickets[at]
    if option == tape.logged[row]:
        reward = read_outcome(state, tape.feedback, tape.cells[row], option, state.reported)
        give_feedback(state, ticket, reward, state.reported)
    else:
        step.learn(state, ticket, step.NO_ISSUER, math.nan, step.END)


@inlined
def _is_round(state: step.State, tape: LogTape, position: int, option: int) -> bool:
    """Every row has the same chance of becoming a round, whichever option the policy takes in it."""
    if len(tape.draws) == 0:
        return True
    row = tape.order[position]
    if option == state.job.account_of.shape[1]:
        return bool(tape.draws[position] < 1.0)  # The outcome of declining needs no log.
    return bool(option == tape.logged[row] and tape.draws[position] * tape.chances[row] < 1.0)


@Entry
def _play(state: step.State, tape: LogTape, start: int, stop: int) -> tuple[int, int]:
    """Returns the position reached, and what the step needs from Python if that is short of `stop`."""
    rounds, clock = tape.rounds, state.ledger.clock[0]
    for position in range(start, stop):
        row, at = tape.order[position], clock.rounds
        option = step.propose(state, tape.cells[row], tape.times[row] if len(tape.times) else 0.0)
        if option < 0:
            return position, option
        if _is_round(state, tape, position, option):
            rounds.rows[at], rounds.options[at] = row, option
            rounds.probabilities[at] = state.options.probability[option]
            rounds.estimates[at] = state.options.estimate[option]
            rounds.tickets[at] = step.commit(state, option, step.NO_ISSUER, step.ADMITTED)
            note_extremes(state.ledger, tape.extremes)
        # The last position also delivers the feedback that is still on its way.
        last = position == len(tape.order) - 1
        for due in range(max(at - tape.delay, 0), clock.rounds if last else clock.rounds - tape.delay):
            _deliver(state, tape, due)
            note_extremes(state.ledger, tape.extremes)
    return stop, step.DONE


def replay_log(
    engine: Engine,
    feedback: Feedback,
    cells: Floats,
    times: Floats | None,
    log: Log,
    order: Ints,
    random: np.random.Generator | None,
    watch: Callable[[int], None] = lambda rows_done: None,
    extremes: Floats | None = None,
) -> Rounds:
    """Rejection replay with `random`; without it, every row is a round and only matches teach."""
    count = len(order)
    rows, options, tickets = np.zeros((3, count), np.int64)
    tape = LogTape(
        cells=cells,
        times=np.zeros(0) if times is None else times,
        order=order,
        logged=log.actions,
        chances=log.chances,
        draws=np.zeros(0) if random is None else random.random(count) / log.least_chance,
        feedback=feedback,
        delay=engine.problem.data.delay,
        rounds=Rounds(rows, options, np.zeros(count), np.zeros(count), tickets),
        extremes=np.zeros((0, 2)) if extremes is None else extremes,
    )
    stride = min(count // _STOPS + 1, _MOST_ROWS_PER_CALL)
    position, play = 0, _play.bind(engine.state, tape, 0, 0)
    while position < count:
        position, status = play(position, min(position + stride, count))
        if status == step.DONE:
            watch(position)
            continue
        engine.handle_status(status, 0.0 if times is None else times[order[position]])
        if status == step.NEEDS_ROOM:
            play = _play.bind(engine.state, tape, 0, 0)
    return Rounds(*(entries[: engine.state.ledger.clock[0].rounds] for entries in tape.rounds))  # type: ignore[arg-type]
