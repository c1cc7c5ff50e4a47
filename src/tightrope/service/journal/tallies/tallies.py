"""The tallies that both kinds of policy have, and their stored form."""

import math
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from tightrope.allocate.control import AllocateControl
from tightrope.problem.allocate import in_arrays
from tightrope.problem.derived import accounts_of, items_of
from tightrope.problem.gateway import budgets_in_dollars
from tightrope.rows.keys import Directory
from tightrope.runtime.control import Control
from tightrope.service.journal import entries
from tightrope.service.journal.tallies.sheets import Sheet, StoredSheet, stretches
from tightrope.service.journal.tallies.sums import Sums, add_into
from tightrope.service.journal.tallies.timeline import SCALES, Timeline
from tightrope.service.overview import PolicyOverview, Shadow, Span

UNKEYED = ""
"""In place of a constraint, for all the accounts that are not keys."""
LATELY = 300.0
"""Seconds after a refusal for which jobs count as being refused."""
_MOST_VARIABLES = 50


class OpenJob(Struct, array_like=True, gc=False):
    """A pending decision. Its usage is tallied when the ledger charges it."""

    id: str
    time: float
    action: str
    paid: dict[str, float]
    held: dict[str, float]
    """Jobs share those two, so they are replaced and never changed."""
    rating: float | None = None
    suggested: str | None = None
    """The rest is only for shadow mode."""
    suggested_usage: dict[str, float] | None = None
    keys: dict[str, str] | None = None


class ShadowSums(Struct):
    first: float
    last: float
    pairs: dict[str, dict[str, Sums]] = {}
    """By the action that was chosen, and then by the one that was suggested."""


class Kept(Struct):
    """It is stored with each snapshot, so these types only ever gain defaults."""

    timeline: Timeline = msgspec.field(default_factory=Timeline)
    sheets: dict[str, StoredSheet] = {}
    open_jobs: list[OpenJob] = []
    shadow: ShadowSums | None = None


def decode(content: bytes) -> Kept:
    """A snapshot of format 1, and a new policy, have none."""
    return msgspec.msgpack.decode(content, type=Kept) if content else Kept()


class Tallies:
    def __init__(self, control: Control[Any], kept: Kept) -> None:
        self._control, self._timeline = control, kept.timeline
        self.sheets = {name: Sheet(each, kept.sheets.get(name)) for name, each in self._directories().items()}
        self._lay_out()

    def _directories(self) -> dict[str, Directory]:
        names = [account.name for account in accounts_of(self._control.policy.problem)]
        return {UNKEYED: Directory(UNKEYED, names), **self._control.directories}

    def _lay_out(self) -> None:
        """After the problem or its keys have changed."""
        old, self.sheets = self.sheets, {}
        for name, directory in self._directories().items():
            is_kept = name in old and old[name].directory.column == directory.column
            self.sheets[name] = old[name] if is_kept else Sheet(directory)
            self.sheets[name].follow(directory)
        self._marked, self._next_mark = math.inf, -math.inf

    def _kept(self) -> Kept:
        return Kept(self._timeline, {name: sheet.stored() for name, sheet in self.sheets.items()})

    def encoded(self) -> bytes:
        return msgspec.msgpack.encode(self._kept())

    def _mark(self, now: float) -> None:
        self._marked, self._next_mark = now, math.inf
        for name, sheet in self.sheets.items():
            rules, used = self._control.usage_so_far(name)
            sheet.mark(stretch := stretches(rules), used, now, are_keys=name != UNKEYED)
            self._next_mark = float(np.min((now // stretch + 1) * stretch, initial=self._next_mark))

    def follow(self, entry: entries.Entry) -> None:
        """Once the policy has taken the entry."""
        if isinstance(entry, entries.Configured | entries.Swept | entries.Erased):
            self._lay_out()
        elif isinstance(entry, entries.Corrected):
            constraint, _, key = entry.account[:-1].partition("[")
            if key and constraint in self.sheets:
                sheet, name = self.sheets[constraint], key
            else:
                sheet, name = self.sheets[UNKEYED], entry.account
            sheet.leave_out(sheet.number_of(name), entry.amount)

    def _shadow(self) -> Shadow | None:
        return None

    def overview(self, name: str, span: Span, now: float) -> PolicyOverview:
        policy, problem = self._control.policy, self._control.policy.problem
        total, history = self._timeline.read(SCALES[span], now)
        return PolicyOverview(
            name=name,
            kind=problem.kind,
            policy=problem.policy.name,
            goal="reward" if problem.kind == "dispatch" and problem.cost is None else "cost",
            time=now,
            rounds=policy.rounds,
            pending=self._control.pending_at(now),
            actions=list(problem.actions) if problem.kind == "dispatch" else [],
            keyed={name: each.column for name, each in self._control.directories.items()},
            in_dollars=budgets_in_dollars(problem),
            alarms=self._control.alarms(),
            refusing=self._timeline.refused_since(now - LATELY),
            step=SCALES[span].seconds,
            total=total,
            history=history,
            shadow=self._shadow(),
        )


class AllocateTallies(Tallies):
    _control: AllocateControl

    def __init__(self, control: AllocateControl, kept: Kept) -> None:
        super().__init__(control, kept)
        self._rounds, self._cost = control.totals()

    def count_round(self, now: float) -> None:
        """If one has just ended: on its decision if the row is known before, and otherwise on its feedback."""
        rounds, cost = self._control.totals()
        if rounds == self._rounds:
            return
        if not self._marked <= now < self._next_mark:
            self._mark(now)
        step, problem = self._timeline.present(now), self._control.policy.problem
        step.rounds += 1
        step.cost += cost - self._cost
        self._rounds, self._cost = rounds, cost
        if not in_arrays(problem) and len(items_of(problem)) <= _MOST_VARIABLES:
            amounts = dict(zip(items_of(problem), self._control.latest_allocation(), strict=True))
            add_into(step.allocation, amounts)
