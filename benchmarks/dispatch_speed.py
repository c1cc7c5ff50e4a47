"""Dispatch with `auto` and three binding constraints, beside Vowpal Wabbit's `--cb_explore` with none.

From Python both sides start from a NumPy row, choose an action, and learn its reward. Vowpal Wabbit is used
in its fastest ordinary way: one format string for the row, parsed once for predicting and learning. Natively
it parses and learns a text file of logged rounds, while the fused loop starts from an array in memory.
"""

import random
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from vowpalwabbit import Workspace

import tightrope as tr
from benchmarks.libraries import MabWiser, Pareto, River
from benchmarks.timing import Comparison, best_of
from tightrope.backtesting.dispatch.replay import lay_out_feedback, replay
from tightrope.dispatch.engine import Engine
from tightrope.tables.reader import read_table

TARGETS = {(10, 16): (8.0, 3.0), (10, 64): (5.0, 1.5), (100, 32): (5.0, 1.5)}
"""By (actions, features): from Python, and fused."""
CALL_ROUNDS, LIBRARY_ROUNDS = 4_000, 100
FUSED_ROUNDS = 30_000
LINEAR = {"learner": "linear"}
"""Like the peers' models. `benchmarks.learner speed` times the forest, which would learn repeated rows by heart."""


class World(NamedTuple):
    actions: list[str]
    constraints: dict[str, tr.AtMost | tr.AtLeast]
    rows: NDArray[np.float64]
    rewards: NDArray[np.float64]

    @property
    def size(self) -> str:
        return f"({len(self.actions)}, {self.rows.shape[1]})"

    @property
    def vowpal_format(self) -> str:
        return "| " + " ".join(f"f{feature}:%.4f" for feature in range(self.rows.shape[1]))


def make_world(actions: int, features: int) -> World:
    """Dear and slow actions are better, and the ones with a floor are worse, so every constraint binds."""
    rng = np.random.default_rng(0)
    price = np.linspace(0.1, 1.0, actions)
    slow = np.arange(actions) % 2.0
    trainee = (np.arange(actions) % 5 == 2) * 1.0
    rows = rng.normal(size=(FUSED_ROUNDS, features)) / np.sqrt(features)
    chances = (
        0.2 + 0.5 * price + 0.2 * slow - 0.25 * trainee + 0.12 * rows @ rng.normal(size=(features, actions))
    )
    return World(
        actions=[f"a{action}" for action in range(actions)],
        constraints={
            "spend": tr.AtMost(0.4, usage=price, hard=True),
            "slow": tr.AtMost(0.3, usage=slow),
            "training": tr.AtLeast(0.15, usage=trainee),
        },
        rows=rows,
        rewards=(rng.random(chances.shape) < chances).astype(float),
    )


def from_python(world: World, target: float) -> Iterator[Comparison]:
    rows, rewards = list(world.rows[:CALL_ROUNDS]), world.rewards[:CALL_ROUNDS].tolist()
    router = tr.Dispatcher(
        actions=world.actions, context=world.rows.shape[1], constraints=world.constraints, policy=LINEAR
    )
    position = {action: index for index, action in enumerate(world.actions)}
    workspace = Workspace(f"--cb_explore {len(world.actions)} --quiet")
    text_format, draw, last = world.vowpal_format, random.Random(0).random, len(world.actions) - 1

    def ours() -> int:
        for row, reward in zip(rows, rewards, strict=True):
            decision = router.decide(row)
            if decision.action is not None:
                router.learn(decision.id, reward[position[decision.action]])
        return len(rows)

    def peer() -> int:
        for row, reward in zip(rows, rewards, strict=True):
            example = workspace.example(text_format % tuple(row.tolist()))
            probabilities = workspace.predict(example)
            action = bisect(list(accumulate(probabilities)), draw(), hi=last)
            example.set_label_string(f"{action + 1}:{-reward[action]}:{probabilities[action]}")
            workspace.learn(example)
            workspace.finish_example(example)
        return len(rows)

    ours_us, peer_us = best_of(ours, peer)
    workspace.finish()
    yield Comparison(f"decide + learn {world.size}", ours_us, "Vowpal Wabbit from Python", peer_us, target)
    for library in (MabWiser, River, Pareto):
        bandit = library(len(world.actions), world.rows.shape[1])

        def other(bandit: MabWiser | River | Pareto = bandit) -> int:
            for row, reward in zip(rows[:LIBRARY_ROUNDS], rewards, strict=False):
                action = bandit.decide(row)
                bandit.learn(action, reward[action])
            return LIBRARY_ROUNDS

        ours_us, peer_us = best_of(ours, other, repeats=3)
        yield Comparison(f"decide + learn {world.size}", ours_us, library.name, peer_us, 1.0)


def fused(world: World, target: float) -> Comparison:
    problem = tr.Problem(
        kind="dispatch",
        actions=world.actions,
        context={f"f{feature}": "number" for feature in range(world.rows.shape[1])},
        reward="reward_{action}",
        constraints=world.constraints,
        policy=LINEAR,
    )
    names = [*problem.context, *(f"reward_{action}" for action in world.actions)]
    columns = dict(zip(names, np.hstack([world.rows, world.rewards]).T.copy(), strict=True))
    row, feedback = lay_out_feedback(Engine(problem))
    cells, order = read_table(columns, row, problem).cells, np.arange(len(world.rows))

    def ours() -> int:
        options, _ = replay(Engine(problem), feedback, cells, order)
        return len(options)

    def peer() -> int:
        workspace = Workspace(arg_list=["--cb_explore", str(len(world.actions)), "--quiet", "-d", str(log)])
        rounds = int(workspace.get_weighted_examples())
        workspace.finish()
        return rounds

    with TemporaryDirectory() as folder:
        log = Path(folder) / "log.vw"
        log.write_text(_uniform_log(world))
        ours_us, peer_us = best_of(ours, peer)
    return Comparison(f"fused replay {world.size}", ours_us, "Vowpal Wabbit from a file", peer_us, target)


def arithmetic_limit(world: World, ours_us: float) -> Comparison:
    """The least arithmetic of a step, at the rate of one core's matrix product.

    With A actions and d features, that is 4Ad operations to predict and bound, and 4d^2 to learn.
    """
    square, size = np.random.default_rng(0).random((512, 512)), 1 + world.rows.shape[1]

    def product() -> int:
        np.matmul(square, square)
        return 2 * len(square) ** 3

    limit = min(best_of(product, product, repeats=3)) * 4 * size * (len(world.actions) + size)
    return Comparison(f"fused replay {world.size}", ours_us, "the arithmetic alone", limit, 0.0)


def _uniform_log(world: World) -> str:
    actions, text_format = len(world.actions), world.vowpal_format
    logged = np.random.default_rng(1).integers(actions, size=len(world.rows))
    return "".join(
        f"{action + 1}:{-reward[action]:g}:{1 / actions:g} {text_format % tuple(row.tolist())}\n"
        for action, reward, row in zip(logged, world.rewards, world.rows, strict=True)
    )


def measure() -> Iterator[Comparison]:
    for size, (by_call, in_one_loop) in TARGETS.items():
        world = make_world(*size)
        yield from from_python(world, by_call)
        yield (replayed := fused(world, in_one_loop))
        yield arithmetic_limit(world, replayed.ours_us)
