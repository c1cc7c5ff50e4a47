"""One policy in this process, kept level with its journal."""

import logging
import math
from time import perf_counter

from tightrope.allocate.allocator import Allocator
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.errors import InputError
from tightrope.loading import restored
from tightrope.persistence.format import decode
from tightrope.problem import Problem
from tightrope.service.journal import entries
from tightrope.service.journal.backoff import Backoff
from tightrope.service.journal.clock import TOLERANCE
from tightrope.service.journal.differences import log_changes
from tightrope.service.journal.dispatching import ServedDispatcher
from tightrope.service.journal.erasure import Erasure
from tightrope.service.journal.history import Index
from tightrope.service.journal.served import Served, ServedAllocator
from tightrope.service.journal.tallies import tallies
from tightrope.service.journal.tallies.forewarning import Forewarning
from tightrope.service.stores.decisions import Mention
from tightrope.service.stores.store import Line, Store, Stored

_log = logging.getLogger("tightrope.service")

SNAPSHOT_WORK = 1.0
"""Seconds of work, which a restart would have to repeat, after which a snapshot is due."""
_SNAPSHOT_SHARE = 0.1
"""The most of the work that goes to snapshots, however large they are."""
_SNAPSHOT_AGE = 3600.0
"""A policy with little work must have its journal pruned too."""
_PRUNE_ENTRIES, _PRUNE_SECONDS = 512, 1.0
"""How often the journal is pruned. Small steps keep each transaction short."""


