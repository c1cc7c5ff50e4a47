"""Measure the service: `uv run python -m benchmarks.service [rate] [restart] [crashes] [keys] [ratings] [scale]`.

Exits 1 if a target is missed. It needs Linux, and an idle machine for `rate`, `restart` and `scale`.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter

import numpy as np

import tightrope as tr
from benchmarks.service import crashes as crashing
from benchmarks.service import load
from benchmarks.service.forked import ForkedServer
from benchmarks.service.keys import keys
from benchmarks.service.processes import Server, postgres_cluster, postgres_programs
from benchmarks.service.ratings import ratings
from benchmarks.service.scale import scale

LEAST_RATIO = 0.6
"""Of the empty route on Starlette."""
LONGEST_RESTART = 5.0
MOST_GROWTH = 0.05
"""Of the peak memory, over the second half of a run."""
_EMPTY, _OWN, _SQLITE = "empty route, Starlette", "empty route, own stack", "decisions, SQLite"


def _router(folder: Path, store: object) -> Server:
    """No feedback comes, which is the dearest case: the snapshots hold `max_pending` decisions."""
    (path := folder / "router.toml").write_text(crashing.PROBLEM.replace("at_most = 1", "at_most = 4"))
    return Server([path, "--store", store])


def rate(folder: Path, options: argparse.Namespace) -> bool:
    with ExitStack() as stack:
        cases = {
            _EMPTY: [Server([], ["-m", "benchmarks.service.empty"])],
            _OWN: [Server(["--own"], ["-m", "benchmarks.service.empty"])],
            _SQLITE: [_router(folder, folder / "rate.db")],
        }
        if (programs := postgres_programs()) is None:
            print("PostgreSQL's programs are not installed, so it is left out.")
        else:
            cluster = stack.enter_context(postgres_cluster(programs))
            for name, count in [("decisions, PostgreSQL", 1), ("the same, on two replicas", 2)]:
                store = cluster.new_database()
                cases[name] = [_router(folder, store) for _ in range(count)]
        for server in (server for servers in cases.values() for server in servers):
            stack.enter_context(server).start()
        # The cases take turns, so that a busy spell slows them all. The first turn only warms up.
        turns = [[_turn(servers, options.requests) for servers in cases.values()] for _ in range(6)]
    medians = dict(zip(cases, np.median(turns[1:], axis=0), strict=True))
    print(f"{load.CONNECTIONS} connections; the median of 5 turns of {options.requests:,} requests.")
    print(
        f"{'':<28}{'a second':>9}{'of Starlette':>14}{'of own':>8}{'p50 ms':>8}{'p99 ms':>8}{'server CPU us':>15}"
    )
    for name, (per_second, p50, p99, cpu) in medians.items():
        ratios = f"{per_second / medians[_EMPTY][0]:>14.2f}{per_second / medians[_OWN][0]:>8.2f}"
        print(f"{name:<28}{per_second:>9,.0f}{ratios}{p50:>8.1f}{p99:>8.1f}{cpu:>15.0f}")
    return bool(medians[_SQLITE][0] >= LEAST_RATIO * medians[_EMPTY][0])


def _turn(servers: list[Server], requests: int) -> tuple[float, ...]:
    before = sum(load.cpu_seconds(server.pid) for server in servers)
    measured = load.decisions([server.port for server in servers], requests)
    return *measured, 1e6 * (sum(load.cpu_seconds(server.pid) for server in servers) - before) / requests


def restart(folder: Path, options: argparse.Namespace) -> bool:
    store, peaks, waits = folder / "restart.db", [], []
    with _router(folder, store) as server, tr.Client(server.url, "router") as router:
        for _ in range(2):  # The first start may compile, whose memory would hide any growth.
            server.stop()
            server.start()
        for _ in range(10):
            per_second = load.decisions([server.port], options.decisions // 10).per_second
            peaks.append(load.resident_mb(server.pid, "VmHWM"))
            print(
                f"{router.rounds:>10,} decisions: peak {peaks[-1]:.0f} MB, {per_second:,.0f} a second",
                flush=True,
            )
        # How much is replayed depends on how long ago the last snapshot was, so it is killed several times.
        for _ in range(5):
            rounds = router.rounds
            server.stop()
            started = perf_counter()
            server.start()
            assert router.rounds == rounds
            waits.append(perf_counter() - started)
            print(
                f"killed; answering after {waits[-1]:.2f} s, with {load.cpu_seconds(server.pid):.2f} s of CPU"
            )
            load.decisions([server.port], options.decisions // 100)
        print(f"the store has {store.stat().st_size / router.rounds:.0f} bytes a decision")
    return max(waits) < LONGEST_RESTART and peaks[-1] <= (1 + MOST_GROWTH) * peaks[4]


def crashes(folder: Path, options: argparse.Namespace) -> bool:
    store, started = str(folder / "crashes.db"), perf_counter()
    with ForkedServer([crashing.problem_in(folder), "--store", store]) as server:
        server.start()
        with crashing.under_load([server.url], options.seed) as callers:
            for kill in crashing.kills_at_random([server], callers, options.kills, options.seed):
                print(f"\r{kill} kills", end="", file=sys.stderr)
        faults = crashing.faults(callers, store)
    print(
        f"\r{options.kills:,} kills in {perf_counter() - started:,.0f} s, {len(callers.decisions):,} decisions, "
        f"{len(callers.bills):,} bills, {len(callers.cancelled):,} cancellations: {'; '.join(faults) or 'no fault'}"
    )
    return not faults


def main() -> int:
    checks = {check.__name__: check for check in (rate, restart, crashes, keys, ratings, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"{', '.join(checks)} or, by default, all")
    sizes = {"requests": 32_000, "decisions": 1_000_000, "kills": 1000, "keys": 100_000, "seed": 0}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=f"default {default:,}")
    parser.add_argument("--folder", help="on the disk to measure; by default, the temporary folder")
    options = parser.parse_args()
    if not set(options.checks) <= set(checks):
        parser.error(f"choose from {', '.join(checks)}")
    tempfile.tempdir, all_met = options.folder, True
    for name in options.checks or checks:
        with tempfile.TemporaryDirectory() as folder:
            met = checks[name](Path(folder), options)
        print(f"{name}: {'met' if met else 'MISSED'}\n", flush=True)
        all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
