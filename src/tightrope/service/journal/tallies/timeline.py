"""A policy's jobs over time, in steps that grow longer as they grow older, so that their number is bounded."""

from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct

from tightrope.service.journal.tallies.sums import Sums, add_into
from tightrope.service.overview import ActionTotals, Activity, Span


class Scale(NamedTuple):
    seconds: int
    steps: int

    def start_of(self, time: float) -> int:
        return int(time // self.seconds) * self.seconds

    def earliest(self, now: float) -> int:
        return self.start_of(now) - (self.steps - 1) * self.seconds


SCALES: dict[Span, Scale] = {"hour": Scale(60, 60), "day": Scale(3600, 24), "month": Scale(86_400, 31)}
_FINEST = SCALES["hour"]
_MINUTE, _FINEST_REACH = _FINEST.seconds, -_FINEST.earliest(0)


class Step(Struct, omit_defaults=True, gc=False):
    actions: dict[str, Sums] = {}
    refused: dict[str, int] = {}
    declined: int = 0
    rounds: int = 0
    cost: float = 0.0
    allocation: dict[str, float] = {}

    def of(self, action: str) -> Sums:
        if (sums := self.actions.get(action)) is None:
            sums = self.actions[action] = Sums()
        return sums

    def add(self, other: "Step") -> None:
        for action, sums in other.actions.items():
            self.of(action).add(sums)
        add_into(self.refused, other.refused)
        add_into(self.allocation, other.allocation)
        self.declined += other.declined
        self.rounds += other.rounds
        self.cost += other.cost

    def as_activity(self, start: float) -> Activity:
        actions = {
            action: ActionTotals(sums.jobs, sums.ratings(), sums.usage)
            for action, sums in self.actions.items()
            if sums.jobs or sums.rated
        }
        return Activity(start, actions, self.refused, self.declined, self.rounds, self.cost, self.allocation)


class Timeline(Struct):
    steps: dict[int, Step] = {}
    """By their starts. Each is as long as the finest scale that reaches back to it."""
    minute: int = 0
    """Of the latest job."""

    def present(self, now: float) -> Step:
        """The step for a job that comes now."""
        if not 0.0 <= now - self.minute < _MINUTE:
            old, self.steps, self.minute = self.steps, {}, _FINEST.start_of(now)
            for start, step in old.items():
                moved = self._start_for(start)
                if moved is not None and (target := self.steps.setdefault(moved, step)) is not step:
                    target.add(step)
        return self.steps.get(self.minute) or self.at(now)

    def at(self, time: float) -> Step:
        """The step for feedback to a job of that time. One that is too old to be kept gets a step to throw away."""
        if (start := self._start_for(time)) is None:
            return Step()
        if (step := self.steps.get(start)) is None:
            step = self.steps[start] = Step()
        return step

    def _start_for(self, time: float) -> int | None:
        if time >= self.minute:  # Also what a wrong clock has left in the future.
            return self.minute
        if time >= self.minute - _FINEST_REACH:  # As the loop would find, without its calls.
            return int(time // _MINUTE) * _MINUTE
        for scale in SCALES.values():
            if time >= scale.earliest(self.minute):
                return scale.start_of(time)
        return None

    def read(self, scale: Scale, now: float) -> tuple[Activity, list[Activity]]:
        """The total, and each step that has anything."""
        total, steps, earliest = Step(), defaultdict[int, Step](Step), scale.earliest(now)
        for start, step in self.steps.items():
            if start >= earliest:
                steps[scale.start_of(min(start, now))].add(step)
                total.add(step)
        return total.as_activity(earliest), [steps[start].as_activity(start) for start in sorted(steps)]

    def refused_since(self, time: float) -> dict[str, int]:
        refused, earliest = dict[str, int](), _FINEST.start_of(time)
        for start, step in self.steps.items():
            if start >= earliest:
                add_into(refused, step.refused)
        return refused
