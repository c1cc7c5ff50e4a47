"""A rating that comes three days after its bill. The writer is driven without HTTP, on a clock of its own."""

import argparse
import os
from contextlib import closing
from pathlib import Path
from time import perf_counter

import msgspec

from benchmarks.service import crashes, load
from tightrope.service import messages
from tightrope.service.journal.declared import read_problems
from tightrope.service.journal.replica import Replica, Request
from tightrope.service.stores.opening import open_store

MOST_GROWTH = 0.05
"""Of the memory in use, over the second half of a run."""
_DAY, _BATCH = 86_400, 500
_RATED = {"subject": "rated late", "words": 100}
_BILL = {"spend": 1.0}


def ratings(folder: Path, options: argparse.Namespace) -> bool:
    """Every decision is settled, and none but the first is rated. The journal keeps one day."""
    (path := folder / "router.toml").write_text(crashes.PROBLEM.replace("at_most = 1", "at_most = 10"))
    now, sizes, started = 1_772_442_000.0, [], perf_counter()
    store = open_store(str(folder / "ratings.db"))
    store.clock = store.monotonic = lambda: now
    with closing(Replica(store, read_problems([path]), _DAY)) as replica:

        def ask(method: str, *arguments: object) -> dict:
            replica.run([request := Request("router", method, arguments)])
            if isinstance(request.answer, Exception):
                raise request.answer
            return msgspec.json.decode(request.answer)

        def estimate() -> float:
            explained = ask("decide", messages.Job(_RATED, explain=True))["explanation"]
            return explained[first["action"]]["estimate"]

        first = ask("decide", messages.Job(_RATED))
        ask("settle", first["id"], messages.Bill(_BILL))
        jobs = messages.Jobs([{"subject": f"subject {job % 20}", "words": job} for job in range(_BATCH)])
        batches = -(-options.decisions // (10 * _BATCH))
        for _ in range(10):
            for _ in range(batches):
                now += 3 * _DAY / (10 * batches)
                bills = [
                    messages.DecisionBill(each["id"], _BILL) for each in ask("decide_many", jobs)["decisions"]
                ]
                ask("settle_many", messages.Bills(bills))
            status = ask("status")
            sizes.append(load.resident_mb(os.getpid()))
            print(
                f"{status['rounds']:>10,} decisions, {status['pending']} pending: {sizes[-1]:.0f} MB "
                f"after {perf_counter() - started:.0f} s",
                flush=True,
            )
        before = estimate()
        ask("learn", first["id"], messages.Feedback(1.0))
        after = estimate()
        print(f"a rating of 1, three days late, moved its action's estimate from {before:.3f} to {after:.3f}")
    print(f"the store has {(folder / 'ratings.db').stat().st_size / status['rounds']:.0f} bytes a decision")
    return after > before and max(sizes[5:]) <= (1 + MOST_GROWTH) * sizes[4]
