"""Dispatch on what a gateway really passes: the rows of `llm-six-models` as dicts, under a late, hard, daily budget.

A turn is one more day of a running policy, in which every row comes once. Vowpal Wabbit runs `--cb_explore` on the
same columns, with no budget and no model of the bills. Its line is one f-string, which is parsed once for predicting
and learning.
"""

import logging
import random
from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from vowpalwabbit import Workspace

import tightrope as tr
from benchmarks.timing import Comparison, best_of

BATCH, KEYS, TURNS = 500, 10_000, 15
DAY, MIDNIGHT = 86_400.0, 1_798_761_600.0


class Day(NamedTuple):
    times: list[float]
    rewards: list[tuple[int | None, ...]]


class Traffic:
    """With `additive`, each day's rewards are drawn at the models' real rates by subject, so no tree can help."""

    def __init__(self, folder: Path, additive: bool = False) -> None:
        self.problem = tr.Problem.from_file(folder / "llm-six-models.toml")
        table = pl.read_parquet(self.problem.data.path).sample(fraction=1.0, shuffle=True, seed=0)
        rewards, bills = (
            [f"{kind}_{action}" for action in self.problem.actions] for kind in ("reward", "cost")
        )
        user = pl.format("user-{}", pl.int_range(pl.len()) % KEYS)
        self.frame = table.select("subject", "tokens_in_est", "prompt", user=user)
        self.rows, self.bills = self.frame.to_dicts(), table.select(*bills, declined=None).rows()
        self.position = {action: at for at, action in enumerate([*self.problem.actions, None])}
        self.days, draw = [], np.random.default_rng(0).random
        for day in range(TURNS + 1):
            drawn = [
                (pl.col(name).mean().over("subject") > pl.Series(draw(len(table)))).cast(int)
                for name in rewards
            ]
            times = MIDNIGHT + DAY * (day + np.arange(len(table)) / len(table))
            self.days.append(
                Day(times.tolist(), table.select(*(drawn if additive else rewards), declined=None).rows())
            )

    def router(self, learner: str, text: bool = False, keys: bool = False) -> tr.Dispatcher:
        spend = self.problem.constraints["spend"]
        daily = partial(tr.AtMost, late=True, hard=True, hold=spend.hold, per="day")
        return tr.Dispatcher(
            self.problem.actions,
            context=dict(self.problem.context) | ({"prompt": "text"} if text else {}),
            constraints={
                "spend": daily(0.05, by="user") if keys else daily(spend.allowance * len(self.rows))
            },
            policy={"learner": learner},
        )

    def singly(self, router: tr.Dispatcher, day: Day) -> int:
        position = self.position
        for row, time, rewards, bills in zip(self.rows, *day, self.bills, strict=True):
            decision = router.decide(row, time=time)
            action = position[decision.action]
            router.learn(decision.id, rewards[action], usage={"spend": bills[action]})
        return len(self.rows)

    def in_batches(self, router: tr.Dispatcher, rows: Any, together: bool, day: Day) -> int:
        """Feedback follows each batch, so single calls make the same decisions."""
        position = self.position
        for start in range(0, len(rows), BATCH):
            part, time = slice(start, start + BATCH), day.times[start]
            if together:
                decisions = router.decide_many(rows[part], time=time)
            else:
                decisions = [router.decide(row, time=time) for row in rows[part]]
            ids, actions = [each.id for each in decisions], [position[each.action] for each in decisions]
            rewards, bills = (list(map(getitem, table[part], actions)) for table in (day.rewards, self.bills))
            if together:
                router.learn_many(ids, rewards, usage={"spend": bills})
            else:
                for id, reward, bill in zip(ids, rewards, bills, strict=True):
                    router.learn(id, reward, usage={"spend": bill})
        return len(rows)

    def vowpal(self, workspace: Workspace, text: bool, day: Day) -> int:
        last, draw = len(self.problem.actions) - 1, random.Random(0).random
        for row, rewards in zip(self.rows, day.rewards, strict=True):
            line = f"| subject={row['subject'].replace(' ', '_')} tokens:{row['tokens_in_est']}"
            if text:
                line += " |prompt " + row["prompt"].replace(":", " ").replace("|", " ").replace("\n", " ")
            example = workspace.example(line)
            probabilities = workspace.predict(example)
            action = bisect(list(accumulate(probabilities)), draw(), hi=last)
            example.set_label_string(f"{action + 1}:{-rewards[action]}:{probabilities[action]}")
            workspace.learn(example)
            workspace.finish_example(example)
        return len(self.rows)

    def day_by_day(self, play: Callable[[Day], int]) -> Callable[[], int]:
        days = iter(self.days)
        return lambda: play(next(days))


def beside_vowpal(
    work: str, traffic: Traffic, play: Callable[[Day], int], target: float = 0.0, text: bool = False
) -> Comparison:
    workspace = Workspace(f"--cb_explore {len(traffic.problem.actions)} --quiet")
    ours_us, peer_us = best_of(
        traffic.day_by_day(play), traffic.day_by_day(partial(traffic.vowpal, workspace, text)), TURNS
    )
    workspace.finish()
    return Comparison(work, ours_us, "Vowpal Wabbit from Python", peer_us, target)


def running(work: str, traffic: Traffic, learner: str, target: float = 0.0, **options: bool) -> Comparison:
    router, gates = traffic.router(learner, **options), []

    def play(day: Day) -> int:
        rounds = traffic.singly(router, day)
        gates.extend(gate.is_awake for gate in router._engine.state.policy.learner.gate)
        return rounds

    measured = beside_vowpal(work, traffic, play, target, options.get("text", False))
    kind = f"default, open {sum(gates)} of {len(gates)} days" if gates else "linear"
    return replace(measured, work=f"{work}, {kind}")


def first_day(traffic: Traffic, learner: str) -> Comparison:
    """It includes making the policy, and all its growth."""
    return beside_vowpal(
        f"a first day, {learner}", traffic, lambda day: traffic.singly(traffic.router(learner), day)
    )


def batches(work: str, traffic: Traffic, rows: Any, learner: str, target: float = 0.0) -> Comparison:
    together, singly = traffic.router(learner), traffic.router(learner)
    ours_us, singly_us = best_of(
        traffic.day_by_day(partial(traffic.in_batches, together, rows, True)),
        traffic.day_by_day(partial(traffic.in_batches, singly, traffic.rows, False)),
        TURNS,
    )
    if together.accounts != singly.accounts:
        raise SystemExit("batches and single calls have decided differently")
    return Comparison(work, ours_us, "single calls", singly_us, target)


def measure(folder: Path) -> Iterator[Comparison]:
    logging.getLogger("tightrope").setLevel(logging.ERROR)
    real, additive = Traffic(folder), Traffic(folder, additive=True)
    yield running("dict rows", real, "linear", 5.0)
    yield running("dict rows", additive, "forest", 4.0)
    yield running("dict rows", real, "forest")
    yield running("with text", real, "linear", 2.0, text=True)
    yield running("with text", additive, "forest", 2.0, text=True)
    yield running("with text", real, "forest", text=True)
    yield running(f"{KEYS:,} keys", real, "linear", keys=True)
    yield first_day(real, "linear")
    yield first_day(real, "forest")
    yield batches(f"batches of {BATCH} dicts, linear", real, real.rows, "linear", 2.0)
    yield batches(f"batches of {BATCH} dicts, default", real, real.rows, "forest")
    yield batches(f"frames of {BATCH}, linear", real, real.frame, "linear")
