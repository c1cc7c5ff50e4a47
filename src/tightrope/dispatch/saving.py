"""A dispatch engine as a snapshot, and back."""

import msgspec
import numpy as np

from tightrope.dispatch.core import pending
from tightrope.dispatch.engine import Engine, Room
from tightrope.dispatch.features.levels import MOST_LEVELS
from tightrope.errors import InputError
from tightrope.jit.state import column
from tightrope.persistence.format import Snapshot
from tightrope.persistence.parts import require
from tightrope.problem import Problem
from tightrope.problem.dispatch import context_columns
from tightrope.problem.policy_index import storable_policies
from tightrope.rows.fields import LONGEST_VECTOR
from tightrope.runtime import saving


class _Details(msgspec.Struct):
    levels: int
    vectors: tuple[int, ...]


def check_can_be_saved(problem: Problem) -> None:
    if problem.policy.name not in (storable := storable_policies("dispatch")):
        raise InputError(
            f"policy {problem.policy.name!r} is for comparisons, and has no stored format: "
            f"only {' and '.join(map(repr, storable))} can be saved or served"
        )


def snapshot(engine: Engine) -> Snapshot:
    check_can_be_saved(engine.problem)
    state = engine.state._replace(pending=pending.packed(engine.state.pending))
    return saving.snapshot(engine, state, _Details(engine.room.levels, engine.room.vectors))


def restore(saved: Snapshot) -> Engine:
    details, problem = saved.details_as(_Details), Problem(**saved.problem)
    check_can_be_saved(problem)
    require(0 <= details.levels <= MOST_LEVELS, "sizes")
    require(len(details.vectors) in (0, len(context_columns(problem, "vector"))), "vectors")
    require(all(0 <= length <= LONGEST_VECTOR for length in details.vectors), "vectors")
    count = max(
        (len(array) for name, array in saved.arrays.items() if _is_by_slot(name, array.ndim)), default=0
    )
    engine = Engine(problem, Room(count + pending.FEWEST_SLOTS, details.levels, details.vectors))
    waiting = pending.first_slots(engine.state.pending, count)
    saving.restore(engine, engine.state._replace(pending=waiting), saved)
    actions, rounds = column(waiting.slots, "action"), column(waiting.slots, "ticket") >> pending.TAG_BITS
    require(np.isin(actions, range(pending.RETIRED, len(problem.actions))).all(), "pending actions")
    require((rounds <= engine.rounds).all(), "pending decisions")
    pending.relink(engine.state.pending)
    return engine


def _is_by_slot(name: str, axes: int) -> bool:
    return name.startswith("pending.slots.") and axes > 0
