"""A dispatch engine as a snapshot, and back."""

import msgspec
import numpy as np

from tightrope.dispatch.core import pending
from tightrope.dispatch.engine import Capacity, Engine
from tightrope.dispatch.features.levels import MOST_LEVELS, column_of, key_of
from tightrope.errors import InputError
from tightrope.jit.state import Floats, column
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
    old_codes: dict[str, list[float]] | None = None
    """None in a file of release 1, all of whose levels are old."""


def check_can_be_saved(problem: Problem) -> None:
    if problem.policy.name not in (storable := storable_policies("dispatch")):
        raise InputError(
            f"policy {problem.policy.name!r} is for comparisons, and has no stored format: "
            f"only {' and '.join(map(repr, storable))} can be saved or served"
        )


def snapshot(engine: Engine) -> Snapshot:
    check_can_be_saved(engine.problem)
    state = engine.state._replace(pending=pending.packed(engine.state.pending))
    old_codes = {name: sorted(codes) for name, codes in engine.row.old_codes.items()}
    return saving.snapshot(
        engine, state, _Details(engine.capacity.levels, engine.capacity.vectors, old_codes)
    )


def restore(saved: Snapshot) -> Engine:
    details, problem = saved.details_as(_Details), Problem(**saved.problem)
    check_can_be_saved(problem)
    require(0 <= details.levels <= MOST_LEVELS, "sizes")
    require(len(details.vectors) in (0, len(context_columns(problem, "vector"))), "vectors")
    require(all(0 <= length <= LONGEST_VECTOR for length in details.vectors), "vectors")
    count = max(
        (len(array) for name, array in saved.arrays.items() if _is_by_slot(name, array.ndim)), default=0
    )
    engine = Engine(problem, Capacity(count + pending.FEWEST_SLOTS, details.levels, details.vectors))
    waiting = pending.first_slots(engine.state.pending, count)
    saving.restore(engine, engine.state._replace(pending=waiting), saved)
    actions, rounds = column(waiting.slots, "action"), column(waiting.slots, "ticket") >> pending.TAG_BITS
    require(np.isin(actions, range(pending.RETIRED, len(problem.actions))).all(), "pending actions")
    require((rounds <= engine.rounds).all(), "pending decisions")
    pending.relink(engine.state.pending)
    old_codes = _codes_in(saved, engine, waiting.context) if details.old_codes is None else details.old_codes
    engine.row.old_codes = {name: set(codes) for name, codes in old_codes.items() if codes}
    return engine


def _codes_in(saved: Snapshot, engine: Engine, contexts: Floats) -> dict[str, list[float]]:
    """By category column, the codes of the model's levels and of the pending decisions."""
    keys, found = saved.arrays.get("levels.keys", np.zeros(0, np.int64)).tolist(), {}
    for position, field in enumerate(field for field in engine.row.fields if field.kind == "category"):
        learned = [float(key - key_of(position, 0.0)) for key in keys if column_of(key) == position]
        found[field.column] = [code for code in (*learned, *contexts[:, field.start].tolist()) if code > 0]
    return found


def _is_by_slot(name: str, axes: int) -> bool:
    return name.startswith("pending.slots.") and axes > 0
