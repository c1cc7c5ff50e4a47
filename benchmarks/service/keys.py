"""The service with many live keys, against the same budget without `by`."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter

import numpy as np

import tightrope as tr
from benchmarks.service import crashes, load
from benchmarks.service.processes import Server

WORST_RATIO = 2.0
_TURNS, _REQUESTS = 3, 8000
_UNKEYED = crashes.PROBLEM.replace("at_most = 1", 'at_most = 1e9\nper = "day"')
_KEYED = _UNKEYED.replace("1e9", '1000\nby = "user"')


def keys(folder: Path, options: argparse.Namespace) -> bool:
    with ExitStack() as stack:
        servers = []
        for name, text in (("unkeyed", _UNKEYED), ("keyed", _KEYED)):
            (folder / name).mkdir()
            (path := folder / name / "router.toml").write_text(text)
            servers.append(stack.enter_context(Server([path, "--store", folder / name / "store.db"])))
            servers[-1].start()
            _open_keys(servers[-1], options.keys)
        # They take turns, so that a busy spell slows both.
        turns = [[_turn(server, options.keys) for server in servers] for _ in range(_TURNS)]
    unkeyed, keyed = np.median(turns, axis=0)
    print(f"{options.keys:,} live keys; the median of {_TURNS} turns of {_REQUESTS:,} requests and a kill.")
    print(f"{'':<28}{'unkeyed':>9}{'keyed':>9}{'ratio':>7}")
    measures = (
        "us a request",
        "server CPU us a request",
        "first status, ms",
        "next status, ms",
        "restart, s",
        "restart, CPU s",
    )
    for measure, without, with_keys in zip(measures, unkeyed, keyed, strict=True):
        print(f"{measure:<28}{without:>9.2f}{with_keys:>9.2f}{with_keys / without:>7.2f}")
    return bool((keyed / unkeyed)[[0, 4]].max() <= WORST_RATIO)


def _open_keys(server: Server, count: int) -> None:
    with tr.Client(server.url, "router") as router:
        for start in range(0, count, 1000):
            users = range(start, min(start + 1000, count))
            router.decide_many([{"subject": "law", "words": 9, "user": f"{user:07d}"} for user in users])


def _turn(server: Server, count: int) -> list[float]:
    before = load.cpu_seconds(server.pid)
    figures = [1e6 / load.decisions([server.port], _REQUESTS, count).per_second]
    figures.append(1e6 * (load.cpu_seconds(server.pid) - before) / _REQUESTS)
    with tr.Client(server.url, "router") as router:
        for _ in range(2):
            started = perf_counter()
            assert router.rounds > count
            figures.append(1000 * (perf_counter() - started))
    server.stop()
    started = perf_counter()
    server.start()
    figures += [perf_counter() - started, load.cpu_seconds(server.pid)]
    return figures
