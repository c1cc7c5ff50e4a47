"""An allocate engine as a snapshot, and back."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tightrope.allocate.engine import Engine, OpenDecision
from tightrope.allocate.model import Model
from tightrope.allocate.policies import new_policy
from tightrope.errors import InputError
from tightrope.ledger.calendar import EARLIEST, LATEST
from tightrope.problem import Problem
from tightrope.state.checks import check_clock, check_numbers, details_of, require
from tightrope.state.format import Snapshot, kept_arrays, restore_arrays
from tightrope.types import Correction

_ROW = "latest_row"
_SAVED_POLICIES = ("auto", "vqb")


class _Details(msgspec.Struct):
    open_decision: OpenDecision | None
    on_wall_clock: bool
    corrections: list[Correction]


def _check_can_be_saved(problem: Problem) -> None:
    if problem.policy.name not in _SAVED_POLICIES:
        raise InputError(
            f"policy {problem.policy.name!r} is for comparison, and has no stored format: "
            f"only {' and '.join(_SAVED_POLICIES)} can be saved and served"
        )


def snapshot(engine: Engine) -> Snapshot:
    _check_can_be_saved(engine.model.problem)
    details = _Details(engine.open_decision, engine.on_wall_clock, engine.corrections)
    arrays = kept_arrays(engine.state) | {_ROW: engine.latest_row()}
    return Snapshot(engine.model.problem.to_keys(), msgspec.to_builtins(details), arrays)


def restore(saved: Snapshot) -> Engine:
    details, model, arrays = details_of(saved, _Details), Model(Problem(**saved.problem)), dict(saved.arrays)
    _check_can_be_saved(model.problem)
    engine, row = Engine(model, new_policy(model)), arrays.pop(_ROW, None)
    if row is None or row.shape != (model.row.width,):
        raise InputError(f"its array {_ROW} does not fit its problem")
    restore_arrays(engine.state, arrays)
    for name, array in saved.arrays.items():
        check_numbers(
            name,
            np.nan_to_num(array, posinf=math.inf, neginf=-math.inf) if name.endswith("foreseen") else array,
        )
        require(array.dtype.kind != "i" or np.all(array >= 0), name)
    check_clock(engine.state.current.ledger)
    if (decision := details.open_decision) is not None:
        time = -math.inf if decision.time is None else decision.time
        require(EARLIEST <= time < LATEST or (decision.time is None and not engine.on_calendar), "time")
        require(model.problem.known == "after", "open decision")
    _check_season(saved.arrays, engine)
    engine.recall_row(row)
    engine.open_decision, engine.on_wall_clock = decision, details.on_wall_clock
    engine.corrections = details.corrections
    return engine


def _check_season(arrays: Mapping[str, NDArray[Any]], engine: Engine) -> None:
    """Kernels index by the phase."""
    if (length := arrays.get("policy.season.cycle.length")) is not None:
        require(length[0] <= engine.state.policy.season.longest, "season")
        require(arrays["policy.season.cycle.since"][0] <= engine.rounds, "season")
