"""The routes that are about the whole service, and not one policy."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec

from tightrope.service import messages, overview
from tightrope.service.http import dashboard, openapi
from tightrope.service.http.access import Access
from tightrope.service.http.decoding import decoded, query_of
from tightrope.service.http.exchange import JSON, Exchange, Reply
from tightrope.service.http.metrics import CONTENT_TYPE, Metrics
from tightrope.service.journal.queue import Queue
from tightrope.service.journal.replica import Request
from tightrope.service.stores.store import UnavailableError


class GeneralRoutes:
    def __init__(self, names: list[str], queue: Queue, access: Access, metrics: Metrics) -> None:
        self._names, self._queue, self._access, self._metrics = names, queue, access, metrics

    async def read_in_slices(self, name: str, constraint: str) -> None:
        """Each slice of many keys waits its turn among the decisions. The request that follows reports any error."""
        while await self._queue.ask(Request(name, "read_on", [constraint])) == b"false":
            pass

    async def accept_clock(self, exchange: Exchange) -> Reply:
        decoded(msgspec.json.Decoder(messages.Acceptance), exchange.body)
        answers = await self._ask_each("accept_clock")
        return 200, JSON, next(iter(answers.values()))

    async def _ask_each(self, method: str, *arguments: Any) -> dict[str, bytes]:
        """The answers of the policies that can give one. It is an error if none can."""
        found = await asyncio.gather(
            *(self._queue.ask(Request(name, method, arguments)) for name in self._names)
        )
        if isinstance(first := found[0], Exception) and not any(isinstance(each, bytes) for each in found):
            raise first
        return {name: each for name, each in zip(self._names, found, strict=True) if isinstance(each, bytes)}

    async def policies(self, exchange: Exchange) -> Reply:
        statuses = await self._ask_each("status")
        body: dict[str, Any] = {"policies": [msgspec.Raw(status) for status in statuses.values()]}
        if unavailable := [name for name in self._names if name not in statuses]:
            body["unavailable"] = unavailable
        return 200, JSON, msgspec.json.encode(body)

    async def overview(self, exchange: Exchange) -> Reply:
        found = await self._ask_each("overview", query_of(overview.OverviewQuery, exchange.query))
        policies: list[Any] = [msgspec.Raw(each) for each in found.values()]
        unavailable, condition = [name for name in self._names if name not in found], self._queue.condition()
        warnings = condition.warnings()
        if not condition.is_writable:
            warnings.insert(0, "the last write to the store failed, so jobs get no decision")
        return 200, JSON, msgspec.json.encode(overview.Overview(policies, unavailable, warnings))

    async def health(self, exchange: Exchange) -> Reply:
        try:
            await self._ask_each("ping")
        except UnavailableError:
            raise UnavailableError("no policy can be served") from None  # The cause may name one.
        if not (condition := self._queue.condition()).is_writable:
            raise UnavailableError("the store could not be written to")
        warnings = condition.warnings()
        return 200, JSON, msgspec.json.encode(messages.Health("warning" if warnings else "ok", warnings))

    async def metrics(self, exchange: Exchange) -> Reply:
        statuses = None
        with suppress(UnavailableError):
            if not self._queue.condition().is_writable:
                await self._ask_each("ping")  # Finds out whether it still is not.
            found = {
                name: msgspec.json.decode(each) for name, each in (await self._ask_each("status")).items()
            }
            for name, status in found.items():
                for constraint in status["keys"]:
                    await self.read_in_slices(name, constraint)
            gauges = await self._ask_each("gauges")
            statuses = [
                found[name] | {"gauges": msgspec.json.decode(gauges[name])}
                for name in found
                if name in gauges
            ]
        content = self._metrics.render(statuses, len(self._queue), self._queue.condition())
        return 200, f"content-type: {CONTENT_TYPE}\r\n".encode(), content

    async def schema(self, exchange: Exchange) -> Reply:
        names = self._names if self._access.knows(exchange.headers) else []
        return 200, JSON, msgspec.json.encode(openapi.document(names, self._access.has_token))

    async def page(self, exchange: Exchange) -> Reply:
        content, policy = dashboard.page()
        stated = f"content-type: text/html; charset=utf-8\r\ncontent-security-policy: {policy}\r\n".encode()
        return 200, stated, content.encode()
