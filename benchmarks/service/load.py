"""Callers that cost far less than a server does: each sends its next request when the last is answered."""

import asyncio
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
import uvloop

CONNECTIONS = 64
_BODY = b'{"row":{"subject":"subject %02d","words":%4d}}'
_KEYED_BODY = _BODY.replace(b"}}", b',"user":"%07d"}}')
_REQUEST = (
    b"POST /v1/policies/router/%s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    b"Idempotency-Key: %032x\r\nContent-Length: %d\r\n\r\n%s"
)


class Load(NamedTuple):
    per_second: float
    p50_ms: float
    p99_ms: float


class Target(NamedTuple):
    port: int
    body: Callable[[int], bytes]
    """Of 128 random bits."""
    is_batch: bool = False


class _Caller(asyncio.Protocol):
    def __init__(self, requests: int, latencies: list[float], target: Target) -> None:
        self._body = target.body
        self._route, self._end = (b"batch/decisions", b"}]}") if target.is_batch else (b"decisions", b"}")
        self._left, self._latencies, self._answer = requests, latencies, b""
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport) -> None:
        self._transport = transport

    def send(self) -> None:
        bits = random.getrandbits(128)
        self._sent, self._answer, self._left = perf_counter(), b"", self._left - 1
        body = self._body(bits)
        self._transport.write(_REQUEST % (self._route, bits, len(body), body))

    def data_received(self, data: bytes) -> None:
        self._answer += data
        if not self._answer.endswith(self._end):
            return
        self._latencies.append(perf_counter() - self._sent)
        if self._left and self._answer.startswith(b"HTTP/1.1 201"):
            self.send()
        else:
            self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        if self._left or not self._answer.startswith(b"HTTP/1.1 201"):
            self.done.set_exception(RuntimeError(f"a request failed: {error or self._answer}"))
        else:
            self.done.set_result(None)


def decisions(ports: Sequence[int], requests: int, keys: int = 0) -> Load:
    """One decision to a request, each with a random idempotency key, and a user if there are `keys`."""

    def body(bits: int) -> bytes:
        cells = bits % 20, bits % 997
        return _KEYED_BODY % (*cells, (bits >> 64) % keys) if keys else _BODY % cells

    return send([Target(port, body) for port in ports], requests)


def send(targets: Sequence[Target], requests: int) -> Load:
    """The targets share the connections, and so the requests, equally."""
    latencies: list[float] = []

    async def run() -> float:
        loop, callers = asyncio.get_running_loop(), []
        for number in range(CONNECTIONS):
            target = targets[number % len(targets)]
            callers.append(_Caller(-(-requests // CONNECTIONS), latencies, target))
            await loop.create_connection(lambda: callers[-1], "127.0.0.1", target.port)
        started = perf_counter()
        for caller in callers:
            caller.send()
        await asyncio.gather(*(caller.done for caller in callers))
        return perf_counter() - started

    seconds = uvloop.run(run())
    return Load(len(latencies) / seconds, *(1000 * np.percentile(latencies, [50, 99])))


def cpu_seconds(pid: int) -> float:
    """Of all of a Linux process's threads."""
    return (
        sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def resident_mb(pid: int, which: str = "VmRSS") -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{which}:")[2].split()[0]) / 1024
