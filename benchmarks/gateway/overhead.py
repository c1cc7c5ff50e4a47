"""What the plug-in adds to a request: the same proxy with it and without it, in turns, one request at a time."""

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
TURNS, REQUESTS, MOST_MILLISECONDS = 20, 15, 3.0
_MODEL_SECONDS, _PAUSE = 0.01, 0.01
"""Work that nobody waits for falls within these, as it does beside a real model."""


def _milliseconds(web: httpx.Client, proxy: Proxy) -> list[float]:
    times = []
    for number in range(REQUESTS + 3):
        said = json.dumps({"team": "a", "wait": _MODEL_SECONDS, "words": f"word {number} " * 200})
        body = {"model": "chat", "messages": [{"role": "user", "content": said}], "max_tokens": 100}
        started = time.perf_counter()
        web.post(f"{proxy.url}/chat/completions", json=body).raise_for_status()
        times.append(1000 * (time.perf_counter() - started))
        time.sleep(_PAUSE)
    return times[3:]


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
        shares = {"without the plug-in": None, "shadow mode": 0, "outside the share": 1e-12, "routing": 1}
        times: dict[str, list[float]] = {name: [] for name in shares}
        flushes = []
        for _ in range(TURNS):
            for name, share in shares.items():
                ours.set(url=service.url, share=share or 0, when_away="refuse")
                times[name] += _milliseconds(web, plain if share is None else ours)
                flushes.append(_flush_milliseconds(folder / "flushed"))
    medians = {name: statistics.median(each) for name, each in times.items()}
    base = medians["without the plug-in"]
    for name, median in medians.items():
        print(f"{name:20} {median:6.2f} ms  {median - base:+5.2f} ms  {median / base:.2f} times")
    print(
        f"A flush to the disk took {statistics.median(flushes):.2f} ms. The load was {os.getloadavg()[0]:.1f}."
    )
    return max(medians.values()) - base < MOST_MILLISECONDS
