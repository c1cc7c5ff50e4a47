"""The line to the service: quick to give up for a caller who waits, and patient for a bill."""

import asyncio
import logging
import math
import time

from tightrope.client.asynchronous import Tries
from tightrope.client.attempts import CallRefusedError, Target
from tightrope.client.calls import Call, Result
from tightrope.client.pool import Pools
from tightrope.errors import InputError, ServiceError
from tightrope.litellm.settings import Settings

_log = logging.getLogger("tightrope.litellm")
_SECONDS_BETWEEN_PROBES = 0.25
_SECONDS_BETWEEN_WARNINGS = 60.0
_MOST_WARNINGS = 100
_DELIVERIES_AT_ONCE = 16


class Link:
    def __init__(self, settings: Settings) -> None:
        self._target = Target(settings.url, settings.policy, settings.token, settings.timeout)
        self._pools = Pools()
        self._deliveries = asyncio.Semaphore(_DELIVERIES_AT_ONCE)
        self._next_probe, self._warned = 0.0, dict[str, float]()
        self.is_away = False
        self.address = " and ".join(replica.policy_url for replica in self._target.replicas)

    def check_worth_trying(self) -> None:
        """While the service is away, only one caller at a time waits to find out whether it is back."""
        if self.is_away:
            if time.monotonic() < self._next_probe:
                raise ServiceError("the service is away")
            self._next_probe = time.monotonic() + self._target.timeout

    async def ask(self, call: Call[Result]) -> Result:
        """Raises ServiceError if the service is away, and InputError if it refuses the call."""
        tries = Tries(await self._pools.current(), self._target, call)
        try:
            # Each replica, and one more try for a kept connection that had been closed.
            result = await tries.result(len(self._target.replicas) + 1)
        except CallRefusedError as error:
            raise InputError(str(error)) from None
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

    def warn(self, message: str) -> None:
        """Each message at most once a minute, and only so many."""
        now = time.monotonic()
        if now - self._warned.get(message, -math.inf) < _SECONDS_BETWEEN_WARNINGS:
            return
        self._warned = {each: at for each, at in self._warned.items() if now - at < _SECONDS_BETWEEN_WARNINGS}
        if len(self._warned) < _MOST_WARNINGS:
            self._warned[message] = now
            _log.warning("tightrope: %s", message)
