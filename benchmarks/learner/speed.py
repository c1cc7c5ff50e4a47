"""The time that the forest adds to a live round, with 10 actions and 16 numbers."""

import time
from functools import partial

import numpy as np

import tightrope as tr

ACTIONS, NUMBERS, ROUNDS, TURN = [f"a{action}" for action in range(10)], 16, 60_000, 500


def world(interacts: bool) -> tuple[list[np.ndarray], list[dict[str, float]]]:
    random = np.random.default_rng(0)
    rows = random.normal(size=(ROUNDS, NUMBERS))
    chances = 0.5 + 0.03 * rows @ random.normal(size=(NUMBERS, len(ACTIONS)))
    if interacts:
        corner = (rows[:, :3] > 0) @ [1, 2, 4]
        chances = 0.2 + 0.6 * (corner[:, None] == np.arange(len(ACTIONS)))
    rewards = (random.random(chances.shape) < chances).astype(float)
    return list(rows), [dict(zip(ACTIONS, each, strict=True)) for each in rewards.tolist()]


def microseconds(router: tr.Dispatcher, rows: list[np.ndarray], rewards: list[dict[str, float]]) -> float:
    start = time.thread_time()
    for row, reward in zip(rows, rewards, strict=True):
        decision = router.decide(row)
        router.learn(decision.id, reward[decision.action])
    return (time.thread_time() - start) * 1e6 / len(rows)


def learning_times(
    router: tr.Dispatcher, rows: list[np.ndarray], rewards: list[dict[str, float]]
) -> list[float]:
    """In ms of this thread's CPU, so that waiting for a core does not count."""
    times = []
    for row, reward in zip(rows, rewards, strict=True):
        decision, start = router.decide(row), time.thread_time()
        router.learn(decision.id, reward[decision.action])
        times.append((time.thread_time() - start) * 1e3)
    return times


def main(folder: object, seeds: object) -> None:
    new = partial(tr.Dispatcher, ACTIONS, context=NUMBERS)
    for name, interacts in {"shut": False, "open": True}.items():
        rows, rewards = world(interacts)
        microseconds(new(), rows[:TURN], rewards[:TURN])  # Compiles.
        routers, is_awake = (new(policy={"learner": "linear"}), new()), []
        turns = []
        for start in range(0, ROUNDS, TURN):
            turns.append(
                [microseconds(each, rows[start:][:TURN], rewards[start:][:TURN]) for each in routers]
            )
            is_awake.append(routers[1]._engine.state.policy.learner.gate[0].is_awake)
        linear, forest = np.array(turns).T
        first = 16_000 // TURN
        times = learning_times(new(), rows, rewards)
        print(
            f"gate {name} (awake in {np.mean(is_awake):.0%} of the turns): linear {linear.mean():.1f} µs; the forest "
            f"adds {np.mean(forest - linear):.1f}, and {np.mean((forest - linear)[:first]):.1f} while its ring fills; "
            f"learn takes {np.quantile(times, 0.999):.3f} ms at the 99.9th percentile, and {max(times):.2f} at most",
            flush=True,
        )
