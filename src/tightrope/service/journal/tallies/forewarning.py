"""A line in the log before a budget runs out: once for each account and period, and never a flood."""

import logging
import math
from time import perf_counter

import numpy as np

from tightrope.ledger.calendar import spelled
from tightrope.service.journal.tallies.budgets import SLICE, Budgets, Outlook
from tightrope.service.journal.tallies.sheets import ByName
from tightrope.service.journal.tallies.tallies import Tallies

_log = logging.getLogger("tightrope.service")
SHARE_OF_TIME = 0.005
"""The most of the writer's time that goes to looking."""
MOST_LINES = 100
"""For a policy, in one minute."""
_SHORTEST_SILENCE = 3600.0
"""Seconds between two warnings for an account, however short its period."""


class Forewarning:
    """It belongs to the process, so it outlasts the reloading of a policy."""

    def __init__(self, policy: str) -> None:
        self._policy, self._silent_until = policy, dict[str, ByName]()
        self._next_look, self._minute, self._lines = -math.inf, -math.inf, 0
        self._has_news = False
        self._slices: list[tuple[str, int]] = []
        """The constraint and first number of those that this pass has yet to look at."""

    def note_write(self) -> None:
        self._has_news = True

    @property
    def is_due(self) -> bool:
        return bool(self._has_news or self._slices) and perf_counter() >= self._next_look

    def look(self, budgets: Budgets, tallies: Tallies, now: float) -> None:
        """At about one slice of the accounts, so that no request waits long."""
        started, sheets, seen = perf_counter(), tallies.sheets, 0
        if not self._slices:
            self._has_news, counts = False, {name: len(each.directory.names) for name, each in sheets.items()}
            self._slices = [
                (name, first) for name, count in counts.items() for first in range(0, count, SLICE)
            ]
        try:
            while self._slices and seen < SLICE:
                constraint, first = self._slices.pop(0)
                if constraint in sheets:
                    directory = sheets[constraint].directory
                    silence = self._silent_until.setdefault(constraint, ByName(directory, 1))
                    silence.follow(directory)
                    outlook = budgets.outlook(constraint, slice(first, first + SLICE), now)
                    self._warn(constraint, silence, first, outlook)
                    seen += len(outlook.state)
        finally:
            self._next_look = started + (perf_counter() - started) / SHARE_OF_TIME

    def _warn(self, constraint: str, silence: ByName, first: int, outlook: Outlook) -> None:
        now, standings, until = (
            outlook.time,
            outlook.standings,
            silence.lines()[first:][: len(outlook.state), 0],
        )
        if not len(numbers := np.flatnonzero(outlook.is_running_out & (until <= now))):
            return
        rules = standings.rules
        ends = np.where(rules["rolling"], now + rules["length"], standings.end)[numbers]
        is_short = np.broadcast_to(rules["length"] < _SHORTEST_SILENCE, until.shape)[numbers]
        until[numbers] = np.where(is_short, now + _SHORTEST_SILENCE, ends)
        if now // 60 != self._minute:
            self._minute, self._lines = now // 60, 0
        named = numbers[
            np.argsort(outlook.runs_out[numbers], kind="stable")[: max(MOST_LINES - self._lines, 0)]
        ]
        for number in named.tolist():
            name, times = (
                silence.directory.names[first + number],
                (outlook.runs_out[number], standings.end[number]),
            )
            runs_out, period_end = (spelled(time) if time < now + 1e9 else None for time in times)
            fields = {"policy": self._policy, "account": f"{constraint}[{name}]" if constraint else name}
            fields |= {
                each: getattr(standings, each)[number].item() for each in ("limit", "spent", "held", "left")
            }
            _log.warning(
                "budget running out",
                extra={"fields": {**fields, "runs_out": runs_out, "period_end": period_end}},
            )
        if self._lines <= MOST_LINES < self._lines + len(numbers):
            _log.warning(
                "more budgets are running out than the log names; the dashboard has them all",
                extra={"fields": {"policy": self._policy}},
            )
        self._lines += len(numbers)
