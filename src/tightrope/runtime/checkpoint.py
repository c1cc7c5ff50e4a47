"""A copy of what a call is about to change, by which it can be undone."""

import threading
from copy import copy, deepcopy
from typing import Generic, TypeVar

from tightrope.runtime.engine import Engine, Stake

AnyEngine = TypeVar("AnyEngine", bound=Engine)


class Checkpoint(Generic[AnyEngine]):
    """Of the tables that may have millions of lines, it copies only those at `stake`."""

    def __init__(self, engine: AnyEngine, stake: Stake) -> None:
        self.thread = threading.get_ident()
        self.abandoned = False
        """Has its call ended without finishing?"""
        self._engine, self._corrections, self._stake = copy(engine), len(engine.corrections), stake
        self._copies = [array[lines].copy() for array, lines in engine.undoable(stake)]

    def undone(self) -> AnyEngine:
        """Put everything back. If this is interrupted too, it can be done again."""
        return self._put_back(self._engine)

    def as_it_was(self) -> AnyEngine:
        """An engine of its own, for reading while the call goes on."""
        engine = copy(self._engine)
        engine.state, engine.corrections = deepcopy(engine.state), list(engine.corrections)
        return self._put_back(engine)

    def _put_back(self, engine: AnyEngine) -> AnyEngine:
        for (array, lines), saved in zip(engine.undoable(self._stake), self._copies, strict=True):
            array[lines] = saved
        del engine.corrections[self._corrections :]
        engine.after_undoing()
        return engine
