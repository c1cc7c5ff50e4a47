"""Each call of a model as a decision of the service: admitted before it, and billed or cancelled after it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from tightrope.client import calls
from tightrope.client.calls import Call
from tightrope.errors import InputError, NotPendingError, ServiceError
from tightrope.litellm.layout import Job, Layout
from tightrope.litellm.link import Link
from tightrope.litellm.offers import Offer
from tightrope.litellm.settings import Settings
from tightrope.problem import Problem
from tightrope.problem.gateway import HOLD

_LAYOUT_SECONDS = 2.0
"""A changed problem file takes a restart of the service, which lasts longer than this."""
_SECONDS_BETWEEN_TRIES = 0.5
_SECONDS_FOR_THE_ANSWER = 0.003
"""A bill waits so long, so that it does not hold up the answer on its way to the caller."""
_Result = TypeVar("_Result")
_Send = Callable[[Call[Any]], Awaitable[Any]]


class DeclinedError(Exception):
    def __init__(self, account: str | None, is_budget: bool, others_fit: bool) -> None:
        self.account, self.is_budget, self.others_fit = account, is_budget, others_fit


class Funds(NamedTuple):
    left: float
    held: float


@dataclass
class Booking:
    job: Job
    offers: list[Offer]
    """The deployments that it is good for."""
    id: str | None = None
    layout: Layout | None = None
    """Both are None until the service has it."""
    sending: "asyncio.Task[None] | None" = None
    """Its latest message that nobody waits for. The next one goes after it."""


class Books:
    def __init__(self, settings: Settings) -> None:
        self.link, self._most_queued = Link(settings), settings.max_queued
        self._queued: set[asyncio.Task[None]] = set()
        self._layout: Layout | None = None
        self._stated: object = None
        self._layout_read, self._looking = -math.inf, asyncio.Lock()

    @property
    def is_full(self) -> bool:
        return len(self._queued) >= self._most_queued

    @property
    def wants_baseline(self) -> bool:
        return self._layout is None or self._layout.baseline_column is not None

    def announce(self, mode: str) -> None:
        """Say so in the log, once the service has answered with a problem that suits the plug-in."""

        async def when_ready() -> None:
            await self._wait_for_layout()
            self.link.warn(f"ready, {mode}, with {self.link.address}")

        self._queue(when_ready())

    async def admit(self, job: Job, offer: Offer | None, *, is_judge: bool = False) -> Booking:
        """Hold money for the offer's model or, with None, for the one that the policy chooses."""
        self.link.check_worth_trying()
        if is_judge and "team_budget" not in (await self._read_layout()).row(job):
            raise InputError('the judge needs a constraint with by = "team" and at_most = "team_budget"')
        layout, decision = await self._enter(job, offer, True, self._ask_or_withdraw)
        if decision.action is None:
            limit = decision.declined_by
            is_budget = limit is not None and limit.partition("[")[0] in layout.budgets
            raise DeclinedError(limit, is_budget, bool(list(decision.ranking)))
        offers = [each for each in job.offers if layout.action_of(each) == decision.action]
        return Booking(job, offers, decision.id, layout)

    async def funds(self, job: Job) -> dict[str, Funds]:
        """Of each hard budget that the job must fit; none if they cannot be read."""
        found = {}
        try:
            layout = await self._read_layout()
            for name, budget in layout.accounts(layout.row(job)).items():
                if budget.hard:
                    account = await self.link.ask(calls.account(name))
                    found[name] = Funds(account.balance + budget.overdraft, account.held)
        except (InputError, ServiceError) as error:
            self.link.warn(f"a refusal could not say what is left: {error}")
            return {}
        return found

    def record(self, job: Job, offer: Offer) -> Booking:
        """Book a call that goes ahead whatever the service says, and whenever it hears of it."""
        booking = Booking(job, [offer])

        async def send() -> None:
            layout, decision = await self._enter(job, offer, False, self.link.deliver)
            booking.id, booking.layout = decision.id, layout

        if self.is_full:
            self.link.warn("too many messages are waiting for the service, so calls are going unrecorded")
        else:
            self._queue(send(), booking)
        return booking

    def settle(self, booking: Booking, cost: float | None, aliases: Sequence[str] = ()) -> None:
        """A cost of None cancels it: the model did no work, so there is nothing to learn."""
        if booking.id or booking.sending:
            self._queue(self._settle(booking, cost, aliases), booking)

    def rate(self, booking: Booking, reward: float) -> None:
        async def send() -> None:
            if booking.id:
                with suppress(NotPendingError):  # A user's rating came first, and stands.
                    await self.link.deliver(calls.rate(booking.id, reward, None))

        if not self.is_full:
            self._queue(send(), booking)

    async def _enter(self, job: Job, offer: Offer | None, enforce: bool, send: _Send) -> tuple[Layout, Any]:
        def call_for(layout: Layout) -> Call[Any]:
            if offer is None:
                return calls.decide(layout.row(job), False)
            return calls.record(layout.row(job), layout.action_of(offer), None, enforce, False)

        read = self._read_layout if enforce else self._wait_for_layout
        layout = await read()
        try:
            return layout, await send(call_for(layout))
        except InputError:
            self._layout_read = -math.inf
            if (newer := await read()) is layout:
                raise
        return newer, await send(call_for(newer))

    async def _ask_or_withdraw(self, call: Call[_Result]) -> _Result:
        """If the answer is lost, the service may be holding money all the same. Asking again gives the id."""

        async def withdraw() -> None:
            decision: Any = await self.link.deliver(call)
            await self.link.deliver(calls.cancel(decision.id))

        try:
            return await self.link.ask(call)
        except (ServiceError, asyncio.CancelledError):
            if not self.is_full:
                self._queue(withdraw())
            raise

    async def _settle(self, booking: Booking, cost: float | None, aliases: Sequence[str]) -> None:
        if booking.id is None or booking.layout is None:
            return
        await asyncio.sleep(_SECONDS_FOR_THE_ANSWER)
        budgets = booking.layout.budgets.keys() & (await self._wait_for_layout()).budgets.keys()
        bill = calls.settle(booking.id, dict.fromkeys(budgets, cost), aliases)
        try:
            await self.link.deliver(calls.cancel(booking.id) if cost is None else bill)
        except NotPendingError:
            await self._refund(booking.id, booking.layout, booking.job, cost or 0.0)

    async def _refund(self, id: str, layout: Layout, job: Job, cost: float) -> None:
        """The decision ended before its bill came, by expiry or by feedback, and was charged its whole hold."""
        past, row = await self.link.deliver(calls.look_up(id)), layout.row(job)
        if past.state != "cancelled" and not past.usage:
            amount = cost - row[HOLD.format(action=past.action)]
            for account in layout.accounts(row):
                await self.link.deliver(calls.correct(account, amount, f"the bill of {id}", past.time))

    async def _read_layout(self) -> Layout:
        if self._layout is None or time.monotonic() - self._layout_read > _LAYOUT_SECONDS:
            stated = (await self.link.ask(calls.statement())).problem
            if self._layout is None or stated != self._stated:
                self._layout, self._stated = Layout(Problem(**stated)), stated
            self._layout_read = time.monotonic()
        return self._layout

    async def _wait_for_layout(self) -> Layout:
        """A wrong policy or problem is the operator's to mend, and no reason to lose what waits."""
        async with self._looking:
            while True:
                try:
                    return await self._read_layout()
                except InputError as error:
                    self.link.warn(str(error))
                except ServiceError:
                    pass
                await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    def _queue(self, work: Coroutine[Any, Any, None], booking: Booking | None = None) -> None:
        earlier = booking and booking.sending

        async def in_turn() -> None:
            if earlier:
                await earlier
            try:
                await work
            except InputError as error:
                self.link.warn(f"the service refused a message: {error}")

        self._queued.add(task := asyncio.create_task(in_turn()))
        task.add_done_callback(self._queued.discard)
        if booking:
            booking.sending = task