class Follower:
    """If a transaction that used it fails, `forget`: the policy may be ahead of the journal.

    `tidy` and `snapshot` have transactions of their own, so that their failure costs no request.
    """

    served: Served

    def __init__(self, name: str, store: Store, keep_seconds: float) -> None:
        self.name, self._store, self._keep_seconds = name, store, keep_seconds
        self.position = -1
        """Of the last entry that the policy has taken; -1 while it is not loaded."""
        self.work = 0.0
        self.loading, self.tidying = Backoff(store.monotonic, 1.0, 30.0), Backoff(store.monotonic, 5.0, 600.0)
        self.failed_snapshots = 0
        self._last_line: tuple[float, bytes] | None = None
        self._connection_number = store.connection_number
        self._snapshot_position, self._snapshot_time, self._snapshot_work = -1, 0.0, 0.0
        self._pruned_position, self._pruned_time = 0, -math.inf
        self._spared_since, self._spared_until = math.inf, -math.inf
        self._logged_problem: Problem | None = None
        self._logged_position = -1
        self._forewarning = Forewarning(name)
        self._index, self._mentions = Index(name), list[Mention]()
        self._erasures: list[tuple[Erasure, int]] = []

    def forget(self) -> None:
        self.position, self._index, self._mentions, self._erasures = -1, Index(self.name), [], []
        vars(self).pop("served", None)  # Its memory is needed to load it again.

    def _serve(self, policy: Dispatcher | Allocator, declared: bytes, kept: tallies.Kept) -> None:
        if isinstance(policy, Dispatcher):
            self.served = ServedDispatcher(self.name, policy, declared, kept, self._store)
        else:
            self.served = ServedAllocator(self.name, policy, declared, kept)

    def create(self, policy: Dispatcher | Allocator, declared: bytes) -> None:
        self._serve(policy, declared, tallies.Kept())
        self.position, self._snapshot_position, self._snapshot_time = 0, 0, self._store.monotonic()
        self._store.keep(self.name, self._as_stored())
        self.served.write()

    def _as_stored(self) -> Stored:
        served = self.served
        return Stored(self.position, served.declared, served.control.encoded(), served.tallies.encoded())

    def _check_history(self) -> None:
        """Behind a new connection there may be a restored backup, or a standby that lacks the last entries."""
        if self._connection_number != self._store.connection_number:
            if self._last_line is None or self._store.line(self.name, self.position) != self._last_line:
                self.forget()
            self._connection_number = self._store.connection_number

    def catch_up(self, snapshot_position: int) -> float:
        """Restore what was recorded since this process last looked. Nothing is decided again.

        Returns the time of the last entry that it found, or -inf.
        """
        self._check_history()
        latest = -math.inf
        if snapshot_position > self.position:
            self._load()
            latest = self._store.last_time(self.name)
        if snapshot_position != self._snapshot_position:
            self._note_snapshot(snapshot_position)
        for position, latest, entry in self._store.entries_after(self.name, self.position):
            started = perf_counter()
            if position != self.position + 1:
                raise InputError(f"entry {self.position + 1} of its journal is missing")
            try:
                self.served.replay(entries.decode(entry), latest)
            except ValueError as error:
                raise InputError(f"entry {position} of its journal cannot be restored: {error}") from None
            self.position, self._last_line = position, (latest, entry)
            self.work += perf_counter() - started
            self._log_news()
        if self._logged_problem is not None:
            self.log_changes("the store")  # It may have been restored from a backup.
        return latest

    def _load(self) -> None:
        self.forget()
        position, declared, content, tallied = self._store.stored(self.name)
        saved = decode(content)
        del content
        self._serve(restored(saved), declared, tallies.decode(tallied))
        self.position, self._snapshot_position, self._last_line = position, -1, None
        self._log_news()

    def _log_news(self) -> None:
        """What a start or a reload merely repeats is not news."""
        if self._logged_problem is not None and self.position > self._logged_position:
            self.log_changes("another replica")

    def log_changes(self, source: str) -> None:
        problem = self.served.policy.problem
        if self._logged_problem is not None and problem is not self._logged_problem:
            log_changes(self.name, self._logged_problem, problem, source)
        self._logged_problem, self._logged_position = problem, self.position

    def take_lines(self, now: float) -> list[Line]:
        """The entries that the policy has just made, as the journal's next lines."""
        name, served, first = self.name, self.served, self.position + 1
        if not (made := served.made):
            return []
        contents = enumerate(map(entries.encode, made), first)
        lines = [Line(name, position, now, content) for position, content in contents]
        self._mentions += self._index.mentions(first, made)
        if served.erasures:
            erased = (position for position, entry in enumerate(made, first) if type(entry) is entries.Erased)
            self._erasures += zip(served.erasures, erased, strict=True)
            served.erasures.clear()
        self.position, self._last_line = lines[-1].position, (now, lines[-1].entry)
        made.clear()
        return lines

    def write(self, lines: list[Line]) -> None:
        """Append all the lines that were taken, and store what goes with them."""
        self._store.append(lines)
        self._store.add_mentions(self._mentions)
        self.served.write()
        self._forewarning.note_write()
        for erasure, position in self._erasures:
            erasure.carry_out(self._store, self.name, position)
        if self._erasures:
            # The other replicas load it, in place of the entries that have changed.
            self._store.keep(self.name, self._as_stored())
            self._note_snapshot(self.position)
        self._mentions, self._erasures = [], []

    def seconds_ahead(self, now: float) -> float:
        """How far a wrong time has left the ledger ahead of the clock; 0 if it has not."""
        ahead = self.served.control.latest_time - now if self.position >= 0 else 0.0
        return ahead if ahead > TOLERANCE else 0.0

    def spare_keys(self, time_before: float) -> None:
        """The time has leapt from `time_before`. If that was a mistake, the keys since are still needed."""
        self._spared_since = time_before - self._keep_seconds
        self._spared_until = self._store.monotonic() + self._keep_seconds

    @property
    def has_unsaved_entries(self) -> bool:
        return self.position > self._snapshot_position

    def _is_snapshot_due(self) -> bool:
        enough = max(SNAPSHOT_WORK, self._snapshot_work / _SNAPSHOT_SHARE)
        is_old = self._store.monotonic() - self._snapshot_time > _SNAPSHOT_AGE
        return self.has_unsaved_entries and (self.work > enough or is_old) and not self.tidying.is_waiting

    def _is_pruning_due(self) -> bool:
        is_old = self._store.monotonic() - self._pruned_time > _PRUNE_SECONDS
        return is_old or self.position - self._pruned_position > _PRUNE_ENTRIES

    @property
    def is_untidy(self) -> bool:
        return self._is_snapshot_due() or self._is_pruning_due() or self._forewarning.is_due

    def tidy(self, now: float) -> None:
        """Warn of budgets, take a snapshot, and drop old entries, when each is due."""
        self.forewarn(now)
        if self._is_snapshot_due():
            self.snapshot()
        if not self._is_pruning_due():
            return
        self._pruned_position, self._pruned_time = self.position, self._store.monotonic()
        before = now - self._keep_seconds
        if self._pruned_time < self._spared_until:
            before = min(before, self._spared_since)
        try:
            with self._store.transaction():
                self._store.prune(self.name, before, now + TOLERANCE, 4 * _PRUNE_ENTRIES)
            self._store.give_back_room()
        except Exception as error:
            _log.warning("journal not pruned", extra={"fields": {"policy": self.name, "cause": repr(error)}})

    def forewarn(self, now: float) -> None:
        if self._forewarning.is_due and self.position >= 0:
            try:
                self._forewarning.look(self.served.outlooks, self.served.tallies, now)
            except Exception as error:
                _log.error("budgets not checked", exc_info=error, extra={"fields": {"policy": self.name}})

    def snapshot(self) -> None:
        """It only shortens the next start, since the journal keeps all that no snapshot has."""
        started = perf_counter()
        try:
            stored = self._as_stored()
            with self._store.transaction():
                position, _ = self._store.lock(self.name)
                self._check_history()
                if position is None or position >= self.position:
                    return
                self._store.keep(self.name, stored)
        except Exception as error:
            self.failed_snapshots += 1
            wait = self.tidying.fail(perf_counter() - started)
            fields = {"policy": self.name, "cause": repr(error), "retry_seconds": wait}
            _log.error("snapshot failed; nothing is lost", extra={"fields": fields})
            return
        self._note_snapshot(self.position)
        self._snapshot_work = perf_counter() - started
        _log.debug("snapshot", extra={"fields": {"policy": self.name, "bytes": len(stored.snapshot)}})

    def _note_snapshot(self, position: int) -> None:
        self._snapshot_position, self._snapshot_time, self.work = position, self._store.monotonic(), 0.0
        self.tidying.succeed()
