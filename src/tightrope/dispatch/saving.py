"""A dispatch engine as a snapshot, and back. Kernels check no bounds, so what they index by is checked here."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tightrope.dispatch.default.scales import FIRST_VALUES
from tightrope.dispatch.engine import Engine, Room
from tightrope.dispatch.levels import MOST_LEVELS, column_of
from tightrope.dispatch.pending import NO_SLOT, RETIRED, SLOT_BITS, Pending
from tightrope.errors import InputError
from tightrope.problem import Problem
from tightrope.problem.dispatch import context_columns
from tightrope.problem.rows import LONGEST_VECTOR
from tightrope.state.checks import check_clock, check_numbers, details_of, require
from tightrope.state.format import Snapshot, kept_arrays, restore_arrays
from tightrope.types import Correction

SAVED_POLICIES = ("auto", "pessimistic-optimistic")


class _Details(msgspec.Struct):
    slots: int
    levels: int
    vectors: tuple[int, ...]
    on_wall_clock: bool
    corrections: list[Correction]


def check_can_be_saved(problem: Problem) -> None:
    if problem.policy.name not in SAVED_POLICIES:
        raise InputError(
            f"policy {problem.policy.name!r} is for comparisons, and has no stored format: "
            f"only {' and '.join(map(repr, SAVED_POLICIES))} can be saved or served"
        )


def snapshot(engine: Engine) -> Snapshot:
    check_can_be_saved(engine.problem)
    details = _Details(*engine.room, engine.on_wall_clock, engine.corrections)
    return Snapshot(engine.problem.to_keys(), msgspec.to_builtins(details), kept_arrays(engine.state))


def restore(saved: Snapshot) -> Engine:
    details = details_of(saved, _Details)
    slots = saved.arrays.get("pending.slots.serial", np.zeros(0))
    require(2 <= details.slots == slots.size and 0 <= details.levels <= MOST_LEVELS, "sizes")
    problem, lengths = Problem(**saved.problem), details.vectors
    check_can_be_saved(problem)
    require(len(lengths) in (0, len(context_columns(problem, "vector"))), "vectors")
    require(all(0 <= length <= LONGEST_VECTOR for length in lengths), "vectors")
    engine = Engine(problem, Room(details.slots, details.levels, lengths))
    restore_arrays(engine.state, saved.arrays)
    engine.on_wall_clock, engine.corrections = details.on_wall_clock, details.corrections
    _check_numbers(saved.arrays, details.levels)
    require(engine.state.ledger.clock[0].rounds < 2 ** (62 - SLOT_BITS), "rounds")
    check_clock(engine.state.ledger)
    _check_chain(engine.state.pending, len(engine.problem.actions))
    return engine


def _check_numbers(arrays: Mapping[str, NDArray[Any]], level_room: int) -> None:
    for name, array in arrays.items():
        if name.endswith(("levels.known", "levels.positions")):
            require(((array >= 0) & (array <= level_room - name.endswith("positions"))).all(), name)
        elif name.endswith("vocabulary.key_at"):
            columns = len(arrays[name.replace("key_at", "admitted")])
            require(all(key == 0 or 0 <= column_of(key) < columns for key in array.tolist()), name)
        elif name.endswith("scales.first_count"):
            require(np.isin(array, range(FIRST_VALUES + 1)).all(), name)
        elif name.endswith("levels.keys"):
            require(np.count_nonzero(array) <= level_room, name)
        elif name != "pending.context":
            check_numbers(name, array)


def _check_chain(pending: Pending, actions: int) -> None:
    """Every slot that was ever used must be either waiting, in order, or free."""
    chain, slots = pending.chain[0], np.asarray(pending.slots)
    require(0 <= chain.count <= chain.slots_used < len(slots), "pending decisions")
    newer, older, rounds = slots["newer"].tolist(), slots["older"].tolist(), slots["serial"].tolist()
    unseen = set(range(1, chain.slots_used + 1))
    slot = NO_SLOT
    for _ in range(chain.count):
        require(
            newer[slot] in unseen and older[newer[slot]] == slot and rounds[newer[slot]] > 0, "pending order"
        )
        slot = newer[slot]
        unseen.remove(slot)
    require(newer[slot] == NO_SLOT and older[NO_SLOT] == slot, "pending order")
    slot = int(chain.first_free)
    while slot in unseen and rounds[slot] == 0:
        unseen.remove(slot)
        slot = newer[slot]
    require(slot == NO_SLOT and not unseen and np.count_nonzero(rounds) == chain.count, "free slots")
    require(((slots["action"] >= RETIRED) & (slots["action"] < actions)).all(), "pending actions")
