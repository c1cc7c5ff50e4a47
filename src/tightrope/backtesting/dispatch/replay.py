"""The fused loop: the dispatch step run over a table, with feedback taken from its outcome columns."""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from tightrope.backtesting.trace import Recorder
from tightrope.dispatch.core import step
from tightrope.dispatch.core.job import reward_sign
from tightrope.dispatch.engine import Engine
from tightrope.errors import InputError
from tightrope.jit.binding import Bound, bind, load
from tightrope.jit.kernels import Entry, inlined
from tightrope.jit.state import Floats, Ints
from tightrope.ledger.extremes import note_extremes
from tightrope.problem.dispatch import objective_terms, usage_terms
from tightrope.rows.fields import RowFormat
from tightrope.tables.reader import Batch

_ROUNDS_PER_CALL = 16_384
"""Between calls Python reports progress, and hears Ctrl-C."""


class Feedback(NamedTuple):
    """Where a row keeps what each action would have brought. An empty cell never comes."""

    objective: Bound
    """(1, A) the reward or cost."""
    late_usage: Bound
    """(C, A); 0 for a constraint that is not late."""
    sign: float


class Tape(NamedTuple):
    times: Floats
    """One per row, or empty."""
    order: Ints
    """The row of each round."""
    feedback: Feedback
    delay: int
    tickets: Ints
    bills: Floats
    """Rings: the decisions whose feedback is still on its way, and their late usage."""
    options: Ints
    """Per round: the action, or the number of actions for a decline."""
    probabilities: Floats
    rewards: Floats
    """NaN where the cell is empty."""
    extremes: Floats


def lay_out_feedback(engine: Engine) -> tuple[RowFormat, Feedback]:
    """The engine's row, extended by the columns that only feedback may see."""
    problem, row = engine.problem, deepcopy(engine.row)
    actions, late_usage = len(problem.actions), []
    for name, constraint in problem.constraints.items():
        if constraint.late and constraint.usage is None:
            raise InputError(
                f"a backtest needs constraints.{name}.usage: the column that has each action's usage"
            )
        late_usage.append(
            (f"constraints.{name}.usage", usage_terms(problem, name) if constraint.late else ())
        )
    objective = bind([objective_terms(problem)], actions, row, optional=True)
    return row, Feedback(objective, bind(late_usage, actions, row, optional=True), reward_sign(problem))


@inlined
def read_outcome(state: step.State, feedback: Feedback, cells: Floats, action: int, bills: Floats) -> float:
    """The action's reward in this row. Its late usage goes to `bills`."""
    load(feedback.objective, cells)
    load(feedback.late_usage, cells)
    for c in range(len(bills)):
        if state.job.late[c]:
            bills[c] = feedback.late_usage.values[c, action]
    return float(feedback.sign * feedback.objective.values[0, action])


@inlined
def give_feedback(state: step.State, ticket: int, reward: float, bills: Floats) -> None:
    complete = not math.isnan(reward)
    for c in range(len(bills)):
        if state.job.late[c]:
            state.reported[c] = bills[c]
            complete = complete and (state.job.has_hold[c] or not math.isnan(bills[c]))
    then = step.END if complete else step.KEEP
    step.learn(state, ticket, step.NO_ISSUER, reward, then)


@Entry
def _play(state: step.State, tape: Tape, cells: Floats, rows: Ints, start: int, stop: int) -> tuple[int, int]:
    """Returns the tick reached, and what the step needs from Python if that is short of `stop`."""
    actions, ring = state.job.account_of.shape[1], len(tape.tickets)
    for tick in range(start, stop):
        if tick < len(tape.order):
            row = cells[rows[tick - start]]
            ticket, option = step.decide(state, row, tape.times[tape.order[tick]] if len(tape.times) else 0.0)
            if ticket < 0:
                return tick, ticket
            slot = tick % ring
            tape.tickets[slot], tape.options[tick] = ticket, option
            tape.probabilities[tick] = state.options.probability[option]
            tape.rewards[tick] = state.job.decline_reward
            if option < actions:
                tape.rewards[tick] = read_outcome(state, tape.feedback, row, option, tape.bills[slot])
            note_extremes(state.ledger, tape.extremes)
        due = tick - tape.delay
        if due >= 0 and tape.options[due] < actions:
            slot = due % ring
            give_feedback(state, tape.tickets[slot], tape.rewards[due], tape.bills[slot])
            note_extremes(state.ledger, tape.extremes)
    return stop, step.DONE


def replay_batches(
    engine: Engine,
    feedback: Feedback,
    batches: Iterable[Batch],
    order: Ints,
    times: Floats | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    recorder: Recorder | None = None,
) -> Tape:
    """Decide the rows in `order`, whose cells come in `batches`, then deliver any feedback still due."""
    rounds = len(order)
    delay = min(engine.problem.data.delay, rounds)
    tape = Tape(
        times=np.zeros(0) if times is None else times,
        order=order,
        feedback=feedback,
        delay=delay,
        tickets=np.zeros(delay + 1, np.int64),
        bills=np.zeros((delay + 1, len(engine.state.reported))),
        options=np.zeros(rounds, np.int64),
        probabilities=np.zeros(rounds),
        rewards=np.zeros(rounds),
        extremes=np.zeros((0, 2)) if recorder is None else recorder.extremes,
    )
    stride = _ROUNDS_PER_CALL if recorder is None else min(recorder.stride, _ROUNDS_PER_CALL)
    tick = 0
    for cells, rows in batches:
        play, first, end = _play.bind(engine.state, tape, cells, rows, 0, 0), tick, tick + len(rows)
        end += delay * (end == rounds)
        while tick < end:
            tick, status = play(cells, rows[tick - first :], tick, min((tick // stride + 1) * stride, end))
            if status == step.DONE:
                if recorder is not None:
                    recorder.mark(engine.state.ledger, engine.state.policy.prices, tick == rounds + delay)
                progress(min(tick, rounds), rounds)
                continue
            engine.handle_status(status, 0.0 if times is None else times[order[tick]])
            if status == step.NEEDS_ROOM:
                play = _play.bind(engine.state, tape, cells, rows, 0, 0)
    return tape


def replay(
    engine: Engine, feedback: Feedback, cells: Floats, order: Ints, times: Floats | None = None
) -> tuple[Ints, Floats]:
    """The options and probabilities of a run over cells that are all in memory."""
    tape = replay_batches(engine, feedback, [Batch(cells, order)], order, times)
    return tape.options, tape.probabilities
