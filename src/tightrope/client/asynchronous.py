"""The client whose calls are awaited."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, Self, TypeVar
from urllib.parse import urlsplit

from tightrope.client import calls
from tightrope.client.accounts import Listing
from tightrope.client.attempts import Answer, Attempts, Target
from tightrope.client.blocking import Client
from tightrope.client.calls import Call, Result
from tightrope.client.pool import Pool, Pools
from tightrope.errors import InputError, NotPendingError, ServiceError
from tightrope.ledger.calendar import Time
from tightrope.problem.values import PerItem
from tightrope.rows.arguments import Row, Usage
from tightrope.service.messages import PastDecision
from tightrope.types import AccountStatement, Decision

_log = logging.getLogger("tightrope")
_MOST_TAKEN_BACK = 1000
"""At once. In an outage, each would otherwise go on retrying for as long as the timeout."""

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _as_in_client(method: _Method) -> _Method:
    method.__doc__ = getattr(Client, method.__name__).__doc__
    return method


class Tries(Generic[Result]):
    """One call's attempts, through one event loop's connections."""

    def __init__(self, pool: Pool, target: Target, call: Call[Result]) -> None:
        self._pool, self._call, self._attempts = pool, call, Attempts(target, call)
        self.may_have_arrived = False

    async def result(self, most_tries: int | None = None) -> Result:
        """Each time that it is asked for, it has the whole timeout, and the same idempotency key."""
        self._attempts.restart()
        for pause in islice(self._attempts, most_tries):
            if pause:
                await asyncio.sleep(pause)
            try:
                answer = await self._send()
            except OSError as error:
                self._attempts.failed(error)
            else:
                if (result := self._attempts.read(answer)) is not None:
                    return result
        raise self._attempts.given_up()

    async def _send(self) -> Answer:
        async with asyncio.timeout(self._attempts.seconds_left()) as limit, self._pool.places:
            address, headers, seconds = self._attempts.address()
            limit.reschedule(asyncio.get_running_loop().time() + seconds)
            connection = await self._pool.connection(url := urlsplit(address))
            self.may_have_arrived = True
            return await connection.exchange(self._call.verb, url, headers, self._call.content)


class AsyncClient:
    """`Client` for asyncio: the same calls, retries and errors, awaited.

    It is safe to share between tasks and event loops, and to inherit through a fork. If a task is cancelled while
    it waits for a decision, that decision is cancelled too, in the background, so that it holds no budget.

    Parameters
    ----------
    url, policy, token, timeout
        As for `Client`.

    Examples
    --------
    Nothing is sent until the first call, and making a client needs no event loop.

    >>> AsyncClient("http://127.0.0.1:8080", "router", timeout=2)
    <tightrope.AsyncClient of 'router'>
    """

    def __init__(
        self, url: str | Sequence[str], policy: str, *, token: str | None = None, timeout: float = 30.0
    ) -> None:
        self._target, self._pools = Target(url, policy, token, timeout), Pools()

    def __repr__(self) -> str:
        return f"<tightrope.AsyncClient of {self._target.policy!r}>"

    async def accounts(self) -> dict[str, AccountStatement]:
        """Every account, by name. With over 1,000 keys, they are read page by page."""
        listing = Listing(await self._make(calls.status()))
        while call := listing.next_call():
            listing.add(await self._make(call))
        return listing.accounts

    async def account(self, name: str) -> AccountStatement:
        """One account.

        Parameters
        ----------
        name
            Its name in `accounts`, such as "team[search]".
        """
        return await self._make(calls.account(name))

    async def rounds(self) -> int:
        """How many jobs have been decided."""
        return (await self._make(calls.status())).rounds

    async def pending(self) -> int:
        """How many decisions wait for their bill or feedback."""
        return (await self._make(calls.status())).pending

    @_as_in_client
    async def decide(
        self, row: Row | None = None, *, explain: bool = False, ahead: Mapping[str, Any] | None = None
    ) -> Any:
        # An allocation holds nothing, and cannot be cancelled.
        return await self._make(
            calls.decide(row, explain, ahead), lambda made: [made] if isinstance(made, Decision) else []
        )

    @_as_in_client
    async def decide_many(self, rows: Iterable[Row], *, explain: bool = False) -> list[Decision]:
        return (await self._make(calls.decide_many(rows, explain), lambda batch: batch.decisions)).decisions

    @_as_in_client
    async def record(
        self,
        row: Row | None,
        action: str,
        probability: float | None = None,
        *,
        enforce: bool = False,
        explain: bool = False,
    ) -> Decision:
        # Without `enforce`, the action is taken whatever the answer, so its record must stand.
        call = calls.record(row, action, probability, enforce, explain)
        answer = await self._make(call, (lambda recorded: [calls.as_decision(recorded)]) if enforce else None)
        return calls.as_decision(answer)

    @_as_in_client
    async def settle(self, id: str, usage: Usage | None = None, *, aliases: Sequence[str] = ()) -> None:
        await self._make(calls.settle(id, usage, aliases))

    @_as_in_client
    async def rate(self, id: str, reward: float | None = None, *, cost: float | None = None) -> None:
        await self._make(calls.rate(id, reward, cost))

    @_as_in_client
    async def look_up(self, id: str) -> PastDecision:
        return await self._make(calls.look_up(id))

    @_as_in_client
    async def delete_key(self, account: str) -> None:
        await self._make(calls.delete_key(account))

    @_as_in_client
    async def learn(
        self,
        id: str,
        reward: float | Mapping[str, Any] | None = None,
        *,
        cost: float | None = None,
        usage: Usage | None = None,
        final: bool = True,
    ) -> None:
        await self._make(calls.learn(id, reward, cost, usage, final))

    @_as_in_client
    async def learn_many(
        self,
        ids: Sequence[str],
        reward: Iterable[float | None] | None = None,
        *,
        cost: Iterable[float | None] | None = None,
        usage: Mapping[str, Iterable[float | None]] | None = None,
        final: bool = True,
    ) -> None:
        await self._make(calls.learn_many(ids, reward, cost, usage, final))

    @_as_in_client
    async def cancel(self, id: str) -> None:
        await self._make(calls.cancel(id))

    @_as_in_client
    async def correct(self, account: str, amount: float, *, reason: str, time: Time | None = None) -> None:
        await self._make(calls.correct(account, amount, reason, time))

    @_as_in_client
    async def set_limit(self, name: str, allowance: PerItem | None) -> None:
        await self._make(calls.set_limit(name, allowance))

    @_as_in_client
    async def rewind(self, time: Time, *, reason: str) -> None:
        await self._make(calls.rewind(time, reason))

    async def aclose(self) -> None:
        """Finish cancelling abandoned decisions, and close this loop's idle connections. It can still be used."""
        await (await self._pools.current()).close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def _make(
        self, call: Call[Result], decisions_in: Callable[[Result], list[Decision]] | None = None
    ) -> Result:
        """With `decisions_in`, what the call decides is taken back if its task is cancelled."""
        pool = await self._pools.current()
        tries = Tries(pool, self._target, call)
        try:
            return await tries.result()
        except asyncio.CancelledError:
            if decisions_in and tries.may_have_arrived and len(pool.background) < _MOST_TAKEN_BACK:
                pool.start(self._take_back(tries, decisions_in))
            raise

    async def _take_back(
        self, tries: Tries[Result], decisions_in: Callable[[Result], list[Decision]]
    ) -> None:
        """Under the same key, the request gets the answer that was missed."""
        try:
            with suppress(InputError):  # Then nothing was decided.
                for decision in decisions_in(await tries.result()):
                    if decision.action is not None:
                        with suppress(NotPendingError):
                            await self.cancel(decision.id)
        except ServiceError as error:
            _log.warning("a cancelled task's decision may stay pending until it expires: %s", error)
