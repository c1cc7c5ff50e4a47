"""What most systems start with: play the best allocation for one row on its own. A policy, and a yardstick."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from tightrope.allocate.core.operations import cost_at
from tightrope.allocate.solvers import selection
from tightrope.allocate.step.engine import Engine
from tightrope.allocate.step.model import Model
from tightrope.allocate.step.policy import Round, choose, update
from tightrope.jit.kernels import kernel
from tightrope.jit.state import Floats, Ints, Kept, Records, records
from tightrope.numerics.symmetric import copy

_MOST_WORK = 5e10
_ROUNDS_PER_CHUNK = 256


class Optima:
    """Sums over the rounds' own optima."""

    rounds: int
    impossible_rounds: int
    cost: float
    path_length: float


class Resolving(NamedTuple):
    prices: Floats
    solver: Any
    planned: Annotated[Floats, Kept("variable")]
    """The start, and then the latest optimum."""
    latest: Floats
    by_phase: Annotated[Floats, Kept("variable")]
    """The optima of the last season, which is one round long if there is none."""
    optima: Annotated[Records[Optima], Kept()]
    known_before: bool


@kernel
def _solve(policy: Resolving, current: Round) -> None:
    optima, square = policy.optima[0], 0.0
    if not selection.solve_round(policy.solver, current, policy.latest):
        optima.impossible_rounds += 1
    for i in range(len(policy.latest) if optima.rounds else 0):
        square += (policy.latest[i] - policy.planned[i]) ** 2
    copy(policy.by_phase[:, optima.rounds % policy.by_phase.shape[1]], policy.latest)
    optima.rounds += 1
    optima.cost += cost_at(current.functions, policy.latest)
    optima.path_length += math.sqrt(square)
    copy(policy.planned, policy.latest)


@choose.register(Resolving)
def _choose(policy: Resolving, current: Round) -> None:
    if policy.known_before:
        _solve(policy, current)
    rounds, season = policy.optima[0].rounds, policy.by_phase.shape[1]
    for i in range(len(policy.planned)):
        current.allocation[i] = policy.by_phase[i, rounds % season] if rounds >= season else policy.planned[i]


@update.register(Resolving)
def _update(policy: Resolving, current: Round) -> None:
    if not policy.known_before:
        _solve(policy, current)


def new_resolving(model: Model, start: Floats, season: int = 1) -> Resolving:
    return Resolving(
        prices=np.zeros(model.account_count),
        solver=selection.new_solver(model),
        planned=start,
        latest=start.copy(),
        by_phase=np.zeros((len(start), season)),
        optima=records(Optima),
        known_before=model.problem.known == "before",
    )


def resolving_engine(model: Model, rounds: int) -> Engine | None:
    """An engine that starts at the centre and re-solves; None if it cannot, or not within about a minute."""
    if selection.obstacle(model) or rounds * selection.work_per_solve(model) > _MOST_WORK:
        return None
    return Engine(model, new_resolving(model, model.domain.centre.copy()))


def optima_of(engine: Engine) -> Optima:
    """The sums so far of a `resolving_engine`."""
    assert isinstance(engine.state.policy, Resolving)
    return engine.state.policy.optima[0]


def path_length(model: Model, table: Floats, order: Ints) -> float | None:
    """How far the rounds' own optima move in all; None without a `resolving_engine`, or with calendar limits."""
    engine = resolving_engine(model, len(order))
    if engine is None or engine.on_calendar:
        return None
    allocations = np.empty((_ROUNDS_PER_CHUNK, model.variable_count))
    for start in range(0, len(order), _ROUNDS_PER_CHUNK):
        engine.replay(table, order[start : start + _ROUNDS_PER_CHUNK], allocations)
    return float(optima_of(engine).path_length)
