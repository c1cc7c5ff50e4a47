"""An allocate engine as a snapshot, and back."""

import math
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from tightrope.allocate.building import new_policy
from tightrope.allocate.planning.planner import Planner
from tightrope.allocate.step.engine import AllocateState, Engine, OpenDecision
from tightrope.allocate.step.model import Model
from tightrope.errors import InputError
from tightrope.jit.state import Floats, Kept
from tightrope.ledger.calendar import EARLIEST, LATEST
from tightrope.persistence.format import Snapshot
from tightrope.persistence.parts import require, stored
from tightrope.problem import Problem
from tightrope.problem.policy_index import storable_policies
from tightrope.runtime import saving


class _Details(msgspec.Struct):
    open_decision: OpenDecision | None


@stored("row")
class _Stored(NamedTuple):
    state: AllocateState
    cells: Annotated[Floats, Kept("cell")]
    """The latest row, from which the functions' numbers follow."""


def _check_can_be_saved(problem: Problem) -> None:
    if problem.policy.name not in (storable := storable_policies("allocate")):
        raise InputError(
            f"policy {problem.policy.name!r} is for comparison, and has no stored format: "
            f"only {' and '.join(storable)} can be saved and served"
        )


def snapshot(engine: Engine) -> Snapshot:
    _check_can_be_saved(engine.problem)
    return saving.snapshot(engine, _Stored(engine.state, engine.latest_row()), _Details(engine.open_decision))


def restore(saved: Snapshot) -> Engine:
    decision, model = saved.details_as(_Details).open_decision, Model(Problem(**saved.problem))
    _check_can_be_saved(model.problem)
    engine, row = Engine(model, new_policy(model)), np.zeros(model.row.width)
    saving.restore(engine, _Stored(engine.state, row), saved)
    require(not np.isinf(engine.state.current.foreseen).any(), "forecasts")
    if decision is not None:
        time = -math.inf if decision.time is None else decision.time
        require(EARLIEST <= time < LATEST or (decision.time is None and not engine.on_calendar), "time")
        require(model.problem.known == "after", "open decision")
        engine.open(decision)
    if isinstance(policy := engine.state.policy, Planner):
        require(policy.season.cycle[0].since <= engine.rounds, "season")
    engine.recall_row(row)
    return engine
