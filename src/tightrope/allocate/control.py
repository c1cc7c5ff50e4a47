"""What a journal may ask of an Allocator beyond what users can."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tightrope.allocate.allocator import Allocator
from tightrope.allocate.step.engine import OpenDecision
from tightrope.runtime.control import Control


class AllocateControl(Control[Allocator]):
    def time_if_needed(self, now: float) -> float | None:
        """Without a calendar limit, rounds have no time."""
        return now if self.policy._engine.on_calendar else None

    def latest_allocation(self) -> list[float]:
        amounts: list[float] = self.policy._engine.allocation.tolist()
        return amounts

    def totals(self) -> tuple[int, float]:
        """The rounds that have ended, and their cost."""
        return self.policy._engine.rounds, self.policy._engine.total_cost

    def check_row(self, row: Mapping[str, Any]) -> None:
        """Refuse a row that `learn` could not read."""
        self.policy._read_row(row)

    def restore(
        self,
        id: str,
        row: Mapping[str, Any] | None,
        allocation: Sequence[float],
        now: float,
        ahead: Mapping[str, Any] | None = None,
    ) -> None:
        """Book a recorded decision under its own id, whatever the policy would choose now."""
        engine = self.policy._engine
        engine.state.recorded[:] = allocation
        try:
            self.policy._decide(row, self.time_if_needed(now), False, False, ahead)
        finally:
            engine.state.recorded[:] = math.nan
        if engine.open_decision is not None:
            engine.allocation[:] = allocation
            engine.open(OpenDecision(id, engine.open_decision.time))
