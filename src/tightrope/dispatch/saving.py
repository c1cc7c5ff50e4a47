"""A dispatch engine as a snapshot, and back."""

from collections.abc import Iterator

import msgspec
import numpy as np

from tightrope.dispatch.core import pending
from tightrope.dispatch.engine import Capacity, Engine
from tightrope.dispatch.features.levels import MOST_LEVELS, column_of, key_of
from tightrope.dispatch.key_tables import KeyTable, lines_of
from tightrope.dispatch.learners.forest import FEWEST_ROWS, MOST_ROWS, SCOUTS, TREES, Room
from tightrope.errors import InputError
from tightrope.jit.state import Floats, column
from tightrope.ledger.accounts import BUCKETS
from tightrope.ledger.dormant import Identity
from tightrope.ledger.keys import KEY_CLOSINGS, sized_store
from tightrope.persistence import parts
from tightrope.persistence.format import Snapshot
from tightrope.persistence.parts import history_of, require
from tightrope.problem import Problem
from tightrope.problem.dispatch import context_columns, key_columns
from tightrope.problem.policy_index import storable_policies
from tightrope.rows.fields import LONGEST_VECTOR
from tightrope.rows.keys import Directory
from tightrope.runtime import saving

_DORMANT_KEYS = "dormant_keys_{}"


class _Details(msgspec.Struct):
    levels: int
    vectors: tuple[int, ...]
    old_codes: dict[str, list[float]] | None = None
    """None in a file of release 1, all of whose levels are old."""
    keys: dict[str, list[str]] = {}
    next_sweeps: dict[str, int] = {}
    dormant_keys: list[tuple[Identity, list[str], int, int]] = []
    """With the widths of its closings and its windows."""
    forest: Room = Room()


def check_can_be_saved(problem: Problem) -> None:
    if problem.policy.name not in (storable := storable_policies("dispatch")):
        raise InputError(
            f"policy {problem.policy.name!r} is for comparisons, and has no stored format: "
            f"only {' and '.join(map(repr, storable))} can be saved or served"
        )


def snapshot(engine: Engine) -> Snapshot:
    check_can_be_saved(engine.problem)
    if engine.row.directories:
        live = engine.state
        engine = engine.keeping_keys(lambda seat: column(lines_of(live, seat).accounts, "opened"))
    state, directories = engine.state, engine.row.directories
    details = _Details(
        engine.capacity.levels,
        engine.capacity.vectors,
        {name: sorted(codes) for name, codes in engine.row.old_codes.items()},
        {name: directory.names for name, directory in directories.items()},
        {name: directory.next_sweep for name, directory in directories.items()},
        [
            (identity, names, store.closings.shape[1], store.windows.shape[1])
            for identity, (names, store) in engine.dormant_keys.items()
        ],
        engine.capacity.forest,
    )
    packed = state._replace(pending=pending.packed(state.pending), awaiting=pending.packed(state.awaiting))
    saved = saving.snapshot(engine, packed, details)
    for position, table in enumerate(engine.dormant_keys.values()):
        saved.add(history_of(table.store), _DORMANT_KEYS.format(position))
    return saved


def restore(saved: Snapshot) -> Engine:
    details, problem = saved.details_as(_Details), Problem(**saved.problem)
    check_can_be_saved(problem)
    require(0 <= details.levels <= MOST_LEVELS, "sizes")
    require(
        FEWEST_ROWS <= details.forest.rows <= MOST_ROWS and details.forest.trees in (SCOUTS, TREES), "sizes"
    )
    require(len(details.vectors) in (0, len(context_columns(problem, "vector"))), "vectors")
    require(all(0 <= length <= LONGEST_VECTOR for length in details.vectors), "vectors")
    require(details.keys.keys() == details.next_sweeps.keys() == set(key_columns(problem)), "keys")
    count, awaited = (_lines_in(saved, part) for part in ("pending", "awaiting"))
    sizes = {name: len(names) for name, names in details.keys.items()}
    slots, awaiting_slots = count + pending.FEWEST_SLOTS, awaited + count + pending.FEWEST_SLOTS
    engine = Engine(
        problem, Capacity(slots, details.levels, details.vectors, awaiting_slots, sizes, details.forest)
    )
    waiting, awaiting = (
        pending.first_slots(engine.state.pending, count),
        pending.first_slots(engine.state.awaiting, awaited),
    )
    saving.restore(engine, engine.state._replace(pending=waiting, awaiting=awaiting), saved)
    for table in (waiting, awaiting):
        actions, rounds = column(table.slots, "action"), column(table.slots, "ticket") >> pending.TAG_BITS
        require(np.isin(actions, range(pending.RETIRED, len(problem.actions))).all(), "pending actions")
        require((rounds <= engine.rounds).all(), "pending decisions")
    require((waiting.keys <= column(engine.state.keys.seats, "capacity")).all(), "pending keys")
    pending.relink(engine.state.pending)
    pending.relink(engine.state.awaiting)
    engine.row.directories = {
        name: Directory(name, names, details.next_sweeps[name]) for name, names in details.keys.items()
    }
    engine.dormant_keys = dict(_dormant_keys(saved, details))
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


def _lines_in(saved: Snapshot, part: str) -> int:
    by_slot = (
        array for name, array in saved.arrays.items() if name.startswith(f"{part}.slots.") and array.ndim
    )
    return max(map(len, by_slot), default=0)


def _dormant_keys(saved: Snapshot, details: _Details) -> Iterator[tuple[Identity, KeyTable]]:
    for position, (identity, names, closings, buckets) in enumerate(details.dormant_keys):
        require(closings in (0, KEY_CLOSINGS) and buckets in (0, BUCKETS), "dormant keys")
        store = sized_store(len(names), closings, buckets)
        parts.restore(store, saved.section(_DORMANT_KEYS.format(position)))
        yield identity, KeyTable(names, store)
