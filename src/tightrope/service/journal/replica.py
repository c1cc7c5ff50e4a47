"""The one writer: lock, catch up, run a batch of requests, append and commit. Only then are there answers."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from time import perf_counter
from typing import Any

import msgspec

from tightrope.errors import InputError
from tightrope.service import logs
from tightrope.service.condition import Condition, PolicyCondition
from tightrope.service.journal.clock import Clock
from tightrope.service.journal.declared import Declared, apply_file, load_or_create
from tightrope.service.journal.follower import Follower
from tightrope.service.journal.history import index_old_entries
from tightrope.service.stores.store import VERSION, Line, Reading, Store, UnavailableError

_log = logging.getLogger("tightrope.service")
_encode = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


class Request(msgspec.Struct):
    policy: str
    method: str
    """Of `Served`. It gets the arguments, and then the time."""
    arguments: Sequence[Any] = ()
    key: str | None = None
    fingerprint: bytes = b""
    """Tells a retry from another request with the same key."""
    answer: bytes | Exception = b""
    is_retry: bool = False


class _Outcome(msgspec.Struct):
    """What a transaction has done, beyond its answers."""

    fresh: list[tuple[str, Set[str], list[Any]]] = []
    written: list[Follower] = []
    accepts_clock: bool = False


class Replica:
    """For one thread at a time."""

    def __init__(
        self,
        store: Store,
        problems: Mapping[str, Declared],
        keep_seconds: float,
        on_commit: Callable[[Sequence[tuple[str, Set[str], list[Any]]]], None] = lambda answers: None,
    ) -> None:
        """`on_commit` gets each policy, its constraints with `by`, and the answers of its requests that have run."""
        self.store, self._on_commit, self._failing = store, on_commit, False
        self.followers = {name: Follower(name, store, keep_seconds) for name in sorted(problems)}
        self._ahead: dict[str, float] = dict.fromkeys(problems, 0.0)
        try:
            # One transaction, so that a start that fails leaves the store to the release that wrote it.
            with store.transaction():
                found = store.migrate()
                changed = self._start(problems, is_indexed=found > 1)
        except UnavailableError as error:
            raise InputError(f"cannot open the store {store.name}: {error}") from None
        if found != VERSION:
            _log.warning("store migrated", extra={"fields": {"from": found, "to": VERSION}})
        for follower in changed:
            _log.info("problem file applied", extra={"fields": {"policy": follower.name}})
            follower.log_changes(str(problems[follower.name].path))
            follower.snapshot()  # An export reads the problem from it.

    def _start(self, problems: Mapping[str, Declared], is_indexed: bool) -> list[Follower]:
        """Returns the followers whose files have changed."""
        store, changed = self.store, []
        for name, follower in self.followers.items():
            position, reading = store.lock(name)
            try:
                with logs.about(name):
                    load_or_create(problems[name], follower, position)
            except InputError as error:
                raise InputError(f"{store.name}: cannot open the policy {name!r}: {error}") from None
            if not is_indexed:
                index_old_entries(store, name, follower.position)
        if reading.jump and not store.has_other_replicas():
            # Nobody has watched the clock meanwhile, so what was held back may since have been mended.
            store.accept_clock()
            _, reading = store.lock(name)
        self._clock = Clock(reading)
        self._clock.check_start(last_entry := max(map(store.last_time, self.followers)))
        for name, follower in self.followers.items():
            if self._clock.gap_at_start:
                follower.spare_keys(last_entry)
            with logs.about(name):
                lines = apply_file(problems[name], follower, self._clock.now)
            if lines:
                follower.write(lines)
                changed.append(follower)
            self._check_ledger_time(follower, self._clock.now)
        return changed

    def condition(self) -> Condition:
        """Any thread may ask."""
        policies = {
            name: PolicyCondition(
                not each.loading.is_failing, each.tidying.is_failing, each.failed_snapshots, self._ahead[name]
            )
            for name, each in self.followers.items()
        }
        clock = self._clock
        return Condition(not self._failing, clock.jump, clock.gap_at_start, clock.warnings(), policies)

    def run(
        self,
        batch: Sequence[Request],
        before_tidying: Callable[[], object] = lambda: None,
        before_commit: Callable[[], object] = lambda: None,
    ) -> None:
        """Give each request its answer, or the error that it met. The answers need not wait for tidying.

        After `before_commit`, the thread does little but wait for the disk.
        """
        by_policy, outcome = defaultdict(list), _Outcome()
        for request in batch:
            by_policy[request.policy].append(request)
        try:
            with self.store.transaction():
                # Every replica locks in this order, so none can deadlock.
                for name in sorted(by_policy):
                    with logs.about(name):
                        self._run_policy(self.followers[name], by_policy[name], outcome)
                if outcome.accepts_clock:
                    self.store.accept_clock()
                    _, accepted = self.store.lock(name)
                before_commit()
        except Exception as error:
            self._fail(batch, outcome, error)
            return
        if outcome.accepts_clock:
            self._read_clock(accepted)
        self._on_commit(outcome.fresh)
        for follower in outcome.written:
            follower.log_changes("a request")
        if self._failing and (outcome.written or self._probe(batch)):
            self._failing = False
            _log.info("store available again")
        untidy = [follower for follower in outcome.written if follower.is_untidy]
        if untidy or not self._clock.is_shared:
            before_tidying()
            self._share_clock()
            for follower in untidy:
                follower.tidy(self._clock.now)
        elif not outcome.written:
            for name in by_policy:  # The last writes may have come too soon after a look.
                self.followers[name].forewarn(self._clock.now)

    def _probe(self, batch: Sequence[Request]) -> bool:
        if any(request.method == "ping" for request in batch):
            with suppress(UnavailableError):
                with self.store.transaction():
                    self.store.probe()
                return True
        return False

    def _share_clock(self) -> None:
        if not self._clock.is_shared:
            with suppress(UnavailableError):  # The next batch tries again.
                with self.store.transaction():
                    self.store.share_jump(self._clock.jump, self._clock.latest.acceptances)
                self._clock.is_shared = True

    def _fail(self, batch: Sequence[Request], outcome: _Outcome, error: Exception) -> None:
        for follower in outcome.written:
            follower.forget()
        if not isinstance(error, UnavailableError):
            _log.error("batch rolled back", exc_info=error)
        elif not self._failing:
            _log.error("store unavailable", extra={"fields": {"cause": str(error)}})
        self._failing = True
        for request in batch:
            request.answer = UnavailableError("the store could not be written to")

    def _run_policy(self, follower: Follower, batch: Sequence[Request], outcome: _Outcome) -> None:
        """A fault of the policy comes before anything is written, so the transaction goes on without it."""
        if follower.loading.is_waiting or (now := self._level(follower)) is None:
            for request in batch:
                request.answer = UnavailableError(f"the policy {follower.name!r} cannot be loaded")
            return
        keys = [request.key for request in batch if request.key is not None]
        answered = self.store.answers(follower.name, keys) if keys else {}
        own, started = _Outcome(), perf_counter()
        try:
            lines = self._answer(follower, batch, answered, now, own)
        except self.store.failures:
            follower.forget()
            raise
        except Exception as error:
            follower.forget()
            _log.error("requests rolled back", exc_info=error, extra={"fields": {"policy": follower.name}})
            for request in batch:
                if request.answer is not error:  # The request that met the fault keeps it.
                    request.answer = UnavailableError("another request to the policy met a fault")
            return
        outcome.fresh += own.fresh
        outcome.accepts_clock |= own.accepts_clock
        if lines:
            outcome.written.append(follower)
            follower.write(lines)
            # With the writing, since a restart takes longer to read and repeat a line than it took to make.
            follower.work += perf_counter() - started

    def _level(self, follower: Follower) -> float | None:
        """Lock the policy and catch up. Returns the time, or None if the policy cannot be loaded."""
        position, reading = self.store.lock(follower.name)
        started = perf_counter()
        try:
            if position is None:
                raise InputError("the store no longer has it")
            journal_time = follower.catch_up(position)
        except self.store.failures:
            raise
        except Exception as error:
            follower.forget()
            wait = follower.loading.fail(perf_counter() - started)
            fields = {"policy": follower.name, "cause": repr(error), "retry_seconds": wait}
            _log.error("policy cannot be loaded", extra={"fields": fields})
            return None
        follower.loading.succeed()
        now = self._read_clock(reading, journal_time)
        self._check_ledger_time(follower, now)
        return now

    def _read_clock(self, reading: Reading, journal_time: float = -math.inf) -> float:
        if self._clock.jump > 0 and reading.acceptances != self._clock.latest.acceptances:
            for follower in self.followers.values():
                follower.spare_keys(self._clock.now)
        return self._clock.read(reading, journal_time)

    def _check_ledger_time(self, follower: Follower, now: float) -> None:
        if (ahead := follower.seconds_ahead(now)) and not self._ahead[follower.name]:
            fields = {"policy": follower.name, "seconds": ahead, "advice": "if the clock is right, rewind it"}
            _log.error("ledger is ahead of the clock", extra={"fields": fields})
        self._ahead[follower.name] = ahead

    def _answer(
        self,
        follower: Follower,
        batch: Sequence[Request],
        answered: dict[str, tuple[bytes, bytes]],
        now: float,
        outcome: _Outcome,
    ) -> list[Line]:
        lines, served = list[Line](), follower.served
        made, fresh, with_keys = served.made, list[Any](), list[tuple[int, Request, bytes]]()
        outcome.fresh.append((follower.name, served.keyed_constraints, fresh))
        # A look-up reads the journal beside the policy, so it must come while the two agree.
        if look_ups := [request for request in batch if request.method == "look_up"]:
            batch = look_ups + [request for request in batch if request.method != "look_up"]
        for request in batch:
            if (key := request.key) in answered:
                _repeat(request, *answered[key])
                continue
            if (method := request.method) == "rewind":
                lines += follower.take_lines(now)  # It may change the time.
            try:
                answer = getattr(served, method)(*request.arguments, now)
                request.answer = content = _encode(answer)
            except Exception as error:
                request.answer = error
                if not isinstance(error, InputError):
                    raise
                continue
            if method == "accept_clock":
                outcome.accepts_clock = True
            elif method == "rewind":
                fields = {"policy": follower.name, "to": request.arguments[0].time}
                _log.warning(
                    "ledger rewound", extra={"fields": fields | {"reason": request.arguments[0].reason}}
                )
                # If it is the held time that is wrong, the next request would undo the rewind.
                if self._clock.is_vouched_for(served.control.latest_time):
                    outcome.accepts_clock, now = True, self._clock.latest.time
            fresh.append(answer)
            if key is not None:
                answered[key] = request.fingerprint, content
                with_keys.append((len(lines) + len(made) - 1, request, content))
        if lines or made:  # A mere reading changes nothing.
            served.end_overdue(now)
        lines += follower.take_lines(now)
        for last_of_its_own, request, content in with_keys:
            line = lines[last_of_its_own]
            line.key, line.request, line.answer = request.key, request.fingerprint, content
        return lines

    def close(self) -> None:
        """Leave snapshots, so that the next start has nothing to repeat."""
        try:
            for follower in self.followers.values():
                if follower.has_unsaved_entries:
                    follower.snapshot()
            with suppress(*self.store.failures, UnavailableError):
                self.store.give_back_room()
        finally:
            self.store.close()


def _repeat(request: Request, fingerprint: bytes, answer: bytes) -> None:
    if fingerprint == request.fingerprint:
        request.answer, request.is_retry = answer, True
    else:
        request.answer = InputError(
            "this Idempotency-Key was used for another request; make a new one for each"
        )
