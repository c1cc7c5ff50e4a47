"""What keys cost: the time of a round, and memory."""

import numpy as np
import psutil

import tightrope as tr
from benchmarks.timing import best_of

NOW = 1_767_300_000.0


def new_router():
    limit = tr.AtMost(1000, by="user", per="month", usage={"small": 0.001, "large": 0.01}, hard=True)
    return tr.Dispatcher(["small", "large"], context={"words": "number"}, constraints={"user": limit})


def serve(router, users):
    for user in users:
        router.learn(router.decide({"user": f"user-{user:012}", "words": 40.0}, time=NOW).id, user % 2)
    return len(users)


def speed() -> bool:
    """Each job's key is drawn at random, so with many keys nearly every one misses the processor's cache."""
    random, turns = np.random.default_rng(0), []
    for keys in (100_000, 10):
        serve(router := new_router(), range(keys))
        turns.append(
            lambda router=router, keys=keys: serve(router, random.integers(keys, size=10_000).tolist())
        )
    many, few = best_of(*turns)
    print(f"a round: {many:.1f} µs with 100,000 live keys, {few:.1f} µs with 10; {many / few:.2f} times")
    return many <= 2 * few


def memory() -> bool:
    process, router = psutil.Process(), new_router()
    serve(router, range(10))
    before = process.memory_info().rss
    serve(router, range(1_000_000))
    after = process.memory_info().rss
    print(f"a million keys: {(after - before) / 1e6:,.0f} MB; the whole process, {after / 1e6:,.0f} MB")
    return after - before < 1e9
