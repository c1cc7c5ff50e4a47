"""The service's time: the store's clock, less any jump that the monotonic clock did not make too."""

import logging
import math

from tightrope.service.stores.store import Reading

_log = logging.getLogger("tightrope.service")

TOLERANCE = 60.0
"""Seconds by which a clock may be stepped without that counting as a jump."""
_DRIFT = 0.0005
"""The most that NTP slews a clock. The database's clock and a replica's may part at this rate."""
_LONG_STOP = 86_400.0
"""A start this long after the journal's last entry may be the work of a wrong clock."""
_HOW_TO_ACCEPT = "if the clock is right, POST /v1/clock/accept"


class Clock:
    def __init__(self, first: Reading) -> None:
        self.jump = first.jump
        """Seconds by which the store's clock is ahead of the service's time; 0 unless a jump is held back."""
        self.gap_at_start = 0.0
        """Seconds from the journal's last entry to the start, while that is worth a warning."""
        self.is_shared = True
        """Has the store been told of `jump`, for the replicas that start later?"""
        self.latest, self._started = first, first.monotonic

    @property
    def now(self) -> float:
        """As of the latest reading."""
        return self.latest.time - self.jump

    def check_start(self, last_entry: float) -> None:
        gap = self.now - last_entry
        if math.isfinite(gap) and not -TOLERANCE <= gap <= _LONG_STOP:
            self.gap_at_start = gap
            _log.warning("clock is far from the journal's last entry", extra={"fields": {"seconds": gap}})

    def read(self, reading: Reading, journal_time: float = -math.inf) -> float:
        """The time. `journal_time` is that of the latest entry that another replica has just added."""
        elapsed = reading.monotonic - self.latest.monotonic
        expected, tolerance = self.now + elapsed, TOLERANCE + _DRIFT * abs(elapsed)
        if expected + tolerance < journal_time <= reading.time:
            expected = journal_time  # The others saw no jump, so it was this machine that slept.
        is_accepted = reading.acceptances != self.latest.acceptances
        if is_accepted or reading.monotonic - self._started > _LONG_STOP:
            self.gap_at_start = 0.0
        # A jump that is already known is preferred to a new measure of it, so that replicas agree exactly.
        known = (
            jump
            for jump in (0.0, reading.jump, self.jump)
            if abs(reading.time - jump - expected) <= tolerance
        )
        jump = reading.jump if is_accepted else next(known, reading.time - expected)
        if abs(jump - self.jump) > TOLERANCE or bool(jump) != bool(self.jump):
            self.is_shared = jump == reading.jump
            if jump:
                fields = {"seconds": jump, "advice": _HOW_TO_ACCEPT}
                _log.error("clock jump held back", extra={"fields": fields})
            else:
                _log.warning("clock jump accepted" if is_accepted else "clock is right again")
        self.latest, self.jump = reading, jump
        return self.now

    def is_vouched_for(self, time: float) -> bool:
        """Does a rewind to `time` say that the store's clock is right, where that was in doubt?"""
        distance = abs(time - self.latest.time)
        if self.jump:
            return self.jump < 0 and distance < abs(time - self.now)
        return bool(self.gap_at_start) and distance < _LONG_STOP

    def warnings(self) -> list[str]:
        found = []
        if self.jump:
            found.append(f"the clock jumped by {self.jump:+,.0f} s, which is held back; {_HOW_TO_ACCEPT}")
        if self.gap_at_start:
            found.append(
                f"at the start, the clock was {self.gap_at_start:+,.0f} s from the journal's last entry; "
                f"{_HOW_TO_ACCEPT}"
            )
        return found
