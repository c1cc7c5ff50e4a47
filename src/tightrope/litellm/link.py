"""The line to the service: quick to give up for a caller who waits, and patient for a bill.

It uses aiohttp, which LiteLLM brings, because httpx would cost each request about a millisecond more.
"""

import asyncio
import logging
import math
import time
from itertools import islice

import aiohttp

from tightrope.client.attempts import Answer, Attempts, Target
from tightrope.client.calls import Call, Result
from tightrope.errors import InputError, ServiceError
from tightrope.litellm.settings import Settings

_log = logging.getLogger("tightrope.litellm")
_SECONDS_BETWEEN_PROBES = 0.25
_SECONDS_BETWEEN_WARNINGS = 60.0
_MOST_WARNINGS = 100
_DELIVERIES_AT_ONCE = 16
_FINAL = (403, 500)
"""These are about one call, and sending it again would not help."""


class Link:
    def __init__(self, settings: Settings) -> None:
        self._target = Target(settings.url, settings.policy, settings.token, settings.timeout)
        self._session: aiohttp.ClientSession | None = None
        self._deliveries = asyncio.Semaphore(_DELIVERIES_AT_ONCE)
        self._next_probe, self._warned = 0.0, dict[str, float]()
        self.is_away = False

    def check_worth_trying(self) -> None:
        """While the service is away, only one caller at a time waits to find out whether it is back."""
        if self.is_away:
            if time.monotonic() < self._next_probe:
                raise ServiceError("the service is away")
            self._next_probe = time.monotonic() + self._target.timeout

    async def ask(self, call: Call[Result]) -> Result:
        """Raises ServiceError if the service is away, and InputError if it refuses the call."""
        try:
            result = await self._try(call)
        except ServiceError as error:
            self.is_away, self._next_probe = True, time.monotonic() + _SECONDS_BETWEEN_PROBES
            self.warn(f"the service is away: {error}")
            raise
        if self.is_away:
            self.is_away = False
            self._warned.clear()
            _log.warning("tightrope: the service is back")
        return result

    async def deliver(self, call: Call[Result]) -> Result:
        """Ask until it is answered. Every try has the call's one idempotency key, so it counts once."""
        async with self._deliveries:
            while True:
                try:
                    return await self.ask(call)
                except ServiceError:
                    await asyncio.sleep(2 * _SECONDS_BETWEEN_PROBES)

    async def _try(self, call: Call[Result]) -> Result:
        if self._session is None:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        attempts = Attempts(self._target, call)
        # Each replica, and one more try for a kept connection that had been closed.
        for pause in islice(attempts, len(self._target.replicas) + 1):
            if pause:
                await asyncio.sleep(pause)
            url, headers, seconds = attempts.address()
            try:
                async with (
                    asyncio.timeout(seconds),
                    self._session.request(
                        call.verb, url, headers=headers, data=call.content, allow_redirects=False
                    ) as response,
                ):
                    answer = Answer(
                        response.status, await response.read(), response.headers.get("Retry-After", "")
                    )
            except (aiohttp.ClientError, TimeoutError) as error:
                attempts.failed(error)
                continue
            if answer.status in _FINAL:
                raise InputError(str(attempts.refusal(answer)))
            if (result := attempts.read(answer)) is not None:
                return result
        raise ServiceError(attempts.cause)

    def warn(self, message: str) -> None:
        """Each message at most once a minute, and only so many."""
        now = time.monotonic()
        if now - self._warned.get(message, -math.inf) < _SECONDS_BETWEEN_WARNINGS:
            return
        self._warned = {each: at for each, at in self._warned.items() if now - at < _SECONDS_BETWEEN_WARNINGS}
        if len(self._warned) < _MOST_WARNINGS:
            self._warned[message] = now
            _log.warning("tightrope: %s", message)
