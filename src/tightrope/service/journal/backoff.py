"""When to try again something that failed, and that holds up every request while it is tried."""

import math
from collections.abc import Callable

_SHARE = 0.1
"""The most of the time that goes to attempts that fail."""


class Backoff:
    def __init__(self, clock: Callable[[], float], first: float, longest: float) -> None:
        self._clock, self._first, self._longest = clock, first, longest
        self._wait, self._until = 0.0, -math.inf

    @property
    def is_failing(self) -> bool:
        return self._wait > 0.0

    @property
    def is_waiting(self) -> bool:
        return self.is_failing and self._clock() < self._until

    def fail(self, seconds_spent: float) -> float:
        """Returns the seconds until the next attempt."""
        self._wait = max(min(max(2 * self._wait, self._first), self._longest), seconds_spent / _SHARE)
        self._until = self._clock() + self._wait
        return self._wait

    def succeed(self) -> None:
        self._wait = 0.0
