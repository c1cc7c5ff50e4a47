"""A copy of what a call is about to change, by which it can be undone."""

import threading
from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Generic, TypeVar

from tightrope.jit.state import Ints
from tightrope.runtime.engine import Engine

AnyEngine = TypeVar("AnyEngine", bound=Engine)


class Checkpoint(Generic[AnyEngine]):
    """Of the pending decisions, which may be millions, it copies only the `slots` that the call can touch."""

    def __init__(self, engine: AnyEngine, slots: Sequence[int] | Ints = ()) -> None:
        self.thread = threading.get_ident()
        self.abandoned = False
        """Has its call ended without finishing?"""
        self._engine, self._corrections, self._slots = copy(engine), len(engine.corrections), list(slots)
        self._copies = [
            array[self._slots] if by_slot else array.copy() for array, by_slot in engine.undoable()
        ]

    def undone(self) -> AnyEngine:
        """Put everything back. If this is interrupted too, it can be done again."""
        return self._put_back(self._engine)

    def as_it_was(self) -> AnyEngine:
        """An engine of its own, for reading while the call goes on."""
        engine = copy(self._engine)
        engine.state, engine.corrections = deepcopy(engine.state), list(engine.corrections)
        return self._put_back(engine)

    def _put_back(self, engine: AnyEngine) -> AnyEngine:
        for (array, by_slot), saved in zip(engine.undoable(), self._copies, strict=True):
            array[self._slots if by_slot else ...] = saved
        del engine.corrections[self._corrections :]
        engine.after_undoing()
        return engine
