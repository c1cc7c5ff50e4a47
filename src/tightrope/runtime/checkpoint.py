"""A copy of what a call is about to change, by which it can be undone."""

import threading
from copy import copy, deepcopy
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tightrope.runtime.engine import Engine, Stake

AnyEngine = TypeVar("AnyEngine", bound=Engine)


class _Plan(NamedTuple):
    """The arrays to copy. Finding them takes longer than copying them does, so it is done once for each state."""

    whole: list[memoryview]
    by_line: dict[str, list[NDArray[Any]]]
    """By the name of their table."""


def _plan(engine: Engine, stake: Stake) -> _Plan:
    if engine.undo_plans[0] is not engine.state:
        engine.undo_plans = engine.state, {}
    plans, spared = engine.undo_plans[1], tuple(f"{name}." for name, lines in stake.items() if lines is None)
    if (key := (*stake, spared)) not in plans:
        plan = _Plan([], {})
        for name, array, axes in engine.undoable():
            if axes and (table := name.partition(".")[0]) in stake:
                plan.by_line.setdefault(table, []).append(array)
            elif not name.startswith(spared):
                plan.whole.append(np.frombuffer(array, np.uint8).data)
        plans[key] = plan
    found: _Plan = plans[key]
    return found


class Checkpoint(Generic[AnyEngine]):
    """Of the tables that may have millions of lines, it copies only those at `stake`."""

    def __init__(self, engine: AnyEngine, stake: Stake) -> None:
        self.thread = threading.get_ident()
        self.abandoned = False
        """Has its call ended without finishing?"""
        self._engine, self._corrections, self._stake = copy(engine), len(engine.corrections), stake
        plan = _plan(engine, stake)
        self._whole = b"".join(plan.whole)
        self._lines = {
            table: [array[stake[table]] for array in arrays]
            for table, arrays in plan.by_line.items()
            if len(stake[table])
        }

    def undone(self) -> AnyEngine:
        """Put everything back. If this is interrupted too, it can be done again."""
        return self._put_back(self._engine)

    def as_it_was(self) -> AnyEngine:
        """An engine of its own, for reading while the call goes on."""
        engine = copy(self._engine)
        engine.state, engine.corrections = deepcopy(engine.state), list(engine.corrections)
        return self._put_back(engine)

    def _put_back(self, engine: AnyEngine) -> AnyEngine:
        plan, rest = _plan(engine, self._stake), memoryview(self._whole)
        for target in plan.whole:
            target[:], rest = rest[: len(target)], rest[len(target) :]
        for table, copies in self._lines.items():
            for array, saved in zip(plan.by_line[table], copies, strict=True):
                array[self._stake[table]] = saved
        del engine.corrections[self._corrections :]
        engine.after_undoing()
        return engine
