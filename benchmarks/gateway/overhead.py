"""What the plug-in adds to a request: each goes to a proxy without it, and then to one with it.

Only the pair's difference counts, so a machine whose speed wanders disturbs it little.
"""

import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks.gateway.mocks import Models
from benchmarks.gateway.proxy import Proxy, deployment
from benchmarks.service.processes import Server
from tests.service.cases import in_thread
from tightrope.drafting.gateway import draft_gateway

PRICES = {f"model-{number}": (number * 1e-6, number * 2e-6) for number in range(1, 7)}
SHARES = {"shadow mode": 0, "outside the share": 1e-12, "routing": 1}
TURNS, REQUESTS, MOST_MILLISECONDS = 5, 40, 3.0
_WARMING = 3
_MODEL_SECONDS, _PAUSE = 0.01, 0.01
"""Work that nobody waits for falls within these, as it does beside a real model."""


def _milliseconds(web: httpx.Client, proxy: Proxy, number: int) -> float:
    said = json.dumps({"team": "a", "wait": _MODEL_SECONDS, "words": f"word {number} " * 200})
    body = {"model": "chat", "messages": [{"role": "user", "content": said}], "max_tokens": 100}
    time.sleep(_PAUSE)
    started = time.perf_counter()
    web.post(f"{proxy.url}/chat/completions", json=body).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def _flush_milliseconds(file: Path) -> float:
    """The service waits for one flush before it answers, so a slow disk shows in the result."""
    time.sleep(_PAUSE)
    with file.open("ab", buffering=0) as opened:
        opened.write(os.urandom(4096))
        started = time.perf_counter()
        os.fsync(opened.fileno())
        return 1000 * (time.perf_counter() - started)


def main() -> bool:
    with ExitStack() as started:
        folder = Path(started.enter_context(tempfile.TemporaryDirectory()))
        port = started.enter_context(in_thread(Models(PRICES).app))
        models = [deployment("chat", f"openai/{name}", port, price) for name, price in PRICES.items()]
        plain, ours = (started.enter_context(Proxy(folder, models, has_it)) for has_it in (False, True))
        (folder / "gateway.toml").write_text(draft_gateway(ours.config))
        service = started.enter_context(Server([folder / "gateway.toml", "--store", folder / "store.db"]))
        service.start()
        plain.start()
        ours.start(url=service.url)
        web = started.enter_context(httpx.Client(headers={"Authorization": "Bearer sk-a:"}, timeout=60))
        pairs: dict[str, list[list[float]]] = {name: [] for name in SHARES}
        flushes = []
        for _ in range(TURNS):
            for name, share in SHARES.items():
                ours.set(url=service.url, share=share, when_unavailable="refuse")
                turn = [
                    [_milliseconds(web, each, n) for each in (plain, ours)]
                    for n in range(_WARMING + REQUESTS)
                ]
                pairs[name] += turn[_WARMING:]
                flushes += [_flush_milliseconds(folder / "flushed") for _ in range(3)]
    added = []
    for name, times in pairs.items():
        without, within = map(statistics.median, zip(*times, strict=True))
        added.append(statistics.median(second - first for first, second in times))
        print(f"{name:18} {without:6.2f} ms without, {within:6.2f} ms with; it adds {added[-1]:.2f} ms")
    print(
        f"A flush to the disk took {statistics.median(flushes):.2f} ms. The load was {os.getloadavg()[0]:.1f}."
    )
    return max(added) < MOST_MILLISECONDS
